"""Reads a span newest first from a source that only answers "from this time to that"."""

from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing
from typing import Generic, TypeVar

from headrace.base.clock import wall_clock
from headrace.connector.contract import Gap, Span
from headrace.errors import Fault
from headrace.timestamps.units import DAY, HOUR, SECOND, iso

Row = TypeVar("Row")
GOOD_ROWS, MOST_ROWS, MOST_ROWS_A_SECOND = 40_000, 160_000, 1_000_000
_AHEAD = DAY
"""How far into the future an open span reaches. It also covers a table's clock being ahead of UTC."""


class TooMany(Exception):
    """A `fetch` raises it when the source will not give all of a range, so that it is asked for shorter ones."""


class Incomplete(Fault):
    """A `fetch` raises it after its last page, when it has given the whole range for all series but these."""

    def __init__(self, series: Collection[str]) -> None:
        super().__init__(f"The history of {min(series)} cannot be read", "See the source's log.")
        self.series = series


class Windows(Generic[Row]):
    """`fetch(low, high)` is a generator of pages that together hold exactly the rows with local times in [low, high).

    Keep one for as long as the connector lives: it learns how long a window should be.
    """

    def __init__(self, fetch: Callable[[int, int], Generator[Sequence[Row], None, None]], cells_a_row: int = 4) -> None:
        self._fetch = fetch
        self._scale = min(1.0, 4 / cells_a_row)
        self._first_length = HOUR

    def newest_first(self, span: Span, gaps: list[Gap] | None = None) -> Iterator[list[Row]]:
        """Each window's rows, in any order. An empty list follows each page, for others to take a turn.

        What a window lacks is added to `gaps` before it is given. Without that list, `Incomplete` ends the read.
        """
        now = wall_clock() // SECOND * SECOND
        low, high = max(span.low or 0, 0), now + _AHEAD if span.high is None else span.high
        length, growth, is_first = self._first_length, 16, True
        edge = min(high, now)  # the future holds next to nothing, so it does not count towards a length
        while high > low:
            start = max(low, edge - length)
            most = MOST_ROWS if high - start > SECOND else MOST_ROWS_A_SECOND
            rows = yield from self._window(start, high, most, gaps)
            if rows is None:
                edge, length = _shorter(start, edge, high)
                growth = 2
                continue
            yield rows
            if start > low or len(rows) > GOOD_ROWS * self._scale:
                fitting = (edge - start) * GOOD_ROWS * self._scale / max(1, len(rows))
                length = max(SECOND, int(min(fitting, length * growth)) // SECOND * SECOND)
            if is_first:
                self._first_length, is_first = min(length, HOUR), False
            high = edge = start
            growth = growth if rows else min(16, growth * 2)

    def _window(
        self, low: int, high: int, most: int, gaps: list[Gap] | None
    ) -> Generator[list[Row], None, list[Row] | None]:
        rows: list[Row] = []
        try:
            with closing(self._fetch(low, high)) as pages:
                for page in pages:
                    rows += page
                    if len(rows) > most * self._scale:
                        return None
                    yield []
        except TooMany:
            return None
        except Incomplete as incomplete:
            if gaps is None:
                raise
            gaps.append(Gap(incomplete.series, low, high))
        return rows


def _shorter(start: int, edge: int, high: int) -> tuple[int, int]:
    """The edge and the length to try after a window has held too much."""
    if high - start <= SECOND:
        reason = f"The source has more rows in the second from {iso(start)} than it gives or Headrace takes"
        raise Fault(reason, "Raise the source's limit on a reply, or read fewer tags with this source.")
    if edge - start <= SECOND:  # the rows are in the future after all
        edge = high
    return edge, max(SECOND, (edge - start) // 8 // SECOND * SECOND)
