"""Notes when rows arrive in a table that has no zone set. It sees what the other jobs read, and reads nothing."""

from dataclasses import replace

from headrace.connector.contract import Shape
from headrace.connector.rows import LOCAL_TIME, STATED_OFFSET
from headrace.ledger.diff import Difference
from headrace.ledger.store.state import TableState
from headrace.timestamps.arrivals import HORIZON, NewRows
from headrace.timestamps.dst_marks import completes_a_change


class ZoneWatch:
    def __init__(self, shape: Shape, state: TableState) -> None:
        self._evidence, self._scan = state.zone, state.scan
        self._is_on = shape.guesses_zone
        self._is_regular = shape.kind == "timeseries"
        self._looked = 0
        self._sighting: NewRows | None = None
        self._is_contradicted = False

    def note(self, difference: Difference, now: int) -> None:
        arrivals = self._evidence.arrivals
        if not (self._is_on and arrivals.looked and (difference.new or difference.changed)):
            return
        times, stated = difference.rows[LOCAL_TIME], difference.rows[STATED_OFFSET]
        is_all_new = len(difference.new) == len(times) == stated.count(None)
        new = list(times) if is_all_new else [times[row] for row in difference.new if stated[row] is None]
        if sighting := arrivals.sighting(new, now, self._is_regular):
            self._sighting = sighting.plus(self._sighting)
        if not self._scan.ended_at:  # to a first load, every row is new
            return
        if self._is_regular and new and completes_a_change(new[0], min(new[-1], now + HORIZON)):
            self._evidence.want_history()
        if passed := arrivals.passed(max(self._looked, arrivals.looked)):
            revised = [times[row] for row, _ in difference.changed] if self._is_regular else []
            self._is_contradicted |= any(passed[0] <= time < passed[1] for time in new + revised)

    def looked(self, began: int, keep: bool = False) -> None:
        """Every row that had come by `began` has been noted. A look that found none is stored only with `keep`."""
        arrivals = self._evidence.arrivals
        if not (self._is_on and arrivals.looked):
            return
        before, self._looked = max(self._looked, arrivals.looked), began
        if keep or self._sighting or self._is_contradicted:
            arrivals = replace(arrivals, looked=before)
            arrivals = arrivals.saw(self._sighting) if self._sighting else arrivals
            arrivals = arrivals.agreed(began, 1) if self._is_contradicted else arrivals
            self._evidence.follow(arrivals.after_look(began))
        self._sighting, self._is_contradicted = None, False
