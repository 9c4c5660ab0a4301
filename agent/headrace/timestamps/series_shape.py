"""How densely one series fills the hours around a clock change."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise
from statistics import median_low

from headrace.timestamps.units import HOUR, MINUTE
from headrace.timestamps.zones import Shift

_NEIGHBOURS = (-3, -2, -1, 1, 2, 3)
_LONGEST_STEP_BACK = 3 * HOUR
_FEWEST_REPEATS = 3


class Fill(Enum):
    EMPTY = auto()
    USUAL = auto()
    DOUBLE = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class Series:
    """Ascending local times with repeats kept. It is a sample, so a long gap means nothing."""

    local_times: Sequence[int]

    def count(self, start: int, end: int) -> int:
        return bisect_left(self.local_times, end) - bisect_left(self.local_times, start)

    def cadence(self, newest: int | None = None) -> int | None:
        """The usual step between local times, over the whole sample or its `newest` rows."""
        local_times = self.local_times[-newest:] if newest else self.local_times
        steps = [later - earlier for earlier, later in pairwise(local_times) if later > earlier]
        return median_low(steps) if len(steps) > 1 else None

    def fill(self, shift: Shift) -> Fill:
        """How the shift's range compares with the ranges around it, if those are steady."""
        length = shift.end - shift.start
        around = [self.count(shift.start + n * length, shift.end + n * length) for n in _NEIGHBOURS]
        usual = median_low(around)
        # A sample may end close to the change, so only the nearest range on each side must be steady.
        usual = usual or min(around[2:4])
        if not usual or any(abs(count - usual) > usual / 4 for count in around[2:4]):
            return Fill.UNKNOWN
        ratio = self.count(shift.start, shift.end) / usual
        if not ratio:
            return Fill.EMPTY
        if 0.75 <= ratio <= 1.25:
            return Fill.USUAL
        # Rows lost on both sides make a full range look double, but it holds no more than the cadence allows.
        overfull = 1.7 <= ratio <= 2.3 and (usual >= 4 or ratio * usual * (self.cadence() or 0) > 1.5 * length)
        return Fill.DOUBLE if overfull else Fill.UNKNOWN

    def shows(self, shift: Shift) -> bool:
        """Whether the series has the hole or the repeat that the shift would leave."""
        return self.fill(shift) is (Fill.DOUBLE if shift.repeated else Fill.EMPTY)

    def belies(self, shift: Shift) -> bool:
        """Whether the series ran on through a skipped range. A clock that changes minutes late does not count.

        A missing repeat belies nothing: a key on the timestamp keeps one of the two occurrences out of the table.
        """
        inside = self.count(shift.start + 10 * MINUTE, shift.end - 10 * MINUTE)
        return not shift.repeated and (inside > 0 or self.fill(shift) is Fill.USUAL)

    def flaws(self) -> int:
        """How many steps are repeats or short gaps."""
        cadence = self.cadence() or 0
        steps = (later - earlier for earlier, later in pairwise(self.local_times))
        return sum(not step or 1.5 * cadence < step <= 3 * HOUR for step in steps)

    def steps_back(self) -> list[tuple[int, int]]:
        """The ends of each short run of local times that occurs twice, in a series that otherwise has no repeats."""
        counts = Counter(self.local_times)
        runs: list[list[int]] = [[]]
        for local_time, count in counts.items():
            if count == 2:
                runs[-1].append(local_time)
            elif runs[-1]:
                runs.append([])
        long = [run for run in runs if len(run) >= _FEWEST_REPEATS]
        strays = sum(len(run) for run in runs if len(run) < _FEWEST_REPEATS)
        if 100 * strays > len(counts) or 2 * sum(map(len, long)) > len(counts):
            return []
        return [(run[0], run[-1]) for run in long if run[-1] - run[0] <= _LONGEST_STEP_BACK]
