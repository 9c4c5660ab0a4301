"""Stream updates: each point is registered, and then asked for what has come since its marker."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from headrace.base.clock import wall_clock
from headrace.connector.tags import Sample
from headrace.connector.troubles import Trouble, Troubles
from headrace.sources.pi.browse import Point
from headrace.sources.pi.client import Call, Item, PiClient, error_in, objects_in
from headrace.sources.pi.history import Recorded
from headrace.sources.pi.values import samples_of
from headrace.timestamps.units import SECOND

_REGISTER = Call("POST", "streamsets/updates", "webId", "Source")
_RETRIEVE = Call("GET", "streamsets/updates", "marker", "RequestedMarker")
_POINTS_A_REQUEST = 100
_RETRY_SECONDS = 60.0
_UNREGISTERED = Trouble(
    "Points that give no stream updates",
    "Their values come from history, about a minute late. Check the user's rights, and the version of PI Web API.",
)


@dataclass
class _Stream:
    point: Point
    marker: str = ""
    """Empty while it is not registered."""
    retry_at: float = 0
    newest: int = -1
    has_gap: bool = False


class Updates:
    def __init__(self, client: PiClient, recorded: Recorded, troubles: Troubles, window: float) -> None:
        """`window` is how many seconds are read again after a marker was lost. The host's recheck covers the rest."""
        self._client, self._recorded, self._troubles, self._window = client, recorded, troubles, round(window * SECOND)
        self._streams: dict[str, _Stream] = {}

    def register(self, points: Mapping[str, Point]) -> None:
        """Follows these and no others."""
        known = self._streams
        self._streams = {
            name: known[name] if name in known and known[name].point == point else _Stream(point)
            for name, point in points.items()
        }
        now, mended, refused = time.monotonic(), list(known.keys() - points.keys()), {}
        due = {each.point.web_id: each for each in self._streams.values() if not each.marker and each.retry_at <= now}
        for answer in self._client.each(_REGISTER, list(due), _POINTS_A_REQUEST, {}):
            for key, item in answer.items.items():
                due[key].marker = str(item.get("LatestMarker") or "")
                mended.append(due[key].point.name)
            for key, error in answer.errors.items():
                due[key].retry_at, refused[due[key].point.name] = now + _RETRY_SECONDS, error
        if mended or refused:
            self._troubles.update(_UNREGISTERED, refused, mended)

    def news(self) -> Iterator[list[Sample]]:
        """What was missed by the points that have registered again, and then what has come since the last call."""
        if back := [each for each in self._streams.values() if each.marker and each.has_gap]:
            now = wall_clock()
            yield from self._recorded.between([each.point for each in back], now - self._window, now + self._window)
            for each in back:
                each.has_gap = False
        by_marker = {each.marker: each for each in self._streams.values() if each.marker}
        for answer in self._client.each(_RETRIEVE, list(by_marker), _POINTS_A_REQUEST, {}):
            for marker in answer.errors:
                _lose(by_marker[marker])
            parted = [(by_marker[key].point, *self._take(by_marker[key], item)) for key, item in answer.items.items()]
            yield [sample for _, new, _ in parted for sample in new]
            for point, _, instants in parted:
                if instants:
                    for page in self._recorded.between([point], min(instants), max(instants) + 1):
                        yield [sample for sample in page if sample.instant in instants]

    def _take(self, stream: _Stream, item: Item) -> tuple[list[Sample], set[int]]:
        """The values that are newer than all before, and the instants of the others.

        Such an event may replace a value or stand beside it, and only the archive shows which.
        """
        events = objects_in(item, "Events") or []
        stream.marker = str(item.get("LatestMarker") or "")
        if not stream.marker or any(error_in(event) or event.get("Action") == "Refresh" for event in events):
            _lose(stream)
        arrived = (each for each in events if each.get("Action") not in ("Delete", "Refresh") and not error_in(each))
        new, instants = [], set()
        for sample in samples_of(stream.point, arrived, self._troubles):
            if sample.instant > stream.newest:
                stream.newest = sample.instant
                new.append(sample)
            else:
                instants.add(sample.instant)
        return new, instants


def _lose(stream: _Stream) -> None:
    stream.marker, stream.has_gap = "", True
