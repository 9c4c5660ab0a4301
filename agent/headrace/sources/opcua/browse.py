"""Walks the address space under Objects, and gives each chosen variable its path."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from asyncua import ua

from headrace.base.names import Pattern
from headrace.connector.contract import Label
from headrace.sources.opcua.client import OpcUaClient
from headrace.sources.opcua.decode import clean
from headrace.sources.opcua.references import MAX_NODES, Reference, browse, too_many_nodes
from headrace.sources.opcua.settings import OpcUaSettings
from headrace.sources.opcua.status_codes import is_bad, name_of

_OBJECTS, _SERVER = ua.NodeId(ua.ObjectIds.ObjectsFolder), ua.NodeId(ua.ObjectIds.Server)
_PROPERTY = ua.NodeId(ua.ObjectIds.HasProperty)
_NOT_FOLLOWED = {
    ua.NodeId(kind)
    for kind in (ua.ObjectIds.HasNotifier, ua.ObjectIds.HasEventSource, ua.ObjectIds.HasHistoricalConfiguration)
}


class Variable(NamedTuple):
    node: ua.NodeId
    label: Label
    historizes: bool


@dataclass
class Survey:
    variables: dict[str, Variable] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    """The status of each path that could not be browsed."""
    too_deep: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)


class _Place(NamedTuple):
    path: str
    line: tuple[ua.NodeId, ...]
    """From Objects down to the node itself."""
    is_variable: bool
    is_included: bool


class Walk:
    def __init__(self, client: OpcUaClient, settings: OpcUaSettings, rest: Callable[[], None]) -> None:
        """`rest` is called after each request."""
        self._client, self._settings, self._rest = client, settings, rest
        self._include = {text: Pattern(text) for text in settings.include}
        self._exclude = [Pattern(text) for text in settings.exclude]
        self._beginnings = [re.split(r"[*?]", text.casefold())[0] for text in settings.include]
        self._matched: set[str] = set()

    def survey(self) -> Survey:
        survey, count = Survey(), 0
        chosen: dict[str, ua.NodeId] = {}
        units: dict[str, ua.NodeId] = {}
        level = [_Place("", (_OBJECTS,), False, not self._include)]
        while level:
            nodes = list(dict.fromkeys(place.line[-1] for place in level))
            answers = browse(self._client, nodes, ua.ObjectIds.HierarchicalReferences, rest=self._rest)
            browsed, below = dict(zip(nodes, answers, strict=True)), []
            for place in level:
                status, references = browsed[place.line[-1]]
                if is_bad(status):
                    survey.refused[place.path or "Objects"] = name_of(status)
                if place.is_variable and place.is_included:
                    chosen[place.path] = place.line[-1]
                    units.update((place.path, each.node) for each in references if each.name == "EngineeringUnits")
                children = list(self._children(place, references))
                if len(place.line) <= self._settings.browse_depth:
                    below += children
                elif children:
                    survey.too_deep.append(place.path)
                if count + len(below) > MAX_NODES:
                    raise too_many_nodes()
            level, count = below, count + len(below)
        survey.variables = self._described(chosen, units)
        survey.unmatched = [text for text in self._include if text not in self._matched]
        return survey

    def _children(self, parent: _Place, references: Sequence[Reference]) -> Iterator[_Place]:
        followed = {each.node: each for each in references if each.kind not in _NOT_FOLLOWED}
        children = [(_escaped(each.name), each) for each in followed.values() if each.node not in parent.line]
        bearers = Counter(name for name, _ in children)
        for name, child in children:
            if child.kind == _PROPERTY and not self._settings.include_properties:
                continue
            # None of the namesakes keeps the bare name, or a path could come to mean another node.
            own = name if name and bearers[name] == 1 else f"{name}({_escaped(child.node.to_string())})"
            path = f"{parent.path}/{own}" if parent.path else own
            if child.node == _SERVER and not any(text.split("/")[0] == "server" for text in self._beginnings):
                continue
            if any(pattern.match(path) is not None for pattern in self._exclude):
                continue
            matching = {text for text, pattern in self._include.items() if pattern.match(path) is not None}
            self._matched |= matching
            is_included = parent.is_included or bool(matching)
            if is_included or self._may_lead_to_a_match(path):
                yield _Place(path, (*parent.line, child.node), child.is_variable, is_included)

    def _may_lead_to_a_match(self, path: str) -> bool:
        folder = f"{path.casefold()}/"
        return any(text.startswith(folder) or folder.startswith(text) for text in self._beginnings)

    def _described(self, chosen: dict[str, ua.NodeId], units: dict[str, ua.NodeId]) -> dict[str, Variable]:
        nodes, ids, read = list(chosen.values()), ua.AttributeIds, self._client.attribute
        engineering = dict(zip(units, read(list(units.values()), ids.Value, self._rest), strict=True))
        facts = [
            read(nodes, attribute, self._rest) for attribute in (ids.Description, ids.Historizing, ids.AccessLevel)
        ]
        return {
            path: Variable(
                node,
                Label(_text(description), _text(getattr(engineering.get(path), "DisplayName", engineering.get(path)))),
                bool(historizing or (access or 0) >> ua.AccessLevel.HistoryRead & 1),
            )
            for path, node, description, historizing, access in zip(chosen, nodes, *facts, strict=True)
        }


def _escaped(name: str) -> str:
    return clean(name).replace("/", "%2F")


def _text(localized: object) -> str:
    text = getattr(localized, "Text", localized)
    return clean(text) if isinstance(text, str) else ""
