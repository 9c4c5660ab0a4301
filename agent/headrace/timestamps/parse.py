"""Turns a column of timestamp values, typed, text or numeric, into local times.

Makes one timestamp value from a date column and a time column.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import cast

from headrace.timestamps.epochs import (
    EMPTY,
    END_OF_TIME,
    EPOCHS,
    INFINITE,
    NEEDS_NUMERIC_FORMAT,
    OLE_DATE,
    OUT_OF_RANGE,
    ZERO,
    Reading,
)
from headrace.timestamps.locales import vocabulary
from headrace.timestamps.strptime import OFFSET, TextPattern, read_naive_column, read_offset, time_of_day, tokenize
from headrace.timestamps.units import DAY, MICROSECOND, to_micros

_MIDNIGHT = re.compile(r"[T\s](?:0?0:00(?::00(?:\.0+)?)?|12:00(?::00)?\s?AM)$", re.IGNORECASE)
_DUMMY_DAY = re.compile(r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}[T\s]+(?=[0-9]{1,2}:)")
_CLOCK = re.compile(rf"([0-9]{{1,2}}):([0-9]{{2}})(?::([0-9]{{2}})(?:[.,]([0-9]+))?)?\s*+([ap]m)?\s*+({OFFSET})?")
_PERIODS = {"am": 0, "pm": 12}


class Joined(str):
    """A date that the format has yet to read, with a time already known. As text, it shows both."""

    day: date | str
    clock: int
    offset: int | None


def join_date_and_time(dates: Sequence[object], times: Sequence[object]) -> list[object]:
    """Values for `TimestampFormat.parse`. Either column may be typed or text; a NULL in either gives NULL."""
    return [_join(day, clock) for day, clock in zip(dates, times, strict=True)]


def _join(day_value: object, time_value: object) -> object:
    day = day_value if isinstance(day_value, date) else _MIDNIGHT.sub("", _text(day_value)).rstrip()
    time_text = _time_text(time_value)
    if not day or not time_text:
        return None
    if isinstance(day, datetime):
        day = day.date()
    known = _read_clock(time_text)
    if known is None:
        return f"{day} {time_text}"
    clock, offset = known
    if isinstance(day, date) and clock < DAY:
        zone = None if offset is None else timezone(MICROSECOND * offset)
        return datetime(day.year, day.month, day.day, tzinfo=zone) + MICROSECOND * clock
    joined = Joined(f"{day} {time_text}")
    joined.day, joined.clock, joined.offset = day, clock, offset
    return joined


def _text(value: object) -> str:
    if value is None:
        return ""
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def _time_text(value: object) -> str:
    if isinstance(value, datetime):
        value = value.timetz()
    if isinstance(value, time):
        return value.isoformat()
    if value == timedelta(days=1):
        return "24:00:00"
    text = _text(value)
    dummy_day = _DUMMY_DAY.match(text)
    return text[dummy_day.end() :] if dummy_day else text


def _read_clock(text: str) -> tuple[int, int | None] | None:
    """The time of day and any offset, where the text means the same in every format."""
    match = _CLOCK.fullmatch(text.lower())
    if match is None:
        return None
    clock = time_of_day(match[1], match[2], match[3], match[4], _PERIODS.get(match[5]))
    offset = read_offset(match[6]) if match[6] else None
    return None if clock is None or (match[6] and offset is None) else (clock, offset)


__all__ = ["Parsed", "TimestampFormat", "join_date_and_time"]

_NUMBER = re.compile(r"[+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,60})?|\.[0-9]{1,60})(?:[eE][+-]?[0-9]{1,3})?")
_INFINITY = re.compile(r"[+-]?inf(?:inity)?", re.IGNORECASE)
_ISO_NAMES = ("", "iso", "iso8601", "iso 8601", "iso-8601")
_MAX_COMPACT = 10**30
_ISO = TextPattern(tokenize("%F"), vocabulary(None))


@dataclass(slots=True)
class Parsed:
    """A column's local times, 0 where unreadable. The two dicts are keyed by row index."""

    local_times: list[int]
    offsets: dict[int, int] = field(default_factory=dict)
    unreadable: dict[int, str] = field(default_factory=dict)


class TimestampFormat:
    """A strftime format, a named numeric format, or None for ISO 8601.

    The local times of an `absolute` format are instants, so no zone applies to them.
    """

    def __init__(self, format: str | None, locale: str | None = None) -> None:
        text = (format or "").strip()
        self.iso = text.lower() in _ISO_NAMES
        self.epoch = EPOCHS.get(text if "%" in text else text.lower())
        self.numeric = self.epoch is not None
        self.absolute = self.numeric and self.epoch is not OLE_DATE
        self.tokens = tokenize("%F %T" if self.iso or self.numeric else text)
        self._pattern = TextPattern(self.tokens, vocabulary(locale))
        self._mismatch = f"does not match the format {'ISO 8601' if self.iso else text}"
        # An integer column can hold 20260105100000, as no leading zero is lost.
        self._compact = self.tokens[0].letter == "Y" and all(token.numeric for token in self.tokens)

    def parse(self, values: Sequence[object]) -> Parsed:
        """Read a column. A value that cannot be read gets a cause and affects no other."""
        kinds = set(map(type, values))
        if len(kinds) == 1 and (whole := self._parse_uniform(kinds.pop(), values)):
            return whole
        parsed = Parsed([0] * len(values))
        local_times = parsed.local_times
        for row, reading in enumerate(map(self._read, values)):
            if isinstance(reading, str):
                parsed.unreadable[row] = reading
                continue
            local_times[row], offset = reading
            if offset is None:
                continue
            if self.absolute:
                local_times[row] -= offset
            else:
                parsed.offsets[row] = offset
        return parsed

    def _parse_uniform(self, kind: type, values: Sequence[object]) -> Parsed | None:
        """The whole column at once, if it is of a common kind and holds nothing odd."""
        local_times = None
        if kind is str and not self.epoch:
            column = self._pattern.read_iso_column(list(map(str.strip, cast("Sequence[str]", values))))
            return Parsed(*column) if column else None
        if kind is int and self.epoch:
            local_times = self.epoch.read_integers(cast("Sequence[int]", values))
        elif kind is datetime:
            moments = cast("Sequence[datetime]", values)
            local_times = None if any(moment.tzinfo for moment in moments) else read_naive_column(moments)
        return Parsed(local_times) if local_times else None

    def _read(self, value: object) -> Reading:
        if type(value) is str:
            text = value.strip()
            return (None if self.epoch else self._pattern.read(text)) or self._read_other_text(text)
        if value is None:
            return EMPTY
        if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            return self._read_number(value)
        if isinstance(value, date):
            return _read_typed(value)
        if isinstance(value, Joined):
            return self._read_joined(value)
        if isinstance(value, bytes | bytearray):
            return self._read(value.decode(errors="replace"))
        return self._mismatch

    def _read_number(self, number: int | float | Decimal) -> Reading:
        if self.epoch:
            return self.epoch.read(number)
        exact = Decimal(number)
        if not exact.is_finite():
            return INFINITE if exact.is_infinite() else EMPTY
        if self._compact and 0 <= exact < _MAX_COMPACT and exact == int(exact):
            return (self._pattern.read(str(int(exact))) or self._mismatch) if exact else ZERO
        return NEEDS_NUMERIC_FORMAT

    def _read_other_text(self, text: str) -> Reading:
        if _NUMBER.fullmatch(text):
            if self.epoch:
                return self.epoch.read(Decimal(text))
            return self._mismatch if all(token.numeric for token in self.tokens) else NEEDS_NUMERIC_FORMAT
        # Some writers pad CHAR columns with NULs, and files pass their BOM on to the first value.
        if (bare := text.strip("\0\ufeff ")) != text:
            return self._read(bare) if bare == bare.strip() else self._mismatch
        if not text:
            return EMPTY
        if _INFINITY.fullmatch(text):
            return INFINITE
        return ZERO if text.startswith("0000-00-00") else self._mismatch

    def _read_joined(self, value: Joined) -> Reading:
        whole = None if self.epoch or isinstance(value.day, date) else self._pattern.read(value)
        if whole is not None:
            return whole
        day = self._read(value.day)
        if day == self._mismatch:  # Drivers hand a typed date over as ISO text, whatever the format says.
            day = _ISO.read(str(value.day)) or day
        if isinstance(day, str):
            return day
        if day[0] % DAY:
            return self._mismatch
        local_time = day[0] + value.clock
        return (local_time, value.offset) if local_time < END_OF_TIME else OUT_OF_RANGE


def _read_typed(value: date) -> Reading:
    if value.year in (1, 9999):
        return ZERO if value.year == 1 else INFINITE
    if not isinstance(value, datetime):
        return to_micros(datetime(value.year, value.month, value.day)), None
    offset = value.utcoffset()
    if offset is None:
        return to_micros(value), None
    return to_micros(value.replace(tzinfo=None)), offset // MICROSECOND
