"""Fits the settings to the header of one file."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from headrace.base.names import Names, Pattern, is_exclusion, is_pattern
from headrace.connector.columns import ColumnSettings, Expansion
from headrace.connector.contract import Label
from headrace.connector.csv.header import Header
from headrace.errors import Fault
from headrace.sources.files.settings import ParseSettings


class Column(NamedTuple):
    name: str
    place: int


@dataclass(frozen=True)
class Output:
    """One value of each row. Numbers are places among the row's stored cells."""

    name: str
    cell: int
    further: tuple[int, ...]
    """Its metaData, and then any quality."""
    meta_names: tuple[str, ...]
    label: Label
    is_unnamed: bool
    """Its header is empty, as after a last separator, so only a filled cell shows that it is a column."""


def column_names(names: Sequence[str], owner: str = "this file") -> Names[Column]:
    return Names(((name, Column(name, place)) for place, name in enumerate(names)), "column", owner)


def _applies(entry: ColumnSettings, names: Names[Column]) -> bool:
    return names.knows(entry.source) or any(names.matching(Pattern(entry.source)))


def unmatched(settings: ParseSettings, names: Names[Column]) -> list[str]:
    return [each.source for each in settings.columns if not is_exclusion(each.source) and not _applies(each, names)]


class Mapping:
    def __init__(self, header: Header, times: Collection[int], own: Collection[int], settings: ParseSettings) -> None:
        """Sends the columns at the places `own`, other than `times`."""
        names = column_names(header.names)
        self.series = [names.find(name) for name in settings.data_point_columns]
        self._quality = [names.find(name) for name in filter(None, [settings.quality_column])]
        self._reserved = [*(names.all[place] for place in times), *self.series, *self._quality]
        self.stored: list[Column] = []
        self.outputs: list[Output] = []
        # Files differ in their columns, so one that this file lacks is no fault of the file's.
        entries = [each for each in settings.columns if is_exclusion(each.source) or _applies(each, names)]
        if all(is_exclusion(each.source) for each in settings.columns):
            entries.insert(0, ColumnSettings.model_construct(column="*"))
        if any(
            is_pattern(each.source) or names.knows(each.source) for each in entries if not is_exclusion(each.source)
        ):
            self._expand(entries, names, header, set(own))

    def _expand(self, entries: list[ColumnSettings], names: Names[Column], header: Header, own: set[int]) -> None:
        places: dict[Column, int] = {}
        units = dict(zip(header.names, header.units, strict=False))
        points = Expansion(entries, names, self._reserved, "." if self.series else "").points
        if len({point.name for point in points}) < len(points):
            raise Fault("`columns` gives two columns one dataPoint", "Give each a name of its own.")
        for point in points:
            column = names.find(point.columns[0])
            if column.place not in own:
                continue
            cell = places.setdefault(column, len(places))
            meta = tuple((key, places.setdefault(names.find(name), len(places))) for key, name in sorted(point.meta))
            further = (*(place for _, place in meta), *(places.setdefault(each, len(places)) for each in self._quality))
            label = Label(point.description, point.unit or units.get(column.name, ""))
            meta_names = tuple(key for key, _ in meta)
            self.outputs.append(Output(point.name, cell, further, meta_names, label, column.place in header.unnamed))
        self.stored = list(places)
