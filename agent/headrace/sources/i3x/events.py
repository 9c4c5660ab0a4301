"""Gathers a stream's events into batches, and wakes the subscription between them to follow new objects."""

import queue
import threading
from collections.abc import Generator, Iterator
from contextlib import suppress

from headrace.clients.http_replies import Event

_MOST_BYTES = 2**20
_WAKE_PERIOD = 0.25


def in_batches(events: Iterator[Event], stop: threading.Event) -> Generator[list[Event], None, None]:
    """A batch at least four times a second, if only an empty one. `stop` must end `events`, and is set at the end."""
    waiting: queue.SimpleQueue[Event | Exception | None] = queue.SimpleQueue()
    drained = threading.Event()

    def read() -> None:
        size = 0
        try:
            for event in events:
                waiting.put(event)
                if (size := size + len(event.data)) > _MOST_BYTES:
                    drained.clear()
                    while not (drained.wait(_WAKE_PERIOD) or stop.is_set()):
                        pass
                    size = 0
        except Exception as error:  # noqa: BLE001 (it is raised on the other thread)
            waiting.put(error)
        else:
            waiting.put(None)

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        while True:
            taken = []
            with suppress(queue.Empty):
                taken.append(waiting.get(timeout=_WAKE_PERIOD))
                taken += [waiting.get() for _ in range(waiting.qsize())]
            drained.set()
            yield [each for each in taken if isinstance(each, Event)]
            if taken and isinstance(taken[-1], Exception):
                raise taken[-1]
            if taken and taken[-1] is None:
                return
    finally:
        stop.set()
        reader.join()
