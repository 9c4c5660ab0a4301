"""i3X's value, quality and timestamp, and the present ones of some objects."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from headrace.batches.by_path import BAD, GOOD, UNCERTAIN
from headrace.clients.halving import in_lots
from headrace.connector.historian import instant_of
from headrace.connector.troubles import Troubles
from headrace.sources.i3x.client import IDS_A_CALL, I3xClient
from headrace.sources.i3x.troubles import NO_PRESENT, UNGRADED, UNREADABLE

_QUALITIES = {"good": GOOD, "uncertain": UNCERTAIN, "bad": BAD}


class Update(NamedTuple):
    element: str
    instant: int
    value: Any
    quality: int


def updates_of(readings: Iterable[tuple[str, Any]], troubles: Troubles) -> list[Update]:
    """From pairs of an id and a reading as the server writes it. GoodNoData is no value."""
    updates, unreadable, ungraded = [], {}, {}
    for element, reading in readings:
        if not isinstance(reading, dict):
            unreadable[element] = "it is no object"
        elif (word := str(reading.get("quality")).lower()) == "goodnodata":
            continue
        elif (instant := instant_of(reading.get("timestamp"))) is None:
            unreadable[element] = f"its timestamp is {str(reading.get('timestamp'))[:40]}"
        else:
            if word not in _QUALITIES:
                ungraded[element] = word[:40]
            updates.append(Update(element, instant, reading.get("value"), _QUALITIES.get(word, UNCERTAIN)))
    for trouble, cases in ((UNREADABLE, unreadable), (UNGRADED, ungraded)):
        if cases:
            troubles.update(trouble, cases)
    return updates


def present(
    client: I3xClient, ids: Sequence[str], troubles: Troubles, pulse: Callable[[], None] = lambda: None
) -> list[Update]:
    updates = []
    for some in in_lots(ids, IDS_A_CALL):
        found = client.bulk("objects/value", some, {"maxDepth": 1})
        failed = {name: failure.text for name, failure in found.failures.items()}
        troubles.update(NO_PRESENT, failed, mended=found.results)
        updates += updates_of(found.results.items(), troubles)
        pulse()
    return updates
