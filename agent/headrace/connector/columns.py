"""The `columns` setting, which says which columns of a table or file are sent, and how it expands."""

from collections.abc import Collection, Sequence
from typing import Annotated, Generic, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from headrace.base.names import Named, Names, Pattern, fill, is_exclusion, is_pattern
from headrace.base.shared_values import shared
from headrace.config.settings import Name, Settings
from headrace.connector.contract import Note, Point
from headrace.errors import Fault


def blank_as_none(given: object) -> object:
    return None if isinstance(given, str) and not given.strip() else given


def _as_objects(given: object) -> object:
    listed = [given] if isinstance(given, str | dict) else given
    if not isinstance(listed, list):
        return listed
    return [{"column": each} if isinstance(each, str) else each for each in listed]


UNLESS_BLANK = BeforeValidator(blank_as_none)
OptionalName = Annotated[Name | None, UNLESS_BLANK]


class ColumnSettings(Settings):
    """A column or a pattern. With a pattern, {base} stands for what its * matched."""

    data_point: OptionalName = Field(None, json_schema_extra={"first": True})
    """The end of the path. The default is the column."""
    column: OptionalName = Field(None, json_schema_extra={"first": True})
    """The default is dataPoint."""
    description: str = ""
    """Sent with each value."""
    unit: str = ""
    """Sent with each value."""
    meta: dict[Name, Name] = Field(default_factory=dict)
    """Further columns to send with each value, by their name in metaData."""

    @property
    def source(self) -> str:
        return self.column or self.data_point or ""

    @model_validator(mode="after")
    def _name_a_column(self) -> Self:
        if not self.source:
            raise ValueError('this names no column. Add "dataPoint".')
        return self


ColumnList = Annotated[list[ColumnSettings], BeforeValidator(_as_objects)]


class _Rule(NamedTuple):
    """An entry of `columns`, as it applies to one column."""

    entry: ColumnSettings
    base: str
    literal: bool = False


class Expansion(Generic[Named]):
    def __init__(
        self,
        entries: Sequence[ColumnSettings],
        names: Names[Named],
        reserved: Collection[Named],
        separator: str = "",
        first: Sequence[Point] = (),
    ) -> None:
        """No pattern takes in a `reserved` column, or one of the `first` points. Names begin with `separator`."""
        self._names, self._separator = names, separator
        self._matched: dict[Named, list[_Rule]] = {}
        self._named: list[tuple[Named, ColumnSettings]] = []
        self._unmatched: list[str] = []
        self._skipped = {*reserved, *(names.find(column) for point in first for column in point.columns)}
        for entry in entries:
            self._take(entry)
        self.points = shared((*first, *self._points()))
        if not self.points:
            raise Fault(f"`columns` leaves nothing to send from {names.owner}", self._remedy())

    def notes(self) -> list[Note]:
        return [Note(f'"{text}" matches no column to send.', self._remedy(), warning=True) for text in self._unmatched]

    def _remedy(self) -> str:
        return f"Check the patterns and exclusions. {self._names.listing()}"

    def _take(self, entry: ColumnSettings) -> None:
        text, names = entry.source, self._names
        if names.knows(text) or not (is_pattern(text) or is_exclusion(text)):
            self._named.append((names.find(text), entry))
            return
        found = dict(names.matching(Pattern(names.unquoted(text.strip().removeprefix("!")))))
        if is_exclusion(text):
            self._skipped.update(found)
            return
        for column, base in found.items():
            self._matched.setdefault(column, []).append(_Rule(entry, base))
        if not found:
            self._unmatched.append(text)

    def _points(self) -> list[Point]:
        named = [
            (column, self._point(entry.source, [*self._matched.get(column, []), self._literal(column, entry)]))
            for column, entry in self._named
        ]
        taken = self._skipped.union(column for column, _ in named)
        matched = [(c, self._point(c.name, rules)) for c, rules in self._matched.items() if c not in taken]
        used = ((column, self._names.find(name)) for column, point in named + matched for _, name in point.meta)
        as_meta = {meta for column, meta in used if meta != column}
        return [point for _, point in named] + [point for column, point in matched if column not in as_meta]

    def _literal(self, column: Named, entry: ColumnSettings) -> _Rule:
        return _Rule(entry, self._matched[column][-1].base if column in self._matched else column.name, literal=True)

    def _point(self, column: str, rules: list[_Rule]) -> Point:
        name, description, unit = column, "", ""
        meta: tuple[tuple[str, str], ...] = ()
        for entry, base, literal in rules:
            if entry.data_point and (literal or entry.column):
                name = fill(entry.data_point, base=base) if entry.column else entry.data_point
            if "description" in entry.model_fields_set:
                description = fill(entry.description, base=base)
            if "unit" in entry.model_fields_set:
                unit = entry.unit
            if "meta" in entry.model_fields_set:
                filled = ((key, template, fill(template, base=base)) for key, template in entry.meta.items())
                meta = tuple((key, it) for key, template, it in filled if it == template or self._names.knows(it))
        return Point(self._separator + name, (column,), meta, description, unit)
