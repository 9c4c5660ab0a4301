"""One table's ledger, and the operation on it: read a range, compare, send the difference."""

import math
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing, nullcontext

from headrace.batches.records import folder_of
from headrace.connector.contract import Table
from headrace.connector.rows import BEGINNING, END, LOCAL_TIME, SERIES, STATED_OFFSET, Rows, whole_second
from headrace.connector.time_parser import TIME_SETTINGS, SetAside, TimeParser
from headrace.errors import Busy
from headrace.ledger.comparing import Comparer, Difference
from headrace.ledger.context import SourceLedger, Step, Steps
from headrace.ledger.days import Days
from headrace.ledger.entries import Entries, Entry
from headrace.ledger.fingerprint import LAYOUTS, Layout, columns_of
from headrace.ledger.members import Members
from headrace.ledger.naming import Unnamed, with_series
from headrace.ledger.paging import OutOfOrder, Page, Pager
from headrace.ledger.parts import Part, Unread
from headrace.ledger.reads import Read, in_pieces
from headrace.ledger.recording import Counting, Recorder
from headrace.ledger.sending import Sender
from headrace.ledger.snapshots import dated_when_read, read_whole
from headrace.ledger.starting import start_of
from headrace.ledger.waiting import WaitingRoom
from headrace.timestamps.ranges import covering
from headrace.timestamps.repeated_hour import CONTEXT
from headrace.timestamps.units import DAY, SECOND
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL, LANE_LIVE, Lane

KEEP_GONE_DAYS = 30
_NAMES_MAX_AGE = 30.0
_MAX_OVERTAKEN = 500_000
_MOST_GAPS_A_SERIES = 8


class TableLedger:
    def __init__(self, source: SourceLedger, table: Table, part: Part) -> None:
        self.source = source
        self.table = table
        self.shape = shape = table.shape
        self.part = part
        self.progress = part.progress
        self.dating = TimeParser(shape.time)
        self.zone = self.dating.zone
        self.rows_read = 0
        self.looked = self.progress.looked
        self._trust_order = True
        self.reads: list[Read] = []
        self._written_since_weighing = False
        self.folder = folder_of(source.header.source, shape.name, shape.folder)
        self.members = Members(part)
        self.days = Days(part)
        records = source.records
        with records.transaction():
            self.dating_id = records.define(TIME_SETTINGS, shape.time)
            self.layout = records.define(LAYOUTS, Layout.of(shape))
            self._start = start_of(source, self.dating)
            self._note_mapping()
        self.entries = Entries(part, self.dating_id)
        self.waiting = WaitingRoom(records, self.entries, shape, self.layout, self.zone)
        self.sender = Sender(source, part.id, shape, self.zone, lambda: self.table.labels)
        self.unnamed = Unnamed(part, shape.lookup_column)
        self._names: Mapping[str, str] = {}
        self._last_unknown_id = source.monotonic()
        self._mapped_columns = columns_of(shape)
        self._comparer = Comparer(records, shape, self.layout, self.dating, self.entries)
        self._recorder = Recorder(
            records, shape, self.layout, self.zone, self.entries, self.waiting, self.sender, self.days
        )

    def _note_mapping(self) -> None:
        """History is read again whenever the mapping asks for something that it did not ask for before."""
        progress, start = self.progress, self._start.lowest
        widened = progress.start is not None and start < progress.start
        if widened or progress.layouts[-1:] != [self.layout] or progress.series_columns != self.shape.series_columns:
            progress.start_over()
            if progress.horizon > BEGINNING:  # the forgotten rows will be counted again
                self.days.recount(self.dating_id)
        if progress.series_columns != self.shape.series_columns:
            self.members.clear()
        progress.layouts = [*(layout for layout in progress.layouts if layout != self.layout), self.layout]
        progress.series_columns, progress.start = self.shape.series_columns, start
        progress.dating, progress.missing_since = progress.dating or self.dating_id, 0
        self.part.save()

    def is_wanted(self, local_time: int, written: int | None) -> bool:
        return local_time >= self.progress.retracted_from or self._start.admits(local_time, written)

    def _wanted(self, read: Read, rows: Rows, indexes: Iterable[int]) -> list[int]:
        local_times, written, (first, last) = rows[LOCAL_TIME], rows[STATED_OFFSET], read.asked
        return [
            i for i in indexes if self.is_wanted(local_times[i], written[i]) or first <= self.instant(rows, i) <= last
        ]

    @property
    def needs_redating(self) -> bool:
        return self.progress.dating != self.dating_id

    @property
    def start(self) -> int:
        """The oldest local time that may be wanted."""
        progress = self.progress
        start = min(BEGINNING if progress.start is None else progress.start, progress.retracted_from)
        return max(start, progress.horizon) if progress.last_pass else start

    def with_context(self, low: int) -> int:
        """A read does not begin inside a repeated hour, nor among the rows before it that are its evidence."""
        for shift in self.zone.shifts(low, low + CONTEXT):
            if shift.repeated:
                low = min(low, shift.start - CONTEXT)
        return max(whole_second(low), self.start)

    def columns(self, *more: str) -> dict[str, str]:
        """The columns to read: the mapping's, and those by which older entries can still be compared."""
        records, columns = self.source.records, {name: name for name in self._mapped_columns}
        older = [name for layout in self.progress.layouts[:-1] for name in records.definition(LAYOUTS, layout).columns]
        if wanted := [name for name in (*older, *more) if name not in columns]:
            own = {name.casefold(): name for name in self.table.columns}
            columns |= {name: own[name.casefold()] for name in wanted if name.casefold() in own}
        return columns

    def has_series(self, name: str) -> bool:
        return name in self.members.names or name in self.table.labels

    def local_span(self, first: int, last: int) -> tuple[int, int]:
        """Whole seconds that hold every row from one instant to another."""
        written = [offset for offset, is_written in self.entries.shelves if is_written]
        # Where rows state their offsets, those that were never read may state any.
        known = (self.progress.last_pass and first - DAY >= self.start) or (self.entries.shelves and not written)
        return self.dating.local_span(first, last, written if known else None)

    def entries_of(self, rows: Rows) -> dict[int, Entry]:
        """By index, for those in the ledger. The rows have their series, and are all of their local time and series."""
        return self._comparer.entries_of(rows, (self.looked, self.source.now()))

    def new_read(self, low: int, high: int = END) -> Read:
        pager = Pager(self.table, self.dating, self.columns(), self.source.records.scratch_folder)
        return Read(low, high, pager, late_before=self.progress.covered)

    def compare(
        self, read: Read, handle: Callable[[Page, Difference], None], after_first_fetch: Steps[object] | None = None
    ) -> Steps[None]:
        """Hands each page of the read to `handle`, with what differs."""
        if not self.table.has_history:
            return
        self.refresh_names()
        self.reads.append(read)
        try:
            with closing(self._pages(read)) as pages:
                for whole in pages:
                    self._note_gaps(read)
                    if whole and after_first_fetch and not read.pager.exclusive:
                        yield from after_first_fetch
                        after_first_fetch = None
                    for page in in_pieces(whole, self.entries) if whole else ():
                        with read.pager.reading_ahead() if read.hurried and page.low > read.low else nullcontext():
                            self._compare_page(read, page, handle)
                        if page.low > read.low:
                            yield Step(read.lane, read.pager.exclusive)
                    if not whole:
                        yield Step(read.lane, read.pager.exclusive)
        except OutOfOrder:
            self._trust_order, self.progress.pass_high = False, END
            raise Busy("The table's rows did not come in order of time, so it is read again") from None
        finally:
            self.reads.remove(read)
            self.rows_read += read.pager.fetched

    def _note_gaps(self, read: Read) -> None:
        """They are on disk before any progress moves past them. The future is left to later reads."""
        for series, low, high in read.pager.take_gaps():
            span = low, min(high, whole_second(self.zone.local_time(self.source.now())) + SECOND)
            unread = dict(self.progress.unread)
            for name in series if span[0] < span[1] else ():
                known = unread.get(name, Unread([]))
                spans = covering([*known.spans, span], _MOST_GAPS_A_SERIES)
                unread[name] = Unread(spans, known.resend or read.asked[0] < END)
            self.progress.unread = unread
            self.save()

    def _pages(self, read: Read) -> Generator[Page | None, None, None]:
        if self.shape.time.columns:
            yield from read.pager.pages(read.low, read.high, self.table.ordered and self._trust_order)
            return
        read.low, read.high = BEGINNING, END
        rows, _ = self.named(read_whole(read.pager))
        yield Page(BEGINNING, END, dated_when_read(rows, self._comparer, self.entries, self.source.now()))

    def named(self, rows: Rows) -> tuple[Rows, Rows]:
        return with_series(rows, self.shape, self._names)

    def refresh_names(self) -> None:
        """Rows that waited for a name are sent before any read uses it, so that none is sent twice."""
        if self.table.lookup is None:
            return
        # A new tag's name comes within moments. An id that has had none for long may never get one.
        waited = self.source.monotonic() - self._last_unknown_id if self.unnamed.counts else math.inf
        names = self.table.lookup(min(_NAMES_MAX_AGE, max(1, waited / 4)))
        if names is self._names:
            return
        if not self.source.outbox.is_rehearsal and not self.needs_redating:
            for rows in self.unnamed.release(names, self._mapped_columns):
                self.add(with_series(self.dating.date(rows, SetAside()).by_time(), self.shape, names)[0])
        self._names = names

    def add(self, rows: Rows, lane: Lane.ValueType | None = None) -> None:
        """Records dated rows, oldest first, that are not all the rows of their local times."""
        if not rows.count:
            return
        read, now = self.new_read(rows[LOCAL_TIME][0], rows[LOCAL_TIME][-1] + 1), self.source.now()
        read.newest, read.newest_instant = self._newest_past(rows, now) if self.table.pushed else (None, 0)
        read.late_before = BEGINNING  # they came in time, and were pushed or have waited
        lane = lane or (LANE_LIVE if read.high > self.progress.frontier else LANE_BACKFILL)
        self.record(read, self._comparer.compare_some(rows, (self.looked, now)), lane)

    def _compare_page(self, read: Read, page: Page, handle: Callable[[Page, Difference], None]) -> None:
        if len(read.overtaken) > _MAX_OVERTAKEN:
            raise Busy("The table changed too much during a read, so it is read again")
        now = self.source.now()
        read.rows += page.rows.count
        if read.newest is None:
            read.newest, read.newest_instant = self._newest_past(page.rows, now)
        rows, unnamed = self.named(page.rows)
        difference = self._comparer.compare(page._replace(rows=rows), (self.looked, now), read.overtaken, read.complete)
        if self._start.local_time > BEGINNING and page.low < self._start.local_time + 2 * DAY:
            found = len(difference.new) + unnamed.count
            difference.new = self._wanted(read, difference.rows, difference.new)
            unnamed = unnamed.take(self._wanted(read, unnamed, range(unnamed.count)))
            read.rows -= found - len(difference.new) - unnamed.count
        difference.unnamed = unnamed if unnamed.count else None
        handle(page, difference)
        read.high = page.low

    def _newest_past(self, rows: Rows, now: int) -> tuple[int | None, int]:
        for index in reversed(rows.indexes_between(BEGINNING, now + DAY)):
            if (instant := self.instant(rows, index)) <= now:
                return rows[LOCAL_TIME][index], instant
        return None, 0

    def instant(self, rows: Rows, index: int) -> int:
        """A row's instant; in a repeated hour, the earlier one."""
        local_time: int = rows[LOCAL_TIME][index]
        return local_time - self.dating.offsets(local_time, rows[STATED_OFFSET][index])[0]

    @property
    def rows_fetched(self) -> int:
        return self.rows_read + sum(read.pager.fetched for read in list(self.reads))

    def record(self, read: Read, difference: Difference, lane: Lane.ValueType, prune: bool = False) -> None:
        """Commits the difference, its batches and the progress together."""
        now = self.source.now()
        if read.newest is not None and (self.progress.newest is None or read.newest > self.progress.newest):
            self.progress.newest, self.progress.newest_instant = read.newest, read.newest_instant
        if difference.unnamed:
            ids = len(self.unnamed.counts)
            difference.more_unnamed = self.unnamed.hold(difference.unnamed, now // DAY)
            self._last_unknown_id = self.source.monotonic() if len(self.unnamed.counts) > ids else self._last_unknown_id
        expired = [
            entry
            for entry in (difference.still_gone if prune else ())
            if not entry.waiting and (entry.gone or 0) < now // DAY - KEEP_GONE_DAYS
        ]
        paired = [entry for _, entry in difference.changed + difference.outdated]
        if not (difference.new or paired or difference.vanished or expired):
            return
        with self.source.outbox.transaction():
            self._recorder.record(difference, lane, now, self._counting(read))
            if self.shape.series_columns:
                self.members.add(map(difference.rows[SERIES].__getitem__, difference.new))
            self.entries.forget(expired)
            self.save()
        self._written_since_weighing = True
        local_times = difference.rows[LOCAL_TIME]
        self._overtake(
            read, [*map(local_times.__getitem__, difference.new), *(e.local_time for e in paired + difference.vanished)]
        )

    def _counting(self, read: Read) -> Counting:
        progress = self.progress
        if progress.last_pass:
            return Counting(progress.horizon, self.start, read.late_before)
        return Counting(BEGINNING, min(progress.pass_high, progress.frontier), read.late_before)

    def _overtake(self, writer: Read, local_times: Iterable[int]) -> None:
        if writer not in self.reads:  # rows from `add` do not stand for the other rows of their local times
            return
        for read in self.reads:
            if read is not writer:
                read.overtaken.update(local_time for local_time in local_times if read.low <= local_time < read.high)

    def save(self) -> None:
        self.progress.looked = self.looked
        self.part.save()

    def settle(self, loaded_from: int, live_from: int) -> None:
        """Sends the waiting rows that have evidence, or have waited long enough.

        New rows are weighed only once the rows around them are in the ledger, as they are from `loaded_from` on.
        """
        written, self._written_since_weighing = self._written_since_weighing, False
        if written:
            self.waiting.recount()
        patience = round(self.source.settings.ambiguous_back_fill_period * SECOND)
        for shift, _, unweighed in self.waiting.hours:
            give_up = self.source.now() >= shift.end - shift.after + patience
            loaded = loaded_from <= max(shift.start - CONTEXT, self.start)
            if not ((loaded and (unweighed or written)) or (give_up and not unweighed)):
                continue
            lane = LANE_LIVE if shift.end > live_from else LANE_BACKFILL
            for verdicts in self.waiting.verdicts(shift, give_up):
                with self.source.outbox.transaction():
                    for rows, shape in self.waiting.release(verdicts):
                        self._recorder.send_new(rows, lane, shape)
            self.waiting.mark_weighed(shift)
            self.waiting.recount()
