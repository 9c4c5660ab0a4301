"""Expands a mapping's `tables` against the tables that the database has now."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from headrace.base.names import Pattern, is_exclusion, is_pattern
from headrace.connector.contract import BrokenTable
from headrace.errors import Fault
from headrace_odbc.client.names import Names
from headrace_odbc.client.schema import Entry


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
