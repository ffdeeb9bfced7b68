"""The port on a broker in this process, for the demo and for tests that inject faults."""

import threading
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from kafka.partitioner import murmur2

from fraudband_daemon.kafka.port import (
    BrokerError,
    Committed,
    Message,
    Rebalance,
    Records,
    StaleMembership,
    new_commit_id,
)


@dataclass
class _Transaction:
    state: str = "open"  # then "committed" or "aborted"
    first_offsets: dict[tuple[str, int], int] = field(default_factory=dict)


class _Entry(NamedTuple):
    key: bytes | None
    value: bytes | None
    timestamp: int  # in milliseconds
    transaction: _Transaction


_NO_TRANSACTION, _MARKER = _Transaction("committed"), _Entry(None, None, 0, _Transaction("aborted"))


@dataclass
class _Group:
    generation: int = 0
    members: list["_Member"] = field(default_factory=list)
    owners: dict[int, "_Member"] = field(default_factory=dict)
    offsets: dict[tuple[str, int], Committed] = field(default_factory=dict)


class MemoryKafka:
    name = "in memory"

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.logs: dict[str, list[list[_Entry]]] = {}
        self.starts: dict[tuple[str, int], int] = defaultdict(int)
        self.groups: dict[str, _Group] = defaultdict(_Group)
        self.writers: dict[str, _Writer] = {}
        self._configs: dict[str, dict[str, str]] = {}

    def partition_count(self, topic: str) -> int | None:
        return len(self.logs[topic]) if topic in self.logs else None

    def replication(self, topic: str) -> int:
        return 1

    def create_topic(
        self,
        topic: str,
        partitions: int | None,
        config: Mapping[str, str],
        replicas: int | None = None,
    ) -> None:
        defaults = {
            "cleanup.policy": "delete",
            "retention.ms": "604800000",
            "retention.bytes": "-1",
            "max.message.bytes": "1048588",
            "min.insync.replicas": "1",
        }
        self._configs.setdefault(topic, defaults | dict(config))
        self.logs.setdefault(topic, [[] for _ in range(partitions or 1)])

    def topic_config(self, topic: str) -> dict[str, str]:
        return self._configs[topic]

    def rights(self, topic: str) -> set[str]:
        return {"READ", "WRITE"}

    def first_offsets(self, topic: str, partitions: Collection[int]) -> dict[int, int]:
        return {partition: self.starts[topic, partition] for partition in partitions}

    def end_offsets(
        self, topic: str, partitions: Collection[int], committed: bool = True
    ) -> dict[int, int]:
        with self.changed:
            held = [
                w.transaction.first_offsets
                for w in self.writers.values()
                if w.is_open and committed
            ]
            return {
                p: min([len(self.logs[topic][p]), *(h[topic, p] for h in held if (topic, p) in h)])
                for p in partitions
            }

    def reader(self, topic: str) -> "_Reader":
        return _Reader(self, topic)

    def member(self, group: str, topic: str, join: bool = True) -> "_Member":
        return _Member(self, topic, self.groups[group], join)

    def writer(self, transactional_id: str | None = None) -> "_Writer":
        writer = _Writer(self, transactional_id)
        with self.changed:
            if transactional_id in self.writers:
                self.writers[transactional_id].end("aborted")
            if transactional_id:
                self.writers[transactional_id] = writer
        return writer

    def close(self) -> None:
        pass


class _Reader:
    def __init__(self, broker: MemoryKafka, topic: str) -> None:
        self._broker, self._topic = broker, topic
        self._positions: dict[int, int] = {}
        self._paused: set[int] = set()

    def assign(self, offsets: Mapping[int, int]) -> None:
        self._positions = dict(offsets)

    def poll(self, most: int, timeout: float) -> Records:
        with self._broker.changed:
            found = self._take(most)
            if not found and timeout and self._broker.changed.wait(timeout):
                found = self._take(most)
        return Records(
            [entry.value for _, _, entry in found],
            np.array([partition for partition, _, _ in found], np.int32),
            np.array([offset for _, offset, _ in found], np.int64),
            lambda at: found[at][2].key,
            lambda: (entry.timestamp for _, _, entry in found),
        )

    def position(self, partition: int) -> int:
        return self._positions[partition]

    def pause(self, partitions: Collection[int]) -> None:
        self._paused = set(partitions)

    def close(self) -> None:
        self._positions = {}

    def _take(self, most: int) -> list[tuple[int, int, _Entry]]:
        found: list[tuple[int, int, _Entry]] = []
        wanted = self._positions.keys() - self._paused
        for partition, end in self._broker.end_offsets(self._topic, wanted).items():
            start = max(self._positions[partition], self._broker.starts[self._topic, partition])
            stop = self._positions[partition] = max(start, min(end, start + most - len(found)))
            entries = enumerate(self._broker.logs[self._topic][partition][start:stop], start)
            found += [(partition, at, e) for at, e in entries if e.transaction.state == "committed"]
        return found


class _Member(_Reader):
    def __init__(self, broker: MemoryKafka, topic: str, group: _Group, join: bool) -> None:
        super().__init__(broker, topic)
        self.group, self.joined = group, False
        self.group_metadata: tuple[_Group, int | None] = (group, -1 if join else None)
        self._rebalance = Rebalance()

    def poll(self, most: int, timeout: float) -> Records:
        with self._broker.changed:
            self._synchronise()
        return super().poll(most, timeout)

    def rebalance(self) -> Rebalance:
        changes, self._rebalance = self._rebalance, Rebalance()
        return changes

    def committed(self, partitions: Collection[int]) -> dict[int, Committed]:
        offsets = self.group.offsets
        return {p: offsets[self._topic, p] for p in partitions if (self._topic, p) in offsets}

    def seek(self, partition: int, offset: int) -> None:
        self._positions[partition] = offset

    def close(self) -> None:
        """Leave the group. To one that polls again, this looks like an expired session."""
        with self._broker.changed:
            if self in self.group.members:
                self.group.members.remove(self)
                self.group.owners = {p: m for p, m in self.group.owners.items() if m is not self}
                self.group.generation += 1

    def _synchronise(self) -> None:
        group = self.group
        if self not in group.members:
            self._release(list(self._positions))
            group.members.append(self)
            group.generation += 1
        count = self._broker.partition_count(self._topic) or 0
        share = range(group.members.index(self), count, len(group.members))
        self._release([partition for partition in self._positions if partition not in share])
        for partition in set(share) - group.owners.keys():
            group.owners[partition] = self
            self._rebalance.gained.add(partition)
            self.seek(partition, self.committed([partition]).get(partition, Committed(0)).offset)
        self.group_metadata, self.joined = (group, group.generation), True

    def _release(self, partitions: list[int]) -> None:
        self._rebalance.add_lost(partitions)
        for partition in partitions:
            del self._positions[partition]
            if self.group.owners.get(partition) is self:
                del self.group.owners[partition]


class _Writer:
    def __init__(self, broker: MemoryKafka, transactional_id: str | None) -> None:
        self._broker, self._id, self.transaction = broker, transactional_id, _NO_TRANSACTION

    @property
    def is_open(self) -> bool:
        return self.transaction.state == "open"

    def begin(self) -> str:
        self.transaction = _Transaction()
        return new_commit_id()

    def queue(self, messages: Sequence[Message]) -> None:
        self.send(messages)

    def send(self, messages: Sequence[Message]) -> int:
        offset, now = -1, round(1000 * time.time())
        with self._broker.changed:
            self._refuse_if_fenced()
            for topic, value, key, partition in messages:
                logs = self._broker.logs[topic]
                if partition is None:
                    partition = (murmur2(key) & 0x7FFFFFFF) % len(logs) if key else 0
                offset = len(logs[partition])
                logs[partition].append(_Entry(key, value, now, self.transaction))
                if self._id:
                    self.transaction.first_offsets.setdefault((topic, partition), offset)
            self._broker.changed.notify_all()
        return offset

    def commit(self, topic: str, offsets: Mapping[int, Committed], group_metadata: object) -> None:
        assert isinstance(group_metadata, tuple)
        group, generation = group_metadata
        with self._broker.changed:
            self._refuse_if_fenced()
            if generation not in (None, group.generation):
                raise StaleMembership("the group has moved on to another generation")
            group.offsets |= {(topic, partition): at for partition, at in offsets.items()}
            self.end("committed")

    def end(self, state: str) -> None:
        with self._broker.changed:
            if self.is_open:
                self.transaction.state = state
                for topic, partition in self.transaction.first_offsets:
                    self._broker.logs[topic][partition].append(_MARKER)
            self._broker.changed.notify_all()

    def close(self) -> None:
        self.end("aborted")

    def _refuse_if_fenced(self) -> None:
        if self._id and (self._broker.writers[self._id] is not self or not self.is_open):
            raise BrokerError("this writer has been fenced")
