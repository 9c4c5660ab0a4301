"""Finds records and their fields in a JSON reply, and matches each JSONPath value to its record by place."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jsonpath_rfc9535
from jsonpath_rfc9535 import JSONPathError, JSONPathNode
from jsonpath_rfc9535.segments import JSONPathChildSegment, JSONPathSegment
from jsonpath_rfc9535.selectors import IndexSelector, NameSelector

from headrace.errors import Fault

MISSING: Any = object()
_SEARCHED_DEPTH, _SEARCHED_RECORDS, _MOST_LOCATIONS = 6, 20, 20


class Mismatch(Fault):
    """A reply has not the shape that the settings describe."""


class Location(NamedTuple):
    path: str
    """A JSONPath that suits `recordsPath`."""
    records: int


def record_locations(document: Any) -> list[Location]:
    """The lists in a reply that hold records, or nothing yet, the longest first."""
    counts: Counter[str] = Counter()
    for path, length in _lists(document, "$", _SEARCHED_DEPTH):
        counts[path] += length
    return [Location(*found) for found in counts.most_common(_MOST_LOCATIONS)]


def _lists(value: Any, path: str, depth: int) -> Iterator[tuple[str, int]]:
    if isinstance(value, list) and all(isinstance(member, dict | list) for member in value):
        yield path, len(value)
        for member in value[:_SEARCHED_RECORDS]:
            yield from _lists(member, f"{path}[*]", depth - 1) if isinstance(member, dict) else ()
    elif isinstance(value, dict) and depth > 0:
        for name, member in value.items():
            yield from _lists(member, path + (f".{name}" if name.isidentifier() else f"[{name!r}]"), depth - 1)


def where_records_are(document: Any) -> str:
    """A remedy."""
    if found := record_locations(document):
        return f"Lists of records are at {', '.join(f'{path} ({records:,})' for path, records in found[:5])}."
    names = ", ".join(map(ascii, list(flattened(document, depth=2))[:10]))
    return f"The reply has no list of records{f'. It has {names}' if isinstance(document, dict) and names else ''}."


def flattened(record: Any, depth: int = 32) -> dict[str, Any]:
    """Nested fields are joined by dots. A list inside a record is one value; a record that is a list counts from 0."""
    if not isinstance(record, dict):
        return {str(place): member for place, member in enumerate(record)} if isinstance(record, list) else {}
    fields = {}
    for name, member in record.items():
        if isinstance(member, dict) and depth > 1:
            # A field that is really called "a.b" keeps that name.
            for inner, value in flattened(member, depth - 1).items():
                fields[f"{name}.{inner}" if f"{name}.{inner}" not in record else f"{name}[{inner}]"] = value
        else:
            fields[name] = member
    return fields


class Query:
    """A JSONPath as a `head`, which ends with its last segment that can select many, and the plain steps after it."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        try:
            segments = jsonpath_rfc9535.compile(self.text if self.text[:1] == "$" else f"$.{self.text}").segments
            last = segments[-1] if segments else None
            if last and not isinstance(last, JSONPathChildSegment) and isinstance(last.selectors[0], NameSelector):
                name = f"[{last.selectors[0]}]"  # in $..kw the record is whatever has a kw
                segments = (*segments[:-1], *jsonpath_rfc9535.compile(f"$..[?@{name}]{name}").segments)
        except JSONPathError as error:
            remedy = "Write it like $.data[*].value, and an unusual name like $['flow rate']."
            raise Fault(f'"{self.text}" is not a JSONPath: {error}', remedy) from None
        cut = max((place + 1 for place, segment in enumerate(segments) if step_of(segment) is None), default=0)
        self.head = segments[:cut]
        self.steps: list[Any] = list(map(step_of, segments[cut:]))

    def value_in(self, value: Any) -> Any:
        """Takes the steps from what the head has selected."""
        for step in self.steps:
            if not isinstance(value, dict if isinstance(step, str) else list):
                return MISSING
            try:
                value = value[step]
            except LookupError:
                return MISSING
        return value

    def values(self, document: Any) -> list[Any]:
        found = (self.value_in(node.value) for node in selected([root_of(document)], self.head))
        return [value for value in found if value is not MISSING]

    def items(self, document: Any) -> list[Any]:
        """What a page counts: the members of the outermost list that it runs through. Raises if there is none."""
        first = next(place for place, segment in enumerate(self.head) if step_of(segment) is None)
        holder = selected([root_of(document)], self.head[:first])
        if not holder or not is_list(holder[0].value, document):
            raise self.mismatch(document)
        members: Any = holder[0].value or []
        return list(members.values() if isinstance(members, dict) else members)

    def mismatch(self, document: Any) -> Mismatch:
        return Mismatch(f"{self.text} matches nothing in the reply", where_records_are(document))


def is_list(value: Any, document: Any) -> bool:
    """Some servers write an empty list as null, and others do so when they report an error."""
    if value is None:
        return not (isinstance(document, dict) and (document.get("error") or document.get("errors")))
    return isinstance(value, list | dict)


def step_of(segment: JSONPathSegment) -> str | int | None:
    """The name or index of a segment that selects one thing at most."""
    if isinstance(segment, JSONPathChildSegment) and len(segment.selectors) == 1:
        selector = segment.selectors[0]
        if isinstance(selector, NameSelector):
            return selector.name
        if isinstance(selector, IndexSelector):
            return selector.index
    return None


def root_of(document: Any) -> JSONPathNode:
    return JSONPathNode(value=document, location=(), parent=None, root=document)


def selected(nodes: list[JSONPathNode], segments: Sequence[JSONPathSegment]) -> list[JSONPathNode]:
    try:
        for segment in segments:
            nodes = list(segment.resolve(nodes))
    except JSONPathError as error:
        raise Mismatch(f"The reply cannot be searched: {error}", "Write the JSONPath without two dots.") from None
    return nodes


_Place = tuple[int | str, ...]


class Alignment:
    """The records are what the head of `anchor` selects."""

    def __init__(self, anchor: Query, document: Any) -> None:
        self._anchor = anchor
        self._root = root_of(document)
        self.records = selected([self._root], anchor.head)

    def column(self, query: Query) -> list[Any]:
        """A value or MISSING for each record."""
        anchor = self._anchor
        if list(map(str, query.head)) == list(map(str, anchor.head)):
            return [query.value_in(record.value) for record in self.records]
        shared = _shared(anchor.head, query.head)
        theirs = self._grouped(query, shared)
        by_record: dict[_Place, Any] = {}
        for place, records in self._grouped(anchor, shared).items():
            nodes = theirs.get(place, [])
            if len(anchor.head) > shared < len(query.head) and str(query.head[-1]) == "[*]":
                values = self._side_by_side(query, nodes, len(records), may_lack=bool(place))
            else:
                values = [self._only(query, nodes)] * len(records)
            by_record.update(zip((record.location for record in records), values, strict=True))
        return [by_record[record.location] for record in self.records]

    def _grouped(self, query: Query, shared: int) -> dict[_Place, list[JSONPathNode]]:
        groups: defaultdict[_Place, list[JSONPathNode]] = defaultdict(list)
        for node in selected([self._root], query.head[:shared]):
            groups[node.location] += selected([node], query.head[shared:])
        return groups

    def _side_by_side(self, query: Query, nodes: list[JSONPathNode], count: int, may_lack: bool) -> list[Any]:
        if may_lack and not nodes:
            return [MISSING] * count
        if len(nodes) != count:
            reason = f"{query.text} has {len(nodes):,} values where {self._anchor.text} has {count:,}"
            raise Mismatch(reason, "Lists that lie side by side must be equally long. Check both paths.")
        return [query.value_in(node.value) for node in nodes]

    def _only(self, query: Query, nodes: list[JSONPathNode]) -> Any:
        values = [value for node in nodes if (value := query.value_in(node.value)) is not MISSING]
        if len(values) > 1:
            reason = f"{query.text} has {len(values):,} values for one record of {self._anchor.text}"
            raise Mismatch(reason, "Narrow it with an index or a filter, or give it an endpoint of its own.")
        return values[0] if values else MISSING


def _shared(one: Sequence[JSONPathSegment], other: Sequence[JSONPathSegment]) -> int:
    """How many segments lead to the things, such as records or devices, that two paths both speak of."""
    shared = 0
    for count, (mine, theirs) in enumerate(zip(one, other, strict=False), 1):
        select_many = step_of(mine) is None and step_of(theirs) is None
        if str(mine) != str(theirs):
            # Two filters on one list pick among the same records, unless each goes on to a list of its own.
            return count if select_many and count in (len(one), len(other)) else shared
        shared = count if select_many else shared
    return shared
