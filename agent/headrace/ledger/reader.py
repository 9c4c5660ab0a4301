"""Reads a range of a table in pages: ranges of local times, newest first, each with all of its rows."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from headrace.connector.contract import ROW_HASH, Chunk, Gap, Span, Table
from headrace.connector.rows import BEGINNING, END, LOCAL_TIME, Rows, extremes, whole_second
from headrace.connector.time_parser import SetAside, TimeParser
from headrace.errors import Fault
from headrace.ledger.external_sort import ExternalSort
from headrace.ledger.source import Step, Steps
from headrace.ledger.store.entries import EntryReader
from headrace.timestamps.ranges import Range
from headrace.timestamps.units import SECOND, to_datetime
from headrace_proto.v1.spool_pb2 import Lane

PAGE_CELLS = 60_000
_LARGER_FOR_DEVICES = 4
"""Each device has a batch of its own from each page, and small batches are slow."""
ENTRIES_A_PAGE = 20_000
MAX_ROWS_A_SECOND = 1_000_000
MAX_UNDATED_ROWS = 200_000
_CHARACTERS_A_CELL = 32
"""Long text counts as many cells, since a page is held in memory and committed as a whole."""
_SAMPLES = 8
_PAGE_WORKER = ThreadPoolExecutor(max_workers=1)


@dataclass(frozen=True)
class ReadPlan:
    """The local times in [low, high), and how a job wants them read."""

    low: int
    high: int = END
    lane: Lane.ValueType | None = None
    """Where the read needs room, if it sends."""
    complete: bool = False
    """Its differences list the unchanged rows too."""
    omits_plain: bool = False
    """Even so, a difference that `is_plain` may list none."""
    asked: Range | None = None
    """The first and last instant of the rows that are wanted whatever `startFrom` says."""
    late_before: int = BEGINNING
    """A new row with an earlier instant is late."""
    fetches_ahead: bool = False
    """The next page is fetched while this one is handled."""
    prunes: bool = False
    """Entries whose rows have long been gone are let go."""
    skips: bool = False
    """Rows are not fetched where the source's digest of them is the stored one."""
    rows_unskipped: int = 0
    """About so many of the newest rows that have a digest are fetched all the same."""
    keeps_digests: bool = False
    """The digests of what is fetched are stored. The handler must record each page."""
    settled: Range | None = None
    """Instants at which everything that could put a row in doubt has just been read."""
    oldest: Mapping[int, int] = field(default_factory=dict)
    """With `settled`, for aggregates: the local time of each series' oldest row."""
    also_elsewhere: Container[tuple[int, int, int]] = ()
    """With `settled`: the instant, series and fingerprint of the rows of tables that have these columns and more."""
    began: int = 0
    last_revision: int = 0
    """The last one before it began. Revisions follow the clock, but never go back with it."""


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


class Read:
    """A plan while it is carried out, and how it went."""

    def __init__(
        self,
        plan: ReadPlan,
        table: Table,
        time_parser: TimeParser,
        columns: Mapping[str, str],
        scratch: Path | None,
        trust_order: bool = True,
    ) -> None:
        """`columns` gives, for each name that the pages are to have, the name to ask the table for."""
        self.plan = plan if time_parser.time.columns else replace(plan, low=BEGINNING, high=END)
        self.high = self.plan.high
        """The local times from here on are done."""
        self.lane = plan.lane
        """Where the last page was sent, and so where the next needs room."""
        self.overtaken: set[int] = set()
        """The local times that other reads have written since it began. Its own copy of their rows may be stale."""
        self.has_stale_ids = False
        """A name has moved since it began, so the rows that it has fetched may not fit the names."""
        self.newest: tuple[int, int] | None = None
        """The local time and instant of its newest row that is not in the future."""
        self.fetched = self.readable = self.rows = 0
        """Counts of rows: as the table gave them, with a readable timestamp, and wanted."""
        self.skipped = 0
        """The rows that a digest has stood for. They count as readable and as wanted, but not as fetched."""
        self.with_hashes = False
        """Whether the pages are to have a `ROW_HASH`."""
        self.aside = SetAside()
        self.table = table
        self.asked = list(dict.fromkeys(columns.values()))
        self._low = self.plan.low
        self._time_parser = time_parser
        self._columns = columns
        self._scratch = scratch
        self._ordered = table.ordered and trust_order
        self._exclusive = self._stopped = False
        self._unread: Generator[Chunk, None, None]
        self._ahead: deque[Chunk] = deque()
        self._gaps: deque[Gap] = deque()

    def run(
        self,
        handle: Callable[[Page], None],
        on_gap: Callable[[Gap], None] = lambda _: None,
        entries: EntryReader | None = None,
        after_first_fetch: Steps[object] | None = None,
        down_to: int = BEGINNING,
    ) -> Steps[None]:
        """Each gap is told of before the page that lacks its rows. Pages are cut so as to span few `entries`.

        With `down_to` it reads only that far, and may be run again for the rest.
        """
        self._low = max(down_to, self.plan.low)
        self._ahead.clear()
        is_dated = bool(self._time_parser.time.columns)
        with closing(self._pages(self._ordered) if is_dated else self._whole_table()) as pages:
            for whole in pages:
                while self._gaps:
                    on_gap(self._gaps.popleft())
                if whole and after_first_fetch and not self._exclusive:
                    yield from after_first_fetch
                    after_first_fetch = None
                for page in _in_pieces(whole, entries if is_dated else None):
                    if page and not self._stopped:
                        self._handle(handle, page)
                    if self._stopped or self.high <= self._low:
                        return
                    yield Step(self.lane, self._exclusive)

    def stop(self) -> None:
        """For a handler that has all that it needs."""
        self._stopped = True

    def _handle(self, handle: Callable[[Page], None], page: Page) -> None:
        if self.plan.fetches_ahead and page.low > self._low:
            # A connector is promised one thread, so it is the page that goes to another.
            handled = _PAGE_WORKER.submit(handle, page)
            try:
                self._fetch_ahead()
            finally:
                handled.result()
                self.high = page.low
        else:
            handle(page)
            self.high = page.low

    def _whole_table(self) -> Generator[Page | None, None, None]:
        """In one step, so that no other read can come between this one and its comparison."""
        with closing(self._pages(ordered=False)) as pages:
            for page in pages:
                if self.fetched > MAX_UNDATED_ROWS:
                    raise Fault(
                        f"It has no timestamp and more than {MAX_UNDATED_ROWS:,} rows, "
                        "which would all be read with each poll",
                        "Give it a timestampColumn, or select fewer rows with a query.",
                    )
                if page:
                    yield page

    def _pages(self, ordered: bool) -> Generator[Page | None, None, None]:
        """Pages that cover the plan without a gap. None is a good moment to do something else."""
        low, high = self._low, self.high
        columns = {**self._columns, ROW_HASH: ROW_HASH} if self.with_hashes else self._columns
        held = [self._time_parser.date(Rows(dict.fromkeys(columns, ())), self.aside)]
        left_over = added = text = 0
        page_cells = PAGE_CELLS * (_LARGER_FOR_DEVICES if self.table.shape.has_devices else 1)
        newest = BEGINNING
        chunks = self._chunks(columns, low, high)
        with closing(chunks), closing(ExternalSort(self._scratch)) as sort:
            if not ordered:
                for rows, _ in chunks:
                    sort.add(rows)
                    yield None
            for rows, bound, own_newest in _bounded(chunks) if ordered else _sorted_blocks(sort):
                if rows.count:
                    held.append(rows)
                    added += rows.cells
                    text += _text_cells(rows.columns.values())
                    newest = max(newest, own_newest)
                if newest >= high:
                    raise OutOfOrder
                complete_from = (bound // SECOND + 1) * SECOND
                if added + text >= max(page_cells, left_over) and newest >= complete_from > low:
                    rest, page = Page(low, high, self._in_order(Rows.join(held))).cut(complete_from)
                    held, left_over, added, text = [rest.rows], rest.rows.cells, 0, 0
                    high, newest = rest.high, rest.rows[LOCAL_TIME][-1] if rest.rows.count else BEGINNING
                    yield page
                    continue
                if newest < complete_from and left_over + added > MAX_ROWS_A_SECOND * len(rows.columns):
                    raise _too_many(newest)
                if ordered:
                    yield None
        yield Page(low, high, self._in_order(Rows.join(held)))

    def _in_order(self, rows: Rows) -> Rows:
        shape = self.table.shape
        return rows.by_time(rows.columns.get(shape.order_column, ()) if shape.messages and shape.order_column else ())

    def _chunks(self, columns: Mapping[str, str], low: int, high: int) -> Generator[tuple[Rows, Range], None, None]:
        """Each with its oldest and its newest local time."""
        asked = list(dict.fromkeys(columns.values()))
        with closing(self.table.read(span_of(low, high), asked)) as self._unread:
            while chunk := self._ahead.popleft() if self._ahead else self._fetch():
                given = dict(zip(asked, chunk.columns, strict=True))
                rows = Rows({name: given[own] for name, own in columns.items()})
                self.fetched += rows.count
                rows = self._time_parser.date(rows, self.aside)
                self.readable += rows.count
                oldest, newest = _ends(rows)
                if oldest < low or newest >= high:
                    rows = rows.take([index for index, time in enumerate(rows[LOCAL_TIME]) if low <= time < high])
                    oldest, newest = _ends(rows)
                yield rows, (oldest, newest)

    def _fetch(self) -> Chunk | None:
        chunk = next(self._unread, None)
        self._exclusive = chunk is not None and chunk.exclusive
        self._gaps += chunk.gaps if chunk else ()
        return chunk

    def _fetch_ahead(self) -> None:
        cells = sum(map(_cells, self._ahead))
        while cells < PAGE_CELLS and (chunk := self._fetch()):
            self._ahead.append(chunk)
            cells += _cells(chunk)


def _in_pieces(page: Page | None, entries: EntryReader | None) -> Iterator[Page | None]:
    """Few entries are then loaded at a time, even where a purge has left no rows."""
    while page and entries and (cut := whole_second(entries.reach(page.low, page.high, ENTRIES_A_PAGE))) > page.low:
        page, newer = page.cut(cut)
        yield newer
    yield page


def _cells(chunk: Chunk) -> int:
    return sum(map(len, chunk.columns)) + _text_cells(chunk.columns)


def _text_cells(columns: Iterable[Sequence[object]]) -> int:
    """An estimate, from a few values of each column."""
    cells = 0
    for column in columns:
        step = len(column) // _SAMPLES + 1
        cells += step * sum(len(value) // _CHARACTERS_A_CELL for value in column[::step] if isinstance(value, str))
    return cells


def _ends(rows: Rows) -> Range:
    return extremes(rows[LOCAL_TIME]) if rows.count else (END, BEGINNING)


def _bounded(chunks: Iterator[tuple[Rows, Range]]) -> Iterator[tuple[Rows, int, int]]:
    """Each with a local time that no later row should exceed, and its own newest."""
    bound = END
    for rows, (oldest, newest) in chunks:
        bound = min(bound, oldest)
        yield rows, bound, newest


def _sorted_blocks(sort: ExternalSort) -> Iterator[tuple[Rows, int, int]]:
    return ((rows, bound, _ends(rows)[1]) for rows, bound in sort.blocks())


def _too_many(local_time: int) -> Fault:
    return Fault(
        f"More than {MAX_ROWS_A_SECOND:,} rows have the timestamp {to_datetime(local_time):%F %T}",
        "Check timestampColumn, or leave those rows out with startFrom or a view.",
    )
