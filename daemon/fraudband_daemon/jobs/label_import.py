"""Publishes chargebacks and analysts' verdicts as labels."""

from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fraudband.config import Config
from fraudband.errors import FraudbandError
from fraudband.files.database import open_database
from fraudband.files.dataset import open_dataset
from fraudband.files.labels_file import LabelsFile, reported_times
from fraudband.files.source import Source
from fraudband.progress import SILENT, Progress
from fraudband.records import tables
from fraudband.records.labels import read_labels
from fraudband.records.reports import Report
from fraudband.records.values.times import FIRST_DATE
from fraudband_daemon.jobs.replay import label_messages
from fraudband_daemon.kafka.port import Kafka
from fraudband_daemon.kafka.reading import read_spans, retained
from fraudband_daemon.settings import Settings
from fraudband_daemon.state.losses import check_secret
from fraudband_daemon.topics import ensure_topics

# The fraud categories of Visa, Mastercard, American Express and Discover, and analysts' words.
FRAUD_CODES = (
    *("10.1", "10.2", "10.3", "10.4", "10.5"),
    *("4837", "4840", "4849", "4863", "4870", "4871"),
    *("F10", "F14", "F24", "F29", "F30", "F31", "FR2", "FR4", "FR6"),
    *("UA01", "UA02", "UA05", "UA06"),
    *("fraud", "confirmed", "confirmed fraud"),
)
LEGITIMATE_CODES = ("legitimate", "genuine", "not fraud", "false positive", "reversed")


class Layout(NamedTuple):
    """The file's columns. Those not given are looked for under their usual names."""

    id: str | None = None
    date: str | None = None
    code: str | None = None
    fraud_codes: Collection[str] = FRAUD_CODES
    legitimate_codes: Collection[str] = LEGITIMATE_CODES


class Imported(NamedTuple):
    published: int
    already_there: int
    other_codes: Counter[str]
    unmatched: list[tuple[int, str]]  # row of the file, from 1, and id
    overruled: int  # transactions on which a later label says otherwise than this file


def import_labels(
    kafka: Kafka,
    settings: Settings,
    config: Config,
    file: Path,
    transactions: str | Path,
    layout: Layout,
    progress: Progress = SILENT,
) -> Imported:
    if not config.labels or not config.columns.id:
        raise FraudbandError("labels need a model trained with columns.id and a [labels] section")
    table, tokenizer = _read(file, layout, config.columns.id), settings.tokenizer(config.columns)
    if (reported_times(table, "date") < FIRST_DATE).any():
        raise FraudbandError(f"{file}: its dates are plain numbers; format them as dates")
    codes = [_plain(code or "") for code in table["code"].to_pylist()]
    meanings = {_plain(code): 0 for code in layout.legitimate_codes} | {
        _plain(code): 1 for code in layout.fraud_codes
    }
    labels = np.array([meanings.get(code, tables.UNKNOWN) for code in codes], np.int8)
    verdicts = LabelsFile(tables.to_text(table["id"]).keys(), labels, reported_times(table, "date"))

    ensure_topics(kafka, settings, config)
    check_secret(kafka, settings, config.columns)
    topic = settings.topics.labels
    there = {
        report[:3]: report
        for records in read_spans(kafka, topic, retained(kafka, topic))
        for report in read_labels(records.values, config, tokenizer).reports
    }
    messages, ours, done = [], list[Report](), 0
    with open_dataset(transactions, config, tokenizer, verdicts) as dataset:
        for chunk in dataset.chunks():
            for report, (_, message) in zip(
                chunk.reports, label_messages(chunk, dataset, topic), strict=True
            ):
                messages += [] if report[:3] in there else [message]
                there[report[:3]] = report
            ours += chunk.reports
            done += chunk.batch.size
            progress("Matching", done, dataset.size)
    with closing(kafka.writer()) as writer:
        writer.send(messages)
    unmatched = [(int(row) + 1, str(table["id"][row].as_py())) for row in verdicts.unmatched]
    others = Counter(code for code in codes if code not in meanings)
    overruled = _standings(ours).items() - _standings(there.values()).items()
    return Imported(len(messages), len(ours) - len(messages), others, unmatched, len(overruled))


def _standings(reports: Iterable[Report]) -> dict[int, bool]:
    return {report.id: report.fraud for report in sorted(reports, key=lambda report: report.order)}


def _read(file: Path, layout: Layout, id_column: str) -> pa.RecordBatch:
    usual = {
        "id": (id_column, "transaction_id", "txn_id", "id"),
        "date": ("reported", "chargeback_date", "report_date", "dispute_date", "date"),
        "code": ("reason_code", "verdict", "reason", "code"),
    }
    with open_database() as database:
        source, names = Source(database, file), []
        for role, candidates in usual.items():
            if not (name := getattr(layout, role) or next(filter(source.has, candidates), None)):
                raise FraudbandError(
                    f"{file}: which column holds the {role}? Name it with --{role}-column"
                )
            names.append(name)
        source.select(
            dict(zip(names, (tables.as_ids, tables.as_times, tables.as_text), strict=True))
        )
        if not (pieces := list(source.tables())):
            raise FraudbandError(f"{file}: there are no rows in it")
        return pa.concat_batches(pieces).rename_columns(list(usual))


def _plain(code: str) -> str:
    """A spreadsheet in a decimal-comma country saves 10.4 as 10,4."""
    return " ".join(code.lower().replace("_", " ").replace(",", ".").split())
