"""Decides which of the rows that several files have for one timestamp are the same row. Pure.

The files' cells as a table with one value a row, so that each file gives only the columns that it has.
"""

import marshal
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timezone
from decimal import Decimal
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from headrace.connector.contract import Changes, Chunk, Point, Probe, Shape, Span, Table, TimeColumns
from headrace.connector.rows import BEGINNING, END
from headrace.sources.files.columns import Output
from headrace.sources.files.guess_time import as_value
from headrace.sources.files.settings import FilesSettings
from headrace.sources.files.state import Cache, Extent, File, Row
from headrace.timestamps.parse import TimestampFormat
from headrace.timestamps.units import MICROSECOND, SECOND, to_datetime
from headrace.timestamps.zones import Shift, Zone

_LINES = 2**28


class Reading(NamedTuple):
    """What one row says of one series."""

    file: int
    line: int
    values: Sequence[Any]
    """The value and its metaData."""
    row: Sequence[Any]


Keyed = list[tuple[str, Reading]]
"""The key is the same for a reading and its correction."""


def _by_file(readings: Sequence[Reading], files: Mapping[int, File]) -> list[list[Reading]]:
    """The newest file first, and each one's readings in the order in which they were taken."""
    found: dict[int, list[Reading]] = {}
    for reading in sorted(readings, key=lambda each: each.line * _direction(files[each.file].extent)):
        found.setdefault(reading.file, []).append(reading)
    newest = sorted(found, key=lambda n: (not files[n].is_rotated, files[n].modified, files[n].extent.high, n))
    return [found[number] for number in reversed(newest)]


def _direction(extent: Extent) -> int:
    return -1 if extent.rising < -1 else 1


def merged(stamp: int, readings: Sequence[Reading], files: Mapping[int, File]) -> Keyed:
    """The newest file has the last word on a first reading, a second, and so on."""
    lists = _by_file(readings, files)
    if len(lists) == 2:
        (earlier, one), (later, two) = sorted(
            ((files[each[0].file].extent, each) for each in lists), key=lambda pair: pair[0].low
        )
        if earlier.repeats and earlier.low < stamp == earlier.high == later.low:  # rotated within one timestamp
            lists = [one + _beyond(two, one)]
    kept: list[Reading] = []
    for each in lists:
        kept += each[len(kept) :]
    return [(str(number), reading) for number, reading in enumerate(kept)]


def _beyond(readings: Sequence[Reading], others: Sequence[Reading]) -> list[Reading]:
    copies, rest = Counter(other.row for other in others), []
    for reading in readings:
        copies[reading.row] -= 1
        rest += [reading] * (copies[reading.row] < 0)
    return rest


def merged_in_repeated_hour(shift: Shift, readings: Sequence[Reading], files: Mapping[int, File]) -> Keyed:
    """Here another value may be of the other pass, so it corrects only a reading that is surely of its own."""
    placed: dict[str, Reading] = {}
    unplaced: list[list[Reading]] = []
    for each in _by_file(readings, files):
        extent = files[each[0].file].extent
        before, after = extent.low < shift.start, extent.high >= shift.end
        if len(each) == 2 and not extent.repeats:
            places = ["first", "second"]
        elif before and after:
            places = ["first", "second"] if len(each) == 2 else [str(number) for number in range(len(each))]
        elif len(each) == 1 and (before or after):
            places = ["first" if before else "second"]
        else:
            unplaced.append(each)
            continue
        placed = dict(zip(places, each, strict=True)) | placed
    kept = list(placed.items())
    for each in unplaced:
        own = _beyond(each, [reading for _, reading in kept])
        kept += [(f"{files[reading.file].extent.low} {reading.line} {reading.file}", reading) for reading in own]
    return kept


def position(file: File, line: int) -> int:
    """Rises from file to file by their first timestamps, and within each as its rows were taken."""
    return file.extent.low // SECOND * _LINES + _LINES // 2 + line * _direction(file.extent)


def without_a_place(shift: Shift, files: Collection[File]) -> set[int]:
    """The files that lie wholly in a repeated hour which they share. Nothing sound says which came first."""
    near = [
        each for each in files if each.extent.rows and each.extent.low < shift.end and each.extent.high >= shift.start
    ]
    inside = {each.id for each in near if each.extent.low >= shift.start and each.extent.high < shift.end}
    return inside if len(near) > 1 else set()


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

    def _cells(self, copy: Cache, rows: Sequence[Row], dated: bool, as_written: bool) -> Iterator[tuple[Any, ...]]:
        files = {file.id: file for file in copy.files.values()}
        outputs = cache(lambda layout: self._outputs(copy.layouts[layout].outputs))
        unplaced = cache(lambda shift: without_a_place(shift, files.values()))
        has_shifts = bool(rows and self._zone.shifts(rows[-1][0], rows[0][0]))
        for (stamp, offset), group in _by_time(rows):
            shift = self._zone.shift_at(stamp) if has_shifts and offset is None else None
            shift = shift if shift and shift.repeated else None
            readings, written = _readings(group, outputs)
            moment = _moment(stamp, 0 if self._is_absolute else offset) if dated or written is None else None
            text = moment if written is None or not as_written else as_value(written)
            for series, found in readings.items():
                if shift:
                    kept = merged_in_repeated_hour(shift, found, files)
                else:
                    kept = [("0", found[0])] if len(found) == 1 else merged(stamp, found, files)
                for key, (file, line, values, _) in reversed(kept):
                    place = None if shift and file in unplaced(shift) else position(files[file], line)
                    yield moment, text, series, key, place, *values


def _by_time(rows: Sequence[Row]) -> Iterator[tuple[tuple[int, int | None], Iterator[Row]]]:
    return groupby(sorted(rows, key=lambda row: (-row[0], row[3] is None, row[3])), itemgetter(0, 3))


def _readings(rows: Iterator[Row], outputs: Callable[[int], list[Output]]) -> tuple[dict[str, list[Reading]], Any]:
    """By series, and how the last row spells their timestamp."""
    readings: dict[str, list[Reading]] = {}
    for _, file, line, _, layout, stored in rows:
        written, prefix, *cells = marshal.loads(stored)
        row = tuple([Decimal(cell.decode()) if type(cell) is bytes else cell for cell in cells])
        for output in outputs(layout):
            value = row[output.cell]
            if value is not None or not output.is_unnamed:
                values = (value, *(row[cell] for _, cell in output.meta)) if output.meta else (value,)
                readings.setdefault(prefix + output.name, []).append(Reading(file, line, values, row))
    return readings, written


def _moment(stamp: int, offset: int | None) -> datetime:
    moment = to_datetime(stamp)
    return moment if offset is None else moment.replace(tzinfo=timezone(offset * MICROSECOND))
