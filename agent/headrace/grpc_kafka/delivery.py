"""A target's worker: the thread that carries its batches from the spool to it, and tries again after a fault."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from urllib.parse import quote

from tenacity import RetryCallState, Retrying, retry_if_exception_type

from headrace.base.clock import wall_clock
from headrace.errors import Busy, Fault, Unreachable
from headrace.grpc_kafka.progress import NONE_YET, Progress
from headrace.grpc_kafka.spool.file import Renewed
from headrace.grpc_kafka.spool.queue import Backlog, Spool
from headrace.targets.contract import DeliveryResult, Probed, Rationed, SpooledBatch, Target
from headrace.targets.registry import open_target
from headrace.targets.settings import TargetSettings
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL, LANE_LIVE, Lane, TargetStatus

_LOAD_BYTES = 2 * 2**20
_LOAD_BYTES_OF_ROWS = 2**20
"""Written out as rows, batches are several times as large."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0
_PROBE_PERIOD = 2.0
_REPEAT_PERIOD = 300.0
_CHANGE_PERIOD = 10.0

log = logging.getLogger(__name__)


class TargetWorker:
    def __init__(
        self, name: str, settings: TargetSettings, site_name: str, spool: Spool, progress: Progress = NONE_YET
    ) -> None:
        self._name = name
        self._settings = settings
        self._site_name = site_name
        self._spool = spool
        self._work = threading.Event()
        self._stopping = threading.Event()
        self._fault: Fault | None = None
        self._heartbeats: dict[str, SpooledBatch] = {}
        self._aside_logged_at = -_REPEAT_PERIOD
        self._notice: Fault | None = None
        self._logged: Fault | None = None
        self._logged_at = -_REPEAT_PERIOD
        self._pause = _FIRST_PAUSE
        self._delivered_values, self._last_delivery = progress
        self.thread = threading.Thread(target=self._run, name=f"target {name}", daemon=True)

    @property
    def progress(self) -> Progress:
        return Progress(self._delivered_values, self._last_delivery)

    def wake(self) -> None:
        self._work.set()

    def hold(self, heartbeat: SpooledBatch) -> None:
        """Takes a heartbeat for which the spool has no room, in place of its source's last."""
        self._heartbeats[heartbeat.source] = heartbeat

    def stop(self) -> None:
        """The thread ends after the step that is under way. With the target down, that may be never."""
        self._stopping.set()
        self._work.set()

    def status(self, backlog: Backlog) -> TargetStatus:
        status = backlog_status(self._name, backlog, self._fault or self._notice)
        status.configured = True
        status.needs_mending = (fault := self._fault) is not None and not isinstance(fault, Unreachable | Busy)
        status.delivered_values, status.last_delivery = self._delivered_values, self._last_delivery
        return status

    def report(self, fault: Fault) -> None:
        self._fault = fault
        is_repeat = self._logged is not None and self._logged.reason == fault.reason
        if time.monotonic() - self._logged_at >= (_REPEAT_PERIOD if is_repeat else _CHANGE_PERIOD):
            self._logged, self._logged_at = fault, time.monotonic()
            log.warning('Target "%s": %s', self._name, fault)

    def begin(self, batches: Sequence[SpooledBatch], bookmark: str) -> None:
        self._spool.begin(self._name, batches, bookmark)

    def bookmark(self) -> str | None:
        return self._spool.begun(self._name)[1]

    def backlog(self) -> Iterator[SpooledBatch]:
        for lane in (LANE_LIVE, LANE_BACKFILL):
            after = 0
            while batches := self._spool.waiting(self._name, lane, after, _LOAD_BYTES)[0]:
                yield from batches
                after = batches[-1].id

    def undelivered(self) -> Iterator[SpooledBatch] | None:
        if self._spool.has_unsaved(self._name):
            return None
        # In this order, since another thread may move a batch from the first to the second.
        return chain(self._spool.set_aside(self._name), self.backlog())

    def state_file(self, purpose: str) -> Path:
        return self._spool.file.path.parent / "targets" / f"{quote(self._name, safe='')}.{purpose}.db"

    def _run(self) -> None:
        Retrying(retry=retry_if_exception_type(Fault), wait=self._back_off, sleep=self._rest)(self._deliver)

    def _deliver(self) -> None:
        while not self._stopping.is_set():
            try:
                with closing(open_target(self._settings, self._site_name, self)) as target:
                    self._serve(target)
            except Renewed:
                continue
            except Fault as fault:
                self.report(fault)
                raise

    def _back_off(self, _: RetryCallState) -> float:
        """It goes by the faults since the last delivery, and not by the attempts, of which one may last for months."""
        seconds, self._pause = self._pause, min(2 * self._pause, _LONGEST_PAUSE)
        return seconds

    def _rest(self, seconds: float) -> None:
        self._stopping.wait(seconds)

    def _serve(self, target: Target) -> None:
        """Returns when the worker is stopped, or the spool has become another file."""
        generation = self._spool.file.generation
        for _ in self._steps(target):
            if self._stopping.is_set() or generation != self._spool.file.generation:
                return
            for source in list(self._heartbeats):
                for result in target.send([self._heartbeats.pop(source)]):
                    self._record(result)

    def _steps(self, target: Target) -> Iterator[None]:
        """Yields whenever nothing is under way."""
        for result in target.send(self._spool.begun(self._name)[0]):
            self._record(result)
        if isinstance(target, Rationed):
            yield from self._turns(target)
        backfill = self._backfill(target)
        while True:
            self._work.clear()
            yield
            live, more_live = self._load(LANE_LIVE)
            yield from self._carry(target, live)
            # Backfill waits for a live backlog, but a steady trickle of live batches must not starve it.
            if not more_live and not next(backfill) and not live:
                self._idle(target, _PROBE_PERIOD if isinstance(target, Probed) else None)

    def _turns(self, target: Rationed) -> Iterator[None]:
        for turn in target.turns(partial(self._spool.waiting, self._name)):
            if isinstance(turn, DeliveryResult):
                self._last_delivery = wall_clock()  # part of a batch is progress too
                self._record(turn)
            else:
                if turn.notice and not self._notice:
                    log.warning('Target "%s": %s', self._name, turn.notice)
                self._notice = turn.notice
                self._idle(target, turn.seconds)
                self._work.clear()
            yield

    def _idle(self, target: Target | Rationed, seconds: float | None) -> None:
        if isinstance(target, Probed) and (fault := target.probe()):
            self.report(fault)
        else:
            self._recover()
        self._work.wait(seconds)

    def _backfill(self, target: Target) -> Iterator[bool]:
        """Takes one step each time it is asked, and says whether there was one to take."""
        while True:
            batches = self._load(LANE_BACKFILL)[0]
            if not batches:
                yield False
            elif not all(spooled.value_count for spooled in batches):
                yield True  # a manifest also counts the live batches that came while these were loaded
            for _ in self._carry(target, batches):
                yield True

    def _load(self, lane: Lane.ValueType) -> tuple[list[SpooledBatch], bool]:
        most = _LOAD_BYTES_OF_ROWS if self._settings.takes_rows else _LOAD_BYTES
        return self._spool.waiting(self._name, lane, 0, most)

    def _carry(self, target: Target, batches: list[SpooledBatch]) -> Iterator[None]:
        for result in target.send(batches):
            self._record(result)
            yield

    def _record(self, result: DeliveryResult) -> None:
        if result.delivered:
            # Counted first, so that whoever sees an empty backlog sees the full count.
            set_aside = sum(part.value_count for part, _ in result.set_aside)
            self._delivered_values += sum(spooled.value_count for spooled in result.delivered) - set_aside
            self._last_delivery = wall_clock()
        if result.delivered or result.bookmark:
            self._spool.acknowledge(self._name, result.delivered, result.set_aside, result.bookmark)
        if result.delivered or not result.bookmark:  # a bookmark alone does not show that the target works
            self._recover()
        if result.set_aside and time.monotonic() - self._aside_logged_at >= _REPEAT_PERIOD:
            self._aside_logged_at = time.monotonic()
            log.warning('Target "%s": %s It is set aside; see `headrace spool`.', self._name, result.set_aside[0][1])

    def _recover(self) -> None:
        if self._logged:
            log.info('Target "%s" works again', self._name)
        self._fault = self._logged = None
        self._pause = _FIRST_PAUSE


def backlog_status(name: str, backlog: Backlog, fault: Fault | None) -> TargetStatus:
    return TargetStatus(
        name=name,
        reason=fault.reason if fault else "",
        remedy=fault.remedy if fault else "",
        pending_batches=backlog.batches,
        pending_values=backlog.values,
        oldest_pending=backlog.oldest,
        set_aside_values=backlog.set_aside,
        set_aside_reason=backlog.set_aside_reason,
    )
