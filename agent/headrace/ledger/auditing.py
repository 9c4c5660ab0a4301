"""`verify` and `resend` for one table."""

from headrace.connector.rows import BEGINNING, END, whole_second
from headrace.connector.time_parser import SetAside
from headrace.ledger.comparing import Difference
from headrace.ledger.context import Steps
from headrace.ledger.fingerprint import LAYOUTS
from headrace.ledger.paging import Page
from headrace.ledger.passes import undated_rows
from headrace.ledger.recording import identified
from headrace.ledger.table_ledger import TableLedger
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
    low, high = (
        (_local_time(ledger, instants[0]), _local_time(ledger, instants[1]) + SECOND) if instants else (BEGINNING, END)
    )
    read = ledger.new_read(max(low, ledger.start), max(high, ledger.start))
    read.lane, read.complete = None, True
    lacking: dict[int, bool] = {}

    def count(_page: Page, difference: Difference) -> None:
        tally.missing += len(difference.new)
        tally.waiting += difference.unnamed.count if difference.unnamed else 0
        tally.changed += sum(not entry.waiting for _, entry in difference.changed)
        tally.waiting += sum(entry.waiting for _, entry in difference.changed)
        for _, entry in difference.same + difference.outdated:
            if entry.layout not in lacking:
                lacking[entry.layout] = bool(
                    ledger.source.records.definition(LAYOUTS, entry.layout).lacks(ledger.shape)
                )
            tally.waiting += entry.waiting
            tally.missing += lacking[entry.layout] and not entry.waiting
            tally.flagged += bool(entry.state) and not lacking[entry.layout]

    yield from ledger.compare(read, count, after_first_fetch=catch_up)
    aside = SetAside() if instants else (yield from undated_rows(ledger, read)).pager.aside
    tally.sent = read.rows - tally.missing - tally.changed - tally.waiting
    tally.set_aside = aside.counts.total()
    tally.in_source = read.rows + tally.set_aside
    tally.set_aside_rows.extend(aside.listed)
    return tally, aside


def _local_time(ledger: TableLedger, instant: int) -> int:
    """A range is verified by the table's clock, as its calendar is kept."""
    return whole_second(ledger.zone.local_time(instant))


def resend(ledger: TableLedger, first: int, last: int) -> Steps[int]:
    """Sends the rows from one instant to another under the identities that they have. Returns how many values."""
    read = ledger.new_read(*ledger.local_span(first, last))
    read.complete, read.asked = True, (first, last)
    sent = 0

    def send(_page: Page, difference: Difference) -> None:
        nonlocal sent
        before = ledger.sender.values_sent
        rows = difference.rows
        ledger.record(read, difference, LANE_BACKFILL)
        known = [pair for pair in difference.same + difference.outdated if first <= pair[1].instant <= last]
        with ledger.source.outbox.transaction():
            ledger.sender.send(identified(rows, known), TRIGGER_TYPE_BACKFILL, LANE_BACKFILL)
        sent += ledger.sender.values_sent - before

    yield from ledger.compare(read, send)
    ledger.settle(read.low, live_from=END)
    return sent
