"""Work beside the scoring loop, each job on a thread of its own."""

import logging
import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

from fraudband_daemon.kafka.port import BrokerError

log = logging.getLogger(__name__)


class SideJob(NamedTuple):
    name: str
    # Works until the event is set. It is called again if it returns, or if the broker fails it.
    run: Callable[[threading.Event], None]
    once_per_group: bool = False  # then the owner of partition 0 runs it
    version: object = None  # it is started anew when this changes


class SideJobs:
    """Keeps running the jobs that it was last given, and no others."""

    def __init__(self) -> None:
        self._threads: dict[str, _JobThread] = {}

    def keep(self, jobs: Iterable[SideJob], owns_first_partition: bool) -> None:
        """Start and stop them, without waiting. Raises what ended one, if anything did."""
        wanted = {job.name: job for job in jobs if owns_first_partition or not job.once_per_group}
        for name, thread in list(self._threads.items()):
            if thread.failure:
                raise thread.failure
            if name not in wanted or wanted[name].version != thread.job.version:
                thread.stop.set()
            if not thread.is_alive():
                del self._threads[name]
        for name in wanted.keys() - self._threads.keys():
            self._threads[name] = _JobThread(wanted[name])
            self._threads[name].start()

    def close(self) -> None:
        for thread in self._threads.values():
            thread.stop.set()
        for thread in self._threads.values():
            thread.join(5)


class _JobThread(threading.Thread):
    def __init__(self, job: SideJob) -> None:
        super().__init__(name=job.name, daemon=True)
        self.job = job
        self.stop = threading.Event()
        self.failure: Exception | None = None

    def run(self) -> None:
        while not self.stop.is_set():
            try:
                self.job.run(self.stop)
            except BrokerError as error:
                log.warning("%s will start again: %s", self.job.name, error)
                self.stop.wait(1)
            except Exception as error:
                self.failure = error
                self.stop.wait()  # stay alive until the loop has seen the failure
