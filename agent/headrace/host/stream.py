"""Runs a connector's `stream` on a thread of its own, and brings what it emits to the host's thread."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from headrace.connector.contract import Columns, Connector, Shape, Table
from headrace.errors import Fault, Unreachable
from headrace.host.scheduler import Scheduler
from headrace_proto.v1.spool_pb2 import LANE_LIVE

log = logging.getLogger(__name__)


class _Emitted(NamedTuple):
    shape: Shape
    columns: Columns
    stored: Future[None]


class Stream:
    def __init__(self, connector: Connector, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._lock = threading.Lock()
        self._waiting: deque[_Emitted] = deque()
        self._heard: set[Shape] = set()
        self._closed = False
        self._ended: Future[None] = Future()
        threading.Thread(target=self._run, args=(connector,), daemon=True).start()

    @property
    def has_ended(self) -> bool:
        """The stream has returned, as it does under `--once`."""
        return self._ended.done() and not self._ended.exception()

    def store(self, scheduler: Scheduler) -> None:
        """Commits what waits, as far as there is room. Raises whatever ended the stream."""
        for _ in range(len(self._waiting)):
            shape, columns, stored = self._waiting[0]
            follower = next((t.follower for t in scheduler.tables if t.follower.ledger.shape == shape), None)
            if follower is None:
                raise Unreachable(f'"{shape.origin}" has changed, so the stream begins anew')
            if follower.ledger.needs_redating or not follower.ledger.source.outbox.has_room(LANE_LIVE):
                break
            follower.push(columns)
            if shape not in self._heard:  # from here on nothing is missed, so this is the time to fill the gap
                self._heard.add(shape)
                follower.recheck_wanted = True
            self._waiting.popleft()
            stored.set_result(None)
        if self._ended.done():
            self._ended.result()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        while self._waiting:
            self._waiting.popleft().stored.set_exception(_closed())

    def _emit(self, table: Table, columns: Columns) -> None:
        emitted = _Emitted(table.shape, columns, Future())
        with self._lock:
            if self._closed:
                raise _closed()
            self._waiting.append(emitted)
        self._wake()
        emitted.stored.result()

    def _run(self, connector: Connector) -> None:
        try:
            connector.stream(self._emit)
        except Fault as fault:
            self._ended.set_exception(fault)
        except Exception as error:
            if not self._closed:  # else the host has closed its connection under it
                log.exception("Unexpected error")
            self._ended.set_exception(Fault(f"The stream failed: {error!r}", "Report this, with the agent's log."))
        else:
            self._ended.set_result(None)
        self._wake()


def _closed() -> Unreachable:
    return Unreachable("The connector has been closed")
