"""The one table of an `mqtt` source."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import NamedTuple

from headrace.base.clock import wall_clock
from headrace.batches.by_path import GOOD
from headrace.batches.values import Value
from headrace.connector.contract import Chunk, Columns, Envelope, Note, Span, TimeColumns
from headrace.connector.tags import ORDER, Sample, TagTable, as_messages
from headrace.timestamps.units import to_datetime


class When(NamedTuple):
    local_time: int
    is_local: bool = False
    """It is a reading of the clock of `timeZone`, and otherwise an instant."""
    is_own: bool = True
    """The message states it."""
    quality: int = GOOD


class PathValue(NamedTuple):
    path: str
    when: When
    value: Value


class Parsed(NamedTuple):
    envelope: Envelope
    readings: Sequence[PathValue]


class Messages(TagTable):
    """With a zone, times are handed over as text, so that the ledger settles local ones as it does a database's."""

    def __init__(self, zone: str | None, preview: Callable[[], tuple[Sequence[PathValue], list[Note]]]) -> None:
        super().__init__("", {}, pushed=True, messages=True)
        self._zone = zone
        self._preview = preview
        self._notes: list[Note] = []
        self.shape = replace(self.shape, origin="messages")
        if zone:
            self.shape = replace(self.shape, time=TimeColumns(("instant",), zone=zone), order_column=ORDER)
            self.columns = (*self.columns, ORDER)

    def columns_of(self, messages: Sequence[Parsed]) -> Columns:
        readings = [reading for message in messages for reading in message.readings]
        samples = [Sample(path, when.local_time, value, when.quality) for path, when, value in readings]
        columns = as_messages(samples, [message.envelope for message in messages for _ in message.readings])
        if not self._zone:
            return columns
        texts = {
            when: to_datetime(when.local_time).isoformat(timespec="microseconds") + ("" if when.is_local else "Z")
            for when in {reading.when for reading in readings}
        }
        now = wall_clock()
        return {**columns, "instant": [texts[r.when] for r in readings], ORDER: range(now - len(readings), now)}

    def read(self, span: Span, columns: Sequence[str]) -> Generator[Chunk, None, None]:
        yield from ()

    def peek(self) -> Columns:
        readings, self._notes = self._preview()
        return self.columns_of([Parsed(Envelope(0), readings)])

    def notes(self) -> list[Note]:
        return self._notes
