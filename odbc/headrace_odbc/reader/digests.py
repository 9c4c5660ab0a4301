"""Has the database hash each row, and sum up the hashes of a span."""

import zlib
from collections.abc import Sequence

from headrace.connector.contract import ROW_HASH, Digest, Span
from headrace.errors import Fault
from headrace_odbc.client.schema import Column, Kind
from headrace_odbc.client.sql_text import select_list
from headrace_odbc.client.values import Bundle
from headrace_odbc.dialects.base import Dialect
from headrace_odbc.reader.access_path import AccessPath

HASH_COLUMN = Column(ROW_HASH, Kind.INTEGER, "hash")


def _salted(columns: Sequence[Column]) -> tuple[list[Column], int]:
    """The salt is of the columns' types, since the same bytes or digits are another value in another type."""
    distinct = [column for column in dict.fromkeys(columns) if column != HASH_COLUMN]
    return distinct, zlib.crc32(repr([(column.name, column.type) for column in distinct]).encode()) >> 1


def row_hash(dialect: Dialect, columns: Sequence[Column]) -> str:
    if (found := dialect.row_hash(*_salted(columns))) is None:
        raise Fault("The database cannot hash one of its columns", "No action is needed: the rows are fetched instead.")
    return found


def hash_bundle(dialect: Dialect, columns: Sequence[Column]) -> Bundle:
    expression, convert = dialect.fetched_hash(row_hash(dialect, columns))
    return Bundle(expression, [HASH_COLUMN], lambda cells: [convert(cells) if convert else cells])


def gathered_hashes(dialect: Dialect, columns: Sequence[Column]) -> tuple[str, list[str]] | None:
    return dialect.gather_hashes(*_salted(columns))


def span_digest(access: AccessPath, span: Span, columns: Sequence[Column]) -> Digest:
    dialect, relation = access.dialect, access.relation
    what = select_list(f"{dialect.count}(*)", dialect.hash_total(row_hash(dialect, columns)))
    ((rows, total),) = dialect.fetch(relation, dialect.select(what, relation.sql, access.filter.select(span).where))
    return Digest(int(rows), int(total or 0))
