"""Reads the values and timestamps of JSON, Telegraf's JSON, and bare numbers or text."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

from headrace.batches.by_path import GOOD, UNCERTAIN
from headrace.clients import json
from headrace.clients.json import as_text
from headrace.connector.contract import as_name
from headrace.sources.mqtt.client import Message
from headrace.sources.mqtt.incidents import Incident, IncidentCounts
from headrace.sources.mqtt.limits import MAX_DEPTH, MAX_VALUES, BadPayload, below
from headrace.sources.mqtt.settings import Payloads
from headrace.sources.mqtt.tables import PathValue, When
from headrace.timestamps.epochs import Epoch
from headrace.timestamps.parse import TimestampFormat
from headrace.timestamps.units import DAY, SECOND

EARLIEST = 10**9 * SECOND
"""September 2001. From then until 2286, a count that is credible in one unit is not in any other."""
LEAD = 366 * DAY
_UNITS = [Epoch("Unix", Fraction(SECOND, 10**power)) for power in range(10)]
_NUMBER = re.compile(r"\s*[0-9]{1,30}(?:\.[0-9]{1,30})?\s*")


class Times:
    def __init__(self, format: str | None) -> None:
        self._format = TimestampFormat(format)
        self._is_stated = format is not None

    def read(self, stated: object, now: int, any_power_of_ten: bool) -> When | str:
        """Or why it cannot be read. A bare number counts s, ms, µs or ns, or with Telegraf a unit between them."""
        if not self._is_stated and isinstance(stated, str) and _NUMBER.fullmatch(stated):
            stated = Decimal(stated)
        if not self._is_stated and isinstance(stated, int | float | Decimal):
            for unit in _UNITS[:: 1 if any_power_of_ten else 3]:
                if not isinstance(reading := unit.read(stated), str) and EARLIEST <= reading[0] < now + LEAD:
                    return When(reading[0])
            return "in no unit is it a Unix time from 2001 to next year"
        parsed = self._format.parse([stated])
        if parsed.unreadable:
            return parsed.unreadable[0]
        local_time, offset = parsed.local_times[0], parsed.offsets.get(0)
        if self._format.absolute and not 366 * DAY <= local_time < now + LEAD:
            return "timestampFormat has the wrong unit, or the clock is not set"
        return When(local_time - (offset or 0), is_local=offset is None and not self._format.absolute)


_TIME_NAMES = ("timestamp", "@timestamp", "time_stamp", "ts", "datetime", "date_time", "time", "_time")
_Keys = tuple[str, ...]


class JsonReader:
    def __init__(self, settings: Payloads, has_zone: bool, incidents: IncidentCounts) -> None:
        self._settings = settings
        self._times = Times(settings.timestamp_format)
        self._has_zone = has_zone
        self._incidents = incidents

    def read(self, message: Message) -> list[PathValue]:
        document = _parsed(message.payload)
        # A retained message may be of any age.
        receipt = When(message.received, is_own=False, quality=UNCERTAIN if message.retained else GOOD)
        metrics = _telegraf_metrics(document) if self._settings.format != "json" else None
        if metrics is None and self._settings.format == "telegraf":
            raise BadPayload("it is not Telegraf's JSON")
        found = self._plain(message.topic, document, receipt) if metrics is None else self._telegraf(message, metrics)
        readings = [reading for reading, _ in zip(found, range(MAX_VALUES + 1), strict=False)]
        if len(readings) > MAX_VALUES:
            raise BadPayload(f"it has over {MAX_VALUES:,} values")
        if self._settings.timestamp_field and not all(when.is_own or when.quality < GOOD for _, when, _ in readings):
            self._incidents.add(Incident.BAD_TIME, message.topic, "timestampField is missing")
            return [r if r.when.is_own else r._replace(when=receipt._replace(quality=UNCERTAIN)) for r in readings]
        return readings

    def _telegraf(self, message: Message, metrics: Sequence[dict[str, Any]]) -> Iterator[PathValue]:
        for metric in metrics:
            path = below(message.topic, as_text(metric["name"]))
            for tag, value in sorted(metric.get("tags", {}).items()):
                path = below(path, as_text(f"{tag}={value}"))
            when = self._when(path, metric["timestamp"], message.received, any_power_of_ten=True)
            yield from self._members(path, metric["fields"], when, message.received, 1)

    def _plain(self, topic: str, document: Any, receipt: When) -> Iterator[PathValue]:
        if isinstance(document, dict):
            path, when, rest = self._record(topic, document, receipt, receipt.local_time)
            return self._members(path, rest, when, receipt.local_time, 1)
        return self._walk(topic, document, receipt, receipt.local_time, 0)

    def _members(
        self, path: str, members: dict[str, Any], when: When, received: int, depth: int
    ) -> Iterator[PathValue]:
        for name, member in members.items():
            yield from self._walk(below(path, as_text(name)), member, when, received, depth)

    def _walk(self, path: str, node: Any, when: When, received: int, depth: int) -> Iterator[PathValue]:
        if not isinstance(node, dict | list):
            yield PathValue(path, when, as_text(node) if isinstance(node, str) else node)
        elif depth >= MAX_DEPTH:
            raise BadPayload(f"it is nested more than {MAX_DEPTH} levels deep")
        elif isinstance(node, list):
            yield from self._array(path, node, when, received, depth + 1)
        else:
            if _find(node, ("value",)):  # such as {"flow": {"value": 3, "ts": ...}}
                path, when, node = self._record(path, node, when, received)
            yield from self._members(path, node, when, received, depth + 1)

    def _array(self, path: str, items: list[Any], when: When, received: int, depth: int) -> Iterator[PathValue]:
        """A record with a time or a name of its own needs no index in its path."""
        seen = set()
        for index, item in enumerate(items):
            if not isinstance(item, dict):
                yield from self._walk(below(path, str(index)), item, when, received, depth)
                continue
            own_path, own_when, rest = self._record(path, item, when, received)
            if own_path == path and own_when is when:
                own_path = below(path, str(index))
            elif (identity := (own_path, own_when, *rest)) in seen and own_when.is_own:
                self._incidents.add(Incident.SAME_INSTANT, own_path)
            else:
                seen.add(identity)
            yield from self._members(own_path, rest, own_when, received, depth + 1)

    def _record(self, path: str, record: dict[str, Any], when: When, received: int) -> tuple[str, When, dict[str, Any]]:
        """Takes out the fields that name and date it."""
        for field in self._settings.name_fields:
            if (keys := _locate(record, field)) and not isinstance(name := _get(record, keys), dict | list):
                path, record = below(path, _name(name)), _without(record, keys)
        stated = self._settings.timestamp_field
        keys = _find(record, _TIME_NAMES) if stated is None else _locate(record, stated) if stated else ()
        if keys:
            when = self._when(path, _get(record, keys), received)
            if when.is_own:  # else it stays as a value, so that the true instant can still be worked out
                record = _without(record, keys)
        return path, when, record

    def _when(self, path: str, stated: object, received: int, any_power_of_ten: bool = False) -> When:
        when = self._times.read(stated, received, any_power_of_ten)
        if isinstance(when, str):
            self._incidents.add(Incident.BAD_TIME, f"{path} has {stated}", when)
            return When(received, is_own=False, quality=UNCERTAIN)
        if when.is_local and not self._has_zone:
            self._incidents.add(Incident.NO_ZONE, f"{path} has {stated}")
        return when


def _parsed(payload: bytes) -> Any:
    try:
        text = payload.decode("utf-8-sig").rstrip("\0")  # as C programs send it
    except UnicodeDecodeError:
        raise BadPayload("it is not UTF-8 text") from None
    try:
        return json.loads(text)
    except ValueError:
        if text.lstrip().startswith(("{", "[")):
            raise BadPayload("it is not valid JSON, or is nested too deeply") from None
        return text


def _telegraf_metrics(document: Any) -> list[dict[str, Any]] | None:
    is_batch = isinstance(document, dict) and document.keys() == {"metrics"}
    metrics = document["metrics"] if is_batch else [document]
    return metrics if isinstance(metrics, list) and all(map(_is_telegraf_metric, metrics)) else None


def _is_telegraf_metric(metric: Any) -> bool:
    return (
        isinstance(metric, dict)
        and metric.keys() - {"tags"} == {"name", "fields", "timestamp"}
        and isinstance(metric["name"], str)
        and isinstance(metric["fields"], dict)
        and isinstance(metric.get("tags", {}), dict)
    )


def _name(value: object) -> str:
    # Written out in full, 1e999999999 would fill the memory.
    return as_text(str(value) if isinstance(value, Decimal) else as_name(value))


def _find(record: dict[str, Any], names: Sequence[str]) -> _Keys:
    """The key for the first of these lower-case names that the record has, in any letter case."""
    keys = {key.casefold(): key for key in record}
    return next(((keys[name],) for name in names if name in keys), ())


def _locate(record: dict[str, Any], field: str) -> _Keys:
    field = field.strip().removeprefix("$.").casefold()
    if whole := _find(record, (field,)):
        return whole
    node: Any = record
    keys: _Keys = ()
    for name in re.split(r"[./]", field):
        if not isinstance(node, dict) or not (found := _find(node, (name,))):
            return ()
        keys, node = keys + found, node[found[0]]
    return keys


def _get(node: Any, keys: _Keys) -> Any:
    return _get(node[keys[0]], keys[1:]) if keys else node


def _without(record: dict[str, Any], keys: _Keys) -> dict[str, Any]:
    if len(keys) > 1:
        return record | {keys[0]: _without(record[keys[0]], keys[1:])}
    return {key: value for key, value in record.items() if key != keys[0]}
