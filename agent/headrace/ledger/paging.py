"""Turns a table's chunks into pages: ranges of local times, newest first, each with all of its rows."""

from bisect import bisect_left
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from headrace.connector.contract import Chunk, Gap, Span, Table
from headrace.connector.rows import BEGINNING, END, LOCAL_TIME, Rows
from headrace.connector.time_parser import SetAside, TimeParser
from headrace.errors import Fault
from headrace.ledger.sorting import Sorter
from headrace.timestamps.units import SECOND, to_datetime

PAGE_CELLS = 60_000
_CHARACTERS_A_CELL = 32
"""Long text counts as many cells, since a page is held in memory and committed as a whole."""
_SAMPLES = 8
MAX_ROWS_A_SECOND = 1_000_000
_AHEAD = ThreadPoolExecutor(max_workers=1)


class Page(NamedTuple):
    low: int
    high: int
    rows: Rows
    """Every row with a local time in [low, high), oldest first."""

    def cut(self, local_time: int) -> tuple["Page", "Page"]:
        """The older part and the newer."""
        index = bisect_left(self.rows[LOCAL_TIME], local_time)
        older, newer = self.rows.between(0, index), self.rows.between(index, self.rows.count)
        return Page(self.low, local_time, older), Page(local_time, self.high, newer)


class OutOfOrder(Exception):
    """A table that is meant to come newest first did not."""


def span_of(low: int, high: int) -> Span:
    return Span(None if low <= BEGINNING else low, None if high >= END else high)


class Pager:
    def __init__(self, table: Table, dating: TimeParser, columns: Mapping[str, str], scratch: Path | None) -> None:
        """`columns` gives, for each name that the pages are to have, the name to ask the table for."""
        self._table = table
        self._dating = dating
        self._columns = columns
        self._scratch = scratch
        self.aside = SetAside()
        self.fetched = 0
        self.readable = 0
        self.exclusive = False
        self._unread: Generator[Chunk, None, None]
        self._ahead: deque[Chunk] = deque()
        self._gaps: list[Gap] = []

    def take_gaps(self) -> list[Gap]:
        """What the table has left out since the last call. Each is known before the page that lacks it."""
        gaps, self._gaps = self._gaps, []
        return gaps

    def pages(self, low: int, high: int, ordered: bool) -> Generator[Page | None, None, None]:
        """Pages that cover [low, high) without a gap. None is a good moment to do something else."""
        held = [self._dating.date(Rows(dict.fromkeys(self._columns, ())), self.aside)]
        left_over = added = text = 0
        newest = BEGINNING
        chunks = self._chunks(low, high)
        with closing(chunks), closing(Sorter(self._scratch)) as sorter:
            if not ordered:
                for rows in chunks:
                    sorter.add(rows)
                    yield None
            for rows, bound in _bounded(chunks) if ordered else sorter.blocks():
                if rows.count:
                    held.append(rows)
                    added += rows.cells
                    text += _text_cells(rows.columns.values())
                    newest = max(newest, max(rows[LOCAL_TIME]))
                if newest >= high:
                    raise OutOfOrder
                complete_from = (bound // SECOND + 1) * SECOND
                if added + text >= max(PAGE_CELLS, left_over) and newest >= complete_from > low:
                    rest, page = Page(low, high, Rows.join(held).by_time()).cut(complete_from)
                    held, left_over, added, text = [rest.rows], rest.rows.cells, 0, 0
                    high, newest = rest.high, max(rest.rows[LOCAL_TIME], default=BEGINNING)
                    yield page
                    continue
                if newest < complete_from and left_over + added > MAX_ROWS_A_SECOND * len(rows.columns):
                    raise _too_many(newest)
                if ordered:
                    yield None
        yield Page(low, high, Rows.join(held).by_time())

    def _chunks(self, low: int, high: int) -> Generator[Rows, None, None]:
        asked = list(dict.fromkeys(self._columns.values()))
        with closing(self._table.read(span_of(low, high), asked)) as self._unread:
            while chunk := self._ahead.popleft() if self._ahead else self._fetch():
                given = dict(zip(asked, chunk.columns, strict=True))
                rows = Rows({name: given[own] for name, own in self._columns.items()})
                self.fetched += rows.count
                rows = self._dating.date(rows, self.aside)
                self.readable += rows.count
                local_times = rows[LOCAL_TIME]
                if local_times and not low <= min(local_times) <= max(local_times) < high:
                    rows = rows.take(
                        [index for index, local_time in enumerate(local_times) if low <= local_time < high]
                    )
                yield rows

    def _fetch(self) -> Chunk | None:
        chunk = next(self._unread, None)
        self.exclusive = chunk is not None and chunk.exclusive
        self._gaps += chunk.gaps if chunk else ()
        return chunk

    @contextmanager
    def reading_ahead(self) -> Iterator[None]:
        """Lets the source work on the next page meanwhile. The caller must not use the connector."""

        def fetch() -> None:
            cells = sum(map(_cells, self._ahead))
            while cells < PAGE_CELLS and (chunk := self._fetch()):
                self._ahead.append(chunk)
                cells += _cells(chunk)

        fetching = _AHEAD.submit(fetch)
        try:
            yield
        finally:
            fetching.result()


def _cells(chunk: Chunk) -> int:
    return sum(map(len, chunk.columns)) + _text_cells(chunk.columns)


def _text_cells(columns: Iterable[Sequence[object]]) -> int:
    """An estimate, from a few values of each column."""
    cells = 0
    for column in columns:
        step = len(column) // _SAMPLES + 1
        cells += step * sum(len(value) // _CHARACTERS_A_CELL for value in column[::step] if isinstance(value, str))
    return cells


def _bounded(chunks: Iterator[Rows]) -> Iterator[tuple[Rows, int]]:
    bound = END
    for rows in chunks:
        bound = min(bound, min(rows[LOCAL_TIME], default=END))
        yield rows, bound


def _too_many(local_time: int) -> Fault:
    return Fault(
        f"More than {MAX_ROWS_A_SECOND:,} rows are stamped {to_datetime(local_time):%F %T}",
        "Check timestampColumn, or leave those rows out with startFrom or a view.",
    )
