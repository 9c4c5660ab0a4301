"""Finds the objects that the settings select."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from headrace.clients.halving import in_lots
from headrace.clients.json import as_text
from headrace.connector.contract import Label
from headrace.errors import Fault, did_you_mean
from headrace.sources.i3x.client import IDS_A_CALL, I3xClient
from headrace.sources.i3x.settings import I3xSettings

_MAX_LIST_BYTES = 64 * 2**20
_MAX_DEPTH = 20
_NAMED = 10
_UNIT_KEYS = ("unit", "units", "engunit", "engineeringunit", "engineeringunits", "uom")
Json = Mapping[str, Any]


class Member(NamedTuple):
    """An object that is read."""

    path: str
    label: Label
    type: str
    declared: Mapping[str, Label]
    """The leaves that its type's schema promises."""
    is_composition: bool


class Survey(NamedTuple):
    members: dict[str, Member]
    cut: str
    """The server's words, if it has not listed everything."""
    unnamed: list[str]


class Browser:
    def __init__(self, client: I3xClient, settings: I3xSettings, pulse: Callable[[], None]) -> None:
        self._client, self._settings, self._pulse = client, settings, pulse

    def namespaces(self) -> dict[str, str]:
        with self._client.understood():
            return {each["uri"]: _text(each.get("displayName")) for each in self._client.get("namespaces").result}

    def types(self) -> dict[str, Json]:
        with self._client.understood():
            return {each["elementId"]: each for each in self._client.get("objecttypes").result}

    def survey(self) -> Survey:
        types, wanted = self.types(), self._settings.type_element_id
        self._pulse()
        if wanted not in types:
            wanted = next((name for name in types if name.casefold() == wanted.casefold()), wanted)
        query = {"includeMetadata": "true"} | ({} if wanted in ("", "*") else {"typeElementId": wanted})
        listed, cut = self._client.get("objects", query, _MAX_LIST_BYTES)
        with self._client.understood():
            leaves = {name: dict(_declared(each.get("schema"))) for name, each in types.items()}
            chosen = [each for each in listed if self._is_in_namespace(each, types)]
            unnamed = [as_text(each["elementId"]) for each in chosen if not _is_named(each)]
            members = {
                each["elementId"]: _member(each["elementId"], each, leaves) for each in chosen if _is_named(each)
            }
            if self._settings.expansion != "None":
                cut = self._add_components(members, leaves) or cut
        return Survey(members, cut, unnamed)

    def why_none(self) -> Fault:
        namespace, wanted = self._settings.namespace_uri, self._settings.type_element_id
        if namespace and namespace not in (namespaces := self.namespaces()):
            return Fault(f'The server has no namespace "{namespace}"', _offer("namespaceUri", namespace, namespaces))
        where = f' in "{namespace}"' if namespace else ""
        return Fault(
            f'The server has no object of the type "{wanted}"{where}', _offer("typeElementId", "", self.types())
        )

    def _is_in_namespace(self, found: Json, types: Mapping[str, Json]) -> bool:
        own = (found.get("metadata") or {}).get("typeNamespaceUri")
        return self._settings.namespace_uri in (
            "",
            own or types.get(found.get("typeElementId", ""), {}).get("namespaceUri"),
        )

    def _add_components(self, members: dict[str, Member], leaves: Mapping[str, Mapping[str, Label]]) -> str:
        """A component is read as an object of its own, since neither history nor updates have a place for it."""
        parents, cut = [name for name, member in members.items() if member.is_composition], ""
        for _ in range(_MAX_DEPTH):
            calls, parents = in_lots(parents, IDS_A_CALL), []
            for some in calls:
                asked = {"relationshipType": "HasComponent", "includeMetadata": True}
                found = self._client.bulk("objects/related", some, asked)
                self._pulse()
                if found.is_cut or found.failures:
                    cut = f"the components of {next(iter(found.failures), some[0])}"
                for parent, edges in found.results.items():
                    parts = [edge["object"] for edge in edges if _is_named(edge["object"])]
                    names = Counter(part.get("displayName") for part in parts)
                    for part in parts:
                        if (element := part["elementId"]) not in members:
                            name = _text(part.get("displayName")) if names[part.get("displayName")] == 1 else ""
                            members[element] = _member(f"{members[parent].path}/{name or element}", part, leaves)
                            parents += [element] if members[element].is_composition else []
        return f"components more than {_MAX_DEPTH} levels deep" if parents else cut


def _is_named(found: Json) -> bool:
    name: str = found["elementId"]
    return bool(name) and as_text(name) == name


def _member(path: str, found: Json, leaves: Mapping[str, Mapping[str, Label]]) -> Member:
    metadata, kind = found.get("metadata") or {}, _text(found.get("typeElementId"))
    label = Label(_text(metadata.get("description")), _unit(metadata.get("system")))
    is_composition = bool(found.get("isComposition"))
    # A composition's schema also describes its components, which its own value does not hold.
    return Member(path, label, kind, {} if is_composition else leaves.get(kind, {}), is_composition)


def _declared(schema: object, path: str = "") -> Iterator[tuple[str, Label]]:
    if not isinstance(schema, dict):
        return
    for part in schema.get("allOf") or ():
        yield from _declared(part, path)
    for name, member in (schema.get("properties") or {}).items():
        yield from _declared(member, f"{path}/{as_text(name)}" if path else as_text(name))
    if path and "object" not in schema.get("type", "object"):
        yield path, Label(_text(schema.get("description")), _unit(schema))


def _unit(fields: object) -> str:
    """i3X has no place for a unit, so servers put it among their own keys."""
    named = fields.items() if isinstance(fields, dict) else ()
    return next((_text(text) for key, text in named if key.lower() in _UNIT_KEYS), "")


def _text(found: object) -> str:
    return as_text(found) if isinstance(found, str) else ""


def _offer(setting: str, typed: str, choices: Collection[str]) -> str:
    listed = ", ".join(map(_text, list(choices)[:_NAMED])) + (" and more" if len(choices) > _NAMED else "")
    return f"Check {setting}. {did_you_mean(typed, choices) or f'The server has {listed or None}.'}"
