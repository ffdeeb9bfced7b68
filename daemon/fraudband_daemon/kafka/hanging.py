"""Kafka transactions that are open on a partition, and ending one there by hand.

Only kafka-python can ask about these, so it is used here whichever client scores.
"""

import re
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import kafka
from kafka.protocol.producer.transaction import WriteTxnMarkersRequest

from fraudband_daemon.kafka.kafka_python.connection import Connection
from fraudband_daemon.kafka.port import COMMIT_HEADER, BrokerError
from fraudband_daemon.settings import KafkaSettings

_COMMIT_ID = re.compile(rb"commit-[0-9a-f]{32}")
_ENDED = ("Empty", "CompleteCommit", "CompleteAbort", "Dead")
_CLOCK_SKEW = 120  # seconds allowed between a worker's clock and a broker's


class Open(NamedTuple):
    topic: str
    partition: int
    offset: int  # of its first record there
    producer_id: int
    producer_epoch: int
    last_written: float  # seconds since 1970


class Transactions:
    def __init__(self, settings: KafkaSettings) -> None:
        self._connection = Connection(settings)
        self._admin = self._connection.admin()

    def close(self) -> None:
        self._admin.close()

    def open_on(self, topic: str, partitions: Collection[int]) -> list[Open]:
        places = [kafka.TopicPartition(topic, partition) for partition in partitions]
        found = self._connection.ask(lambda: self._admin.describe_producers(places))
        return [
            Open(
                topic,
                place.partition,
                producer.current_transaction_start_offset,
                producer.producer_id,
                producer.producer_epoch,
                producer.last_timestamp / 1000,
            )
            for place, state in found.items()
            for producer in state.active_producers
            if producer.current_transaction_start_offset >= 0
        ]

    def _coordinators_view(self, found: Open) -> list[Any]:
        listed = self._connection.ask(
            lambda: self._admin.list_transactions(producer_id_filters=[found.producer_id])
        )
        ids = [entry.transactional_id for entries in listed.values() for entry in entries]
        known = self._connection.ask(lambda: self._admin.describe_transactions(ids)) if ids else {}
        return list(known.values())

    def last_committed_in_its_epoch(self, found: Open) -> bool:
        """A worker ends an epoch to abort, so within one that lasts, all was committed."""
        return any(
            view.state == "CompleteCommit" and view.producer_epoch == found.producer_epoch
            for view in self._coordinators_view(found)
        )

    def is_hanging(self, found: Open) -> bool:
        """Whether its coordinator takes it for ended, so that nothing will ever end it here."""
        place = kafka.TopicPartition(found.topic, found.partition)
        for view in self._coordinators_view(found):
            if view.state not in _ENDED and place in view.topic_partitions:
                return False
        # It may have ended in the ordinary way between the two questions.
        return found in self.open_on(found.topic, [found.partition])

    def first_record(self, found: Open) -> Any:
        place = kafka.TopicPartition(found.topic, found.partition)
        records = self._read({place: found.offset}, {place: found.offset + 1}, committed=False)
        return next((record for _, record in records), None)

    def sightings(
        self, found: Open, commit_id: bytes, topics: Mapping[str, Collection[int]], committed: bool
    ) -> set[tuple[str, int, int]]:
        """The topic, partition and offset of each record of the same Kafka transaction."""
        places = [
            kafka.TopicPartition(t, p) for t, partitions in topics.items() for p in partitions
        ]
        level = "read_committed" if committed else "read_uncommitted"
        reach = self._connection.settings.transaction_ms / 1000 + _CLOCK_SKEW
        with closing(self._connection.consumer(level)) as consumer, self._connection.errors():
            ends = consumer.end_offsets(places)
            starts, stops = (
                consumer.offsets_for_times(dict.fromkeys(places, round(1000 * moment)))
                for moment in (
                    found.last_written - reach,
                    found.last_written + reach,
                )
            )
        firsts = {place: start.offset for place, start in starts.items() if start}
        ends |= {place: min(stop.offset, ends[place]) for place, stop in stops.items() if stop}
        return {
            at
            for at, record in self._read(firsts, ends, committed)
            if commit_id_of(record) == commit_id
        }

    def end(self, found: Open, commit: bool) -> None:
        """Write the marker that the coordinator left out. The client offers only an abort."""
        kind = WriteTxnMarkersRequest.WritableTxnMarker
        marker = kind(
            producer_id=found.producer_id,
            producer_epoch=found.producer_epoch,
            transaction_result=commit,
            topics=[
                kind.WritableTxnMarkerTopic(name=found.topic, partition_indexes=[found.partition])
            ],
            coordinator_epoch=self._coordinator_epoch(found),
        )
        place = kafka.TopicPartition(found.topic, found.partition)
        self._admin._abort_transaction_request = lambda _: WriteTxnMarkersRequest(markers=[marker])
        spec = kafka.admin.AbortTransactionSpec(place, found.producer_id, found.producer_epoch)
        self._connection.in_time(lambda: self._admin.abort_transaction(spec))

    def _coordinator_epoch(self, found: Open) -> int:
        """A partition refuses a marker from an older coordinator than its last."""
        place = kafka.TopicPartition(found.topic, found.partition)
        state = self._connection.ask(lambda: self._admin.describe_producers([place]))[place]
        ours = (p for p in state.active_producers if p.producer_id == found.producer_id)
        return max([0, *(producer.coordinator_epoch for producer in ours)])

    def _read(
        self, firsts: Mapping[Any, int], ends: Mapping[Any, int], committed: bool
    ) -> Iterator[tuple[tuple[str, int, int], Any]]:
        """Each record, after its place."""
        level = "read_committed" if committed else "read_uncommitted"
        timeout = self._connection.timeout_ms
        with closing(self._connection.consumer(level)) as consumer, self._connection.errors():
            for place, first in firsts.items():
                consumer.assign([place])
                consumer.seek(place, first)
                deadline = time.monotonic() + timeout / 1000
                while consumer.position(place, timeout) < ends[place]:
                    if time.monotonic() > deadline:
                        raise BrokerError(f"the broker sent no records of topic {place.topic}")
                    for record in consumer.poll(100, 5000).get(place, []):
                        yield (place.topic, place.partition, record.offset), record
                        deadline = time.monotonic() + timeout / 1000


def commit_id_of(record: Any) -> bytes | None:
    """That of an offset is inside its metadata. Records in format 1 have none."""
    if record.topic.startswith("__"):
        inside = _COMMIT_ID.search(record.value or b"")
        return inside[0] if inside else None
    commit_id: bytes | None = dict(record.headers).get(COMMIT_HEADER)
    return commit_id
