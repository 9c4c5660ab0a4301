"""Pieces of SQL that carry their bound values with them.

Names as a database's users spell them.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from headrace.base import names
from headrace_odbc.client.schema import Column, Entry


class Sql(NamedTuple):
    text: str
    values: tuple[object, ...] = ()


class Excerpt(Sql):
    """A statement of which only some rows are fetched, for databases whose SQL may have no row limit."""

    skip: int
    limit: int

    @classmethod
    def of(cls, statement: Sql, skip: int, limit: int) -> "Excerpt":
        excerpt = cls(*statement)
        excerpt.skip, excerpt.limit = skip, limit
        return excerpt


ALWAYS = Sql("1 = 1")


def sql(*parts: Sql | str) -> Sql:
    """The parts in a row. A plain string is SQL text, never a value."""
    text = "".join(part if isinstance(part, str) else part.text for part in parts)
    return Sql(text, tuple(value for part in parts if not isinstance(part, str) for value in part.values))


def all_of(*conditions: Sql) -> Sql:
    return _joined(" AND ", [condition for condition in conditions if condition != ALWAYS] or [ALWAYS])


def any_of(*conditions: Sql) -> Sql:
    return conditions[0] if len(conditions) == 1 else sql("(", _joined(" OR ", conditions), ")")


def _joined(separator: str, parts: Iterable[Sql]) -> Sql:
    return sql(*[piece for part in parts for piece in (separator, part)][1:])


_QUOTED = re.compile(r'"((?:[^"]|"")+)"|\[((?:[^\]]|\]\])+)\]|`((?:[^`]|``)+)`')


class Names(names.Names[names.Named]):
    """SQL's quotes do not count either."""

    _lead = "This account sees"

    @staticmethod
    def unquoted(typed: str) -> str:
        return _QUOTED.sub(_unquoted, typed)

    def listing(self) -> str:
        if not self.all:
            return f"This account sees no {self._what} there. Check the database's name and the account's permissions."
        return super().listing()


def table_names(entries: list[Entry], database: str) -> Names[Entry]:
    bare = [(entry.name, entry) for entry in entries if entry.visible]
    return Names([*bare, *((f"{entry.schema}.{entry.name}", entry) for entry in entries)], "table", database)


def column_names(columns: Iterable[Column], table: str) -> Names[Column]:
    return Names(((column.name, column) for column in columns), "column", f'the table "{table}"')


def _unquoted(match: re.Match[str]) -> str:
    closing = match[0][-1]
    return match[0][1:-1].replace(closing * 2, closing)
