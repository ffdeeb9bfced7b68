"""Keeps a worker's fraud reports level with the labels topic."""

import logging
from collections.abc import Mapping

import numpy as np

from fraudband.arrays import F64
from fraudband.config import Config
from fraudband.features.reports import ReportBook
from fraudband.records.labels import read_labels
from fraudband.records.reports import Report
from fraudband.records.tokens import Tokenizer
from fraudband_daemon.kafka.port import Kafka, Records
from fraudband_daemon.kafka.reading import Tail
from fraudband_daemon.monitoring.metrics import Metrics

log = logging.getLogger(__name__)


class LabelFeed:
    def __init__(
        self,
        kafka: Kafka,
        topic: str,
        config: Config,
        tokenizer: Tokenizer,
        book: ReportBook,
        metrics: Metrics,
    ) -> None:
        self._tail, self._topic = Tail(kafka, topic), topic
        self._config, self._tokenizer, self._book, self._metrics = config, tokenizer, book, metrics
        self._covered: Mapping[
            int, int
        ] = {}  # input offsets known to be older than the last catch-up
        self._scored_until = -np.inf  # the latest transaction time that this worker has scored
        self._newest = 0.0
        metrics.last_label.labels(topic).set_function(lambda: self._newest)

    def prepare(self, records: Records, times: F64) -> None:
        """Have every report that was published before these transactions."""
        if any(span.end > self._covered.get(number, 0) for number, span in records.spans.items()):
            self._catch_up()
        self._scored_until = times.max(initial=self._scored_until)

    def cover(self, input_ends: Mapping[int, int]) -> None:
        """Catch up once for a whole backlog, whose ends have just been asked for."""
        self._catch_up()
        self._covered = input_ends

    def _catch_up(self) -> None:
        found: list[Report] = []
        try:
            for records in self._tail.catch_up():
                reports, _, faults = read_labels(records.values, self._config, self._tokenizer)
                found += reports
                late = sum(report.known < self._scored_until for report in reports)
                for status, count in (
                    ("on_time", len(reports) - late),
                    ("late", late),
                    ("unreadable", len(faults)),
                ):
                    self._metrics.labels.labels(status).inc(count)
                for at, fault in sorted(faults.items())[:3]:
                    place = f"{self._topic}-{records.partitions[at]}-{records.offsets[at]}"
                    log.warning("Label %s is unreadable: %s", place, fault.detail)
                self._newest = max(self._newest, records.timestamp(len(records) - 1))
        finally:
            if found:
                self._book.add(found)

    def close(self) -> None:
        self._tail.close()
