"""Keeps a worker's fraud reports level with the labels topic."""

import logging
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fraudband.arrays import F64
from fraudband.features.groups.fraud_reports import FraudReports
from fraudband.records.labels import ReadLabels, read_labels
from fraudband.records.tokens import Tokenizer
from fraudband_daemon.kafka.port import Kafka, Records, Span
from fraudband_daemon.kafka.reading import Tail, read_spans
from fraudband_daemon.monitoring.metrics import Metrics

log = logging.getLogger(__name__)


class LabelFeed:
    """Each group that it serves has all the labels so far before anything is scored."""

    def __init__(
        self, kafka: Kafka, topic: str, tokenizer: Tokenizer, counts_seconds: bool, metrics: Metrics
    ) -> None:
        self._kafka, self._topic, self._metrics = kafka, topic, metrics
        self._tokenizer, self._counts_seconds = tokenizer, counts_seconds
        self._tail: Tail | None = None  # until a model reads labels, there may be no topic
        self._groups: Sequence[FraudReports] = []
        self._level: list[FraudReports] = []  # those that have had all that the tail has read
        self._covered: Mapping[int, int] = {}  # input offsets older than the last catch-up
        self._scored_until = -np.inf  # the latest transaction time that this worker has scored
        self._newest = 0.0

    def serve(self, groups: Sequence[FraudReports]) -> None:
        self._groups, self._covered = groups, {}
        self._level = [group for group in self._level if group in groups]
        self._metrics.last_label.clear()
        if groups:
            self._metrics.last_label.labels(self._topic).set_function(lambda: self._newest)

    def prepare(self, records: Records, times: F64) -> None:
        """Have every report that was published before these transactions."""
        if any(span.end > self._covered.get(number, 0) for number, span in records.spans.items()):
            self._catch_up()
        self._scored_until = times.max(initial=self._scored_until)

    def cover(self, input_ends: Mapping[int, int]) -> None:
        """Catch up once for a whole backlog, whose ends have just been asked for."""
        self._catch_up()
        self._covered = input_ends

    def close(self) -> None:
        if self._tail:
            self._tail.close()

    def _catch_up(self) -> None:
        if not self._groups:
            return
        self._tail = self._tail or Tail(self._kafka, self._topic)
        if new := [group for group in self._groups if group not in self._level]:
            read = self._tail.positions
            firsts = self._kafka.first_offsets(self._topic, read)
            spans = {partition: Span(firsts[partition], end) for partition, end in read.items()}
            self._feed(new, read_spans(self._kafka, self._topic, spans), counted=False)
            self._level += new
        self._feed(self._groups, self._tail.catch_up(), counted=True)

    def _feed(
        self, groups: Sequence[FraudReports], polls: Iterable[Records], counted: bool
    ) -> None:
        for records in polls:
            for group in groups:
                read = read_labels(
                    records.values, group.config, self._tokenizer, self._counts_seconds
                )
                group.add(read.reports)
                if counted and group is groups[0]:
                    self._count(records, read)

    def _count(self, records: Records, reading: ReadLabels) -> None:
        late = sum(report.known < self._scored_until for report in reading.reports)
        counts = {"on_time": len(reading.reports) - late, "late": late}
        for status, count in (counts | {"unreadable": len(reading.faults)}).items():
            self._metrics.labels.labels(status).inc(count)
        for at, fault in sorted(reading.faults.items())[:3]:
            place = f"{self._topic}-{records.partitions[at]}-{records.offsets[at]}"
            log.warning("Label %s is unreadable: %s", place, fault.detail)
        self._newest = max(self._newest, records.timestamps[-1])
