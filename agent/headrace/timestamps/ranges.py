"""Covers many ranges of time with few, since each costs a read."""

from collections.abc import Iterable
from heapq import nlargest
from itertools import pairwise

from headrace.timestamps.units import SECOND

Range = tuple[int, int]
_NOT_WORTH_A_READ = 10 * SECOND


def covering(ranges: Iterable[Range], most: int) -> list[Range]:
    """At most so many ranges, in rising order, parted at the widest gaps."""
    merged: list[Range] = []
    for start, end in sorted(ranges):
        if merged and start - merged[-1][1] <= _NOT_WORTH_A_READ:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    widest = nlargest(most - 1, range(1, len(merged)), lambda place: merged[place][0] - merged[place - 1][1])
    cuts = [0, *sorted(widest), len(merged)] if merged else []
    return [(merged[first][0], merged[end - 1][1]) for first, end in pairwise(cuts)]


def without(ranges: Iterable[Range], taken: Range) -> list[Range]:
    pieces = (piece for start, end in ranges for piece in ((start, min(end, taken[0])), (max(start, taken[1]), end)))
    return [(start, end) for start, end in pieces if start < end]
