"""Reads the rows of a span: each once, in short steps and flat memory, by the best way that the table allows."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import cached_property

from headrace.connector.contract import Chunk, Span
from headrace_odbc.client.connection import Rows
from headrace_odbc.client.schema import Kind
from headrace_odbc.client.sql_text import ALWAYS, Sql, all_of, sql
from headrace_odbc.reader.access_path import AccessPath
from headrace_odbc.reader.piece_size import PieceSize
from headrace_odbc.reader.select import MAX_CELLS, Gathering, Projection
from headrace_odbc.reader.where import Range, Selection


class RangeRead:
    def __init__(self, access: AccessPath, projection: Projection, may_grow: bool = False) -> None:
        """`may_grow` is whether a gathered piece may have more rows than the projection's chunks."""
        self._access, self._projection = access, projection
        self._dialect, self._slicer, self._time = access.dialect, access.slicer, access.filter.column
        self._newest_first = f"{self._dialect.ref(self._time)} DESC" if access.ordered else ""
        self._page = projection.chunk_rows
        self._most_rows = max(2 * self._page, MAX_CELLS // projection.width)
        """The most to hold from one statement."""
        self._most_gathered = max(self._most_rows, MAX_CELLS // projection.gathered_width if may_grow else 0)
        self._size = PieceSize(self._page, self._most_gathered // 2 if may_grow else self._page)

    @cached_property
    def _gathering(self) -> Gathering | None:
        return self._projection.gathering(self._time if self._access.ordered else None)

    def chunks(self, span: Span, among: Sql = ALWAYS, indexed: bool = False) -> Generator[Chunk, None, None]:
        """`indexed` is whether an index finds the rows that meet `among`."""
        access = self._access
        selection = access.filter.select(span).among(among)
        if self._dialect.conservative:
            yield from self._unordered(selection.where)
            return
        if indexed and (rows := self._if_few(selection.where, self._newest_first)) is not None:
            yield from self._projection.chunks(rows)
            return
        if access.ordered:
            yield from self._by_index(selection)
            return
        # Most polls fit one statement.
        worth_trying = span.low is not None and not indexed and not access.scan_blocks_writers(selection)
        if worth_trying and (rows := self._if_few(selection.where)) is not None:
            yield from self._projection.chunks(rows)
        elif access.seeks and (selection.narrow or not self._slicer.key):
            yield from self._by_index(selection)
        else:
            yield from self._unordered(selection.where)

    def whole(self, among: Sql = ALWAYS) -> Generator[Chunk, None, None]:
        """Every row, in one statement if they are few."""
        rows = self._if_few(among)
        yield from self._unordered(among) if rows is None else self._projection.chunks(rows)

    def among_keys(self, keys: Sql, sieve: Sql) -> Generator[Chunk, None, None]:
        """The rows that meet both. `keys` is a range of the slicer's key, where there is one."""
        if self._slicer.key and not self._dialect.conservative:
            yield from self._by_key(sieve, among=keys)
        else:
            yield from self._unordered(all_of(keys, sieve))

    def _by_index(self, selection: Selection) -> Iterator[Chunk]:
        for whole in selection.ranges:
            step = self._most_rows // 2 if whole.sparse else lambda: self._size.rows
            for piece, edge, whole_rest in self._slicer.by_value(self._time, whole, step):
                if whole_rest:
                    yield from self._unordered(piece.where)
                elif edge is None and self._size.rows == self._page:
                    yield from self._projection.chunks(self._rows(piece.where, self._newest_first))
                elif chunks := self._whole_piece(piece.where):
                    yield from chunks
                elif edge is None:  # it has grown since it was measured
                    yield from self._projection.chunks(self._rows(piece.where, self._newest_first))
                else:
                    yield from self._around_crowd(piece, edge)
        if selection.rest:
            rows = self._if_few(selection.rest)
            yield from self._unordered(selection.rest, indexed=True) if rows is None else self._projection.chunks(rows)

    def _whole_piece(self, where: Sql) -> Iterator[Chunk] | None:
        """None if it has more rows than one statement may bring."""
        projection, relation, most = self._projection, self._access.relation, self._most_gathered
        if not (gathering := self._gathering):
            rows = self._if_few(where, self._newest_first)
            return None if rows is None else projection.chunks(rows)
        piece = self._dialect.select(gathering.inner, relation.sql, where, self._newest_first, most + 1)
        chunk_rows = self._page if self._size.rows == self._page else most
        with self._size.timing():
            count, *cells = self._dialect.fetch(relation, sql(f"SELECT {gathering.outer} FROM (", piece, ") s"))[0]
        return projection.gathered_chunks(gathering, cells, count, chunk_rows) if count <= most else None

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
                    what, self._access.relation.sql, all_of(window.where, where), ref, self._page
                )
                rows = dialect.fetch(self._access.relation, statement)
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
        relation = self._access.relation
        statement = self._dialect.select(self._projection.sql, relation.sql, where)
        with closing(self._dialect.stream(relation, sql(relation.prelude, statement), self._page)) as pages:
            for rows in pages:
                yield from self._projection.chunks(rows, self._dialect.streams_exclusively)

    def _if_few(self, where: Sql, order: str = "") -> Rows | None:
        rows = self._rows(where, order, self._most_rows + 1)
        return rows if len(rows) <= self._most_rows else None

    def _rows(self, where: Sql, order: str, limit: int = 0) -> Rows:
        statement = self._dialect.select(self._projection.sql, self._access.relation.sql, where, order, limit)
        return self._dialect.fetch(self._access.relation, statement)
