"""The pass over all of a table's rows: the first load, and the routine ones after it."""

from headrace.connector.rows import BEGINNING, END, whole_second
from headrace.ledger.comparing import Difference
from headrace.ledger.context import Steps
from headrace.ledger.paging import Page
from headrace.ledger.reads import Read
from headrace.ledger.table_ledger import KEEP_GONE_DAYS, TableLedger
from headrace.timestamps.units import DAY, SECOND
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL

BEFORE_ANY_ROW = -719_162 * DAY + 366 * DAY
"""Early in the year 2. A read that ends here finds only the rows that have no readable timestamp."""
_SAVE_PASS_EVERY = 30.0


class Passes:
    def __init__(self, ledger: TableLedger) -> None:
        self._ledger = ledger
        self._progress = ledger.progress
        self._source = ledger.source
        self._wanted_since_pass_began = False
        self.under_way: Read | None = None
        self.rows_expected = 0

    def want(self, whole: bool = False) -> None:
        """A pass that is under way will not do, as it is done with the newest rows."""
        self._progress.pass_wanted = self._wanted_since_pass_began = True
        self._progress.pass_owed |= whole
        self._ledger.save()

    def run(self, routine: bool) -> Steps[None]:
        """Reads the table, newest first, from where an unfinished pass had got to."""
        ledger, progress = self._ledger, self._progress
        if progress.last_pass and not routine:  # `run --once` owes the rows that a routine pass has done with, too
            progress.pass_high = END
        resumed, low = progress.pass_high < END, (start := ledger.start)
        depth = ledger.shape.schedule.back_fill_depth or self._source.settings.back_fill_depth
        if routine and depth and progress.newest is not None and not progress.pass_owed:
            low = max(low, ledger.with_context(progress.newest - round(depth * SECOND)))
        self.rows_expected = progress.rows or ledger.table.estimate_rows() or 0
        read = self.under_way = ledger.new_read(low, max(progress.pass_high, low))
        read.hurried = not routine
        self._wanted_since_pass_began = progress.pass_wanted and resumed
        saved = self._source.monotonic()

        def handle(page: Page, difference: Difference) -> None:
            nonlocal saved
            if page.low > read.low:
                progress.pass_high = whole_second(page.low + SECOND - 1)
            ledger.record(read, difference, LANE_BACKFILL, prune=True)
            if self._source.monotonic() - saved > _SAVE_PASS_EVERY:
                saved = self._source.monotonic()
                ledger.save()

        try:
            yield from ledger.compare(read, handle)
            if low == start and ledger.table.has_history:
                self._take_stock(read, (yield from undated_rows(ledger, read)), resumed)
        finally:
            self.under_way = None
        progress.last_pass, progress.pass_high = self._source.now(), END
        progress.verified_from = low
        if low == start and (low == BEGINNING or low != progress.horizon):
            progress.last_whole_pass = progress.last_pass
        progress.pass_wanted = self._wanted_since_pass_began
        progress.pass_owed &= progress.pass_wanted
        ledger.settle(low, live_from=progress.frontier)
        ledger.save()

    def _take_stock(self, read: Read, undated: Read, resumed: bool) -> None:
        """What only a pass over the whole table can tell."""
        ledger, progress = self._ledger, self._progress
        aside = undated.pager.aside
        progress.set_aside, progress.set_aside_rows = aside.summary(), aside.listed
        conclusive = not resumed and (read.low == BEGINNING or ledger.shape.time.format is not None)
        readable = read.pager.readable + undated.pager.readable
        progress.none_readable = conclusive and not readable and aside.blames_settings(read.low == BEGINNING)
        progress.rows = max(progress.rows, read.rows) if resumed else read.rows
        progress.layouts = [ledger.layout]
        ledger.unnamed.drop(unseen_since=self._source.now() // DAY - KEEP_GONE_DAYS)


def undated_rows(ledger: TableLedger, whole: Read) -> Steps[Read]:
    """A read that has seen every row without a timestamp: `whole` itself, unless `startFrom` limited it."""
    if whole.low == BEGINNING:
        return whole
    read = ledger.new_read(BEGINNING, BEFORE_ANY_ROW)
    read.lane = None
    yield from ledger.compare(read, lambda _page, _difference: None)
    return read
