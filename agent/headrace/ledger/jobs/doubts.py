"""Sends the rows that a read left in doubt, once the rows that decide have been read again.

A row that appears at an instant where another table's row stood is a correction if that row has gone, and a reading of
its own if not. An aggregate that has shrunk is a correction unless it is its series' oldest.
"""

from functools import partial

from headrace.connector.rows import LOCAL_TIME, STATED_OFFSET
from headrace.ledger.aggregates import note_oldest
from headrace.ledger.diff import SERIES_ID, Difference
from headrace.ledger.fingerprint import LAYOUTS, fingerprints
from headrace.ledger.reader import Read, ReadPlan
from headrace.ledger.source import Steps
from headrace.ledger.table import TableLedger
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL


def resolve_doubts(ledger: TableLedger) -> Steps[None]:
    while span := ledger.state.backlog.next_doubt():
        yield from _resolve(ledger, *span)
        ledger.state.backlog.resolved_doubt()


def _resolve(ledger: TableLedger, first: int, end: int) -> Steps[None]:
    also_elsewhere: set[tuple[int, int, int]] = set()
    for sibling in ledger.sharing_paths:
        if sibling is not ledger and sibling.entries.any_between(first, end):
            look = partial(_note_wider_rows, ledger, sibling, also_elsewhere)
            yield from sibling.read_again(*sibling.local_span(first, end), look)
    low, high = ledger.local_span(first, end)
    oldest: dict[int, int] = {}
    doubted: dict[int, int] = {}

    def look_for_older_rows(read: Read, difference: Difference) -> None:
        rows, own = difference.rows, [row for row, instant in difference.doubtful if first <= instant < end]
        difference.doubtful = [pair for pair in difference.doubtful if not first <= pair[1] < end]
        note_oldest(rows, oldest)
        note_oldest(rows.take(sorted(own)), doubted)
        if rows.count and rows[LOCAL_TIME][0] < low and all(oldest[series] < at for series, at in doubted.items()):
            read.stop()

    if ledger.shape.aggregates or ledger.entries.stated_offsets:
        yield from ledger.read_again(ledger.start if ledger.shape.aggregates else low, high, look_for_older_rows)
    low = max(low, ledger.start)
    plan = ReadPlan(
        low,
        max(low, high),
        LANE_BACKFILL,
        late_before=ledger.state.live.complete_until,
        settled=(first, end),
        oldest=oldest,
        also_elsewhere=also_elsewhere,
    )
    read = ledger.new_read(plan)
    yield from ledger.reconcile(read, lambda _, difference: ledger.record(read, difference, LANE_BACKFILL))


def _note_wider_rows(
    ledger: TableLedger, sibling: TableLedger, found: set[tuple[int, int, int]], _read: Read, difference: Difference
) -> None:
    """A row cannot be compared with the entry of a table that has more columns, but with that table's row it can."""
    rows, columns = difference.rows, ledger.source.file.definition(LAYOUTS, ledger.layout).columns
    if sibling.layout != ledger.layout and rows.columns.keys() >= set(columns):
        facts = zip(rows[LOCAL_TIME], rows[STATED_OFFSET], rows[SERIES_ID], fingerprints(rows, columns), strict=True)
        for local_time, stated, series, fingerprint in facts:
            found.update(
                (local_time - each, series, fingerprint) for each in sibling.time_parser.offsets(local_time, stated)
            )
