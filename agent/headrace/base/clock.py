"""The wall clock, and waiting."""

import threading
import time


def wall_clock() -> int:
    """Microseconds since 1970, UTC."""
    return time.time_ns() // 1000


def pause(seconds: float) -> None:
    """Unlike time.sleep, this works under libfaketime, which is how an agent is tried on another date."""
    threading.Event().wait(seconds)
