"""Ctrl-C, SIGTERM and Ctrl-Break as a request to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.errors import Fault

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]


class Interrupted(Fault):
    def __init__(self) -> None:
        super().__init__("Stopped before the work was done", "Nothing is lost. Run the command again to finish it.")


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """The main thread may test the event but not wait on it, since the handler runs there and takes the same lock."""
    stop = threading.Event()
    earlier = {number: signal.signal(number, lambda *_: stop.set()) for number in _SIGNALS}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
