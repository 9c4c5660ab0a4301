"""InfoHub's requests, and what its refusals mean.

InfoHub's tree of folders, metrics, events and measures, and what a reference takes in.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from headrace.clients.http import HttpClient
from headrace.clients.http_replies import Denied, HttpError, quotable
from headrace.clients.json import as_text
from headrace.connector.contract import Context, Label
from headrace.errors import Fault
from headrace.sources.infohub.settings import InfoHubSettings, Reference, Server
from headrace.timestamps.units import to_datetime

Query = Sequence[tuple[str, str | int]]
Answer = TypeVar("Answer")
MILLISECOND = 1000
_IDS_A_REQUEST = 100
_HALVES_IN_VAIN = 64
_MAX_DATA_BYTES = 8 * 2**20
_NO_DATA = (b"sequence contains no elements", b"no valid periods")
_WHERE = "Check host, port and instanceId."


class Api:
    def __init__(self, settings: InfoHubSettings, context: Context) -> None:
        server = settings if settings.host else _server_at(context.address, settings)
        self._pulse = context.pulse
        self._http = HttpClient(
            server.api_url,
            settings,
            headers={"Authorization": f"Bearer {settings.server_key_token.get_secret_value()}"},
            setting="serverKeyToken",
            timeout=settings.command_timeout,
        )
        self.address = self._http.address

    def close(self) -> None:
        self._http.close()

    def validate_token(self) -> None:
        self._get("token/validate")

    def listed(self, path: str, query: Query = ()) -> Any:
        """The members of a list such as model/folders."""
        document = self._get(f"v1/{path}", query)
        return document[path.rpartition("/")[2]] or [] if document else []

    def data(self, what: str, query: Query, start: int, end: int) -> Any:
        """What overlaps a range. The times are whole milliseconds."""
        bounds = [("start", _utc(start)), ("end", _utc(end))]
        return self._get(f"v1/data/{what}", [*query, *bounds], _MAX_DATA_BYTES)

    def _get(self, path: str, query: Query = (), max_bytes: int | None = None) -> Any:
        try:
            reply = self._http.request("GET", path, params=query, max_bytes=max_bytes)
        except HttpError as refusal:
            if refusal.status == 400 and any(words in refusal.reply.body.lower() for words in _NO_DATA):
                return {}
            if refusal.status == 403:
                remedy = "Check InfoHub's licence, and what serverKeyToken may read."
                raise Denied(refusal.reason, remedy, refusal.reply) from None
            if refusal.status == 404:
                raise HttpError(refusal.reason, _WHERE, refusal.reply) from None
            raise
        finally:
            self._pulse()
        if reply.body and "html" in reply.headers.get("content-type", ""):  # its answer to any unknown path
            raise Fault(f"{reply.address} is a web page, and not InfoHub's API", _WHERE)
        return reply.json() or {}

    @contextmanager
    def understood(self) -> Iterator[None]:
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError):
            raise Fault(f"{self.address} does not answer as InfoHub's v1 API does", _WHERE) from None


def in_lots(
    ids: Sequence[int], ask: Callable[[Sequence[int]], Answer]
) -> Iterator[tuple[Sequence[int], Answer | HttpError | None]]:
    """Each lot with its answer. One bad id fails a whole request, so a refused lot is halved, and has None.

    A refusal is given for a single id. It is raised where there seems to be nothing else, as the server is at fault.
    """
    waiting = [ids[start : start + _IDS_A_REQUEST] for start in range(0, len(ids), _IDS_A_REQUEST)]
    patience, any_answered = len(waiting) + _HALVES_IN_VAIN, False
    while waiting:
        lot = waiting.pop(0)
        try:
            answer = ask(lot)
        except HttpError as refusal:
            patience -= 1
            if len(lot) > 1:
                waiting += [lot[: len(lot) // 2], lot[len(lot) // 2 :]]
            if refusal.status not in (400, 500) or not (any_answered or (patience and waiting)):
                raise
            yield lot, refusal if len(lot) == 1 else None
        else:
            any_answered = True
            yield lot, answer


def _utc(instant: int) -> str:
    """InfoHub reads a time without Z in its own zone."""
    return to_datetime(instant).isoformat(timespec="milliseconds") + "Z"


def _server_at(address: str, settings: InfoHubSettings) -> Server:
    if not address.strip():
        raise Fault("No server is named", "Set host, or the source's communicationAddress.")
    given = settings.model_dump(by_alias=True, include={"port", "use_tls", "instance_id"}, exclude_defaults=True)
    try:
        return Server.model_validate(given | {"host": address})
    except ValidationError as error:
        raise Fault(f"communicationAddress: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None


_EXAMPLES = 10


class Node(NamedTuple):
    name: str
    folder: int | None


class Measure(NamedTuple):
    id: int
    label: Label
    interval: str
    metric: int | None
    event: int | None

    @property
    def is_tag(self) -> bool:
        return self.interval == "timestamp"


class Contexts(NamedTuple):
    """The calendars and the events by whose periods a measure has values."""

    calendars: Sequence[int] = ()
    events: Sequence[int] = ()


class Model:
    def __init__(self, api: Api) -> None:
        self._api = api
        with api.understood():
            self.nodes = {
                "Folder": self._nodes("model/folders", "parent"),
                "Metric": self._nodes("model/metrics", "folder"),
                "Event": self._nodes("model/events", "folder"),
                "Calendar": self._nodes("config/calendars", "folder"),
            }
            self._measures = list(map(_measure, api.listed("model/measures")))

    def _nodes(self, path: str, holder: str) -> dict[int, Node]:
        return {int(item["id"]): Node(_text(item, "name"), _id(item, holder)) for item in self._api.listed(path)}

    def name(self, kind: str, number: int) -> str:
        return self.nodes[kind][number].name if number in self.nodes[kind] else f"{kind} {number}"

    def examples(self, kind: str) -> str:
        nodes = self.nodes[kind]
        some = ", ".join(f"{number} ({quotable(node.name)})" for number, node in islice(nodes.items(), _EXAMPLES))
        more = f" and {len(nodes) - _EXAMPLES:,} more" if len(nodes) > _EXAMPLES else ""
        return f"The {kind.lower()}s that serverKeyToken can read: {some or 'none'}{more}."

    def contents(self, reference: Reference) -> tuple[list[Measure], list[int]]:
        """Its measures, tags included, and its events."""
        kind, root = reference.kind, reference.id
        if root not in self.nodes[kind]:
            raise Fault(f"InfoHub has no {kind.lower()} {root}", f"Check references. {self.examples(kind)}")
        folders = self._folders_from(root) if kind == "Folder" else set()
        metrics, events = (
            {n for n, node in self.nodes[own].items() if node.folder in folders or (own, n) == (kind, root)}
            for own in ("Metric", "Event")
        )
        return [each for each in self._measures if each.metric in metrics or each.event in events], sorted(events)

    def _folders_from(self, root: int) -> set[int]:
        children = defaultdict(list)
        for number, node in self.nodes["Folder"].items():
            children[node.folder].append(number)
        found, waiting = set(), [root]
        while waiting:
            found.add(folder := waiting.pop())
            waiting += children.pop(folder, ())
        return found

    def contexts(self, measures: Collection[int]) -> tuple[dict[int, Contexts], dict[int, str]]:
        """Also why, for those whose contexts InfoHub will not give."""

        def ask(ids: Sequence[int]) -> dict[int, Contexts]:
            items = self._api.listed("model/measures", [*(("id", each) for each in ids), ("metadata", "true")])
            return {int(item["id"]): _contexts(item) for item in items}

        found: dict[int, Contexts] = {}
        refused = {}
        try:
            with self._api.understood():
                for ids, answer in in_lots(sorted(measures), ask):
                    if isinstance(answer, HttpError):
                        refused[ids[0]] = f"status {answer.status}"
                    else:
                        found |= answer or {}
        except HttpError as refusal:  # tags and occurrences do without
            refused = dict.fromkeys(set(measures) - found.keys(), f"status {refusal.status}")
        return found, refused


def _text(item: Any, key: str) -> str:
    return as_text(str(item.get(key) or ""))


def _id(item: Any, key: str) -> int | None:
    return int(item[key]["id"]) if item.get(key) else None


def _measure(item: Any) -> Measure:
    # A path holds only numbers, so the description begins with the name.
    description = " - ".join(filter(None, (_text(item, "name"), _text(item, "description"))))
    label = Label(description, _text(item, "uom"))
    return Measure(int(item["id"]), label, _text(item, "interval").lower(), _id(item, "metric"), _id(item, "event"))


def _contexts(item: Any) -> Contexts:
    own = [entry.get("data") or {} for entry in item.get("metadata") or () if _text(entry, "type").lower() == "context"]
    calendars, events = ({int(each) for data in own for each in data.get(key) or ()} for key in ("calendars", "events"))
    if (owner := _id(item, "event")) is not None:
        events.add(owner)
    return Contexts(sorted(calendars), sorted(events))
