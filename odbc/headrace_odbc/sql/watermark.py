"""Finds changed rows by a column that rises whenever a row is written.

A mark holds the column's greatest value and a sign of the rows that have it. A row that is committed later with that
same value, or written again within the same tick, changes the sign.
"""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from hashlib import blake2b

from headrace.connector.contract import Changes
from headrace.errors import Fault
from headrace_odbc.client.connection import Rows
from headrace_odbc.client.schema import DATED, Column, Kind, Relation
from headrace_odbc.client.sql_text import Sql, all_of, select_list, sql
from headrace_odbc.client.values import Selected
from headrace_odbc.dialects.base import Dialect
from headrace_odbc.reader.select import Projection

MOST_LISTED = 10_000
_MOST_SIGNED_CELLS = 20_000


class Watermark:
    def __init__(
        self,
        dialect: Dialect,
        relation: Relation,
        column: Column,
        time_columns: Mapping[Column, Selected],
        mapped: Sequence[Column],
    ) -> None:
        if column.kind is Kind.TIME or (column.kind is Kind.OTHER and column.type not in dialect.row_versions):
            raise Fault(
                f'The watermarkColumn "{column.name}" is of the type {column.type}',
                "Name a column that holds a date and time, a whole number or a rowversion.",
            )
        self._dialect, self._relation, self.column = dialect, relation, column
        self._times = Projection(dialect, list(time_columns), time_columns, MOST_LISTED)
        self._signed = Projection(dialect, [column, *mapped], {}, MOST_LISTED)
        self._greatest = dialect.raw(column, f"MAX({dialect.ref(column)})")
        self._identity = [column.name, column.type]
        self._last: str | None = None

    def changes(self, mark: str | None) -> Changes:
        present = self._advance(mark)
        since = self._opened(mark)
        if since is None or present == mark:
            return Changes(present, [() for _ in range(self._times.width)])
        # Listed after the mark was taken, so that what is written meanwhile is listed twice rather than never.
        rows = self._rows(self._times, since[0], MOST_LISTED + 1)
        return Changes(present, next(self._times.chunks(rows)).columns if len(rows) <= MOST_LISTED else None)

    def outdated(self, mark: str) -> str:
        """The same mark, as if a row had been written since."""
        identity, value, (count, _) = json.loads(mark)
        return json.dumps([identity, value, [count, 0]])

    def token(self) -> str:
        """Differs from the last one when a row was written."""
        self._last = self._advance(self._last)
        return self._last

    def _advance(self, mark: str | None) -> str:
        since = self._opened(mark)
        if mark and since and self._sign(since[0], since[1][0]) == since[1]:
            return mark
        what = select_list(self._greatest.expression)
        found = self._dialect.fetch(self._relation, self._dialect.select(what, self._relation.sql, self._from(None)))
        value = self._storable(found[0][0])
        count = 0 if value is None else self._summary(value)[0]
        return json.dumps([self._identity, value, self._sign(value, count)])

    def _opened(self, mark: str | None) -> tuple[object, list[int]] | None:
        if mark is None:
            return None
        identity, value, sign = json.loads(mark)
        return (value, sign) if identity == self._identity else None

    def _sign(self, value: object, expected_rows: int) -> list[int]:
        """The count and a hash of the rows from a value on. A crowd is only counted."""
        if expected_rows * self._signed.width > _MOST_SIGNED_CELLS:
            count, greatest = self._summary(value)
            return [count, _hash([greatest])]
        rows = self._rows(self._signed, value, expected_rows + 1)
        return [len(rows), _hash(rows)]

    def _summary(self, value: object) -> tuple[int, object]:
        what = select_list(f"{self._dialect.count}(*)", self._greatest.expression)
        head = f"SELECT {what} FROM {self._relation.sql} t WHERE "
        count, cell = self._dialect.fetch(self._relation, sql(head, self._from(value)))[0]
        return int(count), self._storable(cell)

    def _storable(self, cell: object) -> object:
        greatest = self._greatest.one(cell)
        return str(greatest) if isinstance(greatest, Decimal) else greatest

    def _rows(self, projection: Projection, value: object, limit: int) -> Rows:
        statement = self._dialect.select(projection.sql, self._relation.sql, self._from(value), limit=limit)
        return self._dialect.fetch(self._relation, statement)

    def _from(self, value: object) -> Sql:
        dialect, column = self._dialect, self.column
        lower = dialect.pageable(column)[0] if value is None else dialect.compare(column, ">=", value)
        if column.kind not in DATED:
            return lower
        # One row dated far ahead would hide every later change. The margin covers any zone.
        end = f"{datetime.now(UTC) + timedelta(days=2):%Y-%m-%d}{'' if column.kind is Kind.DATE else ' 00:00:00'}"
        return all_of(lower, dialect.compare(column, "<", end))


def _hash(rows: Sequence[object]) -> int:
    return int.from_bytes(blake2b("\n".join(sorted(map(repr, rows))).encode(), digest_size=8).digest())
