"""Finds the rows that were inserted after a newer one. A ring buffer, or a purge by id, drops those later too."""

from collections.abc import Sequence
from typing import Any

from headrace.connector.rows import LOCAL_TIME, Rows
from headrace.ledger.diff import SERIES_ID


class InsertionOrder:
    """Takes the pages of one read in turn."""

    def __init__(self, column: str | None) -> None:
        self._column = column
        self._earliest: dict[int, tuple[Any, int]] = {}
        """By series, the order and local time of the row that was inserted first."""

    def out_of_turn(self, rows: Rows) -> Sequence[int]:
        """The indexes of such rows."""
        found, earliest = [], self._earliest
        if self._column:
            facts = zip(range(rows.count), rows[SERIES_ID], rows[self._column], rows[LOCAL_TIME], strict=True)
            for row, series, order, local_time in reversed(list(facts)):
                first, its_time = earliest.get(series, (None, 0))
                if type(order) is not type(first) or (order is not None and order < first):
                    earliest[series] = (first, its_time) if order is None else (order, local_time)
                elif order is not None and order > first and local_time < its_time:
                    found.append(row)
        return found
