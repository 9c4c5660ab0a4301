"""Sends the rows that a read left in doubt, once the rows that decide have been read again.

A row that appears at an instant where another table's row stood is a correction if that row has gone, and a reading of
its own if not. An aggregate that has shrunk is a correction unless it is its series' oldest.
"""

from functools import partial

from headrace.connector.rows import LOCAL_TIME, STATED_OFFSET
from headrace.ledger.aggregates import note_oldest
from headrace.ledger.diff import SERIES_ID, Difference
from headrace.ledger.fingerprint import LAYOUTS, fingerprints
from headrace.ledger.reader import Page, Read, ReadPlan
from headrace.ledger.source import Steps
from headrace.ledger.table import TableLedger
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL


def resolve_doubts(ledger: TableLedger) -> Steps[None]:
    while span := ledger.state.backlog.next_doubt():
        yield from _resolve(ledger, *span)
        ledger.state.backlog.resolved_doubt()


def _resolve(ledger: TableLedger, first: int, end: int) -> Steps[None]:
    also_elsewhere: set[tuple[int, int, int]] = set()
    siblings = set(ledger.sharing_paths)
    for sibling in ledger.sharing_paths:
        if sibling is not ledger and sibling.entries.any_between(first, end):
            look = partial(_note_wider_rows, ledger, sibling, also_elsewhere)
            yield from sibling.read_again(*sibling.local_span(first, end), look)
    low, high = ledger.local_span(first, end)
    oldest: dict[int, int] = {}
    doubted: dict[int, int] = {}
    seen: set[int] = set()

    def look_for_older_rows(read: Read, difference: Difference) -> None:
        rows, own = difference.rows, [row for row, instant in difference.doubtful if first <= instant < end]
        difference.doubtful = [pair for pair in difference.doubtful if not first <= pair[1] < end]
        seen.update(rows[LOCAL_TIME][row] for row in own)
        note_oldest(rows, oldest)
        note_oldest(rows.take(sorted(own)), doubted)
        if rows.count and rows[LOCAL_TIME][0] < low and all(oldest[series] < at for series, at in doubted.items()):
            read.stop()

    def record(_page: Page, difference: Difference) -> None:
        """A doubt stays if a table has come since the looks above, or they did not meet the row as it is spelled."""
        if (has_more := not siblings.issuperset(ledger.sharing_paths)) or may_be_respelled:
            unsure = (row for row in difference.new if has_more or difference.rows[LOCAL_TIME][row] not in seen)
            instants = {row: at for row in unsure if first <= (at := ledger.instant_of(difference.rows, row)) < end}
            difference.new = [row for row in difference.new if row not in instants]
            difference.doubtful += instants.items()
        ledger.record(read, difference, LANE_BACKFILL)

    may_be_respelled = bool(ledger.entries.stated_offsets) and not ledger.shape.aggregates
    if ledger.shape.aggregates or may_be_respelled:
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
    yield from ledger.reconcile(read, record)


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
