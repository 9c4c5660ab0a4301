"""What to select for a list of columns, and how to turn the rows into chunks."""

from collections.abc import Iterator, Mapping, Sequence

import orjson

from headrace.base.shared_values import shared
from headrace.connector.contract import Chunk
from headrace_odbc.client.connection import Rows
from headrace_odbc.client.schema import Column
from headrace_odbc.client.sql_text import select_list
from headrace_odbc.client.values import Cells, Selected
from headrace_odbc.dialects.base import Dialect

MAX_CELLS = 200_000


class Projection:
    def __init__(
        self, dialect: Dialect, columns: Sequence[Column], special: Mapping[Column, Selected], chunk_limit: int
    ) -> None:
        self._columns = columns
        distinct = list(dict.fromkeys(columns))
        bundles = dialect.bundles([column for column in distinct if column not in special])
        self._splits = [(bundle.columns, bundle.split) for bundle in bundles]
        bundled = {column for bundle in bundles for column in bundle.columns}
        self._singles = {
            column: special.get(column) or dialect.value(column, dialect.ref(column))
            for column in distinct
            if column not in bundled
        }
        expressions = [each.expression for each in self._singles.values()] + [each.expression for each in bundles]
        self.sql = shared(select_list(*expressions) or "1")
        gatherers = [*map(dialect.gather, self._singles), *map(dialect.gather, bundles)]
        aggregates = [each.format(f"c{place}") for place, each in enumerate(gatherers) if each]
        self.gathering = ", ".join(aggregates) if len(aggregates) == len(gatherers) else ""
        """Selects the whole result of `sql` as one row, where the dialect can. Drivers spend their time per cell."""
        self.width = max(1, len(columns))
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

    def gathered_chunks(self, cells: Cells, count: int) -> Iterator[Chunk]:
        """From the one row of `gathering` over `count` rows."""
        if not count:
            yield from self.chunks([])
            return
        singles = len(self._singles)
        columns = self._convert(iter([*map(_listed, cells[:singles]), *([cell] for cell in cells[singles:])]))
        for start in range(0, count, self.chunk_rows):
            yield Chunk([column[start : start + self.chunk_rows] for column in columns])

    def _convert(self, fetched: Iterator[Cells]) -> list[Cells]:
        found: dict[Column, Cells] = {}
        for (column, (_, convert)), cells in zip(self._singles.items(), fetched, strict=False):
            found[column] = convert(cells) if convert else cells
        for (columns, split), cells in zip(self._splits, fetched, strict=False):
            found.update(zip(columns, split(cells), strict=True))
        return [found[column] for column in self._columns]


def _listed(gathered: str) -> Cells:
    """Equal texts become one object, since thousands of tags may share a timestamp."""
    cells: Cells = orjson.loads(gathered)
    if not isinstance(cells[0], str):
        return cells
    first_seen: dict[str, str] = {}
    return list(map(first_seen.setdefault, cells, cells))
