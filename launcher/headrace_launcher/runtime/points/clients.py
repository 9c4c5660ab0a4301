"""Calls to the children, each on threads of its own, so that one that is slow holds up no other."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

import grpc

from headrace.base import ipc
from headrace.errors import Unreachable
from headrace_launcher.runtime.child_process import Child
from headrace_launcher.runtime.points.catalog import Listing
from headrace_launcher.runtime.supervisor import Supervisor
from headrace_proto.v1.source_pb2 import CatalogRequest
from headrace_proto.v1.source_pb2_grpc import SourceServiceStub

Answer = TypeVar("Answer")
Method: TypeAlias = "Callable[[grpc.Channel], grpc.UnaryUnaryMultiCallable[Any, Answer]]"

MOST_WAITING = 1000
READ_TIMEOUT = 300.0
_AT_ONCE = 4  # below what a host accepts, with room for calls that it has yet to see cancelled
_LISTING_TIMEOUT = 30.0
_FRESH_FOR = 0.25
_PATIENCE = 0.25
_FIRST_PATIENCE = 3.0

_channel = lru_cache(maxsize=256)(ipc.channel)


class ChildClient:
    """To whichever process `child()` gives at the time of each call."""

    def __init__(self, name: str, child: Callable[[], Child[Any] | None], key: str) -> None:
        self.name = name
        self._child = child
        self._key = key
        self._readers = ThreadPoolExecutor(_AT_ONCE)
        self._room = threading.Semaphore(MOST_WAITING)

    async def ask(self, method: Method[Answer], request: object, timeout: float = READ_TIMEOUT) -> Answer:
        """Raises `Unreachable`. Cancelling it ends the child's work too."""
        if not self._room.acquire(blocking=False):
            raise Unreachable(f'{MOST_WAITING:,} reads are waiting for "{self.name}"', "Ask for less at a time.")
        ended: Future[None] = Future()

        def call() -> Answer:
            under_way = self.start(method, request, timeout)
            ended.add_done_callback(lambda _: under_way.cancel())
            return self.answer(under_way)

        try:
            return await asyncio.wrap_future(self._readers.submit(call))
        finally:
            ended.set_result(None)
            self._room.release()

    def start(self, method: Method[Answer], request: object, timeout: float | None) -> grpc.Future[Answer]:
        """A call that needs no thread and no event loop. Raises `Unreachable`."""
        child = self._child()
        if child is None:
            raise Unreachable(f'"{self.name}" is switched off', 'Set its "enabled" to true.')
        if not (port := child.port):
            raise Unreachable(f'"{self.name}" is starting', "Try again shortly, or see `headrace status`.")
        return method(_channel(port)).future(request, timeout=timeout, metadata=ipc.signed(self._key))

    def answer(self, call: grpc.Future[Answer]) -> Answer:
        try:
            return call.result()
        except grpc.RpcError as error:
            raise Unreachable(f'"{self.name}" gave no answer: {error.details()}', "Try again.") from None


class SourceClient(ChildClient):
    """Also keeps the source's paths, through restarts of its process."""

    def __init__(self, alias: str, supervisor: Supervisor) -> None:
        super().__init__(alias, lambda: supervisor.hosts.get(alias), supervisor.key)
        self.listing = Listing()
        self._lister = ThreadPoolExecutor(1)
        self._refreshing: Future[None] | None = None
        self._asked_at = 0.0

    def refresh(self) -> None:
        now = time.monotonic()
        if self._refreshing is None or (self._refreshing.done() and now > self._asked_at + _FRESH_FOR):
            self._asked_at, self._refreshing = now, self._lister.submit(self._list)

    async def refreshed(self) -> None:
        """The patience runs from when the host was asked, so a host that hangs costs it once."""
        left = self._asked_at + (_PATIENCE if self.is_listed else _FIRST_PATIENCE) - time.monotonic()
        if self._refreshing and not self._refreshing.done() and left > 0:
            await asyncio.wait([asyncio.wrap_future(self._refreshing)], timeout=left)

    @property
    def is_listed(self) -> bool:
        """False for a source that has never been reached, which is not to say that it has no paths."""
        return self.listing.version != 0

    @property
    def is_starting(self) -> bool:
        """Its first process has not yet said what it has, nor why it cannot."""
        host = self._child()
        return not (self.is_listed or host is None or host.failures or (host.status and host.status.reason))

    def _list(self) -> None:
        request = CatalogRequest(known_version=self.listing.version)
        with suppress(Unreachable):  # the last known paths stand
            answer = self.answer(
                self.start(lambda channel: SourceServiceStub(channel).Catalog, request, _LISTING_TIMEOUT)
            )
            if answer.version not in (0, self.listing.version):
                self.listing = Listing.of(self.name, answer)
