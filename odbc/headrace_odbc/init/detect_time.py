"""Finds the columns that date the rows of like tables, and settles their format.

Finds the timestamp formats that read a sample of values. Where several do, it keeps them all.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import NamedTuple

from headrace.errors import Fault
from headrace.timestamps.epochs import EMPTY, INFINITE, NAMED, ZERO
from headrace.timestamps.parse import TimestampFormat, join_date_and_time
from headrace.timestamps.units import DAY, to_datetime, to_micros
from headrace_odbc.client.schema import DATED, Column, Kind
from headrace_odbc.init.prompts import Dialogue, Request
from headrace_odbc.init.samples import Sample, has_word, words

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


_TIME_WORDS = "t|ts|dt|tm|utc|at|when|day|epoch|unix|ole|datum|fecha|tid|zeit|logged|raised|.*(time|date|stamp).*"
_DURATIONS = "(up|down|run|cycle|idle|lead)time|duration|elapsed|avg|min|max|std|total"
_SECONDARY = "modified|updated?|changed|inserted|imported|received|created|end|ended|stop|cleared|ack.*|off|last"
_TIME_OF_DAY = re.compile(r"(?:(?:1899-12-3[01]|1900-01-01)[ T])?\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?\s*(?:[AaPp][Mm])?")
_FIRST_COLUMNS = 16
_MOST_COLUMNS = 40


class Unalike(Fault):
    """Tables with the same columns spell their times differently."""


class Clock(NamedTuple):
    """A way of dating rows."""

    columns: tuple[Column, ...]
    formats: list[str]
    """Several, while there is doubt."""
    values: list[object]

    @property
    def label(self) -> str:
        return " + ".join(column.name for column in self.columns)

    def needs_zone(self, locale: str) -> bool:
        format = reader(self.formats[0], locale)
        if format.absolute or [column.kind for column in self.columns] == [Kind.INSTANT]:
            return False
        parsed = format.parse(self.values)
        return not parsed.offsets or len(parsed.offsets) + len(parsed.unreadable) < len(self.values)


def worth_sampling(columns: Sequence[Column], request: Request) -> list[Column]:
    """The likeliest timestamp first, then whatever tells of the table's layout."""
    named = [name.strip().casefold() for name in request.timestamp_columns]
    timely = [column for column in columns if column.kind in (*DATED, Kind.TIME) or _is_named_as_time(column)]
    # A column of another kind may be of any size.
    first = [
        column for column in columns[:_FIRST_COLUMNS] if column.kind is not Kind.OTHER and "BLOB" not in column.type
    ]
    chosen = [*(column for column in columns if column.name.casefold() in named), *timely, *first]
    return list(dict.fromkeys(chosen))[:_MOST_COLUMNS]


def _is_named_as_time(column: Column) -> bool:
    named = has_word(column.name, _TIME_WORDS) or re.search("DATE|TIME", column.type)
    return bool(named) and not has_word(column.name, _DURATIONS)


def find_clocks(columns: Sequence[Column], samples: Sequence[Sample], request: Request) -> list[Clock]:
    """Every way of dating the rows, the likeliest first."""
    by_name = {column.name.casefold(): column for column in columns}
    named = tuple(by_name[key] for name in request.timestamp_columns if (key := name.strip().casefold()) in by_name)
    if named and len(named) == len(request.timestamp_columns):
        if clock := _clock(named, samples, request):
            return [clock]
        example = next((f', such as "{value}"' for sample in samples for value in _values(named, sample)), "")
        raise Fault(f'no format reads the values of "{named[0].name}"{example}', "Check or give --timestamp-format.")
    times = [column for column in columns if _holds_time_of_day(column, samples)]
    clocks = []
    for column in columns:
        is_text = any(isinstance(value, str) and not _is_number(value) for value in _first(column, samples))
        is_likely = column.kind in DATED or is_text or _is_named_as_time(column)
        if is_likely and column not in times and (clock := _clock((column,), samples, request)):
            if times and _holds_days(clock, request.locale):
                time = max(times, key=lambda time: len(set(words(time.name)) & set(words(column.name))))
                clock = _clock((column, time), samples, request) or clock
            clocks.append(clock)
    return sorted(clocks, key=lambda clock: _rank(clock, request.locale))


def _rank(clock: Clock, locale: str) -> tuple[bool, ...]:
    name = clock.columns[0].name
    is_sure = has_word(name, "utc") or not clock.needs_zone(locale)
    return has_word(name, _SECONDARY), not clock.values, _holds_days(clock, locale), not is_sure


def _first(column: Column, samples: Sequence[Sample]) -> list[object]:
    return [value for sample in samples for value in sample.get(column.name, ()) if value not in (None, "")][:50]


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[\s+-]*\d*\.?\d*\s*", text))


def _holds_time_of_day(column: Column, samples: Sequence[Sample]) -> bool:
    values = _first(column, samples)
    matching = sum(bool(_TIME_OF_DAY.fullmatch(str(value).strip())) for value in values)
    return column.kind is Kind.TIME or 2 * matching > len(values)


def _holds_days(clock: Clock, locale: str) -> bool:
    if not clock.values:
        return [column.kind for column in clock.columns] == [Kind.DATE]
    return not any(local_time % DAY for local_time in reader(clock.formats[0], locale).parse(clock.values).local_times)


def _values(columns: Sequence[Column], sample: Sample) -> list[object]:
    cells = [sample.get(column.name, []) for column in columns]
    return filled(join_date_and_time(*cells) if len(cells) == 2 else cells[0])


def _clock(columns: tuple[Column, ...], samples: Sequence[Sample], request: Request) -> Clock | None:
    by_table = [values for sample in samples if (values := _values(columns, sample))]
    values = [value for own in by_table for value in own]
    if columns[0].kind in DATED:
        return Clock(columns, [ISO], values)
    if given := request.timestamp_format:
        if reads_most(given, request.locale, values) and (values or _is_named_as_time(columns[0])):
            return Clock(columns, [given], values)
        if request.timestamp_columns:
            return None
    if len(by_table) > 1:
        fits = [set(fitting_formats(own, request.locale)) for own in by_table]
        if any(fits) and not set.intersection(*fits):
            raise Unalike("the tables spell their times differently")
    formats = fitting_formats(values, request.locale)
    return Clock(columns, formats, values) if formats else None


def settle(clocks: Sequence[Clock], tables: str, request: Request, dialogue: Dialogue) -> Clock:
    """One clock with one format."""
    clock = clocks[0]
    if len(clocks) > 1:
        choices = {each.label: f"such as {each.values[0]}" if each.values else "empty so far" for each in clocks}
        label = dialogue.choose(f"Which column dates the rows of {tables}?", "--timestamp-column", choices, clock.label)
        clock = next(each for each in clocks if each.label == label)
    formats = [each for each in clock.formats if order_of(each) == request.date_order != ""] or clock.formats
    format = formats[0] if len(formats) == 1 else _ask_format(clock, formats, tables, request.locale, dialogue)
    return clock._replace(formats=[format if request.timestamp_format == format else as_padded(format, clock.values)])


def _ask_format(clock: Clock, formats: list[str], tables: str, locale: str, dialogue: Dialogue) -> str:
    readings = [reader(format, locale).parse(clock.values) for format in formats]
    row = max(range(len(clock.values)), key=lambda row: len({each.local_times[row] for each in readings} - {0}))
    moments = [None if row in each.unreadable else to_datetime(each.local_times[row]) for each in readings]
    meanings = [f"{moment.day} {moment:%B %Y}" if moment else "no date" for moment in moments]
    orders = [order_of(format) for format in formats]
    flag, names = (
        ("--date-order", orders) if len(set(orders) - {""}) == len(orders) else ("--timestamp-format", formats)
    )
    question = f'Which date is "{clock.values[row]}" in {clock.label} of {tables}?'
    return formats[names.index(dialogue.choose(question, flag, dict(zip(names, meanings, strict=True))))]
