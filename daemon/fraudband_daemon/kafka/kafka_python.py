"""The port on kafka-python."""

import logging
import re
import ssl
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar

import kafka
import numpy as np
from kafka import errors
from kafka.admin import ConfigResource
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.structs import MemberState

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
from fraudband_daemon.kafka.sizing import PollSize
from fraudband_daemon.settings import KafkaSettings

_Result = TypeVar("_Result")
_MOST_QUEUED = 50_000  # the producer sets no bound of its own
# librdkafka's Python client ends offset metadata with C's terminator, and reads on if it is absent.
_TERMINATOR = "\0"
_REJECTIONS = (
    errors.MessageSizeTooLargeError,
    errors.RecordListTooLargeError,
    errors.InvalidRecordError,
    errors.InvalidConfigurationError,
    errors.InvalidReplicationFactorError,
    errors.PolicyViolationError,
)
_STALE_MEMBERSHIP = (
    errors.CommitFailedError,
    errors.IllegalGenerationError,
    errors.RebalanceInProgressError,
    errors.UnknownMemberIdError,
)


class _HandshakeWatcher(logging.Handler):
    """Finds why a handshake failed in kafka-python's log, the only place where it says."""

    def __init__(self, settings: KafkaSettings) -> None:
        super().__init__(logging.WARNING)
        self.failure = HandshakeFailure(settings.timeout_seconds)
        self._hang_up = "the broker hung up during the handshake; check kafka.security_protocol"
        if "SASL" in settings.security_protocol:
            self._hang_up += ", and the user name and password that it authenticates"
        elif "SSL" in settings.security_protocol:
            self._hang_up += ", and the client's certificate"

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if cause := re.search(r"(\[SSL|\w*Authentication).*", message):
            self.failure.note(cause[0])
        # A broker sends its refusal and hangs up. When both arrive at once, which is the rule on a
        # busy machine, kafka-python throws the refusal away.
        elif re.match("Bootstrap .* socket disconnected", message) and not self.failure.cause:
            self.failure.note(self._hang_up)


class Connection:
    """What all of a driver's clients share."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings, self.timeout_ms = settings, round(1000 * settings.timeout_seconds)
        self.handshakes = _HandshakeWatcher(settings)
        self.config: dict[str, Any] = {
            "bootstrap_servers": settings.bootstrap_servers.replace(" ", "").split(","),
            "bootstrap_timeout_ms": self.timeout_ms,
            "client_id": "fraudband",
            "reconnect_backoff_max_ms": 1000,
            "security_protocol": settings.security_protocol,
        }
        if "SSL" in settings.security_protocol:
            context = self.config["ssl_context"] = ssl.create_default_context(
                cafile=settings.ssl_ca_file
            )
            if certificate := settings.ssl_certificate_file:
                context.load_cert_chain(
                    certificate, settings.ssl_key_file, settings.key_password() or ""
                )
        if "SASL" in settings.security_protocol:
            self.config["sasl_mechanism"] = settings.sasl_mechanism
            self.config["sasl_plain_username"] = settings.sasl_username
            self.config["sasl_plain_password"] = settings.password()

    def admin(self) -> Any:
        with self.errors():
            return kafka.KafkaAdminClient(**self.config, request_timeout_ms=self.timeout_ms)

    def consumer(self, isolation_level: str = "read_committed", **more: Any) -> Any:
        with self.errors():
            return kafka.KafkaConsumer(
                **self.config,
                allow_auto_create_topics=False,
                auto_offset_reset="earliest",
                enable_auto_commit=False,
                isolation_level=isolation_level,
                fetch_max_bytes=8 << 20,
                max_partition_fetch_bytes=4 << 20,
                metrics_enabled=False,
                **more,
            )

    @contextmanager
    def errors(self, about: str = "") -> Iterator[None]:
        try:
            yield
        except (errors.KafkaError, OSError) as error:
            address, kind = self.settings.bootstrap_servers, type(error).__name__
            detail = str(error) if kind in str(error) else f"{kind} {error}"
            detail = about + detail
            if isinstance(error, _REJECTIONS):
                raise Rejected(f"Kafka at {address} rejected {detail}") from None
            if isinstance(error, _STALE_MEMBERSHIP):
                raise StaleMembership(f"Kafka at {address}: {detail}") from None
            if "Authorization" in kind:
                raise AccessDenied(f"Kafka at {address} refused: {detail}") from None
            cause = self.handshakes.failure.cause or detail
            raise BrokerError(f"Kafka at {address}: {cause}") from None

    def in_time(self, call: Callable[[], _Result]) -> _Result:
        with self.errors():
            return in_time(call, self.settings.timeout_seconds)

    def ask(self, call: Callable[[], _Result]) -> _Result:
        """For an admin call, which does no harm if it is made twice."""
        return patiently(lambda: self.in_time(call), self.settings.timeout_seconds)


class KafkaPython:
    name = "kafka-python"

    def __init__(self, settings: KafkaSettings) -> None:
        connection = self._connection = Connection(settings)
        logging.getLogger("kafka").addHandler(connection.handshakes)
        try:
            self._admin = connection.admin()
        except BaseException:
            logging.getLogger("kafka").removeHandler(connection.handshakes)
            raise

    def partition_count(self, topic: str) -> int | None:
        found = self._describe(topic)
        if found["error_code"] == errors.UnknownTopicOrPartitionError.errno:
            return None
        with self._connection.errors():
            if found["error_code"]:
                raise errors.for_code(found["error_code"])(topic)
        return len(found["partitions"])

    def replication(self, topic: str) -> int:
        partitions = self._describe(topic)["partitions"]
        return min((len(partition["replica_nodes"]) for partition in partitions), default=1)

    def create_topic(
        self,
        topic: str,
        partitions: int | None,
        config: Mapping[str, str],
        replicas: int | None = None,
    ) -> None:
        counts = {"num_partitions": partitions or -1, "replication_factor": replicas or -1}
        wanted = {topic: counts | {"configs": dict(config)}}

        def create() -> None:
            with suppress(errors.TopicAlreadyExistsError):
                self._admin.create_topics(wanted)

        self._connection.ask(create)

    def topic_config(self, topic: str) -> dict[str, str]:
        wanted = [ConfigResource("TOPIC", topic)]
        found = self._connection.ask(
            lambda: self._admin.describe_configs(wanted, config_filter="all")
        )
        return {name: entry["value"] for name, entry in found["topic"][topic].items()}

    def rights(self, topic: str) -> set[str]:
        return set(self._describe(topic)["authorized_operations"])

    def first_offsets(self, topic: str, partitions: Collection[int]) -> dict[int, int]:
        return self._offsets(topic, partitions, kafka.OffsetSpec.EARLIEST, False)

    def end_offsets(
        self, topic: str, partitions: Collection[int], committed: bool = True
    ) -> dict[int, int]:
        return self._offsets(topic, partitions, kafka.OffsetSpec.LATEST, committed)

    def reader(self, topic: str) -> "_Reader":
        return _Reader(self._connection, topic, self._connection.consumer())

    def member(self, group: str, topic: str, join: bool = True) -> "_Member":
        return _Member(self._connection, group, topic, join)

    def writer(self, transactional_id: str | None = None) -> "_Writer":
        return _Writer(self._connection, transactional_id)

    def close(self) -> None:
        logging.getLogger("kafka").removeHandler(self._connection.handshakes)
        self._admin.close()

    def _describe(self, topic: str) -> Any:
        return self._connection.ask(lambda: self._admin.describe_topics([topic]))[0]

    def _offsets(
        self, topic: str, partitions: Collection[int], spec: Any, committed: bool
    ) -> dict[int, int]:
        wanted = {kafka.TopicPartition(topic, partition): spec for partition in partitions}
        level = (
            kafka.IsolationLevel.READ_COMMITTED
            if committed
            else kafka.IsolationLevel.READ_UNCOMMITTED
        )
        found = self._connection.ask(lambda: self._admin.list_partition_offsets(wanted, level))
        return {place.partition: answer.offset for place, answer in found.items()}


class _Consumer:
    def __init__(self, connection: Connection, topic: str, consumer: Any) -> None:
        self._connection, self._topic, self._consumer = connection, topic, consumer
        self._size = PollSize()

    def poll(self, most: int, timeout: float) -> Records:
        with self._connection.errors():
            # With no time at all, it returns before looking at what it has fetched.
            by_partition = self._consumer.poll(max(1000 * timeout, 1), min(most, self._size.most))
        found = list(chain.from_iterable(by_partition.values()))
        if not found:
            return NO_RECORDS
        partitions = np.array([place.partition for place in by_partition], np.int32)
        self._size.learn(values := list(map(attrgetter("value"), found)))
        return Records(
            values,
            partitions.repeat(list(map(len, by_partition.values()))),
            np.fromiter(map(attrgetter("offset"), found), np.int64, len(found)),
            lambda at: found[at].key,
            lambda: map(attrgetter("timestamp"), found),
        )

    def position(self, partition: int) -> int:
        with self._connection.errors():
            return self._consumer.position(self._place(partition), self._connection.timeout_ms) or 0

    def seek(self, partition: int, offset: int) -> None:
        self._consumer.seek(self._place(partition), offset)

    def close(self) -> None:
        with suppress(BrokerError):
            self._connection.in_time(
                lambda: self._consumer.close(autocommit=False, timeout_ms=2000)
            )

    def _place(self, partition: int) -> Any:
        return kafka.TopicPartition(self._topic, partition)


class _Reader(_Consumer):
    def assign(self, offsets: Mapping[int, int]) -> None:
        self._consumer.assign(list(map(self._place, offsets)))
        for partition, offset in offsets.items():
            self.seek(partition, offset)

    def pause(self, partitions: Collection[int]) -> None:
        places = set(map(self._place, partitions))
        self._consumer.resume(*self._consumer.paused() - places)
        self._consumer.pause(*places)


class _Member(_Consumer, kafka.ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, connection: Connection, group: str, topic: str, join: bool) -> None:
        session = connection.settings.session_ms
        consumer = connection.consumer(
            group_id=group,
            partition_assignment_strategy=[CooperativeStickyAssignor],
            session_timeout_ms=session,
            max_poll_interval_ms=MAX_POLL_INTERVAL_MS,
            heartbeat_interval_ms=min(session // 6, 1000),
        )
        super().__init__(connection, topic, consumer)
        self._rebalance, self.joined = Rebalance(), False
        self.group_metadata: object = None if join else consumer.group_metadata()
        if join:
            consumer.subscribe([topic], listener=self)

    def poll(self, most: int, timeout: float) -> Records:
        records = super().poll(most, timeout)
        # A join that completes between two polls is thrown away and made again, so stay with it.
        if not records and self._consumer.group_metadata().state != MemberState.STABLE:
            records = super().poll(most, 1.0)
        group_metadata = self._consumer.group_metadata()
        # An expelled member's metadata names nobody, and the broker accepts that unchecked.
        if group_metadata.state == MemberState.STABLE and group_metadata.generation_id >= 0:
            self.group_metadata, self.joined = group_metadata, True
        return records

    def rebalance(self) -> Rebalance:
        changes, self._rebalance = self._rebalance, Rebalance()
        return changes

    def committed(self, partitions: Collection[int]) -> dict[int, Committed]:
        timeout = self._connection.timeout_ms
        with self._connection.errors():
            found = {p: self._consumer.committed(self._place(p), True, timeout) for p in partitions}
        return {
            p: Committed(at.offset, (at.metadata or "").removesuffix(_TERMINATOR))
            for p, at in found.items()
            if at
        }

    def on_partitions_assigned(self, assigned: Collection[Any]) -> None:
        self._rebalance.gained.update(place.partition for place in assigned)

    def on_partitions_revoked(self, revoked: Collection[Any]) -> None:
        self._rebalance.add_lost([place.partition for place in revoked])


class _Writer:
    def __init__(self, connection: Connection, transactional_id: str | None) -> None:
        self._connection = connection
        self._unanswered: list[tuple[str, Any]] = []  # each record's topic and future
        self._headers: list[tuple[str, bytes]] = []
        with connection.errors():
            self._producer = kafka.KafkaProducer(
                **connection.config,
                transactional_id=transactional_id,
                transaction_timeout_ms=connection.settings.transaction_ms,
                allow_auto_create_topics=False,
                max_block_ms=connection.timeout_ms,
                batch_size=256 << 10,
                linger_ms=100,  # every send ends in a flush
                retry_backoff_ms=10,
                metrics_enabled=False,
            )
        if transactional_id:
            try:
                connection.in_time(self._producer.init_transactions)
            except Exception:
                self.close()
                raise

    def begin(self) -> str:
        commit_id = new_commit_id()
        self._headers = [(COMMIT_HEADER, commit_id.encode())]
        with self._connection.errors():
            self._producer.begin_transaction()
        return commit_id

    def queue(self, messages: Sequence[Message]) -> None:
        try:
            with self._connection.errors():
                for topic, value, key, partition in messages:
                    if len(self._unanswered) >= _MOST_QUEUED:
                        self._flush()
                    future = self._producer.send(topic, value, key, self._headers, partition)
                    self._unanswered.append((topic, future))
        except BrokerError:
            self._raise_first_failure()  # once a record has failed, later calls only say so
            raise

    def send(self, messages: Sequence[Message]) -> int:
        self.queue(messages)
        return self._flush()

    def commit(self, topic: str, offsets: Mapping[int, Committed], group_metadata: object) -> None:
        if group_metadata is None:
            raise BrokerError("this worker is not a member of its group")
        places = {
            kafka.TopicPartition(topic, p): kafka.OffsetAndMetadata(offset, metadata + _TERMINATOR)
            for p, (offset, metadata) in offsets.items()
        }

        def finish() -> None:
            self._producer.send_offsets_to_transaction(places, group_metadata)
            self._producer.commit_transaction()

        self._connection.in_time(finish)

    def close(self) -> None:
        try:
            self._producer.close(0)
        except errors.KafkaError:
            # It refuses to close while batches are unanswered; they expire in the background.
            threading.Thread(target=self._producer.close, daemon=True).start()

    def _flush(self) -> int:
        if not self._unanswered:
            return -1
        timeout = self._connection.settings.timeout_seconds
        with suppress(errors.KafkaError):  # the records' own futures say more
            self._producer.flush(timeout)
        self._raise_first_failure()
        sent, self._unanswered = self._unanswered, []
        for topic, future in sent:
            if not future.succeeded():
                with self._connection.errors(f"a record for topic {topic}: "):
                    future.get(0.1)
        return int(sent[-1][1].get(timeout).offset)

    def _raise_first_failure(self) -> None:
        failed = [(topic, future) for topic, future in self._unanswered if future.failed()]
        for topic, future in failed[:1]:
            with self._connection.errors(f"a record for topic {topic}: "):
                future.get(0)
