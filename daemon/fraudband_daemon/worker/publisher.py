"""A worker's Kafka transactions."""

import uuid

from fraudband_daemon.kafka.port import Kafka, Writer


class Publisher:
    """Has no writer, an idle one, or one with a Kafka transaction open."""

    def __init__(self, kafka: Kafka, id_prefix: str) -> None:
        self._kafka = kafka
        self._transactional_id = f"{id_prefix}-{uuid.uuid4().hex}"
        self._writer: Writer | None = None
        self._commit_id: str | None = None  # while a Kafka transaction is open

    def connect(self) -> Writer:
        """A new writer settles whatever the one before left open, so this precedes a restore."""
        if self._writer is None:
            self._writer = self._kafka.writer(self._transactional_id)
        return self._writer

    def begun(self) -> tuple[Writer, str]:
        writer = self.connect()
        self._commit_id = self._commit_id or writer.begin()
        return writer, self._commit_id

    def committed(self) -> None:
        self._commit_id = None

    def close(self) -> None:
        writer, self._writer = self._writer, None
        self._commit_id = None
        if writer:
            writer.close()
