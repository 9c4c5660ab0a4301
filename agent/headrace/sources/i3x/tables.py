"""Lays the objects and their leaves out as tables, as `expansion` asks, and turns updates into rows."""

from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, cast

from headrace.batches.values import Value
from headrace.clients.json import as_text, as_value
from headrace.connector.contract import Chunk, Columns, Label, Point, Span
from headrace.connector.tags import PREVIEW_ROWS, Sample, TagTable, as_columns
from headrace.connector.troubles import Troubles
from headrace.connector.windows import Incomplete
from headrace.sources.i3x.browse import Member
from headrace.sources.i3x.history import History
from headrace.sources.i3x.settings import Expansion
from headrace.sources.i3x.troubles import CLASHING, NO_COLUMN
from headrace.sources.i3x.values import Update

MAX_LEAVES = 2000
WHOLE = ""
"""The one leaf of a value that has no structure."""


class Leaves:
    """Remembers those that each object has shown. For any thread."""

    def __init__(self) -> None:
        self._seen: dict[str, frozenset[str]] = {}

    def known(self, element: str, member: Member) -> Collection[str]:
        return self._seen.get(element, frozenset()).union(member.declared)

    def of(self, update: Update, member: Member) -> dict[str, Value]:
        """i3X takes a declared field that is absent for null. A null branch is null in each of its known leaves."""
        cells: dict[str, Value] = dict.fromkeys(member.declared)
        for leaf, value in _flattened(update.value, WHOLE):
            known = self.known(update.element, member) if value is None else ()
            below = [each for each in known if leaf == WHOLE or each.startswith(f"{leaf}/")]
            cells |= dict.fromkeys(below) or {leaf: value}
        seen = self._seen.get(update.element, frozenset())
        new = [leaf for leaf, value in cells.items() if value is not None and leaf not in seen]
        if new and len(seen) < MAX_LEAVES:
            self._seen[update.element] = seen.union(new[: MAX_LEAVES - len(seen)])
        return cells


def _flattened(value: Any, path: str) -> Iterator[tuple[str, Value]]:
    """An array is one leaf."""
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _flattened(member, f"{path}/{as_text(name)}" if path else as_text(name))
    else:
        yield path, as_value(value)


_OWN = {"tag": "/tag", "instant": "/instant", "quality": "/quality"}
"""Beside columns that are named after leaves, which may be called anything else."""


class _Kind(NamedTuple):
    """Objects that share a table. Without `leaves` their values are plain."""

    type: str = ""
    leaves: tuple[str, ...] = ()


class Objects(TagTable):
    history_lags = True

    def __init__(self, kind: _Kind, tables: "Tables") -> None:
        super().__init__(
            "", {}, partial(tables.fetch, self) if tables.history else None, pushed=True, messages=not tables.history
        )
        self.leaves, self._tables = kind.leaves, tables
        self.shape = replace(
            self.shape, origin=f"{kind.type} objects" if kind.leaves else "objects", unique=self.has_history
        )
        if kind.leaves:
            self.columns = (*_OWN.values(), *kind.leaves)
            self.shape = replace(
                self.shape,
                time=replace(self.shape.time, columns=(_OWN["instant"],)),
                points=(Point("", kind.leaves),),
                series_columns=(_OWN["tag"],),
                key_columns=tuple(_OWN[name] for name in self.shape.key_columns),
                quality=self.shape.quality and replace(self.shape.quality, column=_OWN["quality"]),
            )

    def rows(self, plain: Mapping[str, Sequence[Any]]) -> Columns:
        """A composite's samples carry their cells, by leaf, in place of a value."""
        if not self.leaves:
            return plain
        own = {name: plain[field] for field, name in _OWN.items()}
        return {leaf: [cells.get(leaf) for cells in plain["value"]] for leaf in self.leaves} | own

    def read(self, span: Span, columns: Sequence[str]) -> Generator[Chunk, None, None]:
        with closing(super().read(span, Sample._fields)) as chunks:
            for chunk in chunks:
                rows = self.rows(dict(zip(Sample._fields, chunk.columns, strict=True)))
                yield chunk._replace(columns=[rows[name] for name in columns])

    def peek(self) -> Columns | None:
        samples = self._tables.peek(self, islice(self.labels, 20 * PREVIEW_ROWS))
        return self.rows(as_columns(samples)) if samples else None


class _Plan(NamedTuple):
    tables: dict[_Kind, Objects]
    places: dict[str, tuple[Member, Objects]]
    """By element."""
    owners: dict[str, str]
    """The element behind each path."""


class Tables:
    """`arrange` is for the host's thread, and the rest for any."""

    def __init__(
        self,
        expansion: Expansion,
        history: History | None,
        present: Callable[[Sequence[str]], list[Update]],
        troubles: Troubles,
    ) -> None:
        self.history = history
        self._expansion, self._present, self._troubles = expansion, present, troubles
        self._leaves = Leaves()
        self._plan = _Plan({}, {}, {})

    @property
    def all(self) -> list[Objects]:
        return list(self._plan.tables.values())

    @property
    def elements(self) -> Collection[str]:
        """Another object after each `arrange`."""
        return self._plan.places

    def arrange(self, members: Mapping[str, Member]) -> None:
        if self._expansion != "None":  # a schema need not declare all that a value holds
            for update in self._present([name for name in members if name not in self._plan.places]):
                self._leaves.of(update, members[update.element])
        kinds, plan, clashing = self._kinds(members), _Plan({}, {}, {}), []
        labels: defaultdict[_Kind, dict[str, Label]] = defaultdict(dict)
        for kind in dict.fromkeys(kinds.values()) or [_Kind()]:
            plan.tables[kind] = self._plan.tables.get(kind) or Objects(kind, self)
        for element, member in members.items():
            plan.places[element] = member, plan.tables[kinds[member.type]]
            for path, label in self._labels(element, member).items():
                if plan.owners.setdefault(path, element) == element:
                    labels[kinds[member.type]][path] = label
                else:
                    clashing.append(path)
        for kind, table in plan.tables.items():
            table.labels = labels[kind]
        self._plan = plan
        self._troubles.replace(CLASHING, dict.fromkeys(clashing, ""))
        self._troubles.replace(NO_COLUMN, {})

    def samples(self, updates: Iterable[Update]) -> dict[Objects, list[Sample]]:
        plan = self._plan
        shares: defaultdict[Objects, list[Sample]] = defaultdict(list)
        for update in updates:
            if update.element in plan.places:
                member, table = plan.places[update.element]
                for path, value in self._values(update, member, table).items():
                    if plan.owners.get(path, update.element) == update.element:
                        shares[table].append(Sample(path, update.instant, value, update.quality))
        return shares

    def fetch(self, table: Objects, paths: Sequence[str], low: int, high: int) -> Generator[list[Sample], None, None]:
        if not self.history:
            return
        owners = self._plan.owners
        try:
            with closing(self.history.read(self._behind(paths), low, high)) as pages:
                for page in pages:
                    yield self.samples(page).get(table, [])
        except Incomplete as incomplete:
            elements = set(incomplete.series)
            raise Incomplete([path for path in paths if owners.get(path) in elements]) from None

    def peek(self, table: Objects, paths: Iterable[str]) -> list[Sample]:
        return self.samples(self._present(self._behind(paths))).get(table, [])

    def _behind(self, paths: Iterable[str]) -> list[str]:
        owners = self._plan.owners
        return list(dict.fromkeys(owners[path] for path in paths if path in owners))

    def _kinds(self, members: Mapping[str, Member]) -> dict[str, _Kind]:
        """By type."""
        leaves: defaultdict[str, set[str]] = defaultdict(set)
        for element, member in members.items():
            leaves[member.type].update(
                self._leaves.known(element, member) if self._expansion == "CompositeColumns" else ()
            )
        return {
            name: _Kind(name, tuple(sorted({leaf or "value" for leaf in own})[:MAX_LEAVES]))
            if own - {WHOLE}
            else _Kind()
            for name, own in leaves.items()
        }

    def _labels(self, element: str, member: Member) -> dict[str, Label]:
        known = self._leaves.known(element, member) if self._expansion == "LeafPaths" else ()
        labels = {_below(member, leaf): member.declared.get(leaf, Label()) if leaf else member.label for leaf in known}
        return labels or {member.path: member.label}

    def _values(self, update: Update, member: Member, table: Objects) -> dict[str, Value]:
        """By path."""
        cells = {} if self._expansion == "None" else self._leaves.of(update, member)
        if self._expansion == "LeafPaths":
            return {_below(member, leaf): value for leaf, value in cells.items()}
        if not table.leaves:
            return {member.path: as_value(update.value)}
        cells = {leaf or "value": value for leaf, value in cells.items() if value is not None}
        if strays := cells.keys() - table.leaves:
            self._troubles.update(NO_COLUMN, {member.path: min(strays)})
        return {member.path: cast("Value", cells)}


def _below(member: Member, leaf: str) -> str:
    return f"{member.path}/{leaf}" if leaf else member.path
