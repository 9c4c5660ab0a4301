"""A cheap look at a table's newest rows, to learn whether they are worth reading.

Reads the rows of a span: each once, in short steps and flat memory, by the best way that the table allows.

Cuts a table into pieces that each take one short statement.
"""

import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from headrace.connector.contract import Chunk, Probe, Span
from headrace_odbc.client.connection import Rows
from headrace_odbc.client.schema import Column, Kind, Relation
from headrace_odbc.client.sql_text import ALWAYS, Sql, all_of, sql
from headrace_odbc.dialects.base import Dialect
from headrace_odbc.reader.select import MAX_CELLS, Projection
from headrace_odbc.reader.where import Range, Selection, TimeFilter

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

    def by_value(self, column: Column, whole: Range, rows: int, among: Sql = ALWAYS) -> Iterator[Cut]:
        """Pieces of about so many rows, greatest values first.

        The database finds each edge and compares with it, so equal values stay together in any collation.
        """
        previous = None
        while True:
            edge = self._value_after(column, all_of(whole.lower, whole.upper, among), "DESC", rows - 1)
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
        start, last = (self._value_after(key, among, direction, 0) for direction in ("ASC", "DESC"))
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
        dialect, ref = self._dialect, self._dialect.ref(column)
        raw = dialect.raw(column, ref)
        statement = dialect.select(raw.expression, self._relation.sql, where, f"{ref} {direction}", limit=1, skip=skip)
        found = dialect.fetch(self._relation, statement)
        return raw.one(found[0][0]) if found else None


@dataclass(frozen=True)
class Layout:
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


def undated_layout(dialect: Dialect, relation: Relation, steady: Sequence[Column]) -> Layout:
    """For `RangeRead.whole`. A large table may be sliced by a column, best by one whose values do not change."""
    columns = (*relation.primary_key, *steady, *relation.columns)
    column = next((each for each in columns if each.kind not in (Kind.OTHER, Kind.TIME)), columns[0])
    return Layout(dialect, relation, TimeFilter(dialect, column), False, Slicer(dialect, relation))


class RangeRead:
    def __init__(self, layout: Layout, projection: Projection) -> None:
        self._layout, self._projection = layout, projection
        self._dialect, self._slicer, self._time = layout.dialect, layout.slicer, layout.filter.column
        self._newest_first = f"{self._dialect.ref(self._time)} DESC" if layout.ordered else ""
        self._page = projection.chunk_rows
        self._most_rows = max(2 * self._page, MAX_CELLS // projection.width)
        """The most to hold from one statement."""

    def chunks(self, span: Span, among: Sql = ALWAYS, indexed: bool = False) -> Generator[Chunk, None, None]:
        """`indexed` is whether an index finds the rows that meet `among`."""
        layout = self._layout
        selection = layout.filter.select(span).among(among)
        if self._dialect.conservative:
            yield from self._unordered(selection.where)
            return
        if indexed and (rows := self._if_few(selection.where, self._newest_first)) is not None:
            yield from self._projection.chunks(rows)
            return
        if layout.ordered:
            yield from self._by_index(selection)
            return
        # Most polls fit one statement.
        worth_trying = span.low is not None and not indexed and not layout.scan_blocks_writers(selection)
        if worth_trying and (rows := self._if_few(selection.where)) is not None:
            yield from self._projection.chunks(rows)
        elif layout.seeks and (selection.narrow or not self._slicer.key):
            yield from self._by_index(selection)
        else:
            yield from self._unordered(selection.where)

    def whole(self, among: Sql = ALWAYS) -> Generator[Chunk, None, None]:
        """Every row, in one statement if they are few."""
        rows = self._if_few(among)
        yield from self._unordered(among) if rows is None else self._projection.chunks(rows)

    def _by_index(self, selection: Selection) -> Iterator[Chunk]:
        for whole in selection.ranges:
            step = self._most_rows // 2 if whole.sparse else self._page
            for piece, edge, whole_rest in self._slicer.by_value(self._time, whole, step):
                if whole_rest:
                    yield from self._unordered(piece.where)
                elif edge is None:
                    yield from self._projection.chunks(self._rows(piece.where, self._newest_first))
                elif chunks := self._whole_piece(piece.where):
                    yield from chunks
                else:
                    yield from self._around_crowd(piece, edge)
        if selection.rest:
            rows = self._if_few(selection.rest)
            yield from self._unordered(selection.rest, indexed=True) if rows is None else self._projection.chunks(rows)

    def _whole_piece(self, where: Sql) -> Iterator[Chunk] | None:
        """None if it has more rows than one statement may bring."""
        projection, relation = self._projection, self._layout.relation
        if not projection.gathering:
            rows = self._if_few(where, self._newest_first)
            return None if rows is None else projection.chunks(rows)
        piece = self._dialect.select(projection.sql, relation.sql, where, self._newest_first, self._most_rows + 1)
        gathering = sql(f"SELECT count(*), {projection.gathering} FROM (", piece, ") s")
        count, *cells = self._dialect.fetch(relation, gathering)[0]
        return projection.gathered_chunks(cells, count) if count <= self._most_rows else None

    def _around_crowd(self, piece: Range, edge: object) -> Iterator[Chunk]:
        """A piece whose least value is shared by more rows than one statement may bring."""
        above = piece._replace(lower=self._dialect.compare(self._time, ">", edge))
        yield from self._projection.chunks(self._rows(above.where, self._newest_first))
        crowd = all_of(self._dialect.compare(self._time, "=", edge), piece.sieve)
        yield from self._unordered(crowd, indexed=True)

    def _unordered(self, where: Sql, indexed: bool = False) -> Iterator[Chunk]:
        if self._slicer.key and not self._dialect.conservative:
            return self._by_key(where, among=where if indexed else ALWAYS)
        if self._dialect.buffer_cells and self._time.kind not in (Kind.OTHER, Kind.TIME):
            return self._in_large_slices(where, self._dialect.buffer_cells // self._projection.width)
        return self._streamed(where)

    def _by_key(self, where: Sql, among: Sql) -> Iterator[Chunk]:
        dialect, key = self._dialect, self._slicer.key
        assert key
        ref = dialect.ref(key)
        raw = dialect.raw(key, ref)
        what = f"{self._projection.sql}, {raw.expression} AS k"
        for window in self._slicer.by_key(among):
            while True:
                statement = dialect.select(
                    what, self._layout.relation.sql, all_of(window.where, where), ref, self._page
                )
                rows = dialect.fetch(self._layout.relation, statement)
                yield from self._projection.chunks(rows)
                if len(rows) < self._page:
                    break
                window = window._replace(lower=dialect.compare(key, ">", raw.one(rows[-1][-1])))

    def _in_large_slices(self, where: Sql, rows: int) -> Iterator[Chunk]:
        """Each slice scans the table twice, so they are as large as memory allows."""
        pageable, others = self._dialect.pageable(self._time)
        for cut in self._slicer.by_value(self._time, Range(ALWAYS, pageable, where), rows, among=where):
            yield from self._streamed(cut.range.where)
        yield from self._streamed(all_of(others, where))

    def _streamed(self, where: Sql) -> Iterator[Chunk]:
        statement = self._dialect.select(self._projection.sql, self._layout.relation.sql, where)
        with closing(self._dialect.stream(sql(self._layout.relation.prelude, statement), self._page)) as pages:
            for rows in pages:
                yield from self._projection.chunks(rows, self._dialect.streams_exclusively)

    def _if_few(self, where: Sql, order: str = "") -> Rows | None:
        rows = self._rows(where, order, self._most_rows + 1)
        return rows if len(rows) <= self._most_rows else None

    def _rows(self, where: Sql, order: str, limit: int = 0) -> Rows:
        statement = self._dialect.select(self._projection.sql, self._layout.relation.sql, where, order, limit)
        return self._dialect.fetch(self._layout.relation, statement)


class Prober:
    def __init__(self, layout: Layout, time_columns: Sequence[Column]) -> None:
        self._layout = layout
        dialect, column = layout.dialect, layout.filter.column
        self._refs = list(dict.fromkeys(map(dialect.ref, time_columns)))
        if layout.filter.sorted:
            ends = (dialect.raw(column, f"{end}({self._refs[0]})").expression for end in ("MIN", "MAX"))
            self._summary = ", ".join(ends)
        else:  # the newest value may be neither the least nor the greatest
            self._summary = dialect.digest(self._refs)

    def probe(self, low: int | None, split: int | None) -> Probe:
        layout, count = self._layout, self._layout.dialect.count
        selection = layout.filter.readable(low, None)
        older = Sql("0")
        if split is not None:
            older = sql(f"{count}(CASE WHEN ", layout.filter.readable(low, split).where, " THEN 1 END)")
        rows = older_rows = checksum = 0
        for found in self._summaries(sql(f"SELECT {count}(*), ", older, f", {self._summary} FROM "), selection):
            if found[0]:
                rows, older_rows = rows + int(found[0]), older_rows + int(found[1])
                checksum = zlib.crc32(" ".join(map(str, found[2:])).encode(), checksum)
        return Probe(older_rows, (rows, checksum))

    def _summaries(self, head: Sql, selection: Selection) -> Iterator[Any]:
        layout = self._layout
        dialect, slicer, source = layout.dialect, layout.slicer, layout.relation.sql
        if layout.scan_blocks_writers(selection):
            pieces: Iterator[Sql] = (all_of(window.where, selection.where) for window in slicer.by_key())
        elif dialect.reading_blocks_writers and layout.seeks and selection.narrow:
            few = dialect.select(", ".join(self._refs), source, selection.where, limit=slicer.scan_rows)
            found = dialect.fetch(layout.relation, sql(head, "(", few, ") t"))[0]
            if int(found[0]) < slicer.scan_rows:
                yield found
                return
            column, rows = layout.filter.column, slicer.scan_rows
            pieces = (cut.range.where for whole in selection.ranges for cut in slicer.by_value(column, whole, rows))
        else:
            pieces = iter([selection.where])
        for where in pieces:
            yield dialect.fetch(layout.relation, sql(head, f"{source} t WHERE ", where))[0]
