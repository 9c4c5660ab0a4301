"""InfoHub's tree of folders, metrics, events and measures, and what a reference takes in."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any, NamedTuple

from headrace.clients.http_replies import HttpError, quotable
from headrace.clients.json import as_text
from headrace.connector.contract import Label
from headrace.errors import Fault
from headrace.sources.infohub.client import (
    InfoHubClient,
    for_all,
)
from headrace.sources.infohub.settings import Reference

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
    def __init__(self, client: InfoHubClient) -> None:
        self._client = client
        with client.understood():
            self.nodes = {
                "Folder": self._nodes("model/folders", "parent"),
                "Metric": self._nodes("model/metrics", "folder"),
                "Event": self._nodes("model/events", "folder"),
                "Calendar": self._nodes("config/calendars", "folder"),
            }
            self._measures = list(map(_measure, client.listed("model/measures")))

    def _nodes(self, path: str, holder: str) -> dict[int, Node]:
        return {int(item["id"]): Node(_text(item, "name"), _id(item, holder)) for item in self._client.listed(path)}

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
            items = self._client.listed("model/measures", [*(("id", each) for each in ids), ("metadata", "true")])
            return {int(item["id"]): _contexts(item) for item in items}

        found: dict[int, Contexts] = {}
        refused = {}
        try:
            with self._client.understood():
                for attempt in for_all(sorted(measures), ask):
                    if isinstance(attempt.own_fault, HttpError):
                        refused[attempt.keys[0]] = f"status {attempt.own_fault.status}"
                    found |= attempt.answer or {}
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
