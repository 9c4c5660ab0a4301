"""Reads recorded values. A reply does not say that more exist, so a full one is continued by time."""

from collections import deque
from collections.abc import Generator, Sequence
from typing import NamedTuple

from headrace.clients.http_replies import quotable
from headrace.connector.tags import Sample
from headrace.connector.troubles import Trouble, Troubles
from headrace.connector.windows import Incomplete
from headrace.errors import Fault
from headrace.sources.pi.browse import Point
from headrace.sources.pi.client import Call, Item, PiClient, error_in, objects_in
from headrace.sources.pi.values import samples_of
from headrace.timestamps.units import iso

_RECORDED = Call("GET", "streamsets/recorded", "webId", "WebId")
_MOST_VALUES = 50_000
"""In one reply."""
_UNREAD = Trouble(
    "Points with history that could not be read",
    "Check the user's rights to their data. Their gaps are filled once they can be read.",
)


class _Ask(NamedTuple):
    points: Sequence[Point]
    start: int
    max_count: int


class Recorded:
    def __init__(self, client: PiClient, troubles: Troubles, page: int) -> None:
        self._client, self._troubles, self._page = client, troubles, min(page, _MOST_VALUES)
        self._gaps: dict[str, int] = {}
        """Where the first read that failed began, by point. The trouble shows until that has been read."""

    def of_table(self, points: Sequence[Point], low: int, high: int) -> Generator[list[Sample], None, None]:
        """When no point can be read, the range must not count as done."""
        errors = yield from self.between(points, low, high)
        if points and len(errors) == len(points):
            reason = f"The history of {points[0].name} cannot be read: {quotable(errors[points[0].name])}"
            raise Fault(reason, "Check that the Data Archive is running, and the user's rights to the point's data.")
        if errors:
            raise Incomplete(errors.keys())

    def between(self, points: Sequence[Point], low: int, high: int) -> Generator[list[Sample], None, dict[str, str]]:
        """A page has all the values of a point and instant, or none. Returns the errors, by point."""
        errors: dict[str, str] = {}
        asks = deque([_Ask(points, low, self._page)])
        while asks:
            ask = asks.popleft()
            by_id = {point.web_id: point for point in ask.points}
            params: dict[str, str | int] = {"startTime": iso(ask.start), "endTime": iso(high)}
            params |= {"boundaryType": "Inside", "maxCount": ask.max_count}
            for answer in self._client.each(_RECORDED, list(by_id), _MOST_VALUES // ask.max_count, params):
                page = []
                errors |= {by_id[key].name: error for key, error in answer.errors.items()}
                for key, item in answer.items.items():
                    try:
                        samples, rest = self._whole_instants(by_id[key], item, ask, high)
                    except Fault as fault:
                        errors[by_id[key].name] = fault.reason
                    else:
                        page += samples
                        asks += rest
                yield page
        self._show(points, errors, low, high)
        return errors

    def _whole_instants(self, point: Point, item: Item, ask: _Ask, high: int) -> tuple[list[Sample], list[_Ask]]:
        """A full reply may end among values of equal time, so those are left to the next, which begins with them."""
        events = objects_in(item, "Items")
        if error := "the reply has no values" if events is None else next(filter(None, map(error_in, events)), ""):
            raise Fault(error)
        samples = samples_of(point, events or (), self._troubles)
        edge = high
        if len(events or ()) >= ask.max_count:
            edge = min(high, max([ask.start, *(sample.instant for sample in samples)]))
        whole = [sample for sample in samples if ask.start <= sample.instant < edge]
        if edge == high:
            return whole, []
        if edge > ask.start:
            return whole, [_Ask([point], edge, self._page)]
        if ask.max_count == _MOST_VALUES:
            raise Fault(f"it has {_MOST_VALUES:,} values or more at {iso(edge)}")
        return whole, [_Ask([point], edge, min(4 * ask.max_count, _MOST_VALUES))]

    def _show(self, points: Sequence[Point], errors: dict[str, str], low: int, high: int) -> None:
        mended = [p.name for p in points if p.name not in errors and low <= self._gaps.get(p.name, high) < high]
        for name in mended:
            self._gaps.pop(name, None)
        for name in errors:
            self._gaps.setdefault(name, low)
        if errors or mended:
            self._troubles.update(_UNREAD, errors, mended)
