"""Decides how a mapping's rows are dated, now that the types of its timestamp columns are known.

Expands a mapping's `tables` against the tables that the database has now.

Fits a mapping to the columns of one table.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from headrace.base.names import Pattern, fill, is_exclusion, is_pattern
from headrace.connector.columns import Expansion
from headrace.connector.contract import BrokenTable, Note, Point, Quality, Schedule, Shape, TimeColumns, as_name
from headrace.errors import Fault
from headrace.timestamps.parse import TimestampFormat
from headrace_odbc.client.schema import DATED, Column, Entry, Kind, Relation, Selected, each
from headrace_odbc.client.sql_text import Names, column_names
from headrace_odbc.dialects.base import Dialect
from headrace_odbc.reader.where import ByDay, TimeFilter, time_filter
from headrace_odbc.sql.mapping_settings import EventMapping, EventSettings, RowSettings, SeriesMapping, SeriesSettings
from headrace_odbc.sql.settings import SqlSettings

_TIME_OF_DAY = re.compile(r"%[-_0#]?[HIklTRrXp]")
_MONTH_OR_PERIOD_NAME = re.compile(r"%[-_0#^]?[^YyCmdejFDHIklMSTRfz%\W_]")
_days = each(lambda text: text if str(text).endswith("BC") else str(text).partition(" ")[0])


class TimeParser(NamedTuple):
    time: TimeColumns
    filter: TimeFilter
    selected: dict[Column, Selected]
    """How to select each timestamp column."""


def dating(dialect: Dialect, columns: Sequence[Column], mapping: RowSettings, source: SqlSettings) -> TimeParser:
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
    zone = None if instants else mapping.time_zone or source.db_time_zone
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
        return TimeParser(time, time_filter(dialect, first, format), selected)
    if first.kind in (Kind.DATETIME, Kind.INSTANT):
        selected[first] = Selected(selected[first].expression, _days)
    return TimeParser(time, ByDay(_day_filter(dialect, first, format, spelling, locale), format.absolute), selected)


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


class Listed(NamedTuple):
    entry: Entry
    spelling: str
    """As it was typed or, for a pattern, as the database spells it."""
    match: str | None = None
    """The part that a pattern matched."""


def listed(tables: list[str], names: Names[Entry], reserved: Collection[Entry]) -> Iterator[Listed | BrokenTable]:
    """No pattern takes in a `reserved` table."""
    patterns = [text for text in tables if (is_pattern(text) or is_exclusion(text)) and not names.knows(text)]
    taken = set(reserved)
    for text in tables:
        if text not in patterns:
            try:
                entry = names.find(text)
            except Fault as fault:
                yield BrokenTable(text, fault)
            else:
                taken.add(entry)
                yield Listed(entry, text)
    for text in filter(is_exclusion, patterns):
        taken.update(each.entry for each in _matching(text.strip()[1:], names))
    for text in (text for text in patterns if not is_exclusion(text)):
        found = [each for each in _matching(text, names) if each.entry not in reserved]
        if not found:
            remedy = f"Check the pattern, unless its first table is yet to be made. {names.listing()}"
            yield BrokenTable(text, Fault(f'No table in {names.owner} matches "{text}"', remedy))
        yield from (each for each in found if each.entry not in taken)
        taken.update(each.entry for each in found)


def _matching(text: str, names: Names[Entry]) -> list[Listed]:
    """A pattern with no dot looks where a bare name would. One with a dot may also name the schema."""
    pattern, found = Pattern(names.unquoted(text)), []
    schema, dot, table = names.unquoted(text).partition(".")
    in_schema, in_table = Pattern(schema), Pattern(table)
    for entry in sorted(names.all):
        if entry.visible and (match := pattern.match(entry.name)) is not None:
            found.append(Listed(entry, entry.name, match))
        elif dot and in_schema.match(entry.schema) is not None and (match := in_table.match(entry.name)) is not None:
            only_schema = is_pattern(schema) and not is_pattern(table)
            part = in_schema.match(entry.schema) if only_schema else match
            found.append(Listed(entry, f"{entry.schema}.{entry.name}", part))
    return found


ROW_ID = "$rowid"


class Fitting:
    def __init__(
        self,
        dialect: Dialect,
        relation: Relation,
        listed: Listed,
        mapping: SeriesMapping | EventMapping,
        source: SqlSettings,
    ) -> None:
        rows, options = mapping.settings, mapping.options
        self._relation, self._rows, self._spelling = relation, rows, listed.spelling
        self._hidden = relation.row_id if relation.row_id and relation.row_id not in relation.columns else None
        self._by_name = {c.name: c for c in relation.columns} | ({ROW_ID: self._hidden} if self._hidden else {})

        self.notes: list[Note] = []
        self.watermark = self.column(options.watermark_column) if options.watermark_column else None
        self.time_columns = [self.column(name) for name in rows.timestamp_column]
        self.dating = dating(dialect, self.time_columns, rows, source) if self.time_columns else None
        points = self._points(rows)
        descriptions = rows.description_columns if isinstance(rows, EventSettings) else []
        typed = [*self._roles(), *descriptions]
        typed += [column for point in points for column in (*point.columns, *(column for _, column in point.meta))]
        mapped = {spelling: self.column(spelling) for spelling in typed}
        self.mapped = list(dict.fromkeys(mapped.values()))
        spellings = {column: spelling for spelling, column in reversed([*mapped.items(), *self._by_name.items()])}
        self.spellings = list(dict.fromkeys([*map(spellings.__getitem__, self._by_name.values()), *mapped]))

        time = self.dating.time if self.dating else TimeColumns(())
        self.series = [mapped[spelling] for spelling in rows.series_columns]
        identifying = {*(mapped[spelling] for spelling in time.all_columns), *self.series}
        key = () if identifying.issuperset(relation.primary_key) else relation.primary_key
        rising = next((each for each in (relation.integer_key, self._hidden) if each and each not in identifying), None)
        entry, part = relation.entry, listed.match or relation.entry.name
        codes = tuple((as_name(value), code) for value, code in rows.quality_map.items())
        self.shape = Shape(
            name=options.name or listed.spelling,
            origin=entry.name if entry.visible else f"{entry.schema}.{entry.name}",
            kind="event" if isinstance(rows, EventSettings) else "timeseries",
            time=time,
            points=points,
            series_columns=tuple(rows.series_columns),
            description_columns=tuple(descriptions),
            key_columns=tuple(spellings[column] for column in key),
            order_column=rows.order_column or (spellings[rising] if rising else None),
            quality=Quality(rows.quality_column, codes) if rows.quality_column else None,
            lookup_column=rows.lookup_column,
            device_id=options.device_id and fill(options.device_id, match=part, base=part, table=entry.name),
            schedule=Schedule(
                options.poll_period,
                options.recheck_window,
                options.back_fill_depth,
                may_rest=listed.match is not None and isinstance(rows, SeriesSettings) and bool(time.columns),
            ),
        )
        vars(self).pop("_names", None)  # it is large, and needed again only for a name in another spelling

    @cached_property
    def _names(self) -> Names[Column]:
        return column_names(self._relation.columns, self._spelling)

    def column(self, name: str) -> Column:
        return self._by_name.get(name) or self._names.find(name)

    def _roles(self) -> Iterator[str]:
        """The columns that say something of a row, other than its values."""
        rows = self._rows
        yield from (*rows.timestamp_column, *rows.series_columns)
        yield from filter(None, (rows.milliseconds_column, rows.quality_column, rows.order_column))

    def _points(self, rows: SeriesSettings | EventSettings) -> tuple[Point, ...]:
        if isinstance(rows, EventSettings):
            return rows.points()
        reserved = [*map(self.column, self._roles()), *filter(None, (self.watermark, self._relation.integer_key))]
        expansion = Expansion(
            rows.columns, self._names, reserved, "." if rows.series_columns else "", rows.first_value()
        )
        self.notes += expansion.notes()
        return expansion.points
