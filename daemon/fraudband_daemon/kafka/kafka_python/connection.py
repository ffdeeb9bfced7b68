"""The settings that all clients of kafka-python are made with, and what their errors mean."""

import logging
import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import kafka
from kafka import errors

from fraudband_daemon.kafka.patience import HandshakeFailure, in_time, patiently
from fraudband_daemon.kafka.port import (
    AccessDenied,
    BrokerError,
    Rejected,
    StaleMembership,
)
from fraudband_daemon.settings import KafkaSettings

_Result = TypeVar("_Result")
# librdkafka's Python client ends offset metadata with C's terminator, and reads on if it is absent.
TERMINATOR = "\0"
REJECTIONS = (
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
            # It cannot reach a broker that has come back until it next asks which there are.
            return kafka.KafkaAdminClient(
                **self.config, request_timeout_ms=self.timeout_ms, metadata_max_age_ms=2000
            )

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
            if isinstance(error, REJECTIONS):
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
