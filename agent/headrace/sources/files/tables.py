"""The files' cells as a table with one value a row, so that each file gives only the columns that it has."""

import marshal
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timezone
from decimal import Decimal
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any

from headrace.connector.contract import Changes, Chunk, Point, Probe, Shape, Span, Table, TimeColumns
from headrace.connector.rows import BEGINNING, END
from headrace.sources.files.columns import Output
from headrace.sources.files.guess_time import as_value
from headrace.sources.files.overlap import (
    Observation,
    merged,
    merged_in_repeated_hour,
    position,
    without_a_place,
)
from headrace.sources.files.settings import FilesSettings
from headrace.sources.files.state import Cache, Row
from headrace.timestamps.parse import TimestampFormat
from headrace.timestamps.units import MICROSECOND, to_datetime
from headrace.timestamps.zones import Zone

_CHUNK_CELLS = 10_000
_OWN = ("time", "written time", "series", "key", "position", "value")


class FilesTable(Table):
    """The points that have these metaData. Most often there are none, and this is the source's only table."""

    ordered = selective = True

    def __init__(
        self,
        meta: tuple[str, ...],
        settings: FilesSettings,
        opened: Callable[[], AbstractContextManager[Cache]],
        update: Callable[[], int],
        done_with: Callable[[str], None],
    ) -> None:
        self._meta, self._opened, self._update, self._done_with = meta, opened, update, done_with
        format = settings.timestamp_format
        self._is_absolute = TimestampFormat(format).absolute
        zone = None if self._is_absolute else settings.time_zone
        marks_end = settings.timestamp_marks == "end" and zone not in (None, "UTC")
        self._zone = Zone(zone or "UTC", marks_end)
        self.columns = (*_OWN, *(f"meta {name}" for name in meta))
        self.shape = Shape(
            name="",
            origin=f"files with {', '.join(meta)}" if meta else "files",
            kind="timeseries",
            # Given the text, the ledger can tell what an earlier format made of it, and retract that.
            time=TimeColumns((_OWN[bool(format)],), format, settings.locale if format else None, zone, marks_end),
            points=(Point("", ("value",), tuple((name, f"meta {name}") for name in meta)),),
            series_columns=("series",),
            key_columns=("key",),
            order_column="position",
        )
        self.changes = self._changes
        self._generation = 0

    def _changes(self, mark: str | None) -> Changes:
        self._generation = self._update()
        with self._opened() as copy:
            self._done_with(mark or copy.mark())
            mark, seconds = copy.changes(mark) if mark else (copy.mark(), [])
        return Changes(mark, None if seconds is None else [[_moment(second, None) for second in seconds]])

    def probe(self, low: int | None, split: int | None) -> Probe:
        return Probe(None, self._generation)

    def estimate_rows(self) -> int:
        with self._opened() as copy:
            return sum(file.extent.rows for file in copy.files.values()) * self._width(copy)

    def _width(self, copy: Cache) -> int:
        return max((len(self._outputs(layout.outputs)) for layout in copy.layouts.values()), default=0)

    def _outputs(self, outputs: Sequence[Output]) -> list[Output]:
        return [output for output in outputs if output.meta_names == self._meta]

    def read(self, span: Span, columns: Sequence[str]) -> Generator[Chunk, None, None]:
        low, high = BEGINNING if span.low is None else span.low, END if span.high is None else span.high
        places, count = [self.columns.index(name) for name in columns], 0
        while True:
            with self._opened() as copy:
                count = count or _CHUNK_CELLS // max(1, self._width(copy)) + 1
                rows = copy.newest(low, high, count)
                cells = list(self._cells(copy, rows, _OWN[0] in columns, _OWN[1] in columns))
            yield Chunk([list(map(itemgetter(place), cells)) for place in places])
            if len(rows) < count:
                return
            high = rows[-1][0]

    def _cells(self, copy: Cache, rows: Sequence[Row], dated: bool, as_text: bool) -> Iterator[tuple[Any, ...]]:
        files = {file.id: file for file in copy.files.values()}
        outputs = cache(lambda layout: self._outputs(copy.layouts[layout].outputs))
        unplaced = cache(lambda shift: without_a_place(shift, files.values()))
        has_shifts = bool(rows and self._zone.shifts(rows[-1][0], rows[0][0]))
        for (local_time, offset), group in _by_time(rows):
            shift = self._zone.shift_at(local_time) if has_shifts and offset is None else None
            shift = shift if shift and shift.repeated else None
            readings, timestamp = _readings(group, outputs)
            moment = _moment(local_time, 0 if self._is_absolute else offset) if dated or timestamp is None else None
            text = moment if timestamp is None or not as_text else as_value(timestamp)
            for series, found in readings.items():
                if shift:
                    kept = merged_in_repeated_hour(shift, found, files)
                else:
                    kept = [("0", found[0])] if len(found) == 1 else merged(local_time, found, files)
                for key, (file, line, values, _) in reversed(kept):
                    place = None if shift and file in unplaced(shift) else position(files[file], line)
                    yield moment, text, series, key, place, *values


def _by_time(rows: Sequence[Row]) -> Iterator[tuple[tuple[int, int | None], Iterator[Row]]]:
    return groupby(sorted(rows, key=lambda row: (-row[0], row[3] is None, row[3])), itemgetter(0, 3))


def _readings(rows: Iterator[Row], outputs: Callable[[int], list[Output]]) -> tuple[dict[str, list[Observation]], Any]:
    """By series, and how the last row spells their timestamp."""
    readings: dict[str, list[Observation]] = {}
    for _, file, line, _, layout, stored in rows:
        timestamp, prefix, *cells = marshal.loads(stored)
        row = tuple([Decimal(cell.decode()) if type(cell) is bytes else cell for cell in cells])
        for output in outputs(layout):
            value = row[output.cell]
            if value is not None or not output.is_unnamed:
                values = (value, *(row[cell] for _, cell in output.meta)) if output.meta else (value,)
                readings.setdefault(prefix + output.name, []).append(Observation(file, line, values, row))
    return readings, timestamp


def _moment(local_time: int, offset: int | None) -> datetime:
    moment = to_datetime(local_time)
    return moment if offset is None else moment.replace(tzinfo=timezone(offset * MICROSECOND))
