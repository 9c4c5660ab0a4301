"""The shapes of replies. Long ones are written piece by piece, and are never whole in memory.

What each call takes, and how much of it.
"""

import asyncio
import codecs
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from http import HTTPStatus
from itertools import chain, islice
from typing import Annotated, Any, Self, TypeVar

import orjson
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, ValidationError
from pydantic.alias_generators import to_camel
from starlette.requests import Request

from headrace.connector.path_templates import BadArgument
from headrace.errors import Fault
from headrace.timestamps.units import iso, to_micros
from headrace_launcher.runtime.points.calls import UnknownPath, Value
from headrace_launcher.terminal import output

Json = dict[str, Any]
Found = TypeVar("Found")
_CHUNK_BYTES = 2**16
_ITEMS_A_PIECE = 200
_UNCERTAIN, _GOOD = 64, 192


class Refused(Fault):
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
    return Reply(problem["status"], _chunks(pieces), fault.headers if isinstance(fault, Refused) else {})


def _envelope(is_success: bool, name: str, content: object, cut: str) -> Reply:
    fields: Json = {"success": is_success}
    if cut:
        fields["responseDetail"] = _detail(206, cut)
    return Reply(206 if cut else 200, _chunks(ending_in(fields, name, content)))


def _problem(fault: Fault) -> Json:
    if isinstance(fault, Refused):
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


MOST_BODY_BYTES = 16 * 2**20
MOST_IDS = 100_000
LONGEST_NAME = 4096
_EARLIEST, _LATEST = to_micros(datetime.min), to_micros(datetime.max)


def _instant(given: object) -> int:
    try:
        moment = datetime.fromisoformat(str(given).strip().upper())
    except ValueError:
        raise ValueError('it is not a time such as "2026-01-31T06:00:00Z"') from None
    if moment.tzinfo is None:
        raise ValueError('it has no zone. End it in "Z" for UTC, or in an offset such as "+01:00"')
    return min(max(to_micros(moment), _EARLIEST), _LATEST)


Instant = Annotated[int, BeforeValidator(_instant)]
Name = Annotated[str, Field(max_length=LONGEST_NAME)]
Ids = Annotated[list[Name], Field(max_length=MOST_IDS, fail_fast=True)]
Depth = Annotated[StrictInt, Field(ge=0, lt=2**63)]


class Arguments(BaseModel):
    """Names match in any letter case, null is the same as left out, and other names are ignored."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)

    @classmethod
    def parse(cls, given: Any) -> Self:
        if not isinstance(given, dict):
            raise Refused(400, "The body is not a JSON object", 'Send one such as {"elementIds": ["plant/m/kw"]}.')
        names = {to_camel(name).casefold(): to_camel(name) for name in cls.model_fields}
        fields = {names.get(name.casefold()): value for name, value in given.items() if value is not None}
        try:
            return cls.model_validate({name: value for name, value in fields.items() if name})
        except ValidationError as error:
            first = error.errors()[0]
            where, what = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
            raise Refused(400, f"{where}: {what}") from None


class NamespaceFilter(Arguments):
    namespace_uri: str = ""


class ObjectFilter(Arguments):
    type_element_id: str = ""
    include_metadata: bool = False
    root: bool = False


class Elements(Arguments):
    element_ids: Ids
    include_metadata: bool = False
    max_depth: Depth = 1


class Relatives(Elements):
    relationship_type: Name = ""


class Range(Elements):
    start_time: Instant | None = None
    end_time: Instant | None = None


class Client(Arguments):
    client_id: Annotated[Name, Field(min_length=1)]


class NewSubscription(Client):
    display_name: Name = ""


class SomeSubscriptions(Client):
    subscription_ids: Ids


class OneSubscription(Client):
    subscription_id: Name


class Registration(OneSubscription, Elements):
    pass


class Sync(OneSubscription):
    last_sequence_number: StrictInt = 0


async def content_of(request: Request) -> Any:
    """The parameters of a GET, or else the body."""
    if request.method == "GET":
        return dict(request.query_params)
    too_large = Refused(413, f"The body is larger than {MOST_BODY_BYTES // 2**20} MiB", "Split it into several calls.")
    if int(request.headers.get("Content-Length", 0)) > MOST_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BODY_BYTES:
            raise too_large
    # Parsed, a body of nothing but small values would take thirty times its size.
    if body.count(b",") > 10 * MOST_IDS or body.count(b"[") + body.count(b"{") > 10 * MOST_IDS:
        raise Refused(400, f"The body holds far more than {MOST_IDS:,} ids", "Split it into several calls.")
    try:
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise Refused(400, f"The body is not JSON in UTF-8: {error}") from None
