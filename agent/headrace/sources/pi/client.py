"""Signs in to PI Web API, and asks about many streams at once so that a bad one fails no other.

Finds the points of a Data Archive.

PI's events as samples, the same whether they come live or as history.
"""

import math
import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pydantic import TypeAdapter, ValidationError

from headrace.batches.by_path import BAD, GOOD, UNCERTAIN
from headrace.batches.values import Value, shortest_single
from headrace.clients.auth import ClientCredentials
from headrace.clients.http import HttpClient, Params, segment
from headrace.clients.http_replies import HttpError, TooLarge, quotable
from headrace.clients.json import as_text, as_value
from headrace.clients.settings import Url
from headrace.connector.contract import Label
from headrace.connector.historian import instant_of
from headrace.connector.tags import Sample
from headrace.connector.troubles import Trouble, Troubles
from headrace.errors import Fault, Unreachable
from headrace.sources.pi.settings import PiSettings

Item = dict[str, Any]
_QUERY_CHARACTERS = 7000
_ONE_STREAM_CAN_CAUSE = (400, 403, 404, 409, 410, 413, 414)


class Call(NamedTuple):
    method: str
    path: str
    parameter: str
    """Is repeated, with one key each time."""
    echo: str
    """The member of an item that holds its key."""


class Answer(NamedTuple):
    """Both by key."""

    items: dict[str, Item]
    errors: dict[str, str]


class Api:
    """For any thread."""

    def __init__(self, settings: PiSettings, address: str) -> None:
        # PI Web API refuses a POST without the first, and may answer from its cache without the second.
        headers = {"X-Requested-With": "XMLHttpRequest", "Cache-Control": "no-cache"}
        root, credentials, setting = _root(settings.base_url or address), None, "username and password"
        if settings.auth_mode == "bearer":
            setting = "clientId and scope"
            credentials = ClientCredentials(
                _encrypted(settings.token_endpoint or "", "tokenEndpoint"),
                settings,
                settings.client_id,
                settings.client_secret,
                more={"scope": settings.scope},
                setting="the source's config",
                timeout=settings.request_timeout,
            )
        elif settings.username:
            pair = f"{settings.username}:{settings.password}"
            headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
        if credentials or settings.username:
            _encrypted(root, "baseUrl")
        self._http = HttpClient(
            root, settings, credentials=credentials, headers=headers, setting=setting, timeout=settings.request_timeout
        )
        self.address = self._http.address

    def close(self) -> None:
        self._http.close()

    def items(self, path: str, params: Params = (), method: str = "GET") -> list[Item]:
        reply = self._http.request(method, path, params=params)
        document = reply.json()
        if isinstance(document, dict) and (error := error_in(document)):  # it failed after it had sent its status
            raise Unreachable(f"{reply.address} broke off its reply: {error}", "See the log of PI Web API.")
        if (items := objects_in(document, "Items")) is None:
            raise Fault(f"{reply.address} does not answer as PI Web API does", "Check baseUrl.")
        return items

    def each(self, call: Call, keys: Sequence[str], most: int, params: Mapping[str, str | int]) -> Iterator[Answer]:
        """One answer for each request. In the end every key has had an item or an error."""
        longest = max(map(len, keys), default=0) + len(call.parameter) + 2
        size = max(1, min(most, _QUERY_CHARACTERS // longest))
        waiting = [keys[start : start + size] for start in reversed(range(0, len(keys), size))]
        while waiting:
            some = waiting.pop()
            try:
                items = self.items(call.path, [*((call.parameter, key) for key in some), *params.items()], call.method)
            except (HttpError, TooLarge) as refusal:
                if isinstance(refusal, HttpError) and refusal.status not in _ONE_STREAM_CAN_CAUSE:
                    raise
                if half := len(some) // 2:
                    waiting += [some[half:], some[:half]]
                yield Answer({}, {} if half else {some[0]: refusal.reason.removeprefix(f"{self.address}/")})
                continue
            echoed = {str(item.get(call.echo)): item for item in items}
            errors = {key: error_in(echoed[key]) if key in echoed else "the reply leaves it out" for key in some}
            yield Answer(
                {key: echoed[key] for key in some if not errors[key]},
                {key: error for key, error in errors.items() if error},
            )


def objects_in(holder: object, name: str) -> list[Item] | None:
    found = holder.get(name) if isinstance(holder, dict) else None
    return found if isinstance(found, list) and all(isinstance(each, dict) for each in found) else None


def error_in(item: Item) -> str:
    """Any part of a reply with status 200 may hold one. Empty if there is none."""
    found = item.get("Exception") or item.get("WebException") or item.get("Errors")
    if not found:
        return "it has failed" if item.get("Status") == "Failed" else ""
    while found and isinstance(found, dict | list):
        found = found[0] if isinstance(found, list) else found.get("Errors") or found.get("Message")
    return str(found or "it has failed")


def _root(given: str) -> str:
    if not given.strip():
        raise Fault("No server is named", 'Set baseUrl, such as "https://pi.plant/piwebapi".')
    try:
        url: str = TypeAdapter(Url).validate_python(given if "://" in given else f"https://{given.strip()}")
    except ValidationError:
        raise Fault("communicationAddress is not a web address", 'Write it like "https://pi.plant/piwebapi".') from None
    parts = urlsplit(url)
    return parts._replace(path=parts.path.rstrip("/") or "/piwebapi").geturl()


def _encrypted(url: str, setting: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "https" and not re.fullmatch(r"localhost|::1|127\.[\d.]+", parts.hostname or ""):
        raise Fault(f"{setting} is not https, so credentials would travel in the clear", "Use its https address.")
    return url


MOST_POINTS = 100_000
_PAGE = 1000
_FIELDS = ";".join(f"Items.{name}" for name in ("WebId", "Name", "PointType", "Descriptor", "EngineeringUnits"))


class Point(NamedTuple):
    name: str
    web_id: str
    type: str
    label: Label


class Archive(NamedTuple):
    name: str
    web_id: str


def find_archive(api: Api, wanted: str) -> Archive:
    known = [Archive(_text(item, "Name"), _text(item, "WebId")) for item in api.items("dataservers")]
    if not known:
        raise Fault(f"{api.address} knows no Data Archive", "Add one to its Known Servers Table.")
    fitting = [archive for archive in known if wanted.strip().casefold() in ("", archive.name.casefold())]
    if len(fitting) != 1:
        reason = f'has no Data Archive "{wanted}"' if wanted else "knows several Data Archives"
        names = quotable(", ".join(archive.name for archive in known))
        raise Fault(f"{api.address} {reason}", f"Set dataServer to one of {names}.")
    return fitting[0]


def find_points(api: Api, archive: Archive, name_filter: str, pulse: Callable[[], None]) -> dict[str, Point]:
    points = {}
    for start in range(0, MOST_POINTS + 1, _PAGE):
        items = api.items(
            f"dataservers/{segment(archive.web_id)}/points",
            {"nameFilter": name_filter, "startIndex": start, "maxCount": _PAGE, "selectedFields": _FIELDS},
        )
        pulse()
        for item in items:
            name, label = _text(item, "Name"), Label(_text(item, "Descriptor"), _text(item, "EngineeringUnits"))
            points[name] = Point(name, _text(item, "WebId"), _text(item, "PointType"), label)
        if len(items) < _PAGE and len(points) <= MOST_POINTS:
            return points
    reason = f'The nameFilter "{name_filter}" matches more than {MOST_POINTS:,} points'
    raise Fault(reason, "Narrow it, and share the points out among several sources.")


def _text(item: Item, name: str) -> str:
    return as_text(str(item.get(name) or ""))


_UNDATED = Trouble("Points with values that were left out for an unreadable time", "Check PI Web API and any proxy.")
_LARGEST_SINGLE = 3.4028235e38


def samples_of(point: Point, events: Iterable[Item], troubles: Troubles) -> list[Sample]:
    samples = []
    for event in events:
        if (instant := instant_of(event.get("Timestamp"))) is None:
            troubles.update(_UNDATED, {point.name: str(event.get("Timestamp"))})
            continue
        value = _value(event.get("Value"), point.type)
        is_bad = value is None or event.get("Good") is False
        quality = BAD if is_bad else UNCERTAIN if event.get("Questionable") else GOOD
        samples.append(Sample(point.name, instant, value, quality))
    return samples


def _value(found: object, point_type: str) -> Value:
    if isinstance(found, dict) and "Name" in found:
        return None if found.get("IsSystem") else as_value(found["Name"])
    # JSON shows a whole float as an integer, and spells out those that are not finite.
    is_number = isinstance(found, int | float | Decimal) or found in ("NaN", "Infinity", "-Infinity")
    if not (is_number and point_type.startswith("Float")) or isinstance(found, bool):
        return as_value(found)
    number = float(str(found))
    if not math.isfinite(number):
        return None
    return shortest_single(number) if point_type != "Float64" and abs(number) <= _LARGEST_SINGLE else number
