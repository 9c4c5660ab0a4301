"""Which occurrence of a repeated hour each row of one series belongs to.

Pure: it sees the rows in and around the hour, and the time at which each new one was first seen. A row that it leaves
out has no evidence, or evidence that conflicts.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from headrace.timestamps.units import HOUR, MINUTE
from headrace.timestamps.zones import Shift

CONTEXT = 2 * HOUR
"""How far on each side of the repeated local times rows are looked at."""
CLOCK_SLACK = 10 * MINUTE
ARRIVAL_SLACK = 5 * MINUTE
_JITTER = 2 * MINUTE


class Witness(NamedTuple):
    local_time: int
    position: Any = None
    """Its place in the order of insertion, if the source has one."""
    offset: int | None = None
    """The offset that it is known to have."""
    seen: int | None = None
    """When it was first seen, if it has not been weighed before."""
    gone: bool = False


def weigh(shift: Shift, rows: Sequence[Witness], regular: bool, final: bool) -> dict[int, int]:
    """The offset of each undecided row that the evidence places, by index.

    `regular` is true of a time series, where like local times mean something, and false of events. `final` says that no
    more rows are expected.
    """
    inside = [index for index, row in enumerate(rows) if shift.start <= row.local_time < shift.end]
    around = [row.local_time for row in rows if not shift.start <= row.local_time < shift.end]
    one_per_instant = regular and len(set(around)) == len(around)
    known = {index: offset for index in inside if (offset := rows[index].offset) is not None}
    by_clock = _by_clock(shift, rows, inside)
    by_arrival = _by_arrival(shift, rows, inside, one_per_instant)
    by_order = _by_order(shift, dict(enumerate(rows)), one_per_instant)
    # A ring buffer hands out the positions of its lost rows again, so those can dispute an order but not support one.
    remaining = {index: row for index, row in enumerate(rows) if not row.gone}
    if len(remaining) < len(rows) and not _by_order(shift, remaining, one_per_instant):
        by_order = {}
    # A lone row after the step may be a late one from the first occurrence. The next row will show.
    if not final and list(by_order.values()).count(shift.after) == 1 and max(around, default=0) < shift.end:
        by_order = by_order if by_arrival else {}
    if _disagreements(by_order, known | by_clock):
        by_order = {}
    if disputed := _disagreements(by_order, by_arrival):
        by_order, by_arrival = {}, {index: offset for index, offset in by_arrival.items() if index not in disputed}
    return {index: offset for index, offset in (by_order | by_arrival | by_clock).items() if index not in known}


def _disagreements(one: dict[int, int], other: dict[int, int]) -> set[int]:
    return {index for index, offset in other.items() if one.get(index, offset) != offset}


def _by_clock(shift: Shift, rows: Sequence[Witness], inside: list[int]) -> dict[int, int]:
    """The second reading has not come yet. A series that is written ahead of time, as a forecast is, shows nothing."""
    latest = max(row.local_time - (shift.after if row.local_time >= shift.end else shift.before) for row in rows)
    return {
        index: shift.before
        for index in inside
        if (seen := rows[index].seen) is not None
        and latest <= seen + CLOCK_SLACK < rows[index].local_time - shift.after
    }


def _by_arrival(shift: Shift, rows: Sequence[Witness], inside: list[int], one_per_instant: bool) -> dict[int, int]:
    """It came at its second reading, to a series that had already passed its first."""
    earlier = [rows[index] for index in inside if rows[index].seen is None]
    if not earlier:
        return {}
    reached = max(row.local_time - (shift.before if row.offset is None else row.offset) for row in earlier)
    newcomers = Counter(rows[index].local_time for index in inside if rows[index].seen is not None)
    second = {}
    for index in inside:
        local_time, seen = rows[index].local_time, rows[index].seen
        if seen is None or abs(seen - (local_time - shift.after)) > ARRIVAL_SLACK:
            continue
        first = local_time - shift.before
        # Where rows share instants, the rest of a group of the first occurrence could still be on its way.
        if (reached >= first and newcomers[local_time] == 1) if one_per_instant else reached > first:
            second[index] = shift.after
    return second


def _by_order(shift: Shift, rows: dict[int, Witness], one_per_instant: bool) -> dict[int, int]:
    """Exactly one step back, in rows that are otherwise in order, splits the occurrences."""
    inside = [index for index, row in rows.items() if shift.start <= row.local_time < shift.end]
    positions = Counter(row.position for row in rows.values())
    if None in positions or any(positions[rows[index].position] > 1 for index in inside):
        return {}
    if len({isinstance(position, str) for position in positions}) > 1:
        return {}
    order = sorted(rows, key=lambda index: (rows[index].position, rows[index].local_time))
    local_times = [rows[index].local_time for index in order]
    split = _step_back(shift, local_times, one_per_instant)
    if split is None and one_per_instant:
        split = _hourly_twins(shift, local_times)
    if split is None:
        return {}
    offsets = {index: shift.before if place < split else shift.after for place, index in enumerate(order)}
    return {index: offsets[index] for index in inside}


def _step_back(shift: Shift, local_times: list[int], one_per_instant: bool) -> int | None:
    steps = [place for place, (one, two) in enumerate(pairwise(local_times), 1) if two < one]
    if len(steps) != 1:
        return None
    first, second = local_times[: steps[0]], local_times[steps[0] :]
    if first[-1] >= shift.end or second[0] < shift.start or first[-1] - second[0] <= _JITTER:
        return None
    if one_per_instant and (len(set(first)) < len(first) or len(set(second)) < len(second)):
        return None  # both occurrences, sorted together, and then a late row
    if second[-1] < first[0] or (second[-1] == first[0] and not one_per_instant):
        return None  # a short ring buffer that has wrapped looks just like this
    return steps[0]


def _hourly_twins(shift: Shift, local_times: list[int]) -> int | None:
    """A series with one row per shift has two like local times, and no step back."""
    length = shift.end - shift.start
    steps = [two - one for one, two in pairwise(local_times)]
    if len(steps) < 2 or steps.count(0) != 1 or any(step not in (0, length) for step in steps):
        return None
    return steps.index(0) + 1
