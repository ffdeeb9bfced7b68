"""The port on confluent-kafka."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

import confluent_kafka as rd
import numpy as np
from confluent_kafka import admin

from fraudband.errors import FraudbandError
from fraudband_daemon.kafka.patience import HandshakeFailure, in_time, patiently
from fraudband_daemon.kafka.port import (
    COMMIT_HEADER,
    MAX_POLL_INTERVAL_MS,
    NO_RECORDS,
    AccessDenied,
    BrokerError,
    Committed,
    Message,
    Rebalance,
    Records,
    Rejected,
    StaleMembership,
    new_commit_id,
)
from fraudband_daemon.kafka.sizing import FETCH_BYTES, PollSize
from fraudband_daemon.settings import KafkaSettings

log = logging.getLogger("librdkafka")

_Result = TypeVar("_Result")
_REJECTIONS = (
    rd.KafkaError.MSG_SIZE_TOO_LARGE,
    rd.KafkaError.RECORD_LIST_TOO_LARGE,
    rd.KafkaError.INVALID_RECORD,
    rd.KafkaError.INVALID_CONFIG,
    rd.KafkaError.INVALID_REPLICATION_FACTOR,
    rd.KafkaError.POLICY_VIOLATION,
)
_STALE_MEMBERSHIP = (
    rd.KafkaError.ILLEGAL_GENERATION,
    rd.KafkaError.REBALANCE_IN_PROGRESS,
    rd.KafkaError.UNKNOWN_MEMBER_ID,
)


class _Connection:
    """What all of a driver's clients share."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings, self.timeout = settings, settings.timeout_seconds
        self._handshake = HandshakeFailure(self.timeout)

    def config(self, **more: Any) -> dict[str, Any]:
        settings = self.settings
        uses_sasl = "SASL" in settings.security_protocol
        config = {
            "bootstrap.servers": settings.bootstrap_servers,
            "client.id": "fraudband",
            "logger": log,
            "error_cb": self._note,
            "allow.auto.create.topics": False,
            "socket.nagle.disable": True,
            "reconnect.backoff.max.ms": 1000,
            "retry.backoff.ms": 2,
            "security.protocol": settings.security_protocol,
            "ssl.ca.location": settings.ssl_ca_file and str(settings.ssl_ca_file),
            "ssl.certificate.location": settings.ssl_certificate_file
            and str(settings.ssl_certificate_file),
            "ssl.key.location": settings.ssl_key_file and str(settings.ssl_key_file),
            "ssl.key.password": settings.key_password(),
            "sasl.mechanism": settings.sasl_mechanism if uses_sasl else None,
            "sasl.username": settings.sasl_username,
            "sasl.password": settings.password(),
        } | {name.replace("_", "."): value for name, value in more.items()}
        return {name: value for name, value in config.items() if value is not None}

    def consumer(self, group: str, **more: Any) -> rd.Consumer:
        config = self.config(
            group_id=group,
            group_protocol="classic",  # which the fencing here is built on, and tested with
            enable_auto_commit=False,
            enable_auto_offset_store=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_bytes=FETCH_BYTES,
            fetch_queue_backoff_ms=2,
            fetch_wait_max_ms=250,
            fetch_error_backoff_ms=100,
            **more,
        )
        with self.errors():
            return rd.Consumer(config)

    @contextmanager
    def errors(self, about: str = "") -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            cause = self._handshake.cause or f"no answer in {self.settings.timeout}"
            raise BrokerError(f"Kafka at {self.settings.bootstrap_servers}: {cause}") from None
        except (rd.KafkaException, SystemError) as raised:
            # A fatal error that is pending when a callback runs comes out inside a SystemError.
            failure: BaseException | None = raised
            while isinstance(failure, SystemError):
                failure = failure.__cause__
            if not isinstance(failure, rd.KafkaException):
                raise
            error, address = failure.args[0], self.settings.bootstrap_servers
            detail = about + error.str()
            if error.code() in _REJECTIONS:
                raise Rejected(f"Kafka at {address} rejected {detail}") from None
            if error.code() in _STALE_MEMBERSHIP:
                raise StaleMembership(f"Kafka at {address}: {detail}") from None
            if "AUTHORIZATION_FAILED" in error.name() or error.code() == rd.KafkaError._INVALID_ARG:
                raise AccessDenied(f"Kafka at {address} refused: {detail}") from None
            cause = self._handshake.cause or detail
            raise BrokerError(f"Kafka at {address}: {cause}") from None

    def in_time(self, call: Callable[[], _Result]) -> _Result:
        with self.errors():
            return in_time(call, self.timeout)

    def _note(self, error: rd.KafkaError) -> None:
        if error.code() in (rd.KafkaError._AUTHENTICATION, rd.KafkaError._SSL):
            self._handshake.note(error.str())


class Librdkafka:
    name = "librdkafka"

    def __init__(self, settings: KafkaSettings) -> None:
        self._connection = _Connection(settings)
        self._timeout = settings.timeout_seconds
        self._patience = self._timeout + 1  # an answer that a broker restart loses never comes
        with self._connection.errors():
            self._admin = admin.AdminClient(self._connection.config())

    def partition_count(self, topic: str) -> int | None:
        def count() -> int | None:
            found = self._admin.list_topics(topic, timeout=self._timeout).topics[topic]
            if found.error and found.error.code() == rd.KafkaError.UNKNOWN_TOPIC_OR_PART:
                return None
            if found.error:
                raise rd.KafkaException(found.error)
            return len(found.partitions)

        return self._ask(count)

    def replication(self, topic: str) -> int:
        found = self._ask(lambda: self._admin.list_topics(topic, timeout=self._timeout))
        return min((len(p.replicas) for p in found.topics[topic].partitions.values()), default=1)

    def create_topic(
        self,
        topic: str,
        partitions: int | None,
        config: Mapping[str, str],
        replicas: int | None = None,
    ) -> None:
        wanted = admin.NewTopic(topic, partitions or -1, replicas or -1, config=dict(config))

        def create() -> None:
            try:
                self._answers(self._admin.create_topics, [wanted])
            except rd.KafkaException as failure:
                if failure.args[0].code() != rd.KafkaError.TOPIC_ALREADY_EXISTS:
                    raise

        self._ask(create)

    def topic_config(self, topic: str) -> dict[str, str]:
        resource = admin.ConfigResource(admin.ResourceType.TOPIC, topic)
        found = self._ask(lambda: self._answers(self._admin.describe_configs, [resource]))
        return {name: entry.value for name, entry in found[resource].items()}

    def rights(self, topic: str) -> set[str]:
        describe = partial(self._admin.describe_topics, include_authorized_operations=True)
        found = self._ask(lambda: self._answers(describe, rd.TopicCollection([topic])))
        return {operation.name for operation in found[topic].authorized_operations}

    def first_offsets(self, topic: str, partitions: Collection[int]) -> dict[int, int]:
        return self._offsets(topic, partitions, admin.OffsetSpec.earliest(), False)

    def end_offsets(
        self, topic: str, partitions: Collection[int], committed: bool = True
    ) -> dict[int, int]:
        return self._offsets(topic, partitions, admin.OffsetSpec.latest(), committed)

    def reader(self, topic: str) -> "_Reader":
        return _Reader(self._connection, topic)

    def member(self, group: str, topic: str, join: bool = True) -> "_Member":
        return _Member(self._connection, group, topic, join)

    def writer(self, transactional_id: str | None = None) -> "_Writer":
        return _Writer(self._connection, transactional_id)

    def close(self) -> None:
        self._admin.poll(0)

    def _offsets(
        self, topic: str, partitions: Collection[int], spec: Any, committed: bool
    ) -> dict[int, int]:
        if not partitions:
            return {}
        levels = rd.IsolationLevel
        level = levels.READ_COMMITTED if committed else levels.READ_UNCOMMITTED
        look_up = partial(self._admin.list_offsets, isolation_level=level)
        wanted = {rd.TopicPartition(topic, partition): spec for partition in partitions}
        found = self._ask(lambda: self._answers(look_up, wanted))
        return {place.partition: answer.offset for place, answer in found.items()}

    def _answers(self, request: Callable[..., Any], subjects: object) -> dict[Any, Any]:
        futures = request(subjects, request_timeout=self._timeout)
        return {subject: future.result(self._patience) for subject, future in futures.items()}

    def _ask(self, call: Callable[[], _Result]) -> _Result:
        """For an admin call, which does no harm if it is made twice."""

        def attempt() -> _Result:
            with self._connection.errors():
                try:
                    return call()
                finally:
                    self._admin.poll(0)  # delivers log lines and connection errors

        return patiently(attempt, self._timeout)


class _Consumer:
    def __init__(self, connection: _Connection, topic: str, consumer: rd.Consumer) -> None:
        self._connection, self._topic, self._consumer = connection, topic, consumer
        self._size = PollSize()

    def poll(self, most: int, timeout: float) -> Records:
        most = min(most, self._size.most)
        with self._connection.errors():
            # `consume` waits out its whole timeout, so wait with `poll`.
            found: list[Any] = self._consumer.consume(most, 0)
            if not found and timeout and (first := self._consumer.poll(timeout)) is not None:
                found = [first, *self._consumer.consume(most - 1, 0)]
            if any(map(rd.Message.error, found)):
                found = [message for message in found if not _is_passing_error(message)]
        if not found:
            return NO_RECORDS
        self._size.learn(values := list(map(rd.Message.value, found)))
        return Records(
            values,
            np.fromiter(map(rd.Message.partition, found), np.int32, len(found)),
            np.fromiter(map(rd.Message.offset, found), np.int64, len(found)),
            lambda at: found[at].key(),
            lambda: map(itemgetter(1), map(rd.Message.timestamp, found)),
        )

    def close(self) -> None:
        with suppress(FraudbandError):
            self._connection.in_time(self._consumer.close)

    def _reached(self, partition: int) -> int:
        return max(self._consumer.position(self._places([partition]))[0].offset, 0)

    def _places(self, partitions: Collection[int]) -> list[rd.TopicPartition]:
        return [rd.TopicPartition(self._topic, partition) for partition in partitions]


def _is_passing_error(message: rd.Message) -> bool:
    """librdkafka mends these by itself. Records polled beside one must still be delivered."""
    if (error := message.error()) is None:
        return False
    if "AUTHORIZATION_FAILED" in error.name():
        raise rd.KafkaException(error)
    if error.fatal() or error.code() in (rd.KafkaError._BAD_COMPRESSION, rd.KafkaError._BAD_MSG):
        raise FraudbandError(f"Kafka's consumer cannot go on: {error.str()}")
    log.warning("%s", error.str())
    return True


class _Reader(_Consumer):
    def __init__(self, connection: _Connection, topic: str) -> None:
        # librdkafka wants a group's name even where it never joins or commits.
        super().__init__(connection, topic, connection.consumer(connection.settings.group))
        self._starts: Mapping[int, int] = {}
        self._paused: set[int] = set()

    def assign(self, offsets: Mapping[int, int]) -> None:
        self._starts = offsets
        with self._connection.errors():
            self._consumer.assign([rd.TopicPartition(self._topic, *at) for at in offsets.items()])

    def position(self, partition: int) -> int:
        return max(self._reached(partition), self._starts[partition])

    def pause(self, partitions: Collection[int]) -> None:
        if set(partitions) != self._paused:
            self._consumer.resume(self._places(self._paused - set(partitions)))
            self._consumer.pause(self._places(set(partitions) - self._paused))
            self._paused = set(partitions)


class _Member(_Consumer):
    def __init__(self, connection: _Connection, group: str, topic: str, join: bool) -> None:
        session = connection.settings.session_ms
        consumer = connection.consumer(
            group,
            partition_assignment_strategy="cooperative-sticky",
            session_timeout_ms=session,
            max_poll_interval_ms=MAX_POLL_INTERVAL_MS,
            heartbeat_interval_ms=min(session // 6, 1000),
        )
        super().__init__(connection, topic, consumer)
        self._rebalance, self.joined = Rebalance(), False
        self._before_seek: dict[int, int] = {}
        self.group_metadata: object = None if join else consumer.consumer_group_metadata()
        if join:
            consumer.subscribe(
                [topic], on_assign=self._gain, on_revoke=self._lose, on_lost=self._lose
            )

    def rebalance(self) -> Rebalance:
        changes, self._rebalance = self._rebalance, Rebalance()
        return changes

    def committed(self, partitions: Collection[int]) -> dict[int, Committed]:
        def fetch() -> list[rd.TopicPartition]:
            with self._connection.errors():
                found = self._consumer.committed(self._places(partitions), timeout)
                for error in filter(None, (place.error for place in found)):
                    raise rd.KafkaException(error)
            return found

        # A new or restarted broker names a group's coordinator before that is ready to answer.
        timeout = self._connection.timeout
        found = patiently(fetch, timeout)
        return {p.partition: Committed(p.offset, p.metadata or "") for p in found if p.offset >= 0}

    def seek(self, partition: int, offset: int) -> None:
        place = rd.TopicPartition(self._topic, partition, offset)
        self._connection.in_time(lambda: self._consumer.seek(place))
        self._before_seek[partition] = self._reached(partition)

    def position(self, partition: int) -> int:
        reached = self._reached(partition)
        # It tells what was last polled, which a seek need not change.
        return 0 if reached == self._before_seek.get(partition) else reached

    def _gain(self, consumer: rd.Consumer, places: list[rd.TopicPartition]) -> None:
        self._rebalance.gained.update(place.partition for place in places)
        self._before_seek |= {place.partition: self._reached(place.partition) for place in places}
        group_metadata = consumer.consumer_group_metadata()
        # An expelled member's metadata names nobody, and the broker accepts that unchecked.
        if consumer.memberid():
            self.group_metadata, self.joined = group_metadata, True

    def _lose(self, consumer: rd.Consumer, places: list[rd.TopicPartition]) -> None:
        self._rebalance.add_lost([place.partition for place in places])


class _Writer:
    def __init__(self, connection: _Connection, transactional_id: str | None) -> None:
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
        if error and (not self._failure or error.code() in _REJECTIONS):
            self._failure = (message.topic() or "", error)

    def _note_offset(self, error: rd.KafkaError | None, message: rd.Message) -> None:
        self._check(error, message)
        self._last_offset = message.offset() or 0
