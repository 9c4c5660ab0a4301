"""Delivers to a Historian, which answers 200 to values that it drops or stores only later.

Invariants:

1. A parcel leaves the spool only when each of its values has been read back, replaced by a correction, or set aside.
2. A parcel that waits to appear holds up no other. Only its id and one missing sample are kept in memory.
3. Writing twice is harmless, so after a fault all that is still in the spool is written again.

Cuts out of a batch the values that the Historian does not hold, to be set aside.
"""

import heapq
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import NamedTuple

from headrace.base.clock import wall_clock
from headrace.batches.values import pack, unpack
from headrace.clients.http_replies import Throttled
from headrace.clients.timebase import TimebaseClient, Tvq
from headrace.errors import Fault
from headrace.targets.contract import Courier, Parcel, Rest, Step, Waiting
from headrace.targets.settings import TimebaseTarget
from headrace.targets.timebase.samples import (
    Column,
    DatasetWriter,
    Entry,
    Sighting,
    by_instant,
    columns,
    unwritable_rows,
)
from headrace.targets.timebase.state import Memory
from headrace.timestamps.units import HOUR
from headrace_proto.v1.batch_pb2 import KIND_STATUS, TRIGGER_TYPE_CORRECTION, Batch
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL, LANE_LIVE, Lane


def leftovers(parcel: Parcel, causes: Mapping[tuple[int, int], Fault]) -> Iterator[tuple[Parcel, Fault]]:
    """`causes` is by point and row. Values stay together where they can, so that they take little more room."""
    rows_of: defaultdict[tuple[int, Fault], list[int]] = defaultdict(list)
    for point, row in sorted(causes):
        rows_of[point, causes[point, row]].append(row)
    points_of = defaultdict(list)
    for (point, fault), own in rows_of.items():
        points_of[tuple(own), fault].append(point)
    if not points_of:
        return
    batch, frame = parcel.batch(), parcel.batch()
    frame.ClearField("points")
    for (rows, fault), points in points_of.items():
        part = _frame_of(frame, rows)
        part.points.extend(batch.points[point] for point in points)
        for own_point in part.points:
            for values in (own_point.values, *(each.values for each in (*own_point.fields, *own_point.meta))):
                if column := unpack(values):
                    values.Clear()
                    pack([column[row] for row in rows], values)
        yield parcel._replace(value_count=len(rows) * len(points), payload=part.SerializeToString()), fault


def _frame_of(frame: Batch, rows: Sequence[int]) -> Batch:
    part = Batch()
    part.CopyFrom(frame)
    instants = list(accumulate(frame.ts_deltas))
    part.ts_deltas[:] = [later - earlier for earlier, later in pairwise([0, *(instants[row] for row in rows)])]
    series = list(dict.fromkeys(frame.series_index[row] for row in rows)) if frame.series else []
    chosen = dict.fromkeys(("seq", "quality", "descriptions", "ts_end", "series_index"), rows)
    for name, places in (chosen | dict.fromkeys(("series", "series_units", "series_descriptions"), series)).items():
        if whole := getattr(frame, name):
            getattr(part, name)[:] = [whole[place] for place in places]
    new_series = {old: new for new, old in enumerate(series)}
    part.series_index[:] = [new_series[old] for old in part.series_index]
    new_rows = {old: new for new, old in enumerate(rows)}
    part.ClearField("doubts")
    for doubt in frame.doubts:
        if doubt.row in new_rows:
            part.doubts.append(doubt)
            part.doubts[-1].row = new_rows[doubt.row]
    return part


_LOAD_BYTES, _LOAD_VALUES = 256 * 2**10, 20_000
_SOONEST_LOOK, _LATEST_LOOK = 0.2, 10.0
_IDLE = 60.0

_MERGING = Fault("Late values were written, and stay in the spool until the Historian shows them")
_ABSENT = Fault(
    "The Historian accepted values but never showed them, as when it drops those older than a tag's newest",
    "Check the dataset's late data and purge settings, or raise lateDataWait.",
)
_CONTRADICTED = Fault(
    "The Historian kept another value at the same instant, and did not replace it",
    "Check the tag's type, and that nothing else writes to it.",
)


class _Lot(NamedTuple):
    """A parcel, ready to be written or looked for."""

    parcel: Parcel
    columns: list[Column]
    unwritable: dict[tuple[int, int], Fault]
    """By point and row."""
    is_heartbeat: bool


@dataclass(order=True)
class _Watch:
    """A parcel that was written."""

    next_look: float
    id: int
    lane: Lane.ValueType
    written_at: float
    horizon: int
    refusals: dict[str, Fault] = field(compare=False)
    missing: list[Entry] = field(default_factory=list, compare=False)


class Delivery:
    def __init__(self, settings: TimebaseTarget, courier: Courier) -> None:
        self._settings = settings
        with ExitStack() as opened:
            self._historian = opened.enter_context(closing(TimebaseClient(settings)))
            self._memory = opened.enter_context(closing(Memory(courier.state_file("historian"))))
            self._opened = opened.pop_all()
        self._writer: DatasetWriter | None = None
        self._written = {LANE_LIVE: 0, LANE_BACKFILL: 0}
        self._watches: list[_Watch] = []

    def close(self) -> None:
        self._opened.close()

    @property
    def _dataset(self) -> DatasetWriter:
        """Opened within a turn, where a pause that the Historian asks for is kept."""
        self._writer = self._writer or DatasetWriter(self._historian, self._settings.dataset)
        return self._writer

    def send(self, parcels: Sequence[Parcel]) -> Iterator[Step]:
        """Only for heartbeats that found no room in the spool. All else goes by `turns`."""
        if parcels:
            with suppress(Throttled):
                self._write(parcels, wall_clock() + HOUR)
                yield Step(parcels)

    def turns(self, waiting: Waiting) -> Iterator[Step | Rest]:
        while True:
            try:
                yield from self._round(waiting)
            except Throttled as pause:
                until = time.monotonic() + max(pause.retry_after, _SOONEST_LOOK)
                while (left := until - time.monotonic()) > 0:
                    yield Rest(left, pause)

    def _round(self, waiting: Waiting) -> Iterator[Step | Rest]:
        live, more_live = self._load(waiting, LANE_LIVE)
        if live:
            yield self._carry(live, LANE_LIVE)
        # Looking gets as long as a load may take, so that it neither starves nor holds up live values.
        until, has_looked = time.monotonic() + 1, False
        while self._watches and self._watches[0].next_look <= time.monotonic() < until:
            has_looked = True
            yield self._look_again(waiting)
        backfill = [] if more_live else self._load(waiting, LANE_BACKFILL)[0]
        if backfill:
            yield self._carry(backfill, LANE_BACKFILL)
        elif not (live or has_looked):
            now = time.monotonic()
            is_long = any(now - watch.written_at > _LATEST_LOOK for watch in self._watches)
            seconds = max(0, self._watches[0].next_look - now) if self._watches else _IDLE
            yield Rest(seconds, _MERGING if is_long else None)

    def _load(self, waiting: Waiting, lane: Lane.ValueType) -> tuple[list[Parcel], bool]:
        parcels, has_more = waiting(lane, self._written[lane], _LOAD_BYTES)
        values = 0
        for place, parcel in enumerate(parcels):
            if (values := values + parcel.value_count) > _LOAD_VALUES and place:
                return parcels[:place], True
        return parcels, has_more

    def _carry(self, parcels: list[Parcel], lane: Lane.ValueType) -> Step:
        horizon = wall_clock() + HOUR
        lots, refusals = self._write(parcels, horizon)
        sighting, now = self._look(lots), time.monotonic()
        self._written[lane] = parcels[-1].id
        watches = [_Watch(now, parcel.id, lane, now, horizon, refusals) for parcel in parcels]
        return self._settle(lots, watches, sighting, may_wait=True)

    def _look_again(self, waiting: Waiting) -> Step:
        """At one sample first. The watch stays in place until the Historian has answered."""
        watch = self._watches[0]
        may_wait = time.monotonic() - watch.written_at < self._settings.late_data_wait
        if may_wait and any(self._dataset.look(watch.missing)[1:]):
            self._keep_watching(heapq.heappop(self._watches))
            return Step([])
        # It is gone if it was released.
        parcels = [parcel for parcel in waiting(watch.lane, watch.id - 1, 1)[0] if parcel.id == watch.id]
        lots = [self._lot(parcel, watch.horizon) for parcel in parcels]
        sighting = self._look(lots)
        heapq.heappop(self._watches)
        return self._settle(lots, [watch] * len(lots), sighting, may_wait)

    def _keep_watching(self, watch: _Watch) -> None:
        now = time.monotonic()
        pause = min(max((now - watch.written_at) / 2, _SOONEST_LOOK), _LATEST_LOOK)
        watch.next_look = min(now + pause, watch.written_at + self._settings.late_data_wait)
        heapq.heappush(self._watches, watch)

    def _lot(self, parcel: Parcel, horizon: int) -> _Lot:
        batch = parcel.batch()
        rows = unwritable_rows(batch, horizon)
        current = []
        for column in columns(batch, rows, self._dataset.tags, self._settings.separator):
            instants = list(map(by_instant, column.samples))
            if outdated := self._memory.corrected_since(batch.revision, column.tag.name, min(instants), max(instants)):
                kept = [place for place, instant in enumerate(instants) if instant not in outdated]
                column = column._replace(rows=[column.rows[p] for p in kept], samples=[column.samples[p] for p in kept])
            current.append(column)
        if batch.trigger_type == TRIGGER_TYPE_CORRECTION:
            keys = ((column.tag.name, sample.instant) for column in current for sample in column.samples)
            self._memory.note_corrections(keys, batch.revision)
        unwritable = {(point, row): fault for row, fault in rows.items() for point in range(len(batch.points))}
        return _Lot(parcel, current, unwritable, batch.kind == KIND_STATUS)

    def _write(self, parcels: Sequence[Parcel], horizon: int) -> tuple[list[_Lot], dict[str, Fault]]:
        lots = []
        refusals: dict[str, Fault] = {}
        by_tag: dict[str, dict[int, Tvq]] = {}
        for parcel in parcels:  # one by one, since the first to name a tag decides its type
            lots.append(lot := self._lot(parcel, horizon))
            refusals |= self._dataset.declare(column.tag for column in lot.columns)
            for column in lot.columns:
                if column.samples and column.tag.name in self._dataset.tags:
                    by_tag.setdefault(column.tag.name, {}).update((s.instant, s) for s in column.samples)
        samples = {tag: sorted(own.values(), key=by_instant) for tag, own in by_tag.items()}
        for tag, displaced in self._memory.displaced_by(samples).items():
            samples[tag] = sorted(samples[tag] + displaced, key=by_instant)
        return lots, refusals | self._dataset.write(samples)

    def _look(self, lots: list[_Lot]) -> Sighting:
        own = (column for lot in lots if not lot.is_heartbeat for column in lot.columns)
        entries = [(column.tag.name, sample) for column in own for sample in column.samples]
        sighting = self._dataset.look([entry for entry in entries if entry[0] in self._dataset.tags])
        sighting.absent.update(entry for entry in entries if entry[0] not in self._dataset.tags)
        self._memory.note_repeats(sighting.repeats)
        return sighting

    def _settle(self, lots: list[_Lot], watches: list[_Watch], sighting: Sighting, may_wait: bool) -> Step:
        delivered = []
        set_aside: list[tuple[Parcel, Fault]] = []
        for lot, watch in zip(lots, watches, strict=True):
            causes, watch.missing = dict(lot.unwritable), []
            for column in lot.columns if sighting.absent or sighting.contradicted else ():
                refusal = watch.refusals.get(column.tag.name)
                for row, sample in zip(column.rows, column.samples, strict=True):
                    entry = column.tag.name, sample
                    is_absent = entry in sighting.absent
                    if is_absent or entry in sighting.contradicted:
                        causes[column.point, row] = refusal or (_ABSENT if is_absent else _CONTRADICTED)
                        watch.missing = watch.missing if refusal else [entry]
            if watch.missing and may_wait:
                self._keep_watching(watch)
            else:
                delivered.append(lot.parcel)
                set_aside += leftovers(lot.parcel, {} if lot.is_heartbeat else causes)
        # The spool keeps a reason alone, and each of these has a remedy of its own.
        return Step(delivered, [(part, Fault(str(fault))) for part, fault in set_aside])
