"""A clock for how long a batch has waited, which a jump of the wall clock does not disturb."""

import sqlite3
import time

from headrace.base.clock import wall_clock

_JUMP = 2_000_000


class SteadyClock:
    """Microseconds. Between runs there is only the wall clock to go by, so the spool keeps its distance from that."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._skew, newest = db.execute(
            "SELECT skew, (SELECT spooled_at FROM batches ORDER BY id DESC LIMIT 1) FROM clock"
        ).fetchone()
        self._origin = max(wall_clock() + self._skew, newest or 0) - time.monotonic_ns() // 1000

    def now(self) -> int:
        return int(self._origin + time.monotonic_ns() // 1000)

    def age(self, spooled_at: int) -> int:
        return max(0, self.now() - spooled_at)

    def note_jump(self, db: sqlite3.Connection) -> None:
        skew = self.now() - wall_clock()
        if abs(skew - self._skew) > _JUMP:
            db.execute("UPDATE clock SET skew = ?", (skew,))
            self._skew = skew
