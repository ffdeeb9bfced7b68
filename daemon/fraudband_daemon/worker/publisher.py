"""A worker's Kafka transactions."""

import uuid

from fraudband_daemon.kafka.port import Kafka, Writer


class Publisher:
    """Has no writer, an idle one, or one with a Kafka transaction open."""

    def __init__(self, kafka: Kafka, id_prefix: str) -> None:
        self._kafka = kafka
        self._transactional_id = f"{id_prefix}-{uuid.uuid4().hex}"
        self._writer: Writer | None = None
        self._is_open = False

    def connect(self) -> Writer:
        """A new writer settles whatever the one before left open, so this precedes a restore."""
        if self._writer is None:
            self._writer = self._kafka.writer(self._transactional_id)
        return self._writer

    def begun(self) -> Writer:
        writer = self.connect()
        if not self._is_open:
            writer.begin()
            self._is_open = True
        return writer

    def committed(self) -> None:
        self._is_open = False

    def close(self) -> None:
        writer, self._writer = self._writer, None
        self._is_open = False
        if writer:
            writer.close()
