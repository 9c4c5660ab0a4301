"""Brings the event stream of each dataset, which needs a thread of its own, to the one thread that emits."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from headrace.clients.timebase import STREAM_IDLE_SECONDS, TimebaseClient
from headrace.connector.contract import Emit
from headrace.connector.tags import Sample, as_columns
from headrace.connector.troubles import Trouble
from headrace.errors import Busy, Fault, Unreachable
from headrace.sources.timebase.history import DatasetTable

_NOT_STREAMED = Trouble("Datasets whose live stream fails", "Meanwhile their history is read about once a minute.")
_MOST_WAITING = 20_000
_GATHER_SECONDS = 0.1
_RETRY_SECONDS = 10.0


class Streams:
    def __init__(self, historian: TimebaseClient, closed: threading.Event) -> None:
        self._historian, self._closed = historian, closed
        self._room = threading.Condition()
        self._waiting: defaultdict[DatasetTable, list[Sample]] = defaultdict(list)

    def run(self, emit: Emit, tables: Callable[[], Sequence[DatasetTable]], most: int, patience: float) -> None:
        """`tables` gives those that exist now, of `most`. After `patience` seconds of silence, the link is tested."""
        readers: dict[DatasetTable, Future[None]] = {}
        pool, heard = ThreadPoolExecutor(most), time.monotonic()
        try:
            while not self._closed.wait(_GATHER_SECONDS):
                readers |= {table: pool.submit(self._follow, table) for table in tables() if table not in readers}
                with self._room:
                    taken, self._waiting = self._waiting, defaultdict(list)
                    self._room.notify_all()
                for table, samples in taken.items():
                    emit(table, as_columns(samples))
                for reader in filter(Future.done, readers.values()):
                    reader.result()
                if taken:
                    heard = time.monotonic()
                elif time.monotonic() - heard > patience:
                    with suppress(Busy):
                        self._historian.datasets()
                    heard = time.monotonic()
        finally:
            with self._room:
                self._closed.set()
                self._room.notify_all()
            pool.shutdown(wait=False)

    def _follow(self, table: DatasetTable) -> None:
        while not self._closed.is_set():
            try:
                self._listen(table)
            except Unreachable:
                raise
            except Fault as fault:  # it is this dataset's alone, and rechecks go on
                table.report.replace(_NOT_STREAMED, {table.name: fault.reason})
                self._closed.wait(_RETRY_SECONDS)

    def _listen(self, table: DatasetTable) -> None:
        """Returns from a stream that has long been silent, as it may have died unnoticed."""
        with self._historian.stream(table.name, self._closed) as arrivals:
            table.report.replace(_NOT_STREAMED, {})
            self._hand_over(table, [])
            heard = time.monotonic()
            try:
                for tag, sample in arrivals:
                    if tag in table.labels:
                        self._hand_over(table, [table.sample(tag, sample)])
                    heard = time.monotonic()
            except Unreachable:
                if time.monotonic() - heard >= STREAM_IDLE_SECONDS - 1:
                    return
                raise
        raise Unreachable(f'The Historian has ended the stream of "{table.name}"', "See its log, if this goes on.")

    def _hand_over(self, table: DatasetTable, samples: list[Sample]) -> None:
        with self._room:
            self._room.wait_for(lambda: len(self._waiting[table]) < _MOST_WAITING or self._closed.is_set())
            self._waiting[table] += samples
