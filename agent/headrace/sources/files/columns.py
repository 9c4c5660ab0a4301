"""Fits the settings to the header of one file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from headrace.base.names import Names, Pattern, is_exclusion, is_pattern
from headrace.connector.columns import ColumnSettings, Expansion
from headrace.connector.contract import Label
from headrace.connector.csv.cells import Typed
from headrace.connector.csv.header import CLOCKS, DATES, WHOLE_TIMES, Header, bare_name, is_moment
from headrace.connector.csv.reader import Block
from headrace.errors import Fault
from headrace.sources.files.settings import ParseSettings

_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")


class Column(NamedTuple):
    name: str
    place: int


@dataclass(frozen=True)
class Output:
    """One value of each row. Numbers are places among the row's stored cells."""

    name: str
    cell: int
    meta: tuple[tuple[str, int], ...]
    label: Label
    is_unnamed: bool
    """Its header is empty, as after a last separator, so only a filled cell shows that it is a column."""

    @property
    def meta_names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.meta)


def column_names(names: Sequence[str], owner: str = "this file") -> Names[Column]:
    return Names(((name, Column(name, place)) for place, name in enumerate(names)), "column", owner)


def _applies(entry: ColumnSettings, names: Names[Column]) -> bool:
    return names.knows(entry.source) or any(names.matching(Pattern(entry.source)))


def unmatched(settings: ParseSettings, names: Names[Column]) -> list[str]:
    return [each.source for each in settings.columns if not is_exclusion(each.source) and not _applies(each, names)]


class Mapping:
    def __init__(self, block: Block, settings: ParseSettings) -> None:
        header, names = block.header, column_names(block.header.names)
        self.time = [names.find(name) for name in settings.timestamp_column] or _time_columns(block, names)
        self.series = [names.find(name) for name in settings.data_point_columns]
        self.stored: list[Column] = []
        self.outputs: list[Output] = []
        # Files differ in their columns, so one that this file lacks is no fault of the file's.
        entries = [each for each in settings.columns if is_exclusion(each.source) or _applies(each, names)]
        if all(is_exclusion(each.source) for each in settings.columns):
            entries.insert(0, ColumnSettings.model_construct(column="*"))
        if any(
            is_pattern(each.source) or names.knows(each.source) for each in entries if not is_exclusion(each.source)
        ):
            self._expand(entries, names, header)

    def _expand(self, entries: list[ColumnSettings], names: Names[Column], header: Header) -> None:
        places: dict[Column, int] = {}
        units = dict(zip(header.names, header.units, strict=False))
        for point in Expansion(entries, names, [*self.time, *self.series], "." if self.series else "").points:
            column = names.find(point.columns[0])
            cell = places.setdefault(column, len(places))
            meta = tuple((key, places.setdefault(names.find(name), len(places))) for key, name in sorted(point.meta))
            label = Label(point.description, point.unit or units.get(column.name, ""))
            self.outputs.append(Output(point.name, cell, meta, label, column.place in header.unnamed))
        self.stored = list(places)
        if len({output.name for output in self.outputs}) < len(self.outputs):
            raise Fault("`columns` gives two columns one dataPoint", "Give each a name of its own.")


def _time_columns(block: Block, names: Names[Column]) -> list[Column]:
    def first(choices: Sequence[str]) -> Column | None:
        return next((column for column in names.all if bare_name(column.name) in choices), None)

    def sample(column: Column) -> str:
        return next(filter(None, block.columns[column.place]), "")

    whole, day, clock = first(WHOLE_TIMES), first(DATES), first(CLOCKS)
    if day and clock and not whole:
        is_whole = len(sample(clock)) > len("1.1.00 0:00") and ":" not in sample(clock)[:3]
        return [clock] if is_whole and not sample(clock).startswith("1899") else [day, clock]
    named = whole or day or clock
    dated = [named] if named else [column for column in names.all if _has_a_date(sample(column))]
    if len(dated) != 1:
        raise Fault("No column is plainly the timestamp", f"Name it in timestampColumn. {names.listing()}")
    found = dated[0]
    # A workbook's date cell reads as midnight.
    days = [cell.removesuffix(" 00:00:00") if isinstance(cell, Typed) else cell for cell in block.columns[found.place]]
    if _has_a_date(sample(found)) and not any(":" in cell or "T" in cell[6:] for cell in days) and not whole:
        for other in names.all:
            if other != found and _TIME_OF_DAY.match(sample(other)):
                raise Fault(
                    f'"{found.name}" has no time of day, and "{other.name}" may be it',
                    f'Set timestampColumn to ["{found.name}", "{other.name}"] if so, or else to "{found.name}".',
                )
    return [found]


def _has_a_date(cell: str) -> bool:
    return is_moment(cell) and len(cell) >= len("1.1.2000") and not _TIME_OF_DAY.match(cell)
