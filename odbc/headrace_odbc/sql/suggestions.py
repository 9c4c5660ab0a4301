"""What a form may offer for the settings of a `sql` source. `form_hints` says which setting asks for what."""

from collections.abc import Callable
from typing import Any

import pyodbc

from headrace.connector.contract import BrokenTable
from headrace_odbc.client.schema import Relation
from headrace_odbc.client.sql_text import table_names
from headrace_odbc.dialects.base import Dialect
from headrace_odbc.init.detect_time import ISO, Clock, find_clocks, worth_sampling
from headrace_odbc.init.prompts import Request
from headrace_odbc.init.samples import spelling, take_sample
from headrace_odbc.sql.shape import listed


def suggestions(what: str, within: str, session: Callable[[], Dialect], locale: str) -> dict[str, str]:
    if what == "drivers":
        return dict.fromkeys(pyodbc.drivers(), "")
    if what == "dsns":
        return dict(pyodbc.dataSources())
    dialect = session()
    if what == "tables":
        own = (entry for entry in dialect.entries() if not dialect.is_internal(entry))
        entries = sorted(own, key=lambda entry: (not entry.visible, entry))
        return {spelling(entry): "view" if entry.view else "" for entry in entries}
    table, _, time_column = within.partition("\n")
    relation = _first_table(dialect, table)
    types = {column.name: column.type for column in relation.columns}
    if what == "timeColumns":
        clocks = _clocks(dialect, relation, locale, [])
        likely = {c.name: f"{c.type}, {_described(clock)}" for clock in clocks for c in clock.columns}
        return likely | {name: kind for name, kind in types.items() if name not in likely}
    if what == "timeFormats":
        clocks = _clocks(dialect, relation, locale, [time_column])
        return {format: f"reads {clock.label}" for clock in clocks[:1] for format in clock.formats}
    if what == "valueColumns":
        others = {name: kind for name, kind in types.items() if name.casefold() != time_column.casefold()}
        return {"*": "all, and any that are added later"} | others
    return types


def _first_table(dialect: Dialect, typed: str) -> Relation:
    """Of those that a name or a pattern stands for."""
    first = next(listed([typed], table_names(dialect.entries(), dialect.database), ()))
    if isinstance(first, BrokenTable):
        raise first.fault
    return dialect.describe(first.entry)


def _clocks(dialect: Dialect, relation: Relation, locale: str, named: list[str]) -> list[Clock]:
    flags: dict[str, Any] = dict.fromkeys(Request._fields, "")
    request = Request(**flags)._replace(timestamp_columns=named, locale=locale)
    columns = worth_sampling(relation.columns, request)
    return find_clocks(columns, [take_sample(dialect, relation, columns, 1)], request)


def _described(clock: Clock) -> str:
    example = f" such as {clock.values[-1]}" if clock.values else ""
    needs = "" if clock.formats[0] == ISO else f"; needs the format {' or '.join(clock.formats)}"
    return f"holds times{example}{needs}"
