"""The port's writer on confluent-kafka."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import confluent_kafka as rd

from fraudband.errors import FraudbandError
from fraudband_daemon.kafka.librdkafka.connection import REJECTIONS, Connection
from fraudband_daemon.kafka.port import (
    COMMIT_HEADER,
    BrokerError,
    Committed,
    Message,
    new_commit_id,
)


class TopicWriter:
    def __init__(self, connection: Connection, transactional_id: str | None) -> None:
        self._connection, self._timeout = connection, connection.timeout
        config = connection.config(
            transactional_id=transactional_id,
            transaction_timeout_ms=connection.settings.transaction_ms if transactional_id else None,
            enable_idempotence=True,
            partitioner="murmur2_random",
        )
        self._failure: tuple[str, rd.KafkaError] | None = None  # the first, and its topic
        self._headers: list[tuple[str, str | bytes | None]] = []
        self._last_offset = -1
        with connection.errors():
            self._producer = rd.Producer(config)
            if transactional_id:
                self._producer.init_transactions(self._timeout)

    def begin(self) -> str:
        commit_id = new_commit_id()
        self._headers = [(COMMIT_HEADER, commit_id.encode())]
        with self._connection.errors():
            self._producer.begin_transaction()
        return commit_id

    def queue(self, messages: Sequence[Message]) -> None:
        self._produce(messages, self._check)

    def send(self, messages: Sequence[Message]) -> int:
        self.queue(messages[:-1])
        self._produce(messages[-1:], self._note_offset)
        self._flush()
        return self._last_offset

    def commit(self, topic: str, offsets: Mapping[int, Committed], group_metadata: object) -> None:
        if group_metadata is None:
            raise BrokerError("this worker is not a member of its group")
        places = [rd.TopicPartition(topic, at, *committed) for at, committed in offsets.items()]
        producer = self._producer

        def finish() -> None:
            # While it cannot find the group's coordinator, this ignores its timeout.
            producer.send_offsets_to_transaction(places, group_metadata, self._timeout)
            producer.commit_transaction(self._timeout)

        self._connection.in_time(finish)

    def close(self) -> None:
        with suppress(FraudbandError), self._connection.errors():
            self._producer.purge(blocking=False)
            self._producer.poll(0)
        del self._producer

    def _produce(self, messages: Sequence[Message], report: Callable[..., None]) -> None:
        produce = self._producer.produce
        if self._headers:
            produce = partial(produce, headers=self._headers)
        try:
            with self._connection.errors():
                for topic, value, key, partition in messages:
                    place = -1 if partition is None else partition
                    try:
                        produce(topic, value, key, place, report)
                    except BufferError:
                        self._flush()
                        produce(topic, value, key, place, report)
        except BrokerError:
            self._flush()  # once a record has failed, later calls only say so
            raise

    def _flush(self) -> None:
        with self._connection.errors():
            if self._producer.flush(self._timeout) and not self._failure:
                raise TimeoutError
        if self._failure:
            topic, error = self._failure
            with self._connection.errors(f"a record for topic {topic}: "):
                raise rd.KafkaException(error)

    def _check(self, error: rd.KafkaError | None, message: rd.Message) -> None:
        # Records that wait behind a rejected one are purged, and may be reported before it.
        if error and (not self._failure or error.code() in REJECTIONS):
            self._failure = (message.topic() or "", error)

    def _note_offset(self, error: rd.KafkaError | None, message: rd.Message) -> None:
        self._check(error, message)
        self._last_offset = message.offset() or 0
