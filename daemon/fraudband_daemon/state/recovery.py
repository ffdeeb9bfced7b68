"""Brings a partition's card history back into memory, or says why it cannot be trusted."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass

from fraudband.config import Columns
from fraudband.engine import Engine
from fraudband.errors import FraudbandError
from fraudband.records.tokens import Tokenizer
from fraudband_daemon.kafka.port import BrokerError, Committed, Kafka, Span
from fraudband_daemon.kafka.reading import all_partitions, read_spans
from fraudband_daemon.messages.intake import Intake
from fraudband_daemon.settings import Settings
from fraudband_daemon.state.checkpoint import Checkpoint, StateTopic

log = logging.getLogger(__name__)

_OTHER_SECRET = "FRAUDBAND_SECRET is not the one that this group's cards were stored under"


def refuse_unless_loss_accepted(settings: Settings, cause: str) -> None:
    """Refuse to go on without something, unless the user has said to."""
    if not settings.state.accept_loss:
        raise FraudbandError(
            f"{cause}; undo that, start afresh with `fraudband seed` and a new group, or set "
            "FRAUDBAND_STATE__ACCEPT_LOSS=true to go on without what is lost"
        )
    log.warning("%s; going on without what is lost", cause)


def check_expiry(settings: Settings, topic: str, partition: int, needed: int, first: int) -> None:
    # One offset is let pass, as a transactional producer's last marker takes it.
    if first > needed + 1:
        refuse_unless_loss_accepted(
            settings,
            f"partition {partition} of {topic} expired up to offset {first}, but is needed "
            f"from {needed}",
        )


def committed_checkpoints(kafka: Kafka, settings: Settings) -> list[Checkpoint | None]:
    """One for each of the group's committed offsets, read without joining it."""
    if not (partitions := all_partitions(kafka, topic := settings.scored_topic)):
        return []
    with closing(kafka.member(settings.kafka.group, topic, join=False)) as group:
        return [Checkpoint.decode(at.metadata) for at in group.committed(partitions).values()]


def has_other_secret(checkpoints: Iterable[Checkpoint | None], tokenizer: Tokenizer) -> bool:
    return any(checkpoint and checkpoint.key_id != tokenizer.key_id for checkpoint in checkpoints)


def check_secret(kafka: Kafka, settings: Settings, columns: Columns) -> None:
    """For whatever publishes tokens beside the daemon, which could not read another secret's."""
    tokenizer = settings.tokenizer(columns)
    if columns.card and has_other_secret(committed_checkpoints(kafka, settings), tokenizer):
        refuse_unless_loss_accepted(settings, _OTHER_SECRET)


@dataclass
class Partition:
    """An owned partition whose history is in memory."""

    checkpoint: Checkpoint
    position: int  # the next offset to score
    since: float  # when the last snapshot was taken, or else when history began here

    @property
    def unsaved_records(self) -> int:
        snapshot = self.checkpoint.snapshot
        return self.position - (snapshot.offset if snapshot else self.checkpoint.origin or 0)


class Restorer:
    def __init__(self, kafka: Kafka, settings: Settings, engine: Engine, state: StateTopic) -> None:
        self._kafka, self._settings, self._engine, self._state = kafka, settings, engine, state
        self._topic = settings.scored_topic

    def restore(
        self,
        wanted: set[int],
        committed: Mapping[int, Committed],
        intake: Intake,
        beat: Callable[[], None],
    ) -> dict[int, Partition]:
        """Load snapshots, then replay the input in silence up to the committed offsets."""
        cards, count = self._engine.featurizer.cards, self._kafka.partition_count(self._topic) or 0
        firsts = self._kafka.first_offsets(self._topic, wanted)
        ends = self._kafka.end_offsets(self._topic, wanted, committed=False)
        restored = {}
        for number in wanted:
            fresh = Checkpoint(
                intake.columns.digest, intake.tokenizer.key_id, count, firsts[number]
            )
            at = committed.get(number, Committed(firsts[number], fresh.encode()))
            if at.offset > ends[number]:
                refuse_unless_loss_accepted(
                    self._settings,
                    f"{self._name(number)} is shorter than what was scored, so was made anew",
                )
                at = Committed(firsts[number], fresh.encode())
            check_expiry(self._settings, self._topic, number, at.offset, firsts[number])
            checkpoint = (
                self._fitting_checkpoint(number, at, fresh)
                if intake.columns.card
                else Checkpoint.decode(at.metadata)
            )
            restored[number] = Partition(
                checkpoint or fresh, max(at.offset, firsts[number]), time.time()
            )
        if not intake.columns.card:
            return restored

        snapshots = {
            number: p.checkpoint.snapshot for number, p in restored.items() if p.checkpoint.snapshot
        }
        for number in self._state.load(snapshots, cards):
            self._rebuild(
                number, restored[number].checkpoint, firsts[number], "has a damaged snapshot"
            )
        spans = {n: self._to_replay(n, partition, firsts[n]) for n, partition in restored.items()}
        for records in read_spans(self._kafka, self._topic, spans):
            beat()
            decoded = intake.read(records)
            self._engine.featurizer.advance(decoded.batch, records.partitions[decoded.positions])
        return restored

    def check_partition_count(self, known: set[int]) -> None:
        count = self._kafka.partition_count(self._topic)
        if known - {count}:
            refuse_unless_loss_accepted(self._settings, self._recount(min(known), count))
            raise BrokerError(f"topic {self._topic} has changed its number of partitions")

    def _fitting_checkpoint(self, number: int, at: Committed, fresh: Checkpoint) -> Checkpoint:
        """The committed checkpoint, mended where its state does not fit this worker."""
        assert fresh.origin is not None
        checkpoint = Checkpoint.decode(at.metadata)
        if checkpoint is None:
            checkpoint = Checkpoint(fresh.columns, fresh.key_id, fresh.partitions, origin=0)
            self._rebuild(number, checkpoint, fresh.origin, "had its offset set by hand")
        if checkpoint.key_id != fresh.key_id:
            refuse_unless_loss_accepted(self._settings, _OTHER_SECRET)
            checkpoint.snapshot, checkpoint.origin = None, fresh.origin
        if checkpoint.columns != fresh.columns:
            self._rebuild(number, checkpoint, fresh.origin, "has history from other [columns]")
        if checkpoint.partitions != fresh.partitions:
            refuse_unless_loss_accepted(
                self._settings, self._recount(checkpoint.partitions, fresh.partitions)
            )
            checkpoint.snapshot, checkpoint.origin = None, at.offset
        checkpoint.columns, checkpoint.key_id, checkpoint.partitions = (
            fresh.columns,
            fresh.key_id,
            fresh.partitions,
        )
        return checkpoint

    def _rebuild(self, number: int, checkpoint: Checkpoint, first: int, cause: str) -> None:
        """Give up the snapshot, and take the history from the input if it still holds all of it."""
        if checkpoint.origin is None or checkpoint.origin < first:
            refuse_unless_loss_accepted(
                self._settings,
                f"{self._name(number)} {cause}, and the input no longer holds all its history",
            )
            checkpoint.origin = first
        log.warning("%s %s; rebuilding its history from the input", self._name(number), cause)
        checkpoint.snapshot = None

    def _to_replay(self, number: int, partition: Partition, first: int) -> Span:
        start = partition.position - partition.unsaved_records
        check_expiry(self._settings, self._topic, number, start, first)
        # Restarts must not put a snapshot off until the input that it spares has expired.
        if start < partition.position:
            snapshot = partition.checkpoint.snapshot
            partition.since = snapshot.taken_at if snapshot and start >= first else 0
        return Span(max(start, first), partition.position)

    def _recount(self, before: int, now: int | None) -> str:
        return (
            f"topic {self._topic} went from {before} to {now} partitions, which moves cards "
            "between them"
        )

    def _name(self, number: int) -> str:
        return f"partition {number} of {self._topic}"
