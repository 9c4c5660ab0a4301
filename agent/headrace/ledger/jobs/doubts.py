"""Sends the rows that a read left in doubt, once the rows that decide have been read again.

A row that appears at an instant where another table's row stood is a correction if that row has gone, and a reading of
its own if not. An aggregate that has shrunk is a correction unless it is its series' oldest.
"""

from headrace.ledger.aggregates import note_oldest
from headrace.ledger.diff import Difference
from headrace.ledger.reader import Page, ReadPlan
from headrace.ledger.source import Steps
from headrace.ledger.table import TableLedger
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL


def resolve_doubts(ledger: TableLedger) -> Steps[None]:
    while span := ledger.state.backlog.next_doubt():
        yield from _resolve(ledger, *span)
        ledger.state.backlog.resolved_doubt()


def _resolve(ledger: TableLedger, first: int, end: int) -> Steps[None]:
    oldest: dict[int, int] = {}

    def look(_page: Page, difference: Difference) -> None:
        note_oldest(difference.rows, oldest)
        difference.doubtful = [pair for pair in difference.doubtful if not first <= pair[1] < end]

    for sibling in ledger.sharing_paths:
        if sibling is not ledger and sibling.entries.any_between(first, end):
            yield from sibling.read_again(*sibling.local_span(first, end))
    low, high = ledger.local_span(first, end)
    if ledger.shape.aggregates or ledger.entries.stated_offsets:
        yield from ledger.read_again(ledger.start if ledger.shape.aggregates else low, high, look)
    late_before, low = ledger.state.live.complete_until, max(low, ledger.start)
    plan = ReadPlan(low, max(low, high), LANE_BACKFILL, late_before=late_before, settled=(first, end), oldest=oldest)
    read = ledger.new_read(plan)
    yield from ledger.reconcile(read, lambda _, difference: ledger.record(read, difference, LANE_BACKFILL))
