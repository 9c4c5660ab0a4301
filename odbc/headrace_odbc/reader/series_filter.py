"""A condition for the rows of some series. It may take in others too, and never leaves out one of theirs."""

import re
from collections.abc import Collection

from headrace_odbc.client.schema import Column, Kind
from headrace_odbc.client.sql_text import ALWAYS, Sql, all_of, any_of, sql
from headrace_odbc.dialects.base import Dialect

_MOST_NAMES = 100
_LONGEST_NAME = 1000
_UNTYPED = (Kind.NUMBER_OR_TEXT, Kind.ANY)
KINDS = (Kind.INTEGER, Kind.TEXT, *_UNTYPED)
_NEVER = Sql("1 = 0")
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_NUMBER_LIKE = re.compile(r"[-+.0-9eE\s]*|-?Infinity")
_NULL_OR_BLOB = re.compile(r"null|([0-9a-f]{2})+")
# With the character before, which a collation may join to an accent.
_NOT_LITERAL = re.compile(r".?[^A-Za-z0-9 ./:-]+", re.DOTALL)


def among(dialect: Dialect, column: Column, names: Collection[str]) -> Sql:
    """`names` are the column's values by `as_name`. The column is of one of `KINDS`."""
    if len(names) > _MOST_NAMES:
        return ALWAYS
    conditions = [_named(dialect, column, name) for name in sorted(names)]
    if any(map(_NULL_OR_BLOB.fullmatch, names if column.kind is not Kind.INTEGER else {"null"} & set(names))):
        conditions.append(dialect.pageable(column)[1])
    return ALWAYS if ALWAYS in conditions else any_of(*[each for each in conditions if each != _NEVER] or [_NEVER])


def _named(dialect: Dialect, column: Column, name: str) -> Sql:
    if not name or len(name) > _LONGEST_NAME or "\0" in name:
        return ALWAYS
    if column.kind is Kind.TEXT:
        return _spelled(dialect, column, name)
    is_integer = _INTEGER.fullmatch(name)
    if column.kind is Kind.INTEGER:
        if not is_integer:
            return _NEVER
        return dialect.compare(column, "=", int(name)) if abs(int(name)) < 2**63 else ALWAYS
    # SQLite may hold the name as an integer, a real or text, and takes a bound that looks like a number for one.
    if is_integer and abs(int(name)) < 2**53:
        return any_of(dialect.compare(column, "=", int(name)), _spelled(dialect, column, name))
    return ALWAYS if _NUMBER_LIKE.fullmatch(name) else _spelled(dialect, column, name)


def _spelled(dialect: Dialect, column: Column, name: str) -> Sql:
    """The name, with any number of blanks after it."""
    if dialect.conservative or not (name.isascii() and name.isprintable()):
        # The column's character set may have no spelling for the others, or several.
        return dialect.compare(column, "LIKE", _NOT_LITERAL.sub("%", name) + "%")
    # The range is for an index. Blanks sort before digits in every collation.
    return all_of(
        dialect.compare(column, ">=", name),
        dialect.compare(column, "<", f"{name}1"),
        sql(f"RTRIM({dialect.ref(column)}) = ", dialect.bound(column, name)),
    )
