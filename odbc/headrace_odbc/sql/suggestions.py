"""What a form may offer for the settings of a `sql` source. `form_hints` says which setting asks for what."""

from collections.abc import Callable

import pyodbc

from headrace.connector.contract import BrokenTable
from headrace_odbc.client.names import table_names
from headrace_odbc.client.schema import Relation
from headrace_odbc.dialects.base import Dialect
from headrace_odbc.sql.detect_format import ISO
from headrace_odbc.sql.detect_time import TimeCandidate, TimeHints, time_candidates, worth_sampling
from headrace_odbc.sql.name_hints import spelling
from headrace_odbc.sql.samples import take_sample
from headrace_odbc.sql.table_patterns import listed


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
        candidates = _candidates(dialect, relation, locale, [])
        likely = {c.name: f"{c.type}, {_described(candidate)}" for candidate in candidates for c in candidate.columns}
        return likely | {name: kind for name, kind in types.items() if name not in likely}
    if what == "timeFormats":
        candidates = _candidates(dialect, relation, locale, [time_column])
        return {format: f"reads {candidate.label}" for candidate in candidates[:1] for format in candidate.formats}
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


def _candidates(dialect: Dialect, relation: Relation, locale: str, named: list[str]) -> list[TimeCandidate]:
    hints = TimeHints(named, locale=locale)
    columns = worth_sampling(relation.columns, hints)
    return time_candidates(columns, [take_sample(dialect, relation, columns, 1)], hints)


def _described(candidate: TimeCandidate) -> str:
    example = f" such as {candidate.values[-1]}" if candidate.values else ""
    needs = "" if candidate.formats[0] == ISO else f"; needs the format {' or '.join(candidate.formats)}"
    return f"holds times{example}{needs}"
