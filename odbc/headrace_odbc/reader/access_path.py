"""The ways in which a table's rows can be reached: by an index on its timestamp, by its key, or by a scan."""

from collections.abc import Sequence
from dataclasses import dataclass

from headrace_odbc.client.schema import Column, Kind, Relation
from headrace_odbc.dialects.base import Dialect
from headrace_odbc.reader.slices import Slicer
from headrace_odbc.reader.where import Selection, TimeFilter


@dataclass(frozen=True)
class AccessPath:
    """How a table can be reached."""

    dialect: Dialect
    relation: Relation
    filter: TimeFilter
    seeks: bool
    """Whether an index leads with the timestamp column."""
    slicer: Slicer

    @property
    def ordered(self) -> bool:
        return self.seeks and self.filter.exact and not self.dialect.conservative

    def scan_blocks_writers(self, selection: Selection) -> bool:
        """Whether one statement over the selection could keep a writer waiting, and slices of the key would not."""
        return self.dialect.reading_blocks_writers and bool(self.slicer.key) and not (self.seeks and selection.narrow)


def undated_access(dialect: Dialect, relation: Relation, steady: Sequence[Column]) -> AccessPath:
    """For `RangeRead.whole`. A large table may be sliced by a column, best by one whose values do not change."""
    columns = (*relation.primary_key, *steady, *relation.columns)
    column = next((each for each in columns if each.kind not in (Kind.OTHER, Kind.TIME)), columns[0])
    return AccessPath(dialect, relation, TimeFilter(dialect, column), False, Slicer(dialect, relation))
