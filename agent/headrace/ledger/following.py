"""Keeps up with a table's newest rows: those that it pushes, the poll, and the recheck."""

from dataclasses import dataclass

from headrace.connector.contract import Changes, Columns, Table
from headrace.connector.rows import BEGINNING, END, LOCAL_TIME, Rows, whole_second
from headrace.connector.time_parser import MAX_LISTED, SetAside
from headrace.ledger.comparing import Difference
from headrace.ledger.context import Steps
from headrace.ledger.forgetting import forget_old_entries
from headrace.ledger.paging import Page, span_of
from headrace.ledger.passes import Passes
from headrace.ledger.reads import Read
from headrace.ledger.table_ledger import TableLedger
from headrace.timestamps.ranges import covering
from headrace.timestamps.repeated_hour import CONTEXT
from headrace.timestamps.units import SECOND
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL, LANE_LIVE

_FIRST_LOOK_BACK = 10 * SECOND
_MOST_SPANS, _MOST_SCANS = 100, 3


@dataclass
class _Watch:
    """What the last poll saw: `older` rows in [low, split), and the table's token for the rows from `low` on."""

    low: int
    split: int
    older: int
    token: object


@dataclass
class _Found:
    read: Read
    growth: int = 0
    useful: int = 0
    before_split: int = 0


class _Flood(Exception):
    """More than a window of rows has come since the last poll."""


class Follower:
    def __init__(self, ledger: TableLedger) -> None:
        self.ledger = ledger
        self._progress = ledger.progress
        self._source = ledger.source
        self._watch: _Watch | None = None
        self._tags: set[str] = set()
        self._pushed_until: int | None = None
        """The newest pushed local time, or the time of its push if the source's clock is ahead."""
        self.caught_up = False
        self.recheck_wanted = False
        self.passes = Passes(ledger)
        self.last_news = self._source.monotonic()

    def adopt(self, table: Table) -> None:
        """Takes the table as it was just listed. A tag that has joined a stream gets what history a pass reaches."""
        ledger = self.ledger
        ledger.table = table
        if ledger.shape.schedule.forgets and table.has_history:
            if self._progress.last_pass and table.labels.keys() - (self._tags or ledger.members.names):
                self.passes.want()
            self._tags = set(table.labels)

    def push(self, columns: Columns) -> None:
        """Commits rows that the source has pushed."""
        ledger, progress, aside = self.ledger, self._progress, SetAside()
        rows = Rows({name: columns[own] for name, own in ledger.columns().items()})
        ledger.rows_read += rows.count
        rows = ledger.named(ledger.dating.date(rows, aside).by_time())[0]
        for cause, (count, example) in aside.summary().items():
            progress.set_aside = progress.set_aside | {
                cause: (progress.set_aside.get(cause, (0, ""))[0] + count, example)
            }
        if aside.counts:
            progress.set_aside_rows = [*aside.listed, *progress.set_aside_rows][:MAX_LISTED]
            ledger.save()
        now = ledger.zone.local_time(self._source.now())
        if progress.frontier == END:  # or an outage before the first recheck would go unnoticed
            progress.frontier = self._window_before(now)
        if rows.count:
            self._pushed_until = max(self._pushed_until or BEGINNING, min(rows[LOCAL_TIME][-1], now))
        ledger.add(rows, LANE_LIVE)
        self._settle(progress.frontier)

    def interrupt(self) -> None:
        """The table was out of reach, so anything may have happened to it."""
        self._watch, self.caught_up = None, False

    def window_low(self, newest: int | None) -> int:
        """The oldest local time that is watched closely."""
        if newest is None:
            is_empty = self._progress.last_pass and not self._progress.pass_wanted
            return (
                self.ledger.start if is_empty else self._window_before(self.ledger.zone.local_time(self._source.now()))
            )
        # Rows that state different offsets are not in order of local time.
        written = [offset for offset, is_written in self.ledger.entries.shelves if is_written] or [0]
        return self._window_before(newest - (max(written) - min(written)))

    def _window_before(self, local_time: int) -> int:
        window = self.ledger.shape.schedule.recheck_window or self._source.settings.recheck_window
        return self.ledger.with_context(local_time - round(window * SECOND))

    def _tail_from(self, newest: int | None) -> int:
        """Where new rows are expected. The second pass of a repeated hour begins at the hour's start."""
        if newest is None:
            return BEGINNING
        shift = self.ledger.zone.shift_at(newest)
        overlap = round(self.ledger.shape.schedule.overlap * SECOND)
        return whole_second((shift.start if shift and shift.repeated else newest) - overlap)

    def poll(self, move_window: bool) -> Steps[float]:
        """Reads what has come or is known to have changed. Returns the share of the work that was in vain."""
        ledger, progress = self.ledger, self._progress
        if ledger.table.pushed:
            self.recheck_wanted |= move_window
            return 0
        if ledger.unnamed.counts:
            ledger.refresh_names()
        changes = ledger.table.changes(progress.mark) if ledger.table.changes else None
        finds = yield from self._read_new(move_window)
        read_from = min((found.read.low for found in finds), default=END)
        if changes:
            for low, high in self._changed_spans(changes, below=read_from):
                finds.append((yield from self._read_live(low, high)))
            if changes.columns is None:
                self.passes.want(whole=True)
            if changes.mark != progress.mark:
                progress.mark = changes.mark
                ledger.save()
        if self.caught_up and finds:
            progress.covered = progress.newest_instant
        self._settle(read_from)
        return 1 - sum(found.useful for found in finds) / max(1, sum(found.read.pager.fetched for found in finds))

    def _changed_spans(self, changes: Changes, below: int) -> list[tuple[int, int]]:
        """A few spans that cover the changed rows, parted at the widest gaps."""
        ledger = self.ledger
        if not changes.columns:
            return []
        rows = Rows(dict(zip(ledger.shape.time.columns, changes.columns, strict=True)))
        local_times = ledger.dating.format.parse(ledger.dating.stored(rows))
        readable = (
            local_time
            for index, local_time in enumerate(local_times.local_times)
            if index not in local_times.unreadable
        )
        seconds = {whole_second(local_time) for local_time in readable if ledger.start <= local_time < below}
        most = _MOST_SPANS if ledger.table.ordered else _MOST_SCANS
        return covering(((second, second + SECOND) for second in seconds), most)

    def _read_new(self, move_window: bool) -> Steps[list[_Found]]:
        """Reads new rows, and late ones if the window's count has changed."""
        ledger, table, watch = self.ledger, self.ledger.table, self._watch
        low = self.window_low(self._progress.newest)
        if not self.caught_up:  # the recheck is reading what came while we were away
            low = max(low, self.window_low(ledger.zone.local_time(self._source.now())))
        if watch is None or move_window or low < watch.low:
            watch, self.recheck_wanted = None, True
        split = watch.split if watch else max(low, self._tail_from(self._progress.newest))
        low = watch.low if watch else low
        probe = table.probe(span_of(low, END).low, split if table.selective and split > low else None)
        late = probe.older - watch.older if watch and probe.older is not None else 0
        if watch and probe.token == watch.token and not late:
            return []
        try:
            tail = yield from self._read_live(split if table.selective else low, recent_only=True)
        except _Flood:  # the recheck catches up with it, and the next poll is on time
            self.interrupt()
            self.recheck_wanted = True
            return []
        finds = [tail]
        high, reach = split, _FIRST_LOOK_BACK
        while late and high > low:
            finds.append((yield from self._read_live(max(low, split - reach), high)))
            late, high, reach = late - finds[-1].growth, finds[-1].read.low, reach * 32
        following = max(split, self._tail_from(tail.read.newest))
        older = (probe.older or 0) + tail.before_split if table.selective else 0
        self._watch = _Watch(low, following, older, probe.token)
        if any(found.read.overtaken for found in finds):  # it passed over some local times, so the count proves nothing
            self._watch = None
        return finds

    def recheck(self) -> Steps[None]:
        """Reads the window, and whatever has come since the last recheck, however long ago that was."""
        ledger, progress = self.ledger, self._progress
        began, newest, pushed_until = self._source.now(), progress.newest, self._pushed_until
        low = max(ledger.start, min(self.window_low(newest), progress.frontier))
        read = (yield from self._read_live(low)).read
        if ledger.table.pushed and read.newest is None:  # the source need not keep what it pushes
            read.newest = max(
                (local_time for local_time in (newest, pushed_until) if local_time is not None), default=None
            )
        if newest is not None and read.newest is None:  # emptied, or made again with older rows
            progress.newest, progress.pass_high = None, END
            self.passes.want()
        frontier = self.window_low(read.newest) if read.newest is not None else self.window_low(None)
        moved, progress.frontier, ledger.looked, self.caught_up = frontier != progress.frontier, frontier, began, True
        progress.covered = read.newest_instant or progress.covered
        # An idle table causes no writes, except when the time of this look could be evidence.
        local_time = ledger.zone.local_time(began)
        if moved or any(shift.repeated for shift in ledger.zone.shifts(local_time - CONTEXT, local_time)):
            ledger.save()
        self._settle(low)
        if ledger.shape.schedule.forgets:
            yield from forget_old_entries(ledger)

    def _read_live(self, low: int, high: int = END, recent_only: bool = False) -> Steps[_Found]:
        found = _Found(self.ledger.new_read(low, high))
        read = found.read
        read.lane = LANE_LIVE

        def handle(page: Page, difference: Difference) -> None:
            known = [local_time for local_time in (self._progress.newest, read.newest) if local_time is not None]
            recent = not known or not page.rows.count or page.rows[LOCAL_TIME][-1] >= self.window_low(max(known))
            if recent_only and not recent:
                raise _Flood
            read.lane = lane = LANE_LIVE if recent else LANE_BACKFILL
            self.ledger.record(read, difference, lane)
            if difference.new or difference.changed:
                self.last_news = self._source.monotonic()
            found.growth += difference.growth
            found.useful += len(difference.new) + len(difference.changed)
            found.before_split += len(page.rows.indexes_between(low, self._tail_from(read.newest)))

        yield from self.ledger.compare(read, handle)
        for cause, count_and_example in read.pager.aside.summary().items():
            self._progress.set_aside = {cause: count_and_example} | self._progress.set_aside
        self._progress.set_aside_rows = self._progress.set_aside_rows or read.pager.aside.listed
        self._progress.none_readable &= not read.pager.readable
        return found

    def _settle(self, read_from: int) -> None:
        if self.caught_up:
            read_from = min(read_from, self._progress.frontier)
        self.ledger.settle(read_from, live_from=self._progress.frontier)
