"""Makes one timestamp from a date column and a time column."""

import re
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta, timezone

from headrace.timestamps.strptime import OFFSET, read_offset, time_of_day
from headrace.timestamps.units import DAY, MICROSECOND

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
