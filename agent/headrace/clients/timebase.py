"""The Timebase Historian's REST API."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple
from urllib.parse import quote

from headrace.batches.values import Value
from headrace.clients import json
from headrace.clients.auth import ClientCredentials
from headrace.clients.http import HttpClient, segment
from headrace.clients.http_replies import Denied, Event
from headrace.clients.timebase_settings import HistorianSettings
from headrace.errors import Fault
from headrace.timestamps.units import iso, to_micros

DOUBLE, BOOLEAN, STRING = "System.Double", "System.Boolean", "System.String"
MAX_READ_BYTES = 4 * 2**20
STREAM_IDLE_SECONDS = 300.0
_MAX_QUERY_BYTES = 6000  # ASP.NET's server takes a request line of 8 KiB
_PURGE_DAYS = 36500


class Tvq(NamedTuple):
    """A time, a value and a quality, as the Historian calls a sample."""

    instant: int
    """Microseconds since 1970, UTC."""
    value: Value
    quality: int


class Dataset(NamedTuple):
    name: str
    purge_days: int | None
    late_days: int | None
    """How far back it takes late data."""
    late_tolerance_ms: int | None


class Tag(NamedTuple):
    name: str
    description: str = ""
    unit: str = ""
    type: str = ""
    """Such as `DOUBLE`."""
    is_system: bool = False
    others: tuple[tuple[str, Any], ...] = ()
    """Its format, fields and labels, which an update should leave as they are."""


class TimebaseClient:
    """Raises what `HttpClient` does. An unknown dataset or tag is `HttpError` with 404, and fails the whole call.

    So does a sample that cannot be read, unless `unreadable` is given, which is then told its dataset and tag.
    """

    def __init__(
        self, settings: HistorianSettings, timeout: float = 30.0, unreadable: Callable[[str, str], None] | None = None
    ) -> None:
        self._unreadable = unreadable
        credentials = None
        self._denial = "Set pulse in agent.json, or a Custom client in auth."
        if settings.identity:
            provider, client, secret, setting = settings.identity
            credentials = ClientCredentials(
                provider.token_url, provider, client, secret, setting=setting, timeout=timeout
            )
            self._denial = (
                f'In Pulse, add the Historian to the audiences of the client "{client}" of {setting}. '
                "The Historian must trust that Pulse, and their clocks agree."
            )
        self._http = HttpClient(f"{settings.url}/api/datasets", settings, credentials=credentials, timeout=timeout)

    def close(self) -> None:
        self._http.close()

    def datasets(self) -> list[Dataset]:
        with self._calling():
            return [Dataset(item["n"], item.get("pa"), item.get("lda"), item.get("ldt")) for item in self._http.get()]

    def create_dataset(self, name: str) -> None:
        """One that keeps its data for a century."""
        with self._calling():
            self._http.request("POST", json={"n": name, "pa": _PURGE_DAYS, "ps": 0})

    def tags(self, dataset: str) -> list[Tag]:
        with self._calling():
            found = self._http.get(f"{segment(dataset)}/tags")
            groups = found if isinstance(found, dict) else {"User": found}
            return [_tag(item, group == "System") for group, items in groups.items() for item in items or ()]

    def put_tags(self, dataset: str, tags: Iterable[Tag]) -> None:
        """Creates or updates them."""
        with self._calling():
            self._http.request("POST", f"{segment(dataset)}/tags", json=list(map(_definition, tags)))

    def write(self, dataset: str, samples: Mapping[str, Sequence[Tvq]]) -> None:
        """Success does not mean that they were stored."""
        timestamp = cache(iso)
        document = {tag: [{"t": timestamp(t), "v": v, "q": q} for t, v, q in own] for tag, own in samples.items()}
        with self._calling():
            self._http.request("POST", f"{segment(dataset)}/data", json=document)

    def read(self, dataset: str, tags: Iterable[str], span: tuple[int, int] | None) -> dict[str, list[Tvq]]:
        """Each tag's samples in order, beginning with the last one before the span. With no span, its latest.

        The Historian caps no reply, so past `MAX_READ_BYTES` this raises `TooLarge`.
        """
        found, instant = {}, cache(_instant)
        bounds = [("start", iso(span[0])), ("end", iso(span[1]))] if span else []
        for names in fitting_a_query(tags):
            params = [*(("tagname", name) for name in names), *bounds]
            with self._calling():
                reply = self._http.request("GET", f"{segment(dataset)}/data", params=params, max_bytes=MAX_READ_BYTES)
                for item in reply.json()["tl"]:
                    tag = item["t"]["n"]
                    own = (self._sample(dataset, tag, point, instant) for point in item.get("d") or () if "t" in point)
                    found[tag] = sorted(filter(None, own), key=attrgetter("instant"))
        return found

    @contextmanager
    def stream(self, dataset: str, stop: threading.Event) -> Iterator[Iterator[tuple[str, Tvq]]]:
        """Each new sample of the dataset with its tag, until the Historian ends the stream or `stop` is set."""

        def samples(events: Iterator[Event]) -> Iterator[tuple[str, Tvq]]:
            with self._understood():
                for message in (json.loads(event.data) for event in events if event.name in ("data", "message")):
                    if sample := self._sample(dataset, message["n"], message, _instant):
                        yield message["n"], sample

        path = f"{segment(dataset)}/data/stream"
        with self._signed(), self._http.events(path, stop, params={"pattern": "#"}, idle=STREAM_IDLE_SECONDS) as raw:
            yield samples(raw)

    def _sample(self, dataset: str, tag: str, point: dict[str, Any], instant: Callable[[str], int]) -> Tvq | None:
        with suppress(KeyError, TypeError, ValueError):
            return Tvq(instant(point["t"]), point.get("v"), int(point.get("q") or 0))
        if not self._unreadable:
            raise ValueError
        self._unreadable(dataset, tag)
        return None

    @contextmanager
    def _calling(self) -> Iterator[None]:
        with self._signed(), self._understood():
            yield

    @contextmanager
    def _signed(self) -> Iterator[None]:
        try:
            yield
        except Denied as denial:
            if not denial.reply.address.startswith(self._http.address):  # Pulse's, which has its own remedy
                raise
            raise Denied(denial.reason, self._denial, denial.reply) from None

    @contextmanager
    def _understood(self) -> Iterator[None]:
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError):
            reason = f"{self._http.address} does not answer as a Timebase Historian does"
            raise Fault(reason, "Check host and port. The Historian's are 4512, or 4511 without TLS.") from None


def _tag(item: dict[str, Any], is_system: bool) -> Tag:
    labels = item.get("u") or {}  # several are names for states, and no unit
    unit = next(iter(labels.values())) if len(labels) == 1 else ""
    others = tuple((key, item[key]) for key in ("f", "fl", "u") if item.get(key))
    return Tag(item["n"], item.get("d") or "", unit, item.get("t") or "", is_system, others)


def _definition(tag: Tag) -> dict[str, Any]:
    own = {"n": tag.name, "d": tag.description, "t": tag.type, "u": tag.unit and {"1": tag.unit}}
    return dict(tag.others) | {key: value for key, value in own.items() if value}


def fitting_a_query(tags: Iterable[str]) -> Iterator[list[str]]:
    names: list[str] = []
    size = 0
    for name in tags:
        own = len("&tagname=") + len(quote(name, safe=""))
        if names and size + own > _MAX_QUERY_BYTES:
            yield names
            names, size = [], 0
        names.append(name)
        size += own
    if names:
        yield names


def _instant(timestamp: str) -> int:
    moment = datetime.fromisoformat(timestamp)
    if moment.utcoffset() is None:  # it would be in the server's zone, which is not known
        raise ValueError
    return to_micros(moment)
