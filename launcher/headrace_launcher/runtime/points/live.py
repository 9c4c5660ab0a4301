"""Live values: one Watch stream to gRPC_kafka, shared by all who listen."""

import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Protocol

import grpc

from headrace.base import ipc
from headrace_launcher.runtime.points.values import Value
from headrace_launcher.runtime.supervisor import Supervisor
from headrace_proto.v1.readings_pb2 import PathReadings
from headrace_proto.v1.spool_pb2 import WatchRequest
from headrace_proto.v1.spool_pb2_grpc import SpoolServiceStub

_RETRY_AFTER = 0.1


class Listener(Protocol):
    def hear(self, path: str, values: Sequence[Value], after_gap: bool) -> None:
        """From any thread, under the feed's lock: it must neither wait nor call the feed."""


class _Watched:
    __slots__ = ("is_resumed", "latest", "listeners")

    def __init__(self) -> None:
        self.listeners: tuple[Listener, ...] = ()
        self.latest: Value | None = None
        self.is_resumed = False


class Feed:
    """Any thread may use it. It connects when first listened to, and again whenever gRPC_kafka has restarted."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._lock = threading.Lock()
        self._watched: dict[str, _Watched] = {}
        self._requests: SimpleQueue[WatchRequest | None] | None = None
        self._channel: grpc.Channel | None = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def add(self, listener: Listener, paths: Iterable[str]) -> None:
        """Paths that it does not listen to yet. It hears the current value of each first, if there is one."""
        with self._lock:
            new = []
            for path in paths:
                if (watched := self._watched.get(path)) is None:
                    watched = self._watched[path] = _Watched()
                    new.append(path)
                watched.listeners += (listener,)
                if watched.latest:
                    listener.hear(path, [watched.latest], False)
            if new and self._requests:
                self._requests.put(WatchRequest(add=new))
            if new and self._thread.ident is None:
                self._thread.start()

    def remove(self, listener: Listener, paths: Iterable[str]) -> None:
        """Paths that it listens to."""
        with self._lock:
            unheard = []
            for path in paths:
                watched = self._watched[path]
                watched.listeners = tuple(other for other in watched.listeners if other is not listener)
                if not watched.listeners:
                    del self._watched[path]
                    unheard.append(path)
            if unheard and self._requests:
                self._requests.put(WatchRequest(remove=unheard))

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    def close(self) -> None:
        self._closed.set()
        if channel := self._channel:
            channel.close()

    def _follow(self) -> None:
        while not self._closed.is_set():
            if port := self._supervisor.spool.port:
                # ValueError is what a call raises on a channel that `close` has just closed.
                with suppress(grpc.RpcError, ValueError), ipc.channel(port) as self._channel:
                    self._watch(SpoolServiceStub(self._channel))
            self._closed.wait(_RETRY_AFTER)

    def _watch(self, stub: SpoolServiceStub) -> None:
        requests: SimpleQueue[WatchRequest | None] = SimpleQueue()
        with self._lock:
            self._requests = requests
            requests.put(WatchRequest(add=self._watched))
            for watched in self._watched.values():
                watched.is_resumed = watched.latest is not None
        try:
            for answer in stub.Watch(iter(requests.get, None), metadata=ipc.signed(self._supervisor.key)):
                for readings in answer.paths:
                    self._pass_on(readings, answer.thinned)
        finally:
            with self._lock:
                self._requests = None
            requests.put(None)

    def _pass_on(self, readings: PathReadings, after_gap: bool) -> None:
        values = [Value.of(reading) for reading in readings.readings]
        with self._lock:
            if not (values and (watched := self._watched.get(readings.path))):
                return
            if watched.is_resumed:  # the current value comes first: either it was heard, or others may have gone by
                watched.is_resumed = False
                if values[0] == watched.latest:
                    del values[0]
                else:
                    after_gap = True
            if values:
                watched.latest = values[-1] if values[-1].json else None
                for listener in watched.listeners:
                    listener.hear(readings.path, values, after_gap)
