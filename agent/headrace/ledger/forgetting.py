"""Keeps the ledger of an endless stream small, by letting go of what no routine read reaches any more."""

from headrace.connector.rows import BEGINNING, whole_second
from headrace.ledger.context import Step, Steps
from headrace.ledger.table_ledger import TableLedger
from headrace.timestamps.units import SECOND

_ENTRIES_A_STEP = 50_000


def forget_old_entries(ledger: TableLedger) -> Steps[None]:
    progress, records = ledger.progress, ledger.source.records
    depth = ledger.shape.schedule.back_fill_depth or ledger.source.settings.back_fill_depth
    if (ledger.table.has_history and not depth) or progress.frontier <= BEGINNING:
        return
    kept = round((depth or 0) * SECOND) if ledger.table.has_history else 0
    horizon = whole_second(min(progress.frontier, ledger.zone.local_time(ledger.source.now())) - kept)
    # A gap is read again, so its entries are kept, though not for ever.
    horizon = max(horizon - kept, min([horizon, *(unread.spans[0][0] for unread in progress.unread.values())]))
    # A first load reads each local time once. Any later read would take a forgotten row for a new one.
    horizon = min([horizon, *(read.low for read in ledger.reads if progress.last_pass)])
    for (offset, _), shelf in list(ledger.entries.shelves.items()):
        old = "FROM entries WHERE shelf = ? AND instant < ? AND seq >= 0"
        while records.one(f"SELECT 1 {old}", shelf, horizon - offset):
            nth = f"SELECT instant + 1 {old} ORDER BY instant LIMIT 1 OFFSET {_ENTRIES_A_STEP}"
            cut = records.one(nth, shelf, horizon - offset) or horizon - offset
            with records.transaction():
                records.db.execute(f"DELETE {old}", (shelf, cut))
                progress.horizon = max(progress.horizon, horizon)
                ledger.save()
            yield Step(None)
