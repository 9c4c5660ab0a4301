"""Finds the timestamp formats that read a sample of values. Where several do, it keeps them all."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import cache

from headrace.timestamps.epochs import NAMED
from headrace.timestamps.parse import TimestampFormat
from headrace.timestamps.results import EMPTY, INFINITE, ZERO
from headrace.timestamps.units import to_micros

ISO = "ISO 8601"
ORDERS = ("day-first", "month-first", "year-first")
_NUMERIC_DATES = ("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d")
_DATES = (
    *(date.replace("/", mark) for date in _NUMERIC_DATES for mark in "/.-"),
    *("%d-%b-%Y", "%d %b %Y", "%d. %b %Y", "%d/%b/%Y", "%b %d %Y", "%b %d, %Y", "%d-%b-%y", "%y-%b-%d"),
)
_CLOCKS = (" %H:%M:%S", " %I:%M:%S %p", ", %H:%M:%S", ", %I:%M:%S %p", " %H.%M.%S", " %I.%M.%S %p", "T%H:%M:%S")
_FORMATS = (
    ISO,
    *(epoch.name for epoch in NAMED),
    *("%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d%H", "%Y%m%d", "%Y%m%d %H%M%S", "%Y%m%dT%H%M%S", "%Y%m%d_%H%M%S"),
    *("%Y%m%d %H:%M:%S", "%a %b %d %H:%M:%S %Y", "%a, %d %b %Y %H:%M:%S"),
    *(date + clock for date in _DATES for clock in _CLOCKS),
)
# Between these, no two units of an epoch can be taken for each other.
_EARLIEST, _LATEST = to_micros(datetime(1990, 1, 1)), to_micros(datetime(2100, 1, 1))
_TRIED_FIRST = 8
_READ_SHARE = 0.6
_PROOF = 3
_UNPADDED = re.compile(r"\s*\d{4}(?:[-/.]\d\D|[-/.]\d\d[-/.]\d(?!\d)|\S{6}[ T]\d:)")


@cache
def reader(format: str, locale: str) -> TimestampFormat:
    return TimestampFormat(format, locale or None)


def filled(values: Sequence[object]) -> list[object]:
    """The distinct values, without those that stand for "no time"."""
    distinct = list(dict.fromkeys(values))
    causes = reader("UnixSeconds", "").parse(distinct).unreadable
    return [value for row, value in enumerate(distinct) if causes.get(row) not in (EMPTY, ZERO, INFINITE)]


def reads_most(format: str, locale: str, values: Sequence[object]) -> bool:
    return len(values) - len(reader(format, locale).parse(values).unreadable) >= _READ_SHARE * len(values)


def fitting_formats(values: Sequence[object], locale: str) -> list[str]:
    """The formats that `values`, as `filled` gives them, leave possible; the one that reads most comes first."""
    few = values[:: max(1, len(values) // _TRIED_FIRST)]
    if not any(re.search(r"\d\d", str(value)) for value in few):
        return []
    if len(_local_times(ISO, locale, values)) == len(values):
        return [ISO]
    tried = {format for format in _FORMATS if _local_times(format, locale, few)}
    unordered = {_without_order(format) for format in tried if order_of(format)}
    rivals = (format for format in _FORMATS if format in tried or _without_order(format) in unordered)
    read = {format: _local_times(format, locale, values) for format in rivals}
    ranked = sorted(read, key=lambda format: -len(read[format]))
    if not ranked or len(read[ranked[0]]) < _READ_SHARE * len(values):
        return []
    kept, best = ranked[:1], read[ranked[0]]
    for format in ranked[1:]:
        own = read[format]
        alike = (other for other in kept if order_of(other) == order_of(format))
        if any(
            all(read[other].get(row, local_time) == local_time for row, local_time in own.items()) for other in alike
        ):
            continue  # it reads no value differently
        # One odd row proves nothing, and neither does any number while other rows speak against them.
        against = len(best.keys() - own.keys())
        if own.keys() - best.keys() or (against < _PROOF and against < len(own)):
            kept.append(format)
    return kept


def _local_times(format: str, locale: str, values: Sequence[object]) -> dict[int, int]:
    parsed = reader(format, locale).parse(values)
    earliest = 0 if format == ISO else _EARLIEST
    return {
        row: local_time
        for row, local_time in enumerate(parsed.local_times)
        if row not in parsed.unreadable and earliest <= local_time < _LATEST
    }


def _without_order(format: str) -> str:
    return re.sub("%[dmy]", "", format)


def order_of(format: str) -> str:
    return {"%d": ORDERS[0], "%m": ORDERS[1], "%y": ORDERS[2]}.get(format[:2], "")


def as_padded(format: str, values: Sequence[object]) -> str:
    """Year-first text is filtered by its sort order, unless its format says that numbers lack their zeros."""
    if format.startswith((ISO, "%Y/", "%Y.", "%Y-")) and any(_UNPADDED.match(str(value)) for value in values):
        return re.sub("%([mdH])", r"%-\1", "%Y-%m-%d %H:%M:%S" if format == ISO else format)
    return format
