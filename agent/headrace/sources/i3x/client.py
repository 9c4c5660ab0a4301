"""The calls of i3X, and the envelopes of their replies.

What is wrong with some objects while the others are read.

i3X's value, quality and timestamp, and the present ones of some objects.
"""

from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from headrace.base.secrets import redact
from headrace.batches.by_path import BAD, GOOD, UNCERTAIN
from headrace.clients.auth import ClientCredentials
from headrace.clients.http import HttpClient
from headrace.clients.http_replies import quotable
from headrace.clients.json import as_text
from headrace.connector.contract import Note
from headrace.connector.historian import instant_of
from headrace.connector.troubles import Trouble, Troubles
from headrace.errors import Fault
from headrace.sources.i3x.settings import I3xSettings

IDS_A_CALL = 500
CHECK_ADDRESS = "Check baseUrl. It ends in the version, such as /i3x/v1."
_PARTIAL = 206
_JSON = {"Content-Type": "application/json"}
"""The i3X guide asks for it on a GET too."""


class Answer(NamedTuple):
    result: Any
    cut: str
    """Empty unless the server says that this is not all."""


class Failure(NamedTuple):
    status: int
    text: str


class Bulk(NamedTuple):
    results: dict[str, Any]
    failures: dict[str, Failure]
    is_cut: bool


def in_calls(ids: Sequence[str], size: int = IDS_A_CALL) -> list[Sequence[str]]:
    return [ids[start : start + size] for start in range(0, len(ids), size)]


class Api:
    """For any thread. Raises what `HttpClient` does."""

    def __init__(self, url: str, settings: I3xSettings) -> None:
        auth, timeout = settings.auth, settings.command_timeout
        signed, credentials = {}, None
        if auth.scheme == "Bearer":
            signed["Authorization"] = f"Bearer {auth.token.removeprefix('Bearer ')}"
        elif auth.scheme == "Basic":
            signed["Authorization"] = f"Basic {b64encode(f'{auth.username}:{auth.password}'.encode()).decode()}"
        elif auth.scheme == "ApiKey":
            signed[auth.header or "X-API-Key"] = auth.api_key
        elif auth.scheme == "OAuth2" and auth.token_url:
            more = {"scope": auth.scope, "audience": auth.audience}
            identity = auth.client_id, auth.client_secret
            credentials = ClientCredentials(auth.token_url, settings, *identity, more=more, timeout=timeout)
        self._secrets = [auth.token, auth.password, auth.api_key, auth.client_secret]
        self.http = HttpClient(url, settings, credentials=credentials, headers=signed, timeout=timeout)

    @contextmanager
    def understood(self) -> Iterator[None]:
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError):
            raise Fault(f"{self.http.address} does not answer as an i3X 1.0 server does", CHECK_ADDRESS) from None

    def info(self) -> dict[str, Any]:
        """The i3X guide shows it bare, and servers also put it in the usual envelope."""
        with self.understood():
            document = self.http.request("GET", "info", headers=_JSON).json()
            info: dict[str, Any] = document.get("result", document)
            return info | {"capabilities": dict(info["capabilities"])}

    def get(self, path: str, params: Mapping[str, str] | None = None, max_bytes: int | None = None) -> Answer:
        return self._call("GET", path, "result", params=params or {}, max_bytes=max_bytes)

    def post(self, path: str, body: Mapping[str, Any]) -> Answer:
        return self._call("POST", path, "result", json=body)

    def bulk(self, path: str, ids: Sequence[str], more: Mapping[str, Any], max_bytes: int | None = None) -> Bulk:
        """Each id is among the results or the failures."""
        entries, cut = self._call("POST", path, "results", json={"elementIds": ids, **more}, max_bytes=max_bytes)
        found = Bulk({}, {}, bool(cut))
        with self.understood():
            by_id = {entry["elementId"]: entry for entry in entries}
            for name in ids:
                entry = by_id.get(name, {})
                detail = entry.get("responseDetail") or {}
                if entry.get("success"):
                    found.results[name] = entry.get("result")
                    found = found._replace(is_cut=True) if detail.get("status") == _PARTIAL else found
                else:
                    found.failures[name] = Failure(int(detail.get("status") or 500), self._words(detail, "no answer"))
        return found

    def _call(self, method: str, path: str, member: str, **options: Any) -> Answer:
        reply = self.http.request(method, path, headers=_JSON, secrets=self._secrets, **options)
        with self.understood():
            document = reply.json()
            detail = document.get("responseDetail") or {}
            if member == "result" and document.get("success") is False:
                raise Fault(f"{reply.address} failed: {self._words(detail, 'no reason')}", "See the server's log.")
            is_cut = _PARTIAL in (reply.status, detail.get("status"))
            return Answer(document[member], self._words(detail, "206 Partial Content") if is_cut else "")

    def _words(self, detail: Mapping[str, Any], otherwise: str) -> str:
        return (
            quotable(redact(as_text(str(detail.get("detail") or detail.get("title") or "")), self._secrets))
            or otherwise
        )


UNLISTED = Trouble("The server lists only some of its objects", "The others are taken up once it lists them.")
UNNAMED = Trouble("Objects whose id is not valid text", "They are left out. Rename them at the server.")
CLASHING = Trouble("Paths that two objects would share", "Only the first is sent. Choose another expansion.")
NO_COLUMN = Trouble(
    "Leaves that have no column yet", "A running agent adds them within a minute. LeafPaths takes them at once."
)
UNREGISTERED = Trouble("Objects that cannot be subscribed to", "They are tried again each minute.")
NO_PRESENT = Trouble("Objects whose present value was refused", "Check what the server allows that identity.")
UNREADABLE = Trouble("Objects with a value that cannot be read", "Such values are left out. Check the server.")
UNGRADED = Trouble("Objects with a quality that i3X does not define", "Such values are sent as uncertain.")
NO_HISTORY = Trouble("Objects whose history cannot be read", "Check what the server allows that identity, and its log.")
DROPPED = Trouble(
    "The server has dropped updates from its queue",
    "They are read from its history, if it has one. Lower pollPeriod, or raise the server's limit.",
)


class Concerns:
    """`faults` are those that leave a read incomplete, and so fail `check` and `run --once`."""

    def __init__(self, show: Callable[[list[Note | Fault]], None]) -> None:
        self._show = show
        self._notes: dict[bool, list[Note]] = {True: [], False: []}
        self.faults, self.warnings = Troubles(partial(self._take, True)), Troubles(partial(self._take, False))

    def _take(self, are_faults: bool, notes: list[Note]) -> None:
        self._notes[are_faults] = notes
        self._show([*(Fault(note.text, note.remedy) for note in self._notes[True]), *self._notes[False]])


_QUALITIES = {"good": GOOD, "uncertain": UNCERTAIN, "bad": BAD}


class Update(NamedTuple):
    element: str
    instant: int
    value: Any
    quality: int


def updates_of(readings: Iterable[tuple[str, Any]], warnings: Troubles) -> list[Update]:
    """From pairs of an id and a reading as the server writes it. GoodNoData is no value."""
    updates, unreadable, ungraded = [], {}, {}
    for element, reading in readings:
        if not isinstance(reading, dict):
            unreadable[element] = "it is no object"
        elif (word := str(reading.get("quality")).lower()) == "goodnodata":
            continue
        elif (instant := instant_of(reading.get("timestamp"))) is None:
            unreadable[element] = f"its timestamp is {str(reading.get('timestamp'))[:40]}"
        else:
            if word not in _QUALITIES:
                ungraded[element] = word[:40]
            updates.append(Update(element, instant, reading.get("value"), _QUALITIES.get(word, UNCERTAIN)))
    for trouble, cases in ((UNREADABLE, unreadable), (UNGRADED, ungraded)):
        if cases:
            warnings.update(trouble, cases)
    return updates


def present(api: Api, ids: Sequence[str], warnings: Troubles, pulse: Callable[[], None] = lambda: None) -> list[Update]:
    updates = []
    for some in in_calls(ids):
        found = api.bulk("objects/value", some, {"maxDepth": 1})
        failed = {name: failure.text for name, failure in found.failures.items()}
        warnings.update(NO_PRESENT, failed, mended=found.results)
        updates += updates_of(found.results.items(), warnings)
        pulse()
    return updates
