"""Puts right what was sent under earlier time settings: a wrong zone, format or column.

First each table is read under its old settings, to learn which entries still have a row and whether the row's instant
has changed. Then the misdated ones are retracted and leave the ledger, so that the next pass sends them as new.
Nothing else may be sent for the book meanwhile, or a retraction could cover it.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from headrace.connector.rows import BEGINNING, END, INSTANT, LOCAL_TIME, SERIES, STATED_OFFSET, Rows, whole_second
from headrace.connector.time_parser import TIME_SETTINGS, SetAside, TimeParser
from headrace.ledger.comparing import POSITION, Comparer, Difference
from headrace.ledger.context import Step, Steps
from headrace.ledger.entries import CERTAIN, MISDATED, WHERE_IDENTITY, Entries, Entry
from headrace.ledger.fingerprint import LAYOUTS
from headrace.ledger.paging import Pager
from headrace.ledger.parts import Stranded
from headrace.ledger.reads import in_pieces
from headrace.ledger.sending import LAST_INSTANT
from headrace.ledger.table_ledger import TableLedger
from headrace.timestamps.units import DAY
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL

ENTRIES_A_RETRACTION = 50_000
_UNDER_WAY = -1
"""Matches no time settings, so that going back to the old ones midway is put right too."""
_ROW = "\0row"
_BOOK_SHELVES = "SELECT shelves.id FROM parts JOIN shelves ON part = parts.id WHERE book = :book"
_OLD_SHELVES = "SELECT id FROM shelves WHERE part = :part AND dating != :dating"


class _Sent(NamedTuple):
    series: int
    instant: int
    misdated: bool
    shelf: int
    seq: int
    layout: int
    present: bool


def redate(book: Sequence[TableLedger]) -> Steps[None]:
    """Takes the tables of one book."""
    source = book[0].source
    db = source.records.db
    changed = [ledger for ledger in book if ledger.needs_redating]
    for ledger in changed:
        ledger.progress.dating = _UNDER_WAY
        ledger.progress.start_over()
        ledger.unnamed.drop(unseen_since=END)  # they are filed by their old local times
        ledger.part.save()
    unmark = f"UPDATE entries SET state = state - {MISDATED} WHERE state >= {MISDATED} AND shelf IN ({_BOOK_SHELVES})"
    db.execute(unmark, {"book": book[0].part.book})
    sorters = [_Sorting(ledger) for ledger in changed]
    for sorter in sorters:
        yield from sorter.sort()
    misdated = any(sorter.misdated for sorter in sorters)
    if misdated:
        yield from _retract(book)
    with source.records.transaction():
        db.execute(unmark, {"book": book[0].part.book})
        for ledger, sorter in zip(changed, sorters, strict=True):
            progress = ledger.progress
            # Where every row that is left kept its instant, the purged ones were right too.
            progress.stranded = _stranded(ledger) if misdated or not sorter.kept else None
            progress.dating, progress.newest, progress.frontier = ledger.dating_id, None, END
            progress.covered = BEGINNING
            ledger.days.recount(ledger.dating_id)
            ledger.part.save()


class _Sorting:
    """Sorts a table's old entries: moves those that are right to the new shelves, and marks those that are not."""

    def __init__(self, ledger: TableLedger) -> None:
        self._ledger = ledger
        self._records = ledger.source.records
        self.kept = self.misdated = 0

    def sort(self) -> Steps[None]:
        ledger = self._ledger
        ledger.refresh_names()
        for (number,) in self._records.db.execute(
            """SELECT DISTINCT dating FROM shelves
            WHERE part = ? AND dating != ? AND EXISTS (SELECT * FROM entries WHERE shelf = id)""",
            (ledger.part.id, ledger.dating_id),
        ).fetchall():
            time, new = self._records.definition(TIME_SETTINGS, number), ledger.shape.time
            columns = ledger.columns(*time.all_columns)
            if not columns.keys() >= set(time.all_columns):  # the column may have been renamed
                time = replace(time, columns=new.columns, milliseconds_column=new.milliseconds_column)
            old, entries = TimeParser(time), Entries(ledger.part, number)
            comparer = Comparer(self._records, ledger.shape, ledger.layout, old, entries)
            pager = Pager(ledger.table, old, columns, self._records.scratch_folder)
            with closing(pager.pages(BEGINNING, END, ordered=False)) as pages:
                for whole in pages:
                    for page in in_pieces(whole, entries) if whole else ():
                        named = page._replace(rows=ledger.named(page.rows)[0])
                        with self._records.transaction():
                            self._sort_page(comparer.compare(named, complete=True), old, entries)
                            ledger.part.save()
                        yield Step(None)
                    yield Step(None, pager.exclusive)

    def _sort_page(self, difference: Difference, old: TimeParser, entries: Entries) -> None:
        ledger, db = self._ledger, self._records.db
        paired = dict(difference.same + difference.outdated + difference.changed)
        rows = ledger.dating.date(difference.rows.plus({_ROW: range(difference.rows.count)}), SetAside())
        for row, local_time, written, position in zip(
            rows[_ROW], rows[LOCAL_TIME], rows[STATED_OFFSET], rows[POSITION], strict=True
        ):
            entry = paired.get(row)
            if entry is None:
                continue
            if entry.waiting:
                entries.remove([entry.identity])
            elif self._is_right(entry, old, local_time, written):
                shelf = ledger.entries.shelf(local_time - entry.instant, written is not None)
                move = f"UPDATE entries SET shelf = ?, position = ?, gone = NULL {WHERE_IDENTITY}"
                db.execute(move, (shelf, position, *entry.identity))
                self.kept += 1
            else:
                db.execute(f"UPDATE entries SET state = state | {MISDATED} {WHERE_IDENTITY}", entry.identity)
                if not ledger.is_wanted(local_time, written):
                    ledger.progress.retracted_from = whole_second(local_time)
                self.misdated += 1

    def _is_right(self, entry: Entry, old: TimeParser, local_time: int, written: int | None) -> bool:
        new = self._ledger.dating
        shift = new.zone.shift_at(local_time) if written is None else None
        if shift is None:
            return entry.state == CERTAIN and entry.instant == local_time - new.offsets(local_time, written)[0]
        was = old.zone.shift_at(entry.local_time) if entry.written is None else None
        return (
            entry.local_time == local_time
            and was is not None
            and (was.before, was.after) == (shift.before, shift.after)
        )


def _retract(book: Sequence[TableLedger]) -> Steps[None]:
    ledger = book[0]
    records = ledger.source.records
    mapped = {point.name for member in book for point in member.shape.points}
    shelves = [shelf for (shelf,) in records.db.execute(_BOOK_SHELVES, {"book": ledger.part.book})]
    # These are read again in any case, so a right row among them may be retracted with a misdated one at its instant.
    reread = {shelf for member in book if member.needs_redating for shelf in member.entries.shelves.values()}
    low = BEGINNING
    while low < END:
        reach = "SELECT instant FROM entries WHERE shelf = ? AND instant > ? ORDER BY instant LIMIT 1 OFFSET ?"
        ends = (records.one(reach, shelf, low, ENTRIES_A_RETRACTION) for shelf in shelves)
        high = min((end for end in ends if end is not None), default=END)
        found = records.db.execute(
            f"""SELECT series, instant, state >= {MISDATED}, shelf, seq, layout, gone IS NULL FROM entries
            WHERE shelf IN ({_BOOK_SHELVES}) AND instant >= :low AND instant < :high AND seq >= 0
            ORDER BY series, instant""",
            {"book": ledger.part.book, "low": low, "high": high},
        ).fetchall()
        forgotten = ledger.entries.forgotten(low, high)
        by_series = groupby(map(_Sent._make, found), attrgetter("series"))
        runs = [run for _, entries in by_series for run in _runs(entries, reread, forgotten)]
        layouts = {entry.layout for run in runs for entry in run}
        names = {point.name for layout in layouts for point in records.definition(LAYOUTS, layout).points}
        ranges = Rows({INSTANT: [run[0].instant for run in runs], LAST_INSTANT: [run[-1].instant for run in runs]})
        if ledger.shape.series_columns:
            ranges = ranges.plus({SERIES: records.series_names([run[0].series for run in runs])})
        with ledger.source.outbox.transaction():
            ledger.sender.retract(ranges, sorted(names & mapped))
            ledger.entries.remove([(e.shelf, e.instant, e.series, e.seq) for run in runs for e in run])
        low = high
        yield Step(LANE_BACKFILL)


def _runs(
    entries: Iterable[_Sent], reread: set[int], forgotten: dict[int, tuple[int, int, int]]
) -> Iterator[list[_Sent]]:
    """The stretches of one series in which everything that was ever sent is misdated, and can be read again."""
    run: list[_Sent] = []
    for instant, group in groupby(entries, attrgetter("instant")):
        tied = list(group)
        readable = all(entry.misdated or (entry.present and entry.shelf in reread) for entry in tied)
        retract = readable and any(entry.misdated for entry in tied)
        if run and (not retract or _forgotten_between(forgotten, run[-1].instant, instant)):
            yield run
            run = []
        if retract:
            run += tied
    if run:
        yield run


def _forgotten_between(forgotten: dict[int, tuple[int, int, int]], one: int, two: int) -> bool:
    days = (forgotten[day] for day in range(one // DAY, two // DAY + 1) if day in forgotten) if forgotten else ()
    return any(first < two and last > one for first, last, _ in days)


def _stranded(ledger: TableLedger) -> Stranded | None:
    rows, *instants = ledger.source.records.db.execute(
        f"SELECT count(*), min(instant), max(instant) FROM entries WHERE shelf IN ({_OLD_SHELVES})",
        {"part": ledger.part.id, "dating": ledger.dating_id},
    ).fetchone()
    instants = instants if rows else []
    instants += [end for first, last, _ in ledger.entries.forgotten(BEGINNING, END).values() for end in (first, last)]
    return Stranded(rows, min(instants), max(instants), ledger.source.now()) if instants else None
