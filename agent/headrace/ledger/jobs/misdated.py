"""Puts right what was sent under earlier time settings: a wrong zone, format or column.

Other settings mean one of two things. Either the timestamps were converted, as when a column gets another type, and
every instant is as it was. Or they are as they were, and are now read differently. Whichever lets more rows meet their
entries is taken to be so.

In the second case each table is read under the old settings, to learn which entries still have a row and whether the
row's instant has changed. The misdated ones are retracted and leave the ledger, so a full scan sends them as new.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from headrace.batches.records import folder_of
from headrace.connector.contract import Shape
from headrace.connector.rows import BEGINNING, END, LOCAL_TIME, STATED_OFFSET, whole_second
from headrace.connector.time_parser import TIME_SETTINGS, SetAside, TimeParser
from headrace.ledger import retraction
from headrace.ledger.batcher import Batcher
from headrace.ledger.diff import POSITION, SERIES_ID, Comparer, Difference, Refute
from headrace.ledger.fingerprint import agree
from headrace.ledger.reader import Page, Read, ReadPlan
from headrace.ledger.retraction import Readings, names_to_void, retract_runs, runs
from headrace.ledger.series import with_series
from headrace.ledger.source import Step, Steps
from headrace.ledger.store.entries import (
    AMBIGUOUS,
    CERTAIN,
    DELETED,
    MISDATED,
    SUSPECT,
    Address,
    Entry,
    EntryReader,
    Partition,
)
from headrace.ledger.store.path_set import PathSet
from headrace.ledger.store.state import Stranded
from headrace.ledger.store.tables import StoredTable, stored_tables
from headrace.ledger.table import TableLedger
from headrace.timestamps.units import DAY
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL

_ROW = "\0row"


def look_for_old_values(new: Sequence[TableLedger]) -> None:
    """Takes tables that the ledger has not seen before. Their rows may have been sent under other time settings."""
    stored = stored_tables(new[0].source.file) if new else []
    for ledger in new:
        if _old_partitions(ledger, ledger.path_set) or _forerunners(ledger, stored):
            ledger.state.mapping.begin_retraction()


def retract_misdated(ledgers: Sequence[TableLedger]) -> Steps[None]:
    """Takes the tables of one path set."""
    file, changed = ledgers[0].source.file, [ledger for ledger in ledgers if ledger.has_new_time_settings]
    with file.transaction():
        for ledger in changed:
            ledger.state.mapping.begin_retraction()
            ledger.state.scan.load_again()
            ledger.unnamed.drop(unseen_since=END)  # they are filed by their old local times
    stored = stored_tables(file)
    abandoned: defaultdict[int, list[tuple[TableLedger, StoredTable]]] = defaultdict(list)
    for ledger in changed:
        ledger.refresh_names()
        for table in _forerunners(ledger, stored):
            abandoned[table.path_set].append((ledger, table))
    for number, pairs in abandoned.items():
        with file.transaction():
            for _, table in pairs:
                file.state(table.id).scan.load_again()
        yield from _put_right(PathSet(file, number), pairs[0][1].shaping(changed[0].shape), [each for each, _ in pairs])
    path_set = ledgers[0].path_set
    had_entries = any(each.table == ledger.state.id for ledger in changed for each in _old_partitions(ledger, path_set))
    outcome = yield from _put_right(path_set, changed[0].shape, changed)
    with file.transaction():
        for mapping in (ledger.state.mapping for ledger in changed if not outcome.misdated):
            if changed[0].time_settings in mapping.also_right:  # no row may be left to show it a second time
                outcome.right.update(mapping.also_right)
        # Where every row that is left kept its instant, the purged ones were right too.
        stranded = _stranded(changed[0]) if outcome.misdated or (had_entries and not outcome.right) else None
        for ledger in changed:
            # Settings that agreed with the last ones agree with these, though no row may be left to show it.
            inherited = ledger.state.mapping.also_right if outcome.right and not outcome.misdated else ()
            also_right = outcome.right.union(inherited, [ledger.time_settings]) - outcome.misdated
            ledger.state.mapping.end_retraction(
                ledger.time_settings, stranded if ledger is changed[0] else None, also_right
            )
            ledger.state.live.reset(kept_instants=not outcome.misdated)
            _reopen_deletes(ledger)
            ledger.days.clear()
            ledger.days.recount(ledger.time_settings)
        for ledger in ledgers if outcome.has_marks else ():
            if ledger not in changed:
                ledger.state.scan.want(whole=True)  # its entries may have gone with their twins


def _reopen_deletes(ledger: TableLedger) -> None:
    """The table may have had these settings before. The scan that follows finds its gone rows, to be judged anew."""
    ledger.state.gone.reset()
    for fate in SUSPECT, DELETED:
        ledger.entries.change_fate((BEGINNING, END), fate, 0)


def _old_partitions(ledger: TableLedger, path_set: PathSet) -> list[Partition]:
    """Those under other time settings than the table's, and than those of any table that still writes to them."""
    found = path_set.partitions().values()
    return [each for each in found if each.time_settings != ledger.time_settings and not ledger.source.is_current(each)]


def _forerunners(ledger: TableLedger, stored: Sequence[StoredTable]) -> list[StoredTable]:
    """The states under which this very table fed paths that are no longer mapped, with other time settings."""
    source, shape = ledger.source, ledger.shape
    same_origin = [table for table in stored if table.origin == shape.origin and table.id not in source.in_use]
    if not same_origin:
        return []
    fed = {table.path_set for table in stored if table.id in source.in_use}
    current = {each.time_settings for each in ledger.all_tables if each.shape.origin == shape.origin}
    found = []
    for table in same_origin:
        mapping = source.file.state(table.id).mapping
        is_alike = (table.site, table.kind) == (source.header.site_name, shape.kind)
        if is_alike and table.has_entries and table.path_set not in fed and mapping.time_settings not in current:
            # Another timestamp column may have been meant, as an event's end is beside its start.
            time = source.file.definition(TIME_SETTINGS, mapping.time_settings) if mapping.time_settings > 0 else None
            if time is None or time.columns == shape.time.columns:
                found.append(table)
    return found


@dataclass
class _Outcome:
    """The old time settings under which some rows were sent rightly, and those under which some were not."""

    right: set[int] = field(default_factory=set)
    misdated: set[int] = field(default_factory=set)
    has_marks: bool = False
    """Some entries are to be retracted, if only those of a repeated hour."""


def _put_right(path_set: PathSet, shape: Shape, readers: Sequence[TableLedger]) -> Steps[_Outcome]:
    """`shape` names the path set's paths, and `readers` are the tables that have its rows."""
    outcome = _Outcome()
    path_set.unmark_misdated()
    for ledger in readers:
        by_settings: defaultdict[int, list[Partition]] = defaultdict(list)
        for partition in _old_partitions(ledger, path_set):
            by_settings[partition.time_settings].append(partition)
        for partitions in by_settings.values():
            yield from _Reclassifier(ledger, path_set, partitions, outcome).run()
    if outcome.misdated:
        path_set.strand_forgotten()
    if outcome.has_marks:
        yield from _retract(path_set, shape, readers)
        path_set.unmark_misdated()
    return outcome


@dataclass(order=True)
class _Meetings:
    """The rows that meet an entry with their values. Where values never change, both readings may meet all rows."""

    rows: int = 0
    newest: int = BEGINNING
    """The newest rows are not purged, so this breaks a tie."""

    def add(self, entry: Entry) -> None:
        self.rows, self.newest = self.rows + 1, max(self.newest, entry.instant)


class _Reclassifier:
    """Meets a table's rows with the entries of one old set of time settings, and marks those that are misdated."""

    def __init__(
        self, ledger: TableLedger, path_set: PathSet, partitions: Sequence[Partition], outcome: _Outcome
    ) -> None:
        file, shape, new = ledger.source.file, ledger.shape, ledger.shape.time
        self._ledger, self._file, self._path_set, self._outcome = ledger, file, path_set, outcome
        self._settings = partitions[0].time_settings
        self._partitions = {each.id for each in partitions}
        self._is_own = path_set.id != ledger.path_set.id or any(each.table == ledger.state.id for each in partitions)
        time = file.definition(TIME_SETTINGS, self._settings)
        self._columns = ledger.columns(*time.all_columns)
        if not self._columns.keys() >= set(time.all_columns):  # the column may have been renamed
            time = replace(time, columns=new.columns, milliseconds_column=new.milliseconds_column)
        self._old = TimeParser(time)
        self._entries = EntryReader(file, partitions)
        # Shares cannot be worked out anew for values that were themselves dated under the old settings.
        refuted: Refute = (lambda *_: ()) if ledger.shape.local_values else ledger.share_check.refuted
        self._comparer = Comparer(file, ledger.shape, ledger.layout, self._old, self._entries, refuted=refuted)
        self._if_converted, self._if_as_they_were = _Meetings(), _Meetings()
        self._has_reloaded_rows = False
        self._in_other_occurrence: list[Address] = []
        # Its rows may have been sent under other dataPointColumns, which are read too if the table still has them.
        states = [file.state(table).mapping for table in {each.table for each in partitions}]
        former = {own for state in states for own in (state.series_columns, *state.former_series_columns)}
        self._columns |= ledger.columns(*(name for own in former for name in own))
        self._former_shapes = [
            replace(
                shape,
                series_columns=own,
                lookup_column=shape.lookup_column if shape.lookup_column in own else None,
                naming=None,
            )
            for own in former
            if self._columns.keys() >= set(own) and (own != shape.series_columns or shape.naming)
        ]

    def run(self) -> Steps[None]:
        ledger = self._ledger
        read = ledger.new_read(ReadPlan(BEGINNING))
        yield from read.run(self._meet_as_converted)
        changed_type = self._old.is_absolute != ledger.time_parser.is_absolute
        if self._if_converted.rows or changed_type or not self._is_own:
            yield from self._under_old_settings(self._meet_as_they_were)
            # Another table's entries must be met by most rows, as two neighbours can overlap by a zone's offset.
            is_enough = self._is_own or self._if_as_they_were.rows > read.readable // 2
            if not (is_enough and self._if_as_they_were > self._if_converted):
                # A table may be emptied to get its new type. Then there is nothing to meet but rows that were gone.
                is_empty = not read.readable and ledger.state.mapping.stranded is None
                if self._if_converted.rows or (changed_type and self._is_own and (self._has_reloaded_rows or is_empty)):
                    self._take_as_converted()
                return
        yield from self._under_old_settings(self._reclassify)

    def _under_old_settings(self, handle: Callable[[Page], None]) -> Steps[None]:
        scratch = self._file.scratch_folder
        read = Read(ReadPlan(BEGINNING), self._ledger.table, self._old, self._columns, scratch, trust_order=False)
        yield from read.run(handle)

    def _meet_as_converted(self, page: Page) -> None:
        ledger = self._ledger
        rows = ledger.comparer.describe(ledger.named(page.rows)[0])
        meant = [
            [local_time - offset for offset in ledger.time_parser.offsets(local_time, stated)]
            for local_time, stated in zip(rows[LOCAL_TIME], rows[STATED_OFFSET], strict=True)
        ]
        near = [[*instants, *self._other_occurrence(instants[0])] for instants in meant]
        found = self._path_set.at(
            {(at, series) for own, series in zip(near, rows[SERIES_ID], strict=True) for at in own}
        )
        prints = ledger.comparer.fingerprints(rows, (entry for twins in found.values() for entry in twins))
        met: set[tuple[int, ...]] = set()

        def equal(row: int, instants: Sequence[int]) -> Iterator[Entry]:
            for entry in (entry for at in instants for entry in found.get((at, rows[SERIES_ID][row]), ())):
                is_free = entry.partition in self._partitions and entry.address[1:] not in met
                if is_free and agree(prints[entry.layout][row], entry.fingerprint):
                    met.add(entry.address[1:])
                    yield entry

        left = []
        for row, instants in enumerate(meant):
            if (entry := next(equal(row, instants), None)) is None:
                left.append(row)
            elif entry.state == AMBIGUOUS and len(instants) == 1:
                self._in_other_occurrence.append(entry.address)
            elif entry.gone is None:
                self._if_converted.add(entry)
            else:
                self._has_reloaded_rows = True
        # A conversion gives every row of a repeated hour the same offset.
        self._in_other_occurrence += [entry.address for row in left if (entry := next(equal(row, near[row]), None))]

    def _other_occurrence(self, instant: int) -> list[int]:
        local_time = self._old.zone.local_time(instant)
        return [local_time - offset for offset in self._old.offsets(local_time, None) if local_time - offset != instant]

    def _meet_as_they_were(self, page: Page) -> None:
        difference = self._comparer.compare_at(self._ledger.named(page.rows)[0])
        for _, entry in difference.same + difference.outdated:
            if not entry.waiting and (entry.gone is None or not self._if_converted.rows):
                self._if_as_they_were.add(entry)

    def _take_as_converted(self) -> None:
        """The next full scan moves each entry to its row's new local time."""
        with self._file.transaction():
            self._outcome.right.add(self._settings)
            self._path_set.drop_held(self._partitions)  # their rows are held anew
            self._ledger.entries.flag(self._in_other_occurrence, on=MISDATED)
            self._outcome.has_marks |= bool(self._in_other_occurrence)

    def _reclassify(self, page: Page) -> None:
        ledger = self._ledger
        with self._file.transaction():
            self._reclassify_rows(self._comparer.compare_at(ledger.named(page.rows)[0]), is_named_so=True)
            for rows in ledger.formerly_named(page.rows):
                self._reclassify_rows(self._comparer.compare_at(rows), is_named_so=False)
            for shape in self._former_shapes:
                comparer = Comparer(self._file, shape, ledger.layout, self._old, self._entries)
                difference = comparer.compare_at(with_series(page.rows, shape, ledger.names)[0])
                self._reclassify_rows(difference, is_named_so=False)

    def _reclassify_rows(self, difference: Difference, is_named_so: bool) -> None:
        ledger, paired = self._ledger, difference.paired
        rows = ledger.time_parser.date(difference.rows.plus({_ROW: range(difference.rows.count)}), SetAside())
        facts = zip(rows[_ROW], rows[LOCAL_TIME], rows[STATED_OFFSET], rows[POSITION], strict=True)
        misdated, removed, moved = list[Address](), list[Address](), list[Entry]()
        for row, local_time, stated_offset, position in facts:
            entry = paired.get(row)
            if entry is None:
                continue
            if entry.waiting:
                removed.append(entry.address)
            elif not self._is_right(entry, local_time, stated_offset):
                misdated.append(entry.address)
                if not ledger.is_wanted(local_time, stated_offset):
                    ledger.state.mapping.want_back(whole_second(local_time))
                self._outcome.misdated.add(self._settings)
                self._outcome.has_marks = True
            elif is_named_so and self._path_set.id == ledger.path_set.id:
                removed.append(entry.address)
                moved.append(entry._replace(local_time=local_time, stated_offset=stated_offset, position=position))
                self._outcome.right.add(self._settings)
        ledger.entries.flag(misdated, on=MISDATED)
        ledger.entries.remove(removed)
        ledger.entries.put(moved)

    def _is_right(self, entry: Entry, local_time: int, stated_offset: int | None) -> bool:
        new = self._ledger.time_parser
        shift = new.zone.shift_at(local_time) if stated_offset is None else None
        if shift is None:
            return entry.state == CERTAIN and entry.instant == local_time - new.offsets(local_time, stated_offset)[0]
        was = self._old.zone.shift_at(entry.local_time) if entry.stated_offset is None else None
        is_same_shift = was is not None and (was.before, was.after) == (shift.before, shift.after)
        return entry.local_time == local_time and is_same_shift


def _retract(path_set: PathSet, shape: Shape, readers: Sequence[TableLedger]) -> Steps[None]:
    ledger, source = readers[0], readers[0].source
    batcher = Batcher(source, ledger.state.id, shape, ledger.zone)
    # The box that made a backup may have put these rows right already, and some may have been purged since.
    batcher.retraction_revision = source.outbox.revision_of_backup(p.table for p in path_set.partitions().values())
    names = names_to_void(
        ledger, path_set.id, folder_of(source.header.source, shape.name, shape.folder), path_set.points
    )
    # These are read again in any case, so a right row among them may be retracted with a misdated one at its instant.
    reread = {partition.id for each in readers for partition in each.entries.partitions}

    def may_go(readings: Readings) -> bool:
        others = [twins for twins in readings if not any(twin.flags & MISDATED for twin in twins)]
        returns = all(any(twin.gone is None and twin.partition in reread for twin in twins) for twins in others)
        return len(others) < len(readings) and returns

    for low, high in path_set.windows(BEGINNING, END, retraction.ENTRIES_A_RETRACTION):
        found = list(runs(path_set.between(low, high), may_go, path_set.forgotten(low, high)))
        spared = _taken_by_purged(path_set, ledger, low, high) if batcher.retraction_revision else ()
        with source.outbox.transaction():
            retract_runs(source.file, batcher, path_set.id, found, names, spared)
            ledger.entries.remove([entry.address for run in found for entry in run])
        yield Step(LANE_BACKFILL)


def _taken_by_purged(path_set: PathSet, ledger: TableLedger, low: int, high: int) -> set[tuple[int, int]]:
    """Where the box that made the backup may have put rows that are now purged. A tombstone heeds no revision."""
    old = {partition.id for partition in _old_partitions(ledger, path_set)}
    near = path_set.between(max(BEGINNING, low - 2 * DAY), min(END, high + 2 * DAY))
    return {
        (entry.series, entry.local_time - offset)
        for entry in near
        if entry.partition in old and not entry.flags & MISDATED
        for offset in ledger.time_parser.offsets(entry.local_time, entry.stated_offset)
    }


def _stranded(ledger: TableLedger) -> Stranded | None:
    rows, *ends = ledger.path_set.only_in([each.id for each in _old_partitions(ledger, ledger.path_set)])
    instants = ends if rows else []
    instants += [end for left in ledger.path_set.forgotten(BEGINNING, END).values() for end in (left.first, left.last)]
    oldest, forgotten_before = ledger.state.units.oldest, ledger.state.retention.forgotten_before
    if oldest < forgotten_before:  # a stream's entries are let go without a trace
        instants += [oldest, forgotten_before - ledger.zone.offset(forgotten_before)]
    return Stranded(rows, min(instants), max(instants), ledger.source.now()) if instants else None
