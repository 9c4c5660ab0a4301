"""Waking a coroutine from another thread."""

import asyncio
from collections.abc import Callable
from contextlib import suppress


def alarm() -> tuple[asyncio.Event, Callable[[], None]]:
    """An event of the running loop, and a function by which any thread can set it."""
    event, loop = asyncio.Event(), asyncio.get_running_loop()

    def ring() -> None:
        with suppress(RuntimeError):  # the loop has ended, with its web port
            loop.call_soon_threadsafe(event.set)

    return event, ring
