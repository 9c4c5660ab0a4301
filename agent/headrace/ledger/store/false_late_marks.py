"""Clears the marks of a ledger in format 1, whose first load called every page but its last late.

Those marks come in one burst: page after page, newest first, they cover every row from where the recheck window ended.
The marks of one page were noticed at the same moment. A day lists only its first 1,000, but counts them all.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from headrace.base.sqlite import as_damage
from headrace.timestamps.units import DAY, HOUR, MINUTE

_LISTED_A_DAY = 1000
_FEWEST_ROWS = 20
"""A burst does not begin with fewer, so that single late rows are never taken for one."""
_SURELY_A_LOAD = 1000
"""So many rows in a row, in the agent's first day, are a first load even where the window's end is not known."""
_SLACK = 10 * MINUTE
"""From the recheck to the first page of the load."""


class _Page(NamedTuple):
    noticed: int
    listed: int
    oldest: int
    newest: int


def clear_false_late_marks(db: sqlite3.Connection) -> None:
    for part, progress in db.execute("SELECT id, progress FROM parts").fetchall():
        with as_damage(ValueError, TypeError):
            table = _Table(db, part, dict(json.loads(progress)))
        if burst := list(table.burst()):
            table.clear(burst)


class _Table:
    def __init__(self, db: sqlite3.Connection, part: int, progress: dict[str, int | None]) -> None:
        self._db = db
        self._part = part
        shelves = "SELECT id, utc_offset FROM shelves WHERE part = ? AND dating = ?"
        self._shelves: list[tuple[int, int]] = db.execute(shelves, (part, progress.get("dating"))).fetchall()
        newest, frontier = progress.get("newest") or 0, progress.get("frontier") or 0
        self._window = newest - frontier if 0 < frontier < newest else HOUR

    def burst(self) -> Iterator[_Page]:
        """A row that really was late lies among the pages before it, or beyond rows that were on time."""
        found = """SELECT noticed, count(*), min(stamp), max(stamp) FROM marks
            WHERE part = ? AND mark = 'late' GROUP BY noticed ORDER BY noticed"""
        pages = map(_Page._make, self._db.execute(found, [self._part]).fetchall())
        for last in pages:
            if (newest := self._beginning(last)) is not None:
                break
        else:
            return
        yield last
        for page in pages:
            if page.newest < last.oldest and self._are_all_late(page.oldest, newest):
                yield (last := page)

    def _beginning(self, page: _Page) -> int | None:
        """The newest local time of the burst, if it begins with this page."""
        if page.listed < _FEWEST_ROWS:
            return None
        ends = [self._newest_at(page.noticed - _SLACK) - self._window - 1]
        (first_start,) = self._db.execute("SELECT max(value) FROM facts WHERE name = 'first start'").fetchone()
        if page.listed >= _SURELY_A_LOAD and page.noticed - (first_start or 0) < DAY:
            ends.append(page.newest)
        return next((end for end in ends if page.oldest <= end and self._are_all_late(page.oldest, end)), None)

    def _newest_at(self, instant: int) -> int:
        """The local time of the newest row up to then."""
        newest = "SELECT max(instant) + ? FROM entries WHERE shelf = ? AND instant <= ?"
        found = (self._db.execute(newest, (offset, shelf, instant)).fetchone()[0] for shelf, offset in self._shelves)
        return max(filter(None, found), default=0)

    def _are_all_late(self, oldest: int, newest: int) -> bool:
        """Whether each day has as many late rows as it has rows between these local times."""
        others = "SELECT day, sent - late FROM days WHERE part = ? AND day BETWEEN ? AND ? AND sent > late"
        for day, on_time in self._db.execute(others, (self._part, oldest // DAY, newest // DAY)):
            start, end = day * DAY, (day + 1) * DAY
            outside = self._counts(start, oldest) + self._counts(newest + 1, end)
            # Where the clock changes, rows wait for their instant, and are then not called late.
            if sum(outside) < on_time and len(self._counts(start, end)) < 2:
                return False
        return True

    def _counts(self, low: int, high: int) -> list[int]:
        """Of the rows with local times in [low, high), for each UTC offset that has any."""
        count = "SELECT count(*) FROM entries WHERE shelf = ? AND instant >= ? AND instant < ? AND seq >= 0"
        spans = ((shelf, low - offset, high - offset) for shelf, offset in self._shelves)
        return [rows for span in spans if (rows := self._db.execute(count, span).fetchone()[0])]

    def clear(self, burst: list[_Page]) -> None:
        """On a day whose list the burst has filled, later rows cannot be told from its own."""
        false = "FROM marks WHERE part = ? AND mark = 'late' AND noticed IN (SELECT value FROM json_each(?))"
        arguments = self._part, json.dumps([page.noticed for page in burst])
        by_day = Counter(stamp // DAY for (stamp,) in self._db.execute(f"SELECT stamp {false}", arguments))
        self._db.execute(f"DELETE {false}", arguments)
        self._db.executemany(
            f"UPDATE days SET late = iif(?1 < {_LISTED_A_DAY}, late - ?1, 0) WHERE part = ?2 AND day = ?3",
            ((rows, self._part, day) for day, rows in by_day.items()),
        )
