"""Timestamps that count units from an origin."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from fractions import Fraction

from headrace.timestamps.results import EMPTY, END_OF_TIME, FIRST_TIME, INFINITE, OUT_OF_RANGE, ZERO, ParseResult
from headrace.timestamps.units import DAY, SECOND, to_micros

MILLISECOND = 1000
_MAX_EXPONENT = 30


@dataclass(frozen=True)
class Epoch:
    name: str
    unit: Fraction  # in microseconds
    origin: int = 0

    def read(self, number: int | float | Decimal) -> ParseResult:
        if not number:
            return ZERO
        if isinstance(number, Decimal) and abs(number.adjusted()) > _MAX_EXPONENT:
            return OUT_OF_RANGE
        try:
            count, divisor = number.as_integer_ratio()
        except OverflowError:
            return INFINITE
        except ValueError:  # NaN
            return EMPTY
        local_time = self.origin + self._micros(count, divisor, inexact=isinstance(number, float))
        return (local_time, None) if FIRST_TIME <= local_time < END_OF_TIME else OUT_OF_RANGE

    def read_integers(self, numbers: Sequence[int]) -> list[int] | None:
        """The local times of a column of integers, or None if any of them needs a closer look."""
        origin, (micros, per) = self.origin, self.unit.as_integer_ratio()
        if min(numbers) <= 0 or origin + max(numbers) * micros // per >= END_OF_TIME:
            return None
        if per == 1 and not origin:
            return [number * micros for number in numbers]
        return [origin + number * micros // per for number in numbers]

    def _micros(self, count: int, divisor: int, inexact: bool) -> int:
        if self is OLE_DATE:
            if count < 0:  # The sign belongs to the day alone: -1.25 is 06:00 on the day before the origin.
                count += 2 * (-count % divisor)
            return _nearest(count * (DAY // MILLISECOND), divisor) * MILLISECOND
        micros, per = self.unit.as_integer_ratio()
        return _nearest(count * micros, divisor * per) if inexact else count * micros // (divisor * per)


def _nearest(count: int, divisor: int) -> int:
    return (2 * count + divisor) // (2 * divisor)


UNIX_SECONDS = Epoch("UnixSeconds", Fraction(SECOND))
OLE_DATE = Epoch("OleDate", Fraction(DAY), to_micros(datetime(1899, 12, 30)))
NAMED = (
    UNIX_SECONDS,
    Epoch("UnixMilliseconds", Fraction(MILLISECOND)),
    Epoch("UnixMicroseconds", Fraction(1)),
    OLE_DATE,
    Epoch("FileTime", Fraction(1, 10), to_micros(datetime(1601, 1, 1))),
)
EPOCHS = {epoch.name.lower(): epoch for epoch in NAMED} | {"%s": UNIX_SECONDS, "%s.%f": UNIX_SECONDS}
