"""`verify` and `resend` for one table."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from heapq import nlargest

from headrace.connector.rows import BEGINNING, END, LOCAL_TIME, whole_second
from headrace.connector.time_parser import SetAside
from headrace.ledger.aggregates import note_oldest
from headrace.ledger.diff import SERIES_ID, Difference
from headrace.ledger.digester import Blocks
from headrace.ledger.fingerprint import LAYOUTS
from headrace.ledger.jobs.deletes import DeleteCounter, count_deleted
from headrace.ledger.jobs.full_scan import undated_rows
from headrace.ledger.jobs.row_targets import repeat_tombstones
from headrace.ledger.jobs.shortfalls import note_sent_again
from headrace.ledger.reader import PAGE_CELLS, Page, ReadPlan
from headrace.ledger.recorder import identified
from headrace.ledger.series import series_of
from headrace.ledger.source import Steps
from headrace.ledger.store.daily_counts import instants_of
from headrace.ledger.store.entries import DELETED, FATE, NOT_HELD, SUSPECT, VOID, Entry
from headrace.ledger.table import TableLedger
from headrace.timestamps.ranges import Range
from headrace.timestamps.results import END_OF_TIME, FIRST_TIME
from headrace.timestamps.units import DAY, SECOND, to_datetime
from headrace_proto.v1.batch_pb2 import TRIGGER_TYPE_BACKFILL
from headrace_proto.v1.source_pb2 import Tally
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL

MOST_DAYS = 1000


class _Count:
    """Takes the pages of a read that sends nothing, and the blocks that it skips, in turn."""

    def __init__(self, ledger: TableLedger, tally: Tally) -> None:
        self._ledger, self._tally = ledger, tally
        self._lacking: dict[int, bool] = {}
        self.missing, self.changed = Counter[int](), Counter[int]()  # by day
        self.deletes, self.returned = DeleteCounter(ledger.zone), 0
        self._oldest, self._doubtful = dict[int, int](), Counter[tuple[int, int]]()

    def page(self, page: Page, difference: Difference) -> None:
        ledger, tally, lacking = self._ledger, self._tally, self._lacking
        if difference.is_plain:
            self._take_witnesses(page.low, page.high)
        rows, standing = difference.rows, [e for _, e in difference.same + difference.outdated + difference.changed]
        gone = [e for e in difference.vanished + difference.still_gone if not (e.waiting or e.flags & FATE & ~SUSPECT)]
        gone = list(set(gone) - ledger.siblings.standing_elsewhere(gone) - {*difference.misplaced, *difference.moved})
        self.deletes.take((entry for entry in standing if not entry.waiting), gone if ledger.tracks_deletes else [])
        self.returned += sum(bool(entry.flags & DELETED) for entry in standing)
        if ledger.shape.aggregates:
            note_oldest(rows, self._oldest)
        self._doubtful.update((rows[SERIES_ID][row], rows[LOCAL_TIME][row]) for row, _ in difference.doubtful)
        tally.unretracted += len(difference.misplaced) + sum(
            bool(entry.flags & VOID) for entry in difference.still_gone
        )
        self.missing.update(local_time // DAY for local_time in map(rows[LOCAL_TIME].__getitem__, difference.new))
        tally.waiting += difference.unnamed.count if difference.unnamed else 0
        self.changed.update(entry.local_time // DAY for _, entry in difference.changed if not entry.waiting)
        tally.waiting += sum(entry.waiting for _, entry in difference.changed)
        for row, entry in difference.same + difference.outdated:
            if entry.layout not in lacking:
                lacking[entry.layout] = bool(ledger.source.file.definition(LAYOUTS, entry.layout).lacks(ledger.shape))
            tally.waiting += entry.waiting
            if lacking[entry.layout] and not entry.waiting:
                self.missing[entry.local_time // DAY] += 1
            elif entry.layout != ledger.layout and not entry.waiting:
                self.changed[entry.local_time // DAY] += bool(ledger.units.changed(entry.layout, series_of(rows, row)))
            tally.flagged += bool(entry.state) and not lacking[entry.layout]

    def skipped(self, blocks: Blocks) -> None:
        for block in blocks:
            self._tally.by_digest += block.rows
            self._tally.flagged += block.flagged
            self._take_witnesses(block.low, block.high)

    def _take_witnesses(self, low: int, high: int) -> None:
        """Rows that are as they were sent may show that a newer one was deleted and not purged."""
        if self.deletes.lacks_witnesses:
            entries = map(Entry._make, self._ledger.entries.between(low, high))
            self.deletes.take((entry for entry in entries if entry.gone is None), [])

    def end(self) -> None:
        """An aggregate that has shrunk is its series' oldest if a purge has cut it, which changes nothing."""
        doubtful = self._doubtful.elements()
        self.changed.update(time // DAY for series, time in doubtful if self._oldest.get(series) != time)


def verify(
    ledger: TableLedger,
    catch_up: Steps[object] | None = None,
    instants: Range | None = None,
    with_set_aside: bool = False,
    every_row: bool = False,
) -> Steps[tuple[Tally, SetAside]]:
    """`catch_up` is a running agent's recheck. It follows the first page, so that the newest rows are not 'missing'."""
    tally = Tally(name=ledger.shape.origin, table=ledger.state.id)
    low, high = _by_its_clock(ledger, *instants) if instants else (BEGINNING, END)
    span = max(low, ledger.start), max(high, ledger.start)
    plan = ReadPlan(*span, complete=True, omits_plain=True, skips=not every_row)
    read = ledger.new_read(replace(plan, rows_unskipped=PAGE_CELLS // len(ledger.columns()) if catch_up else 0))
    count, tally.deleted = _Count(ledger, tally), ledger.days.deleted(low, high)
    yield from ledger.reconcile(read, count.page, catch_up, count.skipped)
    aside = SetAside()
    if with_set_aside or not instants:
        aside = (yield from undated_rows(ledger, read)).aside
        if ledger.table.has_history:
            ledger.state.stats.counted_set_aside(aside)
    count.end()
    missing, changed, more_deleted = count.missing, count.changed, count.deletes.rows - count.returned
    tally.missing, tally.changed = missing.total(), changed.total()
    tally.deleted = max(0, tally.deleted + more_deleted)
    if ledger.shape.sends_deletes:
        tally.unretracted += more_deleted + count_deleted(ledger)
    tally.sent = read.rows - tally.missing - tally.changed - tally.waiting
    tally.set_aside = aside.counts.total()
    tally.in_source = read.rows + tally.set_aside
    tally.set_aside_rows.extend(aside.listed)
    outstanding = dict(nlargest(MOST_DAYS, (missing + changed).items()))
    for day in outstanding:
        start, end = instants_of(day, ledger.zone)
        date = to_datetime(day * DAY).date().isoformat()
        tally.days.add(date=date, start=start, end=end, missing=missing[day], changed=changed[day])
    if ledger.state.scan.ended_at:  # else the first load is at work on them
        ledger.state.stats.verified((low, high), outstanding, tally.unretracted > 0, ledger.source.now())
    return tally, aside


def _by_its_clock(ledger: TableLedger, first: int, last: int) -> Range:
    """The local times from one instant to another, as the calendar is kept."""
    low, high = (whole_second(ledger.zone.local_time(end)) for end in (first, last))
    return nameable(low, high + SECOND)


def nameable(low: int, high: int) -> Range:
    """A source cannot be asked for a time near the years 1 or 9999, so the span is left open there."""
    return (
        BEGINNING if low < FIRST_TIME else min(low, END_OF_TIME),
        END if high > END_OF_TIME else max(high, FIRST_TIME),
    )


def send_outstanding(ledger: TableLedger, first: int, last: int) -> Steps[int]:
    """Sends the rows that `verify` would call missing or changed in this range. Returns how many values."""
    low, high = (max(end, ledger.start) for end in _by_its_clock(ledger, first, last))
    return (yield from _send(ledger, ReadPlan(ledger.with_context(low), high)))


def promised_from(ledger: TableLedger, names: Collection[str]) -> int:
    """The first instant that `startFrom` asks for, and that none of these targets has declined as history."""
    targets, shortfalls = ledger.source.outbox.targets, ledger.state.shortfalls
    declining = (name for name in names if not targets.known[name].info.wants_history)
    return max([ledger.start_instant, *(end for name in declining for _, end in shortfalls.of(name, "history"))])


def resend(ledger: TableLedger, first: int, last: int, targets: Collection[str] | None = None) -> Steps[int]:
    """Sends the rows from one instant to another under the identities that they have. Returns how many values."""
    plan = ReadPlan(*nameable(*ledger.local_span(first, last)), complete=True, asked=(first, last))
    sent = yield from _send(ledger, plan, targets)
    yield from repeat_tombstones(ledger, first, last, targets)
    with ledger.source.file.transaction():
        note_sent_again(ledger, targets, (first, last + 1))
    if targets is None:
        ledger.state.mapping.resent(first, last)
    return sent


def send_survivors(ledger: TableLedger) -> Steps[None]:
    """Their entries are outdated, so this leaves out those that another read, of any table, has sent since."""
    while span := ledger.state.backlog.next_survivors():
        yield from _send(ledger, ReadPlan(*nameable(*ledger.local_span(span[0], span[1] - 1)), asked=(END, END)))
        ledger.state.backlog.sent_survivors(span)


def _send(ledger: TableLedger, plan: ReadPlan, targets: Collection[str] | None = None) -> Steps[int]:
    """Sends what differs to every target, and the unchanged rows that the plan asks for to these."""
    read = ledger.new_read(replace(plan, lane=LANE_BACKFILL, late_before=ledger.state.live.complete_until))
    first, last = plan.asked or (END, END)
    sent = 0

    def send(page: Page, difference: Difference) -> None:
        nonlocal sent
        before, outbox = ledger.batcher.values_sent, ledger.source.outbox
        with outbox.only(targets if page.high <= ledger.state.retention.forgotten_before else None):
            ledger.record(read, difference, LANE_BACKFILL)
        with outbox.transaction(), outbox.only(targets):
            send_unchanged(ledger, difference, first, last, to_all=targets is None)
        sent += ledger.batcher.values_sent - before

    yield from ledger.reconcile(read, send)
    ledger.settle(plan.low, live_from=END)
    ledger.state.stats.verified((plan.low, plan.high), {}, False, read.plan.began)
    return sent


def send_unchanged(ledger: TableLedger, difference: Difference, first: int, last: int, to_all: bool = False) -> None:
    """Those from one instant to another that consumers are to hold. The caller holds the transaction.

    Values that were retracted by hand come back only for all targets together, as they share their manifests.
    """
    paired = [(row, e) for row, e in difference.same + difference.outdated if not e.flags & NOT_HELD]
    known = [(row, entry) for row, entry in paired if first <= entry.instant <= last]
    for points, pairs in ({ledger.shape.points: known} if to_all else ledger.withdrawn().by_points_left(known)).items():
        rows = identified(difference.rows, pairs)
        ledger.batcher.send(rows, TRIGGER_TYPE_BACKFILL, LANE_BACKFILL, replace(ledger.shape, points=points))
