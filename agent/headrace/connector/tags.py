"""A ready-made table for sources whose data is a stream of (tag, instant, value, quality), as a historian's is."""

from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from copy import copy
from operator import itemgetter
from typing import NamedTuple

from headrace.batches.by_path import GOOD
from headrace.batches.values import Value
from headrace.connector.contract import (
    ENVELOPE,
    Chunk,
    Columns,
    Envelope,
    Gap,
    Label,
    Point,
    Quality,
    Schedule,
    Shape,
    Span,
    Table,
    TimeColumns,
)
from headrace.connector.windows import Windows

PREVIEW_ROWS = 3
"""How many rows of a table `check` shows, so `peek` need give no more."""
ORDER = "order"
_CHUNK_ROWS = 10_000


class Sample(NamedTuple):
    tag: str
    instant: int
    value: Value
    """A sample that comes by the stream and again as history must have the same type both times: 1 is not 1.0."""
    quality: int = GOOD
    """An OPC code from 0 to 255."""


Fetch = Callable[[Sequence[str], int, int], Generator[Sequence[Sample], None, None]]
"""Gives, page by page and in any order, these tags' samples from one instant up to another. Any beyond are dropped.

If it had to leave some tags out, it ends by raising `Incomplete`."""


class TagTable(Table):
    """The paths are `<alias>/<name>/<tag>`, or `<alias>/<tag>` with no name. No two tables may share a path.

    With `fetch`, another value for a tag and instant corrects the first. Without, it is a further reading.
    So it is with `messages`, for a source that reports changes. Emit `as_messages` then, and fetch them in order.
    Keep the table for as long as the connector lives, and replace its `labels` when the tags change.
    """

    columns: Sequence[str] = Sample._fields
    ordered = selective = True

    def __init__(
        self,
        name: str,
        labels: Mapping[str, Label],
        fetch: Fetch | None = None,
        *,
        pushed: bool = False,
        overlap: float = 0,
        messages: bool = False,
    ) -> None:
        self.shape = Shape(
            name=name,
            origin=name or "tags",
            kind="timeseries",
            time=TimeColumns(("instant",), "UnixMicroseconds"),
            points=(Point("", ("value",)),),
            series_columns=("tag",),
            key_columns=("tag",) if fetch else (),
            quality=Quality("quality"),
            schedule=Schedule(overlap=overlap, forgets=True),
            messages=messages,
            order_column=ORDER if messages and fetch else None,
        )
        self.columns = (*self.columns, ORDER) if self.shape.order_column else self.columns
        self.labels, self.pushed, self.has_history = labels, pushed, fetch is not None
        self._fetch = fetch
        self._windows = Windows(self._samples)

    def read(self, span: Span, columns: Sequence[str]) -> Generator[Chunk, None, None]:
        gaps: list[Gap] = []
        for window in self._windows.newest_first(span, gaps):
            window.sort(key=itemgetter(1), reverse=True)  # those of one instant keep their order
            for start in range(0, max(1, len(window)), _CHUNK_ROWS):
                some = window[start : start + _CHUNK_ROWS]
                by_name = {**as_columns(some), ORDER: range(start, start + len(some))}
                yield Chunk([by_name[name] for name in columns], gaps=tuple(gaps))
                gaps.clear()

    def only(self, series: Collection[str]) -> Table:
        table = copy(self)
        table.labels = {tag: self.labels[tag] for tag in series if tag in self.labels}
        table._windows = Windows(table._samples)
        return table

    def _samples(self, low: int, high: int) -> Generator[Sequence[Sample], None, None]:
        if self._fetch and self.labels:
            with closing(self._fetch(list(self.labels), low, high)) as pages:
                for page in pages:
                    yield [sample for sample in page if low <= sample.instant < high]


def as_columns(samples: Iterable[Sample]) -> Columns:
    """For `emit` and `peek`."""
    columns = list(zip(*samples, strict=True)) or [()] * len(Sample._fields)
    return dict(zip(Sample._fields, columns, strict=True))


def as_messages(samples: Sequence[Sample], envelopes: Sequence[Envelope]) -> Columns:
    """For a table with `messages`: each sample with the envelope that it came in."""
    return {**as_columns(samples), ORDER: range(len(samples)), ENVELOPE: envelopes}
