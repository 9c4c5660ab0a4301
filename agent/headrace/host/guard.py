"""Notices a call to the connector that does not return, as when a driver waits for ever on a dead link."""

import time
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager

from headrace.connector.contract import (
    BrokenTable,
    Chunk,
    Columns,
    Connector,
    Emit,
    Label,
    Note,
    Probe,
    Route,
    Span,
    Statement,
    Table,
)
from headrace.errors import Fault, Unreachable


class Watchdog:
    def __init__(self, limit: float) -> None:
        self.limit = limit
        self._since: float | None = None

    @property
    def is_stuck(self) -> bool:
        since = self._since
        return since is not None and time.monotonic() - since > self.limit

    def pulse(self) -> None:
        """The call is long because it makes many requests, and one has just been answered."""
        if self._since is not None:
            self._since = time.monotonic()

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._since = time.monotonic()
        try:
            with _as_outage():
                yield
        finally:
            self._since = None


@contextmanager
def _as_outage() -> Iterator[None]:
    """The host takes any other OSError for trouble with its own disk."""
    try:
        yield
    except OSError as error:
        reason = f"The source cannot be reached: {error.strerror or error or type(error).__name__}"
        raise Unreachable(reason, "Check that it is running, and the network.") from None


class WatchedConnector(Connector):
    def __init__(self, connector: Connector, watchdog: Watchdog) -> None:
        self._connector = connector
        self._watchdog = watchdog

    def catalog(self) -> list[Table | BrokenTable]:
        with self._watchdog.watching():
            tables = self._connector.catalog()
        return [table if isinstance(table, BrokenTable) else _WatchedTable(table, self._watchdog) for table in tables]

    def stream(self, emit: Emit) -> None:
        with _as_outage():
            self._connector.stream(emit)

    def routes(self) -> list[Route]:
        def watched(route: Route) -> Route:
            opening = self._watchdog.watching()(route.open)
            return route._replace(open=lambda arguments: _WatchedTable(opening(arguments), self._watchdog))

        with self._watchdog.watching():
            return list(map(watched, self._connector.routes()))

    def suggest(self, what: str, within: str) -> Mapping[str, str]:
        with self._watchdog.watching():
            return self._connector.suggest(what, within)

    def check(self) -> list[Note]:
        with self._watchdog.watching():
            return self._connector.check()

    def statements(self) -> list[Statement]:
        with self._watchdog.watching():
            return self._connector.statements()

    def close(self) -> None:
        with self._watchdog.watching():
            self._connector.close()


class _WatchedTable(Table):
    def __init__(self, table: Table, watchdog: Watchdog) -> None:
        self._table = table
        self._watchdog = watchdog
        self._watching = watchdog.watching
        self.shape = table.shape
        self.pushed = table.pushed
        self.has_history = table.has_history
        self.columns = table.columns
        self.ordered = table.ordered
        self.selective = table.selective
        # A context manager made by `contextmanager` is also a decorator.
        self.lookup = table.lookup and watchdog.watching()(table.lookup)
        self.changes = table.changes and watchdog.watching()(table.changes)

    @property
    def labels(self) -> Mapping[str, Label]:  # type: ignore[override]
        return self._table.labels

    @property
    def troubles(self) -> Sequence[Note | Fault]:  # type: ignore[override]
        return self._table.troubles

    def peek(self) -> Columns | None:
        with self._watching():
            return self._table.peek()

    def read(self, span: Span, columns: Sequence[str]) -> Generator[Chunk, None, None]:
        with self._watching():
            chunks = self._table.read(span, columns)
        try:
            while True:
                with self._watching():
                    chunk = next(chunks, None)
                if chunk is None:
                    return
                yield chunk
        finally:
            with self._watching():
                chunks.close()

    def probe(self, low: int | None, split: int | None) -> Probe:
        with self._watching():
            return self._table.probe(low, split)

    def only(self, series: Collection[str]) -> Table:
        with self._watching():
            return _WatchedTable(self._table.only(series), self._watchdog)

    def estimate_rows(self) -> int | None:
        with self._watching():
            return self._table.estimate_rows()

    def notes(self) -> list[Note]:
        with self._watching():
            return self._table.notes()

    def statements(self, columns: Sequence[str]) -> list[Statement]:
        with self._watching():
            return self._table.statements(columns)
