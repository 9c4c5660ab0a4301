"""Which row of a series is current. Pure.

1. The newest wins: by instant, then seq, then revision.
2. A row dated more than `CLOCK_ALLOWANCE` after it was read is never current. Nor does a row stay current once a later
   read finds it that far ahead, as when the agent's own clock has been set back.
3. One older row of a higher revision is kept behind the current one. It may be the rightly dated row that has overtaken
   the retraction of the current one. Rows are dated anew only by a new epoch, so the latest epoch's newest is kept.
"""

from collections.abc import Sequence
from typing import NamedTuple

from headrace.batches.by_path import BAD

CLOCK_ALLOWANCE = 10 * 60 * 10**6


class PathValue(NamedTuple):
    """A `Reading` at a fraction of its size."""

    ts_source: int
    value: bytes
    """JSON. Empty tells a watcher that the value at this instant is void, and that the path has no other."""
    quality: int
    time_quality: int


class Row(NamedTuple):
    instant: int
    seq: int
    revision: int
    epoch: int
    horizon: int
    """The last instant that was not in the future when it was read."""
    quality: int
    time_quality: int
    cells: bytes
    """A line of JSON for each name of its layout."""

    def value(self, cell: bytes) -> PathValue:
        return PathValue(self.instant, cell, BAD if cell == b"null" else self.quality, self.time_quality)


def worth_keeping(rows: Sequence[Row]) -> list[Row]:
    """The current row, and then the one behind it, if any."""
    if len(rows) < 2:
        return list(rows)
    last_read = max(rows, key=lambda row: row.revision)
    current, *older = sorted((row for row in rows if row.instant <= last_read.horizon), reverse=True)
    for row in older:
        if row.revision > current.revision and row.epoch == last_read.epoch:
            return [current, row]
    return [current]
