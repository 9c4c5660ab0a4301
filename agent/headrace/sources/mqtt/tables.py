"""The one table of an `mqtt` source."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import NamedTuple

from headrace.base.clock import wall_clock
from headrace.batches.by_path import GOOD
from headrace.batches.values import Value
from headrace.connector.contract import Chunk, Columns, Note, Span, TimeColumns
from headrace.connector.tags import Sample, TagTable, as_columns
from headrace.timestamps.units import to_datetime
from headrace.timestamps.zones import Zone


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


class Messages(TagTable):
    """With a zone, times are handed over as text, so that the ledger settles local ones as it does a database's."""

    def __init__(self, zone: str | None, preview: Callable[[], tuple[Sequence[PathValue], list[Note]]]) -> None:
        super().__init__("", {}, pushed=True)
        self._zone = Zone(zone) if zone else None
        self._preview = preview
        self._notes: list[Note] = []
        self.shape = replace(self.shape, origin="messages")
        if zone:
            self.shape = replace(self.shape, time=TimeColumns(("instant",), zone=zone), order_column="order")
            self.columns = (*self.columns, "order")  # type: ignore[assignment]

    def columns_of(self, readings: Sequence[PathValue]) -> Columns:
        """The ledger knows a reading that it has stored, but takes two alike in one batch for two."""
        readings = list({self._identity(reading, index): reading for index, reading in enumerate(readings)}.values())
        columns = as_columns(Sample(path, when.local_time, value, when.quality) for path, when, value in readings)
        if not self._zone:
            return columns
        texts = {
            when: to_datetime(when.local_time).isoformat(timespec="microseconds") + ("" if when.is_local else "Z")
            for when in {reading.when for reading in readings}
        }
        now = wall_clock()
        return {**columns, "instant": [texts[r.when] for r in readings], "order": range(now - len(readings), now)}

    def _identity(self, reading: PathValue, index: int) -> object:
        may_repeat = self._zone and reading.when.is_local and self._zone.shift_at(reading.when.local_time)
        return index if may_repeat else (reading, type(reading.value))

    def read(self, span: Span, columns: Sequence[str]) -> Generator[Chunk, None, None]:
        yield from ()

    def peek(self) -> Columns:
        readings, self._notes = self._preview()
        return self.columns_of(readings)

    def notes(self) -> list[Note]:
        return self._notes
