"""Decides how a mapping's timestamp columns are selected, filtered and parsed, now that their types are known."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from headrace.connector.contract import TimeColumns
from headrace.errors import Fault
from headrace.timestamps.parse import TimestampFormat
from headrace_odbc.client.schema import DATED, Column, Kind
from headrace_odbc.client.values import Selected, each
from headrace_odbc.dialects.base import Dialect
from headrace_odbc.reader.where import ByDay, TimeFilter, time_filter
from headrace_odbc.sql.mapping_settings import RowSettings
from headrace_odbc.sql.settings import SqlSettings

_TIME_OF_DAY = re.compile(r"%[-_0#]?[HIklTRrXp]")
_MONTH_OR_PERIOD_NAME = re.compile(r"%[-_0#^]?[^YyCmdejFDHIklMSTRfz%\W_]")
_days = each(lambda text: text if str(text).endswith("BC") else str(text).partition(" ")[0])


class TimeSelection(NamedTuple):
    time: TimeColumns
    filter: TimeFilter
    selected: dict[Column, Selected]
    """How to select each timestamp column."""


def time_selection(
    dialect: Dialect, columns: Sequence[Column], mapping: RowSettings, source: SqlSettings, in_utc: bool = False
) -> TimeSelection:
    """`in_utc` is whether the database computes the columns in UTC, which a mapping's own zone overrules."""
    first = columns[0]
    if first.kind is Kind.TIME:
        raise Fault(
            f'The column "{first.name}" holds a time of day, with no date',
            f'Give timestampColumn as a list of the date column and "{first.name}", in that order.',
        )
    spelling = _format_in_effect(columns, mapping.timestamp_format)
    locale = mapping.locale or source.db_locale
    format = TimestampFormat(spelling, locale)
    has_names = spelling is not None and not format.numeric and _MONTH_OR_PERIOD_NAME.search(spelling)
    instants = format.absolute or (first.kind is Kind.INSTANT and len(columns) == 1)
    zone = None if instants else mapping.time_zone or ("UTC" if in_utc else source.zone())
    time = TimeColumns(
        columns=tuple(mapping.timestamp_column),
        format=None if format.iso else spelling,
        locale=locale if has_names and locale != "C" else None,
        zone=zone,
        marks_end=mapping.timestamp_marks == "end" and zone not in (None, "UTC"),
        milliseconds_column=mapping.milliseconds_column,
    )
    selected = {column: dialect.raw(column, dialect.ref(column)) for column in columns}
    if len(columns) == 1:
        return TimeSelection(time, time_filter(dialect, first, format), selected)
    if first.kind in (Kind.DATETIME, Kind.INSTANT):
        selected[first] = Selected(selected[first].expression, _days)
    return TimeSelection(time, ByDay(_day_filter(dialect, first, format, spelling, locale), format.absolute), selected)


def _format_in_effect(columns: Sequence[Column], given: str | None) -> str | None:
    """A typed date is handed over in ISO 8601, so at most the time part of the format applies to its row."""
    if columns[0].kind not in DATED:
        return given
    clock = _TIME_OF_DAY.search(given or "")
    if given is None or clock is None or columns[-1].kind in (*DATED, Kind.TIME):
        return None
    return f"%F {given[clock.start() :]}"


def _day_filter(
    dialect: Dialect, column: Column, whole: TimestampFormat, spelling: str | None, locale: str
) -> TimeFilter:
    if column.kind in DATED or whole.numeric:
        return time_filter(dialect, column, whole)
    date_part = "%F" if whole.iso or spelling is None else _TIME_OF_DAY.split(spelling)[0]
    try:
        days = TimestampFormat(re.sub(r"(%.)[^%]*$", r"\1", date_part), locale)
    except ValueError:  # the format does not start with the date
        return TimeFilter(dialect, column)
    return time_filter(dialect, column, days)
