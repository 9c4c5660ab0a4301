"""One table's ledger, and the operation on it: read a range, compare, send the difference."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from itertools import chain, product
from weakref import WeakKeyDictionary

from xxhash import xxh3_64_intdigest

from headrace.batches.records import folder_of
from headrace.connector.contract import ENVELOPE, Gap, Shape, Table
from headrace.connector.rows import BEGINNING, END, LOCAL_TIME, SEQ, SERIES, STATED_OFFSET, Rows, whole_second
from headrace.connector.time_parser import TIME_SETTINGS, SetAside, TimeParser
from headrace.errors import Busy
from headrace.ledger.aggregates import spare_cut_aggregates
from headrace.ledger.batcher import Batcher
from headrace.ledger.diff import FINGERPRINT, SERIES_ID, Comparer, Difference
from headrace.ledger.digester import Blocks, Digester
from headrace.ledger.fingerprint import LAYOUTS, columns_of, short
from headrace.ledger.insertion_order import InsertionOrder
from headrace.ledger.lost_column import LostColumn
from headrace.ledger.messages import judge
from headrace.ledger.reader import OutOfOrder, Page, Read, ReadPlan
from headrace.ledger.recorder import Counting, Recorder
from headrace.ledger.restater import Restater
from headrace.ledger.series import with_series
from headrace.ledger.series_index import SeriesIndex
from headrace.ledger.share_check import ShareCheck
from headrace.ledger.siblings import Siblings
from headrace.ledger.source import SourceLedger, Steps
from headrace.ledger.start_from import start_of
from headrace.ledger.store.daily_counts import DailyCounts
from headrace.ledger.store.entries import (
    DELETED,
    FATE,
    FIRST_BLOCK,
    PURGED,
    SUSPECT,
    UNHEARD,
    UNPLACED,
    VOID,
    Entries,
    Entry,
    Packing,
)
from headrace.ledger.store.former_names import FormerNames
from headrace.ledger.store.path_set import PathSet
from headrace.ledger.store.state import TableState
from headrace.ledger.store.tables import KnownSeries
from headrace.ledger.store.unnamed_rows import UnnamedRows
from headrace.ledger.units import Units
from headrace.ledger.waiting_room import WaitingRoom
from headrace.ledger.withdrawn import Withdrawn
from headrace.ledger.zone_watch import ZoneWatch
from headrace.timestamps.repeated_hour import CONTEXT
from headrace.timestamps.units import DAY, SECOND
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL, LANE_LIVE, Lane

KEEP_GONE_DAYS = 30
_NAMES_MAX_AGE = 30.0
_MAX_OVERTAKEN = 500_000
_RELEASE = version("headrace")

Handler = Callable[[Page, Difference], None]
"""What a job does with each page. It must not call the connector, which may be fetching the next one."""


def settled_before(source: SourceLedger, shape: Shape | None) -> int:
    """The instant before which rows seldom come or change."""
    window = (shape and shape.schedule.recheck_window) or source.settings.recheck_window
    return source.now() - round(window * SECOND)


class TableLedger:
    def __init__(self, source: SourceLedger, table: Table, state: TableState) -> None:
        file = source.file
        self.source = source
        self.table = table
        self.state = state
        self.shape = shape = table.shape
        self.folder = folder_of(source.header.source, shape.name, shape.folder)
        self.time_parser = TimeParser(shape.time)
        self.zone = self.time_parser.zone
        self.known_series = KnownSeries(file, state.id)
        self.series = SeriesIndex(source.header.source, shape, self.known_series, lambda: self.table)
        self.days = DailyCounts(file, state.id)
        self.path_set = PathSet(file, state.path_set)
        with file.transaction():
            self.time_settings = file.define(TIME_SETTINGS, shape.time)
            self.units = Units(source, state, shape, self.known_series)
            self.layout = self.units.layout
            self._start = start_of(source, self.time_parser)
            self._adopt_mapping()
            state.zone.adopt(self.time_settings if shape.guesses_zone else 0)
        self.zone_watch = ZoneWatch(shape, state)
        self.share_check = ShareCheck(source, shape, self.units, self.zone)
        packing = Packing(partial(settled_before, source, shape), self._gets_shares)
        self.entries = Entries(file, state.id, self.time_settings, packing)
        checks = LostColumn(source, shape, self.zone).match, self.share_check.refuted
        self.comparer = Comparer(file, shape, self.layout, self.time_parser, self.entries, *checks)
        self.siblings = Siblings(source, state, shape, self.time_parser, self.entries, self.comparer)
        self.waiting = WaitingRoom(file, self.entries, self.path_set, self.siblings, shape, self.layout, self.zone)
        self.former_names = FormerNames(file, state.id)
        self.unnamed = UnnamedRows(file, state.id, shape.lookup_column)
        self.batcher = Batcher(source, state.id, shape, self.zone, self.series.labels_of)
        self.sharing_paths: Sequence[TableLedger] = [self]
        """The tables that feed its path set now, itself among them."""
        self.all_tables: Sequence[TableLedger] = [self]
        """Those of the source."""
        self.reads: list[Read] = []
        """Those that are being reconciled."""
        self.rows_read = 0
        self.recorder = Recorder(
            file,
            shape,
            self.units,
            self.zone,
            self.entries,
            self.path_set,
            self.waiting,
            self.batcher,
            self.days,
            self.withdrawn,
        )
        self.restater = Restater(source, state, shape, self.units, self.zone)
        self._digester = Digester(source, state, self.time_parser, self.entries, self._basis, KEEP_GONE_DAYS)
        self._mapped_columns = columns_of(shape)
        self.names: Mapping[str, str] = {}
        self._last_unknown_id = source.monotonic()
        self._orders = WeakKeyDictionary[Read, InsertionOrder]()
        self._trust_order = True
        self._written_since_weighing = False

    def _gets_shares(self, first: int, last: int) -> bool:
        """Rows that come among forgotten ones may fall in a sealed block."""
        return self.share_check.covers(self.layout) and not self.path_set.forgotten(first, last)

    def _adopt_mapping(self) -> None:
        """History is read again whenever the mapping asks for something that it did not ask for before."""
        state, mapping, start = self.state, self.state.mapping, self._start.lowest
        widened = mapping.start is not None and start < mapping.start
        other_series = mapping.series_columns != self.shape.series_columns
        naming = self.shape.naming.digest if self.shape.naming else ""
        renamed = mapping.naming != naming and not self.shape.schedule.forgets  # a stream's new tags ask for a scan
        mapping.rename(naming)
        if self._has_other_layout() or widened or other_series or renamed:
            state.scan.load_again()
            if state.retention.forgotten_before > BEGINNING:  # the forgotten rows will be counted again
                self.days.recount(self.time_settings)
        if other_series:
            self.known_series.clear()
        mapping.adopt(self.time_settings, self.layout, self.shape.series_columns, start)
        state.retention.found()

    def _has_other_layout(self) -> bool:
        """A unit for a tag that has had no value yet is no reason to read the others again."""
        file, last = self.source.file, self.state.mapping.layouts[-1:]
        if last in ((), (self.layout,)):
            return not last
        rescaled = self.units.note_change(last[0], self.known_series.names if self.shape.series_columns else [""])
        old, new = (replace(file.definition(LAYOUTS, each), measures=None) for each in (last[0], self.layout))
        return rescaled or old != new

    # The operation.

    def reconcile(
        self,
        read: Read,
        handle: Handler,
        after_first_fetch: Steps[object] | None = None,
        on_skip: Callable[[Blocks], None] = lambda _: None,
    ) -> Steps[None]:
        """Hands each page of the read to `handle`, with what differs. In its turn, `on_skip` gets what is not read."""
        if not self.table.has_history:
            return
        self.refresh_names()
        self.reads.append(read)
        compare, on_gap = partial(self._compare, read, handle), partial(self._note_gap, read.plan)
        read_down_to = partial(read.run, compare, on_gap, self.entries, after_first_fetch)
        try:
            yield from self._digester.run(read, read_down_to, on_skip) if self._uses_digests(read) else read_down_to()
        except OutOfOrder:
            self._trust_order = False
            self.state.scan.restart()
            raise Busy("The table's rows did not come in order of time, so it is read again") from None
        finally:
            self.reads.remove(read)
            self.rows_read += read.fetched

    def _uses_digests(self, read: Read) -> bool:
        """Aggregates are judged by their series' oldest rows, and a stream's entries by more than its history."""
        table, plan = read.table, read.plan
        has_digests = table.span_digest and table.ordered and self._trust_order
        is_plain = self.tracks_deletes and not (self.shape.aggregates or self.shape.messages)
        return bool((plan.skips or plan.keeps_digests) and plan.low < plan.high and has_digests and is_plain)

    def _basis(self) -> int:
        """Of all that decides how rows compare with entries. A new release may take other values from the same row."""
        shape, mapping = self.shape, self.state.mapping
        roles = shape.series_columns, shape.key_columns, shape.order_column, shape.count_column, shape.lookup_column
        wanted = mapping.naming, tuple(self._start), mapping.retracted_from
        return xxh3_64_intdigest(repr((_RELEASE, self.time_settings, self.layout, roles, wanted)).encode()) >> 1

    def _compare(self, read: Read, handle: Handler, page: Page) -> None:
        if read.has_stale_ids or len(read.overtaken) > _MAX_OVERTAKEN:
            raise Busy("The table changed too much during a read, so it is read again")
        now = self.source.now()
        rows, unnamed = self.named(page.rows)
        if not self.shape.time.columns:
            page = page._replace(rows=(rows := self.comparer.dated_when_read(rows, now)))
        read.rows += rows.count + unnamed.count
        read.newest = read.newest or self._newest_past(page.rows, now)
        since = self.state.live.last_recheck_at, now
        listing = read.plan.complete, read.plan.omits_plain
        difference = self.comparer.compare(page._replace(rows=rows), since, read.overtaken, *listing)
        unwanted: list[int] = []
        if self._start.local_time > BEGINNING and page.low < self._start.local_time + 2 * DAY:
            found = len(difference.new) + unnamed.count
            new, difference.new = difference.new, self._wanted(read.plan, difference.rows, difference.new)
            unwanted = sorted(map(rows[LOCAL_TIME].__getitem__, set(new).difference(difference.new)))
            unnamed = unnamed.take(self._wanted(read.plan, unnamed, range(unnamed.count)))
            read.rows -= found - len(difference.new) - unnamed.count
        difference.unnamed = unnamed if unnamed.count else None
        first, end = read.plan.settled or (END, END)
        self.siblings.identify(
            difference, lambda instant: first <= instant < end, also_elsewhere=read.plan.also_elsewhere
        )
        if self.shape.aggregates:
            moved = self._renamed_series(lambda name, _: [name]) if self.state.mapping.names_moved else ()
            spare_cut_aggregates(difference, read.plan, self.state.live.newest, moved)
        if self.state.mapping.names_moved:
            difference.misplaced = self._misplaced(difference)
            difference.orphaned = self._orphaned(difference)
        if self.state.units.changing and self.shape.schedule.forgets:
            self.units.note_read(rows, partial(self.instant_of, rows))
        if not read.with_hashes:
            handle(page, difference)
            return
        with self.source.outbox.transaction():
            handle(page, difference)
            self._digester.keep(read, page, difference, unwanted)

    def _misplaced(self, difference: Difference) -> list[Entry]:
        gone = [e for e in difference.vanished + difference.still_gone if not (e.waiting or e.flags & VOID)]
        left: set[tuple[int, int]] = set()
        for rows in self.formerly_named(difference.rows, only_if_taken=True) if gone else ():
            left.update(zip(rows[LOCAL_TIME], self.source.file.series_ids(rows[SERIES]), strict=True))
        return [entry for entry in gone if entry[:2] in left]

    def _orphaned(self, difference: Difference) -> list[Entry]:
        unjudged = (e for e in difference.vanished + difference.still_gone if not e.flags & FATE & ~SUSPECT)
        gone = {entry for entry in unjudged if not entry.waiting}.difference(difference.misplaced)
        passed_on = self.series_passed_on() if gone else ()
        return [entry for entry in gone if entry.series in passed_on]

    def withdrawn(self) -> Withdrawn:
        return Withdrawn(self.source, self.shape, (sibling.state for sibling in self.sharing_paths))

    def record(self, read: Read, difference: Difference, lane: Lane.ValueType) -> None:
        """Commits the difference, its batches and the table's state together."""
        now, read.lane = self.source.now(), lane
        if difference.unnamed:
            ids = len(self.unnamed.counts)
            difference.more_unnamed = self.unnamed.hold(difference.unnamed, now // DAY)
            self._last_unknown_id = self.source.monotonic() if len(self.unnamed.counts) > ids else self._last_unknown_id
        self.zone_watch.note(difference, now)
        if read.newest:
            self.state.live.saw(*read.newest)
        expired = self._expired(difference.still_gone, now) if read.plan.prunes else []
        paired = [entry for _, entry in difference.changed + difference.outdated]
        gone = difference.vanished or difference.misplaced or difference.orphaned or expired
        if not (difference.new or paired or gone):
            self._note_backlog(difference)
            return
        with self.source.outbox.transaction():
            self.restater.note(difference)
            self.recorder.record(difference, lane, now, self._counting(read, difference))
            adopted = [row for row, e in difference.changed + difference.outdated if e.partition == UNPLACED]
            if difference.new or adopted:
                self.state.units.sent(self.instant_of(difference.rows, min([*difference.new[:1], *adopted])))
            if self.shape.series_columns:
                series, added = difference.rows[SERIES], chain(difference.new, adopted)
                self.known_series.add(series if len(difference.new) == len(series) else map(series.__getitem__, added))
            self.path_set.forget(expired)
            self._note_backlog(difference)
            for sibling in self.sharing_paths if difference.changed else ():
                if sibling is not self and sibling.reads:
                    sibling._overtake_twins([entry.instant for _, entry in difference.changed])
        self._written_since_weighing = True
        if len(self.reads) > 1:
            new = map(difference.rows[LOCAL_TIME].__getitem__, difference.new)
            self._overtake(read, [*new, *(e.local_time for e in paired + difference.vanished + difference.moved)])

    def _note_backlog(self, difference: Difference) -> None:
        """Leaves to other jobs the rows that are in doubt, and those that are gone."""
        state, stated = self.state, difference.rows[STATED_OFFSET]
        if difference.doubtful:
            state.backlog.add_doubts((instant, instant + 1) for _, instant in difference.doubtful)
            for offset in {stated[row] for row, _ in difference.doubtful} - {None}:
                self.entries.partition(offset, is_stated=True)  # so that `local_span` finds them
        void = difference.misplaced + [entry for entry in difference.still_gone if entry.flags & VOID]
        if instants := [entry.instant for entry in void]:
            state.gone.add_void((min(instants), max(instants) + 1))
        gone = difference.vanished + difference.still_gone if self.tracks_deletes else []
        if times := [entry.local_time for entry in gone if not (entry.waiting or entry.flags & FATE)]:
            state.gone.add_unexplained((min(times), max(times) + 1))

    def _expired(self, gone: Sequence[Entry], now: int) -> list[Entry]:
        """An entry is kept for as long as it may have to be retracted."""
        done = PURGED if self.shape.sends_deletes else PURGED | DELETED
        old = (entry for entry in gone if not entry.waiting and (entry.gone or 0) < now // DAY - KEEP_GONE_DAYS)
        expired = [entry for entry in old if entry.flags & done or not self.tracks_deletes]
        renamed = self._renamed_series(lambda _name, former: former) if expired else ()
        return [entry for entry in expired if entry.series not in renamed]

    @property
    def tracks_deletes(self) -> bool:
        """A stream's source need not keep what it has pushed."""
        return bool(self.shape.time.columns) and not (self.table.pushed or self.shape.schedule.forgets)

    def read_again(self, low: int, high: int, look: Callable[[Read, Difference], None] | None = None) -> Steps[None]:
        """Brings the entries of some local times up to date. `look` sees each difference first, and may stop it."""
        if self.state.zone.verdict:  # a sibling's job must not send the rows of a table that is held
            return
        low = self.with_context(low)
        plan = ReadPlan(
            low, max(low, whole_second(high + SECOND - 1)), LANE_BACKFILL, late_before=self.state.live.complete_until
        )
        read = self.new_read(plan)

        def record(_page: Page, difference: Difference) -> None:
            if look:
                look(read, difference)
            self.record(read, difference, LANE_BACKFILL)

        yield from self.reconcile(read, record)

    def add(self, rows: Rows, lane: Lane.ValueType | None = None) -> None:
        """Records dated rows, oldest first, that are not all the rows of their local times."""
        if not rows.count:
            return
        now, live = self.source.now(), self.state.live
        read = self.new_read(ReadPlan(rows[LOCAL_TIME][0], rows[LOCAL_TIME][-1] + 1))
        read.newest = self._newest_past(rows, now) if self.table.pushed else None
        lane = lane or (LANE_LIVE if read.high > live.recheck_from else LANE_BACKFILL)
        difference = self.comparer.compare_some(rows, (live.last_recheck_at, now))
        self.siblings.identify(difference, lambda _: True, singly=True)
        self.record(read, difference, lane)

    def add_messages(self, rows: Rows) -> None:
        """Records pushed rows with their envelopes. Those of one local time are in the order in which they came."""
        if not rows.count:
            return
        live, described = self.state.live, self.comparer.describe(rows)
        entries = self.entries.at(described[LOCAL_TIME], described[SERIES_ID])
        triage = judge(described, entries, set(live.overtaken_messages), self.layout, self._is_repeated)
        read = self.new_read(ReadPlan(rows[LOCAL_TIME][0], rows[LOCAL_TIME][-1] + 1))
        read.newest = self._newest_past(rows, self.source.now())
        lowest = [triage.new.get(row, 0) for row in range(rows.count)]
        difference = Difference(described.plus({SEQ: lowest}), sorted(triage.new))
        still_read = self.state.retention.forgotten_before if self.table.has_history else END
        with self.source.outbox.transaction():
            self.add(rows.take(sorted(triage.undecided)), LANE_LIVE)
            self.siblings.identify(difference, lambda _: True, singly=True)
            self.record(read, difference, LANE_LIVE)
            self.entries.flag(triage.heard, off=UNHEARD)
            self.entries.remove([entry.address for entry in triage.surplus if entry.local_time < still_read])
            live.took_messages(len(set(rows[ENVELOPE])), triage.overtaken)

    def _is_repeated(self, local_time: int) -> bool:
        return bool((shift := self.zone.shift_at(local_time)) and shift.repeated)

    def settle(self, loaded_from: int, live_from: int) -> None:
        """Sends the waiting rows that have evidence, or have waited long enough.

        New rows are weighed only once the rows around them are in the ledger, as they are from `loaded_from` on.
        """
        written, self._written_since_weighing = self._written_since_weighing, False
        if written:
            self.waiting.recount()
        patience = round(self.source.settings.ambiguous_back_fill_period * SECOND)
        for shift, _, unweighed in self.waiting.hours:
            give_up = self.source.now() >= shift.end - shift.after + self.zone.lead + patience
            loaded = loaded_from <= max(shift.start - CONTEXT, self.start)
            if not ((loaded and (unweighed or written)) or (give_up and not unweighed)):
                continue
            lane = LANE_LIVE if shift.end > live_from else LANE_BACKFILL
            for verdicts in self.waiting.verdicts(shift, give_up):
                with self.source.outbox.transaction():
                    for released in self.waiting.release(verdicts):
                        self.recorder.release(released, lane)
            self.waiting.mark_weighed(shift)

    def _counting(self, read: Read, difference: Difference) -> Counting:
        state, plan = self.state, read.plan
        since, loaded_from = state.retention.forgotten_before, self.start
        if not state.scan.ended_at:
            since, loaded_from = BEGINNING, min(state.scan.done_from, state.live.recheck_from)
        newest, formerly = state.live.newest_instant, state.live.formerly_until
        if difference.new:
            newest = max(newest, self.newest_before_set_back(plan))
        after_all = max(plan.began, plan.last_revision, plan.late_before, formerly)  # the clock may have been set back
        order = self._orders.setdefault(read, InsertionOrder(self.shape.order_column if self.tracks_deletes else None))
        return Counting(
            since, loaded_from, plan.late_before, formerly, newest, after_all, order, self._arrivals(difference)
        )

    def newest_before_set_back(self, plan: ReadPlan) -> int:
        """A clock that is set back puts rows in its future that came in turn. A new row still came after them."""
        if plan.last_revision <= plan.began:
            return BEGINNING
        low, high = self.zone.clock(plan.began), self.zone.clock(plan.last_revision)
        entries = map(Entry._make, self.entries.between(self.entries.reach(low, high, FIRST_BLOCK), high))
        return max((min(entry.instant, entry.arrival) for entry in entries if not entry.waiting), default=BEGINNING)

    def _arrivals(self, difference: Difference) -> dict[tuple[int, int, int], int]:
        """Of the new rows that are only renamed. They did not come late, so they can still prove a delete."""
        found = {}
        for rows in self.formerly_named(difference.rows.take(difference.new)) if self.former_names.by_id else ():
            times, former = rows[LOCAL_TIME], self.source.file.series_ids(rows[SERIES])
            entries = map(Entry._make, self.entries.at(times, former))
            came = {(entry.local_time, entry.series, short(entry.fingerprint)): entry.arrival for entry in entries}
            for time, was, series, own in zip(times, former, rows[SERIES_ID], rows[FINGERPRINT], strict=True):
                if (time, was, short(own)) in came:
                    found[time, series, own] = came[time, was, short(own)]
        return found

    def _overtake(self, writer: Read, local_times: Iterable[int]) -> None:
        if writer not in self.reads:  # rows from `add` do not stand for the other rows of their local times
            return
        for read in self.reads:
            if read is not writer:
                read.overtaken.update(time for time in local_times if read.plan.low <= time < read.high)

    def _overtake_twins(self, instants: Sequence[int]) -> None:
        """Another table has corrected these readings, and a copy that was fetched before must not undo that."""
        for read, offset in product(self.reads, {each.offset for each in self.entries.partitions}):
            if ahead := [instant for instant in instants if read.plan.low <= instant + offset < read.high]:
                read.overtaken.update(instant + offset for instant in ahead)
                self.state.backlog.add_doubts((instant, instant + 1) for instant in ahead)

    def _note_gap(self, plan: ReadPlan, gap: Gap) -> None:
        """The future is left to later reads."""
        high = min(gap.high, whole_second(self.zone.clock(self.source.now())) + SECOND)
        if gap.low < high:
            self.state.backlog.add_gap(gap.series, (gap.low, high), resend=plan.asked is not None)

    # What to read.

    def new_read(self, plan: ReadPlan, table: Table | None = None) -> Read:
        """`table` is one that gives only some of the series."""
        plan = replace(plan, began=self.source.now(), last_revision=self.source.outbox.last_revision)
        scratch = self.source.file.scratch_folder
        return Read(plan, table or self.table, self.time_parser, self.columns(), scratch, self._trust_order)

    def columns(self, *more: str) -> dict[str, str]:
        """The columns to read: the mapping's, and those by which older entries can still be compared."""
        file, columns = self.source.file, {name: name for name in self._mapped_columns}
        older = [name for old in self.state.mapping.layouts[:-1] for name in file.definition(LAYOUTS, old).columns]
        if wanted := [name for name in (*older, *more) if name not in columns]:
            own = {name.casefold(): name for name in self.table.columns}
            columns |= {name: own[name.casefold()] for name in wanted if name.casefold() in own}
        return columns

    @property
    def start(self) -> int:
        """The oldest local time that may be wanted."""
        state, mapping = self.state, self.state.mapping
        start = min(BEGINNING if mapping.start is None else mapping.start, mapping.retracted_from)
        return max(start, state.retention.forgotten_before) if state.scan.ended_at else start

    def with_context(self, low: int) -> int:
        """A read does not begin inside a repeated hour, nor among the rows before it that are its evidence."""
        for shift in self.zone.shifts(low, low + CONTEXT):
            if shift.repeated:
                low = min(low, shift.start - CONTEXT)
        return max(whole_second(low), self.start)

    def local_span(self, first: int, last: int) -> tuple[int, int]:
        """Whole seconds that hold every row from one instant to another."""
        stated = self.entries.stated_offsets
        # Where rows state their offsets, those that were never read may state any.
        known = (self.state.scan.ended_at and first - DAY >= self.start) or (self.entries.partitions and not stated)
        return self.time_parser.local_span(first, last, stated if known else None)

    @property
    def start_instant(self) -> int:
        """Of `startFrom`."""
        local_time, _, instant = self._start
        if instant is None:
            return local_time if local_time == BEGINNING else local_time - self.zone.offset(local_time)
        return instant

    def is_wanted(self, local_time: int, stated_offset: int | None) -> bool:
        return local_time >= self.state.mapping.retracted_from or self._start.admits(local_time, stated_offset)

    def _wanted(self, plan: ReadPlan, rows: Rows, indexes: Iterable[int]) -> list[int]:
        times, offsets, (first, last) = rows[LOCAL_TIME], rows[STATED_OFFSET], plan.asked or (END, END)
        return [i for i in indexes if self.is_wanted(times[i], offsets[i]) or first <= self.instant_of(rows, i) <= last]

    @property
    def has_new_time_settings(self) -> bool:
        """What was sent under the old ones has yet to be put right."""
        return self.state.mapping.time_settings != self.time_settings

    # Series and their names.

    def named(self, rows: Rows) -> tuple[Rows, Rows]:
        return with_series(rows, self.shape, self.names)

    def _renamed_series(self, choose: Callable[[str, list[str]], list[str]]) -> Container[int]:
        """Those in which some names take part, chosen from the present and the former names of each renamed id."""
        names = {name for raw, former in self.former_names.by_id.items() for name in choose(self.names[raw], former)}
        if self.shape.naming:  # its series may not show the names, so any may be among them
            names = self.known_series.names if names else names
        elif len(self.shape.series_columns) > 1:
            names = {own for own in self.known_series.names if any(f".{name}." in f".{own}." for name in names)}
        return set(self.source.file.series_ids(names))

    def series_passed_on(self) -> Container[int]:
        """While names are moving: those that are now another id's, whose rows are no witnesses for the former's."""
        names = set(self.state.mapping.passed_on)
        return self._renamed_series(lambda _name, former: [name for name in former if name in names]) if names else ()

    def formerly_named(self, rows: Rows, only_if_taken: bool = False) -> Iterator[Rows]:
        """The rows whose ids have had other names, with the series that those gave: one lot for each renaming."""
        taken = set(self.names.values()) if only_if_taken and self.former_names.by_id else None
        former = {raw: [n for n in own if taken is None or n in taken] for raw, own in self.former_names.by_id.items()}
        for turn in range(max(map(len, former.values()), default=0)):
            yield with_series(rows, self.shape, {raw: own[turn] for raw, own in former.items() if turn < len(own)})[0]

    def refresh_names(self, max_age: float = _NAMES_MAX_AGE) -> None:
        """Rows that waited for a name are sent before any read uses it, so that none is sent twice."""
        if self.table.lookup is None:
            return
        # A new tag's name comes within moments. An id that has had none for long may never get one.
        waited = self.source.monotonic() - self._last_unknown_id if self.unnamed.counts else math.inf
        names = self.table.lookup(min(max_age, max(1, waited / 4)))
        if names is self.names:
            return
        with self.source.file.transaction():
            if moved := self.former_names.follow(names):
                self.state.mapping.move_names(name for name, was_taken in moved.items() if was_taken)
                self.state.scan.want(whole=True)
                for read in self.reads:
                    read.has_stale_ids = True
        if not self.source.outbox.is_dry_run and not self.has_new_time_settings:
            for rows in self.unnamed.release(names, self._mapped_columns):
                self.add(with_series(self.time_parser.date(rows, SetAside()).by_time(), self.shape, names)[0])
        self.names = names

    # What is known of rows.

    def entries_of(self, rows: Rows) -> dict[int, Entry]:
        """By index, for those in the ledger. The rows have their series, and are all of their local time and series."""
        return self.comparer.compare_at(rows, (self.state.live.last_recheck_at, self.source.now())).paired

    @property
    def rows_fetched(self) -> int:
        return self.rows_read + sum(read.fetched for read in self.reads)

    def _newest_past(self, rows: Rows, now: int) -> tuple[int, int] | None:
        for index in reversed(rows.indexes_between(BEGINNING, now + DAY)):
            if (instant := self.instant_of(rows, index)) <= now:
                return rows[LOCAL_TIME][index], instant
        return None

    def instant_of(self, rows: Rows, index: int) -> int:
        """In a repeated hour, the earlier one."""
        local_time: int = rows[LOCAL_TIME][index]
        return local_time - self.time_parser.offsets(local_time, rows[STATED_OFFSET][index])[0]
