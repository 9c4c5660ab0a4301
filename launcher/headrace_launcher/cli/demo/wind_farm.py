"""A made-up wind farm whose SCADA system writes to SQLite, in local time as such systems do."""

import math
import random
import sqlite3
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

ZONE = "America/Los_Angeles"
TURBINES = ("T01", "T02", "T03")
HISTORY = timedelta(days=2)
LIVE_TABLE = "farm_live"

_INTERVAL = timedelta(minutes=10)
_EVENT_PERIOD = 7
_EVENTS_TABLE = "turbines_events_data"
_TURBINE_TABLES = [f"turbine_{number}_10min_data" for number in range(1, len(TURBINES) + 1)]
_EVENTS = [
    (110, "Yaw correction", "Nacelle turned into the wind"),
    (214, "Gearbox oil warm", "Cooling fan started"),
    (305, "Gust", "Blades pitched out"),
    (420, "Cable untwist", "Automatic restart"),
]


def connector_settings() -> dict[str, Any]:
    rpm_meta = {"min": "Gen_RPM_Min", "max": "Gen_RPM_Max"}
    history = {
        "timestampColumn": "PCTimeStamp",
        "timestampFormat": "%m/%d/%Y %T",
        "period": "10min",
        "columns": [
            {"dataPoint": "Gen_RPM_Avg", "description": "Generator RPM", "meta": rpm_meta},
            {"dataPoint": "Amb_WindSpeed_Avg", "description": "Wind speed"},
            {"dataPoint": "Grd_Power_Avg", "description": "Active power"},
        ],
    }
    live = {
        "timestampColumn": "PCTimeStamp",
        "timestampFormat": "%F %T",
        "columns": [{"dataPoint": "WindSpeed_ms"}, {"dataPoint": "Power_kW"}],
    }
    events = {
        "timestampColumn": "TimeDetected",
        "timestampFormat": "%F %T",
        "dataPointColumns": ["UnitTitle"],
        "dataPointSuffix": ".event",
        "descriptionColumns": ["EventCodeText", "Remark"],
        "valueColumn": ["EventCodeNumber"],
    }
    return {
        "driver": {"DRIVER": "${{ drivers }}/lib/libsqlite3odbc.so", "Timeout": "200"},
        "deviceModel": "SampleWindFarm",
        "dbTimeZone": ZONE,
        "pollPeriod": 1,
        "timeseries": [{"tables": _TURBINE_TABLES, "settings": history}, {"tables": [LIVE_TABLE], "settings": live}],
        "events": [{"tables": [_EVENTS_TABLE], "settings": events}],
    }


def _power(wind: float) -> float:
    """In kW, for a 2 MW turbine that starts at 3 m/s and reaches its rating at 12."""
    return 2000 * min(max((wind**3 - 27) / (12**3 - 27), 0), 1)


def _local(moment: datetime, spelling: str = "%Y-%m-%d %H:%M:%S") -> str:
    return moment.astimezone(ZoneInfo(ZONE)).strftime(spelling)


class WindFarm:
    def __init__(self, file: Path, now: datetime) -> None:
        """Creates the database, with its history up to `now`."""
        self.values_written = 0
        self._random = random.Random(0)
        self._second = 0
        self._database = sqlite3.connect(file)
        self._database.execute("PRAGMA journal_mode = WAL")
        self._database.execute("PRAGMA synchronous = OFF")
        measures = "Gen_RPM_Avg REAL, Gen_RPM_Min REAL, Gen_RPM_Max REAL, Amb_WindSpeed_Avg REAL, Grd_Power_Avg REAL"
        for table in _TURBINE_TABLES:
            self._create(table, "PCTimeStamp", measures)
        self._create(LIVE_TABLE, "PCTimeStamp", "WindSpeed_ms REAL, Power_kW REAL")
        self._create(
            _EVENTS_TABLE, "TimeDetected", "UnitTitle TEXT, EventCodeNumber INT, EventCodeText TEXT, Remark TEXT"
        )
        self._next_interval = now.replace(minute=0, second=0, microsecond=0) - HISTORY
        with self._database:
            self._write_intervals(now)

    def close(self) -> None:
        self._database.close()

    def advance(self, now: datetime) -> None:
        """Writes what is due: a live row each second, an event now and then, and the ten-minute rows."""
        second = int(now.timestamp())
        if second == self._second:
            return
        self._second = second
        moment = datetime.fromtimestamp(second, UTC)
        wind = self._wind(moment)
        with self._database:
            self._insert(LIVE_TABLE, 2, _local(moment), round(wind, 2), round(len(TURBINES) * _power(wind), 1))
            if second % _EVENT_PERIOD == 0:
                self._write_event(moment)
            self._write_intervals(moment)

    def _write_intervals(self, now: datetime) -> None:
        while (moment := self._next_interval) <= now:
            for table in _TURBINE_TABLES:
                wind = self._wind(moment)
                rpm = min(700 + 80 * wind, 1680)
                readings = (round(reading, 1) for reading in (rpm, 0.93 * rpm, 1.06 * rpm, wind, _power(wind)))
                self._insert(table, 3, _local(moment, "%m/%d/%Y %H:%M:%S"), *readings)
            if self._random.random() < 0.1:
                self._write_event(moment)
            self._next_interval += _INTERVAL

    def _write_event(self, moment: datetime) -> None:
        self._insert(_EVENTS_TABLE, 1, _local(moment), self._random.choice(TURBINES), *self._random.choice(_EVENTS))

    def _wind(self, moment: datetime) -> float:
        hours = moment.timestamp() / 3600
        return 8.5 + 2.5 * math.sin(hours * math.tau / 24) + math.sin(hours / 1.3) + self._random.uniform(-0.4, 0.4)

    def _create(self, table: str, time_column: str, columns: str) -> None:
        self._database.execute(f"CREATE TABLE {table} ({time_column} TEXT, {columns})")
        self._database.execute(f"CREATE INDEX {table}_time ON {table} ({time_column})")

    def _insert(self, table: str, points: int, *row: object) -> None:
        self._database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
        self.values_written += points
