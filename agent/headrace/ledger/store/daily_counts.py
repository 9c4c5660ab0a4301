"""Counts a table's rows by the day on its own clock, and lists the rows behind each figure."""

import heapq
import json
import sqlite3
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import compress, islice
from typing import Literal, NamedTuple, get_args

from headrace.connector.rows import BEGINNING, END
from headrace.ledger.store.entries import STATE_BITS, Entries, Partition
from headrace.ledger.store.file import LedgerFile
from headrace.ledger.store.packs import ANY, Columns
from headrace.timestamps.ranges import Range
from headrace.timestamps.units import DAY, to_micros
from headrace.timestamps.zones import Zone
from headrace_proto.v1 import source_pb2
from headrace_proto.v1.source_pb2 import Figure, Figures

RowEvent = Literal["late", "corrected", "deleted"]
ROW_EVENTS_A_DAY = 1000
"""Beyond these, rows are counted but not listed."""
_ADD = (
    "INSERT INTO days (part, day, {0}) VALUES (?, ?, ?) ON CONFLICT (part, day) DO UPDATE SET {0} = {0} + excluded.{0}"
)
_ENTRIES = """SELECT instant + utc_offset, instant, series, seq, state & 3, 0 FROM shelves JOIN entries ON shelf = id
    WHERE part = :table AND dating = :time AND instant >= :low - utc_offset AND instant < :high - utc_offset"""
_EVENTS = """SELECT stamp, instant, series, seq, 0, noticed FROM marks
    WHERE part = :table AND stamp >= :low AND stamp < :high AND mark = """
_LISTINGS = {
    source_pb2.FIGURE_SENT: f"{_ENTRIES} AND seq >= 0",
    source_pb2.FIGURE_LATE: f"{_EVENTS} 'late'",
    source_pb2.FIGURE_CORRECTED: f"{_EVENTS} 'corrected'",
    source_pb2.FIGURE_DELETED: f"{_EVENTS} 'deleted'",
    source_pb2.FIGURE_FLAGGED: f"{_ENTRIES} AND seq >= 0 AND state & 3",
    source_pb2.FIGURE_WAITING: f"""{_ENTRIES} AND seq < 0 UNION ALL
        SELECT stamp, NULL, id, -1, 0, 0 FROM unnamed WHERE part = :table AND stamp >= :low AND stamp < :high""",
}


class CountedRow(NamedTuple):
    local_time: int
    instant: int | None
    series: int | str
    """A series' number, or an id that has no name."""
    seq: int
    state: int
    noticed: int


class RowChoice(NamedTuple):
    """The rows behind a figure with local times in [low, high)."""

    figure: Figure.ValueType
    time_settings: int
    low: int
    high: int
    series: Sequence[int] | None = None


class DailyCounts:
    def __init__(self, file: LedgerFile, table: int) -> None:
        self._table = table
        self._file = file
        self._db = file.db
        self.revised = 0
        """How many rows it has counted as late, corrected or deleted."""

    def count(self, figure: Literal["sent", "flagged"] | RowEvent, local_times: Sequence[int], each: int = 1) -> None:
        """`local_times` are in order."""
        days = ((self._table, day, each * len(rows)) for day, rows in _by_day(local_times))
        self._db.executemany(_ADD.format(figure), days)
        self.revised += len(local_times) if figure in get_args(RowEvent) else 0

    def note(self, event: RowEvent, rows: Sequence[tuple[int, int, int, int]], now: int) -> None:
        """Takes each row's local time, instant, series and seq, in order of local time."""
        local_times = [row[0] for row in rows]
        for day, indexes in _by_day(local_times):
            had = self._file.one(f"SELECT {event} FROM days WHERE part = ? AND day = ?", self._table, day) or 0
            listed = ((self._table, event, *rows[index], now) for index in indexes[: max(0, ROW_EVENTS_A_DAY - had)])
            self._db.executemany("INSERT INTO marks VALUES (?, ?, ?, ?, ?, ?, ?)", listed)
        self.count(event, local_times)

    def undelete(self, rows: Sequence[tuple[int, int, int, int]]) -> None:
        """Takes rows as `note` does."""
        listed = "part = ? AND mark = 'deleted' AND stamp = ? AND instant = ? AND series = ? AND seq = ?"
        self._db.executemany(f"DELETE FROM marks WHERE {listed}", ((self._table, *row) for row in rows))
        self.count("deleted", [row[0] for row in rows], each=-1)

    def deleted(self, low: int, high: int) -> int:
        """On the days that a span of local times touches."""
        found = "SELECT ifnull(sum(deleted), 0) FROM days WHERE part = ? AND day BETWEEN ? AND ?"
        return int(self._file.one(found, self._table, low // DAY, (high - 1) // DAY))

    def first_day(self) -> int | None:
        day: int | None = self._file.one("SELECT min(day) FROM days WHERE part = ? AND sent", self._table)
        return day

    def clear(self) -> None:
        for table in "days", "marks":
            self._db.execute(f"DELETE FROM {table} WHERE part = ?", [self._table])

    def recount(self, time_settings: int) -> None:
        """The rows that were sent and flagged, from the entries under these time settings."""
        self._db.execute("UPDATE days SET sent = 0, flagged = 0 WHERE part = ?", [self._table])
        self._db.execute(
            """INSERT INTO days (part, day, sent, flagged)
            SELECT part, (instant + utc_offset + :lift) / :day - :lift / :day AS day, count(*), sum(state & 3 != 0)
            FROM shelves JOIN entries ON shelf = id
            WHERE part = :table AND dating = :time AND seq >= 0 GROUP BY day
            ON CONFLICT (part, day) DO UPDATE SET sent = excluded.sent, flagged = excluded.flagged""",
            # SQLite divides towards zero, so local times from before 1970 are lifted above it.
            {"table": self._table, "time": time_settings, "day": DAY, "lift": 720_000 * DAY},
        )
        for each in Entries(self._file, self._table, time_settings).partitions:
            for packed in self._file.packs.columns(each.id, BEGINNING, END):
                times = [instant + each.offset for instant in packed.instants]
                self.count("sent", times)
                self.count("flagged", list(compress(times, (state & STATE_BITS for state in packed.states))))

    def by_day(self) -> dict[int, Figures]:
        counted = "SELECT day, sent, late, corrected, flagged, deleted FROM days WHERE part = ?"
        figures = {
            day: Figures(sent=sent, late=late, corrected=corrected, flagged=flagged, deleted=deleted)
            for day, sent, late, corrected, flagged, deleted in self._db.execute(counted, [self._table])
            if sent or deleted
        }
        for day, rows in self._db.execute(
            """SELECT (instant + utc_offset) / :day, count(*) FROM shelves JOIN held ON shelf = id
            WHERE part = :table GROUP BY 1
            UNION ALL SELECT stamp / :day, sum(rows) FROM unnamed WHERE part = :table GROUP BY 1""",
            {"table": self._table, "day": DAY},
        ):
            figures.setdefault(day, Figures()).waiting += rows
        return figures

    def rows(self, choice: RowChoice, page: range) -> list[CountedRow]:
        """Newest first."""
        loose = self._select("*", choice, f"ORDER BY 1 DESC, 2 DESC, 3, 4, 6 LIMIT {page.stop}")
        packed = [self._listed(each, choice) for each in self._with_packs(choice)]
        found = heapq.merge(loose, *packed, key=_newest_first) if packed else loose
        return list(map(CountedRow._make, islice(found, page.start, page.stop)))

    def total(self, choice: RowChoice) -> int:
        total = int(self._select("count(*)", choice).fetchone()[0])
        for each in self._with_packs(choice):
            if choice.series is None and choice.figure == source_pb2.FIGURE_SENT:
                total += self._file.packs.count(*each.instants(choice.low, choice.high))
            else:
                total += sum(len(rows) for _, rows in self._packed(each, choice))
        return total

    def _with_packs(self, choice: RowChoice) -> list[Partition]:
        are_entries = choice.figure in (source_pb2.FIGURE_SENT, source_pb2.FIGURE_FLAGGED)
        return Entries(self._file, self._table, choice.time_settings).partitions if are_entries else []

    def _packed(self, partition: Partition, choice: RowChoice) -> Iterator[tuple[Columns, Sequence[int]]]:
        """The newest pack first."""
        only_flagged, among = choice.figure == source_pb2.FIGURE_FLAGGED, set(choice.series or ())
        span, condition = partition.instants(choice.low, choice.high), f"flags & {STATE_BITS}" if only_flagged else ANY
        for own in self._file.packs.columns(*span, condition, newest_first=True):
            rows: Sequence[int] = range(len(own.instants))
            rows = rows if choice.series is None else list(compress(rows, map(among.__contains__, own.series)))
            yield own, [row for row in rows if own.states[row] & STATE_BITS] if only_flagged else rows

    def _listed(self, partition: Partition, choice: RowChoice) -> Iterator[tuple[int, ...]]:
        for packed, rows in self._packed(partition, choice):
            own = packed.take(rows)
            facts = zip(own.instants, own.series, own.seqs, own.states, strict=True)
            found = (
                (at + partition.offset, at, series, seq, state & STATE_BITS, 0) for at, series, seq, state in facts
            )
            yield from sorted(found, key=_newest_first)

    def _select(self, columns: str, choice: RowChoice, order: str = "") -> sqlite3.Cursor:
        among = "" if choice.series is None else "WHERE +series IN (SELECT value FROM json_each(:series))"
        arguments = {"table": self._table, "time": choice.time_settings, "low": choice.low, "high": choice.high}
        listing = f"SELECT {columns} FROM ({_LISTINGS[choice.figure]}) {among} {order}"
        return self._db.execute(listing, arguments | {"series": json.dumps(choice.series)})


def instants_of(day: int, zone: Zone) -> Range:
    """The first and the last, within the years 1 to 9999."""
    start, end = (midnight - zone.offset(midnight) for midnight in (day * DAY, (day + 1) * DAY))
    return max(start, to_micros(datetime.min)), min(end - 1, to_micros(datetime.max))


def _newest_first(row: tuple[int, ...]) -> tuple[int, ...]:
    return -row[0], -row[1], row[2], row[3]


def _by_day(local_times: Sequence[int]) -> Iterator[tuple[int, range]]:
    start = 0
    while start < len(local_times):
        day = local_times[start] // DAY
        stop = bisect_left(local_times, (day + 1) * DAY, start)
        yield day, range(start, stop)
        start = stop
