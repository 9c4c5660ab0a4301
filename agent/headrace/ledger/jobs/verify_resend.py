"""`verify` and `resend` for one table."""

from collections import Counter

from headrace.connector.rows import BEGINNING, END, LOCAL_TIME, whole_second
from headrace.connector.time_parser import SetAside
from headrace.ledger.aggregates import note_oldest
from headrace.ledger.diff import SERIES_ID, Difference
from headrace.ledger.fingerprint import LAYOUTS
from headrace.ledger.jobs.deletes import DeleteCounter, count_deleted
from headrace.ledger.jobs.full_scan import undated_rows
from headrace.ledger.reader import Page, ReadPlan
from headrace.ledger.recorder import identified
from headrace.ledger.source import Steps
from headrace.ledger.store.entries import CUT, DELETED, FATE, SUPERSEDED, SUSPECT, VOID
from headrace.ledger.table import TableLedger
from headrace.timestamps.ranges import Range
from headrace.timestamps.units import SECOND
from headrace_proto.v1.batch_pb2 import TRIGGER_TYPE_BACKFILL
from headrace_proto.v1.source_pb2 import Tally
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL


def verify(
    ledger: TableLedger, catch_up: Steps[object] | None = None, instants: Range | None = None
) -> Steps[tuple[Tally, SetAside]]:
    """`catch_up` is a running agent's recheck. It follows the first page, so that the newest rows are not 'missing'."""
    tally = Tally(name=ledger.shape.origin)
    first, last = (whole_second(ledger.zone.local_time(end)) for end in instants) if instants else (BEGINNING, END)
    # A range is verified by the table's clock, as its calendar is kept.
    read = ledger.new_read(
        ReadPlan(max(first, ledger.start), max(min(last + SECOND, END), ledger.start), complete=True)
    )
    lacking: dict[int, bool] = {}
    deletes, oldest, doubtful = DeleteCounter(), dict[int, int](), Counter[tuple[int, int]]()
    tally.deleted, returned = ledger.days.deleted(first, last + SECOND), 0

    def count(_page: Page, difference: Difference) -> None:
        nonlocal returned
        rows, standing = difference.rows, [e for _, e in difference.same + difference.outdated + difference.changed]
        gone = [e for e in difference.vanished + difference.still_gone if not (e.waiting or e.flags & FATE & ~SUSPECT)]
        gone = list(set(gone) - ledger.siblings.standing_elsewhere(gone) - {*difference.misplaced, *difference.moved})
        deletes.take((entry for entry in standing if not entry.waiting), gone if ledger.tracks_deletes else [])
        returned += sum(bool(entry.flags & DELETED) for entry in standing)
        if ledger.shape.aggregates:
            note_oldest(rows, oldest)
        doubtful.update((rows[SERIES_ID][row], rows[LOCAL_TIME][row]) for row, _ in difference.doubtful)
        tally.unretracted += len(difference.misplaced) + sum(
            bool(entry.flags & VOID) for entry in difference.still_gone
        )
        tally.missing += len(difference.new)
        tally.waiting += difference.unnamed.count if difference.unnamed else 0
        tally.changed += sum(not entry.waiting for _, entry in difference.changed)
        tally.waiting += sum(entry.waiting for _, entry in difference.changed)
        for _, entry in difference.same + difference.outdated:
            if entry.layout not in lacking:
                lacking[entry.layout] = bool(ledger.source.file.definition(LAYOUTS, entry.layout).lacks(ledger.shape))
            tally.waiting += entry.waiting
            tally.missing += lacking[entry.layout] and not entry.waiting
            tally.flagged += bool(entry.state) and not lacking[entry.layout]

    yield from ledger.reconcile(read, count, after_first_fetch=catch_up)
    aside = SetAside() if instants else (yield from undated_rows(ledger, read)).aside
    # An aggregate that has shrunk is its series' oldest if a purge has cut it, which changes nothing.
    tally.changed += sum(rows for (series, local_time), rows in doubtful.items() if oldest.get(series) != local_time)
    tally.deleted = max(0, tally.deleted + deletes.rows - returned)
    if ledger.shape.sends_deletes:
        tally.unretracted += deletes.rows + count_deleted(ledger) - returned
    tally.sent = read.rows - tally.missing - tally.changed - tally.waiting
    tally.set_aside = aside.counts.total()
    tally.in_source = read.rows + tally.set_aside
    tally.set_aside_rows.extend(aside.listed)
    return tally, aside


def resend(ledger: TableLedger, first: int, last: int) -> Steps[int]:
    """Sends the rows from one instant to another under the identities that they have. Returns how many values."""
    plan = ReadPlan(
        *ledger.local_span(first, last),
        LANE_BACKFILL,
        complete=True,
        asked=(first, last),
        late_before=ledger.state.live.complete_until,
    )
    read = ledger.new_read(plan)
    sent = 0

    def send(_page: Page, difference: Difference) -> None:
        nonlocal sent
        before = ledger.batcher.values_sent
        rows = difference.rows
        ledger.record(read, difference, LANE_BACKFILL)
        paired = [(row, e) for row, e in difference.same + difference.outdated if not e.flags & (SUPERSEDED | CUT)]
        known = [(row, entry) for row, entry in paired if first <= entry.instant <= last]
        with ledger.source.outbox.transaction():
            ledger.batcher.send(identified(rows, known), TRIGGER_TYPE_BACKFILL, LANE_BACKFILL)
        sent += ledger.batcher.values_sent - before

    yield from ledger.reconcile(read, send)
    ledger.settle(plan.low, live_from=END)
    ledger.state.mapping.resent(first, last)
    return sent
