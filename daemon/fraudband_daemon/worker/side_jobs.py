"""Work beside the scoring loop, on a thread of its own."""

import logging
import threading
from collections.abc import Callable

from fraudband_daemon.kafka.port import BrokerError

log = logging.getLogger(__name__)


class SideJob:
    """Runs `work` until told to stop, starting it again whenever the broker fails it."""

    def __init__(self, name: str, work: Callable[[threading.Event], None]) -> None:
        self._name, self._work = name, work
        self._stop = threading.Event()
        self._failure: Exception | None = None
        self._thread: threading.Thread | None = None

    def keep(self, running: bool) -> None:
        """Start or stop it, without waiting. Raises what ended it, if anything did."""
        if self._failure:
            raise self._failure
        if not running:
            self._stop.set()
        elif not (self._thread and self._thread.is_alive()):
            self._stop = threading.Event()
            self._thread = threading.Thread(target=self._run, name=self._name, daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join(5)

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                self._work(self._stop)
            except BrokerError as error:
                log.warning("%s will start again: %s", self._name, error)
                self._stop.wait(1)
            except Exception as error:
                self._failure = error
                return
