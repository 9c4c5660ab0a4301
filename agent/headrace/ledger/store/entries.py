"""The entries of one table under one set of time settings.

They lie in a partition for each UTC offset, so that a range of local times and a range of instants are both seeks.
"""

import json
from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

from headrace.connector.rows import BEGINNING
from headrace.ledger.store.file import LedgerFile
from headrace.ledger.store.state import TableState

CERTAIN, AMBIGUOUS, NONEXISTENT = 0, 1, 2
WHERE_ENTRY = "WHERE shelf = ? AND instant = ? AND series = ? AND seq = ?"
_ROWS_AN_INSERT = 250

Address = tuple[int, int, int, int]
"""An entry's partition, instant, series and seq."""


class Entry(NamedTuple):
    local_time: int
    series: int
    stated_offset: int | None
    fingerprint: int
    key: int | None
    layout: int
    position: Any
    gone: int | None
    state: int
    partition: int
    instant: int
    seq: int

    @property
    def address(self) -> Address:
        return self.partition, self.instant, self.series, self.seq

    @property
    def offset(self) -> int:
        return self.local_time - self.instant

    @property
    def waiting(self) -> bool:
        return self.seq < 0

    @property
    def undecided(self) -> bool:
        """Whether it may belong to either occurrence of a repeated hour."""
        return self.waiting or self.state == AMBIGUOUS


SIGNATURE = slice(8)
"""The fields of an entry that an unchanged row reproduces."""


class Entries:
    def __init__(self, file: LedgerFile, state: TableState, time_settings: int) -> None:
        self._table = state.id
        self._time_settings = time_settings
        self._file = file
        self._db = file.db
        found = self._db.execute(
            "SELECT utc_offset, written, id FROM shelves WHERE part = ? AND dating = ?", (state.id, time_settings)
        )
        self.partitions: dict[tuple[int, bool], int] = {
            (offset, bool(is_stated)): partition for offset, is_stated, partition in found
        }

    def partition(self, offset: int, is_stated: bool) -> int:
        if (offset, is_stated) not in self.partitions:
            self.partitions[offset, is_stated] = self._file.insert(
                "INSERT INTO shelves VALUES (NULL, ?, ?, ?, ?)", self._table, self._time_settings, offset, is_stated
            )
        return self.partitions[offset, is_stated]

    @property
    def stated_offsets(self) -> list[int]:
        return [offset for offset, is_stated in self.partitions if is_stated]

    def between(self, low: int, high: int) -> list[tuple[Any, ...]]:
        """The entries with local times in [low, high), as the plain tuples of `Entry`."""
        return self._select("instant >= :low - :offset AND instant < :high - :offset", low=low, high=high)

    def at(self, local_times: Sequence[int], series: Sequence[int]) -> list[tuple[Any, ...]]:
        """As `between`, for just these pairs of a local time and a series."""
        wanted = set(zip(local_times, series, strict=True))
        among = """instant IN (SELECT value - :offset FROM json_each(:times))
            AND +series IN (SELECT value FROM json_each(:series))"""
        found = self._select(among, times=json.dumps(list(set(local_times))), series=json.dumps(list(set(series))))
        return [entry for entry in found if entry[:2] in wanted]

    def _select(self, condition: str, **arguments: object) -> list[tuple[Any, ...]]:
        fields = (
            "instant + :offset, series, :stated, fingerprint, key, layout, position, gone, state, shelf, instant, seq"
        )
        found = []
        for (offset, is_stated), partition in self.partitions.items():
            own = {"offset": offset, "stated": offset if is_stated else None, "partition": partition}
            found += self._db.execute(
                f"SELECT {fields} FROM entries WHERE shelf = :partition AND {condition}", arguments | own
            ).fetchall()
        return found

    def reach(self, low: int, high: int, count: int) -> int:
        """How far down from `high` about `count` entries reach, but not beyond `low`."""
        local_times = [low]
        for (offset, _), partition in self.partitions.items():
            instant = self._file.one(
                """SELECT instant FROM entries WHERE shelf = ? AND instant >= ? AND instant < ?
                ORDER BY instant DESC LIMIT 1 OFFSET ?""",
                *(partition, low - offset, high - offset, count),
            )
            local_times.append(BEGINNING if instant is None else instant + offset)
        return max(local_times)

    def add(self, columns: Sequence[Sequence[Any] | int]) -> None:
        """Takes an address, fingerprint, key, layout, position and state, as columns or constants."""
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
            f"UPDATE entries SET fingerprint = ?, key = ?, layout = ?, position = ?, gone = NULL {WHERE_ENTRY}",
            ((*facts, *entry.address) for entry, *facts in changes),
        )

    def take_over(self, entry: Entry, offset: int, is_stated: bool, position: Any) -> None:
        """Moves here an entry that was made under other time settings, and is right under these too."""
        self._db.execute(
            f"UPDATE entries SET shelf = ?, position = ?, gone = NULL {WHERE_ENTRY}",
            (self.partition(offset, is_stated), position, *entry.address),
        )

    def mark_gone(self, entries: Iterable[Entry], day: int) -> None:
        update = f"UPDATE entries SET gone = ? {WHERE_ENTRY}"
        self._db.executemany(update, ((day, *entry.address) for entry in entries))

    def remove(self, addresses: Sequence[Address]) -> None:
        self._db.executemany(f"DELETE FROM entries {WHERE_ENTRY}", addresses)
        self._db.executemany(f"DELETE FROM held {WHERE_ENTRY}", (found for found in addresses if found[3] < 0))

    def remove_oldest(self, before: int, count: int) -> bool:
        """Removes about `count` of the sent entries before a local time. Returns whether there were any."""
        old = "FROM entries WHERE shelf = ? AND instant < ? AND seq >= 0"
        for (offset, _), partition in self.partitions.items():
            if self._file.one(f"SELECT 1 {old}", partition, before - offset):
                nth = f"SELECT instant + 1 {old} ORDER BY instant LIMIT 1 OFFSET {count}"
                cut = self._file.one(nth, partition, before - offset) or before - offset
                self._db.execute(f"DELETE {old}", (partition, cut))
                return True
        return False


def _literal(column: Sequence[Any] | int) -> str:
    if isinstance(column, int):
        return str(column)
    if column and column[0] in (None, 0) and column.count(column[0]) == len(column):
        return "NULL" if column[0] is None else "0"
    return "?"
