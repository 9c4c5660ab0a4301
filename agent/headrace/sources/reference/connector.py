"""The `reference` connector. Each value is a function of its second, so history and the stream always agree."""

import math
from collections.abc import Callable, Generator, Sequence

from headrace.base.clock import wall_clock
from headrace.batches.values import Value
from headrace.connector.contract import (
    Chunk,
    Connector,
    Context,
    Note,
    Point,
    Schedule,
    Shape,
    Span,
    Table,
    TimeColumns,
)
from headrace.sources.reference.settings import ReferenceSettings
from headrace.timestamps.units import SECOND

_CHUNK_SECONDS = 3600
_WORDS = ("idle", "starting", "running", "stopping")


def _wave(second: int, period: int) -> float:
    return math.sin(math.tau * (second % period) / period)


_SIGNALS: dict[str, tuple[Callable[[int], Value], str, str]] = {
    "sine/double": (lambda second: _wave(second, 60), "A sine from -1 to 1, once a minute", ""),
    "text/string": (lambda second: _WORDS[second // 15 % 4], "Another word every 15 s", ""),
    "onoff/bool": (lambda second: second // 10 % 2 == 0, "On for 10 s, then off for 10 s", ""),
    "counter/long": (lambda second: second, "The seconds since 1970", "s"),
    "temp/float": (lambda second: round(20 + 5 * _wave(second, 3600), 2), "From 15 to 25, once an hour", "°C"),
    "index/int": (lambda second: second % 100, "Counts from 0 to 99", ""),
}


class _Signals(Table):
    shape = Shape(
        name="",
        origin="fake",
        folder="fake",
        kind="timeseries",
        time=TimeColumns(("second",), "UnixSeconds"),
        points=tuple(Point(name, (name,), description=about, unit=unit) for name, (_, about, unit) in _SIGNALS.items()),
        schedule=Schedule(forgets=True),
    )
    columns = ("second", *_SIGNALS)
    ordered = selective = True

    def read(self, span: Span, columns: Sequence[str]) -> Generator[Chunk, None, None]:
        end = wall_clock() // SECOND + 1
        seconds = range(max(0, (span.low or 0) // SECOND), end if span.high is None else min(end, span.high // SECOND))
        for start in range(0, len(seconds), _CHUNK_SECONDS):
            some = list(seconds[::-1][start : start + _CHUNK_SECONDS])
            yield Chunk([list(map(_SIGNALS[name][0], some)) if name in _SIGNALS else some for name in columns])


class ReferenceConnector(Connector):
    api_version = 2

    def __init__(self, settings: ReferenceSettings, context: Context) -> None:
        pass

    def catalog(self) -> list[Table]:
        return [_Signals()]

    def check(self) -> list[Note]:
        return [Note("Its values are made up, and its paths begin with fake/ whatever the source is called.")]
