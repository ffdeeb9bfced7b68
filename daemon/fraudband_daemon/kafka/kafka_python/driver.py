"""The driver itself: admin calls, and the making of clients."""

import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import kafka
from kafka import errors
from kafka.admin import ConfigResource

from fraudband_daemon.kafka.kafka_python.connection import Connection
from fraudband_daemon.kafka.kafka_python.consumers import GroupMember, TopicReader
from fraudband_daemon.kafka.kafka_python.writer import TopicWriter
from fraudband_daemon.kafka.port import AccessDenied
from fraudband_daemon.settings import KafkaSettings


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
        # The client drops the broker's error. For a topic that exists, this is the only one.
        if not (entries := found["topic"][topic]):
            raise AccessDenied(f"topic {topic} needs an ACL for DESCRIBE_CONFIGS")
        return {name: entry["value"] for name, entry in entries.items()}

    def rights(self, topic: str) -> set[str]:
        return set(self._describe(topic)["authorized_operations"])

    def first_offsets(self, topic: str, partitions: Collection[int]) -> dict[int, int]:
        return self._offsets(topic, partitions, kafka.OffsetSpec.EARLIEST, False)

    def end_offsets(
        self, topic: str, partitions: Collection[int], committed: bool = True
    ) -> dict[int, int]:
        return self._offsets(topic, partitions, kafka.OffsetSpec.LATEST, committed)

    def reader(self, topic: str) -> TopicReader:
        return TopicReader(self._connection, topic, self._connection.consumer())

    def member(self, group: str, topic: str, join: bool = True) -> GroupMember:
        return GroupMember(self._connection, group, topic, join)

    def writer(self, transactional_id: str | None = None) -> TopicWriter:
        return TopicWriter(self._connection, transactional_id)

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
