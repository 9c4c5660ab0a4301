"""A day's budget for backfill. A day starts with its first byte, and is timed by the clock that cannot be set.

Shares a thin link out: the newest live batches first, then what has waited long, within the caps and the budget.

Each flight is charged what it took on the wire, and the next waits until a cap has paid that off. Flights are sized to
a fraction of a second of the cap, so that is how long a live batch waits.
"""

import logging
import sqlite3
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import dropwhile, takewhile
from pathlib import Path

from headrace.base.sqlite import Format, is_damage, keep_damaged, open_store
from headrace.errors import Fault
from headrace.targets.contract import Courier, Parcel, Rest, Step, Waiting
from headrace.targets.kafka.target import KafkaWriter, Meter
from headrace.targets.settings import KafkaTarget
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL, LANE_LIVE, Lane

DAY = 86_400.0
_JUMP = 60.0
_SCHEMA = "CREATE TABLE day (spent INTEGER NOT NULL, ends_at REAL NOT NULL); INSERT INTO day VALUES (0, 0)"
FORMAT = Format("backfill budget", application_id=int.from_bytes(b"HRbg"), version=1, schema=_SCHEMA)

log = logging.getLogger(__name__)


class DailyBudget:
    """Trouble with its file stops nothing, since a full disk is mended by delivering."""

    def __init__(self, file: Path, size: int) -> None:
        self.size = size
        self._file = file
        self._has_warned = False
        self._spent, ends_at = self._execute("SELECT spent, ends_at FROM day") or (0, 0)
        self._ends = time.monotonic() + min(ends_at - time.time(), DAY)
        self._saved_end = ends_at

    def left(self) -> int:
        if self._spent and time.monotonic() >= self._ends:
            # A batch that was begun is finished, and what that took beyond the budget comes out of the next day's.
            self._spent = min(max(0, self._spent - self.size), self.size // 2)
            self._ends = time.monotonic() + DAY
            self._save()
        elif self._spent and abs(self.renews_at() - self._saved_end) > _JUMP:
            self._save()  # or the next start would take the jump for time that has passed
        return self.size - self._spent

    def spend(self, count: int) -> None:
        if self.left() == self.size:
            self._ends = time.monotonic() + DAY
        self._spent += count
        self._save()

    def renews_at(self) -> float:
        return time.time() + self._ends - time.monotonic()

    def _save(self) -> None:
        self._saved_end = self.renews_at()
        self._execute("UPDATE day SET spent = ?, ends_at = ?", self._spent, self._saved_end)

    def _execute(self, statement: str, *parameters: float) -> tuple[int, float] | None:
        try:
            with closing(open_store(self._file, FORMAT)) as store:
                row: tuple[int, float] | None = store.execute(statement, parameters).fetchone()
                return row
        except (sqlite3.DatabaseError, OSError) as error:
            if is_damage(error):
                log.warning("%s is damaged, and is kept as %s.", self._file, keep_damaged(self._file).name)
            elif not self._has_warned:
                self._has_warned = True
                log.warning("%s cannot be used: %s. A restart will forget the day's spend.", self._file, error)
            return None


FRESH_SECONDS = 30.0
_FLIGHT_SECONDS = 0.25
_SMALLEST_FLIGHT = 2000
_LOAD_BYTES = 2**20
_LIVE_BYTES = 8 * 2**20
_LONGEST_REST = 5.0
# As JSON, a batch can take this many times its size on the wire. What is loaded is sent, so it must fit the budget.
_WORST_GROWTH = 32
# The next flight may compress worse than the last, so no more than this is counted on.
_BEST_COMPRESSION = {"protobuf": 3.0, "json": 25.0}


class Cap:
    def __init__(self, rate: float | None) -> None:
        self._rate = rate
        self._paid_at = 0.0
        self.flight_bytes = max(_SMALLEST_FLIGHT, int(rate * _FLIGHT_SECONDS)) if rate else sys.maxsize

    def charge(self, count: int, started: float) -> None:
        if self._rate:
            self._paid_at = max(self._paid_at, started) + count / self._rate

    def delay(self) -> float:
        return self._paid_at - time.monotonic()


@dataclass
class _Errand:
    """Some parcels on their way, which may pause between any two flights."""

    parcels: Sequence[Parcel]
    steps: Iterator[Step]
    begun: float
    finished: int = 0


class RationedWriter:
    def __init__(self, settings: KafkaTarget, site_name: str, courier: Courier) -> None:
        self._meter = Meter()
        self._writer = KafkaWriter(settings, site_name, courier, self._meter)
        self._all, self._backfill = Cap(settings.bandwidth), Cap(settings.backfill_bandwidth)
        size = settings.backfill_daily_budget
        self._budget = DailyBudget(courier.state_file("budget"), size) if size else None
        self._compression, self._best_compression = 1.0, _BEST_COMPRESSION[settings.format]
        self._charged = 0
        self._live: list[_Errand] = []
        self._old: _Errand | None = None
        self._live_position = 0
        self._old_positions = {LANE_LIVE: 0, LANE_BACKFILL: 0}

    def send(self, parcels: Sequence[Parcel]) -> Iterator[Step]:
        return self._writer.send(parcels)

    def close(self) -> None:
        self._writer.close()

    def turns(self, waiting: Waiting) -> Iterator[Step | Rest]:
        is_backfills_turn = False
        while True:
            self._writer.serve_events()
            has_budget = not self._budget or self._budget.left() > 0
            self._take_live(waiting)
            self._old = self._old or (self._next_old(waiting) if has_budget else None)
            notice = None if self._old or has_budget else self._budget_notice(waiting)
            old = self._old if self._backfill.delay() <= 0 else None
            if (delay := self._all.delay()) > 0:
                yield Rest(min(delay, _LONGEST_REST), notice)
            elif self._live and not (old and is_backfills_turn):
                yield self._fly_live()
                # A steady trickle of live batches must not starve backfill.
                is_backfills_turn = not self._live
            elif old:
                yield self._fly_old(old)
                is_backfills_turn = False
            else:
                is_backfills_turn = False
                yield Rest(min(self._backfill.delay(), _LONGEST_REST) if self._old else _LONGEST_REST, notice)

    def _take_live(self, waiting: Waiting) -> None:
        """Puts what is new on top of the live errands. Whatever has waited long is left behind, for `_next_old`."""
        self._live = [errand for errand in self._live if time.monotonic() - errand.begun < FRESH_SECONDS]
        more = True
        while more:
            parcels, more = waiting(LANE_LIVE, self._live_position, _LOAD_BYTES)
            if not parcels:
                break
            if more and _is_old(parcels[-1]):  # spares decoding the whole backlog of an outage
                self._live_position = parcels[-1].id
                continue
            fresh = list(takewhile(lambda parcel: not _is_old(parcel), dropwhile(_is_old, parcels)))
            self._live_position = (fresh or parcels)[-1].id
            more = more or self._live_position < parcels[-1].id
            if fresh:
                self._live.append(self._errand(fresh))
            while len(self._live) > 1 and sum(map(_size, self._live)) > _LIVE_BYTES:
                del self._live[0]

    def _next_old(self, waiting: Waiting) -> _Errand | None:
        room = min(_LOAD_BYTES, self._all.flight_bytes, self._backfill.flight_bytes)
        room = min(room, self._budget.left() // _WORST_GROWTH) if self._budget else room
        lane, parcels = self._old_parcels(waiting, room)
        if not parcels:
            return None
        self._old_positions[lane] = parcels[-1].id
        return self._errand(parcels)

    def _old_parcels(self, waiting: Waiting, room: int) -> tuple[Lane.ValueType, list[Parcel]]:
        last_old = self._live[0].parcels[0].id - 1 if self._live else self._live_position
        if old := [own for own in waiting(LANE_LIVE, self._old_positions[LANE_LIVE], room)[0] if own.id <= last_old]:
            return LANE_LIVE, old
        return LANE_BACKFILL, waiting(LANE_BACKFILL, self._old_positions[LANE_BACKFILL], room)[0]

    def _budget_notice(self, waiting: Waiting) -> Fault | None:
        if not (self._budget and self._old_parcels(waiting, 1)[1]):
            return None
        renewal = datetime.fromtimestamp(self._budget.renews_at(), UTC)
        return Fault(
            f"Backfill has spent its daily budget of {self._budget.size / 1e6:g} MB, and waits until "
            f"{renewal:%Y-%m-%d %H:%M} UTC. Live values are still sent",
            "Wait, or raise backfillDailyBudget.",
        )

    def _errand(self, parcels: Sequence[Parcel]) -> _Errand:
        return _Errand(parcels, self._writer.send(parcels), time.monotonic())

    def _fly_live(self) -> Step:
        errand = self._live[-1]
        step, _ = self._fly(errand, [self._all])
        if errand.finished == len(errand.parcels):
            self._live.pop()
        return step

    def _fly_old(self, errand: _Errand) -> Step:
        step, cost = self._fly(errand, [self._all, self._backfill])
        if self._budget:
            self._budget.spend(cost)
        if errand.finished == len(errand.parcels):
            self._old = None
        return step

    def _fly(self, errand: _Errand, caps: list[Cap]) -> tuple[Step, int]:
        room = self._writer.largest_flight = int(min(cap.flight_bytes for cap in caps) * self._compression)
        started, queued = time.monotonic(), self._writer.queued_bytes
        step = next(errand.steps)
        errand.finished += len(step.delivered)
        readings = self._meter.readings
        while self._meter.readings == readings:
            self._writer.serve_events(wait=1.0)
        cost, self._charged = self._meter.total - self._charged, self._meter.total
        for cap in caps:
            cap.charge(cost, started)
        if (queued := self._writer.queued_bytes - queued) >= room / 2:  # a small flight is mostly overhead
            self._compression = min(max(1.0, queued / max(cost, 1)), self._best_compression)
        return step, cost


def _is_old(parcel: Parcel) -> bool:
    try:  # either way, since the clock may have been set back
        return abs(time.time() - parcel.batch().ts_connector / 1e6) > FRESH_SECONDS
    except Fault:  # a damaged batch is for the writer to deal with, after the live ones
        return True


def _size(errand: _Errand) -> int:
    return sum(len(parcel.payload) for parcel in errand.parcels)
