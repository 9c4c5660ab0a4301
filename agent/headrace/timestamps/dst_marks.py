"""Finds the gaps and repeats of daylight saving time in a table's rows, counted by the hour.

It asks for more than the warnings of `zone_check` do, since what it finds stops a table.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from headrace.timestamps.ranges import Range
from headrace.timestamps.series_shape import Fill
from headrace.timestamps.units import DAY, HOUR, MINUTE, SECOND
from headrace.timestamps.zone_check import COMMON_ZONES, SAMPLED_SPAN, ZoneVerdict, describe
from headrace.timestamps.zones import Shift, Zone

_NEIGHBOURS = (-2, -1, 1, 2)
_CONTROL_DAYS = (-35, -28, -7, -1, 1, 7, 28, 35)
"""A nightly, weekly or monthly job leaves its mark on some of these too."""
_LONGEST_STEP_OF_A_LONE_REPEAT = 15 * MINUTE
_zone = cache(Zone)


def _shifts(low: int, high: int) -> Iterator[Shift]:
    return (shift for names in COMMON_ZONES for shift in _zone(names[0]).shifts(low, high))


def _around(start: int) -> Range:
    return start - 2 * HOUR, start + 3 * HOUR + SECOND


def telling_ranges(newest: int) -> list[Range]:
    """Around the common clock changes of the two years before a local time."""
    return [_around(shift.start) for shift in _shifts(newest - SAMPLED_SPAN, newest)]


def completes_a_change(first: int, last: int) -> bool:
    """Whether rows from one local time to another may be the last that are needed to judge a clock change."""
    return any(_shifts(max(first, last - SAMPLED_SPAN) - 4 * HOUR, last - 2 * HOUR - 1))


class HourCounts:
    def __init__(self) -> None:
        self._rows: Counter[int] = Counter()
        self._on_the_hour: Counter[int] = Counter()

    def add(self, local_times: Sequence[int]) -> None:
        self._rows.update([time // HOUR for time in local_times])
        self._on_the_hour.update([time // HOUR for time in local_times if not time % HOUR])

    def forget(self, low: int, high: int) -> None:
        for hour in range(low // HOUR, (high - 1) // HOUR + 1):
            del self._rows[hour], self._on_the_hour[hour]

    def between(self, start: int, end: int) -> int:
        """In whole hours."""
        return sum(self._rows[hour] for hour in range(start // HOUR, end // HOUR))

    def _count(self, hour: int, marks_end: bool) -> int:
        return self._rows[hour] + marks_end * (self._on_the_hour[hour + 1] - self._on_the_hour[hour])

    def _fill(self, start: int, marks_end: bool) -> Fill:
        hour = start // HOUR
        around = [self._count(hour + step, marks_end) for step in _NEIGHBOURS]
        if not min(around) or max(around) > 1.15 * min(around):
            return Fill.UNKNOWN
        ratio = self._count(hour, marks_end) * len(around) / sum(around)
        if 1.8 <= ratio <= 2.2:
            return Fill.DOUBLE
        return Fill.EMPTY if ratio <= 0.1 else Fill.USUAL if 0.8 <= ratio <= 1.2 else Fill.UNKNOWN

    def _shown(self, newest: int) -> Iterator[tuple[Sequence[str], bool, list[Shift]]]:
        """The zones whose changes show, with each way of stamping an interval.

        A missing repeat belies nothing: a key on the timestamp keeps one of the two occurrences out of the table.
        """
        for names in COMMON_ZONES:
            shifts = _zone(names[0]).shifts(newest - SAMPLED_SPAN, newest)
            for marks_end in False, True:
                fills = {shift: self._fill(shift.start, marks_end) for shift in shifts}
                shown = [s for s, fill in fills.items() if fill is (Fill.DOUBLE if s.repeated else Fill.EMPTY)]
                if shown and not any(fill is Fill.USUAL and not shift.repeated for shift, fill in fills.items()):
                    yield names, marks_end, shown

    def control_ranges(self, newest: int) -> list[Range]:
        """What must have been counted too, before the `verdict`."""
        starts = {shift.start for _, _, shown in self._shown(newest) for shift in shown}
        return [_around(start + days * DAY) for start in starts for days in _CONTROL_DAYS]

    def verdict(self, newest: int, step: int) -> ZoneVerdict | None:
        """It takes two changes, or one repeat of many rows. One gap may be an outage. `step` is the rows' interval."""
        fits = []
        for names, marks_end, shown in self._shown(newest):
            marks = [shift for shift in shown if self._stands_out(shift, marks_end)]
            if len(marks) > 1 or (marks and marks[0].repeated and step <= _LONGEST_STEP_OF_A_LONE_REPEAT):
                fits.append((len(marks), marks_end, names, marks[-2:]))
        best = [fit for fit in fits if fit[0] == max(other[0] for other in fits)]
        if not best:
            return None
        _, _, _, marks = min(best, key=lambda fit: fit[1])
        found = " and ".join(text[0].lower() + text[1:] for text in map(describe, marks))
        zones = dict.fromkeys(name for fit in sorted(best, key=lambda fit: fit[1]) for name in fit[2])
        return ZoneVerdict(f"{found}, as when a clock follows daylight saving time", tuple(zones))

    def _stands_out(self, shift: Shift, marks_end: bool) -> bool:
        own = self._fill(shift.start, marks_end)
        return all(self._fill(shift.start + days * DAY, marks_end) is not own for days in _CONTROL_DAYS)
