"""The names that a lookup table gives to ids."""

import math
import time
from collections.abc import Mapping
from contextlib import closing

from headrace.connector.contract import Label, Note, as_name
from headrace.errors import Fault
from headrace_odbc.client.names import column_names
from headrace_odbc.client.schema import Relation
from headrace_odbc.dialects.base import Dialect
from headrace_odbc.reader.access_path import undated_access
from headrace_odbc.reader.range_read import RangeRead
from headrace_odbc.reader.select import Projection
from headrace_odbc.sql.mapping_settings import LookupSettings

MOST_ROWS = 1_000_000
_PAGE = 20_000
_LABELS_AGE = 300


class Lookup:
    def __init__(self, dialect: Dialect, relation: Relation, settings: LookupSettings) -> None:
        self.relation = relation
        names = column_names(relation.columns, settings.table)
        key, name = names.find(settings.key), names.find(settings.name)
        projection = Projection(dialect, [key, name], {}, _PAGE)
        self._read = RangeRead(undated_access(dialect, relation, [key]), projection)
        self._names: Mapping[str, str] = {}
        self._labels: Mapping[str, Label] | None = None
        self._disputed: list[str] = []
        self._read_at = -math.inf

    def names(self, greatest_age: float) -> Mapping[str, str]:
        now = time.monotonic()
        if now - self._read_at >= greatest_age:
            if (fresh := self._fetch()) != self._names:
                self._names, self._labels = fresh, None
            self._read_at = now
        return self._names

    def labels(self) -> Mapping[str, Label]:
        """Whoever follows the table keeps the names fresher than this, so it seldom reads them."""
        names = self.names(_LABELS_AGE)
        if self._labels is None:
            self._labels = dict.fromkeys(names.values(), Label())
        return self._labels

    def notes(self) -> list[Note]:
        self.names(60)
        if not self._disputed:
            return []
        text = f'"{self.relation.entry.name}" has several names for the id {self._disputed[0]}, so its rows wait.'
        return [Note(text, "Look the names up in a view that has one row for each id.", warning=True)]

    def _fetch(self) -> dict[str, str]:
        names: dict[str, str] = {}
        disputed, rows = set(), 0
        with closing(self._read.whole()) as chunks:
            for chunk in chunks:
                rows += len(chunk.columns[0])
                if rows > MOST_ROWS:
                    raise Fault(
                        f'The lookup table "{self.relation.entry.name}" has more than {MOST_ROWS:,} rows',
                        "Look the names up in a view of those that are needed.",
                    )
                for key, value in zip(*chunk.columns, strict=True):
                    name = "" if key is None or value is None else as_name(value)
                    if name.strip() and names.setdefault(as_name(key), name) != name:
                        disputed.add(as_name(key))
        self._disputed = sorted(disputed)
        return {key: name for key, name in names.items() if key not in disputed}
