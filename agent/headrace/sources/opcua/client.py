"""One session with a server, which any thread may send requests on.

The Browse service, with its continuation points.
"""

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
from typing import Any, NamedTuple, TypeVar

from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.ua.ua_binary import Primitives, nodeid_from_binary, struct_from_binary
from cryptography.exceptions import InvalidSignature

from headrace.connector.contract import Context, Note
from headrace.errors import Fault, Unreachable
from headrace.sources.opcua.security import SigningClient
from headrace.sources.opcua.settings import OpcUaSettings
from headrace.sources.opcua.status_codes import UaStatusError, busy, fault_of, is_passing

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


class Link:
    def __init__(self, url: str, settings: OpcUaSettings, context: Context) -> None:
        self.url = url
        self.limits = {service: most for service, (_, most) in _LIMITS.items()}
        self.closed = threading.Event()
        self._settings = settings
        self._client = SigningClient(url, settings, context)
        self._leaving = asyncio.Event()
        started: Future[asyncio.AbstractEventLoop] = Future()
        self._thread = threading.Thread(target=asyncio.run, args=(self._live(started),), daemon=True)
        self._thread.start()
        self._loop = started.result()

    @property
    def notes(self) -> list[Note]:
        return self._client.notes

    def open(self) -> None:
        self._wait("a session", self._client.sign_in(), 8 * self._settings.command_timeout)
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
        if not (protocol := self._client.uaclient.protocol) or protocol.is_closed:
            raise ConnectionError("the connection is lost")
        return await protocol.send_request(request, seconds)

    async def _live(self, started: Future[asyncio.AbstractEventLoop]) -> None:
        started.set_result(asyncio.get_running_loop())
        await self._leaving.wait()
        with suppress(OSError, ua.UaError):  # a PLC has few sessions to give, so ours is handed back if it can be
            async with asyncio.timeout(_GOODBYE_SECONDS):
                if self._client.uaclient.has_session:
                    await self._client.close_session()
                await self._client.close_secure_channel()
        self._hang_up()
        await asyncio.sleep(0)  # the socket closes in the loop's next round

    async def _keep_alive(self) -> None:
        """Also while a full spool holds the stream up."""
        client, renewed = self._client, time.monotonic()
        period = min(self._settings.keep_alive_period, client.session_timeout / 3, client.secure_channel_timeout / 8)
        with suppress(OSError, ua.UaError):  # those who use the link report its end
            while True:
                await asyncio.sleep(period / 1000)
                if time.monotonic() - renewed > 0.7 * client.secure_channel_timeout / 1000:
                    renewed = time.monotonic()
                    await client.open_secure_channel(renew=True)
                await self._send(read_request([_STATE], ua.AttributeIds.Value), self._settings.command_timeout)
        if not self.closed.is_set():
            self._hang_up()

    def _hang_up(self) -> None:
        if (protocol := self._client.uaclient.protocol) and protocol.transport:
            protocol.transport.abort()


def _cause(error: Exception) -> str:
    # asyncio puts the address in place of the system's words, and for a name with several keeps only its own text.
    if failed := re.search(r"\[Errno (\d+)\] Connect call failed", str(error)):
        return os.strerror(int(failed[1]))
    return getattr(error, "strerror", None) or str(error) or "it is closed"


def read_request(nodes: Sequence[ua.NodeId], attribute: int) -> ua.ReadRequest:
    stamps = ua.TimestampsToReturn.Both if attribute == ua.AttributeIds.Value else ua.TimestampsToReturn.Neither
    wanted = [ua.ReadValueId(node, attribute) for node in nodes]
    return ua.ReadRequest(Parameters=ua.ReadParameters(TimestampsToReturn=stamps, NodesToRead=wanted))


MAX_NODES = 200_000
_REFERENCES_A_REPLY = 1000
_WHAT_TO_RETURN = ua.BrowseResultMask.ReferenceTypeId | ua.BrowseResultMask.NodeClass | ua.BrowseResultMask.BrowseName


class Reference(NamedTuple):
    node: ua.NodeId
    name: str
    kind: ua.NodeId
    is_variable: bool


class Browsed(NamedTuple):
    status: int
    references: list[Reference]


def too_many_nodes() -> Fault:
    return Fault(
        f"There are more than {MAX_NODES:,} nodes to browse", "Narrow them by include, exclude or browseDepth."
    )


def browse(
    link: Link, nodes: Sequence[ua.NodeId], kind: int, *, inverse: bool = False, rest: Callable[[], None] = lambda: None
) -> list[Browsed]:
    """Forwards it finds objects and variables, and inversely data types."""
    direction = ua.BrowseDirection.Inverse if inverse else ua.BrowseDirection.Forward
    classes = ua.NodeClass.DataType if inverse else ua.NodeClass.Object | ua.NodeClass.Variable
    count = 0

    def ask(some: Sequence[ua.NodeId]) -> list[Browsed]:
        nonlocal count
        wanted = [
            ua.BrowseDescription(node, direction, ua.NodeId(kind), True, classes, _WHAT_TO_RETURN) for node in some
        ]
        parameters = ua.BrowseParameters(RequestedMaxReferencesPerNode=_REFERENCES_A_REPLY, NodesToBrowse=wanted)
        parameters.View.Timestamp = ua.get_win_epoch()  # by default it would ask for a view as of now
        results = link.structures(ua.BrowseRequest(Parameters=parameters), ua.BrowseResult)
        found = [Browsed(0, []) for _ in results]
        unfinished = list(enumerate(results))
        while unfinished:
            rest()
            for index, result in unfinished:
                found[index] = Browsed(result.StatusCode.value, found[index].references + _references(result))
                count += len(result.References) or bool(result.ContinuationPoint)
            if count > MAX_NODES:
                raise too_many_nodes()
            points = {index: result.ContinuationPoint for index, result in unfinished if result.ContinuationPoint}
            unfinished = list(zip(points, _continued(link, list(points.values())), strict=False))
        for index, (status, _) in enumerate(found):
            if is_passing(status) and len(some) == 1:
                raise busy("Browse", status)
            if is_passing(status):  # as when the others have taken all the continuation points
                found[index] = ask([some[index]])[0]
        return found

    return link.batched("Browse", nodes, ask)


def _continued(link: Link, points: list[bytes]) -> list[ua.BrowseResult]:
    request = ua.BrowseNextRequest(Parameters=ua.BrowseNextParameters(False, points))
    return link.structures(request, ua.BrowseResult) if points else []


def _references(result: ua.BrowseResult) -> list[Reference]:
    """Without the nodes of other servers."""
    return [
        Reference(
            ua.NodeId(each.NodeId.Identifier, each.NodeId.NamespaceIndex),
            each.BrowseName.Name or "",
            each.ReferenceTypeId,
            each.NodeClass == ua.NodeClass.Variable,
        )
        for each in result.References
        if not getattr(each.NodeId, "ServerIndex", 0)
    ]
