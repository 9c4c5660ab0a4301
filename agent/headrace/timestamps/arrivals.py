"""Which UTC offset a table's clock has, going by when its rows arrive.

A row was written after the look that lacked it, and before the look that found it. So each sighting of new rows allows
a range of offsets. A logger's sightings all allow its own offset. A batch of history or of forecasts allows none.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace
from typing import NamedTuple

from headrace.timestamps.ranges import Range
from headrace.timestamps.units import DAY, HOUR, MINUTE
from headrace.timestamps.zone_check import OFFSETS_IN_USE, ZoneVerdict, offset_verdict

HORIZON = 15 * HOUR
"""No zone is this far ahead of UTC."""
SLACK = 5 * MINUTE
"""For the two clocks, and for a writer's delay."""
_LEAST_BEHIND = 2 * HOUR + 30 * MINUTE
"""Hardly a plant is one or two hours behind UTC, and many a writer is."""
_SIGHTINGS, _SIGHTINGS_BEHIND, _SLOTS_BEHIND = 3, 5, 3
_AHEAD_FOR, _BEHIND_FOR = MINUTE, 15 * MINUTE
_AHEAD_AFTER_UTC, _BEHIND_AFTER_UTC = 75 * MINUTE, 3 * DAY
"""For how long no row must have come on time. Other devices may write hourly, or rest over a weekend."""
_LONGEST_STEP_BEHIND = 15 * MINUTE
_SLOT = 10 * MINUTE
_AGREEMENTS, _BREAKS = 3, 12
"""So many of either end a verdict."""


class NewRows(NamedTuple):
    """Rows that are newer than any before."""

    first: int
    last: int
    gap: int
    """The longest step between their local times, or to them from the row before. It is 0 for events."""
    rows: int
    seen_at: int

    def plus(self, other: "NewRows | None") -> "NewRows":
        """For the pages of one read."""
        if other is None:
            return self
        newer, older = (self, other) if self.last >= other.last else (other, self)
        return newer._replace(first=min(self.first, other.first), gap=older.gap, rows=self.rows + other.rows)


@dataclass(frozen=True)
class Streak:
    """Sightings in a row that all allow the offsets from `low` to `high`. These names are stored."""

    low: int
    high: int
    since: int
    until: int
    sightings: int = 0
    slots: int = 0
    """A bit for each ten minutes of the hour in which a sighting ended. An hourly loader's all end in the same."""


@dataclass(frozen=True)
class Arrivals:
    """These names are stored."""

    looked: int = 0
    """When the last look began."""
    newest: int | None = None
    step: int = 0
    """The interval of the rows. One may be stamped with the start of its interval, and be written at the end."""
    step_seen_at: int = 0
    streak: Streak | None = None
    agreed_at: int = 0
    """When rows last came as no clock in another zone would write them."""
    agreements: int = 0
    breaks: int = 0
    """How many streaks have ended under the verdict, since the last that was steady."""
    verdict: ZoneVerdict | None = None
    is_provisional: bool = False
    """The verdict rests on one look, and lapses unless the rows keep coming."""

    def sighting(self, local_times: list[int], now: int, regular: bool) -> NewRows | None:
        """Takes new rows in ascending order."""
        known = [] if self.newest is None else [self.newest]
        start = bisect_right(local_times, known[0]) if known else 0
        fresh = local_times[start : bisect_left(local_times, now + HORIZON)]
        if not fresh:
            return None
        gap = max(map(int.__sub__, (known + fresh)[1:], known + fresh), default=0) if regular else 0
        return NewRows(fresh[0], fresh[-1], gap, len(fresh), now)

    def saw(self, sighting: NewRows) -> "Arrivals":
        first, last, gap, rows, now = sighting
        seen = replace(self, newest=last)
        # The rows of one round may be found by two looks, so a short step replaces a long one only after a while.
        if gap >= self.step or now > self.step_seen_at + self.step / 2:
            seen = replace(seen, step=min(gap, HOUR), step_seen_at=now)
        low, high = last - now - SLACK, first - self.looked + SLACK + seen.step
        if low > high:
            return seen._broken()
        streak = self.streak
        if streak is None or low > streak.high or high < streak.low:
            seen, streak = seen._broken(), Streak(low, high, now, now)
        elif low <= 0 <= high and not streak.low <= 0 <= streak.high:
            return seen  # as after a wrong clock was put right: it fits UTC too, so it adds nothing against UTC
        slots = streak.slots | 1 << (last % HOUR // _SLOT)
        streak = Streak(max(low, streak.low), min(high, streak.high), streak.since, now, streak.sightings + 1, slots)
        seen = replace(seen, streak=streak, breaks=seen.breaks if streak.sightings < _SIGHTINGS_BEHIND else 0)
        return seen.agreed(now, rows) if streak.low <= 0 <= streak.high and seen._is_narrow(streak) else seen

    def _broken(self) -> "Arrivals":
        stands = self.verdict is not None and self.breaks + 1 < _BREAKS
        return replace(
            self, streak=None, breaks=self.breaks + 1 if stands else 0, verdict=self.verdict if stands else None
        )

    def agreed(self, now: int, rows: int) -> "Arrivals":
        agreements = min(_AGREEMENTS, self.agreements + rows)
        stands = agreements < _AGREEMENTS and not self.is_provisional
        verdict = self.verdict if stands else None
        return replace(self, agreed_at=now, agreements=agreements, verdict=verdict, is_provisional=False)

    def passed(self, now: int) -> Range | None:
        """Local times that a clock which is ahead has long left. A forecast, or a device on UTC, still writes there."""
        lead = 0 if self.newest is None else self.newest - now
        return (now - SLACK - self.step, now + lead // 2) if lead > 4 * SLACK else None

    def _is_narrow(self, streak: Streak) -> bool:
        return streak.high - streak.low <= 3 * SLACK + 2 * self.step

    def _offsets(self) -> list[int]:
        streak = self.streak
        if streak is None or not self._is_narrow(streak):
            return []
        return sorted(offset for offset in OFFSETS_IN_USE if streak.low <= offset <= streak.high)

    def suspected(self) -> list[int]:
        """The offsets at which rows have come steadily, unless they have been found to before."""
        streak, offsets = self.streak, self._offsets()
        if streak is None or not offsets or streak.sightings < _SIGHTINGS:
            return []
        lasted, since_utc = streak.until - streak.since, streak.until - self.agreed_at
        # A row that is stamped with the end of its interval may be written at the start.
        is_ahead = offsets[0] > self.step and lasted >= _AHEAD_FOR and since_utc >= _AHEAD_AFTER_UTC
        is_dense = self.step <= _LONGEST_STEP_BEHIND and streak.slots.bit_count() >= _SLOTS_BEHIND
        is_dense &= streak.sightings >= _SIGHTINGS_BEHIND
        is_behind = offsets[-1] <= -_LEAST_BEHIND and lasted >= _BEHIND_FOR and since_utc >= _BEHIND_AFTER_UTC
        is_news = self.verdict is None or self.is_provisional or self.agreements
        return offsets if is_news and (is_ahead or (is_behind and is_dense)) else []

    def confirmed(self, now: int) -> "Arrivals":
        verdict = self.verdict or offset_verdict(self._offsets(), now)
        return replace(self, verdict=verdict, is_provisional=False, agreements=0)

    def at_first_look(self, step: int) -> "Arrivals":
        """With a provisional verdict, if rows that are `step` apart end at a zone's offset ahead of the clock."""
        lead, now = (self.newest or 0) - self.looked, self.looked
        streak = Streak(lead - SLACK // 2, lead + SLACK // 2 + 2 * step, now, now)
        found = replace(self, streak=streak, step=step, step_seen_at=now)
        if not (offsets := found._offsets()) or offsets[0] <= 0:
            return self
        return replace(found, verdict=offset_verdict(offsets, now), is_provisional=True)

    def after_look(self, began: int) -> "Arrivals":
        offsets = self._offsets() if self.is_provisional else []
        if self.is_provisional and not (offsets and began + offsets[0] - (self.newest or 0) <= 2 * SLACK):
            return replace(self, looked=began, verdict=None, is_provisional=False)
        return replace(self, looked=began)
