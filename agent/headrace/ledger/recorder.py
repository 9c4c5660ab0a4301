"""Writes a difference to the ledger and sends it. The caller holds the transaction."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from operator import sub
from typing import NamedTuple

from headrace.connector.contract import Shape
from headrace.connector.rows import BEGINNING, INSTANT, LOCAL_TIME, SEQ, STATE, STATED_OFFSET, Rows
from headrace.ledger.batcher import Batcher
from headrace.ledger.diff import FINGERPRINT, KEY, POSITION, SERIES_ID, Difference
from headrace.ledger.fingerprint import LAYOUTS
from headrace.ledger.store.daily_counts import DailyCounts
from headrace.ledger.store.entries import CERTAIN, NONEXISTENT, Entries, Entry
from headrace.ledger.store.file import LedgerFile
from headrace.ledger.store.path_set import PathSet
from headrace.ledger.waiting_room import WaitingRoom
from headrace.timestamps.units import DAY
from headrace.timestamps.zones import Shift, Zone
from headrace_proto.v1.batch_pb2 import TRIGGER_TYPE_BACKFILL, TRIGGER_TYPE_CORRECTION, TRIGGER_TYPE_LIVE
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL, LANE_LIVE, Lane

TRIGGERS = {LANE_LIVE: TRIGGER_TYPE_LIVE, LANE_BACKFILL: TRIGGER_TYPE_BACKFILL}


class Counting(NamedTuple):
    """How new rows count in the calendar."""

    since: int
    """A row with an older local time may have been counted and forgotten."""
    loaded_from: int
    """A row is late if its local time is no older than this, and its instant is before `late_before`."""
    late_before: int


@dataclass
class Recorder:
    file: LedgerFile
    shape: Shape
    layout: int
    zone: Zone
    entries: Entries
    path_set: PathSet
    waiting: WaitingRoom
    batcher: Batcher
    days: DailyCounts

    def record(self, difference: Difference, lane: Lane.ValueType, now: int, counting: Counting) -> None:
        rows = difference.rows
        self._add(rows.take(difference.new), lane, now, counting)
        corrected = ((e.local_time, e.instant, e.series, e.seq) for _, e in difference.changed if not e.waiting)
        self.days.note("corrected", sorted(corrected), now)
        if self.shape.time.columns:
            self.entries.mark_gone(difference.vanished, now // DAY)
        else:  # without a timestamp, a value that comes back is a new reading
            self.entries.remove([entry.address for entry in difference.vanished])
        touched = difference.changed + difference.outdated
        self.entries.refresh(
            (entry, rows[FINGERPRINT][row], rows[KEY][row], self.layout, rows[POSITION][row]) for row, entry in touched
        )
        if held := [(row, entry) for row, entry in touched if entry.waiting]:
            self.waiting.rewrite(rows.take([row for row, _ in held]), [entry for _, entry in held])
        self.batcher.send(identified(rows, difference.changed), TRIGGER_TYPE_CORRECTION, lane)
        by_layout: defaultdict[int, list[tuple[int, Entry]]] = defaultdict(list)
        for row, entry in difference.outdated:
            if entry.layout != self.layout:
                by_layout[entry.layout].append((row, entry))
        for layout, pairs in by_layout.items():
            added = replace(self.shape, points=self.file.definition(LAYOUTS, layout).lacks(self.shape))
            self.batcher.send(identified(rows, pairs), TRIGGER_TYPE_BACKFILL, lane, added)

    def _add(self, rows: Rows, lane: Lane.ValueType, now: int, counting: Counting) -> None:
        if not rows.count:
            return
        local_times, stated = rows[LOCAL_TIME], rows[STATED_OFFSET]
        if stated.count(None) == rows.count and not self.zone.shifts(local_times[0], local_times[-1]):
            offset = self.zone.offset(local_times[0])
            partitions: Sequence[int] | int = self.entries.partition(offset, is_stated=False)
            offsets, states = [offset] * rows.count, [CERTAIN] * rows.count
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
        seqs = self.path_set.free_seqs(instants, rows[SERIES_ID])
        facts = rows[FINGERPRINT], rows[KEY], self.layout, rows[POSITION], states
        self.entries.add((partitions, instants, rows[SERIES_ID], seqs, *facts))
        self.send_new(rows.plus({INSTANT: instants, SEQ: seqs, STATE: states}), lane, counted_from=counting.since)
        if local_times and local_times[-1] >= counting.loaded_from and min(instants) < counting.late_before:
            identities = zip(local_times, instants, rows[SERIES_ID], seqs, strict=True)
            late = [row for row in identities if row[0] >= counting.loaded_from and row[1] < counting.late_before]
            self.days.note("late", late, now)

    def send_new(
        self, rows: Rows, lane: Lane.ValueType, shape: Shape | None = None, counted_from: int = BEGINNING
    ) -> None:
        """Sends and counts rows that have just been given their identities."""
        self.batcher.send(rows, TRIGGERS[lane], lane, shape)
        local_times = sorted(rows[LOCAL_TIME])
        self.days.count("sent", local_times[bisect_left(local_times, counted_from) :])
        self.days.count(
            "flagged",
            sorted(local_time for local_time in compress(rows[LOCAL_TIME], rows[STATE]) if local_time >= counted_from),
        )

    def _without_repeated(self, rows: Rows, now: int) -> Rows:
        """Puts the rows of a repeated hour in the waiting room, and returns the others."""
        repeated: defaultdict[Shift, list[int]] = defaultdict(list)
        others: list[int] = []
        for index, (local_time, stated) in enumerate(zip(rows[LOCAL_TIME], rows[STATED_OFFSET], strict=True)):
            shift = self.zone.shift_at(local_time) if stated is None else None
            (repeated[shift] if shift and shift.repeated else others).append(index)
        for shift, indexes in repeated.items():
            self.waiting.admit(rows.take(indexes), shift, now)
        return rows.take(others)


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
