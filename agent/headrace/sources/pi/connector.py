"""One table for each name filter. A point that several match is followed once, and sent under each."""

import threading
import time
from collections.abc import Generator, Sequence
from functools import cached_property

from headrace.connector.contract import Connector, Context, Emit, Note, Table
from headrace.connector.tags import Sample, TagTable, as_columns
from headrace.connector.troubles import Trouble, Troubles
from headrace.errors import Busy
from headrace.sources.pi.client import Api, Archive, Point, find_archive, find_points
from headrace.sources.pi.history import Recorded
from headrace.sources.pi.live import Updates
from headrace.sources.pi.settings import PiSettings

_UNMATCHED = Trouble("Name filters that match no point", "Check nameFilter, and the user's rights to the points.")


class PiConnector(Connector):
    def __init__(self, settings: PiSettings, context: Context) -> None:
        self._settings, self._context = settings, context
        filters = dict.fromkeys(topic.name_filter for topic in settings.topics.values())
        self._tables = [TagTable(name_filter, {}, self._fetch, pushed=True) for name_filter in filters]
        self._troubles = Troubles(self._show)
        self._points: dict[str, Point] = {}
        self._browse_at = 0.0
        self._closed = threading.Event()

    @cached_property
    def _api(self) -> Api:
        return Api(self._settings, self._context.address)

    @cached_property
    def _archive(self) -> Archive:
        return find_archive(self._api, self._settings.data_server)

    @cached_property
    def _recorded(self) -> Recorded:
        return Recorded(self._api, self._troubles, self._settings.chunk_limit)

    def catalog(self) -> Sequence[Table]:
        if time.monotonic() >= self._browse_at:
            found = [find_points(self._api, self._archive, t.shape.name, self._context.pulse) for t in self._tables]
            self._points = {name: point for points in found for name, point in points.items()}
            for table, points in zip(self._tables, found, strict=True):
                table.labels = {name: point.label for name, point in points.items()}
            self._troubles.replace(_UNMATCHED, {table.shape.name: "" for table in self._tables if not table.labels})
            self._browse_at = time.monotonic() + self._settings.browse_period
        return self._tables

    def stream(self, emit: Emit) -> None:
        if self._context.mode == "once":  # history includes each point's newest value
            return
        updates = Updates(self._api, self._recorded, self._troubles, self._settings.recheck_window)
        is_announced = False
        while not self._closed.is_set():
            due = time.monotonic() + self._settings.poll_period
            try:
                updates.register(self._points)
                for table in () if is_announced else self._tables:
                    emit(table, as_columns(()))
                is_announced = True
                for samples in updates.news():
                    self._share_out(samples, emit)
            except Busy as busy:
                due = max(due, time.monotonic() + busy.retry_after)
            self._closed.wait(due - time.monotonic())

    def check(self) -> list[Note]:
        return [Note(f"{self._api.address} has {len(self._points):,} matching points on {self._archive.name}")]

    def close(self) -> None:
        self._closed.set()
        if "_api" in vars(self):
            self._api.close()

    def _share_out(self, samples: list[Sample], emit: Emit) -> None:
        for table in self._tables:
            if share := [sample for sample in samples if sample.tag in table.labels]:
                emit(table, as_columns(share))

    def _fetch(self, names: Sequence[str], low: int, high: int) -> Generator[list[Sample], None, None]:
        points = self._points
        return self._recorded.of_table([points[name] for name in names if name in points], low, high)

    def _show(self, troubles: list[Note]) -> None:
        self._tables[0].troubles = troubles
