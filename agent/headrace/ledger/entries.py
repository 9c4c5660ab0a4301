"""The entries of one part under one set of time settings."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

from headrace.connector.rows import BEGINNING
from headrace.ledger.parts import Part
from headrace.timestamps.units import DAY

CERTAIN, AMBIGUOUS, NONEXISTENT = 0, 1, 2
MISDATED = 4
"""Added to the state of an entry that is about to be retracted."""
WHERE_IDENTITY = "WHERE shelf = ? AND instant = ? AND series = ? AND seq = ?"
_ROWS_AN_INSERT = 250


class Entry(NamedTuple):
    local_time: int
    series: int
    written: int | None
    fingerprint: int
    key: int | None
    layout: int
    position: Any
    gone: int | None
    state: int
    shelf: int
    instant: int
    seq: int

    @property
    def identity(self) -> tuple[int, int, int, int]:
        return self.shelf, self.instant, self.series, self.seq

    @property
    def offset(self) -> int:
        return self.local_time - self.instant

    @property
    def waiting(self) -> bool:
        return self.seq < 0

    @property
    def undecided(self) -> bool:
        """Whether it may belong to either pass of a repeated hour."""
        return self.waiting or self.state == AMBIGUOUS


SIGNATURE = slice(8)
"""The fields of an entry that an unchanged row reproduces."""


class Entries:
    def __init__(self, part: Part, dating: int) -> None:
        self._part = part
        self._dating = dating
        self._records = part.records
        self._db = part.records.db
        found = "SELECT utc_offset, written, id FROM shelves WHERE part = ? AND dating = ?"
        self.shelves: dict[tuple[int, bool], int] = {
            (offset, bool(written)): shelf for offset, written, shelf in self._db.execute(found, (part.id, dating))
        }

    def shelf(self, offset: int, written: bool) -> int:
        if (offset, written) not in self.shelves:
            self.shelves[offset, written] = self._records.insert(
                "INSERT INTO shelves VALUES (NULL, ?, ?, ?, ?)", self._part.id, self._dating, offset, written
            )
        return self.shelves[offset, written]

    def between(self, low: int, high: int) -> list[tuple[Any, ...]]:
        """The entries with local times in [low, high), as the plain tuples of `Entry`."""
        return self._select("instant >= :low - :offset AND instant < :high - :offset", low=low, high=high)

    def at(self, local_times: Sequence[int], series: Sequence[int]) -> list[tuple[Any, ...]]:
        """As `between`, for just these pairs of a local time and a series."""
        wanted = set(zip(local_times, series, strict=True))
        among = """instant IN (SELECT value - :offset FROM json_each(:local_times))
            AND +series IN (SELECT value FROM json_each(:series))"""
        found = self._select(
            among, local_times=json.dumps(list(set(local_times))), series=json.dumps(list(set(series)))
        )
        return [entry for entry in found if entry[:2] in wanted]

    def _select(self, condition: str, **arguments: object) -> list[tuple[Any, ...]]:
        fields = (
            "instant + :offset, series, :written, fingerprint, key, layout, position, gone, state, shelf, instant, seq"
        )
        found = []
        for (offset, written), shelf in self.shelves.items():
            own = {"offset": offset, "written": offset if written else None, "shelf": shelf}
            found += self._db.execute(
                f"SELECT {fields} FROM entries WHERE shelf = :shelf AND {condition}", arguments | own
            ).fetchall()
        return found

    def reach(self, low: int, high: int, count: int) -> int:
        """How far down from `high` about `count` entries reach, but not beyond `low`."""
        local_times = [low]
        for (offset, _), shelf in self.shelves.items():
            instant = self._records.one(
                """SELECT instant FROM entries WHERE shelf = ? AND instant >= ? AND instant < ?
                ORDER BY instant DESC LIMIT 1 OFFSET ?""",
                *(shelf, low - offset, high - offset, count),
            )
            local_times.append(BEGINNING if instant is None else instant + offset)
        return max(local_times)

    def add(self, columns: Sequence[Sequence[Any] | int]) -> None:
        """Takes shelf, instant, series, seq, fingerprint, key, layout, position and state, as columns or constants."""
        # Binding is most of the cost, so constants are written out and many rows share a statement.
        literals = [_literal(column) if place != 1 else "?" for place, column in enumerate(columns)]
        bound = [column for column, literal in zip(columns, literals, strict=True) if literal == "?"]
        cells = list(chain.from_iterable(zip(*bound, strict=True)))
        row, width = f"({', '.join(literals)}, NULL)", len(bound)
        whole = len(cells) - len(cells) % (_ROWS_AN_INSERT * width)
        for rows, start, stop in (_ROWS_AN_INSERT, 0, whole), (1, whole, len(cells)):
            if start < stop:
                lots = (cells[first : first + rows * width] for first in range(start, stop, rows * width))
                self._db.executemany(f"INSERT INTO entries VALUES {', '.join(repeat(row, rows))}", lots)

    def refresh(self, changes: Iterable[tuple[Entry, int, int | None, int, Any]]) -> None:
        """Gives each entry the fingerprint, key, layout and position of its row."""
        self._db.executemany(
            f"UPDATE entries SET fingerprint = ?, key = ?, layout = ?, position = ?, gone = NULL {WHERE_IDENTITY}",
            ((*facts, *entry.identity) for entry, *facts in changes),
        )

    def mark_gone(self, entries: Iterable[Entry], day: int) -> None:
        update = f"UPDATE entries SET gone = ? {WHERE_IDENTITY}"
        self._db.executemany(update, ((day, *entry.identity) for entry in entries))

    def remove(self, identities: Sequence[tuple[int, int, int, int]]) -> None:
        self._db.executemany(f"DELETE FROM entries {WHERE_IDENTITY}", identities)
        self._db.executemany(f"DELETE FROM held {WHERE_IDENTITY}", (found for found in identities if found[3] < 0))

    def forget(self, entries: Sequence[Entry]) -> None:
        self.remove([entry.identity for entry in entries])
        self._db.executemany(
            """INSERT INTO forgotten VALUES (:book, :day, :instant, :instant, :seq + 1) ON CONFLICT (book, day) DO
            UPDATE SET first = min(first, :instant), last = max(last, :instant), next_seq = max(next_seq, :seq + 1)""",
            (
                {"book": self._part.book, "day": entry.instant // DAY, "instant": entry.instant, "seq": entry.seq}
                for entry in entries
            ),
        )

    def forgotten(self, first: int, last: int) -> dict[int, tuple[int, int, int]]:
        """By day, for the book's pruned entries near these instants: their first and last instant, and the next seq."""
        found = "SELECT day, first, last, next_seq FROM forgotten WHERE book = ? AND day BETWEEN ? AND ?"
        rows = self._db.execute(found, (self._part.book, first // DAY, last // DAY))
        return {day: (oldest, newest, seq) for day, oldest, newest, seq in rows if oldest <= last and newest >= first}

    def free_seqs(self, instants: Sequence[int], series: Sequence[int]) -> list[int]:
        """For each new row, a seq that no row of the book has had at its instant."""
        if not instants:
            return []
        first, last = min(instants), max(instants)
        in_book = """FROM entries WHERE seq >= 0
            AND shelf IN (SELECT shelves.id FROM parts JOIN shelves ON part = parts.id WHERE book = ?)"""
        following: defaultdict[tuple[int, int], int] = defaultdict(int)
        if self._records.one(f"SELECT 1 {in_book} AND instant BETWEEN ? AND ?", self._part.book, first, last):
            for instant, own_series, seq in self._db.execute(
                f"SELECT instant, series, seq {in_book} AND instant IN (SELECT value FROM json_each(?))",
                (self._part.book, json.dumps(list(set(instants)))),
            ):
                following[instant, own_series] = max(following[instant, own_series], seq + 1)
        forgotten = self.forgotten(first, last)
        if not forgotten and not following and len(set(instants)) == len(instants):
            return [0] * len(instants)
        places = list(zip(instants, series, strict=True))
        if not forgotten and len(distinct := set(places)) == len(places) and distinct.isdisjoint(following):
            return [0] * len(places)
        seqs = []
        for place in places:
            oldest, newest, floor = forgotten.get(place[0] // DAY, (0, 0, 0))
            seqs.append(max(following[place], floor if oldest <= place[0] <= newest else 0))
            following[place] = seqs[-1] + 1
        return seqs


def _literal(column: Sequence[Any] | int) -> str:
    if isinstance(column, int):
        return str(column)
    if column and column[0] in (None, 0) and column.count(column[0]) == len(column):
        return "NULL" if column[0] is None else "0"
    return "?"
