"""What the children answer, as plain data."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import orjson

from headrace.errors import Fault
from headrace_proto.v1.readings_pb2 import Reading


class UnknownPath(Fault):
    """No source has the path."""


class Value(NamedTuple):
    instant: int
    json: bytes
    """Empty in the news that a retraction has left the path with no value."""
    quality: int
    """The OPC code."""
    is_time_in_doubt: bool

    @classmethod
    def of(cls, reading: Reading) -> Self:
        return cls(reading.ts_source, reading.value, reading.quality, bool(reading.time_quality))

    @property
    def fragment(self) -> orjson.Fragment:
        """For `orjson.dumps`. Parsing the JSON would round long numbers."""
        return orjson.Fragment(self.json)


class Series(NamedTuple):
    readings: Sequence[Reading] = ()
    """Oldest first."""
    is_cut: bool = False
    """The source holds more than this."""
    is_kept: bool = True
    """False if the source keeps no history of the path."""

    def values(self) -> Iterator[Value]:
        return map(Value.of, self.readings)
