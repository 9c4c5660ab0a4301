"""Tells a SQL reader how to ask for a range of local times from a column that holds text or numbers."""

import math
from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction
from itertools import product

from headrace.timestamps.directives import DATE_FIELDS, WIDTHS, Token
from headrace.timestamps.epochs import MILLISECOND, OLE_DATE, Epoch
from headrace.timestamps.parse import TimestampFormat
from headrace.timestamps.results import END_OF_TIME, FIRST_TIME
from headrace.timestamps.strptime import has_iso_date
from headrace.timestamps.units import DAY, HOUR, MINUTE, SECOND, to_datetime

Bound = str | int | float | None

MAX_DAYS = 5
MAX_YEARS = 12
_STEPS = {"d": DAY, "j": DAY, "H": HOUR, "M": MINUTE, "S": SECOND}
_BEFORE_Z = " T_-,.:;/@"


@dataclass(frozen=True)
class Narrowing:
    """Conditions to OR together; none at all means that every row must be read.

    A range means column >= a AND column < b, where None is open. `contains` holds digits to find in the text.
    Unless `exact`, the conditions also pick rows outside the local times asked for.
    """

    ranges: list[tuple[Bound, Bound]] = field(default_factory=list)
    contains: list[str] = field(default_factory=list)
    exact: bool = False


def sorts_by_time(format: TimestampFormat) -> bool:
    """Whether the column's own order is time order, so that `narrow` is exact."""
    if format.numeric:
        return True
    letters = "".join(token.letter for token in format.tokens).rstrip("zZ")
    in_order = "YmdHMSf".startswith(letters) or "YjHMSf".startswith(letters)
    return in_order and all(token.padding == "0" for token in format.tokens)


def narrow(format: TimestampFormat, low: int | None, high: int | None, now: int) -> Narrowing:
    """A filter that picks at least the values with local times in [low, high).

    Text that does not sort cannot be filtered to the end of time. There an open `high` reaches a day past `now`
    at the least; rows dated later are left to a read with both bounds or neither.
    """
    low, high = (None if bound is None else min(max(bound, FIRST_TIME), END_OF_TIME) for bound in (low, high))
    if low is None and high is None:
        return Narrowing(exact=sorts_by_time(format))
    if format.epoch:
        return _number_range(format.epoch, low, high)
    if sorts_by_time(format):
        return Narrowing(_text_ranges(format, low, high), exact=True)
    last = now + DAY if high is None else high - 1
    if low is None or (high is None and low > last):
        return Narrowing()
    # The local time just before `low` counts too, since 24:00 is written with the day before.
    leading = _leading_date(format.tokens)
    if leading and last - low <= MAX_DAYS * DAY:
        days = range((low - 1) // DAY, max(low, last) // DAY + 1)
        prefixes = [prefix for day in days for prefix in _spellings(leading, to_datetime(day * DAY))]
        return Narrowing([(prefix, prefix + "z") for prefix in prefixes])
    last_year = to_datetime(now).year + 1 if high is None else to_datetime(max(low, last)).year
    years = range(to_datetime(low - 1).year, last_year + 1)
    if len(years) > MAX_YEARS or not any(token.letter == "Y" for token in format.tokens):
        return Narrowing()
    return Narrowing(contains=[f"{year:04}" for year in years])


def _number_range(epoch: Epoch, low: int | None, high: int | None) -> Narrowing:
    if epoch is not OLE_DATE:
        # Integers, even at the price of rounding outwards: a float bound keeps a database from using an index.
        first = None if low is None else math.floor((low - epoch.origin) / epoch.unit)
        return Narrowing([(first, None if high is None else math.ceil((high - epoch.origin) / epoch.unit))], exact=True)
    # A negative OLE date runs backwards within each day, so the days up to the origin come all or not at all.
    early_low, early_high = (bound is not None and bound < epoch.origin + DAY for bound in (low, high))
    start = None if low is None or early_low else _first_ole_date(low)
    end = None if high is None else _first_ole_date(epoch.origin + DAY if early_high else high)
    return Narrowing([(start, end)], exact=not (early_low or early_high))


def _first_ole_date(local_time: int) -> float:
    """The least float that reads as this local time or later, given that it is rounded to the millisecond."""
    milliseconds = math.ceil(Fraction(local_time - OLE_DATE.origin, MILLISECOND))
    days = (milliseconds - Fraction(1, 2)) * MILLISECOND / DAY
    return float(days) if float(days) >= days else math.nextafter(float(days), math.inf)


def _text_ranges(format: TimestampFormat, low: int | None, high: int | None) -> list[tuple[Bound, Bound]]:
    last = max(place for place, token in enumerate(format.tokens) if token.letter in _STEPS)
    tokens = format.tokens[: last + 1]
    step = _STEPS[tokens[-1].letter]
    # Any seconds may carry a fraction, so there the low bound rounds down; coarser values lie on whole steps.
    start = None if low is None else _least_text(tokens, low - low % step if step == SECOND else low + -low % step)
    end = None if high is None else _least_text(tokens, high + -high % step)
    if not (has_iso_date(tokens) and step < DAY and tokens[5].literal in (" ", "T")):
        return [(start, end)]
    ranges = _with_either_separator(start, end)
    if format.iso and end and end.count(":") == 2:
        # 10:00Z, as Java writes a whole minute, sorts after 10:00:30.
        minute = f"{end[:10]}T{end[11:16]}Z"
        ranges.append((minute, minute + "Z"))
    return ranges


def _with_either_separator(start: str | None, end: str | None) -> list[tuple[Bound, Bound]]:
    """Within a day, all the values with a space sort before all those with a T."""
    space_start, t_start = (start and f"{start[:10]}{separator}{start[11:]}" for separator in " T")
    space_end, t_end = (end and f"{end[:10]}{separator}{end[11:]}" for separator in " T")
    if start and end and start[:10] >= end[:10]:
        return [(space_start, space_end), (t_start, t_end)]
    first_day: list[tuple[Bound, Bound]] = [(space_start, f"{start[:10]} 25")] if start else []
    last_day: list[tuple[Bound, Bound]] = [(f"{end[:10]}T", t_end)] if end else []
    return [*first_day, (t_start, space_end), *last_day]


def _least_text(tokens: list[Token], local_time: int) -> str:
    """The least text for a local time: midnight is 24:00 of the day before, and :00 seconds are left off."""
    end_of_day = local_time % DAY == 0 and any(token.letter == "H" for token in tokens)
    numbers = _numbers(to_datetime(local_time - DAY if end_of_day else local_time)) | ({"H": 24} if end_of_day else {})
    if tokens[-1].letter == "S" and tokens[-2].literal == ":" and not numbers["S"]:
        tokens = tokens[:-2]
    return "".join(token.literal or f"{numbers[token.letter]:0{WIDTHS[token.letter]}}" for token in tokens)


def _numbers(moment: datetime) -> dict[str, int]:
    parts = moment.timetuple()
    return dict(zip("YmdHMS", parts, strict=False)) | {"y": moment.year % 100, "j": parts.tm_yday}


def _leading_date(tokens: list[Token]) -> list[Token]:
    """The tokens of the date, if the format starts with it in digits and goes on with something below 'z'."""
    end = 1 + max(place for place, token in enumerate(tokens) if token.field in DATE_FIELDS)
    if not all(token.literal or (token.numeric and token.field in DATE_FIELDS) for token in tokens[:end]):
        return []
    follows = tokens[end] if end < len(tokens) else Token(literal=" ")
    return tokens[:end] if follows.numeric or (follows.literal and follows.literal in _BEFORE_Z) else []


def _spellings(tokens: list[Token], day: datetime) -> list[str]:
    numbers = _numbers(day)
    choices = []
    for token in tokens:
        if token.literal:
            choices.append([token.literal])
            continue
        number, width = numbers[token.letter], WIDTHS[token.letter]
        unpadded = [] if token.field == "year" else [f"{number}"]
        choices.append([f"{number:0{width}}", *unpadded, *([f"{number:{width}}"] if token.padding == " " else [])])
    return list(dict.fromkeys(map("".join, product(*choices))))
