"""Gives the jobs of a source's tables their turns, on one thread and one connection."""

import logging
import math
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from headrace.connector.contract import BrokenTable, Mode, Table
from headrace.errors import Busy, Fault, Unreachable
from headrace.host.scheduled_table import RECHECK_PERIOD, Kind, ScheduledTable
from headrace.ledger.context import SourceLedger, Step, Steps
from headrace.ledger.following import Follower
from headrace.ledger.gaps import fill_gaps
from headrace.ledger.parts import Part, find_parts
from headrace.ledger.pruning import prune_absent_parts
from headrace.ledger.recovering import send_owed
from headrace.ledger.redating import redate
from headrace.ledger.table_ledger import TableLedger
from headrace.timestamps.units import DAY, MINUTE
from headrace.timestamps.zones import Zone
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL, LANE_LIVE

log = logging.getLogger(__name__)

_TABLE_SHARE = 0.1
"""Of the time, what one table's fruitless polls may take, and what its rechecks may."""
_ALL_POLLS_SHARE = 0.5
_ALL_RECHECKS_SHARE = 0.2
_GIVES_WAY: dict[Kind, Kind] = {"pass": "request", "request": "redate"}
_NEEDS_NO_ROOM = Step(None)
_TURN = 0.02
_RECHECKS_AT_ONCE = 4
"""Each may hold a sorter's run in memory."""


@dataclass(eq=False)
class _Job:
    steps: Steps[Any]
    began: float
    kind: Kind = "request"
    tables: Sequence[ScheduledTable] = ()
    step: Step = _NEEDS_NO_ROOM
    throttled: bool = False
    busy: float = 0.0


class Scheduler:
    def __init__(self, source: SourceLedger, mode: Mode) -> None:
        self._source = source
        self._mode = mode
        self._jobs: list[_Job] = []
        self._lost: set[str] = set()
        self._rested = 0.0
        self._newest = 0
        self._zone = Zone(source.settings.zone())
        self.tables: list[ScheduledTable] = []
        self.broken: list[BrokenTable] = []
        self.catalog_in_doubt = False

    def refresh(self, catalog: Sequence[Table | BrokenTable]) -> None:
        """Takes up the tables as they are now. Those whose shape is unchanged carry on."""
        known = {tracked.follower.ledger.shape: tracked for tracked in self.tables}
        listed = [table for table in catalog if not isinstance(table, BrokenTable)]
        kept = {table.shape: known.pop(table.shape) for table in listed if table.shape in known}
        for tracked in known.values():
            self._drop(tracked)
        added = [table for table in listed if table.shape not in kept]
        records, taken = self._source.records, {tracked.follower.ledger.part.id for tracked in kept.values()}
        parts = find_parts(records, self._source.header.site_name, [table.shape for table in added], taken)
        for table, part in zip(added, parts, strict=True):
            follower = Follower(TableLedger(self._source, table, Part(records, part)))
            if table.shape.origin in self._lost:
                follower.passes.want()
            kept[table.shape] = ScheduledTable(follower)
        for table in listed:
            kept[table.shape].follower.adopt(table)
        self.tables = [kept[table.shape] for table in listed]
        self.broken = [table for table in catalog if isinstance(table, BrokenTable)]
        self._lost -= {table.shape.origin for table in added}
        self.catalog_in_doubt = False
        if self._mode != "answer" and not self.broken:
            prune_absent_parts([tracked.follower.ledger.part for tracked in self.tables], self._source.now())

    def _drop(self, tracked: ScheduledTable) -> None:
        for job in [job for job in self._jobs if tracked in job.tables]:
            self._end(job)
        self.tables = [other for other in self.tables if other is not tracked]
        self._lost.add(tracked.follower.ledger.shape.origin)

    def interrupt(self) -> None:
        """Abandons every read, as the connection is gone. What they have committed stands."""
        for job in list(self._jobs):
            self._end(job)
        for tracked in self.tables:
            tracked.follower.interrupt()

    def request(self, steps: Steps[None]) -> None:
        """Runs a job of the caller's. Passes wait for it."""
        self._jobs.append(_Job(steps, self._source.monotonic()))

    @property
    def is_done(self) -> bool:
        """Under `once`: each table has been read, or cannot be."""
        return all(not (each.left_of_once or each.owes) or each.faults() for each in self.tables)

    def turn(self) -> float:
        """Gives each job that is due a turn. Returns how long until there is more to do, other than wait for room."""
        self._start_jobs()
        for job in list(self._jobs):
            if job in self._jobs and self._ready_at(job) <= self._source.monotonic():
                self._advance(job)
        following = min([self._start_jobs(), *map(self._ready_at, self._jobs)])
        return max(0.0, following - self._source.monotonic())

    def _ready_at(self, job: _Job) -> float:
        if job.step.lane is not None and not self._source.outbox.has_room(job.step.lane):
            return math.inf
        gives_way = job.kind in _GIVES_WAY and any(other.kind == _GIVES_WAY[job.kind] for other in self._jobs)
        if gives_way or (job.throttled and not self._within_hours()):
            return math.inf
        return self._rested if job.throttled else 0.0

    def _within_hours(self) -> bool:
        hours = self._source.settings.back_fill_hours
        minute = self._zone.local_time(self._source.now()) % DAY // MINUTE if hours else 0
        return not hours or any((minute - start) % 1440 < (end - start - 1) % 1440 + 1 for start, end in hours)

    def _start_jobs(self) -> float:
        """Starts what is due, and returns when the next thing will be."""
        now, following = self._source.monotonic(), math.inf
        unsettled = {t.follower.ledger.part.book for t in self.tables if t.follower.ledger.needs_redating}
        for tracked in self.tables:
            if self._mode != "run" and tracked.faults():
                continue
            in_unsettled_book = tracked.follower.ledger.part.book in unsettled
            for kind, wanted in self._wanted(tracked, in_unsettled_book):
                due = max(wanted, tracked.may_start(kind))
                if due <= now:
                    self._start(tracked, kind, now)
                else:
                    following = min(following, due)
        return following

    def _wanted(self, tracked: ScheduledTable, in_unsettled_book: bool) -> list[tuple[Kind, float]]:
        if in_unsettled_book:
            # A resend on its own would retract all history and send back only its range.
            return [("redate", 0.0)] if self._mode != "answer" or self._source.outbox.is_rehearsal else []
        if self._mode == "answer":
            return []
        wanted: list[tuple[Kind, float]] = [("owed", 0.0)] if tracked.owes else []
        if self._mode == "once":
            return wanted + [(kind, 0.0) for kind in tracked.left_of_once[:1]]
        wanted.append(("poll", tracked.polls.due))
        if tracked.follower.recheck_wanted or "recheck" in tracked.setbacks:
            wanted.append(("recheck", 0.0))
        if tracked.pass_is_due():
            wanted.append(("pass", 0.0))
        if (tracked.has_gaps and not tracked.is_loading) or "gaps" in tracked.setbacks:
            wanted.append(("gaps", tracked.gaps_due))
        return wanted

    def _start(self, tracked: ScheduledTable, kind: Kind, now: float) -> None:
        follower, rivals = tracked.follower, [job for job in self._jobs if job.kind == kind]
        if kind == "poll":
            move_window = now >= tracked.rechecks.due and "recheck" not in tracked.running
            job = _Job(follower.poll(move_window), now, kind, [tracked], Step(LANE_LIVE))
        elif kind == "recheck" and len(rivals) < _RECHECKS_AT_ONCE:
            follower.recheck_wanted = False
            job = _Job(follower.recheck(), now, kind, [tracked], Step(LANE_LIVE))
        elif kind == "pass":
            throttled = self._mode == "run" and not tracked.is_loading
            if any(rival.throttled == throttled for rival in rivals):  # one first load and one routine pass at a time
                return
            job = _Job(follower.passes.run(throttled), now, kind, [tracked], Step(LANE_BACKFILL), throttled)
        elif kind == "owed" and not rivals:
            job = _Job(send_owed(follower.ledger), now, kind, [tracked], Step(LANE_BACKFILL))
        elif kind == "gaps" and not rivals:
            tracked.gaps_due = now + RECHECK_PERIOD
            job = _Job(fill_gaps(follower.ledger), now, kind, [tracked], Step(LANE_BACKFILL))
        elif kind == "redate" and not rivals:
            book = [other for other in self.tables if other.follower.ledger.part.book == follower.ledger.part.book]
            for other in [job for job in self._jobs if set(job.tables) & set(book)]:
                self._end(other)
            job = _Job(redate([member.follower.ledger for member in book]), now, kind, book)
        else:
            return
        for member in job.tables:
            member.running.add(kind)
        self._jobs.append(job)

    def _advance(self, job: _Job) -> None:
        clock = self._source.monotonic
        began = clock()
        try:
            job.step = next(job.steps)
            while job.step.exclusive or (clock() - began < _TURN and self._ready_at(job) <= began):
                job.step = next(job.steps)
        except StopIteration as end:
            job.busy += clock() - began
            self._finish(job, end.value)
        except Unreachable as fault:
            for tracked in job.tables:
                tracked.lost_connection(job.kind, fault, clock())
            raise
        except (sqlite3.Error, OSError):
            raise
        except Fault as fault:
            self._fail(job, fault)
        except Exception as error:  # a flaw of ours or a driver's must not stop the other tables
            log.exception("Unexpected error")
            self._break(job, Fault(f"Reading failed unexpectedly: {error!r}", "Report this, with the agent's log."))
        else:
            job.busy += clock() - began
        if job.throttled:
            self._rested = began + (clock() - began) / self._source.settings.busy_share

    def _finish(self, job: _Job, result: Any) -> None:
        self._end(job)
        for tracked in job.tables:
            tracked.succeeded(job.kind)
            if job.kind == "poll":
                self._newest = max(self._newest, tracked.follower.ledger.progress.newest_instant)
                share = min(_TABLE_SHARE, _ALL_POLLS_SHARE / len(self.tables))
                tracked.polls.ran(job.began, job.busy * result, tracked.poll_period(self._newest), share)
            elif job.kind == "recheck":
                share = min(_TABLE_SHARE, _ALL_RECHECKS_SHARE / len(self.tables))
                tracked.rechecks.ran(job.began, job.busy, RECHECK_PERIOD, share)
            elif job.kind == "redate":
                tracked.follower.interrupt()

    def _fail(self, job: _Job, fault: Fault) -> None:
        self._end(job)
        self.catalog_in_doubt |= not isinstance(fault, Busy)
        for tracked in job.tables:
            tracked.failed(job.kind, fault, self._source.monotonic())
            if job.kind == "poll" and not isinstance(fault, Busy):
                tracked.follower.interrupt()
                tracked.follower.passes.want()  # it may have been dropped, and come back with any rows

    def _break(self, job: _Job, fault: Fault) -> None:
        """The tables are taken up afresh at the next `refresh`, as what they hold in memory may be wrong."""
        self._end(job)
        for tracked in job.tables:
            self._drop(tracked)
            self.broken = [*self.broken, BrokenTable(tracked.follower.ledger.shape.origin, fault)]

    def _end(self, job: _Job) -> None:
        self._jobs.remove(job)
        for tracked in job.tables:
            tracked.running.discard(job.kind)
        job.steps.close()
