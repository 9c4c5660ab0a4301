"""The thread that carries a source's outbox and its heartbeat to gRPC_kafka."""

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from copy import copy

import grpc

from headrace.base import ipc
from headrace.base.clock import wall_clock
from headrace.batches.values import Value, pack
from headrace.errors import Fault
from headrace.host.health import condition, state_name
from headrace.host.launch_spec import HostSpec
from headrace.ledger.store.outbox import LANES, Outbox, Revisions
from headrace_proto.v1.batch_pb2 import KIND_STATUS, TRIGGER_TYPE_LIVE, Batch
from headrace_proto.v1.source_pb2 import STATE_RUNNING, STATE_STOPPED, SourceServiceStatusResponse
from headrace_proto.v1.spool_pb2 import LANE_LIVE, AccountRequest, AccountResponse, PublishRequest
from headrace_proto.v1.spool_pb2_grpc import SpoolServiceStub

log = logging.getLogger(__name__)

HEARTBEAT_PERIOD = 10.0
_STOPPED = state_name(STATE_STOPPED)
_RETRY = 0.2
_DEADLINE = 60.0
_ACCOUNT_DEADLINE = 1.0
_FAULT_AFTER = 10.0
"""gRPC_kafka is back sooner than this from a restart."""


class Publisher:
    def __init__(
        self,
        spec: HostSpec,
        spool_port: Callable[[], int],
        header: Batch,
        revisions: Revisions,
        status: Callable[[], SourceServiceStatusResponse],
        wake_host: Callable[[], None],
    ) -> None:
        self._spec = spec
        self._spool_port = spool_port
        self._header = header
        self._revisions = revisions
        self._status = status
        self._wake_host = wake_host
        self._woken = threading.Event()
        self._port = 0
        self._stub: SpoolServiceStub | None = None
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._next_beat = self._started + HEARTBEAT_PERIOD
        self._refused: dict[int, float] = {}
        self._failure: tuple[float, str] | None = None
        """Since when every call has failed, and the last cause."""
        self._index_revision = 0
        self._crash: Exception | None = None
        self.outbox: Outbox | None = None
        threading.Thread(target=self._run, daemon=True).start()

    def wake(self) -> None:
        self._woken.set()

    @property
    def spool_is_full(self) -> bool:
        return bool(self._refused)

    @property
    def is_held_up(self) -> bool:
        return bool(self._refused or self._failure)

    @property
    def failing_for(self) -> float:
        return time.monotonic() - failure[0] if (failure := self._failure) else 0

    @property
    def fault(self) -> Fault | None:
        failure = self._failure
        if failure is None or self.failing_for < _FAULT_AFTER:
            return None
        reason = f"gRPC_kafka does not take this source's batches: {failure[1]}"
        return Fault(reason, "See the agent's log. The batches are kept, and offered again.")

    def check(self) -> None:
        """Raises what ended the thread. The process then ends, and the launcher starts another."""
        if self._crash:
            raise RuntimeError("The publishing thread has failed") from self._crash

    def _run(self) -> None:
        try:
            while True:
                self._woken.clear()
                wait = min(self._beat_if_due(), self._send_one())
                if wait > 0:
                    self._woken.wait(wait)
        except Exception as error:  # noqa: BLE001 - `check` raises it on the host's thread
            self._crash = error
            self._wake_host()

    def _send_one(self) -> float:
        """Returns how long to wait before the next."""
        wait, outbox = HEARTBEAT_PERIOD, self.outbox
        # Backfill is looked at first and sent last, so that no manifest passes a live batch that it counts.
        firsts = {lane: outbox.first(lane) for lane in reversed(LANES)} if outbox else {}
        for lane in LANES:
            if outbox is None or (request := firsts[lane]) is None:
                continue
            wait = _RETRY
            if lane != LANE_LIVE and firsts[LANE_LIVE] and not request.value_count:
                continue
            if time.monotonic() < self._refused.get(lane, 0):
                continue
            code = self._publish(_addressed(request, outbox.targets.present), _DEADLINE)
            if code == grpc.StatusCode.OK:
                self._refused.pop(lane, None)
                outbox.acknowledge(lane)
                self._wake_host()
                return 0
            if code != grpc.StatusCode.RESOURCE_EXHAUSTED:
                return _RETRY if self._port else 0.01
            self._refused[lane] = time.monotonic() + _RETRY
        return wait

    def _beat_if_due(self) -> float:
        if self._spec.mode == "answer":
            return HEARTBEAT_PERIOD
        if time.monotonic() >= self._next_beat:
            if self._beat(condition(self._status()), _DEADLINE) == grpc.StatusCode.UNAVAILABLE:
                return _RETRY
            # At the same moments as the other sources', so that gRPC_kafka wakes once for all of them.
            self._next_beat = (time.monotonic() // HEARTBEAT_PERIOD + 1) * HEARTBEAT_PERIOD
        return self._next_beat - time.monotonic()

    def beat_now(self) -> None:
        if self._spec.mode == "run":
            self._next_beat = 0
            self.wake()

    def last_beat(self) -> None:
        self._next_beat = math.inf
        self._beat({"state": _STOPPED}, deadline=1)

    def end_run(self, status: SourceServiceStatusResponse) -> None:
        """Under `once`: tells the fleet of the run and of its faults. The fleet reads only Kafka."""
        self._next_beat = math.inf
        if targets := [target.name for target in self._spec.targets if target.place.startswith("kafka ")]:
            self._beat(condition(status) | {"state": _STOPPED}, 1, targets)

    def _beat(self, told: Mapping[str, Value], deadline: float, targets: Sequence[str] = ()) -> grpc.StatusCode:
        now = wall_clock()
        batch = Batch(kind=KIND_STATUS, trigger_type=TRIGGER_TYPE_LIVE, ts_connector=now, ts_deltas=[now])
        batch.MergeFrom(self._header)
        batch.revision = self._revisions.next()
        point = batch.points.add(name="status")
        pack([int(told["state"] == state_name(STATE_RUNNING))], point.values)
        uptime = int(time.monotonic() - self._started)
        about = {"agentID": self._spec.agent_id, "version": self._spec.version, "uptime": uptime}
        self._index_revision = outbox.index_revision if (outbox := self.outbox) else self._index_revision
        about["manifestRevision"] = self._index_revision
        if self._spec.mode == "once":
            about["mode"] = "once"
        for name, value in {**about, **self._spec.versions, **told}.items():
            pack([value], point.meta.add(name=name).values)
        targets = targets or [target.name for target in self._spec.targets]
        return self._publish(PublishRequest(lane=LANE_LIVE, targets=targets, batch=batch.SerializeToString()), deadline)

    def _publish(self, request: PublishRequest, deadline: float) -> grpc.StatusCode:
        request.source = self._spec.alias
        if (spool := self._spool()) is None:
            return grpc.StatusCode.UNAVAILABLE
        try:
            spool.Publish(request, timeout=deadline, metadata=ipc.signed(self._spec.publish_key))
        except grpc.RpcError as error:
            self._note_outcome(error.code(), error.details() or "", request)
            return error.code()
        self._note_outcome(grpc.StatusCode.OK, "", request)
        return grpc.StatusCode.OK

    def _note_outcome(self, code: grpc.StatusCode, details: str, request: PublishRequest) -> None:
        if code in (grpc.StatusCode.OK, grpc.StatusCode.RESOURCE_EXHAUSTED):
            if request.number or not self.outbox or self.outbox.is_empty():  # a heartbeat proves nothing of a batch
                self._failure = None
            return
        since, told = self._failure or (time.monotonic(), "")
        self._failure = since, f"{code.name}: {details}"
        # The launcher tells of a gRPC_kafka that has ended, and the host of one that stays away.
        if code != grpc.StatusCode.UNAVAILABLE and not told.startswith(code.name):
            log.warning("gRPC_kafka did not take a batch (%s: %s). It is offered again", code.name, details)

    def account(self, noted: Sequence[int] = ()) -> AccountResponse | None:
        """From any thread. None while gRPC_kafka does not answer."""
        request, key = AccountRequest(source=self._spec.alias, noted=noted), ipc.signed(self._spec.key)
        try:
            spool = self._spool()
            return spool.Account(request, timeout=_ACCOUNT_DEADLINE, metadata=key) if spool else None
        except grpc.RpcError:
            return None

    def _spool(self) -> SpoolServiceStub | None:
        with self._lock:
            if (port := self._spool_port()) != self._port:
                # The old channel closes when the last call on it lets go.
                self._port, self._stub = port, SpoolServiceStub(ipc.channel(port))
            return self._stub


def _addressed(request: PublishRequest, present: Sequence[str]) -> PublishRequest:
    """A copy, as the targets may have changed again by the next try."""
    addressed = copy(request)
    addressed.targets[:] = [name for name in present if name in request.targets or not request.targets]
    return addressed
