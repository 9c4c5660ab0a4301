"""What waits to be sent to one caller of Watch."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from headrace.errors import Fault
from headrace.grpc_kafka.current.rules import PathValue
from headrace_proto.v1.readings_pb2 import PathReadings
from headrace_proto.v1.spool_pb2 import WatchResponse

MAX_BACKLOG_BYTES = 8 * 2**20
"""Of readings that are not their path's newest. The fullest batch of numbers fits."""
_VALUE_BYTES = 128
_PATHS_A_RESPONSE = 1000


def fill(message: PathReadings, values: Sequence[PathValue]) -> None:
    for instant, json, quality, time_quality in values:
        message.readings.add(ts_source=instant, value=json, quality=quality, time_quality=time_quality)


class Watcher:
    def __init__(self) -> None:
        self.paths: set[str] = set()
        """Guarded by the lock of the current values."""
        self._changed = threading.Condition()
        self._waiting: dict[str, list[PathValue]] = {}
        self._backlog = 0
        self._thinned: set[str] = set()
        self._has_ended = False
        self._fault: Fault | None = None

    def begin(self, current: Mapping[str, PathValue]) -> None:
        """Whatever already waits for a path ends with its current value."""
        with self._changed:
            for path, value in current.items():
                self._waiting.setdefault(path, [value])
            self._changed.notify()

    def offer(self, fresh: Mapping[str, Sequence[PathValue]]) -> None:
        """Never waits for the caller."""
        with self._changed:
            for path in self.paths.intersection(fresh):
                values = self._waiting.setdefault(path, [])
                self._backlog += _superseded([*values[-1:], *fresh[path]])
                values += fresh[path]
            if self._backlog > MAX_BACKLOG_BYTES:
                self._thinned.update(path for path, values in self._waiting.items() if len(values) > 1)
                self._waiting = {path: values[-1:] for path, values in self._waiting.items()}
                self._backlog = 0
            self._changed.notify()

    def drop(self, paths: Sequence[str]) -> None:
        with self._changed:
            self.paths.difference_update(paths)
            self._take(paths)

    def end(self, fault: Fault | None = None) -> None:
        with self._changed:
            self._has_ended, self._fault = True, self._fault or fault
            self._changed.notify()

    def responses(self) -> Iterator[WatchResponse]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._has_ended)
                if self._fault:
                    raise self._fault
                if self._has_ended:
                    return
                paths = list(islice(self._waiting, _PATHS_A_RESPONSE))
                response = WatchResponse(thinned=not self._thinned.isdisjoint(paths))
                taken = self._take(paths)
            while taken:
                path, values = taken.pop()
                fill(response.paths.add(path=path), values)
            yield response

    def _take(self, paths: Sequence[str]) -> list[tuple[str, list[PathValue]]]:
        """The last first."""
        taken = [(path, self._waiting.pop(path)) for path in reversed(paths) if path in self._waiting]
        self._backlog -= sum(_superseded(values) for _, values in taken)
        self._thinned.difference_update(paths)
        return taken


def _superseded(values: Sequence[PathValue]) -> int:
    return sum(len(each.value) + _VALUE_BYTES for each in values[:-1])
