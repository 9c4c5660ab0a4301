"""Reads again, for those series alone, the spans that a read had to leave out."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace

from headrace.connector.rows import LOCAL_TIME, STATED_OFFSET
from headrace.errors import Busy, Fault, Unreachable
from headrace.ledger.context import Step, Steps
from headrace.ledger.paging import Page, Pager
from headrace.ledger.recording import identified
from headrace.ledger.table_ledger import KEEP_GONE_DAYS, TableLedger
from headrace.timestamps.ranges import Range, without
from headrace.timestamps.units import DAY, HOUR
from headrace_proto.v1.batch_pb2 import TRIGGER_TYPE_BACKFILL
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL


def fill_gaps(ledger: TableLedger) -> Steps[None]:
    """A series that is no longer listed is waited for as long as a row that is gone."""
    progress, labels, long_ago = ledger.progress, ledger.table.labels, ledger.source.now() - KEEP_GONE_DAYS * DAY
    progress.unread = {
        name: unread for name, unread in progress.unread.items() if name in labels or unread.spans[-1][1] > long_ago
    }
    ledger.save()
    alike: defaultdict[tuple[Range, bool], set[str]] = defaultdict(set)
    for name, unread in progress.unread.items():
        for span in unread.spans:
            alike[span, unread.resend].add(name)
    for (span, resend), series in sorted(alike.items(), reverse=True):
        try:
            yield from _fill(ledger, series, span, resend)
        except (Unreachable, Busy):
            raise
        except Fault:  # how a source refuses all that was asked for. The gap stays, and stays reported
            yield Step(LANE_BACKFILL)


def _fill(ledger: TableLedger, series: set[str], span: Range, resend: bool) -> Steps[None]:
    """Begins with a short slice and drops a series when it fails, so one that fails for ever costs little."""
    (low, high), length = span, HOUR
    while high > low and (series := series & ledger.table.labels.keys()):
        start = max(low, high - length)
        pager = Pager(ledger.table.only(series), ledger.dating, ledger.columns(), ledger.source.records.scratch_folder)
        with closing(pager.pages(start, high, ledger.table.ordered)) as pages:
            for page in pages:
                series = series.difference(*(gap.series for gap in pager.take_gaps()))
                if not series:
                    return
                if page:
                    _send(ledger, page, series, resend)
                    _close(ledger, series, (page.low, page.high))
                yield Step(LANE_BACKFILL, pager.exclusive)
        high, length = start, length * 4


def _send(ledger: TableLedger, page: Page, series: Collection[str], resend: bool) -> None:
    rows = page.rows
    facts = enumerate(zip(rows[ledger.shape.series_columns[0]], rows[LOCAL_TIME], rows[STATED_OFFSET], strict=True))
    wanted = [i for i, (name, *time) in facts if name in series and (resend or ledger.is_wanted(*time))]
    rows = ledger.named(rows.take(wanted))[0]
    if resend and rows.count:
        with ledger.source.outbox.transaction():
            known = identified(rows, list(ledger.entries_of(rows).items()))
            ledger.sender.send(known, TRIGGER_TYPE_BACKFILL, LANE_BACKFILL)
    ledger.add(rows, LANE_BACKFILL)


def _close(ledger: TableLedger, series: Collection[str], done: Range) -> None:
    left = (
        (name, replace(unread, spans=without(unread.spans, done)) if name in series else unread)
        for name, unread in ledger.progress.unread.items()
    )
    ledger.progress.unread = {name: unread for name, unread in left if unread.spans}
    ledger.save()
