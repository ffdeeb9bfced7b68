"""The partitions that a worker owns: following the group, and committing their state."""

import logging
import time
from collections.abc import Callable

import numpy as np

from fraudband.config import seconds
from fraudband.engine import Engine
from fraudband_daemon.kafka.port import (
    BrokerError,
    Committed,
    Kafka,
    Member,
    Message,
    Records,
    Writer,
)
from fraudband_daemon.messages.intake import Intake
from fraudband_daemon.monitoring.metrics import Metrics
from fraudband_daemon.settings import Settings
from fraudband_daemon.state.checkpoint import (
    SnapshotWriter,
    StateTopic,
    ThresholdPlace,
    ThresholdRecord,
)
from fraudband_daemon.state.recovery import Partition, Restorer, check_expiry

log = logging.getLogger(__name__)

_CHUNKS_PER_COMMIT = 6  # bounds the pause that a snapshot causes


class Ownership:
    def __init__(
        self, kafka: Kafka, member: Member, settings: Settings, engine: Engine, metrics: Metrics
    ) -> None:
        self._kafka, self._member, self._settings = kafka, member, settings
        self._engine, self._cards, self._metrics = engine, engine.featurizer.cards, metrics
        self._topic, self._state = settings.scored_topic, StateTopic(kafka, settings)
        self._restorer = Restorer(kafka, settings, engine, self._state)
        self._fresh_threshold = self._threshold_record()
        self.owned: set[int] = set()
        self.partitions: dict[int, Partition] = {}
        self._fetched: set[int] = set()  # where the consumer may be past the committed offset
        self._advanced: set[int] = set()  # scored since the last commit
        self._snapshot: SnapshotWriter | None = None

    @property
    def has_uncommitted(self) -> bool:
        return bool(self._advanced)

    @property
    def is_restored(self) -> bool:
        return self.owned == self.partitions.keys()

    @property
    def sees_one_of_several(self) -> bool:
        return len(self.owned) == 1 and any(
            p.checkpoint.partitions > 1 for p in self.partitions.values()
        )

    def poll(self, most: int, timeout: float) -> Records:
        """Records of restored partitions. The others' are fetched again once they are restored."""
        records = self._member.poll(most, timeout)
        changes, polled = self._member.rebalance(), records.spans.keys()
        self._fetched = (self._fetched - changes.lost) | polled
        if changes.lost or changes.gained:
            self.owned = (self.owned - changes.lost) | changes.gained
            log.info("Owning partitions %s", sorted(self.owned))
            if changes.lost & self._advanced:
                raise BrokerError(
                    "a partition moved to another worker before its work was committed"
                )
            self._forget(changes.lost)
        if polled <= self.partitions.keys():
            return records
        return records.where(np.isin(records.partitions, list(self.partitions)))

    def restore(self, intake: Intake, beat: Callable[[], None]) -> None:
        started, wanted = time.monotonic(), self.owned - self.partitions.keys()
        committed = self._member.committed(wanted)
        restored = self._restorer.restore(wanted, committed, intake, beat)
        if not self.partitions:
            self._adopt_threshold(
                [p.checkpoint.threshold for p in restored.values() if p.checkpoint.threshold]
            )
        self.partitions |= restored
        # What was mended is committed at once, or an idle partition would need mending again.
        self._advanced |= {
            n
            for n, at in committed.items()
            if at != (restored[n].position, restored[n].checkpoint.encode())
        }
        self.rewind(wanted)
        self._metrics.restore.set(took := time.monotonic() - started)
        log.info(
            "Restored partitions %s in %.1f s; %d cards", sorted(wanted), took, len(self._cards)
        )

    def rewind(self, partitions: set[int]) -> None:
        for number in partitions & self._fetched:
            self._member.seek(number, self.partitions[number].position)

    def discard(self) -> None:
        """After a failure memory may be ahead of the log, so all of it is restored again."""
        self._cards.clear()
        self.partitions, self._advanced, self._snapshot = {}, set(), None
        self._fetched = set(self.owned)

    def advance(self, records: Records) -> None:
        spans = records.spans
        # The consumer steps over expired records without a word.
        if jumped := [
            n for n, span in spans.items() if span.first > self.partitions[n].position + 1
        ]:
            for number, first in self._kafka.first_offsets(self._topic, jumped).items():
                check_expiry(
                    self._settings, self._topic, number, self.partitions[number].position, first
                )
        for number, span in spans.items():
            self.partitions[number].position = span.end
        self._advanced.update(spans)

    def check_topic(self) -> dict[int, int]:
        """Ask the broker how the input stands, and return where its partitions end."""
        known = {partition.checkpoint.partitions for partition in self.partitions.values()}
        self._restorer.check_partition_count(
            known if self._engine.model.config.columns.card else set()
        )
        return self._kafka.end_offsets(self._topic, self.partitions)

    def lag(self, ends: dict[int, int]) -> int:
        return sum(max(end - self.partitions[number].position, 0) for number, end in ends.items())

    def wants_snapshot(self) -> bool:
        if not self._snapshot and self._engine.model.config.columns.card:
            self._snapshot = self._start_due_snapshot()
        return self._snapshot is not None

    def commit(self, writer: Writer, outputs: list[Message]) -> None:
        """End the Kafka transaction: last outputs, threshold, a step of any snapshot, offsets."""
        changed = set(self._advanced)
        if changed:
            message = self._state.threshold_message(min(self.partitions), self._threshold_record())
            place = ThresholdPlace(
                message.partition or 0, writer.send([*outputs, message]), time.time()
            )
            for number in changed:
                self.partitions[number].checkpoint.threshold = place
        finished = False
        with_snapshot = self._snapshot
        if with_snapshot:
            changed.add(with_snapshot.partition)
            with self._metrics.snapshot_pause.time():
                finished = with_snapshot.write(writer, _CHUNKS_PER_COMMIT)
        offsets = {
            n: Committed(self.partitions[n].position, self.partitions[n].checkpoint.encode())
            for n in changed
        }
        writer.commit(self._topic, offsets, self._member.group_metadata)
        self._advanced = set()
        if with_snapshot and finished:
            self.partitions[with_snapshot.partition].since, self._snapshot = time.time(), None
            self._metrics.snapshots.inc()

    def _start_due_snapshot(self) -> SnapshotWriter | None:
        settings, now = self._settings.state, time.time()
        # A snapshot costs about as much per card as a replay does per record.
        enough = max(settings.snapshot_records, len(self._cards)) / max(len(self.partitions), 1)
        oldest = now - seconds(settings.snapshot_age)
        due = [
            (partition.since, number)
            for number, partition in self.partitions.items()
            if partition.unsaved_records >= (1 if partition.since < oldest else enough)
        ]
        if not due:
            return None
        partition = self.partitions[number := min(due)[1]]
        with self._metrics.snapshot_pause.time():
            return SnapshotWriter(
                self._state, self._cards, number, partition.checkpoint, partition.position
            )

    def _forget(self, partitions: set[int]) -> None:
        self._cards.drop(partitions)
        self.partitions = {n: p for n, p in self.partitions.items() if n not in partitions}
        if self._snapshot and self._snapshot.partition in partitions:
            self._snapshot = None

    def _threshold_record(self) -> ThresholdRecord:
        threshold = self._engine.threshold
        return ThresholdRecord(
            self._engine.model.version, threshold.band.model_dump_json(), threshold.save()
        )

    def _adopt_threshold(self, places: list[ThresholdPlace]) -> None:
        newest = max(places, key=lambda place: place.written_at, default=None)
        record = (newest and self._state.read_threshold(newest)) or self._fresh_threshold
        own, threshold = self._threshold_record(), self._engine.threshold
        threshold.load(record.state)
        if (record.model, record.band) != (own.model, own.band):
            threshold.rebase(threshold.band, self._engine.model.metadata.reference)
