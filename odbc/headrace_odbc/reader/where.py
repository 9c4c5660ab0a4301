"""Turns a span of local times into conditions on the timestamp column."""

import math
import re
from abc import ABC, abstractmethod
from fractions import Fraction
from typing import NamedTuple

from headrace.base.clock import wall_clock
from headrace.connector.contract import Span
from headrace.timestamps.epochs import OLE_DATE
from headrace.timestamps.parse import TimestampFormat
from headrace.timestamps.results import END_OF_TIME, FIRST_TIME
from headrace.timestamps.text_ranges import narrow, sorts_by_time
from headrace.timestamps.units import DAY, SECOND, to_datetime
from headrace_odbc.client.schema import DATED, NUMERIC, Column, Kind
from headrace_odbc.client.sql_text import ALWAYS, Sql, all_of, any_of, sql
from headrace_odbc.dialects.base import Dialect

_LOOKS_NUMERIC = re.compile(r"\s*[0-9]*\.?[0-9]*\s*")
_TEXTUAL = (Kind.TEXT, Kind.ANY, Kind.NUMBER_OR_TEXT)
_SOME_NOON = 20_000 * DAY + DAY // 2


class Range(NamedTuple):
    """A stretch of the column's order. Paging replaces its bounds, since SQLite seeks by only one of two."""

    lower: Sql
    upper: Sql
    sieve: Sql = ALWAYS
    """Which rows of the stretch are wanted."""
    sparse: bool = False
    """Whether those may be few."""

    @property
    def where(self) -> Sql:
        return all_of(self.lower, self.upper, self.sieve)


class Selection(NamedTuple):
    where: Sql
    ranges: list[Range]
    """With `rest`, the same rows as `where`, each once."""
    rest: Sql | None = None
    narrow: bool = True
    """Whether an index on the column spares the database most of the table."""

    def among(self, sieve: Sql) -> "Selection":
        """Those of its rows that also meet a condition."""
        if sieve == ALWAYS:
            return self
        ranges = [each._replace(sieve=all_of(each.sieve, sieve), sparse=True) for each in self.ranges]
        return Selection(all_of(self.where, sieve), ranges, self.rest and all_of(self.rest, sieve), self.narrow)


class TimeFilter:
    """Selects every row. Subclasses know better for the columns that they are made for."""

    exact = False
    """Whether it selects just the rows of a span. The column's order is then time order."""
    sorted = False
    """Whether the greatest value that it selects is the newest."""
    indexable = False

    def __init__(self, dialect: Dialect, column: Column) -> None:
        self.dialect, self.column = dialect, column
        self.ref = dialect.ref(column)

    def select(self, span: Span) -> Selection:
        """With no `low`, this takes in the unreadable local times, which may sort anywhere."""
        return self.everything() if span.low is None else self.readable(span.low, span.high)

    def readable(self, low: int | None, high: int | None) -> Selection:
        """At least the rows with a readable local time in the span."""
        return self.everything()

    def everything(self, sieve: Sql = ALWAYS) -> Selection:
        pageable, others = self.dialect.pageable(self.column)
        return Selection(sieve, [Range(ALWAYS, pageable, sieve, sieve != ALWAYS)], all_of(others, sieve), narrow=False)

    def _between(self, start: object, end: object) -> Range:
        lower = ALWAYS if start is None else self.dialect.compare(self.column, ">=", start)
        upper = self.dialect.pageable(self.column)[0] if end is None else self.dialect.compare(self.column, "<", end)
        return Range(lower, upper)


class _Exact(TimeFilter, ABC):
    """For columns whose unreadable values sort before or after all the others."""

    exact = sorted = indexable = True

    def select(self, span: Span) -> Selection:
        if span.low is not None:
            return self.readable(span.low, span.high)
        first, end = self._raw(FIRST_TIME), self._end(END_OF_TIME)
        high = end if span.high is None else self._end(span.high)
        outside = [self.dialect.compare(self.column, "<", first)]
        outside += [] if end is None else [self.dialect.compare(self.column, ">=", end)]
        rest = any_of(Sql(f"{self.ref} IS NULL"), *outside)
        ranges = [self._between(first, high)]
        if high == end:
            return Selection(ALWAYS, ranges, rest, narrow=False)
        if (real := self.dialect.real_date(self.column)) is not None:
            ranges.append(self._between(high, end)._replace(sieve=Sql(f"NOT {real}"), sparse=True))
        return Selection(any_of(*(each.where for each in ranges), rest), ranges, rest, narrow=False)

    def readable(self, low: int | None, high: int | None) -> Selection:
        start = self._raw(FIRST_TIME if low is None else low)
        found = self._between(start, self._end(END_OF_TIME if high is None else high))
        if (real := self.dialect.real_date(self.column)) is not None:
            found = found._replace(sieve=Sql(real))
        return Selection(found.where, [found])

    @abstractmethod
    def _raw(self, local_time: int) -> object:
        """The least value that reads as this local time or later."""

    def _end(self, local_time: int) -> object:
        """As `_raw`, or None where every value that the column can hold is less."""
        return self._raw(local_time)


class _Typed(_Exact):
    def _raw(self, local_time: int) -> str:
        local_time = min(max(local_time, self.dialect.extent(self.column)[0]), END_OF_TIME)
        if self.column.kind is Kind.DATE:
            return to_datetime(local_time + -local_time % DAY).date().isoformat()
        return to_datetime(local_time).isoformat(" ")

    def _end(self, local_time: int) -> str | None:
        end = self.dialect.extent(self.column)[1]
        return None if end is not None and local_time >= end else self._raw(local_time)


class _Counted(_Exact):
    """A numeric format in a column of numbers."""

    def __init__(self, dialect: Dialect, column: Column, format: TimestampFormat) -> None:
        super().__init__(dialect, column)
        self._format = format

    def select(self, span: Span) -> Selection:
        # Zero is no time at all, so it is wanted even where it sorts after the span.
        assert self._format.epoch
        early = span.low is None and span.high is not None and span.high < self._format.epoch.origin + DAY
        selection = super().select(span)
        if not early or selection.rest is None:
            return selection
        zero = self.dialect.compare(self.column, "=", 0)
        ranges = [each._replace(sieve=self.dialect.compare(self.column, "<>", 0)) for each in selection.ranges]
        return Selection(any_of(selection.where, zero), ranges, any_of(selection.rest, zero), narrow=False)

    def _raw(self, local_time: int) -> int | float:
        epoch = self._format.epoch
        assert epoch
        local_time = min(max(local_time, FIRST_TIME), END_OF_TIME)
        if epoch is OLE_DATE and local_time < epoch.origin + DAY:
            return (local_time - epoch.origin) // DAY
        first = narrow(self._format, local_time, None, 0).ranges[0][0]
        assert isinstance(first, int | float)
        if self.column.kind is Kind.INTEGER:
            return math.ceil(first)
        if epoch is OLE_DATE or self.column.kind is Kind.DECIMAL or epoch.unit < 1 or local_time >= END_OF_TIME:
            return first
        # A float is read to the nearest microsecond.
        least = first - Fraction(1, 2) / epoch.unit
        return float(least) if float(least) >= least else math.nextafter(float(least), math.inf)


class _CountedText(TimeFilter):
    """A numeric format in a column of text, which does not sort as numbers do."""

    def __init__(self, dialect: Dialect, column: Column, format: TimestampFormat) -> None:
        super().__init__(dialect, column)
        self._format = format

    def readable(self, low: int | None, high: int | None) -> Selection:
        number = self.dialect.as_number(self.ref)
        if number is None:
            return self.everything()
        # A second more on each side covers what is lost in a float.
        ranges = narrow(self._format, low and low - SECOND, high and high + SECOND, 0).ranges or [(None, None)]
        # As floats, since Oracle's driver binds no integer past 32 bits.
        bounds = zip((">=", "<"), (at and float(at) for at in ranges[0]), strict=True)
        return self.everything(all_of(*(Sql(f"{number} {sign} ?", (at,)) for sign, at in bounds if at is not None)))


class _Spelled(TimeFilter):
    """Text, or digits such as 20260105103000 in a column of numbers."""

    indexable = True

    def __init__(self, dialect: Dialect, column: Column, format: TimestampFormat, as_digits: bool) -> None:
        super().__init__(dialect, column)
        self._format, self._as_digits = format, as_digits
        self.sorted = sorts_by_time(format)
        self.indexable = bool(_sample_bounds(format))

    def readable(self, low: int | None, high: int | None) -> Selection:
        if high is None and self.sorted:
            high = END_OF_TIME  # words sort after every date
        found = narrow(self._format, low, high, wall_clock())
        if found.contains:
            return self.everything(any_of(*(Sql(f"{self.ref} LIKE ?", (f"%{part}%",)) for part in found.contains)))
        if not found.ranges:
            return self.everything()
        pieces = [self._between(*(int(at) if self._as_digits and at else at for at in pair)) for pair in found.ranges]
        wheres = [piece.where for piece in pieces]
        # Whether two pieces overlap is up to the column's collation.
        later = [piece._replace(sieve=sql("NOT (", any_of(*wheres[:n]), ")")) for n, piece in enumerate(pieces) if n]
        return Selection(any_of(*wheres), [pieces[0], *later])


class ByDay(TimeFilter):
    """For a date column that is followed by a time column."""

    def __init__(self, days: TimeFilter, absolute: bool) -> None:
        super().__init__(days.dialect, days.column)
        self._days, self.indexable = days, days.indexable
        # A time of 24:00 belongs to the day before, and a day that is an instant starts at any hour.
        self._reach = DAY + 1 if absolute else 1

    def readable(self, low: int | None, high: int | None) -> Selection:
        first = None if low is None else (low - self._reach) // DAY * DAY
        return self._days.readable(first, None if high is None else high + -high % DAY)


def time_filter(dialect: Dialect, column: Column, format: TimestampFormat) -> TimeFilter:
    if column.kind in DATED:
        return _Typed(dialect, column)
    if format.numeric and column.kind in NUMERIC:
        return _Counted(dialect, column, format)
    if format.numeric:
        return _CountedText(dialect, column, format) if column.kind in _TEXTUAL else TimeFilter(dialect, column)
    # SQLite compares a bound that looks like a number as one, unless the column is declared as text.
    if column.kind is Kind.TEXT or (
        column.kind in _TEXTUAL and not any(map(_LOOKS_NUMERIC.fullmatch, _sample_bounds(format)))
    ):
        return _Spelled(dialect, column, format, as_digits=False)
    digits = sorts_by_time(format) and all(token.numeric and token.letter != "f" for token in format.tokens)
    return (
        _Spelled(dialect, column, format, as_digits=True)
        if digits and column.kind in NUMERIC
        else TimeFilter(dialect, column)
    )


def _sample_bounds(format: TimestampFormat) -> list[str]:
    return [str(at) for pair in narrow(format, _SOME_NOON, _SOME_NOON + SECOND, 0).ranges for at in pair]
