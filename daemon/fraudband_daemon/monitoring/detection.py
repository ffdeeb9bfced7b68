"""Precision and recall, from the alerts and labels topics alone, so a restart loses nothing."""

import math
import threading
from collections import defaultdict
from contextlib import closing, suppress
from typing import NamedTuple

import msgspec
import numpy as np

from fraudband.arrays import F64
from fraudband.config import DAY
from fraudband.model import Model
from fraudband.records.labels import read_labels
from fraudband.records.reports import Report
from fraudband.records.values.text import Text
from fraudband.records.values.times import read_times
from fraudband_daemon.kafka.port import Kafka, Records
from fraudband_daemon.kafka.reading import Tail
from fraudband_daemon.monitoring.metrics import Metrics
from fraudband_daemon.settings import Settings
from fraudband_daemon.topics import MATURED_DAYS

_EVERY = 2.0  # seconds
_ALERTS, _CAUGHT, _MISSED, _CAUGHT_AMOUNT, _MISSED_AMOUNT = range(5)


class _Alert(msgspec.Struct):
    id: int | str
    time: str


class _Case(NamedTuple):
    """What is known of one transaction."""

    day: int
    alerted: bool = False
    verdict: Report | None = None  # the latest


class Ledger:
    """Counts per transaction day. Time is the stream's: that of the latest alert."""

    def __init__(self, maturity: float) -> None:
        self._maturity = maturity
        self._cases: dict[int, _Case] = {}
        self._days: dict[int, F64] = defaultdict(lambda: np.zeros(5))
        self._first_alert, self._last_alert, self._swept_at = math.inf, -math.inf, 10_000

    def add_alert(self, id_: int, time: float) -> None:
        self._first_alert, self._last_alert = (
            min(self._first_alert, time),
            max(self._last_alert, time),
        )
        known = self._cases.get(id_)
        self._replace(id_, _Case(int(time // DAY), True, known.verdict if known else None))

    def add_label(self, report: Report) -> None:
        known = self._cases.get(report.id) or _Case(int(report.time // DAY))
        if known.verdict is None or report.order > known.verdict.order:
            self._replace(report.id, known._replace(verdict=report))

    def periods(self) -> dict[str, F64]:
        if not math.isfinite(self._last_alert):
            return {}
        # Reports from before the first alert's day are about transactions that were never scored.
        first, today = int(self._first_alert // DAY), int(self._last_alert // DAY)
        young = int((self._last_alert - self._maturity) // DAY)
        if len(self._cases) > 2 * self._swept_at:
            self._cases = {
                id_: c for id_, c in self._cases.items() if c.day >= young - MATURED_DAYS
            }
            self._swept_at = max(len(self._cases), 10_000)
        spans = {"matured": (young - MATURED_DAYS, young), "provisional": (young, today + 1)}
        return {
            period: sum((self._days[day] for day in range(max(start, first), end)), np.zeros(5))
            for period, (start, end) in spans.items()
        }

    def _replace(self, id_: int, case: _Case) -> None:
        for counted, sign in ((self._cases.get(id_), -1), (case, 1)):
            if counted:
                tally = self._days[counted.day]
                tally[_ALERTS] += sign * counted.alerted
                if counted.verdict and counted.verdict.fraud:
                    tally[_CAUGHT if counted.alerted else _MISSED] += sign
                    tally[_CAUGHT_AMOUNT if counted.alerted else _MISSED_AMOUNT] += sign * abs(
                        counted.verdict.amount
                    )
        self._cases[id_] = case


def measure_detection(
    kafka: Kafka, settings: Settings, model: Model, metrics: Metrics, stop: threading.Event
) -> None:
    config, counts_seconds = model.config, model.fields.counts_seconds
    assert config.labels
    ledger, tokenizer = Ledger(config.labels.maturity_seconds), settings.tokenizer(config.columns)
    try:
        with (
            closing(Tail(kafka, settings.topics.alerts)) as alerts,
            closing(Tail(kafka, settings.topics.labels)) as labels,
        ):
            while not stop.is_set():
                for records in alerts.catch_up():
                    _add_alerts(ledger, records)
                for records in labels.catch_up():
                    read = read_labels(records.values, config, tokenizer, counts_seconds)
                    for report in read.reports:
                        ledger.add_label(report)
                _export(ledger, metrics)
                stop.wait(_EVERY)
    finally:
        for gauge in (metrics.precision, metrics.recall, metrics.frauds, metrics.fraud_amount):
            gauge.clear()


_DECODE = msgspec.json.Decoder(_Alert).decode


def _add_alerts(ledger: Ledger, records: Records) -> None:
    alerts = []
    for value in filter(None, records.values):
        with suppress(msgspec.DecodeError):  # not ours, or from a model without a time column
            alerts.append(_DECODE(value))
    ids = Text.of(alert.id for alert in alerts).keys()
    times = read_times(Text.of(alert.time for alert in alerts)).values
    for id_, time in zip(ids.tolist(), times.tolist(), strict=True):
        if not math.isnan(time):
            ledger.add_alert(id_, time)


def _export(ledger: Ledger, metrics: Metrics) -> None:
    for period, (alerts, caught, missed, caught_amount, missed_amount) in ledger.periods().items():
        metrics.precision.labels(period).set(caught / alerts if alerts else math.nan)
        metrics.recall.labels(period).set(
            caught / (caught + missed) if caught + missed else math.nan
        )
        for fate, count, amount in (
            ("caught", caught, caught_amount),
            ("missed", missed, missed_amount),
        ):
            metrics.frauds.labels(period, fate).set(count)
            metrics.fraud_amount.labels(period, fate).set(amount)
