"""Compares a page with the ledger. Writes nothing."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain, compress, repeat
from operator import itemgetter
from typing import Any, NamedTuple, cast

from headrace.connector.contract import Shape
from headrace.connector.rows import BEGINNING, END, LOCAL_TIME, SERIES, STATED_OFFSET, Rows
from headrace.connector.time_parser import TimeParser
from headrace.ledger.fingerprint import LAYOUTS, SHORT, Layout, fingerprints, short, shortened
from headrace.ledger.pairing import Pairing, Sighting
from headrace.ledger.reader import Page
from headrace.ledger.store.columns import by_series
from headrace.ledger.store.entries import (
    SIGNATURE,
    SUPERSEDED,
    UNPLACED,
    UNVOUCHED,
    Address,
    Entry,
    EntryReader,
    Partition,
)
from headrace.ledger.store.file import LedgerFile
from headrace.ledger.store.packs import Columns
from headrace.timestamps.repeated_hour import CLOCK_SLACK, CONTEXT

SERIES_ID = "\0series id"
FINGERPRINT = "\0fingerprint"
KEY = "\0key"
POSITION = "\0position"
WEIGHT = "\0weight"

_BLANKS = (None, 0, 0.0, "", False)
_Group = tuple[int, int, int | None]
"""A local time, a series and a stated offset."""
_Trace = tuple[int, int, int | None]
"""A local time or an instant, a series and a short fingerprint."""
Match = Callable[[Rows, Sequence[Entry], Layout, str], dict[int, int]]
"""See `LostColumn.match`."""
_PRINT, _LAYOUT = map(Entry._fields.index, ("fingerprint", "layout"))
_CLAIMED = [itemgetter(Entry._fields.index(name)) for name in ("instant", "seq", "layout", "flags")]


class Claims(NamedTuple):
    """By column, entries whose short fingerprints say that their rows are unchanged."""

    instants: Sequence[int]
    seqs: Sequence[int]
    layouts: Sequence[int]
    flags: Sequence[int]


Refute = Callable[[Rows, Claims], Collection[int]]
"""See `ShareCheck.refuted`."""


@dataclass
class Difference:
    rows: Rows
    """The page's rows, with the columns of their entries. The other fields hold indexes into them."""
    new: Sequence[int] = ()
    changed: list[tuple[int, Entry]] = field(default_factory=list)
    outdated: list[tuple[int, Entry]] = field(default_factory=list)
    """The values are as they were sent, but the entry was gone, or has another key, position or layout."""
    same: list[tuple[int, Entry]] = field(default_factory=list)
    """Complete only when the comparison was asked to be."""
    vanished: list[Entry] = field(default_factory=list)
    still_gone: list[Entry] = field(default_factory=list)
    doubtful: list[tuple[int, int]] = field(default_factory=list)
    """Rows, each with its instant, that are neither new nor changed until other rows have been read again."""
    misplaced: list[Entry] = field(default_factory=list)
    """Those of `vanished` and `still_gone` that were sent under a name which is now another id's."""
    orphaned: list[Entry] = field(default_factory=list)
    """The others of such a name, whose rows the source no longer has. They count as purged."""
    moved: list[Entry] = field(default_factory=list)
    """This table's entries whose rows now have another local time, and the same instant."""
    replaced: list[Address] = field(default_factory=list)
    """The entries of rows that stood nowhere, and are corrected. A row that proves to have their values is sent."""
    superseded: list[Address] = field(default_factory=list)
    restored: list[Address] = field(default_factory=list)
    """Other tables' entries whose values consumers will no longer hold, and will hold again."""
    unnamed: Rows | None = None
    """The page's rows whose id has no name, which `rows` leaves out."""
    more_unnamed: int = 0
    is_plain: bool = False
    """Every row is as it was sent, with no flag and no timeQuality, and `same` lists none of them."""

    @property
    def paired(self) -> dict[int, Entry]:
        return dict(self.same + self.outdated + self.changed)

    @property
    def growth(self) -> int:
        """By how much the count of rows has changed."""
        returned = sum(e.gone is not None or e.partition == UNPLACED for _, e in self.changed + self.outdated)
        return len(self.new) + self.more_unnamed + returned - len(self.vanished)


def corrects_in_place(shape: Shape) -> bool:
    """Events come and go within a second, so one that stands where another stood may be a different event."""
    return shape.kind == "timeseries" or shape.unique


class Comparer:
    def __init__(
        self,
        file: LedgerFile,
        shape: Shape,
        layout: int,
        time_parser: TimeParser,
        entries: EntryReader,
        match_without: Match = lambda *_: {},
        refuted: Refute = lambda *_: (),
    ) -> None:
        self._refuted = refuted
        self._match_without = match_without
        self._file = file
        self._shape = shape
        self._layout = layout
        self._time_parser = time_parser
        self._entries = entries

    def compare(
        self,
        page: Page,
        since: tuple[int, int] = (0, 0),
        overtaken: Collection[int] = (),
        complete: bool = False,
        omits_plain: bool = False,
    ) -> Difference:
        """`since` is when the last recheck began, and now. Nothing differs at an `overtaken` local time."""
        rows = self.describe(page.rows)
        if (omits_plain or not complete) and (packed := self._entries.all_packed(page.low, page.high)):
            is_plain = not any(packed[1].states)
            if (is_plain or not complete) and self._equal_columns(rows, *packed):
                return Difference(rows, is_plain=is_plain)
        return self._compare(rows, self._entries.between(page.low, page.high), since, overtaken, complete)

    def _equal_columns(self, rows: Rows, partition: Partition, entries: Columns) -> bool:
        """Whether nothing differs, as far as that shows without making a tuple for each row."""
        if rows.count != len(entries.instants) or set(entries.gone) != {None} or set(entries.layouts) != {self._layout}:
            return False
        if set(rows[STATED_OFFSET]) != {partition.offset if partition.is_stated else None}:
            return False
        if list(rows[SERIES_ID]) != entries.series:
            rows = rows.take(by_series(rows[LOCAL_TIME], rows[SERIES_ID]))
            entries = entries.take(by_series(entries.instants, entries.series))
        times = [instant + partition.offset for instant in entries.instants]
        known = times, entries.series, entries.keys, entries.positions, entries.weights
        if known != tuple(list(rows[name]) for name in (LOCAL_TIME, SERIES_ID, KEY, POSITION, WEIGHT)):
            return False
        if list(rows[FINGERPRINT]) == entries.fingerprints:
            return True
        claims = Claims(entries.instants, entries.seqs, entries.layouts, entries.states)
        return list(shortened(rows[FINGERPRINT])) == entries.fingerprints and not self._refuted(rows, claims)

    def compare_some(self, rows: Rows, since: tuple[int, int]) -> Difference:
        """For rows that come singly. Nothing has vanished, and only a key shows a change."""
        rows = self.describe(rows)
        found = self._compare(rows, self._entries.at(rows[LOCAL_TIME], rows[SERIES_ID]), since, (), complete=False)
        keyed = [(row, entry) for row, entry in found.changed if entry.key is not None and entry.key == rows[KEY][row]]
        new = sorted({*found.new, *(row for row, _ in found.changed)}.difference(row for row, _ in keyed))
        return Difference(rows, new, keyed, found.outdated)

    def compare_at(self, rows: Rows, since: tuple[int, int] = (0, 0)) -> Difference:
        """Completely, with the entries of just their local times and series."""
        rows = self.describe(rows)
        return self._compare(rows, self._entries.at(rows[LOCAL_TIME], rows[SERIES_ID]), since, (), complete=True)

    def dated_when_read(self, rows: Rows, now: int) -> Rows:
        """For a table without a timestamp: each row keeps the time at which it was first read as it is now."""
        sent: defaultdict[tuple[int, int], deque[int]] = defaultdict(deque)
        for entry in map(Entry._make, self._entries.between(BEGINNING, END)):
            sent[entry.series, entry.fingerprint].append(entry.local_time)
        described = self.describe(rows)
        facts = zip(described[SERIES_ID], described[FINGERPRINT], strict=True)
        return rows.plus({LOCAL_TIME: [sent[fact].popleft() if sent.get(fact) else now for fact in facts]}).by_time()

    def _compare(
        self,
        rows: Rows,
        entries: list[tuple[Any, ...]],
        since: tuple[int, int],
        overtaken: Collection[int],
        complete: bool,
    ) -> Difference:
        difference = Difference(rows)
        if not entries and not overtaken:
            difference.new = range(rows.count)
            return difference
        entries = self.lengthened(rows, entries)
        facts = (rows[LOCAL_TIME], rows[SERIES_ID], rows[STATED_OFFSET], rows[FINGERPRINT], rows[KEY])
        signatures = list(zip(*facts, repeat(self._layout), rows[POSITION], rows[WEIGHT], repeat(None), strict=False))
        if complete:
            differing = {found[:3] for found in signatures + entries}
        else:
            known = Counter(map(itemgetter(SIGNATURE), entries))
            differing = {signature[:3] for signature, _ in Counter(signatures).items() ^ known.items()}
        if differing:
            self._pair(difference, differing, signatures, entries, since, overtaken)
        return difference

    def lengthened(
        self, rows: Rows, entries: list[tuple[Any, ...]], instants: Mapping[int, Iterable[int]] | None = None
    ) -> list[tuple[Any, ...]]:
        """The entries, of which those with short fingerprints get the whole ones of described rows that equal them.

        An entry's row has its local time. With `instants`, it is one of those rows, and may have the entry's instant.
        """
        by_layout: defaultdict[int, list[int]] = defaultdict(list)
        for at in compress(range(len(entries)), map(SHORT.__contains__, map(itemgetter(_PRINT), entries))):
            by_layout[entries[at][_LAYOUT]].append(at)
        if not (by_layout and rows.count):
            return entries
        older = (Entry._make(entries[at]) for layout, own in by_layout.items() if layout != self._layout for at in own)
        prints, found = self.fingerprints(rows, older), list(entries)
        facts = itemgetter(
            *map(Entry._fields.index, ("instant" if instants else "local_time", "series", "fingerprint"))
        )
        for layout, places in by_layout.items():
            whole = prints[layout]
            row_of, lookalikes = _by_short_fingerprint(rows, whole, instants)
            places = [at for at in places if facts(entries[at]) in row_of]
            indexes = [row_of[facts(entries[at])] for at in places]
            if lookalikes:
                more = [(at, row) for at in places for row in lookalikes.get(facts(entries[at]), {}).values()]
                places, indexes = places + [at for at, _ in more], indexes + [row for _, row in more]
            own = list(map(entries.__getitem__, places))
            refuted = self._refuted(rows.take(indexes), Claims._make(list(map(pick, own)) for pick in _CLAIMED))
            met = set[int]()
            for pair, (at, row, entry) in enumerate(zip(places, indexes, own, strict=True)):
                # Where no share tells lookalikes apart, each still gets an entry.
                if pair not in refuted and (found[at] is entry or row not in met):
                    found[at] = (*entry[:_PRINT], whole[row], *entry[_PRINT + 1 :])
                    met.add(row)
        return found

    def describe(self, rows: Rows) -> Rows:
        """Adds the columns of their entries to rows that have their series."""
        shape, nothing = self._shape, [None] * rows.count
        # 32 bits are plenty to tell apart the keys of one local time and series.
        keys = [key >> 32 for key in fingerprints(rows, shape.key_columns)] if shape.key_columns else nothing
        return rows.plus(
            {
                SERIES_ID: self._file.series_ids(rows[SERIES]) if shape.series_columns else [0] * rows.count,
                FINGERPRINT: fingerprints(rows, self._file.definition(LAYOUTS, self._layout).columns),
                KEY: keys,
                POSITION: self._positions(rows) or nothing,
                WEIGHT: [_storable(n) for n in rows[shape.count_column]] if shape.count_column else nothing,
            }
        )

    def _positions(self, rows: Rows) -> list[Any] | None:
        """Insertion order is evidence only near a repeated hour, so it is stored only there."""
        if not rows.count or self._shape.order_column is None:
            return None
        local_times, order = rows[LOCAL_TIME], rows[self._shape.order_column]
        positions = None
        for shift in self._time_parser.zone.shifts(local_times[0] - CONTEXT, local_times[-1] + CONTEXT):
            if shift.repeated:
                positions = positions or [None] * rows.count
                for index in rows.indexes_between(shift.start - CONTEXT, shift.end + CONTEXT):
                    positions[index] = _storable(order[index])
        return positions

    def _pair(
        self,
        difference: Difference,
        differing: set[_Group],
        signatures: list[tuple[Any, ...]],
        entries: list[tuple[Any, ...]],
        since: tuple[int, int],
        overtaken: Collection[int],
    ) -> None:
        known: defaultdict[_Group, list[Entry]] = defaultdict(list)
        for found in entries:
            if found[:3] in differing:
                known[found[:3]].append(Entry._make(found))
        by_layout = self.fingerprints(difference.rows, chain.from_iterable(known.values()))
        seen: defaultdict[_Group, list[Sighting]] = defaultdict(list)
        new = []
        for index, signature in enumerate(signatures):
            group = signature[:3]
            if group in known:
                own = {layout: column[index] for layout, column in by_layout.items()}
                seen[group].append(Sighting(index, own, signature[4], signature[6]))
            elif group in differing and group[0] not in overtaken:
                new.append(index)
        order = difference.rows[self._shape.order_column] if self._shape.messages and self._shape.order_column else ()
        for group, candidates in known.items():
            pairing = self._pairing(group, seen[group], candidates, since, order)
            difference.still_gone += pairing.gone
            if group[0] in overtaken:
                difference.same += [(row.row, entry) for row, entry in pairing.pairs if row.equals(entry)]
                continue
            for row, entry in pairing.pairs:
                current = entry[SIGNATURE] == signatures[row.row]
                is_held = row.equals(entry) and not (entry.gone is not None and entry.flags & (SUPERSEDED | UNVOUCHED))
                kind = difference.same if current else difference.outdated if is_held else difference.changed
                kind.append((row.row, entry))
            new += [row.row for row in pairing.rows]
            difference.vanished += pairing.present
        difference.new = sorted(new)

    def fingerprints(self, rows: Rows, entries: Iterable[Entry]) -> dict[int, Sequence[int | None]]:
        """Of described rows, by the layout of each entry. None where a row has lost a column and may have changed."""
        known: defaultdict[int, list[Entry]] = defaultdict(list)
        for entry in entries:
            known[entry.layout].append(entry)
        by_layout: dict[int, Sequence[int | None]] = {self._layout: rows[FINGERPRINT]}
        for layout in known.keys() - {self._layout}:
            by_layout[layout] = self._under(self._file.definition(LAYOUTS, layout), rows, known[layout])
        return by_layout

    def _under(self, layout: Layout, rows: Rows, entries: Sequence[Entry]) -> Sequence[int | None]:
        names = layout.columns
        if not (lost := set(names) - rows.columns.keys()):
            return fingerprints(rows, names)
        # A column is mostly dropped because it was never used. A match proves that the others are unchanged.
        known = {entry.fingerprint for entry in entries}
        brief = {(entry.local_time, entry.series, entry.fingerprint) for entry in entries if entry.fingerprint in SHORT}
        tries = [fingerprints(rows.plus(dict.fromkeys(lost, (blank,) * rows.count)), names) for blank in _BLANKS]
        found = [
            next((each for each in own if each in known or (brief and (time, series, short(each)) in brief)), None)
            for time, series, *own in zip(rows[LOCAL_TIME], rows[SERIES_ID], *tries, strict=True)
        ]
        matched = self._match_without(rows, entries, layout, *lost) if len(lost) == 1 and None in found else {}
        return [matched.get(row, own) for row, own in enumerate(found)]

    def _pairing(
        self, group: _Group, rows: list[Sighting], entries: list[Entry], since: tuple[int, int], order: Sequence[Any]
    ) -> Pairing:
        local_time, _, stated_offset = group
        pairing = Pairing(rows, entries)
        if not rows:
            return pairing
        shift = self._time_parser.zone.shift_at(local_time) if stated_offset is None else None
        if not shift or not shift.repeated:
            is_in_order = order and order[rows[0].row] is not None
            return pairing.in_order() if is_in_order else pairing.ordinarily(corrects_in_place(self._shape))
        looked, now = (moment - self._time_parser.zone.lead for moment in since)
        second, over = local_time - shift.after, shift.end - shift.after

        def last_write(entry: Entry) -> int:
            """Events repeat a local time only by chance. A time series repeats them all, and its writer may lag."""
            if self._shape.kind == "event":
                return second + CLOCK_SLACK
            return over + (CLOCK_SLACK if entry.undecided else CONTEXT)

        due = entries if second <= now + CLOCK_SLACK else []
        overwritten = {e for e in due if e.offset == shift.before and looked <= last_write(e)}
        pairing.in_repeated_hour(overwritten)
        return (
            pairing if overwritten else pairing.after_repeated_hour(corrects_in_place(self._shape), self._shape.unique)
        )


def _by_short_fingerprint(
    rows: Rows, whole: Sequence[int | None], instants: Mapping[int, Iterable[int]] | None
) -> tuple[dict[_Trace, int], dict[_Trace, dict[int | None, int]]]:
    """A row for each trace, and by whole fingerprint its *lookalikes*: tied rows with other values and that trace."""
    series = rows[SERIES_ID]
    brief = [each and short(each) for each in whole] if None in whole else shortened(cast(list[int], whole))
    if instants:
        traces = [((at, series[row], brief[row]), row) for row, own in instants.items() for at in own]
    else:
        traces = list(zip(zip(rows[LOCAL_TIME], series, brief, strict=True), range(rows.count), strict=True))
    row_of, lookalikes = dict(traces), defaultdict[_Trace, dict[int | None, int]](dict)
    for trace, row in traces if len(row_of) < len(traces) else ():
        if whole[row] != whole[row_of[trace]]:
            lookalikes[trace][whole[row]] = row
    return row_of, lookalikes


def _storable(position: Any) -> Any:
    """SQLite takes no Decimal, no NaN and no integer beyond 64 bits."""
    if not isinstance(position, int | float | Decimal):
        return position
    if not Decimal(position).is_finite():
        return None
    return int(position) if abs(int(position)) < 2**63 and position == int(position) else float(position)
