"""Writes a difference to the ledger and sends it. The caller holds the transaction."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, repeat
from operator import sub
from typing import NamedTuple

from headrace.connector.contract import Point, Shape
from headrace.connector.rows import BEGINNING, INSTANT, LOCAL_TIME, SEQ, STATE, STATED_OFFSET, Rows, extremes
from headrace.ledger.batcher import Batcher
from headrace.ledger.diff import FINGERPRINT, KEY, POSITION, SERIES_ID, WEIGHT, Difference, corrects_in_place
from headrace.ledger.fingerprint import LAYOUTS
from headrace.ledger.insertion_order import InsertionOrder
from headrace.ledger.series import series_of
from headrace.ledger.store.daily_counts import DailyCounts
from headrace.ledger.store.entries import (
    CERTAIN,
    CUT,
    DELETED,
    FATE,
    NONEXISTENT,
    NOT_HELD,
    PURGED,
    SUPERSEDED,
    UNHEARD,
    UNPLACED,
    VOID,
    Entries,
    Entry,
)
from headrace.ledger.store.file import LedgerFile
from headrace.ledger.store.path_set import PathSet
from headrace.ledger.units import Units
from headrace.ledger.waiting_room import Released, WaitingRoom
from headrace.ledger.withdrawn import Pairs, Withdrawn
from headrace.timestamps.units import DAY
from headrace.timestamps.zones import Shift, Zone
from headrace_proto.v1.batch_pb2 import TRIGGER_TYPE_BACKFILL, TRIGGER_TYPE_CORRECTION, TRIGGER_TYPE_LIVE, TriggerType
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL, LANE_LIVE, Lane

TRIGGERS = {LANE_LIVE: TRIGGER_TYPE_LIVE, LANE_BACKFILL: TRIGGER_TYPE_BACKFILL}


class Counting(NamedTuple):
    """How new rows count in the calendar, and when they are taken to have come."""

    since: int
    """A row with an older local time may have been counted and forgotten."""
    loaded_from: int
    """A row is late if its local time is no older than this, and its instant is before `late_before`."""
    late_before: int
    formerly_until: int
    """A row before this instant came out of turn, even if the table is being loaded again."""
    newest: int
    """The newest instant that is not in the future. A row that is dated ahead came no sooner than this one."""
    after_all: int
    """A time at which every row of the read had come."""
    order: InsertionOrder
    renamed: Mapping[tuple[int, int, int], int]
    """When those rows came that were first sent under another name, by local time, series and fingerprint."""


@dataclass
class Recorder:
    file: LedgerFile
    shape: Shape
    units: Units
    zone: Zone
    entries: Entries
    path_set: PathSet
    waiting: WaitingRoom
    batcher: Batcher
    days: DailyCounts
    withdrawn: Callable[[], Withdrawn]

    @property
    def layout(self) -> int:
        return self.units.layout

    def record(self, difference: Difference, lane: Lane.ValueType, now: int, counting: Counting) -> None:
        rows = difference.rows
        if self.shape.time.columns:
            self.entries.mark_gone(difference.vanished, now // DAY)
        else:  # without a timestamp, a value that comes back is a new reading
            self.entries.remove([entry.address for entry in difference.vanished])
        self.entries.flag((entry.address for entry in difference.misplaced), on=VOID, off=FATE)
        self.entries.flag((entry.address for entry in difference.orphaned), on=PURGED, off=FATE)
        self.entries.outdate(difference.replaced)
        self.entries.flag(difference.superseded, on=SUPERSEDED)
        self.entries.flag(difference.restored, off=SUPERSEDED)
        outdated = [pair for pair in difference.outdated if not self._keeps_its_unit(rows, *pair)]
        self._refresh(replace(difference, outdated=outdated))
        self._add(rows.take(difference.new), lane, now, counting)
        self.days.note("corrected", listed(entry for _, entry in difference.changed if not entry.waiting), now)
        self.batcher.send(identified(rows, difference.changed), TRIGGER_TYPE_CORRECTION, lane)
        self._send_new_points(rows, [pair for pair in outdated if pair[1].layout != self.layout], lane)

    def _keeps_its_unit(self, rows: Rows, row: int, entry: Entry) -> bool:
        """The source no longer has the aggregate that was sent. Its entry stays as it is, and so is reported."""
        is_cut = entry.flags & CUT and entry.gone is None and entry.partition != UNPLACED
        return bool(is_cut and self.units.changed(entry.layout, series_of(rows, row)))

    def _send_new_points(self, rows: Rows, older: Sequence[tuple[int, Entry]], lane: Lane.ValueType) -> None:
        """Of unchanged rows that were sent under another layout: the points that were added or have another unit."""
        by_layout: defaultdict[tuple[int, frozenset[str]], list[tuple[int, Entry]]] = defaultdict(list)
        for row, entry in older:
            rescaled = self.units.changed(entry.layout, series_of(rows, row))
            if rescaled and entry.flags & SUPERSEDED:
                rescaled -= self._held_from_twins(entry)
            by_layout[entry.layout, rescaled].append((row, entry))
        for (layout, rescaled), pairs in by_layout.items():
            added = self.file.definition(LAYOUTS, layout).lacks(self.shape)
            trigger = TRIGGER_TYPE_CORRECTION if rescaled else TRIGGER_TYPE_BACKFILL
            names = rescaled.union(point.name for point in added)
            points = tuple(point for point in self.shape.points if point.name in names)
            self._send_points(rows, pairs, points, trigger, lane)
            if rescaled and (alike := self.units.tables_alike()):
                held = ((entry, rows[FINGERPRINT][row]) for row, entry in pairs if not entry.flags & SUPERSEDED)
                self.path_set.give_twins_layout(alike, held, self.layout)

    def _send_points(
        self, rows: Rows, pairs: Pairs, points: tuple[Point, ...], trigger: TriggerType.ValueType, lane: Lane.ValueType
    ) -> None:
        """Targets that take rows get each row whole, unless its other points here are not what consumers hold."""
        if len(points) == len(self.shape.points):
            self.batcher.send(identified(rows, pairs), trigger, lane)
        elif points:
            self.batcher.send_points(identified(rows, pairs), trigger, lane, replace(self.shape, points=points))
            held = [pair for pair in pairs if not pair[1].flags & NOT_HELD]
            for left, own in self.withdrawn().by_points_left(held).items():
                self.batcher.repeat(identified(rows, own), lane, replace(self.shape, points=left), trigger)

    def _held_from_twins(self, entry: Entry) -> set[str]:
        """The points that consumers hold as another table corrected them. It is for that table to send them."""
        place = entry.instant, entry.series
        twins = self.path_set.at([place]).get(place, ())
        layouts = {twin.layout for twin in twins if twin.seq == entry.seq and not twin.flags & SUPERSEDED}
        return {point.name for layout in layouts for point in self.file.definition(LAYOUTS, layout).points}

    def _add(self, rows: Rows, lane: Lane.ValueType, now: int, counting: Counting) -> None:
        if not rows.count:
            return
        local_times, stated = rows[LOCAL_TIME], rows[STATED_OFFSET]
        is_stated = stated[0] is not None
        if stated.count(stated[0]) == rows.count and (
            is_stated or not self.zone.shifts(local_times[0], local_times[-1])
        ):
            offset = stated[0] if is_stated else self.zone.offset(local_times[0])
            partitions: Sequence[int] | int = self.entries.partition(offset, is_stated)
            instants = list(map(sub, local_times, repeat(offset)) if offset else local_times)
            states = [CERTAIN] * rows.count
        else:
            rows = self._without_repeated(rows, now)
            local_times, stated = rows[LOCAL_TIME], rows[STATED_OFFSET]
            pairs = list(zip(local_times, stated, strict=True))
            offsets = [self.zone.offset(local_time) if own is None else own for local_time, own in pairs]
            partitions = [
                self.entries.partition(offset, own is not None) for offset, own in zip(offsets, stated, strict=True)
            ]
            states = [
                NONEXISTENT if own is None and self.zone.shift_at(local_time) else CERTAIN for local_time, own in pairs
            ]
            instants = list(map(sub, local_times, offsets))
        if not instants:
            return
        first, last = extremes(instants)
        lowest = rows.columns.get(SEQ, ())  # only rows that came in messages have one yet
        seqs = self.path_set.free_seqs(instants, rows[SERIES_ID], corrects_in_place(self.shape), lowest)
        flagged = [state | UNHEARD for state in states] if self.shape.messages and not lowest else states
        late = []
        if local_times[-1] >= counting.loaded_from and first < counting.late_before:
            identities = list(zip(local_times, instants, rows[SERIES_ID], seqs, strict=True))
            late = [
                n
                for n, row in enumerate(identities)
                if row[0] >= counting.loaded_from and row[1] < counting.late_before
            ]
            self.days.note("late", [identities[n] for n in late], now)
        if first < counting.formerly_until:
            late += [n for n, instant in enumerate(instants) if instant < counting.formerly_until]
        behind = [*late, *counting.order.out_of_turn(rows)]
        arrived = _arrivals(instants, behind, counting, now) if behind or last > now else None
        if counting.renamed:
            own = zip(local_times, rows[SERIES_ID], rows[FINGERPRINT], strict=True)
            arrived = list(map(counting.renamed.get, own, arrived or repeat(None)))
        facts = rows[FINGERPRINT], rows[KEY], self.layout, rows[POSITION], rows[WEIGHT], flagged, arrived
        self.entries.add((partitions, instants, rows[SERIES_ID], seqs, *facts))
        rows = rows.plus({INSTANT: instants, SEQ: seqs, STATE: states})
        self.batcher.send(rows, TRIGGERS[lane], lane)
        self._count(rows[LOCAL_TIME], rows[STATE], counting.since)

    def release(self, released: Released, lane: Lane.ValueType) -> None:
        """Sends and counts rows that have left the waiting room."""
        self.batcher.send(released.new, TRIGGERS[lane], lane, released.shape)
        self.batcher.send(released.corrections, TRIGGER_TYPE_CORRECTION, lane, released.shape)
        self.days.count("corrected", sorted(released.corrections[LOCAL_TIME]))
        for rows in released.new, released.known:
            self._count(rows[LOCAL_TIME], rows[STATE])

    def _count(self, local_times: Sequence[int], states: Sequence[int], since: int = BEGINNING, each: int = 1) -> None:
        sent, flagged = sorted(local_times), sorted(compress(local_times, states))
        self.days.count("sent", sent[bisect_left(sent, since) :], each)
        self.days.count("flagged", flagged[bisect_left(flagged, since) :], each)

    def uncount(self, entries: Sequence[Entry]) -> None:
        """Takes from the calendar those that are this table's, under its present time settings."""
        own = {partition.id for partition in self.entries.partitions}
        counted = [entry for entry in entries if entry.partition in own]
        self._count([entry.local_time for entry in counted], [entry.state for entry in counted], each=-1)

    def _refresh(self, difference: Difference) -> None:
        """Gives each paired entry the facts of its row."""
        rows, paired = difference.rows, difference.changed + difference.outdated
        self.entries.remove([entry.address for entry in difference.moved])
        self.uncount(difference.moved)
        adopted = [entry for _, entry in paired if entry.partition == UNPLACED]
        self._count([entry.local_time for entry in adopted], [entry.state for entry in adopted])
        self.days.undelete(listed(entry for _, entry in paired if entry.flags & DELETED))
        for pairs, kept in (difference.changed, 0), (difference.outdated, NOT_HELD):
            self.entries.put(
                entry._replace(
                    fingerprint=rows[FINGERPRINT][row],
                    key=rows[KEY][row],
                    layout=self.layout,
                    position=rows[POSITION][row],
                    weight=rows[WEIGHT][row],
                    gone=None,
                    flags=entry.flags & kept,
                )
                for row, entry in pairs
            )
        if held := [(row, entry) for row, entry in paired if entry.waiting]:
            self.waiting.rewrite(rows.take([row for row, _ in held]), [entry for _, entry in held])

    def _without_repeated(self, rows: Rows, now: int) -> Rows:
        """Puts the rows of a repeated hour in the waiting room, and returns the others."""
        repeated: defaultdict[Shift, list[int]] = defaultdict(list)
        others: list[int] = []
        for index, (local_time, stated) in enumerate(zip(rows[LOCAL_TIME], rows[STATED_OFFSET], strict=True)):
            shift = self.zone.shift_at(local_time) if stated is None else None
            (repeated[shift] if shift and shift.repeated else others).append(index)
        for shift, indexes in repeated.items():
            self.waiting.admit(rows.take(indexes), shift, now - self.zone.lead)
        return rows.take(others)


def _arrivals(instants: Sequence[int], behind: Sequence[int], counting: Counting, now: int) -> list[int | None]:
    """`Entry.arrived` for new rows, of which some came `behind` newer ones, or are dated ahead."""
    arrived: list[int | None] = [counting.newest if instant > now else None for instant in instants]
    for row in behind:
        arrived[row] = counting.after_all
    return arrived


def listed(entries: Iterable[Entry]) -> list[tuple[int, int, int, int]]:
    """As the calendar lists them."""
    return sorted((entry.local_time, entry.instant, entry.series, entry.seq) for entry in entries)


def identified(rows: Rows, pairs: Sequence[tuple[int, Entry]]) -> Rows:
    """Those of the paired rows that have been sent, under the identities that they were sent with."""
    sent = sorted(pair for pair in pairs if not pair[1].waiting)
    entries = [entry for _, entry in sent]
    return rows.take([row for row, _ in sent]).plus(
        {
            INSTANT: [entry.instant for entry in entries],
            SEQ: [entry.seq for entry in entries],
            STATE: [entry.state for entry in entries],
        }
    )
