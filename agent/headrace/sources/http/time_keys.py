"""Turns an object whose keys are timestamps into a list of records."""

from collections.abc import Callable, Collection
from typing import Any

from headrace.base.clock import wall_clock
from headrace.sources.http.jsonpath import Mismatch
from headrace.sources.http.settings import Endpoint
from headrace.timestamps.fitting_formats import fitting_formats
from headrace.timestamps.parse import TimestampFormat
from headrace.timestamps.units import DAY, MINUTE
from headrace.timestamps.unix_time import as_count, unix_instant

KEY = "timestamp"
"""The field that a key becomes."""
_SEARCHED_DEPTH, _SHORTEST_DATE = 6, 8


class TimeKeys:
    def __init__(
        self, endpoint: Endpoint, format: TimestampFormat, time_field: Callable[[Collection[str]], str | None]
    ) -> None:
        self._endpoint, self._format, self._time_field = endpoint, format, time_field
        self._is_wanted = endpoint.timestamp_path.strip().rpartition(".")[2].casefold() in ("", KEY)
        self.were_found = False

    def as_records(self, node: Any, depth: int = _SEARCHED_DEPTH) -> Any:
        """The document, with a list in place of each such object that is not itself in a list."""
        if not isinstance(node, dict) or not node or not depth or not self._is_wanted:
            return node
        if any(map(self._is_dated, node.values())) or not self._are_times(list(node)):
            return {name: self.as_records(member, depth - 1) for name, member in node.items()}
        self.were_found = True
        return [
            {KEY: key, **(each if isinstance(each, dict) else {"value": each})}
            for key, member in node.items()
            for each in (member if _are_records(member) else [member])
        ]

    def _is_dated(self, member: Any) -> bool:
        """Records that have a timestamp of their own need none from their key."""
        record = member[0] if member and _are_records(member) else member
        return isinstance(record, dict) and bool(self._time_field(record))

    def _are_times(self, keys: list[str]) -> bool:
        if not any(map(str.isdigit, keys[0])):
            return False
        now, parsed = wall_clock(), self._format.parse(keys)
        if len(keys[0]) >= _SHORTEST_DATE and any("%" in each for each in fitting_formats(keys, now, None, None)):
            return True  # if the format is not set, their refusal offers it
        if as_count(keys[0]) is None:
            return len(parsed.unreadable) <= len(keys) // 2
        if not self._format.iso:
            return not parsed.unreadable and min(parsed.local_times) > 366 * DAY
        instants = sorted(instant for key in keys if (instant := unix_instant(key, now)))
        if len(instants) < len(keys):
            return False
        is_regular = not any(instant % MINUTE for instant in instants) and len(instants) > 1
        if is_regular or abs(instants[-1] - now) < DAY or self._endpoint.has_range or self.were_found:
            return True
        raise Mismatch(
            f'The reply has keys such as "{keys[0]}", which may be Unix times or ids',
            'If they are times, set timestampFormat, such as "UnixSeconds". If not, set timestampPath to "none".',
        )


def _are_records(member: Any) -> bool:
    return isinstance(member, list) and all(isinstance(each, dict) for each in member)
