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
from fraudband_daemon.state.checkpoint import Note, StateTopic

log = logging.getLogger(__name__)

_OTHER_SECRET = "FRAUDBAND_SECRET is not the one that this group's cards were stored under"


def lose(settings: Settings, cause: str) -> None:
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
        lose(
            settings,
            f"partition {partition} of {topic} expired up to offset {first}, but is needed "
            f"from {needed}",
        )


def committed_notes(kafka: Kafka, settings: Settings) -> list[Note | None]:
    """One for each of the group's committed offsets, read without joining it."""
    if not (partitions := all_partitions(kafka, topic := settings.scored_topic)):
        return []
    with closing(kafka.member(settings.kafka.group, topic, join=False)) as group:
        return [Note.decode(at.note) for at in group.committed(partitions).values()]


def has_other_secret(notes: Iterable[Note | None], tokenizer: Tokenizer) -> bool:
    return any(note and note.key_id != tokenizer.key_id for note in notes)


def check_secret(kafka: Kafka, settings: Settings, columns: Columns) -> None:
    """For whatever publishes tokens beside the daemon, which could not read another secret's."""
    tokenizer = settings.tokenizer(columns)
    if columns.card and has_other_secret(committed_notes(kafka, settings), tokenizer):
        lose(settings, _OTHER_SECRET)


@dataclass
class Partition:
    """An owned partition whose history is in memory."""

    note: Note
    position: int  # the next offset to score
    since: float  # when the last snapshot was taken, or else when history began here

    @property
    def unsaved_records(self) -> int:
        snapshot = self.note.snapshot
        return self.position - (snapshot.offset if snapshot else self.note.origin or 0)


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
            fresh = Note(intake.columns.digest, intake.tokenizer.key_id, count, firsts[number])
            at = committed.get(number, Committed(firsts[number], fresh.encode()))
            if at.offset > ends[number]:
                lose(
                    self._settings,
                    f"{self._name(number)} is shorter than what was scored, so was made anew",
                )
                at = Committed(firsts[number], fresh.encode())
            check_expiry(self._settings, self._topic, number, at.offset, firsts[number])
            note = (
                self._fitting_note(number, at, fresh)
                if intake.columns.card
                else Note.decode(at.note)
            )
            restored[number] = Partition(note or fresh, max(at.offset, firsts[number]), time.time())
        if not intake.columns.card:
            return restored

        snapshots = {number: p.note.snapshot for number, p in restored.items() if p.note.snapshot}
        for number in self._state.load(snapshots, cards):
            self._rebuild(number, restored[number].note, firsts[number], "has a damaged snapshot")
        spans = {n: self._to_replay(n, partition, firsts[n]) for n, partition in restored.items()}
        for records in read_spans(self._kafka, self._topic, spans):
            beat()
            decoded = intake.read(records)
            self._engine.featurizer.advance(decoded.batch, records.partitions[decoded.positions])
        return restored

    def check_partition_count(self, known: set[int]) -> None:
        count = self._kafka.partition_count(self._topic)
        if known - {count}:
            lose(self._settings, self._recount(min(known), count))
            raise BrokerError(f"topic {self._topic} has changed its number of partitions")

    def _fitting_note(self, number: int, at: Committed, fresh: Note) -> Note:
        """The committed note, mended where its state does not fit this worker."""
        assert fresh.origin is not None
        note = Note.decode(at.note)
        if note is None:
            note = Note(fresh.columns, fresh.key_id, fresh.partitions, origin=0)
            self._rebuild(number, note, fresh.origin, "had its offset set by hand")
        if note.key_id != fresh.key_id:
            lose(self._settings, _OTHER_SECRET)
            note.snapshot, note.origin = None, fresh.origin
        if note.columns != fresh.columns:
            self._rebuild(number, note, fresh.origin, "has history from other [columns]")
        if note.partitions != fresh.partitions:
            lose(self._settings, self._recount(note.partitions, fresh.partitions))
            note.snapshot, note.origin = None, at.offset
        note.columns, note.key_id, note.partitions = fresh.columns, fresh.key_id, fresh.partitions
        return note

    def _rebuild(self, number: int, note: Note, first: int, cause: str) -> None:
        """Give up the snapshot, and take the history from the input if it still holds all of it."""
        if note.origin is None or note.origin < first:
            lose(
                self._settings,
                f"{self._name(number)} {cause}, and the input no longer holds all its history",
            )
            note.origin = first
        log.warning("%s %s; rebuilding its history from the input", self._name(number), cause)
        note.snapshot = None

    def _to_replay(self, number: int, partition: Partition, first: int) -> Span:
        start = partition.position - partition.unsaved_records
        check_expiry(self._settings, self._topic, number, start, first)
        # Restarts must not put a snapshot off until the input that it spares has expired.
        if start < partition.position:
            snapshot = partition.note.snapshot
            partition.since = snapshot.taken_at if snapshot and start >= first else 0
        return Span(max(start, first), partition.position)

    def _recount(self, before: int, now: int | None) -> str:
        return (
            f"topic {self._topic} went from {before} to {now} partitions, which moves cards "
            "between them"
        )

    def _name(self, number: int) -> str:
        return f"partition {number} of {self._topic}"
