"""Stopping a long-running command when it is told to, whatever it is doing."""

import logging
import os
import signal
import threading
import time

log = logging.getLogger(__name__)

_GRACE = 20  # seconds, which leaves room within the 30 that Kubernetes allows by default


def stop_on_signals() -> threading.Event:
    """The event that SIGTERM or SIGINT sets. A process that outlasts the grace is ended."""
    stop = threading.Event()
    # Python runs handlers only in the main thread, which may be inside a client. This needs none.
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)

    def wait() -> None:
        os.read(reading, 1)
        stop.set()
        time.sleep(_GRACE)
        log.error("Still busy %d s after the signal; ending now, which loses nothing", _GRACE)
        os._exit(1)

    threading.Thread(target=wait, name="Stopping", daemon=True).start()
    return stop
