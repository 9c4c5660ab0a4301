"""Cuts a table into pieces that each take one short statement."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from headrace_odbc.client.schema import Column, Relation
from headrace_odbc.client.sql_text import ALWAYS, Sql, all_of, select_list, sql
from headrace_odbc.dialects.base import Dialect
from headrace_odbc.reader.where import Range

_SCANNED_CELLS = 2_000_000
_SCANNED_ROWS = 50_000


class Cut(NamedTuple):
    range: Range
    edge: object = None
    """Its least value, of which it holds every row. None for the last piece."""
    whole_rest: bool = False
    """No edge could be found that the database takes back, so this last piece may be of any size."""


class Slicer:
    def __init__(self, dialect: Dialect, relation: Relation) -> None:
        self._dialect, self._relation = dialect, relation
        self.key = relation.row_id or relation.integer_key
        self.scan_rows = min(_SCANNED_ROWS, _SCANNED_CELLS // len(relation.columns))
        """How many rows one statement may pass over."""

    def by_value(
        self, column: Column, whole: Range, rows: int | Callable[[], int], among: Sql = ALWAYS
    ) -> Iterator[Cut]:
        """Pieces of about so many rows, greatest values first. A function is asked before each piece.

        The database finds each edge and compares with it, so equal values stay together in any collation.
        """
        previous = None
        while True:
            skip = (rows() if callable(rows) else rows) - 1
            edge = self._value_after(column, all_of(whole.lower, whole.upper, among), "DESC", skip)
            if edge is None:
                yield Cut(whole)
                return
            if edge == previous or (isinstance(edge, str) and ("\ufffd" in edge or "\0" in edge)):
                yield Cut(whole, whole_rest=True)
                return
            yield Cut(whole._replace(lower=self._dialect.compare(column, ">=", edge)), edge)
            whole, previous = whole._replace(upper=self._dialect.compare(column, "<", edge)), edge

    def by_key(self, among: Sql = ALWAYS) -> Iterator[Range]:
        """Windows of `scan_rows` keys in rising order, up to the key that is the greatest now.

        A row that is deleted and inserted again meanwhile gets a greater key, and so is not seen twice.
        """
        key, compare = self.key, self._dialect.compare
        assert key
        ends = self._dialect.answers(self._relation, [self._nth(key, among, way, 0) for way in ("ASC", "DESC")])
        start, last = map(self._dialect.raw(key, "").one, ends)
        if start is None or last is None:
            return
        lower, top = compare(key, ">=", start), compare(key, "<=", last)
        while not (isinstance(start, int) and isinstance(last, int) and last - start < self.scan_rows):
            start = self._value_after(key, all_of(lower, top), "ASC", self.scan_rows)
            if start is None:
                break
            yield Range(lower, compare(key, "<", start))
            lower = compare(key, ">=", start)
        yield Range(lower, top)

    def _value_after(self, column: Column, where: Sql, direction: str, skip: int) -> object:
        found = self._dialect.fetch_again(self._relation, self._nth(column, where, direction, skip))
        return self._dialect.raw(column, "").one(found[0][0] if found else None)

    def _nth(self, column: Column, where: Sql, direction: str, skip: int) -> Sql:
        dialect, ref = self._dialect, self._dialect.ref(column)
        what, order = select_list(dialect.raw(column, ref).expression), f"{ref} {direction}"
        if skip and dialect.computes_skipped_rows:
            return sql(f"SELECT {what} FROM (", dialect.select(ref, self._relation.sql, where, order, 1, skip), ") t")
        return dialect.select(what, self._relation.sql, where, order, limit=1, skip=skip)
