"""Reads a bare number as Unix time, in the one unit that makes it a credible date."""

import re
from decimal import Decimal
from fractions import Fraction

from headrace.timestamps.epochs import Epoch
from headrace.timestamps.units import DAY, SECOND

EARLIEST = 10**9 * SECOND
"""September 2001. From then until 2286, a count that is credible in one unit is not in any other."""
LEAD = 366 * DAY
_UNITS = [Epoch("Unix", Fraction(SECOND, 10**power)) for power in range(10)]
_NUMBER = re.compile(r"\s*[0-9]{1,30}(?:\.[0-9]{1,30})?\s*")


def as_count(stated: object) -> int | float | Decimal | None:
    """A number, also one that is written as text."""
    if isinstance(stated, str):
        return Decimal(stated) if _NUMBER.fullmatch(stated) else None
    return stated if isinstance(stated, int | float | Decimal) else None


def unix_instant(stated: object, now: int, any_power_of_ten: bool = False) -> int | None:
    """It counts s, ms, µs or ns, and lies between `EARLIEST` and a year from now."""
    if (count := as_count(stated)) is not None:
        for unit in _UNITS[:: 1 if any_power_of_ten else 3]:
            if not isinstance(reading := unit.read(count), str) and EARLIEST <= reading[0] < now + LEAD:
                return reading[0]
    return None
