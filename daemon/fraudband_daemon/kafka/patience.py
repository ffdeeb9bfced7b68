"""What the drivers share in waiting for a broker: deadlines, tries, and why it failed."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from fraudband_daemon.kafka.port import BrokerError, Rejected

_Result = TypeVar("_Result")
_PAUSE = 0.05  # seconds between tries


def patiently(call: Callable[[], _Result], timeout: float) -> _Result:
    """Try until the timeout. A client fails at once while it waits to connect again."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return call()
        except BrokerError as error:
            if isinstance(error, Rejected) or time.monotonic() + _PAUSE > deadline:
                raise
        time.sleep(_PAUSE)


def in_time(call: Callable[[], _Result], timeout: float) -> _Result:
    """For a call that takes no timeout, or ignores it. One that overruns is left on its thread."""
    outcome: Future[_Result] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    return outcome.result(timeout)


class HandshakeFailure:
    """The cause of the latest failed handshake, which reaches callers only as a timeout."""

    def __init__(self, timeout: float) -> None:
        # A client tries again each second or so. What it has stopped meeting is no longer a cause.
        self._lasts = timeout + 2
        self._cause: str | None = None
        self._until = 0.0

    @property
    def cause(self) -> str | None:
        return self._cause if time.monotonic() < self._until else None

    def note(self, cause: str) -> None:
        self._cause = cause
        self._until = time.monotonic() + self._lasts
