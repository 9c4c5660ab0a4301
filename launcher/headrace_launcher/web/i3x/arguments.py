"""What each call takes, and how much of it."""

import codecs
from datetime import datetime
from typing import Annotated, Any, Self

import orjson
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, ValidationError
from pydantic.alias_generators import to_camel
from starlette.requests import Request

from headrace.timestamps.units import to_micros
from headrace_launcher.web.i3x.replies import (
    I3xError,
)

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
            raise I3xError(400, "The body is not a JSON object", 'Send one such as {"elementIds": ["plant/m/kw"]}.')
        names = {to_camel(name).casefold(): to_camel(name) for name in cls.model_fields}
        fields = {names.get(name.casefold()): value for name, value in given.items() if value is not None}
        try:
            return cls.model_validate({name: value for name, value in fields.items() if name})
        except ValidationError as error:
            first = error.errors()[0]
            where, what = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
            raise I3xError(400, f"{where}: {what}") from None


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
    too_large = I3xError(413, f"The body is larger than {MOST_BODY_BYTES // 2**20} MiB", "Split it into several calls.")
    if int(request.headers.get("Content-Length", 0)) > MOST_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BODY_BYTES:
            raise too_large
    # Parsed, a body of nothing but small values would take thirty times its size.
    if body.count(b",") > 10 * MOST_IDS or body.count(b"[") + body.count(b"{") > 10 * MOST_IDS:
        raise I3xError(400, f"The body holds far more than {MOST_IDS:,} ids", "Split it into several calls.")
    try:
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise I3xError(400, f"The body is not JSON in UTF-8: {error}") from None
