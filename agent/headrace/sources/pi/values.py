"""Turns PI's events into samples, the same whether they come live or as history."""

import math
from collections.abc import Iterable
from decimal import Decimal

from headrace.batches.by_path import BAD, GOOD, UNCERTAIN
from headrace.batches.values import Value, shortest_single
from headrace.clients.json import as_value
from headrace.connector.historian import instant_of
from headrace.connector.tags import Sample
from headrace.connector.troubles import Trouble, Troubles
from headrace.sources.pi.browse import Point
from headrace.sources.pi.client import (
    Item,
)

_UNDATED = Trouble("Points with values that were left out for an unreadable time", "Check PI Web API and any proxy.")
_LARGEST_SINGLE = 3.4028235e38


def samples_of(point: Point, events: Iterable[Item], troubles: Troubles) -> list[Sample]:
    samples = []
    for event in events:
        if (instant := instant_of(event.get("Timestamp"))) is None:
            troubles.update(_UNDATED, {point.name: str(event.get("Timestamp"))})
            continue
        value = _value(event.get("Value"), point.type)
        is_bad = value is None or event.get("Good") is False
        quality = BAD if is_bad else UNCERTAIN if event.get("Questionable") else GOOD
        samples.append(Sample(point.name, instant, value, quality))
    return samples


def _value(found: object, point_type: str) -> Value:
    if isinstance(found, dict) and "Name" in found:
        return None if found.get("IsSystem") else as_value(found["Name"])
    # JSON shows a whole float as an integer, and spells out those that are not finite.
    is_number = isinstance(found, int | float | Decimal) or found in ("NaN", "Infinity", "-Infinity")
    if not (is_number and point_type.startswith("Float")) or isinstance(found, bool):
        return as_value(found)
    number = float(str(found))
    if not math.isfinite(number):
        return None
    return shortest_single(number) if point_type != "Float64" and abs(number) <= _LARGEST_SINGLE else number
