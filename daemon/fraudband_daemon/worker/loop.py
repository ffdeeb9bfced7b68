"""The daemon's loop: poll, score, commit; and after any failure, go back to what was committed."""

import logging
import math
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import numpy as np

from fraudband.engine import Engine
from fraudband.model import Model
from fraudband.storage.registry import Registry
from fraudband_daemon.kafka.port import BrokerError, Kafka, Records, Writer
from fraudband_daemon.kafka.reading import SLICE
from fraudband_daemon.messages.intake import Intake, KeyingCheck, UnreadableStreamError
from fraudband_daemon.messages.outbox import Outbox
from fraudband_daemon.monitoring.detection import measure_detection
from fraudband_daemon.monitoring.health import Health
from fraudband_daemon.monitoring.metrics import Metrics
from fraudband_daemon.settings import Settings
from fraudband_daemon.topics import ensure_topics, warn_of_retention
from fraudband_daemon.worker.label_feed import LabelFeed
from fraudband_daemon.worker.models import Models
from fraudband_daemon.worker.ownership import Ownership
from fraudband_daemon.worker.side_jobs import SideJob

log = logging.getLogger(__name__)

# All in seconds.
_IDLE_POLL = 0.2
_COMMIT_EVERY = 0.25  # under a backlog; otherwise as soon as there is nothing more to read
_COMMIT_SNAPSHOT_EVERY = 0.1  # a snapshot that falls behind a backlog makes a restore long
_CHECK_EVERY = 1.0


class Worker:
    def __init__(
        self, kafka: Kafka, settings: Settings, model: Model, registry: Registry | None = None
    ) -> None:
        self._kafka, self._settings, self._config = kafka, settings, model.config
        self.metrics = Metrics()
        self.health = Health(self.metrics)
        self._engine = Engine(model, settings.band)
        self._use_live_model()
        self._models = Models(self._engine, registry, self.metrics)
        self._keying = KeyingCheck(settings.scored_topic)
        self._watcher = SideJob("The registry's watcher", self._models.watch) if registry else None
        self._transactional_id = f"{settings.kafka.id_prefix}-{uuid.uuid4().hex}"
        self._writer: Writer | None = None
        self._labels: LabelFeed | None = None
        self._side_jobs: list[SideJob] = []  # those of the owner of partition 0
        self._oldest: float | None = None  # the Kafka timestamp of the first uncommitted record
        self._next_check, self._is_open = 0.0, False

    def run(self, stop: threading.Event) -> None:
        with self.running():
            while not stop.is_set():
                if not self.step():
                    stop.wait(0.5)

    def step(self) -> bool:
        """One turn of the loop. False asks for a rest before the next."""
        self.health.beat()
        try:
            self._writer = self._writer or self._kafka.writer(self._transactional_id)
            if self._models.swap_if_due():
                self._use_live_model()
            if time.monotonic() >= self._next_check:
                self._check()
            flowing = self._score_available(self._writer)
            if self._ownership.wants_snapshot() or self._ownership.has_uncommitted:
                self._commit(self._writer)
            if not self._ownership.is_restored:
                self.health.problem = "restoring card history"
                self._ownership.restore(self._intake, self.health.beat)
                self._next_check = 0
        except BrokerError as error:
            self._discard(error)
            return False
        self.health.problem = None if self._member.joined else "joining the consumer group"
        return flowing

    def _score_available(self, writer: Writer) -> bool:
        """Score until nothing is waiting or a commit is due. False if input has to be held back."""
        saving = self._ownership.wants_snapshot()
        records = self._ownership.poll(SLICE, 0 if saving else _IDLE_POLL)
        due = time.monotonic() + (_COMMIT_SNAPSHOT_EVERY if saving else _COMMIT_EVERY)
        self._oldest = records.timestamp(0) if records else None
        while records:
            try:
                self._score(records)
            except UnreadableStreamError as error:
                self._ownership.rewind(set(self._ownership.partitions))
                if not self.health.held:
                    log.error("%s", error)
                self.health.held = str(error)
                return False
            self.health.held = None
            if len(records) < SLICE // 4 or time.monotonic() > due:
                break
            self._begun(writer).queue(self._outbox.take())
            records = self._ownership.poll(SLICE, 0)
        return True

    def _score(self, records: Records) -> None:
        decoded, cards = (
            self._intake.admit(records, self._kafka, self._settings.scored_topic),
            self._engine.featurizer.cards,
        )
        self._ownership.advance(records)
        if self._labels:
            self._labels.prepare(records, decoded.batch.time)
        strays = cards.strays
        decisions = self._engine.decide(decoded.batch, records.partitions[decoded.positions])
        if strays := cards.strays - strays:
            self.metrics.strays.inc(strays)
            self._ownership.check_topic()  # a changed partition count is the likelier cause
        self._keying.count(strays, decoded.batch.size)
        if self._ownership.sees_one_of_several:
            self._keying.sample_keys(records, decoded, self._intake.tokenizer)
        self._outbox.add(records, decoded, decisions)
        self._models.observe(decoded.batch, decisions)

    def _begun(self, writer: Writer) -> Writer:
        if not self._is_open:
            writer.begin()
            self._is_open = True
        return writer

    def _commit(self, writer: Writer) -> None:
        self._ownership.commit(self._begun(writer), self._outbox.take())
        self._is_open = False
        self._outbox.count_committed(self.metrics)
        self._outbox.clear()
        self._models.settle(committed=True)
        threshold, metrics = self._engine.threshold, self.metrics
        if self._oldest is not None:
            metrics.latency.observe(max(time.time() - self._oldest, 0))
        metrics.rejection_rate.set(
            math.nan if threshold.rejection_rate is None else threshold.rejection_rate
        )
        metrics.threshold.set(self._engine.model.scores(np.array([threshold.logit]))[0])
        metrics.threshold_drift.set(threshold.drift)

    def _discard(self, error: BrokerError) -> None:
        log.warning("Going back to what was committed: %s", error)
        self.health.problem = str(error)
        self.metrics.recoveries.inc()
        self._close_writer()
        self._outbox.clear()
        self._models.settle(committed=False)
        self._ownership.discard()
        self._next_check = 0
        try:
            self._kafka.partition_count(self._settings.scored_topic)
        except BrokerError:
            self.metrics.broker_up.set(0)

    def _check(self) -> None:
        """A silent consumer says nothing of the broker, so ask it something."""
        try:
            ends = self._ownership.check_topic()
        except BrokerError:
            self.metrics.broker_up.set(0)
            raise
        self.metrics.broker_up.set(1)
        self.metrics.lag.set(self._ownership.lag(ends))
        if self._labels:
            self._labels.cover(ends)
        self.metrics.partitions.set(len(self._ownership.owned))
        self.metrics.cards.set(len(self._engine.featurizer.cards))
        self._models.export_drift()
        for job in self._side_jobs:
            job.keep(0 in self._ownership.owned)
        if self._watcher:
            self._watcher.keep(True)
        self._next_check = time.monotonic() + _CHECK_EVERY

    @contextmanager
    def running(self) -> Iterator[None]:
        """Connect, and leave the group cleanly afterwards. `step` works inside this."""
        kafka, settings, config = self._kafka, self._settings, self._config
        ensure_topics(kafka, settings, config)
        warn_of_retention(kafka, settings, config)
        with ExitStack() as stack:
            self._member = stack.enter_context(
                closing(kafka.member(settings.kafka.group, settings.scored_topic))
            )
            self._ownership = Ownership(kafka, self._member, settings, self._engine, self.metrics)
            if config.labels:
                book, tokenizer = self._engine.featurizer.reports, self._intake.tokenizer
                feed = LabelFeed(
                    kafka, settings.topics.labels, config, tokenizer, book, self.metrics
                )
                self._labels = stack.enter_context(closing(feed))
                self._side_jobs.append(
                    SideJob(
                        "Detection",
                        partial(measure_detection, kafka, settings, config, self.metrics),
                    )
                )
            if settings.input.rekey:
                from fraudband_daemon.jobs.rekey import (
                    rekey,  # needs pyarrow, which is slow to import
                )

                self._side_jobs.append(
                    SideJob(
                        "Re-keying",
                        partial(
                            rekey, kafka, settings, self._engine.model, self.metrics, self.health
                        ),
                    )
                )
            for job in filter(None, [*self._side_jobs, self._watcher]):
                stack.callback(job.close)
            stack.callback(self._close_writer)
            log.info("Scoring %s with %s", settings.scored_topic, kafka.name)
            yield
            self.health.problem = "stopping"

    def _use_live_model(self) -> None:
        self._intake = Intake(self._engine.model, self._settings)
        self._outbox = Outbox(self._engine.model, self._intake, self._settings)

    def _close_writer(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer, self._is_open = None, False
