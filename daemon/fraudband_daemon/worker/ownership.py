"""The partitions that a worker owns: following the group, and committing their state."""

import logging
import time
from collections.abc import Callable, Collection, Iterable
from enum import Enum, auto

import numpy as np

from fraudband.config import Columns, seconds
from fraudband.engine import Engine
from fraudband.formats import pack_arrays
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
from fraudband_daemon.state.checkpoint import FORMAT_VERSION, ThresholdPlace, part_code
from fraudband_daemon.state.losses import check_expiry
from fraudband_daemon.state.recovery import Partition, Restorer
from fraudband_daemon.state.topic import SnapshotWriter, StateTopic, ThresholdRecord

log = logging.getLogger(__name__)

_CHUNKS_PER_COMMIT = 6  # bounds the pause that a snapshot causes


class Stage(Enum):
    """Where an owned partition stands. A poll moves it from the first to the second."""

    GAINED = auto()  # not restored, and the consumer is at its committed offset
    OVERRUN = auto()  # not restored, and the consumer may be past that offset
    COMMITTED = auto()  # restored, and memory is as the log has it
    AHEAD = auto()  # restored, with work that the next commit will publish


class Ownership:
    """Every owned partition has a stage, and those that are restored are in `partitions`."""

    def __init__(
        self,
        kafka: Kafka,
        member: Member,
        settings: Settings,
        engine: Engine,
        metrics: Metrics,
        known_columns: Callable[[], Iterable[Columns]],
    ) -> None:
        self._kafka, self._member, self._settings = kafka, member, settings
        self._engine, self._cards, self._metrics = engine, engine.featurizer.cards, metrics
        self._has_cards = bool(engine.model.config.columns.card)
        self._topic, self._state = settings.scored_topic, StateTopic(kafka, settings)
        self._restorer = Restorer(kafka, settings, engine.featurizer, self._state, known_columns)
        self._fresh_threshold = self._threshold_record()
        self._parts = set(self._cards.parts)
        self.stages: dict[int, Stage] = {}
        self.partitions: dict[int, Partition] = {}
        self._snapshot: SnapshotWriter | None = None

    @property
    def has_uncommitted(self) -> bool:
        return Stage.AHEAD in self.stages.values()

    @property
    def is_restored(self) -> bool:
        return len(self.stages) == len(self.partitions)

    @property
    def sees_one_of_several(self) -> bool:
        counts = (partition.checkpoint.partitions for partition in self.partitions.values())
        return len(self.stages) == 1 and max(counts, default=1) > 1

    def poll(self, most: int, timeout: float) -> Records:
        """Records of restored partitions. The others' are fetched again once they are restored."""
        records = self._member.poll(most, timeout)
        changes, polled = self._member.rebalance(), records.spans.keys()
        lost_work = changes.lost & self._in_stage(Stage.AHEAD)
        if changes.lost or changes.gained:
            self._forget(changes.lost)
            self.stages |= dict.fromkeys(changes.gained - self.stages.keys(), Stage.GAINED)
            log.info("Owning partitions %s", sorted(self.stages))
        if lost_work:
            raise BrokerError("a partition moved to another worker before its work was committed")
        if polled <= self.partitions.keys():
            return records
        self._move(polled & self._in_stage(Stage.GAINED), Stage.OVERRUN)
        return records.where(np.isin(records.partitions, list(self.partitions)))

    def restore(self, intake: Intake, beat: Callable[[], None]) -> None:
        started, wanted = time.monotonic(), self.stages.keys() - self.partitions.keys()
        committed = self._member.committed(wanted)
        restored = self._restorer.restore(wanted, committed, intake, beat)
        if not self.partitions:
            places = (partition.checkpoint.threshold for partition in restored.values())
            self._adopt_threshold(list(filter(None, places)))
        self.partitions |= restored
        self.rewind(wanted & self._in_stage(Stage.OVERRUN))
        self._move(wanted, Stage.COMMITTED)
        # What was mended is committed at once, or an idle partition would need mending again.
        mended = [n for n, at in committed.items() if at != self._offset_of(n)]
        self._move(mended, Stage.AHEAD)
        self._metrics.restore.set(took := time.monotonic() - started)
        log.info(
            "Restored partitions %s in %.1f s; %d cards", sorted(wanted), took, len(self._cards)
        )

    def rewind(self, partitions: Iterable[int]) -> None:
        for number in partitions:
            self._member.seek(number, self.partitions[number].position)

    def discard(self) -> None:
        """After a failure memory may be ahead of the log, so all of it is restored again."""
        self._cards.clear()
        self.partitions, self._snapshot = {}, None
        self._move(list(self.stages), Stage.OVERRUN)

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
        self._move(spans, Stage.AHEAD)

    def follow_parts(self) -> None:
        """After a swap of models, record where each new part of the cards' state starts."""
        before, self._parts = self._parts, set(self._cards.parts)
        if before == self._parts:
            return
        self._snapshot = None  # its rows had the parts of before
        for partition in self.partitions.values():
            new = map(part_code, self._parts - before)
            partition.checkpoint.added |= dict.fromkeys(new, partition.position)
        self._move(self.partitions, Stage.AHEAD)

    def check_topic(self) -> dict[int, int]:
        """Ask the broker how the input stands, and return where its partitions end."""
        known = {partition.checkpoint.partitions for partition in self.partitions.values()}
        self._restorer.check_partition_count(known if self._has_cards else set())
        return self._kafka.end_offsets(self._topic, self.partitions)

    def lag(self, ends: dict[int, int]) -> int:
        return sum(max(end - self.partitions[number].position, 0) for number, end in ends.items())

    def wants_snapshot(self) -> bool:
        if not self._snapshot and self._has_cards:
            self._snapshot = self._start_due_snapshot()
        return self._snapshot is not None

    def commit(self, writer: Writer, outputs: list[Message]) -> None:
        """End the Kafka transaction: last outputs, threshold, a step of any snapshot, offsets."""
        changed = self._in_stage(Stage.AHEAD)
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
        offsets = {number: self._offset_of(number) for number in changed}
        writer.commit(self._topic, offsets, self._member.group_metadata)
        self._move(changed, Stage.COMMITTED)
        if with_snapshot and finished:
            self.partitions[with_snapshot.partition].since = time.time()
            self._snapshot = None
            self._metrics.snapshots.inc()

    def _in_stage(self, stage: Stage) -> set[int]:
        return {number for number, current in self.stages.items() if current is stage}

    def _move(self, partitions: Iterable[int], stage: Stage) -> None:
        self.stages |= dict.fromkeys(partitions, stage)

    def _offset_of(self, number: int) -> Committed:
        partition = self.partitions[number]
        return Committed(partition.position, partition.checkpoint.encode())

    def _start_due_snapshot(self) -> SnapshotWriter | None:
        settings, now = self._settings.state, time.time()
        # A snapshot costs about as much per card as a replay does per record.
        enough = max(settings.snapshot_records, len(self._cards)) / max(len(self.partitions), 1)
        oldest = now - seconds(settings.snapshot_age)
        due = [
            (partition.since, number)
            for number, partition in self.partitions.items()
            if partition.unsaved_records >= (1 if partition.since < oldest else enough)
            or partition.has_old_snapshot
        ]
        if not due:
            return None
        partition = self.partitions[number := min(due)[1]]
        with self._metrics.snapshot_pause.time():
            return SnapshotWriter(
                self._state, self._cards, number, partition.checkpoint, partition.position
            )

    def _forget(self, partitions: Collection[int]) -> None:
        self._cards.drop(partitions)
        self.stages = {n: stage for n, stage in self.stages.items() if n not in partitions}
        self.partitions = {n: p for n, p in self.partitions.items() if n not in partitions}
        if self._snapshot and self._snapshot.partition in partitions:
            self._snapshot = None

    def _threshold_record(self) -> ThresholdRecord:
        threshold = self._engine.threshold
        band, state = threshold.band.model_dump_json(), pack_arrays(threshold.save())
        return ThresholdRecord(self._engine.model.version, band, state, FORMAT_VERSION)

    def _adopt_threshold(self, places: list[ThresholdPlace]) -> None:
        newest = max(places, key=lambda place: place.written_at, default=None)
        record = (newest and self._state.read_threshold(newest)) or self._fresh_threshold
        own, threshold = self._threshold_record(), self._engine.threshold
        threshold.load(record.parts())
        if (record.model, record.band) != (own.model, own.band):
            threshold.rebase(threshold.band, self._engine.model.metadata.reference)
