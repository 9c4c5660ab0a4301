"""The newest value of every path, and those who watch them.

One lock orders every change and every first look, so a watcher misses nothing between the two. Trouble with the file
costs current values, and never a batch.

What waits to be sent to one caller of Watch.
"""

import logging
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from google.protobuf.message import DecodeError

from headrace.base.sqlite import transaction
from headrace.batches.by_path import BAD
from headrace.errors import Fault
from headrace.grpc_kafka.current.file import CurrentFile, Kept, in_steps, is_garbled
from headrace.grpc_kafka.current.rules import Arrival, Layout, Sample, worth_keeping
from headrace.grpc_kafka.spool.file import NoRoom
from headrace_proto.v1.batch_pb2 import KIND_EVENT, KIND_RETRACT, KIND_TIMESERIES, TRIGGER_TYPE_BACKFILL, Batch
from headrace_proto.v1.readings_pb2 import PathReadings
from headrace_proto.v1.spool_pb2 import WatchResponse

MAX_BACKLOG_BYTES = 8 * 2**20
"""Of readings that are not their path's newest. The fullest batch of numbers fits."""
_SAMPLE_BYTES = 128
_PATHS_A_RESPONSE = 1000


def fill(message: PathReadings, samples: Sequence[Sample]) -> None:
    for instant, value, quality, time_quality in samples:
        message.readings.add(ts_source=instant, value=value, quality=quality, time_quality=time_quality)


class Watcher:
    def __init__(self) -> None:
        self.paths: set[str] = set()
        """Guarded by the lock of the current values."""
        self._changed = threading.Condition()
        self._waiting: dict[str, list[Sample]] = {}
        self._backlog = 0
        self._thinned: set[str] = set()
        self._has_ended = False
        self._fault: Fault | None = None

    def begin(self, current: Mapping[str, Sample]) -> None:
        """Whatever already waits for a path ends with its current value."""
        with self._changed:
            for path, sample in current.items():
                self._waiting.setdefault(path, [sample])
            self._changed.notify()

    def offer(self, fresh: Mapping[str, Sequence[Sample]]) -> None:
        """Never waits for the caller."""
        with self._changed:
            for path in self.paths.intersection(fresh):
                samples = self._waiting.setdefault(path, [])
                self._backlog += _superseded([*samples[-1:], *fresh[path]])
                samples += fresh[path]
            if self._backlog > MAX_BACKLOG_BYTES:
                self._thinned.update(path for path, samples in self._waiting.items() if len(samples) > 1)
                self._waiting = {path: samples[-1:] for path, samples in self._waiting.items()}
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
                path, samples = taken.pop()
                fill(response.paths.add(path=path), samples)
            yield response

    def _take(self, paths: Sequence[str]) -> list[tuple[str, list[Sample]]]:
        """The last first."""
        taken = [(path, self._waiting.pop(path)) for path in reversed(paths) if path in self._waiting]
        self._backlog -= sum(_superseded(samples) for _, samples in taken)
        self._thinned.difference_update(paths)
        return taken


def _superseded(samples: Sequence[Sample]) -> int:
    return sum(len(sample.value) + _SAMPLE_BYTES for sample in samples[:-1])


MAX_BYTES = 128 * 2**20
MAX_WATCHERS = 8
"""Each takes one of the server's 16 threads."""
MAX_WATCHED_PATHS = 500_000
_REFILL = "Targets are not affected. Each path is right again with its next value, or after `headrace resend`."

T = TypeVar("T")
log = logging.getLogger(__name__)


class CurrentValues:
    """Safe to call from any thread. The file is opened when it is first needed."""

    def __init__(self, path: Path, max_bytes: int = MAX_BYTES) -> None:
        self._path = path
        self._max_bytes = max_bytes
        self._lock = threading.RLock()  # a dropped Watch call may be collected in any thread
        self._file: CurrentFile | None = None
        self._watchers: list[Watcher] = []
        self.warning: Fault | None = None
        """The last reason why values may be missing or stale."""

    def take(self, payload: bytes, epoch: int) -> None:
        # A target's courier reports a batch that cannot be read, and `warning` a file that cannot be written.
        with suppress(DecodeError, Fault):
            batch = Batch.FromString(payload)
            if batch.kind in (KIND_TIMESERIES, KIND_EVENT, KIND_RETRACT) and batch.ts_deltas and batch.points:
                self._use(partial(self._take, Arrival(batch, epoch)))

    def read(self, paths: Sequence[str]) -> Iterator[tuple[str, Sample]]:
        for some in in_steps(list(dict.fromkeys(paths))):
            yield from self._use(partial(_samples, some)).items()

    @contextmanager
    def watching(self) -> Iterator[Watcher]:
        watcher = Watcher()
        with self._lock:
            if len(self._watchers) >= MAX_WATCHERS:
                raise NoRoom(f"{MAX_WATCHERS} callers are watching already", "Watch more paths in one call.")
            self._watchers.append(watcher)
        try:
            yield watcher
        finally:
            with self._lock:
                self._watchers = [other for other in self._watchers if other is not watcher]

    def change(self, watcher: Watcher, add: Sequence[str], remove: Sequence[str]) -> None:
        def begin(paths: Sequence[str], file: CurrentFile) -> None:
            watcher.paths.update(paths)
            watcher.begin(_samples(paths, file))

        with self._lock:
            watcher.drop(remove)
        for some in in_steps(add):
            self._use(partial(begin, some))
            if len(watcher.paths) > MAX_WATCHED_PATHS:
                raise NoRoom(f"One call can watch {MAX_WATCHED_PATHS:,} paths", "Watch fewer.")

    def tend(self) -> None:
        """Call it every ten seconds or so."""
        with suppress(Fault):
            if self._file and (count := self._use(lambda file: file.tend(self._max_bytes))):
                log.warning("%s is full, so the current values of its %d quietest series are gone.", self._path, count)

    def close(self) -> None:
        with self._lock:
            self._close()

    def _take(self, arrival: Arrival, file: CurrentFile) -> None:
        with transaction(file.db):
            if arrival.batch.kind == KIND_RETRACT:
                self._write(file, list(_retraction(file, arrival)), None)
            else:
                for stems in in_steps(arrival.stems):
                    self._write(file, file.changes(arrival, stems), arrival)

    def _write(self, file: CurrentFile, changes: list[Kept], arrival: Arrival | None) -> None:
        watched = {
            path: (stem, name)
            for watcher in self._watchers
            for stem, layout, _ in changes
            for name in layout.names
            if (path := stem + name) in watcher.paths
        }
        before = file.find(watched) if watched else {}
        if changes:
            file.write(changes)
        if not watched:
            return
        after = file.find(watched)
        fresh = {path: [Sample(row.instant, b"", BAD, 0)] for path, (row, _) in before.items() if path not in after}
        for path, (row, sample) in after.items():
            last_row, last_sample = before.get(path, (None, None))
            if last_row and (last_row.seq, last_sample) == (row.seq, sample):
                continue
            # The first that is heard of a path may be its whole history.
            tells_all = arrival and (last_row or arrival.batch.trigger_type != TRIGGER_TYPE_BACKFILL)
            fresh[path] = (arrival.samples(*watched[path], last_row) if arrival and tells_all else []) or [sample]
        for watcher in self._watchers:
            watcher.offer(fresh)

    def _use(self, work: Callable[[CurrentFile], T]) -> T:
        """A damaged file is deleted, and the work is done on a new one."""
        with self._lock:
            try:
                try:
                    return work(self._opened())
                except sqlite3.DatabaseError as error:
                    if not is_garbled(error):
                        raise
                    self._close()
                    for ending in ("-wal", "-shm", ""):
                        Path(f"{self._path}{ending}").unlink(missing_ok=True)
                    self._warn(Fault(f"{self._path} was damaged ({error}), so current values start afresh", _REFILL))
                    return work(self._opened())
            except (OSError, sqlite3.DatabaseError, Fault) as error:
                self._close()
                cause = error.reason if isinstance(error, Fault) else error
                remedy = f"Check the file, its permissions and its disk. {_REFILL}"
                raise self._warn(Fault(f"Current values could not be kept in {self._path}: {cause}", remedy)) from None

    def _opened(self) -> CurrentFile:
        self._file = self._file or CurrentFile(self._path)
        return self._file

    def _close(self) -> None:
        if self._file:
            self._file.db.close()
        self._file = None

    def _warn(self, fault: Fault) -> Fault:
        if str(fault) != str(self.warning):
            log.warning("%s", fault)
        self.warning = Fault(fault.reason, fault.remedy)  # without a traceback, which would hold a batch
        return fault


def _samples(paths: Sequence[str], file: CurrentFile) -> dict[str, Sample]:
    return {path: sample for path, (_, sample) in file.find(paths).items()}


def _retraction(file: CurrentFile, arrival: Arrival) -> Iterator[Kept]:
    named, revision = set(arrival.layout.points), arrival.batch.revision
    layouts: dict[int, Layout] = {}
    for stem, ranges in arrival.retracted().items():
        stored = {kept.layout.id: kept for kept in file.kept(stem, layouts)}
        for _, layout, rows in list(stored.values()):
            left = [r for r in rows if r.revision >= revision or not any(a <= r.instant <= b for a, b in ranges)]
            if left == rows or named.isdisjoint(layout.points):
                continue
            yield Kept(stem, layout, left)
            # Points that the retraction does not name keep their values, in a layout of their own.
            if places := [place for place, point in enumerate(layout.points) if point not in named]:
                rest = Layout([layout.names[p] for p in places], [layout.points[p] for p in places])
                spared = [r._replace(cells=b"\n".join(map(r.cells.split(b"\n").__getitem__, places))) for r in rows]
                spared += stored[rest.id].rows if rest.id in stored else []
                stored[rest.id] = Kept(stem, rest, worth_keeping(spared))
                yield stored[rest.id]
