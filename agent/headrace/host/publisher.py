"""The thread that carries a source's outbox and its heartbeat to gRPC_kafka."""

import math
import threading
import time
from collections.abc import Callable, Sequence

import grpc

from headrace.base import ipc
from headrace.base.clock import wall_clock
from headrace.batches.values import pack
from headrace.host.health import condition
from headrace.host.launch_spec import HostSpec
from headrace.ledger.outbox import LANES, Outbox, Revisions
from headrace_proto.v1.batch_pb2 import KIND_STATUS, TRIGGER_TYPE_LIVE, Batch
from headrace_proto.v1.source_pb2 import STATE_RUNNING, STATE_STOPPED, SourceServiceStatusResponse
from headrace_proto.v1.spool_pb2 import LANE_LIVE, Account, AccountRequest, PublishRequest
from headrace_proto.v1.spool_pb2_grpc import SpoolServiceStub

HEARTBEAT_PERIOD = 10.0
_RETRY = 0.2
_DEADLINE = 60.0
_ACCOUNT_DEADLINE = 1.0


class Publisher:
    def __init__(
        self,
        orders: HostSpec,
        spool_port: Callable[[], int],
        header: Batch,
        revisions: Revisions,
        status: Callable[[], SourceServiceStatusResponse],
        acknowledged: Callable[[], None],
    ) -> None:
        self._orders = orders
        self._spool_port = spool_port
        self._header = header
        self._revisions = revisions
        self._status = status
        self._acknowledged = acknowledged
        self._woken = threading.Event()
        self._port = 0
        self._stub: SpoolServiceStub | None = None
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._next_beat = self._started + HEARTBEAT_PERIOD
        self._refused: dict[int, float] = {}
        self.outbox: Outbox | None = None
        threading.Thread(target=self._run, daemon=True).start()

    def wake(self) -> None:
        self._woken.set()

    @property
    def spool_is_full(self) -> bool:
        return bool(self._refused)

    def _run(self) -> None:
        while True:
            self._woken.clear()
            wait = min(self._beat_if_due(), self._send_one())
            if wait > 0:
                self._woken.wait(wait)

    def _send_one(self) -> float:
        """Returns how long to wait before the next."""
        wait, outbox = HEARTBEAT_PERIOD, self.outbox
        for lane in LANES:
            if outbox is None or (request := outbox.first(lane)) is None:
                continue
            wait = _RETRY
            if time.monotonic() < self._refused.get(lane, 0):
                continue
            code = self._publish(request, _DEADLINE)
            if code == grpc.StatusCode.OK:
                self._refused.pop(lane, None)
                outbox.acknowledge(lane)
                self._acknowledged()
                return 0
            if code != grpc.StatusCode.RESOURCE_EXHAUSTED:
                return _RETRY if self._port else 0.01
            self._refused[lane] = time.monotonic() + _RETRY
        return wait

    def _beat_if_due(self) -> float:
        if self._orders.mode == "answer":
            return HEARTBEAT_PERIOD
        if time.monotonic() >= self._next_beat:
            if self._beat(self._status(), _DEADLINE) == grpc.StatusCode.UNAVAILABLE:
                return _RETRY
            self._next_beat = time.monotonic() + HEARTBEAT_PERIOD
        return self._next_beat - time.monotonic()

    def beat_now(self) -> None:
        if self._orders.mode == "run":
            self._next_beat = 0
            self.wake()

    def last_beat(self) -> None:
        self._next_beat = math.inf
        self._beat(SourceServiceStatusResponse(state=STATE_STOPPED), deadline=1)

    def _beat(self, status: SourceServiceStatusResponse, deadline: float) -> grpc.StatusCode:
        now = wall_clock()
        batch = Batch(kind=KIND_STATUS, trigger_type=TRIGGER_TYPE_LIVE, ts_connector=now, ts_deltas=[now])
        batch.MergeFrom(self._header)
        batch.revision = self._revisions.next()
        point = batch.points.add(name="status")
        pack([int(status.state == STATE_RUNNING)], point.values)
        uptime = int(time.monotonic() - self._started)
        about = {"agentID": self._orders.agent_id, "version": self._orders.version, "uptime": uptime}
        for name, value in (about | condition(status)).items():
            pack([value], point.meta.add(name=name).values)
        return self._publish(PublishRequest(lane=LANE_LIVE, batch=batch.SerializeToString()), deadline)

    def _publish(self, request: PublishRequest, deadline: float) -> grpc.StatusCode:
        request.source = self._orders.alias
        request.targets[:] = self._orders.targets
        if (spool := self._spool()) is None:
            return grpc.StatusCode.UNAVAILABLE
        try:
            spool.Publish(request, timeout=deadline, metadata=ipc.signed(self._orders.publish_key))
        except grpc.RpcError as error:
            return error.code()
        return grpc.StatusCode.OK

    def accounts(self) -> Sequence[Account] | None:
        """From any thread. None while gRPC_kafka does not answer."""
        request, key = AccountRequest(source=self._orders.alias), ipc.signed(self._orders.key)
        try:
            spool = self._spool()
            return spool.Account(request, timeout=_ACCOUNT_DEADLINE, metadata=key).accounts if spool else None
        except grpc.RpcError:
            return None

    def _spool(self) -> SpoolServiceStub | None:
        with self._lock:
            if (port := self._spool_port()) != self._port:
                # The old channel closes when the last call on it lets go.
                self._port, self._stub = port, SpoolServiceStub(ipc.channel(port))
            return self._stub
