"""Refusing to go on without history or input, unless the user has said to."""

import logging
from collections.abc import Iterable
from contextlib import closing, suppress

from fraudband.config import Columns
from fraudband.errors import FraudbandError
from fraudband.records.tokens import Tokenizer
from fraudband_daemon.kafka.port import AccessDenied, Kafka
from fraudband_daemon.kafka.reading import all_partitions
from fraudband_daemon.settings import Settings
from fraudband_daemon.state.checkpoint import Checkpoint
from fraudband_daemon.state.topic import StateTopic

log = logging.getLogger(__name__)

OTHER_SECRET = "FRAUDBAND_SECRET is not the one that this group's cards were stored under"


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
        offsets = group.committed(partitions)
    if not offsets and kafka.partition_count(settings.topics.state):
        with suppress(AccessDenied):  # one who only publishes need not be able to read the state
            offsets = StateTopic(kafka, settings).copied_offsets(partitions)
    return [Checkpoint.decode(at.metadata) for at in offsets.values()]


def has_other_secret(checkpoints: Iterable[Checkpoint | None], tokenizer: Tokenizer) -> bool:
    return any(checkpoint and checkpoint.key_id != tokenizer.key_id for checkpoint in checkpoints)


def check_secret(kafka: Kafka, settings: Settings, columns: Columns) -> None:
    """For whatever publishes tokens beside the daemon, which could not read another secret's."""
    tokenizer = settings.tokenizer(columns)
    if columns.card and has_other_secret(committed_checkpoints(kafka, settings), tokenizer):
        refuse_unless_loss_accepted(settings, OTHER_SECRET)
