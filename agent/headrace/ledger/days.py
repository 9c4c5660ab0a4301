"""Counts a table's rows by the day on its own clock, and notes which of them came late or were corrected."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Literal

from headrace.ledger.parts import Part
from headrace.timestamps.units import DAY

Mark = Literal["late", "corrected"]
MARKS_A_DAY = 1000
"""Beyond these, rows are counted but not listed."""
_ADD = (
    "INSERT INTO days (part, day, {0}) VALUES (?, ?, ?) ON CONFLICT (part, day) DO UPDATE SET {0} = {0} + excluded.{0}"
)


class Days:
    def __init__(self, part: Part) -> None:
        self._part = part.id
        self._records = part.records
        self._db = part.records.db

    def count(self, figure: Literal["sent", "flagged"] | Mark, local_times: Sequence[int]) -> None:
        """`local_times` are in order."""
        self._db.executemany(_ADD.format(figure), ((self._part, day, len(rows)) for day, rows in _by_day(local_times)))

    def mark(self, mark: Mark, rows: Sequence[tuple[int, int, int, int]], now: int) -> None:
        """Takes each row's local time, instant, series and seq, in order of local time."""
        local_times = [row[0] for row in rows]
        for day, indexes in _by_day(local_times):
            had = self._records.one(f"SELECT {mark} FROM days WHERE part = ? AND day = ?", self._part, day) or 0
            listed = ((self._part, mark, *rows[index], now) for index in indexes[: max(0, MARKS_A_DAY - had)])
            self._db.executemany("INSERT INTO marks VALUES (?, ?, ?, ?, ?, ?, ?)", listed)
        self.count(mark, local_times)

    def recount(self, dating: int | None) -> None:
        """From the entries under these time settings. Which of them were late or corrected is lost."""
        for table in "days", "marks":
            self._db.execute(f"DELETE FROM {table} WHERE part = ?", [self._part])
        self._db.execute(
            """INSERT INTO days (part, day, sent, flagged)
            SELECT part, (instant + utc_offset + :lift) / :day - :lift / :day AS day, count(*), sum(state != 0)
            FROM shelves JOIN entries ON shelf = id
            WHERE part = :part AND dating = :dating AND seq >= 0 GROUP BY day""",
            # SQLite divides towards zero, so local times from before 1970 are lifted above it.
            {"part": self._part, "dating": dating, "day": DAY, "lift": 720_000 * DAY},
        )


def _by_day(local_times: Sequence[int]) -> Iterator[tuple[int, range]]:
    start = 0
    while start < len(local_times):
        day = local_times[start] // DAY
        stop = bisect_left(local_times, (day + 1) * DAY, start)
        yield day, range(start, stop)
        start = stop
