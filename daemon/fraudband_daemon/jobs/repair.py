"""Ends Kafka transactions that a broker has left open on our topics for good.

A coordinator may take a partition that has no leader for a deleted one, and never send it the
marker that commits or aborts (KAFKA-20734). The other partitions of the same Kafka transaction did
get theirs, and so show which one it was.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from typing import NamedTuple

from fraudband.config import Config
from fraudband.errors import FraudbandError
from fraudband_daemon.kafka.hanging import Open, Transactions, commit_id_of
from fraudband_daemon.kafka.port import Kafka
from fraudband_daemon.monitoring.blockages import OFFSETS_TOPIC, partitions_in_use
from fraudband_daemon.settings import Settings


class Repaired(NamedTuple):
    topic: str
    partition: int
    offset: int
    committed: bool


def repair(kafka: Kafka, settings: Settings) -> Iterator[Repaired]:
    """It may run beside the workers, and leaves alone what a coordinator still has in hand."""
    topics = partitions_in_use(kafka, settings, Config())
    del topics[settings.topics.transactions]
    if OFFSETS_TOPIC not in topics:
        raise FraudbandError(f"repair has to read topic {OFFSETS_TOPIC}; ask for that ACL")
    with closing(Transactions(settings.kafka)) as transactions:
        hanging = list(_hanging(transactions, topics, settings.kafka.group))
        while hanging:
            for entry, commit_id in hanging:
                siblings = [other for other, other_id in hanging if other_id == commit_id]
                outcome = _outcome(kafka, transactions, topics, entry, commit_id, siblings)
                if outcome is not None:
                    break
            else:
                raise FraudbandError(
                    "cannot yet tell whether these were committed, as other Kafka transactions "
                    "are open before them; try again in a minute"
                )
            transactions.end(entry, outcome)
            hanging.remove((entry, commit_id))
            yield Repaired(entry.topic, entry.partition, entry.offset, outcome)


def _hanging(
    transactions: Transactions, topics: Mapping[str, Collection[int]], group: str
) -> Iterator[tuple[Open, bytes | None]]:
    """Each with its commit id, if it has one."""
    for topic, partitions in topics.items():
        for entry in filter(transactions.is_hanging, transactions.open_on(topic, partitions)):
            record = transactions.first_record(entry)
            # Other groups' offsets share a partition with ours. An offset's key names its group.
            if topic != OFFSETS_TOPIC or (record and group.encode() in record.key):
                yield entry, commit_id_of(record) if record else None


def _outcome(
    kafka: Kafka,
    transactions: Transactions,
    topics: Mapping[str, Collection[int]],
    entry: Open,
    commit_id: bytes | None,
    siblings: list[Open],
) -> bool | None:
    """Whether it was committed; None while what would show that cannot be read."""
    if commit_id is None:
        return transactions.last_committed_in_its_epoch(entry)
    readable_until = {name: kafka.end_offsets(name, topics[name]) for name in topics}
    if transactions.sightings(entry, commit_id, topics, committed=True):
        return True
    unended = {(other.topic, other.partition) for other in siblings}
    ended = [
        offset < readable_until[topic][partition]
        for topic, partition, offset in transactions.sightings(entry, commit_id, topics, False)
        if (topic, partition) not in unended
    ]
    # If no part of it has ended, nothing has been built on it, and its input will be scored again.
    return False if any(ended) or not ended else None
