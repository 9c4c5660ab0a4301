"""Calls to the hosts that take as long as they take, and end when the host does.

Waiting for the targets, in commands that must come to an end.
"""

import threading
import time
from collections.abc import Callable, Hashable, Iterable
from contextlib import ExitStack
from typing import Any, TypeVar

import grpc

from headrace.base import ipc
from headrace.base.clock import pause
from headrace.errors import Fault
from headrace_launcher.runtime.child_process import STATUS_TIMEOUT
from headrace_launcher.runtime.data_folder import DataFolder, Roster
from headrace_launcher.runtime.supervisor import SPOOL_NAME, Interrupted, Supervisor, spool_status
from headrace_proto.v1.source_pb2 import STATE_RUNNING
from headrace_proto.v1.source_pb2_grpc import SourceServiceStub
from headrace_proto.v1.spool_pb2 import SpoolServiceStatusResponse, TargetStatus

Answer = TypeVar("Answer")
Lookout = Callable[[], Roster]
"""Waits a moment, then says where the hosts are. It raises a `Fault` to give up on them all."""

_TIME_TO_NOTICE = 1.0


def own_hosts(supervisor: Supervisor, stop: threading.Event) -> Lookout:
    def look() -> Roster:
        if stop.is_set():
            raise Interrupted
        supervisor.step()
        return supervisor.roster()

    return look


def running_hosts(folder: DataFolder, stop: threading.Event) -> Lookout:
    """That agent ends a host that hangs or is stuck, which ends the call."""

    def look() -> Roster:
        pause(0.05)
        if stop.is_set():
            raise Interrupted
        if roster := folder.running():
            return roster
        raise Fault("The agent stopped before it had answered", "Run the command again.")

    return look


def running_spool(roster: Roster | None) -> SpoolServiceStatusResponse | None:
    """None when gRPC_kafka is down."""
    if not (roster and roster.spool_port):
        return None
    with ipc.channel(roster.spool_port) as channel:
        try:
            return spool_status(roster.key, channel, STATUS_TIMEOUT)
        except grpc.RpcError:
            return None


def ask_hosts(
    look: Lookout,
    aliases: Iterable[str],
    method: Callable[[SourceServiceStub], "grpc.UnaryUnaryMultiCallable[Any, Answer]"],
    request: object,
) -> dict[str, Answer | Fault]:
    """Puts one request to each host, all at the same time."""
    aliases = list(aliases)
    calls: dict[str, grpc.Future[Answer]] = {}
    answers: dict[str, Answer | Fault] = {}
    with ExitStack() as channels:
        while len(answers) < len(aliases):
            roster = look()
            for alias in (alias for alias in aliases if alias not in answers):
                if alias in calls and calls[alias].done():
                    answers[alias] = _outcome(look, alias, calls[alias])
                elif fault := _absence(roster, alias):
                    answers[alias] = fault
                elif alias not in calls and roster.host_ports[alias]:
                    stub = SourceServiceStub(channels.enter_context(ipc.channel(roster.host_ports[alias])))
                    calls[alias] = method(stub).future(request, metadata=ipc.signed(roster.key))
    return {alias: answers[alias] for alias in aliases}


def _absence(roster: Roster, alias: str) -> Fault | None:
    if alias not in roster.host_ports:
        return Fault(
            f'The running agent is not reading "{alias}"',
            "See `headrace status` if the source is new, or let `run --once` finish.",
        )
    if alias in roster.troubles:
        return Fault(roster.troubles[alias], "Mend the cause, then run the command again.")
    return None


def _outcome(look: Lookout, alias: str, call: "grpc.Future[Answer]") -> Answer | Fault:
    try:
        return call.result()
    except grpc.RpcError as error:
        # The supervisor will soon know better than gRPC why the call broke off.
        until = time.monotonic() + _TIME_TO_NOTICE
        while time.monotonic() < until:
            if fault := _absence(look(), alias):
                return fault
        return Fault(f"The source's process gave no answer: {error.details()}", "Run the command again.")


PATIENCE = 30.0
MAX_FAILURES = 3
_NEARLY_FULL = 0.85


class _Standstill:
    """Notices a mark of progress that has not moved for too long."""

    def __init__(self) -> None:
        self._mark: Hashable = None
        self._since = time.monotonic()

    def lasts(self, mark: Hashable) -> bool:
        if mark != self._mark:
            self._mark, self._since = mark, time.monotonic()
        return time.monotonic() - self._since >= PATIENCE


class Delivery:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._flow = _Standstill()
        self._targets: dict[str, _Standstill] = {}

    def blockage(self) -> Fault | None:
        """Why the hosts can hand over no more. Call it at each step while they read."""
        if fault := self._spool_fault():
            return fault
        status = self._supervisor.spool.status
        if status is None:
            return None
        stalled = [target.name for target in status.targets if self._stalled(target)]
        sources = [source for host in self._supervisor.hosts.values() if (source := host.status)]
        handed_over = sum(table.values_sent for source in sources for table in source.tables)
        delivered = sum(target.delivered_values for target in status.targets)
        # The only thing that a running source gives a reason for is its wait for the spool.
        waiting = next((source for source in sources if source.state == STATE_RUNNING and source.reason), None)
        # Backfill is refused before the spool is quite full, since room is kept for live data.
        full = status.held_bytes >= _NEARLY_FULL * status.max_bytes
        if not self._flow.lasts((handed_over, delivered, bool(full or waiting))):
            return None
        if full and stalled:
            return Fault(
                f"The spool is full, and nothing has reached {', '.join(stalled)} for {PATIENCE:.0f} s",
                "Mend the target or raise spool.maxSize, then run the command again. Nothing is lost.",
            )
        if waiting:
            return Fault(
                f"The spool has had no room for {PATIENCE:.0f} s",
                "Free space on the data folder's disk or raise spool.maxSize, then run the command again.",
            )
        return None

    def finish(self, stop: threading.Event, on_step: Callable[[], None]) -> SpoolServiceStatusResponse:
        """Waits until each configured target has all that is in the spool now, or has stalled."""
        since = time.monotonic()
        while not stop.is_set():
            if fault := self._spool_fault():
                raise fault
            if status := self._supervisor.spool.status_since(since):
                awaited = [target for target in status.targets if not self._stalled(target) and is_behind(target)]
                if not awaited:
                    return status
            self._supervisor.step()
            on_step()
        raise Interrupted

    def _stalled(self, target: TargetStatus) -> bool:
        mark = target.delivered_values, target.last_delivery, bool(target.pending_batches)
        return self._targets.setdefault(target.name, _Standstill()).lasts(mark) and bool(target.pending_batches)

    def _spool_fault(self) -> Fault | None:
        spool = self._supervisor.spool
        if spool.failures < MAX_FAILURES:
            return None
        return Fault(f"{SPOOL_NAME} failed {spool.failures} times. {spool.trouble}")


def is_behind(target: TargetStatus) -> bool:
    return target.configured and target.pending_batches > 0
