"""Gives records their local times, and near a repeated hour their order."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from headrace.base.clock import wall_clock
from headrace.batches.values import Value
from headrace.connector.time_parser import TimeParser
from headrace.sources.http.records import Record
from headrace.timestamps.repeated_hour import CONTEXT
from headrace.timestamps.units import to_datetime
from headrace.timestamps.unix_time import unix_instant
from headrace.timestamps.zones import Zone


class Row(NamedTuple):
    local_time: int
    time: Value | datetime
    """For the ledger. A time that states its offset is put in UTC, so that a range of local times can be asked for."""
    record: Record
    position: int | None = None

    @property
    def is_local(self) -> bool:
        return not isinstance(self.time, datetime)


def in_utc(instant: int) -> datetime:
    return to_datetime(instant).replace(tzinfo=UTC)


def dated(records: Sequence[Record], time_parser: TimeParser) -> tuple[list[Row], list[Row]]:
    """The rows whose timestamp is readable, and the others."""
    parsed = time_parser.format.parse([record.time for record in records])
    readable, unreadable, now = [], [], wall_clock()
    for index, (record, local_time) in enumerate(zip(records, parsed.local_times, strict=True)):
        if index in parsed.unreadable:
            if time_parser.format.iso and (instant := unix_instant(record.time, now)):
                readable.append(Row(instant, in_utc(instant), record))
            else:
                unreadable.append(Row(0, record.time, record))
        elif (offset := parsed.offsets.get(index)) is None:
            readable.append(Row(local_time, record.time, record))
        else:
            readable.append(Row(local_time - offset, in_utc(local_time - offset), record))
    return readable, unreadable


def surroundings(zone: Zone, low: int, high: int) -> list[tuple[int, int]]:
    """Each repeated hour near these local times, with the local times around it that are its evidence."""
    shifts = zone.shifts(low - CONTEXT, high + CONTEXT)
    return [(shift.start - CONTEXT, shift.end + CONTEXT) for shift in shifts if shift.repeated]


def with_positions(rows: list[Row], zone: Zone, low: int, high: int) -> list[Row]:
    """Numbers the rows around each repeated hour that lies wholly within the local times asked for.

    Counting from the start of those surroundings gives a row the same number in every reply.
    """
    local_times = [row.local_time for row in rows]
    for start, end in surroundings(zone, min(local_times), max(local_times)) if rows else ():
        inside = [index for index, local_time in enumerate(local_times) if start <= local_time < end]
        steps = [local_times[two] - local_times[one] for one, two in pairwise(inside)]
        rising, falling = sum(step > 0 for step in steps), sum(step < 0 for step in steps)
        # A reply that is merely sorted newest first may have like local times in either order.
        if low <= start and end <= high and (rising > falling or falling > rising > 0):
            for position, index in enumerate(inside if rising > falling else reversed(inside)):
                rows[index] = rows[index]._replace(position=position)
    return rows
