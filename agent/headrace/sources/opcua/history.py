"""HistoryRead of raw values."""

from collections import deque
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC
from itertools import groupby
from typing import NamedTuple

from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.ua.ua_binary import Primitives

from headrace.connector.tags import Sample
from headrace.connector.troubles import Troubles
from headrace.connector.windows import Incomplete, TooMany
from headrace.errors import Fault
from headrace.sources.opcua.client import OpcUaClient
from headrace.sources.opcua.decode import DataValue, Decoder, int32, uint32, wrapped
from headrace.sources.opcua.status_codes import UaStatusError, busy, is_bad, is_passing, name_of, quality_of
from headrace.sources.opcua.troubles import NO_HISTORY
from headrace.timestamps.units import to_datetime

VALUES_A_NODE = 1000
_NO_VALUE = {ua.StatusCodes.BadBoundNotFound, ua.StatusCodes.BadBoundNotSupported, ua.StatusCodes.BadNoData}
_KEEPS_NONE = ("Unsupported", "NotSupported", "NotImplemented")
"""How a server says that a node has no history, and so no gap to fill."""


class _Page(NamedTuple):
    status: int
    continuation: bytes | None
    readings: list[DataValue]


class _Given:
    """The pages of some servers overlap. But a value may also come back within one timestamp, which is a change."""

    def __init__(self) -> None:
        self._all: set[Sample] = set()
        self._ends: dict[str, list[Sample]] = {}
        """By path, the samples of the last instant that was given."""

    def news(self, path: str, page: Sequence[Sample]) -> list[Sample]:
        end, changes = self._ends.get(path, []), [sample for sample, _ in groupby(page)]
        instant = end[0].instant if end else None
        going_on = [sample for sample in changes if sample.instant == instant]
        overlap = next(n for n in range(min(len(end), len(going_on)), -1, -1) if end[len(end) - n :] == going_on[:n])
        news = going_on[overlap:] + [s for s in changes if s.instant != instant and s not in self._all]
        self._all.update(news)
        self._ends[path] = [sample for sample in end + news if sample.instant == (news or end)[-1].instant]
        return news


class History:
    """For one `fetch`."""

    def __init__(self, client: OpcUaClient, decoder: Decoder, troubles: Troubles) -> None:
        self._client, self._decoder, self._troubles = client, decoder, troubles
        self._unread: set[str] = set()

    def fetch(self, nodes: Mapping[str, ua.NodeId], low: int, high: int) -> Generator[list[Sample], None, None]:
        given = _Given()
        due = deque([(list(nodes), low)])
        while due:
            paths, start = due.popleft()
            some, others = paths[: self._client.limits["HistoryRead"]], paths[self._client.limits["HistoryRead"] :]
            if others:
                due.appendleft((others, start))
            try:
                due += yield from self._read({path: nodes[path] for path in some}, start, high, given)
            except UaStatusError as refusal:
                if not refusal.was_too_much:
                    self._refuse(some, refusal)
                elif len(some) == 1:
                    raise TooMany from None
                else:
                    self._client.ask_for_less("HistoryRead", len(some), refusal)
                    due.appendleft((some, start))
        if self._unread:
            raise Incomplete(self._unread)

    def _refuse(self, paths: Sequence[str], refusal: UaStatusError) -> None:
        if not refusal.status.endswith((*_KEEPS_NONE, "AccessDenied")):
            raise refusal  # the gap stays owed
        self._note(dict.fromkeys(paths, refusal.status), paths)

    def _note(self, refusals: Mapping[str, str], asked: Iterable[str]) -> None:
        self._unread.update(path for path, status in refusals.items() if not status.endswith(_KEEPS_NONE))
        self._troubles.update(NO_HISTORY, refusals, mended=asked)

    def _read(
        self, nodes: Mapping[str, ua.NodeId], low: int, high: int, given: _Given
    ) -> Generator[list[Sample], None, list[tuple[list[str], int]]]:
        """Returns the paths that must be asked for again, with the instant from which."""
        first, last = (to_datetime(edge).replace(tzinfo=UTC) for edge in (low, high))
        details = ua.ReadRawModifiedDetails(False, first, last, VALUES_A_NODE, ReturnBounds=False)
        points: dict[str, bytes | None] = dict.fromkeys(nodes)
        again = []
        try:
            while points:
                pages = dict(zip(points, self._ask(details, nodes, points), strict=False))
                asked, points = points, {path: page.continuation for path, page in pages.items() if page.continuation}
                samples: list[Sample] = []
                for path, page in pages.items():
                    if is_passing(page.status) and len(nodes) == 1:
                        raise busy("HistoryRead", page.status)
                    if page.continuation and page == (page.status, asked[path], []):
                        raise Fault(f"The server's history of {path} has no end", "See its log, or exclude the node.")
                    start = _unfinished_from(page, low)
                    again += [] if start is None else [([path], start)]
                    samples += given.news(path, _samples(path, page))
                self._note(_refusals(pages), pages)
                yield samples
        finally:
            if held := {path: point for path, point in points.items() if point}:
                with suppress(Fault):  # they end with the session
                    self._ask(details, nodes, held, release=True)
        return again

    def _ask(
        self,
        details: ua.ReadRawModifiedDetails,
        nodes: Mapping[str, ua.NodeId],
        points: Mapping[str, bytes | None],
        release: bool = False,
    ) -> list[_Page]:
        wanted = [ua.HistoryReadValueId(nodes[path], ContinuationPoint=point) for path, point in points.items()]
        parameters = ua.HistoryReadParameters(details, ua.TimestampsToReturn.Source, release, wanted)
        pages = self._client.results(ua.HistoryReadRequest(Parameters=parameters), self._page)
        if len(pages) != len(wanted) and not release:
            raise Fault(f"The server answers HistoryRead for {len(pages)} of {len(wanted)} nodes", "See its log.")
        return pages

    def _page(self, reply: Buffer) -> _Page:
        status, continuation, (_, body) = uint32(reply), Primitives.Bytes.unpack(reply), wrapped(reply)
        return _Page(status, continuation, [self._decoder.reading(body) for _ in range(int32(body) if body else 0)])


def _samples(path: str, page: _Page) -> list[Sample]:
    return [
        Sample(path, instant, value, quality_of(status))
        for value, status, instant in page.readings
        if instant and status & 0xFFFF0000 not in _NO_VALUE
    ]


def _refusals(pages: Mapping[str, _Page]) -> dict[str, str]:
    refused = {path: page.status for path, page in pages.items() if is_bad(page.status)}
    return {path: name_of(code) for path, code in refused.items() if code not in _NO_VALUE and not is_passing(code)}


def _unfinished_from(page: _Page, low: int) -> int | None:
    if is_passing(page.status):  # as when the others have taken all the continuation points
        return low
    if page.continuation or len(page.readings) != VALUES_A_NODE:
        return None
    # Some servers stop at the limit and give no continuation point.
    newest = max(reading.instant or 0 for reading in page.readings)
    if newest <= low:
        raise TooMany
    return newest
