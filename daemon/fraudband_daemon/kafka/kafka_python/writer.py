"""The port's writer on kafka-python."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import kafka
from kafka import errors

from fraudband_daemon.kafka.kafka_python.connection import TERMINATOR, Connection
from fraudband_daemon.kafka.port import (
    COMMIT_HEADER,
    BrokerError,
    Committed,
    Message,
    new_commit_id,
)

_MOST_QUEUED = 50_000  # the producer sets no bound of its own


class TopicWriter:
    def __init__(self, connection: Connection, transactional_id: str | None) -> None:
        self._connection = connection
        self._unanswered: list[tuple[str, Any]] = []  # each record's topic and future
        self._headers: list[tuple[str, bytes]] = []
        with connection.errors():
            self._producer = kafka.KafkaProducer(
                **connection.config,
                transactional_id=transactional_id,
                transaction_timeout_ms=connection.settings.transaction_ms,
                allow_auto_create_topics=False,
                max_block_ms=connection.timeout_ms,
                batch_size=256 << 10,
                linger_ms=100,  # every send ends in a flush
                retry_backoff_ms=10,
                metrics_enabled=False,
            )
        if transactional_id:
            try:
                connection.in_time(self._producer.init_transactions)
            except Exception:
                self.close()
                raise

    def begin(self) -> str:
        commit_id = new_commit_id()
        self._headers = [(COMMIT_HEADER, commit_id.encode())]
        with self._connection.errors():
            self._producer.begin_transaction()
        return commit_id

    def queue(self, messages: Sequence[Message]) -> None:
        try:
            with self._connection.errors():
                for topic, value, key, partition in messages:
                    if len(self._unanswered) >= _MOST_QUEUED:
                        self._flush()
                    future = self._producer.send(topic, value, key, self._headers, partition)
                    self._unanswered.append((topic, future))
        except BrokerError:
            self._raise_first_failure()  # once a record has failed, later calls only say so
            raise

    def send(self, messages: Sequence[Message]) -> int:
        self.queue(messages)
        return self._flush()

    def commit(self, topic: str, offsets: Mapping[int, Committed], group_metadata: object) -> None:
        if group_metadata is None:
            raise BrokerError("this worker is not a member of its group")
        places = {
            kafka.TopicPartition(topic, p): kafka.OffsetAndMetadata(offset, metadata + TERMINATOR)
            for p, (offset, metadata) in offsets.items()
        }

        def finish() -> None:
            self._producer.send_offsets_to_transaction(places, group_metadata)
            self._producer.commit_transaction()

        self._connection.in_time(finish)

    def close(self) -> None:
        try:
            self._producer.close(0)
        except errors.KafkaError:
            # It refuses to close while batches are unanswered; they expire in the background.
            threading.Thread(target=self._producer.close, daemon=True).start()

    def _flush(self) -> int:
        if not self._unanswered:
            return -1
        timeout = self._connection.settings.timeout_seconds
        with suppress(errors.KafkaError):  # the records' own futures say more
            self._producer.flush(timeout)
        self._raise_first_failure()
        sent, self._unanswered = self._unanswered, []
        for topic, future in sent:
            if not future.succeeded():
                with self._connection.errors(f"a record for topic {topic}: "):
                    future.get(0.1)
        return int(sent[-1][1].get(timeout).offset)

    def _raise_first_failure(self) -> None:
        failed = [(topic, future) for topic, future in self._unanswered if future.failed()]
        for topic, future in failed[:1]:
            with self._connection.errors(f"a record for topic {topic}: "):
                future.get(0)
