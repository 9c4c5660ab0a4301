"""Tells a ledger that comes from a backup that more may have been sent than it knows."""

from contextlib import closing
from pathlib import Path

from headrace.connector.time_parser import TIME_SETTINGS
from headrace.ledger.store.file import LedgerFile
from headrace.ledger.store.outbox import mark_restored
from headrace.ledger.store.tables import stored_tables
from headrace.timestamps.ranges import Range
from headrace.timestamps.units import HOUR
from headrace.timestamps.zones import Zone


def prepare_restored(path: Path, made: int, now: int) -> set[Range]:
    """Returns the instants of each repeated hour since the backup was made, whose rows it cannot vouch for."""
    with closing(LedgerFile(path)) as file, file.transaction():
        states = [file.state(table.id) for table in stored_tables(file)]
        mark_restored(file, [state.id for state in states], made, now)
        for state in states:
            if state.scan.ended_at:
                state.scan.want(whole=True)
        numbers = {state.mapping.time_settings for state in states if state.mapping.time_settings > 0}
        zones = {file.definition(TIME_SETTINGS, number).zone for number in numbers}
    return {
        (shift.start - shift.before, shift.end - shift.after)
        for zone in (Zone(name) for name in zones if name)
        for shift in zone.shifts(zone.local_time(made) - HOUR, zone.local_time(now) + HOUR)
        if shift.repeated
    }
