"""The entries of one table under one set of time settings.

They lie in a partition for each UTC offset, so that a range of local times and a range of instants are both seeks.
Each method looks at the loose entries and at the `packs`.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress, repeat
from operator import add, and_, attrgetter, itemgetter
from typing import Any, NamedTuple

from headrace.connector.rows import BEGINNING, END, extremes
from headrace.ledger.fingerprint import shortened
from headrace.ledger.store import packs
from headrace.ledger.store.columns import stored
from headrace.ledger.store.digests import drop_digests, drop_digests_at, drop_table_digests
from headrace.ledger.store.file import LedgerFile
from headrace.ledger.store.packs import ANY, SOME_GONE, SOME_STANDING, Columns, Found
from headrace.timestamps.ranges import Range

CERTAIN, AMBIGUOUS, NONEXISTENT = 0, 1, 2
"""An entry's state, which is the low bits of the column `state`. The others are its flags."""
STATE_BITS = 3
MISDATED = 4
"""It is about to be retracted, for new time settings."""
SUPERSEDED = 8
"""Consumers do not hold this row's values: another table has corrected the reading, or it was retracted by hand."""
CUT = 16
"""A purge has changed this aggregate, and consumers hold it as it was before."""
NOT_HELD = SUPERSEDED | CUT
SUSPECT, PURGED, DELETED, VOID = 32, 64, 128, 256
"""The fate of a row that is gone: being examined, kept by consumers, deleted, or to be retracted."""
FATE = SUSPECT | PURGED | DELETED | VOID
UNHEARD = 512
"""Its row was read from history, and the stream of messages may yet bring it."""
UNVOUCHED = 1024
"""Its row went while another box had the ledger, which may have retracted it. It is sent if it comes back."""

UNPLACED = 0
"""The partition of an entry that has yet to be written."""
WHERE_ENTRY = "WHERE shelf = ? AND instant = ? AND series = ? AND seq = ?"
HAS_ENTRIES = """(EXISTS (SELECT * FROM entries WHERE shelf = shelves.id)
    OR EXISTS (SELECT * FROM packs WHERE shelf = shelves.id))"""
FACTS = f"""fingerprint, key, layout, position, weight, gone,
    state & {STATE_BITS}, shelf, instant, seq, state & ~{STATE_BITS}, arrived"""
"""The fields of an `Entry` from its fingerprint on."""
_ADDED = "shelf, instant, series, seq, fingerprint, key, layout, position, weight, state, arrived"
_AS_THEY_ARE = ("instant", "series", "seq", "fingerprint", "key", "layout", "position", "weight", "gone", "arrived")
_STORED_AS_THEY_ARE = attrgetter(*_AS_THEY_ARE)
_IN_SPAN = "shelf = :partition AND instant >= :low - :offset AND instant < :high - :offset"
_ROWS_AN_INSERT = 250
FIRST_BLOCK, LARGEST_BLOCK = 1000, 50_000

Address = packs.Address


class Entry(NamedTuple):
    local_time: int
    series: int
    stated_offset: int | None
    fingerprint: int
    key: int | None
    layout: int
    position: Any
    weight: int | None
    """How many rows went into an aggregate."""
    gone: int | None
    state: int
    partition: int
    instant: int
    seq: int
    flags: int
    arrived: int | None
    """When its row came, unless that is its instant: for one that came after a newer row, or is dated ahead."""

    @property
    def address(self) -> Address:
        return self.partition, self.instant, self.series, self.seq

    @property
    def offset(self) -> int:
        return self.local_time - self.instant

    @property
    def arrival(self) -> int:
        return self.instant if self.arrived is None else self.arrived

    @property
    def waiting(self) -> bool:
        return self.seq < 0

    @property
    def undecided(self) -> bool:
        """Whether it may belong to either occurrence of a repeated hour."""
        return self.waiting or self.state == AMBIGUOUS


SIGNATURE = slice(9)
"""The fields of an entry that an unchanged row reproduces."""
_IDENTITY = itemgetter(*map(Entry._fields.index, ("partition", "instant", "series", "seq")))


class Partition(NamedTuple):
    id: int
    table: int
    time_settings: int
    offset: int
    is_stated: bool

    def instants(self, low: int, high: int) -> tuple[int, int, int]:
        """Its id, and the instants of a range of local times."""
        return self.id, low - self.offset, high - self.offset

    def entries(self, packed: Columns) -> list[tuple[Any, ...]]:
        """As the plain tuples of `Entry`."""
        instants, series, seqs, prints, keys, layouts, positions, weights, states, gone, arrived = packed
        times = map(add, instants, repeat(self.offset)) if self.offset else instants
        stated = repeat(self.offset if self.is_stated else None)
        state, flags = (
            map(and_, states, repeat(bits)) if any(states) else states for bits in (STATE_BITS, ~STATE_BITS)
        )
        facts = prints, keys, layouts, positions, weights, gone, state, repeat(self.id), instants, seqs, flags, arrived
        return list(zip(times, series, stated, *facts, strict=False))


class Extent(NamedTuple):
    """Of some entries of one series."""

    first: int
    last: int
    first_arrival: int
    last_arrival: int

    def joined(self, other: "Extent") -> "Extent":
        return Extent(
            min(self.first, other.first),
            max(self.last, other.last),
            min(self.first_arrival, other.first_arrival),
            max(self.last_arrival, other.last_arrival),
        )


class EntryReader:
    """Finds entries by local time, in partitions that share their time settings."""

    def __init__(self, file: LedgerFile, partitions: Iterable[Partition]) -> None:
        self._file = file
        self._db = file.db
        self._packs = file.packs
        self.partitions = list(partitions)

    def between(self, low: int, high: int) -> list[tuple[Any, ...]]:
        """The entries with local times in [low, high), as the plain tuples of `Entry`."""
        return _merged(self._select(_IN_SPAN, low=low, high=high), self._packed(low, high))

    def all_packed(self, low: int, high: int) -> tuple[Partition, Columns] | None:
        """As `between`, but by column. None unless there are some, and all are packed in one partition."""
        found = [
            (each, own) for each in self.partitions if (own := list(self._packs.columns(*each.instants(low, high))))
        ]
        if len(found) != 1 or self._each(f"SELECT 1 FROM entries WHERE {_IN_SPAN} LIMIT 1", {"low": low, "high": high}):
            return None
        partition, parts = found[0]
        return partition, Columns._make(list(chain(*column)) for column in zip(*parts, strict=True))

    def gone_or_flagged(self, low: int, high: int, flags: int) -> list[tuple[Any, ...]]:
        """As `between`, of the sent rows that are gone or have one of these flags."""
        loose = self._select(f"{_IN_SPAN} AND seq >= 0 AND (gone IS NOT NULL OR state & {flags})", low=low, high=high)

        def is_chosen(state: int, gone: int | None) -> bool:
            return gone is not None or bool(state & flags)

        found = self._where((low, high), f"{SOME_GONE} OR flags & {flags}", is_chosen)
        by_id = {each.id: each for each in self.partitions}
        packed = (by_id[pack.partition].entries(self._packs.read(pack).take(rows)) for pack, rows in found)
        return _merged(loose, chain.from_iterable(packed))

    def at(self, local_times: Sequence[int], series: Sequence[int]) -> list[tuple[Any, ...]]:
        """As `between`, for just these pairs of a local time and a series."""
        wanted = set(zip(local_times, series, strict=True))
        among = """shelf = :partition AND instant IN (SELECT value - :offset FROM json_each(:times))
            AND +series IN (SELECT value FROM json_each(:series))"""
        found = self._select(among, times=json.dumps(list(set(local_times))), series=json.dumps(list(set(series))))
        return [entry for entry in _merged(found, self._packed_at(local_times, series)) if entry[:2] in wanted]

    def _packed(self, low: int, high: int) -> Iterator[tuple[Any, ...]]:
        parts = ((each, self._packs.columns(*each.instants(low, high))) for each in self.partitions)
        return chain.from_iterable(each.entries(columns) for each, own in parts for columns in own)

    def _where(self, span: Range, condition: str, test: Callable[[int, int | None], object]) -> Found:
        """The packed entries in a span whose state and `gone` pass a test."""
        for each in self.partitions:
            yield from self._packs.where(*each.instants(*span), condition, lambda own: map(test, own.states, own.gone))

    def _packed_at(self, local_times: Sequence[int], series: Sequence[int]) -> Iterator[tuple[Any, ...]]:
        times, among = set(local_times), set(series)
        for each in self.partitions:
            for pack, rows in self._packs.at(each.id, (time - each.offset for time in times), among):
                yield from each.entries(self._packs.read(pack).take(rows))

    def _select(self, condition: str, **arguments: object) -> list[tuple[Any, ...]]:
        return self._each(
            f"SELECT instant + :offset, series, :stated, {FACTS} FROM entries WHERE {condition}", arguments
        )

    def _each(self, statement: str, arguments: dict[str, object]) -> list[tuple[Any, ...]]:
        found = []
        for each in self.partitions:
            own = {"offset": each.offset, "stated": each.offset if each.is_stated else None, "partition": each.id}
            found += self._db.execute(statement, arguments | own).fetchall()
        return found

    def reach(self, low: int, high: int, count: int) -> int:
        """How far down from `high` about `count` entries reach, but not beyond `low`."""
        nth = f"SELECT instant + :offset FROM entries WHERE {_IN_SPAN} ORDER BY instant DESC LIMIT 1 OFFSET :count"
        times = [time for (time,) in self._each(nth, {"low": low, "high": high, "count": count})]
        for each in self.partitions:
            if (instant := self._packs.nth(*each.instants(low, high), count, newest_first=True)) is not None:
                times.append(instant + each.offset)
        return max([low, *times])

    def reach_up(self, low: int, count: int) -> int:
        """How far up from `low` about `count` entries reach. END if there are no more."""
        nth = f"SELECT instant + :offset FROM entries WHERE {_IN_SPAN} ORDER BY instant LIMIT 1 OFFSET :count"
        times = [time for (time,) in self._each(nth, {"low": low, "high": END, "count": count})]
        for each in self.partitions:
            if (instant := self._packs.nth(*each.instants(low, END), count)) is not None:
                times.append(instant + each.offset)
        return min([END, *(time + 1 for time in times)])

    def blocks(self, low: int, high: int) -> Iterator[Range]:
        """Spans that cover [low, high), newest first. They begin small, for work that may end soon."""
        count = FIRST_BLOCK
        while high > low:
            start = self.reach(low, high, count)
            yield start, high
            high, count = start, min(4 * count, LARGEST_BLOCK)


class Packing(NamedTuple):
    """Which new entries are packed at once."""

    settled_before: Callable[[], int]
    has_shares: Callable[[int, int], bool]
    """Whether the rows from one instant to another get shares that let their fingerprints be shortened."""


class Entries(EntryReader):
    def __init__(self, file: LedgerFile, table: int, time_settings: int, packing: Packing | None = None) -> None:
        found = file.db.execute("SELECT * FROM shelves WHERE part = ? AND dating = ?", (table, time_settings))
        super().__init__(file, map(Partition._make, found))
        self._packing = packing
        self._table = table
        self._time_settings = time_settings
        self._ids = {(each.offset, bool(each.is_stated)): each.id for each in self.partitions}

    def partition(self, offset: int, is_stated: bool) -> int:
        if (offset, is_stated) not in self._ids:
            facts = self._table, self._time_settings, offset, is_stated
            self._ids[offset, is_stated] = self._file.insert("INSERT INTO shelves VALUES (NULL, ?, ?, ?, ?)", *facts)
            self.partitions.append(Partition(self._ids[offset, is_stated], *facts))
        return self._ids[offset, is_stated]

    @property
    def stated_offsets(self) -> list[int]:
        return [each.offset for each in self.partitions if each.is_stated]

    def add(self, columns: Sequence[Sequence[Any] | int | None]) -> None:
        """Takes an address, fingerprint, key, layout, position, weight, state and arrival, as columns or constants."""
        partitions, instants = columns[:2]
        if isinstance(instants, Sequence) and instants:
            for partition in {partitions} if isinstance(partitions, int) else set(partitions or ()):
                drop_digests(self._db, partition, *extremes(instants))
        if self._pack(columns):
            return
        # Binding is most of the cost, so constants are written out and many rows share a statement.
        literals = [_literal(column) if place != 1 else "?" for place, column in enumerate(columns)]
        bound: list[Any] = [column for column, literal in zip(columns, literals, strict=True) if literal == "?"]
        cells = list(chain.from_iterable(zip(*bound, strict=True)))
        row, width = f"({', '.join(literals)})", len(bound)
        whole = len(cells) - len(cells) % (_ROWS_AN_INSERT * width)
        for rows, start, stop in (_ROWS_AN_INSERT, 0, whole), (1, whole, len(cells)):
            if start < stop:
                lots = (cells[first : first + rows * width] for first in range(start, stop, rows * width))
                self._db.executemany(f"INSERT INTO entries ({_ADDED}) VALUES {', '.join(repeat(row, rows))}", lots)

    def _pack(self, columns: Sequence[Any]) -> bool:
        """Packs new entries, if they are many and settled, and lie among no others that are packed."""
        partitions, instants = columns[:2]
        count = len(instants)
        if not self._packing or count < packs.FEWEST_PACKED or instants[-1] >= self._packing.settled_before():
            return False
        partition = partitions if isinstance(partitions, int) else stored(partitions)
        *facts, arrived = ([own] * count if own is None or isinstance(own, int) else own for own in columns[1:])
        entries = Columns._make((*facts, [None] * count, arrived))
        has_waiting = any(entries.seqs) and min(entries.seqs) < 0
        if not isinstance(partition, int) or has_waiting or sorted(instants) != list(instants):
            return False
        if not (_are_integers(entries.positions) and _are_integers(entries.weights)):
            return False
        if next(self._packs.between(partition, instants[0], instants[-1] + 1), None):
            return False
        if has_shares := self._packing.has_shares(instants[0], instants[-1]):
            entries = entries._replace(fingerprints=shortened(entries.fingerprints))
        self._packs.add(partition, entries, is_new=not has_shares)
        return True

    def put(self, entries: Iterable[Entry]) -> None:
        """Writes whole entries, each in the partition of its offset, in place of any at its address."""
        rows = [
            (self.partition(e.offset, e.stated_offset is not None), e.state | e.flags, *_STORED_AS_THEY_ARE(e))
            for e in entries
        ]
        drop_digests_at(self._db, ((row[0], row[2]) for row in rows))
        self._packs.remove(self._packs.addressed((row[0], row[2], row[3], row[4]) for row in rows))
        marks = ", ".join("?" * (len(_AS_THEY_ARE) + 2))
        self._db.executemany(f"REPLACE INTO entries (shelf, state, {', '.join(_AS_THEY_ARE)}) VALUES ({marks})", rows)

    def note_arrivals(self, rows: Iterable[tuple[int, int]], arrived: int) -> None:
        """Takes the local time and series of rows whose entries may lack that they came out of turn."""
        if wanted := list(rows):
            times, series = zip(*wanted, strict=True)
            lacking = [entry.address for entry in map(Entry._make, self.at(times, series)) if entry.arrived is None]
            self._update(lacking, f"arrived = {arrived}", arrived=lambda _: arrived)

    def mark_superseded_as_gone(self, day: int) -> None:
        update = f"UPDATE entries SET gone = :day WHERE shelf = :partition AND state & {SUPERSEDED} AND gone IS NULL"
        self._each(update, {"day": day})
        found = self._where((BEGINNING, END), f"flags & {SUPERSEDED}", lambda state, _: state & SUPERSEDED)
        self._packs.change(found, gone=lambda gone: day if gone is None else gone)
        drop_table_digests(self._db, self._table)

    def has_standing(self, count: int) -> bool:
        """Whether at least so many rows stand."""
        found = """SELECT count(*) FROM (
            SELECT 1 FROM entries WHERE shelf = :partition AND gone IS NULL ORDER BY instant DESC LIMIT :n)"""
        packed = sum(self._packs.count(each.id, BEGINNING, END, only_standing=True) for each in self.partitions)
        return bool(packed >= count or packed + sum(rows for (rows,) in self._each(found, {"n": count})) >= count)

    def oldest_standing(self) -> int:
        """Its instant, or END if no row stands."""
        found = "SELECT instant FROM entries WHERE shelf = :partition AND gone IS NULL ORDER BY instant LIMIT 1"
        packed = (self._packs.oldest_standing(each.id) for each in self.partitions)
        return min([END, *packed, *(int(instant) for (instant,) in self._each(found, {}))])

    def mark_gone(self, entries: Iterable[Entry], day: int) -> None:
        self._update((entry.address for entry in entries), f"gone = {day}", gone=lambda _: day)

    def flag(self, addresses: Iterable[Address], on: int = 0, off: int = 0) -> None:
        """The entries may be another table's."""
        self._update(addresses, f"state = state & ~{off} | {on}", states=lambda state: state & ~off | on)

    def outdate(self, addresses: Iterable[Address]) -> None:
        """Their rows are then sent by whichever read next finds them, in whichever table."""
        self._update(addresses, "fingerprint = 0", fingerprints=lambda _: 0)

    def _update(self, addresses: Iterable[Address], assignment: str, **changes: Callable[[Any], Any]) -> None:
        """Takes one change twice: for loose entries, and for packed ones."""
        if own := list(addresses):
            drop_digests_at(self._db, own)
            if self._db.executemany(f"UPDATE entries SET {assignment} {WHERE_ENTRY}", own).rowcount < len(own):
                self._packs.change(self._packs.addressed(own), **changes)

    def remove(self, addresses: Sequence[Address]) -> None:
        drop_digests_at(self._db, addresses)
        if self._db.executemany(f"DELETE FROM entries {WHERE_ENTRY}", addresses).rowcount < len(addresses):
            self._packs.remove(self._packs.addressed(addresses))
        self._db.executemany(f"DELETE FROM held {WHERE_ENTRY}", (found for found in addresses if found[3] < 0))

    def remove_between(self, low: int, high: int, but_newest: bool) -> bool:
        """Removes the sent entries of some local times, or all but each series' newest. Returns whether any went."""
        old, every = f"FROM entries WHERE {_IN_SPAN} AND seq >= 0", self._where((low, high), ANY, lambda *_: True)
        if but_newest:
            self._packs.loosen(every)
        before = self._db.total_changes
        if not but_newest:
            self._packs.remove(every)
        newest = f"SELECT series || ' ' || max(instant) {old} GROUP BY series"
        condition = f" AND series || ' ' || instant NOT IN ({newest})" if but_newest else ""
        self._each(f"DELETE {old}{condition}", {"low": low, "high": high})
        if any_went := self._db.total_changes > before:
            drop_table_digests(self._db, self._table, low, high - 1)
        return any_went

    def change_fate(self, span: Range, old: int, new: int) -> None:
        """For the sent rows in a span that are gone. A fate of 0 is one that is not known."""
        before = self._db.total_changes
        self._each(
            f"""UPDATE entries SET state = state & ~{FATE} | {new}
            WHERE {_IN_SPAN} AND gone IS NOT NULL AND seq >= 0 AND state & {FATE} = {old}""",
            {"low": span[0], "high": span[1]},
        )
        condition = f"flags & {old}" if old else SOME_GONE
        found = self._where(span, condition, lambda state, gone: gone is not None and state & FATE == old)
        self._packs.change(found, states=lambda state: state & ~FATE | new)
        if self._db.total_changes > before:
            drop_table_digests(self._db, self._table, span[0], span[1] - 1)

    def count(self, span: Range, fate: int) -> int:
        packed = self._where(span, f"flags & {fate}", lambda state, _: state & fate)
        return self._count(span, f"state & {fate}", packed)

    def count_unexplained(self, span: Range) -> int:
        """The sent rows in a span that are gone, and have no fate yet."""
        packed = self._where(span, SOME_GONE, lambda state, gone: gone is not None and state & FATE in (0, SUSPECT))
        return self._count(span, f"gone IS NOT NULL AND seq >= 0 AND state & {FATE} IN (0, {SUSPECT})", packed)

    def _count(self, span: Range, condition: str, packed: Found) -> int:
        counts = f"SELECT count(*) FROM entries WHERE {_IN_SPAN} AND {condition}"
        loose: int = sum(count for (count,) in self._each(counts, {"low": span[0], "high": span[1]}))
        return loose + sum(len(rows) for _, rows in packed)

    def extents(self, span: Range, fate: int | None) -> list[tuple[int, Extent]]:
        """By series and partition, of the sent rows with a fate or, for None, of those that stand."""
        which, some = ("gone IS NULL", SOME_STANDING) if fate is None else (f"state & {fate}", f"flags & {fate}")
        loose = f"""SELECT series, min(instant), max(instant),
                min(ifnull(arrived, instant)), max(ifnull(arrived, instant))
            FROM entries WHERE shelf = ? AND instant >= ? AND instant < ? AND seq >= 0 AND {which} GROUP BY series"""
        found: list[tuple[int, Extent]] = []
        for instants in (each.instants(*span) for each in self.partitions):
            own = {series: Extent(*extent) for series, *extent in self._db.execute(loose, instants)}
            for series, extent in _extents(self._packs.columns(*instants, some), fate):
                own[series] = extent.joined(own[series]) if series in own else extent
            found += own.items()
        return found

    def any_between(self, first: int, end: int) -> bool:
        """Takes instants."""
        found = "SELECT 1 FROM entries WHERE shelf = :partition AND instant >= :first AND instant < :end LIMIT 1"
        packed = (self._packs.nth(each.id, first, end) is not None for each in self.partitions)
        return bool(self._each(found, {"first": first, "end": end})) or any(packed)

    def late_with_keys(self, since: int) -> list[Entry]:
        """The listed late rows that have been noticed since a time, have a key, and still stand."""
        listed = "SELECT instant, series, seq FROM marks WHERE part = ? AND mark = 'late' AND noticed >= ?"
        late = set(self._db.execute(listed, (self._table, since)))
        times = [(instant + each.offset, series) for instant, series, _ in late for each in self.partitions]
        found = map(Entry._make, self.at(*zip(*times, strict=True)) if times else ())
        return [e for e in found if e.key is not None and e.gone is None and e.address[1:] in late]


def _merged(loose: list[tuple[Any, ...]], packed: Iterable[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """The entries of one instant and series come in order of seq."""
    others = list(packed)
    return sorted(loose + others, key=_IDENTITY) if loose and others else loose or others


def _extents(packed: Iterable[Columns], fate: int | None) -> Iterator[tuple[int, Extent]]:
    """Takes them oldest first. A series may come twice."""
    firsts, lasts, out_of_turn = dict[int, int](), dict[int, int](), dict[int, Extent]()
    for own in packed:
        chosen = [gone is None for gone in own.gone] if fate is None else [bool(state & fate) for state in own.states]
        for row in [row for row, arrived in enumerate(own.arrived) if arrived is not None and chosen[row]]:
            series, instant, arrived = own.series[row], own.instants[row], own.arrived[row] or 0
            extent, chosen[row] = Extent(instant, instant, arrived, arrived), False
            out_of_turn[series] = extent.joined(out_of_turn.get(series, extent))
        in_turn = list(compress(zip(own.series, own.instants, strict=True), chosen))
        lasts.update(in_turn)
        if len(lasts) > len(firsts):
            firsts = dict(reversed(in_turn)) | firsts
    yield from ((series, Extent(first, lasts[series], first, lasts[series])) for series, first in firsts.items())
    yield from out_of_turn.items()


def _are_integers(column: Sequence[Any]) -> bool:
    return column.count(None) == len(column) or set(map(type, column)) <= {int, type(None)}


def _literal(column: Sequence[Any] | int | None) -> str:
    if column is None or isinstance(column, int):
        return "NULL" if column is None else str(column)
    if column and column[0] in (None, 0) and column.count(column[0]) == len(column):
        return "NULL" if column[0] is None else "0"
    return "?"
