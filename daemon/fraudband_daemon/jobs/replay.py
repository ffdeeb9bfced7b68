"""Feeds a data set to the daemon's topics as production would."""

import heapq
import time
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from kafka.partitioner import murmur2

from fraudband.files.dataset import Chunk, Dataset
from fraudband.progress import SILENT, Progress
from fraudband.records.codecs.decoded import ROW_NUMBER_FIELD
from fraudband.records.labels import Label
from fraudband.records.tables import to_text
from fraudband.records.values.times import format_time
from fraudband_daemon.kafka.port import Kafka, Message
from fraudband_daemon.messages.tabulating import encode_rows, scrubbed, time_values, tokens_of
from fraudband_daemon.settings import Settings
from fraudband_daemon.state.losses import check_secret
from fraudband_daemon.topics import ensure_topics


class Published(NamedTuple):
    transactions: int
    labels: int


@lru_cache(1 << 18)
def java_hash(key: str) -> int:
    """What Java's and kafka-python's producers take modulo the number of partitions."""
    return int(murmur2(key.encode()) & 0x7FFFFFFF)


def transaction_messages(
    chunk: Chunk, dataset: Dataset, topic: str, partitions: int
) -> list[Message]:
    """Without labels. A card goes as its token, but to the partition that its number would."""
    columns, table = dataset.config.columns, chunk.table
    fields: dict[str, list[Any]] = {name: table[name].to_pylist() for name in columns.inputs}
    cards = to_text(table[columns.card]) if columns.card else None
    fields |= {
        name: scrubbed(table[name], cards, dataset.tokenizer).to_pylist() for name in columns.keyed
    }
    if not columns.id:
        fields[ROW_NUMBER_FIELD] = chunk.rows.tolist()
    if columns.time:
        fields[columns.time] = time_values(chunk.batch.time)
    if not columns.card:
        return list(map(Message, repeat(topic), encode_rows(fields)))
    places = [
        java_hash(card or "") % partitions if partitions > 1 else 0 for card in fields[columns.card]
    ]
    tokens = tokens_of(table[columns.card], chunk.batch.card, dataset.tokenizer)
    fields[columns.card] = tokens.to_pylist()
    return list(
        map(
            Message,
            repeat(topic),
            encode_rows(fields),
            tokens.cast(pa.binary()).to_pylist(),
            places,
        )
    )


def label_messages(chunk: Chunk, dataset: Dataset, topic: str) -> Iterator[tuple[float, Message]]:
    """Each report on the chunk's transactions, with the time at which it becomes known."""
    columns, rows = dataset.config.columns, chunk.reported_rows
    if not chunk.reports:
        return
    about, ids = chunk.table.take(rows).to_pylist(), chunk.ids.take(rows).to_pylist()
    for report, fields, id_, key in zip(
        chunk.reports, about, ids, chunk.batch.card[rows].tolist(), strict=True
    ):
        card = dataset.tokenizer.token(fields[columns.card] or "", key) if columns.card else None
        entities = {
            name: fields[name]
            and dataset.tokenizer.scrub(fields[name], fields.get(columns.card) or "")
            for name in columns.entities
        }
        label = Label(
            id_,
            format_time(report.time),
            report.fraud,
            format_time(report.known) if report.known < np.inf else None,
            report.amount,
            card,
            entities,
        )
        yield report.known, Message(topic, msgspec.json.encode(label), str(id_).encode())


def replay(
    kafka: Kafka,
    settings: Settings,
    dataset: Dataset,
    rate: float | None = None,
    progress: Progress = SILENT,
) -> Published:
    """Each report is published before the first transaction that could know of it."""
    topics = settings.topics
    ensure_topics(kafka, settings, dataset.config)
    check_secret(kafka, settings, dataset.config.columns)
    partitions = kafka.partition_count(topics.transactions) or 1
    step, started = max(round(rate / 20), 1) if rate else 1 << 30, time.monotonic()
    waiting: list[tuple[float, Message]] = []
    sent = labels = 0
    with closing(kafka.writer()) as writer:
        for chunk in dataset.chunks():
            messages = transaction_messages(chunk, dataset, topics.transactions, partitions)
            for entry in label_messages(chunk, dataset, topics.labels):
                heapq.heappush(waiting, entry)
                labels += 1
            for start in range(0, len(messages), step):
                piece = messages[start : start + step]
                if rate:
                    time.sleep(max(started + sent / rate - time.monotonic(), 0))
                writer.send(list(_due(waiting, chunk.batch.time[start + len(piece) - 1])))
                writer.send(piece)
                sent += len(piece)
                progress("Replaying", sent, dataset.size)
        writer.send(list(_due(waiting, np.inf)))
    return Published(sent, labels)


def _due(waiting: list[tuple[float, Message]], now: float) -> Iterator[Message]:
    while waiting and waiting[0][0] <= now:
        yield heapq.heappop(waiting)[1]
