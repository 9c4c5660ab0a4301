"""The time of day, as the agent counts it.

Waiting that also works under libfaketime, which is how an agent is tried on another date.
"""

import threading
import time


def wall_clock() -> int:
    """Microseconds since 1970, UTC."""
    return time.time_ns() // 1000


def pause(seconds: float) -> None:
    """time.sleep fails there with EINVAL."""
    threading.Event().wait(seconds)
