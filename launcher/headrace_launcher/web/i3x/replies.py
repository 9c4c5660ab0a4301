"""The shapes of replies. Long ones are written piece by piece, and are never whole in memory."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from itertools import chain, islice
from typing import Any, TypeVar

import orjson

from headrace.connector.path_templates import BadArgument
from headrace.errors import Fault
from headrace.timestamps.units import iso
from headrace_launcher.runtime.points.values import UnknownPath, Value
from headrace_launcher.terminal import output

Json = dict[str, Any]
Found = TypeVar("Found")
_CHUNK_BYTES = 2**16
_ITEMS_A_PIECE = 200
_UNCERTAIN, _GOOD = 64, 192


class I3xError(Fault):
    """Raised, it fails the call. Among the outcomes of a bulk call, it fails one id."""

    def __init__(self, status: int, reason: str, remedy: str = "", headers: Mapping[str, str] | None = None) -> None:
        super().__init__(reason, remedy)
        self.status = status
        self.headers = headers or {}


@dataclass
class Reply:
    status: int
    chunks: AsyncGenerator[bytes, None]
    headers: Mapping[str, str] = field(default_factory=dict)


def vqt(value: Value) -> Json:
    if not value.json:
        return no_data(value.instant)
    if value.quality < _UNCERTAIN or value.json == b"null":  # i3X lets a Bad value be nothing but null
        return {"value": None, "quality": "Bad", "timestamp": iso(value.instant)}
    quality = "Uncertain" if value.quality < _GOOD or value.is_time_in_doubt else "Good"
    return {"value": value.fragment, "quality": quality, "timestamp": iso(value.instant)}


def no_data(instant: int) -> Json:
    return {"value": None, "quality": "GoodNoData", "timestamp": iso(instant)}


def array(items: Iterable[object]) -> Iterator[bytes]:
    rest, separator = iter(items), b""
    yield b"["
    while some := list(islice(rest, _ITEMS_A_PIECE)):
        yield separator + orjson.dumps(some)[1:-1]
        separator = b","
    yield b"]"


def array_of_pieces(items: Iterable[Iterable[bytes]]) -> Iterator[bytes]:
    yield b"["
    for index, pieces in enumerate(items):
        if index:
            yield b","
        yield from pieces
    yield b"]"


def ending_in(fields: Json, name: str, last: object) -> Iterable[bytes]:
    """An object with one field more. If that is an iterator, it gives JSON in pieces."""
    if not isinstance(last, Iterator):
        return [orjson.dumps(fields | {name: last})]
    return chain([orjson.dumps(fields | {name: None}).removesuffix(b"null}")], last, [b"}"])


def success(result: object, cut: str = "") -> Reply:
    """`cut` says what was left out, if anything was."""
    return _envelope(True, "result", result, cut)


def bulk(
    ids: Sequence[str],
    outcomes: Sequence[Found | Fault],
    result: Callable[[Found], object] = lambda _: None,
    cut: str = "",
    key: str = "elementId",
) -> Reply:
    """`result` is called for each outcome that is no fault, when its turn comes to be sent."""

    def entry(given: str, outcome: Found | Fault) -> Iterable[bytes]:
        if isinstance(outcome, Fault):
            return ending_in({"success": False, key: given}, "responseDetail", _problem(outcome))
        return ending_in({"success": True, key: given}, "result", result(outcome))

    is_whole = not any(isinstance(outcome, Fault) for outcome in outcomes)
    return _envelope(is_whole, "results", array_of_pieces(map(entry, ids, outcomes)), cut)


def failure(fault: Fault) -> Reply:
    problem = _problem(fault)
    pieces = ending_in({"success": False}, "responseDetail", problem)
    return Reply(problem["status"], _chunks(pieces), fault.headers if isinstance(fault, I3xError) else {})


def _envelope(is_success: bool, name: str, content: object, cut: str) -> Reply:
    fields: Json = {"success": is_success}
    if cut:
        fields["responseDetail"] = _detail(206, cut)
    return Reply(206 if cut else 200, _chunks(ending_in(fields, name, content)))


def _problem(fault: Fault) -> Json:
    if isinstance(fault, I3xError):
        return _detail(fault.status, str(fault))
    status = 404 if isinstance(fault, UnknownPath) else 400 if isinstance(fault, BadArgument) else 503
    return _detail(status, output.safe(str(fault)))  # it may quote a driver


def _detail(status: int, text: str) -> Json:
    return {"title": HTTPStatus(status).phrase, "status": status, "detail": text}


async def _chunks(pieces: Iterable[bytes]) -> AsyncGenerator[bytes, None]:
    chunk = bytearray()
    for piece in pieces:
        chunk += piece
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
            await asyncio.sleep(0)  # sending to a quick client would never give other calls a turn
    yield bytes(chunk)
