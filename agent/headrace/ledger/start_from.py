"""Which rows of a table `startFrom` asks for."""

from datetime import datetime
from typing import NamedTuple

from headrace.connector.rows import BEGINNING
from headrace.connector.time_parser import TimeParser
from headrace.ledger.source import SourceLedger
from headrace.timestamps.units import HOUR, SECOND, to_micros

_LEAST_OFFSET = -12 * HOUR


class Start(NamedTuple):
    local_time: int
    lowest: int
    """No wanted row has an older local time."""
    instant: int | None = None
    """What counts for a row that states its offset, unless `startFrom` was given as a local time."""

    def admits(self, local_time: int, stated_offset: int | None) -> bool:
        return (
            local_time >= self.local_time
            if stated_offset is None or self.instant is None
            else local_time - stated_offset >= self.instant
        )


def start_of(source: SourceLedger, time_parser: TimeParser) -> Start:
    given, file = source.settings.start_from, source.file
    if file.fact("first start") is None:
        file.set_fact("first start", source.now())
    if given is None or not time_parser.time.columns:
        return Start(BEGINNING, BEGINNING)
    moment = to_micros(given) if isinstance(given, datetime) else file.fact("first start") - round(given * SECOND)
    moment -= moment % SECOND
    if isinstance(given, datetime) and not given.tzinfo:
        return Start(moment, moment)
    local_time = time_parser.zone.local_time(moment)
    may_state_offsets = time_parser.format.iso or any(token.letter in ("z", "Z") for token in time_parser.format.tokens)
    return Start(local_time, min(local_time, moment + _LEAST_OFFSET) if may_state_offsets else local_time, moment)
