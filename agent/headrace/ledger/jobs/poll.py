"""Keeps up with a table's newest rows: those that it pushes, the poll, and the recheck."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace

from headrace.connector.contract import ENVELOPE, AllChanges, Changes, Columns, Table
from headrace.connector.rows import BEGINNING, END, LOCAL_TIME, SERIES, Rows, whole_second
from headrace.connector.time_parser import SetAside
from headrace.ledger.diff import Difference
from headrace.ledger.jobs.retention import forget_old_entries
from headrace.ledger.reader import Page, Read, ReadPlan, span_of
from headrace.ledger.source import Steps
from headrace.ledger.table import TableLedger
from headrace.timestamps.ranges import covering
from headrace.timestamps.repeated_hour import CONTEXT
from headrace.timestamps.units import SECOND
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL, LANE_LIVE

_FIRST_LOOK_BACK = 10 * SECOND
_MOST_SPANS, _MOST_SCANS = 100, 3
_QUIET_PUSHES = 2.0
_COUNT_AFTER_DOUBT, _COUNT_AFTER_MISS = 60.0, 86400.0
"""For how many seconds polls count the window, once a table's list of new rows may lack one, and once it did."""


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

    @property
    def newest(self) -> int | None:
        return self.read.newest[0] if self.read.newest else None


@dataclass
class _Trust:
    """While the table's own list of new rows takes the place of the count. Times are whole seconds."""

    token: object = None
    """The table's, for the rows from the newest on."""
    listed: set[int] = field(default_factory=set)
    """By the last poll."""
    unlisted: set[int] = field(default_factory=set)
    """Of new rows that reads have found since. They came after that list was made, so the next one must have them."""


class _Flood(Exception):
    """More than a window of rows has come since the last poll."""


class _NoRoom(Exception):
    """Old rows would have to wait for room, and the next poll with them."""


class Poller:
    def __init__(self, ledger: TableLedger) -> None:
        self._ledger = ledger
        self._state = ledger.state
        self._live = ledger.state.live
        self._source = ledger.source
        self._watch: _Watch | None = None
        self._trust: _Trust | None = None
        self._counts_until = 0.0
        self._tags: set[str] = set()
        self._unweighed = 0, 0.0
        """How many waiting rows have not been weighed, and since when there have been that many."""
        self._pushed_until: int | None = None
        """The newest pushed local time, or the time of its push if the source's clock is ahead."""
        self.caught_up = False
        self._recheck_wanted = False
        self.last_news = self._source.monotonic()

    @property
    def recheck_wanted(self) -> bool:
        return self._recheck_wanted

    @recheck_wanted.setter
    def recheck_wanted(self, wanted: bool) -> None:
        self._recheck_wanted = wanted
        self._source.file.touch(self._state.id)

    def adopt(self, table: Table) -> None:
        """Takes the table as it was just listed. A tag that has joined a stream gets what history a scan reaches."""
        ledger = self._ledger
        ledger.table = table
        if ledger.shape.schedule.forgets and table.has_history:
            if self._state.scan.ended_at and ledger.series.labels.keys() - (self._tags or ledger.known_series.names):
                self._state.scan.want()
            self._tags = set(ledger.series.labels)

    def interrupt(self) -> None:
        """The table was out of reach, so anything may have happened to it."""
        self._watch, self._trust, self.caught_up = None, None, False

    def push(self, columns: Columns) -> None:
        """Commits rows that the source has pushed."""
        ledger, live, aside = self._ledger, self._live, SetAside()
        rows = Rows({name: columns[own] for name, own in ledger.columns().items()})
        rows = rows.plus({ENVELOPE: columns[ENVELOPE]}) if ledger.shape.messages else rows
        ledger.rows_read += rows.count
        rows = ledger.time_parser.date(rows, aside)
        rows = ledger.named(rows.by_time(order=range(rows.count)))[0]
        self._state.stats.pushed(aside)
        now = ledger.zone.clock(self._source.now())
        if live.recheck_from == END:  # or an outage before the first recheck would go unnoticed
            live.recheck_next_from(self._window_before(now))
        if rows.count:
            self._pushed_until = max(self._pushed_until or BEGINNING, min(rows[LOCAL_TIME][-1], now))
        if ledger.shape.messages:
            ledger.add_messages(rows)
        else:
            with self._source.outbox.transaction():
                for some in _in_turns(rows) if ledger.shape.unique else [rows]:
                    ledger.add(some, LANE_LIVE)
        self._settle(live.recheck_from)
        self._source.file.flush()

    def poll(self, move_window: bool) -> Steps[float]:
        """Reads what has come or is known to have changed. Returns the share of the work that was in vain."""
        ledger, live = self._ledger, self._live
        if ledger.table.pushed:
            self.recheck_wanted |= move_window
            self._settle_old_pushes()
            return 0
        if ledger.unnamed.counts:
            ledger.refresh_names()
        began = self._source.now()
        changes = ledger.table.changes(live.change_cursor) if ledger.table.changes else None
        listed = self._seconds_of(changes)
        is_listed = self._weigh(changes, listed)
        finds = yield from self._read_tail(self._trust, move_window) if self._trust else self._read_new(move_window)
        read_from = min((found.read.plan.low for found in finds), default=END)
        if changes:
            with suppress(_NoRoom):  # the mark stays, so a later poll comes back to them
                for low, high in self._spans_of(listed, below=read_from):
                    finds.append((yield from self._read_live(low, high, may_wait=False)))
                if changes.columns is None:
                    self._state.scan.want(whole=True)
                # Without a first mark, the next poll would begin at a later one, and pass over what lies between.
                if live.change_cursor is None or not any(found.read.overtaken for found in finds):
                    live.followed_changes(changes.mark, urgent=not (ledger.table.mark_may_lag and live.change_cursor))
        if is_listed and self._watch and self.caught_up:  # this count has found all that came before the list
            self._watch, self._trust = None, _Trust(listed=listed)
        if self.caught_up and finds:
            live.polled()
        if self.caught_up:
            ledger.zone_watch.looked(began)
        self._settle(read_from)
        return 1 - sum(found.useful for found in finds) / max(1, sum(found.read.fetched for found in finds))

    def _settle_old_pushes(self) -> None:
        """No read brings the neighbours of a row from a long past repeated hour. It is weighed once no more come."""
        ledger, now = self._ledger, self._source.monotonic()
        unweighed = sum(hour.rows for hour in ledger.waiting.hours if hour.unweighed)
        if unweighed != self._unweighed[0]:
            self._unweighed = unweighed, now
        elif unweighed and not ledger.table.has_history and now - self._unweighed[1] >= _QUIET_PUSHES:
            ledger.settle(BEGINNING, live_from=self._live.recheck_from)

    def recheck(self) -> Steps[None]:
        """Reads the window, and whatever has come since the last recheck, however long ago that was."""
        ledger, live = self._ledger, self._live
        began, known, pushed_until = self._source.now(), live.newest, self._pushed_until
        low = max(ledger.start, min(self._window_low(known), live.recheck_from))
        read = (yield from self._read_live(low, by_digest=True)).read
        newest, newest_instant = read.newest or (None, 0)
        live.had_reached(ledger.newest_before_set_back(read.plan))
        if ledger.table.pushed and newest is None:  # the source need not keep what it pushes
            newest = max((time for time in (known, pushed_until) if time is not None), default=None)
        if known is not None and newest is None:  # emptied, or made again with older rows
            live.lose_newest()
            self._state.scan.restart()
            self._state.scan.want()
        # A first load takes the rows from there on for read, and would call any other among them late.
        live.recheck_next_from(max(self._window_low(newest), BEGINNING if self._state.scan.ended_at else low))
        local_now = ledger.zone.clock(began)
        is_evidence = any(shift.repeated for shift in ledger.zone.shifts(local_now - CONTEXT, local_now))
        live.rechecked(began, newest_instant, is_evidence)
        ledger.zone_watch.looked(began, keep=True)
        self.caught_up = True
        self._settle(low)
        if ledger.shape.schedule.forgets:
            yield from forget_old_entries(ledger)

    def _window_low(self, newest: int | None) -> int:
        """The oldest local time that is watched closely."""
        ledger, scan = self._ledger, self._state.scan
        if newest is None:
            is_empty = scan.ended_at and not scan.wanted
            return ledger.start if is_empty else self._window_before(ledger.zone.clock(self._source.now()))
        # Rows that state different offsets are not in order of local time.
        stated = ledger.entries.stated_offsets or [0]
        return self._window_before(newest - (max(stated) - min(stated)))

    def _window_before(self, local_time: int) -> int:
        window = self._ledger.shape.schedule.recheck_window or self._source.settings.recheck_window
        return self._ledger.with_context(local_time - round(window * SECOND))

    def _tail_from(self, newest: int | None) -> int:
        """Where new rows are expected. The second occurrence of a repeated hour begins at the hour's start."""
        if newest is None:
            return BEGINNING
        shift = self._ledger.zone.shift_at(newest)
        overlap = round(self._ledger.shape.schedule.overlap * SECOND)
        return whole_second((shift.start if shift and shift.repeated else newest) - overlap)

    def _seconds_of(self, changes: Changes | None) -> set[int]:
        ledger = self._ledger
        if not (changes and changes.columns and changes.columns[0]):
            return set()
        rows = Rows(dict(zip(ledger.shape.time.columns, changes.columns, strict=True)))
        parsed = ledger.time_parser.format.parse(ledger.time_parser.stored(rows))
        return {whole_second(time) for index, time in enumerate(parsed.local_times) if index not in parsed.unreadable}

    def _spans_of(self, seconds: set[int], below: int) -> list[tuple[int, int]]:
        """A few spans that cover them, parted at the widest gaps. The newest is first, as it needs no room."""
        start, most = self._ledger.start, _MOST_SPANS if self._ledger.table.ordered else _MOST_SCANS
        return covering(((second, second + SECOND) for second in seconds if start <= second < below), most)[::-1]

    def _weigh(self, changes: Changes | None, listed: set[int]) -> bool:
        """Whether the list may take the place of the count. A count that begins again brings on a recheck."""
        now, trust = self._source.monotonic(), self._trust
        has_all = isinstance(changes, AllChanges) and self._ledger.table.selective
        if trust and has_all and trust.unlisted <= listed | trust.listed:
            trust.listed, trust.unlisted = listed, set()
        elif trust:
            self._trust, self._counts_until = None, now + (_COUNT_AFTER_MISS if has_all else _COUNT_AFTER_DOUBT)
        return has_all and now >= self._counts_until

    def _read_tail(self, trust: _Trust, move_window: bool) -> Steps[list[_Found]]:
        """Reads the rows from the newest on, if they have changed. The table lists the late ones."""
        if move_window:
            self.recheck_wanted = True
        low = max(self._window_low(self._live.newest), self._tail_from(self._live.newest))
        token = self._ledger.table.probe(span_of(low, END).low, None).token
        if token == trust.token or not (tail := (yield from self._read_recent(low))):
            return []
        trust.token = None if tail.read.overtaken else token
        return [tail]

    def _read_recent(self, low: int) -> Steps[_Found | None]:
        try:
            return (yield from self._read_live(low, recent_only=True))
        except _Flood:  # the recheck catches up with it, and the next poll is on time
            self.interrupt()
            self.recheck_wanted = True
            return None

    def _read_new(self, move_window: bool) -> Steps[list[_Found]]:
        """Reads new rows, and late ones if the window's count has changed."""
        table, watch = self._ledger.table, self._watch
        low = self._window_low(self._live.newest)
        if not self.caught_up:  # the recheck is reading what came while we were away
            low = max(low, self._window_low(self._ledger.zone.clock(self._source.now())))
        if watch is None or move_window or low < watch.low:
            watch, self.recheck_wanted = None, True
        split = watch.split if watch else max(low, self._tail_from(self._live.newest))
        low = watch.low if watch else low
        probe = table.probe(span_of(low, END).low, split if table.selective and split > low else None)
        late = probe.older - watch.older if watch and probe.older is not None else 0
        if watch and probe.token == watch.token and not late:
            return []
        if not (tail := (yield from self._read_recent(split if table.selective else low))):
            return []
        finds = [tail]
        high, reach = split, _FIRST_LOOK_BACK
        while late and high > low:
            finds.append((yield from self._read_live(max(low, split - reach), high)))
            late, high, reach = late - finds[-1].growth, finds[-1].read.plan.low, reach * 32
        following = max(split, self._tail_from(tail.newest))
        older = (probe.older or 0) + tail.before_split if table.selective else 0
        self._watch = _Watch(low, following, older, probe.token)
        if any(found.read.overtaken for found in finds):  # it passed over some rows, so the count proves nothing
            self._watch = None
        return finds

    def _read_live(
        self, low: int, high: int = END, recent_only: bool = False, may_wait: bool = True, by_digest: bool = False
    ) -> Steps[_Found]:
        ledger = self._ledger
        plan = ReadPlan(low, high, LANE_LIVE, late_before=self._live.complete_until)
        read = ledger.new_read(replace(plan, skips=by_digest, keeps_digests=by_digest))
        found = _Found(read)

        def handle(page: Page, difference: Difference) -> None:
            known = [time for time in (self._live.newest, found.newest) if time is not None]
            recent = not known or not page.rows.count or page.rows[LOCAL_TIME][-1] >= self._window_low(max(known))
            if recent_only and not recent:
                raise _Flood
            is_news = difference.new or difference.changed
            if is_news and not (recent or may_wait or self._source.outbox.has_room(LANE_BACKFILL)):
                raise _NoRoom
            ledger.record(read, difference, LANE_LIVE if recent else LANE_BACKFILL)
            if not may_wait:
                read.lane = LANE_LIVE
            if self._trust and may_wait:  # a listed span may take in rows that the first load has not reached
                times = difference.rows[LOCAL_TIME]
                self._trust.unlisted.update(whole_second(times[row]) for row in difference.new)
            if is_news:
                self.last_news = self._source.monotonic()
            found.growth += difference.growth + len(difference.doubtful)
            found.useful += len(difference.new) + len(difference.changed)
            found.before_split += len(page.rows.indexes_between(low, self._tail_from(found.newest)))

        yield from ledger.reconcile(read, handle)
        self._state.stats.polled(read.aside, any_readable=read.readable > 0)
        return found

    def _settle(self, read_from: int) -> None:
        if self.caught_up:
            read_from = min(read_from, self._live.recheck_from)
        self._ledger.settle(read_from, live_from=self._live.recheck_from)


def _in_turns(rows: Rows) -> list[Rows]:
    """So that each of several values for one local time and series corrects the one before."""
    seen: Counter[tuple[int, str]] = Counter()
    turns: defaultdict[int, list[int]] = defaultdict(list)
    for row, place in enumerate(zip(rows[LOCAL_TIME], rows.columns.get(SERIES, [""] * rows.count), strict=True)):
        turns[seen[place]].append(row)
        seen[place] += 1
    return [rows.take(turn) for turn in turns.values()]
