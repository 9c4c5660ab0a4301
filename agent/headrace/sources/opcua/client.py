"""One session with a server, which any thread may send requests on."""

import asyncio
import logging
import os
import re
import struct
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.ua.ua_binary import Primitives, nodeid_from_binary, struct_from_binary
from cryptography.exceptions import InvalidSignature

from headrace.connector.contract import Context, Note
from headrace.errors import Fault, Unreachable
from headrace.sources.opcua.security import SigningClient
from headrace.sources.opcua.settings import OpcUaSettings
from headrace.sources.opcua.status_codes import UaStatusError, fault_of

Item = TypeVar("Item")
Result = TypeVar("Result")
GARBLED = (ua.UaError, ValueError, struct.error, RecursionError)
"""What decoding raises."""
_GOODBYE_SECONDS = 2
_STATE = ua.NodeId(ua.ObjectIds.Server_ServerStatus_State)
_LIMITS = {
    "Read": ("MaxNodesPerRead", 1000),
    "Browse": ("MaxNodesPerBrowse", 250),
    "MonitoredItems": ("MaxMonitoredItemsPerCall", 500),
    "HistoryRead": ("MaxNodesPerHistoryReadData", 50),
}
"""By service: where the server states the most nodes in a request, and the most that are asked for in any case."""

# It logs with tracebacks what it also raises.
logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)


class OpcUaClient:
    def __init__(self, url: str, settings: OpcUaSettings, context: Context) -> None:
        self.url = url
        self.limits = {service: most for service, (_, most) in _LIMITS.items()}
        self.closed = threading.Event()
        self._settings = settings
        self._session = SigningClient(url, settings, context)
        self._leaving = asyncio.Event()
        started: Future[asyncio.AbstractEventLoop] = Future()
        self._thread = threading.Thread(target=asyncio.run, args=(self._live(started),), daemon=True)
        self._thread.start()
        self._loop = started.result()

    @property
    def notes(self) -> list[Note]:
        return self._session.notes

    def open(self) -> None:
        self._wait("a session", self._session.sign_in(), 8 * self._settings.command_timeout)
        asyncio.run_coroutine_threadsafe(self._keep_alive(), self._loop)
        if state := self.attribute([_STATE], ua.AttributeIds.Value)[0]:
            raise Unreachable(f"The server is not running: its ServerState is {state}", "See its log, if this goes on.")
        for service, (name, most) in _LIMITS.items():
            node = ua.NodeId(getattr(ua.ObjectIds, f"Server_ServerCapabilities_OperationLimits_{name}"))
            self.limits[service] = min(self.attribute([node], ua.AttributeIds.Value)[0] or most, most)

    def close(self) -> None:
        self.closed.set()
        self._loop.call_soon_threadsafe(self._leaving.set)
        self._thread.join(2 * _GOODBYE_SECONDS)

    def call(self, request: Any, longer: float = 0) -> Buffer:
        """The reply from after its header, still encoded: the caller's thread has the work of decoding it."""
        service, seconds = type(request).__name__.removesuffix("Request"), self._settings.command_timeout + longer
        reply = self._wait(service, self._send(request, seconds), seconds + _GOODBYE_SECONDS)
        with self.reporting(service):
            nodeid_from_binary(reply)
            struct_from_binary(ua.ResponseHeader, reply).ServiceResult.check()
        return reply

    def results(self, request: Any, decode: Callable[[Buffer], Result]) -> list[Result]:
        reply = self.call(request)
        with self.reporting(type(request).__name__.removesuffix("Request")):
            return [decode(reply) for _ in range(Primitives.Int32.unpack(reply))]

    def structures(self, request: Any, kind: type[Result]) -> list[Result]:
        return self.results(request, lambda reply: struct_from_binary(kind, reply))

    def batched(
        self, service: str, items: Sequence[Item], ask: Callable[[Sequence[Item]], list[Result]]
    ) -> list[Result]:
        """A result for each item, in requests of a size that the server takes, whether or not it states one."""
        results: list[Result] = []
        while some := items[len(results) : len(results) + self.limits[service]]:
            try:
                answered = ask(some)
            except UaStatusError as refusal:
                self.ask_for_less(service, len(some), refusal)
                continue
            if len(answered) != len(some):
                raise Fault(f"The server answers {service} for {len(answered)} of {len(some)} nodes", "See its log.")
            results += answered
        return results

    def ask_for_less(self, service: str, count: int, refusal: UaStatusError) -> None:
        """Raises the refusal if that cannot help."""
        if not refusal.was_too_much or count == 1:
            raise refusal
        self.limits[service] = count // 2

    def attribute(
        self, nodes: Sequence[ua.NodeId], attribute: int, rest: Callable[[], None] = lambda: None
    ) -> list[Any]:
        """As the library's objects. None where a node has none."""

        def ask(some: Sequence[ua.NodeId]) -> list[Any]:
            values = self.structures(read_request(some, attribute), ua.DataValue)
            rest()
            return [value.Value and value.Value.Value for value in values]

        return self.batched("Read", nodes, ask)

    @contextmanager
    def reporting(self, service: str) -> Iterator[None]:
        remedy = "Check url, the network, and that the server is running."
        try:
            yield
        except ua.UaStatusCodeError as error:
            raise fault_of(service, error.code) from None
        except TimeoutError:
            raise Unreachable(f"{self.url} has not answered for {self._settings.command_timeout:g} s", remedy) from None
        except (OSError, CancelledError) as error:
            raise Unreachable(f"{self.url} cannot be reached: {_cause(error)}", remedy) from None
        except InvalidSignature:
            raise Fault("The server's signature does not fit its certificate", "Check url, and its log.") from None
        except GARBLED as error:
            raise Unreachable(f"The server's reply to {service} cannot be used: {error}", "See its log.") from None

    def _wait(self, service: str, work: Coroutine[Any, Any, Result], seconds: float) -> Result:
        with self.reporting(service):
            if self.closed.is_set():
                work.close()
                raise CancelledError
            return asyncio.run_coroutine_threadsafe(work, self._loop).result(seconds)

    async def _send(self, request: Any, seconds: float) -> Buffer:
        if not (protocol := self._session.uaclient.protocol) or protocol.is_closed:
            raise ConnectionError("the connection is lost")
        return await protocol.send_request(request, seconds)

    async def _live(self, started: Future[asyncio.AbstractEventLoop]) -> None:
        started.set_result(asyncio.get_running_loop())
        await self._leaving.wait()
        with suppress(OSError, ua.UaError):  # a PLC has few sessions to give, so ours is handed back if it can be
            async with asyncio.timeout(_GOODBYE_SECONDS):
                if self._session.uaclient.has_session:
                    await self._session.close_session()
                await self._session.close_secure_channel()
        self._hang_up()
        await asyncio.sleep(0)  # the socket closes in the loop's next round

    async def _keep_alive(self) -> None:
        """Also while a full spool holds the stream up."""
        session, renewed = self._session, time.monotonic()
        period = min(self._settings.keep_alive_period, session.session_timeout / 3, session.secure_channel_timeout / 8)
        with suppress(OSError, ua.UaError):  # those who use the link report its end
            while True:
                await asyncio.sleep(period / 1000)
                if time.monotonic() - renewed > 0.7 * session.secure_channel_timeout / 1000:
                    renewed = time.monotonic()
                    await session.open_secure_channel(renew=True)
                await self._send(read_request([_STATE], ua.AttributeIds.Value), self._settings.command_timeout)
        if not self.closed.is_set():
            self._hang_up()

    def _hang_up(self) -> None:
        if (protocol := self._session.uaclient.protocol) and protocol.transport:
            protocol.transport.abort()


def _cause(error: Exception) -> str:
    # asyncio puts the address in place of the system's words, and for a name with several keeps only its own text.
    if failed := re.search(r"\[Errno (\d+)\] Connect call failed", str(error)):
        return os.strerror(int(failed[1]))
    return getattr(error, "strerror", None) or str(error) or "it is closed"


def read_request(nodes: Sequence[ua.NodeId], attribute: int) -> ua.ReadRequest:
    timestamps = ua.TimestampsToReturn.Both if attribute == ua.AttributeIds.Value else ua.TimestampsToReturn.Neither
    wanted = [ua.ReadValueId(node, attribute) for node in nodes]
    return ua.ReadRequest(Parameters=ua.ReadParameters(TimestampsToReturn=timestamps, NodesToRead=wanted))
