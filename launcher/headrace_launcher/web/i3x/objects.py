"""The calls that browse.

The namespaces and the types, which are the same on every agent.

The catalogue as i3X objects. They are made as they are asked for.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from importlib.metadata import version
from typing import NamedTuple
from urllib.parse import quote, unquote

from headrace.connector.path_templates import BadArgument
from headrace.errors import Fault
from headrace_launcher.runtime.points.api import Points
from headrace_launcher.runtime.points.catalog import Catalog, Lookup, Point
from headrace_launcher.web.i3x import objects
from headrace_launcher.web.i3x.messages import (
    Arguments,
    Elements,
    Json,
    NamespaceFilter,
    ObjectFilter,
    Refused,
    Relatives,
    Reply,
    array,
    bulk,
    success,
)


class Branch(NamedTuple):
    """A source, whose path is its alias, or one of its folders. An agent without sources has one that is blank."""

    alias: str
    path: str


Element = Branch | Point | Lookup


def id_of_path(path: str) -> str:
    """i3X forbids white space at the ends and unprintable characters. Those alone are percent-encoded."""
    if path.isprintable() and path == path.strip():
        return path
    inside = range(len(path) - len(path.lstrip()), len(path.rstrip()))
    return "".join(
        letter if at in inside and letter.isprintable() and letter != "%" else quote(letter)
        for at, letter in enumerate(path)
    )


def id_of(element: Element) -> str:
    # No binding path starts with a slash, so a folder cannot share its id with a tag, nor with a type.
    return id_of_path(f"/{element.path}" if isinstance(element, Branch) else element.path)


def type_of(element: Element) -> str:
    if isinstance(element, Lookup):
        return objects.LOOKUP if element.is_filled else objects.TEMPLATE
    return objects.TAG if isinstance(element, Point) else objects.FOLDER


def parent_of(element: Element) -> Branch | None:
    if isinstance(element, Point):
        return Branch(element.folder.alias, element.folder.path)
    # A filled-in template has no parent, as none could list it among its children.
    is_root = element.path != element.template.path if isinstance(element, Lookup) else element.path == element.alias
    return None if is_root else Branch(element.alias, element.alias)


async def resolve(points: Points, ids: Sequence[str]) -> tuple["Space", list[Element | Fault]]:
    space = Space(points, await points.catalog({given.removeprefix("/").partition("/")[0] for given in ids}))
    return space, await asyncio.to_thread(lambda: [space.find(given) for given in ids])


class Space:
    def __init__(self, points: Points, catalog: Catalog) -> None:
        self._points = points
        self._catalog = catalog
        self.unlisted = points.unlisted()

    def find(self, element_id: str) -> Element | Fault:
        plain = unquote(element_id)
        found = self._at(plain) if plain != element_id and id_of_path(plain) == element_id else None
        found = found or self._at(element_id)
        if found is None:
            if (alias := element_id.removeprefix("/").partition("/")[0]) in self.unlisted:
                return Refused(503, f'"{alias}" has not been reached yet', "See `headrace status`, and try again.")
            return Refused(404, "No object has this elementId", "Copy it from GET /objects: letter case counts.")
        if isinstance(found, Lookup) and found.is_filled:
            try:
                found.template.arguments(found.path)
            except BadArgument as fault:
                return fault
        return found

    def roots(self) -> list[Branch]:
        return [Branch(alias, alias) for alias in self._catalog.listings or [""]]

    def below(self, elements: Sequence[Element]) -> Iterator[Element]:
        """These, and all that they hold."""
        for element in elements:
            yield element
            for child in self._children(element):
                yield from self.below([child]) if isinstance(child, Branch) else [child]

    def related(self, element: Element, wanted: str) -> Iterator[tuple[str, Element]]:
        """By every relationship if `wanted` is blank."""
        if wanted in ("", objects.HAS_PARENT) and (parent := parent_of(element)):
            yield objects.HAS_PARENT, parent
        if wanted in ("", objects.HAS_CHILDREN):
            yield from ((objects.HAS_CHILDREN, child) for child in self._children(element))

    def describe(self, element: Element, with_metadata: bool) -> Json:
        parent = parent_of(element)
        name = element.name if isinstance(element, Point) else element.path.removeprefix(f"{element.alias}/")
        described: Json = {
            "elementId": id_of(element),
            "displayName": name or self._points.site_name,
            "typeElementId": type_of(element),
            "parentId": parent and id_of(parent),
            "isComposition": False,
            "isExtended": False,
        }
        if with_metadata:
            relationships: Json = {objects.HAS_PARENT: described["parentId"]} if parent else {}
            if children := [id_of(child) for child in self._children(element)]:
                relationships[objects.HAS_CHILDREN] = children
            provenance = {"typeNamespaceUri": objects.OWN_NAMESPACE, "sourceTypeId": type_of(element)}
            described["metadata"] = provenance | {"relationships": relationships} | self._particulars(element)
        return described

    def _particulars(self, element: Element) -> Json:
        system: Json = {}
        if isinstance(element, Point):
            description, unit = element.about
            system = {"unit": unit} if unit else {}
        elif isinstance(element, Lookup):
            description, template = element.description, element.template
            types = {name: template.types.get(name, "string") for name in template.placeholders}
            system = {"template": template.path, "placeholders": types}
        else:
            description = self._points.description_of(element.path)
        return {name: value for name, value in [("description", description), ("system", system)] if value}

    def _at(self, path: str) -> Element | None:
        if not path.startswith("/"):
            return self._catalog.find(path)
        if (root := Branch(path[1:], path[1:])) in self.roots():
            return root
        folder = self._catalog.folders.get(path[1:])
        return Branch(folder.alias, folder.path) if folder else None

    def _children(self, element: Element) -> Iterator[Element]:
        if not isinstance(element, Branch):
            return
        if listing := self._catalog.listings.get(element.path):
            yield from (Branch(each.alias, each.path) for each in listing.folders if each.path != element.path)
            yield from listing.lookups
        if folder := self._catalog.folders.get(element.path):
            yield from self._catalog.points_in(folder)


@cache
def _about_server() -> Json:
    """Anyone may read it, so it does not name the site."""
    return {
        "specVersion": "1.0",
        "serverName": "Headrace",
        "serverVersion": version("headrace"),
        "capabilities": {
            "query": {"history": True},
            "update": {"current": False, "history": False},
            "subscribe": {"stream": True},
        },
    }


async def info(_asked: Arguments) -> Reply:
    return success(_about_server())


async def namespaces(_asked: Arguments) -> Reply:
    return success(objects.NAMESPACES)


async def all_types(types: Mapping[str, Json], asked: NamespaceFilter) -> Reply:
    return success([each for each in types.values() if asked.namespace_uri in ("", each["namespaceUri"])])


async def some_types(types: Mapping[str, Json], asked: Elements) -> Reply:
    unknown = Refused(404, "No type has this elementId", f"There are {', '.join(types)}.")
    return bulk(asked.element_ids, [types.get(given, unknown) for given in asked.element_ids], dict)


async def all_objects(points: Points, asked: ObjectFilter) -> Reply:
    space = Space(points, await points.catalog())
    elements = space.roots() if asked.root else space.below(space.roots())
    wanted = (element for element in elements if asked.type_element_id in ("", type_of(element)))
    cut = ""
    if space.unlisted and not asked.root:
        cut = f"Sources that have not been reached yet lack their points: {', '.join(space.unlisted)}."
    return success(array(space.describe(element, asked.include_metadata) for element in wanted), cut)


async def some_objects(points: Points, asked: Elements) -> Reply:
    space, found = await resolve(points, asked.element_ids)
    return bulk(asked.element_ids, found, partial(space.describe, with_metadata=asked.include_metadata))


async def related(points: Points, asked: Relatives) -> Reply:
    space, found = await resolve(points, asked.element_ids)

    def edges(element: Element) -> Iterator[bytes]:
        return array(
            {"sourceRelationship": relationship, "object": space.describe(other, asked.include_metadata)}
            for relationship, other in space.related(element, asked.relationship_type)
        )

    return bulk(asked.element_ids, found, edges)


OWN_NAMESPACE = "urn:headrace:types"
I3X_NAMESPACE = "https://cesmii.org/i3x"
NAMESPACES = [{"uri": OWN_NAMESPACE, "displayName": "Headrace"}, {"uri": I3X_NAMESPACE, "displayName": "i3X"}]

FOLDER, TAG, LOOKUP, TEMPLATE = "Folder", "Tag", "Lookup", "Template"
HAS_PARENT, HAS_CHILDREN = "HasParent", "HasChildren"

_ANY_VALUE = ["number", "string", "boolean", "object", "array", "null"]
_SCHEMAS: dict[str, Json] = {
    FOLDER: {"type": "object", "description": "A source or a table. It has no value."},
    TAG: {"type": _ANY_VALUE, "description": "A point. Its elementId is its binding path."},
    LOOKUP: {"type": _ANY_VALUE, "description": "Rows that are read from the source when asked for."},
    TEMPLATE: {"type": "object", "description": "With its [placeholders] filled in, its elementId names a Lookup."},
}
_PAIRS = [(HAS_PARENT, HAS_CHILDREN), ("HasComponent", "ComponentOf")]

OBJECT_TYPES: dict[str, Json] = {
    name: {
        "elementId": name,
        "displayName": name,
        "namespaceUri": OWN_NAMESPACE,
        "sourceTypeId": name,
        "version": "1.0.0",
        "schema": schema,
    }
    for name, schema in _SCHEMAS.items()
}
RELATIONSHIP_TYPES: dict[str, Json] = {
    name: {
        "elementId": name,
        "displayName": name,
        "namespaceUri": I3X_NAMESPACE,
        "relationshipId": name,
        "reverseOf": reverse,
    }
    for pair in _PAIRS
    for name, reverse in (pair, pair[::-1])
}
