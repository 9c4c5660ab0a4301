"""Puts right what was sent under earlier time settings: a wrong zone, format or column.

First each table is read under its old settings, to learn which entries still have a row and whether the row's instant
has changed. Then the misdated ones are retracted and leave the ledger, so that the next full scan sends them as new.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import attrgetter

from headrace.connector.rows import BEGINNING, END, INSTANT, LOCAL_TIME, SERIES, STATED_OFFSET, Rows, whole_second
from headrace.connector.time_parser import TIME_SETTINGS, SetAside, TimeParser
from headrace.ledger.batcher import LAST_INSTANT
from headrace.ledger.diff import POSITION, Comparer
from headrace.ledger.fingerprint import LAYOUTS
from headrace.ledger.reader import Page, Read, ReadPlan
from headrace.ledger.source import Step, Steps
from headrace.ledger.store.entries import CERTAIN, Entries, Entry
from headrace.ledger.store.path_set import Forgotten, Sent
from headrace.ledger.store.state import Stranded
from headrace.ledger.table import TableLedger
from headrace.timestamps.units import DAY
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL

ENTRIES_A_RETRACTION = 50_000
_ROW = "\0row"


def retract_misdated(ledgers: Sequence[TableLedger]) -> Steps[None]:
    """Takes the tables of one path set."""
    file, path_set = ledgers[0].source.file, ledgers[0].path_set
    changed = [ledger for ledger in ledgers if ledger.has_new_time_settings]
    with file.transaction():
        for ledger in changed:
            ledger.state.mapping.begin_retraction()
            ledger.state.scan.load_again()
            ledger.unnamed.drop(unseen_since=END)  # they are filed by their old local times
        path_set.unmark_misdated()
    reclassifiers = [_Reclassifier(ledger) for ledger in changed]
    for reclassifier in reclassifiers:
        yield from reclassifier.run()
    misdated = any(reclassifier.misdated for reclassifier in reclassifiers)
    if misdated:
        yield from _retract(ledgers)
    with file.transaction():
        path_set.unmark_misdated()
        for ledger, reclassifier in zip(changed, reclassifiers, strict=True):
            # Where every row that is left kept its instant, the purged ones were right too.
            stranded = _stranded(ledger) if misdated or not reclassifier.kept else None
            ledger.state.mapping.end_retraction(ledger.time_settings, stranded)
            ledger.state.live.reset()
            ledger.days.recount(ledger.time_settings)


class _Reclassifier:
    """Moves a table's old entries that are right to the new time settings, and marks those that are not."""

    def __init__(self, ledger: TableLedger) -> None:
        self._ledger = ledger
        self._file = ledger.source.file
        self.kept = self.misdated = 0

    def run(self) -> Steps[None]:
        ledger, file = self._ledger, self._file
        ledger.refresh_names()
        for number in ledger.path_set.old_time_settings(ledger.state.id, ledger.time_settings):
            time, new = file.definition(TIME_SETTINGS, number), ledger.shape.time
            columns = ledger.columns(*time.all_columns)
            if not columns.keys() >= set(time.all_columns):  # the column may have been renamed
                time = replace(time, columns=new.columns, milliseconds_column=new.milliseconds_column)
            old, entries = TimeParser(time), Entries(file, ledger.state, number)
            comparer = Comparer(file, ledger.shape, ledger.layout, old, entries)
            read = Read(ReadPlan(BEGINNING), ledger.table, old, columns, file.scratch_folder, trust_order=False)
            yield from read.run(partial(self._reclassify, comparer, old), entries=entries)

    def _reclassify(self, comparer: Comparer, old: TimeParser, page: Page) -> None:
        ledger = self._ledger
        difference = comparer.compare(page._replace(rows=ledger.named(page.rows)[0]), complete=True)
        paired = dict(difference.same + difference.outdated + difference.changed)
        rows = ledger.time_parser.date(difference.rows.plus({_ROW: range(difference.rows.count)}), SetAside())
        facts = zip(rows[_ROW], rows[LOCAL_TIME], rows[STATED_OFFSET], rows[POSITION], strict=True)
        with self._file.transaction():
            for row, local_time, stated_offset, position in facts:
                entry = paired.get(row)
                if entry is None:
                    continue
                if entry.waiting:
                    ledger.entries.remove([entry.address])
                elif self._is_right(entry, old, local_time, stated_offset):
                    ledger.entries.take_over(entry, local_time - entry.instant, stated_offset is not None, position)
                    self.kept += 1
                else:
                    ledger.path_set.mark_misdated(entry)
                    if not ledger.is_wanted(local_time, stated_offset):
                        ledger.state.mapping.want_back(whole_second(local_time))
                    self.misdated += 1

    def _is_right(self, entry: Entry, old: TimeParser, local_time: int, stated_offset: int | None) -> bool:
        new = self._ledger.time_parser
        shift = new.zone.shift_at(local_time) if stated_offset is None else None
        if shift is None:
            return entry.state == CERTAIN and entry.instant == local_time - new.offsets(local_time, stated_offset)[0]
        was = old.zone.shift_at(entry.local_time) if entry.stated_offset is None else None
        is_same_shift = was is not None and (was.before, was.after) == (shift.before, shift.after)
        return entry.local_time == local_time and is_same_shift


def _retract(ledgers: Sequence[TableLedger]) -> Steps[None]:
    ledger = ledgers[0]
    file, path_set = ledger.source.file, ledger.path_set
    mapped = {point.name for member in ledgers for point in member.shape.points}
    # These are read again in any case, so a right row among them may be retracted with a misdated one at its instant.
    reread = {number for each in ledgers if each.has_new_time_settings for number in each.entries.partitions.values()}
    low = BEGINNING
    while low < END:
        high = END if (reached := path_set.reach(low, ENTRIES_A_RETRACTION)) is None else reached
        forgotten = path_set.forgotten(low, high)
        by_series = groupby(path_set.sent_between(low, high), attrgetter("series"))
        runs = [run for _, entries in by_series for run in _runs(entries, reread, forgotten)]
        layouts = {entry.layout for run in runs for entry in run}
        names = {point.name for layout in layouts for point in file.definition(LAYOUTS, layout).points}
        ranges = Rows({INSTANT: [run[0].instant for run in runs], LAST_INSTANT: [run[-1].instant for run in runs]})
        if ledger.shape.series_columns:
            ranges = ranges.plus({SERIES: file.series_names([run[0].series for run in runs])})
        with ledger.source.outbox.transaction():
            ledger.batcher.retract(ranges, sorted(names & mapped))
            ledger.entries.remove([entry.address for run in runs for entry in run])
        low = high
        yield Step(LANE_BACKFILL)


def _runs(entries: Iterable[Sent], reread: set[int], forgotten: Mapping[int, Forgotten]) -> Iterator[list[Sent]]:
    """The stretches of one series in which everything that was ever sent is misdated, and can be read again."""
    run: list[Sent] = []
    for instant, group in groupby(entries, attrgetter("instant")):
        tied = list(group)
        readable = all(entry.misdated or (entry.present and entry.partition in reread) for entry in tied)
        retract = readable and any(entry.misdated for entry in tied)
        if run and (not retract or _forgotten_between(forgotten, run[-1].instant, instant)):
            yield run
            run = []
        if retract:
            run += tied
    if run:
        yield run


def _forgotten_between(forgotten: Mapping[int, Forgotten], one: int, two: int) -> bool:
    days = (forgotten[day] for day in range(one // DAY, two // DAY + 1) if day in forgotten) if forgotten else ()
    return any(left.first < two and left.last > one for left in days)


def _stranded(ledger: TableLedger) -> Stranded | None:
    rows, *ends = ledger.path_set.old_entries(ledger.state.id, ledger.time_settings)
    instants = ends if rows else []
    instants += [end for left in ledger.path_set.forgotten(BEGINNING, END).values() for end in (left.first, left.last)]
    return Stranded(rows, min(instants), max(instants), ledger.source.now()) if instants else None
