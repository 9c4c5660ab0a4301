"""Names of tables and columns, as a database's users spell them."""

import re
from collections.abc import Iterable

from headrace.base import names
from headrace_odbc.client.schema import Column, Entry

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
