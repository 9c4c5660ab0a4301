"""What reading one timestamp can give: a local time with any offset that it states, or the cause of a failure."""

from datetime import datetime

from headrace.timestamps.units import to_micros

ParseResult = tuple[int, int | None] | str
EMPTY = "NULL or empty"
ZERO = "zero"
INFINITE = "infinite"
NOT_REAL = "not a real date"
OUT_OF_RANGE = "out of range"
OTHER_ZONE = "its zone abbreviation is not one of timeZone"
NEEDS_NUMERIC_FORMAT = "a number needs a numeric format"
# Databases and runtimes use the years 1 and 9999 for "never" and "for ever".
FIRST_TIME = to_micros(datetime(2, 1, 1))
END_OF_TIME = to_micros(datetime(9999, 1, 1))
