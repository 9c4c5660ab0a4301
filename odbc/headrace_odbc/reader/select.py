"""What to select for a list of columns, and how to turn the rows into chunks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from headrace.base.shared_values import shared
from headrace.batches.shares import picked
from headrace.connector.contract import Chunk
from headrace_odbc.client.connection import Rows
from headrace_odbc.client.schema import Column
from headrace_odbc.client.sql_text import select_list
from headrace_odbc.client.values import Cells, Selected
from headrace_odbc.dialects.base import Dialect
from headrace_odbc.reader.digests import HASH_COLUMN, gathered_hashes, hash_bundle

MAX_CELLS = 200_000
_MOST_REMEMBERED = 2_000_000
"""In characters. Long texts must not stay in memory after their piece."""
_MOST_SELECTED = 1660
"""PostgreSQL takes 1,664 expressions. A decimal needs two: one to be fetched, and one to be hashed."""


class Gathering(NamedTuple):
    """Selects a whole result as one row: its count, and a cell for each column. Drivers spend their time per cell."""

    inner: str
    outer: str
    readers: list[Callable[[Any], Cells]]
    """Each turns a cell into what the driver would have fetched row by row."""


class Projection:
    def __init__(
        self, dialect: Dialect, columns: Sequence[Column], special: Mapping[Column, Selected], chunk_limit: int
    ) -> None:
        self._dialect, self._columns = dialect, columns
        distinct = [column for column in dict.fromkeys(columns) if column != HASH_COLUMN]
        self._bundles = bundles = dialect.bundles([column for column in distinct if column not in special])
        bundles += [hash_bundle(dialect, distinct)] if HASH_COLUMN in columns else []
        bundled = {column for bundle in bundles for column in bundle.columns}
        self._singles = {
            column: special.get(column) or dialect.value(column, dialect.ref(column))
            for column in distinct
            if column not in bundled
        }
        expressions = [each.expression for each in self._singles.values()] + [each.expression for each in bundles]
        self.sql = shared(select_list(*expressions) or "1")
        self.width = max(1, len(columns))
        self.gathered_width = self.width - sum(len(bundle.columns) for bundle in bundles) // 2
        """Bundled cells stay in arrays, and so take less memory."""
        self.chunk_rows = max(1, min(chunk_limit, MAX_CELLS // self.width))

    def chunks(self, rows: Rows, exclusive: bool = False) -> Iterator[Chunk]:
        """At least one chunk, so that a statement that found nothing is a step too. Extra cells are ignored."""
        if not rows:
            yield Chunk([() for _ in self._columns], exclusive)
            return
        pieces = -(-len(rows) // self.chunk_rows)
        size = -(-len(rows) // pieces)
        for start in range(0, len(rows), size):
            yield Chunk(self._convert(zip(*rows[start : start + size], strict=True)), exclusive)

    def gathering(self, readable: Column | None = None) -> Gathering | None:
        """None where the dialect cannot. `readable` is a timestamp column that has a readable time in every row."""
        dialect = self._dialect
        parts: list[tuple[list[str], str | None, Callable[[Any], Cells]]] = []
        for column, selected in self._singles.items():
            if column == readable and not selected.convert and (packed := dialect.gather_times(column)):
                parts.append(([dialect.ref(column)], *packed))
            elif texts := dialect.gather_texts(column):
                parts.append(([selected.expression], texts[0], _Texts(texts[1])))
            else:
                parts.append(([selected.expression], dialect.gather(column), _listed))
        for bundle in self._bundles:
            hashes = gathered_hashes(dialect, self._columns) if HASH_COLUMN in bundle.columns else None
            aggregate, expressions = hashes or (dialect.gather(bundle), [bundle.expression])
            parts.append((expressions, aggregate, lambda cell: [cell]))
        inner = list(dict.fromkeys(expression for expressions, _, _ in parts for expression in expressions))
        aliases = {expression: f"c{place}" for place, expression in enumerate(inner)}
        aggregates = [each.format(*map(aliases.get, expressions)) for expressions, each, _ in parts if each]
        if not parts or len(aggregates) < len(parts) or len(inner) > _MOST_SELECTED:
            return None
        return Gathering(select_list(*inner), ", ".join(["count(*)", *aggregates]), [read for _, _, read in parts])

    def gathered_chunks(self, gathering: Gathering, cells: Cells, count: int, chunk_rows: int) -> Iterator[Chunk]:
        """From the one row of a gathering over `count` rows."""
        if not count:
            yield from self.chunks([])
            return
        columns = self._convert(read(cell) for read, cell in zip(gathering.readers, cells, strict=True))
        del cells  # or they would stay in memory for as long as the chunks wait
        for start in range(0, count, chunk_rows):
            yield Chunk(columns if count <= chunk_rows else [column[start : start + chunk_rows] for column in columns])

    def _convert(self, fetched: Iterator[Cells]) -> list[Cells]:
        found: dict[Column, Cells] = {}
        for (column, (_, convert)), cells in zip(self._singles.items(), fetched, strict=False):
            found[column] = convert(cells) if convert else cells
        for (_, columns, split), cells in zip(self._bundles, fetched, strict=False):
            found.update(zip(columns, split(cells), strict=True))
        return [found[column] for column in self._columns]


class _Texts:
    """Reads the pieces of one column of text. Equal texts become one object, which is then compared at a glance."""

    def __init__(self, split: Callable[[Any], Cells]) -> None:
        self._split = split
        self._known: dict[str, Any] = {}
        self._last: tuple[str | None, Cells] = None, ()

    def __call__(self, gathered: str) -> Cells:
        if len(gathered) > _MOST_REMEMBERED:
            return self._split(gathered)
        if gathered != self._last[0]:  # a logger that writes all its tags in turn makes equal pieces
            self._last = gathered, self._shared(self._split(gathered))
        return self._last[1]

    def _shared(self, cells: Cells) -> Cells:
        known = self._known
        with suppress(KeyError):  # a narrow table names the same tags again and again
            return picked(known, cells)
        if len(known) > len(cells):
            known.clear()
        return tuple(map(known.setdefault, cells, cells))


def _listed(gathered: str) -> Cells:
    """Equal texts become one object, since thousands of tags may share a timestamp."""
    cells: Cells = orjson.loads(gathered)
    if not isinstance(cells[0], str):
        return cells
    first_seen: dict[str, str] = {}
    return list(map(first_seen.setdefault, cells, cells))
