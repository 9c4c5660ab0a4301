"""The identities that have been sent on one set of paths, by whichever table and under whichever time settings."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from headrace.ledger.store.entries import WHERE_ENTRY, Address, Entry
from headrace.ledger.store.file import LedgerFile
from headrace.timestamps.units import DAY

_MISDATED = 4
"""Added to the state of an entry that is about to be retracted."""
_PARTITIONS = "SELECT shelves.id FROM parts JOIN shelves ON part = parts.id WHERE book = :path_set"
_SENT = f"FROM entries WHERE shelf IN ({_PARTITIONS}) AND seq >= 0"
_OLD_PARTITIONS = "FROM shelves WHERE part = ? AND dating != ?"


class Forgotten(NamedTuple):
    """What is left of one day's pruned entries."""

    first: int
    last: int
    next_seq: int


class Sent(NamedTuple):
    series: int
    instant: int
    misdated: bool
    partition: int
    seq: int
    layout: int
    present: bool

    @property
    def address(self) -> Address:
        return self.partition, self.instant, self.series, self.seq


class PathSet:
    def __init__(self, file: LedgerFile, number: int) -> None:
        self.id = number
        self._file = file
        self._db = file.db
        self._own = {"path_set": number}

    def free_seqs(self, instants: Sequence[int], series: Sequence[int]) -> list[int]:
        """For each new row, a seq that no row has had at its instant."""
        if not instants:
            return []
        first, last = min(instants), max(instants)
        following: defaultdict[tuple[int, int], int] = defaultdict(int)
        near = f"SELECT 1 {_SENT} AND instant BETWEEN :first AND :last"
        if self._db.execute(near, self._own | {"first": first, "last": last}).fetchone():
            for instant, own_series, seq in self._db.execute(
                f"SELECT instant, series, seq {_SENT} AND instant IN (SELECT value FROM json_each(:instants))",
                self._own | {"instants": json.dumps(list(set(instants)))},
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

    def forget(self, entries: Sequence[Entry]) -> None:
        """Removes sent entries, and keeps enough never to reuse their seqs and never to retract them."""
        self._db.executemany(f"DELETE FROM entries {WHERE_ENTRY}", (entry.address for entry in entries))
        self._db.executemany(
            """INSERT INTO forgotten VALUES (?1, ?2, ?3, ?3, ?4 + 1) ON CONFLICT (book, day) DO
            UPDATE SET first = min(first, ?3), last = max(last, ?3), next_seq = max(next_seq, ?4 + 1)""",
            ((self.id, entry.instant // DAY, entry.instant, entry.seq) for entry in entries),
        )

    def forgotten(self, first: int, last: int) -> dict[int, Forgotten]:
        """By day, near these instants."""
        found = "SELECT day, first, last, next_seq FROM forgotten WHERE book = ? AND day BETWEEN ? AND ?"
        days = ((day, Forgotten(*rest)) for day, *rest in self._db.execute(found, (self.id, first // DAY, last // DAY)))
        return {day: left for day, left in days if left.first <= last and left.last >= first}

    def old_time_settings(self, table: int, current: int) -> list[int]:
        """Those under which a table still has entries."""
        found = f"SELECT DISTINCT dating {_OLD_PARTITIONS} AND EXISTS (SELECT * FROM entries WHERE shelf = id)"
        return [number for (number,) in self._db.execute(found, (table, current))]

    def old_entries(self, table: int, current: int) -> tuple[int, int, int]:
        """How many entries a table has under other time settings, and if any, their first and last instant."""
        rows, first, last = self._db.execute(
            f"SELECT count(*), min(instant), max(instant) FROM entries WHERE shelf IN (SELECT id {_OLD_PARTITIONS})",
            (table, current),
        ).fetchone()
        return rows, first, last

    def mark_misdated(self, entry: Entry) -> None:
        self._db.execute(f"UPDATE entries SET state = state | {_MISDATED} {WHERE_ENTRY}", entry.address)

    def unmark_misdated(self) -> None:
        self._db.execute(
            f"UPDATE entries SET state = state - {_MISDATED} WHERE state & {_MISDATED} AND shelf IN ({_PARTITIONS})",
            self._own,
        )

    def reach(self, low: int, count: int) -> int | None:
        """The instant up to which, from `low`, about `count` entries reach. None if there are fewer."""
        nth = "SELECT instant FROM entries WHERE shelf = ? AND instant > ? ORDER BY instant LIMIT 1 OFFSET ?"
        partitions = self._db.execute(_PARTITIONS, self._own).fetchall()
        ends = (self._file.one(nth, partition, low, count) for (partition,) in partitions)
        return min((end for end in ends if end is not None), default=None)

    def sent_between(self, low: int, high: int) -> list[Sent]:
        """In order of series and instant."""
        found = self._db.execute(
            f"""SELECT series, instant, state & {_MISDATED}, shelf, seq, layout, gone IS NULL
            {_SENT} AND instant >= :low AND instant < :high ORDER BY series, instant""",
            self._own | {"low": low, "high": high},
        )
        return list(map(Sent._make, found))
