"""Tells a ledger that comes from a backup that more may have been sent than it knows."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from headrace.connector.rows import BEGINNING, END
from headrace.connector.time_parser import TIME_SETTINGS
from headrace.ledger.source import SourceLedger, Step, Steps
from headrace.ledger.store.entries import PURGED, UNVOUCHED, Entries, Entry, EntryReader
from headrace.ledger.store.file import LedgerFile
from headrace.ledger.store.holdings import Folder
from headrace.ledger.store.outbox import mark_restored
from headrace.ledger.store.state import TableState
from headrace.ledger.store.tables import stored_tables
from headrace.ledger.table import TableLedger
from headrace.timestamps.ranges import Range
from headrace.timestamps.units import DAY, HOUR
from headrace.timestamps.zones import Zone

NEW_SINCE = "new since"
"""A fact: when this ledger took the place of one of which nothing is left."""
RESTORED_AT = "restored at"
"""A fact: until then another box went on from this ledger, and may have sent late rows of any day."""


def prepare_restored(path: Path, made: int, now: int) -> set[Range]:
    """Returns the instants of each repeated hour since the backup was made, whose rows it cannot vouch for."""
    with closing(LedgerFile(path)) as file, file.transaction():
        states = [file.state(table.id) for table in stored_tables(file)]
        mark_restored(file, [state.id for state in states], made, now)
        for state in states:
            state.proof.restored(made, now)
            _expect_reload(Entries(file, state.id, state.mapping.time_settings), made)
            if state.scan.ended_at or state.scan.done_from < END:
                state.scan.want(whole=True)
        numbers = {state.mapping.time_settings for state in states if state.mapping.time_settings > 0}
        zones = {file.definition(TIME_SETTINGS, number).zone for number in numbers}
    return {
        (shift.start - shift.before, shift.end - shift.after)
        for zone in (Zone(name) for name in zones if name)
        for shift in zone.shifts(zone.local_time(made) - HOUR, zone.local_time(now) + HOUR)
        if shift.repeated
    }


def _expect_reload(entries: Entries, made: int) -> None:
    """A table that was empty at the backup may have been loaded again since, however long ago its rows went."""
    for block in entries.blocks(BEGINNING, END) if entries.oldest_standing() == END else ():
        entries.mark_gone((entry for entry in map(Entry._make, entries.between(*block)) if entry.gone), made // DAY)


def note_older_ledger(source: SourceLedger, ledgers: Sequence[TableLedger]) -> None:
    """The spool has shown that the ledger is an older copy, or a new one."""
    file, now = source.file, source.now()
    if not (last_revision := source.outbox.revision_at_start):  # reads do not wait for the spool to answer
        file.set_fact(NEW_SINCE, now)
        if source.outbox.index_revision:
            source.outbox.holdings.days.republish()
        return
    for table in stored_tables(file):
        if not (proof := file.state(table.id).proof).unseen:
            proof.restored(min(last_revision, now), now)


def is_catching_up(ledger: TableLedger) -> bool:
    """After a restore, consumers are ahead of the ledger until it has read everything again."""
    state = ledger.state
    has_work = state.scan.wanted_whole or not state.scan.ended_at or state.gone.unexplained or state.gone.void
    return bool(state.proof.unseen and (has_work or state.backlog.doubts or ledger.has_new_time_settings))


def end_catching_up(source: SourceLedger, ledgers: Sequence[TableLedger]) -> Steps[None]:
    """Every manifest of the other box is replaced. Days on which it may have seen rows that are gone now are open."""
    holdings, in_use = source.outbox.holdings, {ledger.state.id: ledger for ledger in ledgers}
    for table in stored_tables(source.file):
        state, ledger = source.file.state(table.id), in_use.get(table.id)
        if not (unseen := state.proof.unseen) or (is_catching_up(ledger) if ledger else table.id in source.in_use):
            continue
        if ledger:
            yield from _doubt_unmet(ledger, unseen[0])
        for folder in list(holdings.folders(source.header.site_name).values()):
            others = (source.file.state(each) for each in folder.tables if each != table.id)
            if table.id in folder.tables and not any(other.proof.unseen for other in others):  # once, with the last
                yield from _doubt_unmapped(source, folder, [in_use[each] for each in folder.tables if each in in_use])
        days = range((unseen[0] - HOUR) // DAY, unseen[1] // DAY + 1)  # a row is written some time after its instant
        has_all = ledger is not None and _has_purged_nothing_since(ledger, unseen[0])
        with source.file.transaction():
            for folder in holdings.folders(source.header.site_name).values():
                if table.id in folder.tables:
                    known = [day.day for day in holdings.days.between(folder.id)]
                    holdings.days.change(folder.id, [*days, *known])
                    holdings.days.open(folder.id, () if has_all else days)
                    holdings.days.doubt(folder.id, _days_redated(state, unseen[1], known))
            state.proof.caught_up()
            source.file.set_fact(RESTORED_AT, unseen[1])
        yield Step(None)


def _doubt_unmet(ledger: TableLedger, made: int) -> Steps[None]:
    """Takes the rows that no read has missed, though the other box may have seen them change or go."""
    file = ledger.source.file
    own = [each for each in ledger.path_set.partitions().values() if each.table == ledger.state.id]
    current = {each.id for each in ledger.entries.partitions}
    oldest = ledger.entries.oldest_standing()

    def is_unmet(entry: Entry) -> bool:
        if entry.gone is None:  # it went after its timestamp got another type, so it kept the old time settings
            return entry.partition not in current
        # It was missing at the backup, and may have come back with a reload. A purge takes only the oldest, for good.
        return bool(entry.flags & PURGED) and (entry.gone >= made // DAY or entry.instant > oldest)

    entries = EntryReader(file, own)
    for block in entries.blocks(BEGINNING, END):
        with file.transaction():
            unmet = list(filter(is_unmet, map(Entry._make, entries.between(*block))))
            ledger.restater.doubt(unmet)
            if ledger.shape.sends_deletes:
                ledger.entries.mark_gone((entry for entry in unmet if entry.gone is None), ledger.source.now() // DAY)
                ledger.entries.flag((entry.address for entry in unmet), on=UNVOUCHED)
        yield Step(None)


def _doubt_unmapped(source: SourceLedger, folder: Folder, feeding: Sequence[TableLedger]) -> Steps[None]:
    """The other box may have retracted by hand what no mapping feeds any more, and no read can show that."""
    holdings, mapped = source.outbox.holdings, {point.name for ledger in feeding for point in ledger.shape.points}
    if unmapped := frozenset[str]().union(*folder.holdings) - mapped:
        for day in holdings.days.between(folder.id):
            with source.file.transaction():
                holdings.doubt_points(folder, unmapped, day.day)
            yield Step(None)


def _has_purged_nothing_since(ledger: TableLedger, made: int) -> bool:
    """A purge takes a series' oldest rows, so each that was alive before the backup must still have a row from then."""
    if not (ledger.tracks_deletes and ledger.entries.oldest_standing() < made):
        return False
    before = ledger.zone.local_time(made) - DAY, ledger.zone.local_time(made)
    standing = {series for series, _ in ledger.entries.extents(before, None)}
    return standing.issuperset(series for series, _ in ledger.entries.extents(before, PURGED))


def _days_redated(state: TableState, restored: int, known: Sequence[int]) -> set[int]:
    """The other box may have put right the rows that this one could not, as they have been purged since."""
    if not (stranded := state.mapping.stranded) or stranded.found < restored:
        return set()
    misdated = (day for day in known if stranded.first // DAY <= day <= stranded.last // DAY)
    return {day + step for day in misdated for step in (-1, 0, 1)}
