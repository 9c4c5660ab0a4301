"""PostgreSQL."""

import itertools
import math
import re
import sys
from array import array
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from types import MappingProxyType
from typing import Any

from headrace.batches.values import are_ordinary
from headrace.errors import Fault
from headrace.timestamps.packed import PackedTimestamps
from headrace_odbc.client import values
from headrace_odbc.client.connection import Rows
from headrace_odbc.client.schema import Column, Entry, Kind, Relation, unique_keys
from headrace_odbc.client.sql_text import Sql, sql
from headrace_odbc.client.values import Bundle, Cells, Selected
from headrace_odbc.dialects.base import Dialect

_KINDS = {
    **dict.fromkeys(("int2", "int4", "int8"), Kind.INTEGER),
    **dict.fromkeys(("text", "varchar", "bpchar"), Kind.TEXT),
    **dict.fromkeys(("time", "timetz"), Kind.TIME),
    "numeric": Kind.DECIMAL,
    "float8": Kind.DOUBLE,
    "date": Kind.DATE,
    "timestamp": Kind.DATETIME,
    "timestamptz": Kind.INSTANT,
}
_SELECTED = {
    "numeric": Selected("{}::text", values.decimals),
    "money": Selected("{}::numeric::text", values.decimals),
    "bool": Selected("{}::int", values.booleans),
    "bit(1)": Selected("{}::int", values.booleans),
    "oid": Selected("{}::int8"),
    "bytea": Selected("encode({}, 'hex')"),
    "timestamp": Selected("{}::text", values.iso_local),
    "timestamptz": Selected("({} AT TIME ZONE 'UTC')::text", values.iso_utc),
}
_WIDENED_SINGLE = Selected("{}::float8", values.singles)
_ENTRIES = """
SELECT n.nspname::text, c.relname::text, c.relkind::text, pg_table_is_visible(c.oid)::int, c.oid::int8
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_|^information_schema$'"""
_COLUMNS = """
SELECT a.attnum, a.attname::text,
  CASE WHEN y.typcategory = 'A' THEN 'array'
    WHEN a.atttypid = 'bit'::regtype AND a.atttypmod = 1 THEN 'bit(1)'
    ELSE coalesce(base.typname, y.typname)::text END
FROM pg_attribute a JOIN pg_type y ON y.oid = a.atttypid LEFT JOIN pg_type base ON base.oid = y.typbasetype
WHERE a.attrelid = CAST(? AS int8)::oid AND a.attnum > 0 AND NOT a.attisdropped"""
_SIGNATURE = """
SELECT sum(hashtext(concat(attnum, attname, atttypid)))::text FROM pg_attribute
WHERE attrelid = CAST(? AS int8)::oid AND attnum > 0 AND EXISTS (
  SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE c.oid = CAST(? AS int8)::oid AND n.nspname = CAST(? AS name) AND c.relname = CAST(? AS name))"""
# The outer join gives a row of typed NULLs without running the query.
_QUERY_TYPES = """
SELECT CASE WHEN y.typcategory = 'A' THEN 'array' ELSE coalesce(base.typname, y.typname)::text END
FROM (SELECT 1) one LEFT JOIN (SELECT * FROM {query} t LIMIT 0) t ON true
CROSS JOIN unnest(ARRAY[{types}]) WITH ORDINALITY a(type, place)
JOIN pg_type y ON y.oid = a.type LEFT JOIN pg_type base ON base.oid = y.typbasetype ORDER BY a.place"""
# Tables that inherit from one may repeat its ids.
_PRIMARY_KEY = """
SELECT unnest(k.conkey) FROM pg_constraint k JOIN pg_class c ON c.oid = k.conrelid
WHERE k.contype = 'p' AND c.oid = CAST(? AS int8)::oid
  AND NOT (c.relkind = 'r' AND c.relhassubclass AND cardinality(k.conkey) = 1)"""
_UNIQUE_KEYS = """
SELECT i.indexrelid::int8, a.attname::text, (NOT a.attnotnull)::int
FROM pg_index i JOIN pg_class c ON c.oid = i.indrelid CROSS JOIN generate_series(0, array_length(i.indclass, 1) - 1) n
LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = i.indkey[n]
WHERE c.oid = CAST(? AS int8)::oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL
  AND NOT (c.relkind = 'r' AND c.relhassubclass)"""
_ESTIMATE = """
SELECT sum(reltuples)::int8 FROM pg_class WHERE reltuples > 0 AND relkind <> 'p' AND oid IN (
  SELECT CAST(? AS int8)::oid UNION SELECT inhrelid FROM pg_inherits WHERE inhparent = CAST(? AS int8)::oid)"""
_UNSORTED = re.compile(r"(Sort|Seq Scan on .*|Foreign Scan.*|HashAggregate|WindowAgg)$", re.MULTILINE)
_NUMBER = r"^\s*[+-]{0,1}([0-9]{1,40}[.]{0,1}[0-9]{0,60}|[.][0-9]{1,60})([eE][+-]{0,1}[0-9]{1,2}){0,1}\s*$"

_SENT_AS_THEY_ARE = (Kind.INTEGER, Kind.DECIMAL, Kind.DOUBLE, Kind.DATE, Kind.DATETIME, Kind.INSTANT)
_BUNDLE_WIDTH = 32
_NULL_DOUBLE = 0x7FF8_4E55_4C4C_0001  # a NaN that no arithmetic gives
# A control character starts each mark: "," between texts, "n" for a NULL, and "e" for the character itself.
_JOINED_TEXTS = """string_agg(coalesce(replace({} COLLATE "C", chr(1), chr(1) || 'e'), chr(1) || 'n'), chr(1) || ',')"""


class Postgres(Dialect):
    grammar = "postgres"
    selects_from_calls = True
    computes_skipped_rows = True
    short_types = frozenset({"bool", "bit(1)", "float4", "money", "oid", "uuid"})
    argument_types = MappingProxyType({"int": "int4", "long": "int8", "guid": "uuid", "bool": "bool", "string": "text"})

    def start_session(self) -> None:
        # statement_timeout does not cover the filling of a held cursor.
        self.connection.time_out_by_cancelling()
        settings = {
            "default_transaction_read_only": "on",
            "default_transaction_isolation": "read committed",
            "statement_timeout": min(math.ceil(self.connection.command_timeout * 1000), 2**31 - 1),
            "lock_timeout": math.ceil(self.lock_timeout * 1000),
            "extra_float_digits": 3,
            "IntervalStyle": "iso_8601",
            "standard_conforming_strings": "on",
            # With stale statistics the planner would sort all the remaining rows for each page.
            "enable_sort": "off",
            "jit": "off",
        }
        for name, value in settings.items():
            statement = "SELECT set_config(name, ?, false) FROM pg_settings WHERE name = ?"
            self.connection.rows(Sql(statement, (str(value), name)))
        version, number, encoding, database = self.connection.rows(
            "SELECT current_setting('server_version'), current_setting('server_version_num')::int,"
            " current_setting('server_encoding'), current_database()::text"
        )[0]
        self.server, self.database = f"PostgreSQL {version}", f'the database "{database}"'
        # From version 12 on, the text of a `real` is the shortest that stands for it.
        self._single = Selected("{}::text", values.doubles) if number >= 120000 else _WIDENED_SINGLE
        self._has_long_hashes = number >= 110000
        self._text = Selected("{}::text")
        # These encodings can hold bytes that the server refuses to turn into UTF-8, failing the whole statement.
        if encoding == "SQL_ASCII" or encoding.startswith("WIN"):
            codec = "utf-8" if encoding == "SQL_ASCII" else encoding.replace("WIN", "cp")
            self._text = Selected(f"convert_to({{}}::text, '{encoding}')", values.texts(codec))
        self._cursor_numbers = itertools.count()

    def encryption(self) -> str | None:
        rows, own = self.connection.rows, "pid = pg_backend_pid()"
        if found := rows(f"SELECT version FROM pg_stat_ssl WHERE {own} AND ssl"):
            return str(found[0][0])
        has_kerberos = rows("SELECT 1 FROM pg_class WHERE relname = 'pg_stat_gssapi'")
        return "GSSAPI" if has_kerberos and rows(f"SELECT 1 FROM pg_stat_gssapi WHERE {own} AND encrypted") else ""

    def entries(self) -> list[Entry]:
        listed = self.connection.rows(_ENTRIES)
        self._materialized = {oid for _, _, kind, _, oid in listed if kind == "m"}
        return [Entry(schema, name, kind == "v", bool(visible), oid) for schema, name, kind, visible, oid in listed]

    def describe(self, entry: Entry) -> Relation:
        listed = sorted(map(tuple, self.connection.rows(Sql(_COLUMNS, (entry.number,)))))
        columns = {number: Column(name, _KINDS.get(kind, Kind.OTHER), kind) for number, name, kind in listed}
        key = [row[0] for row in self.connection.rows(Sql(_PRIMARY_KEY, (entry.number,)))]
        primary_key = tuple(columns[number] for number in key) if columns.keys() >= set(key) else ()
        unique = unique_keys(self.connection.rows(Sql(_UNIQUE_KEYS, (entry.number,))), columns.values())
        return Relation(entry, self.qualified(entry), tuple(columns.values()), primary_key, unique_keys=unique)

    def signature(self, entry: Entry) -> object:
        number = str(entry.number)
        return self.connection.rows_again(Sql(_SIGNATURE, (number, number, entry.schema, entry.name)))[0][0]

    def definition(self, entry: Entry) -> str:
        if not entry.view and entry.number not in self._materialized:
            return ""
        return self.connection.rows(Sql("SELECT pg_get_viewdef(CAST(? AS int8)::oid)", (entry.number,)))[0][0] or ""

    def query_columns(self, query: Relation) -> tuple[Column, ...]:
        names = [described[0] for described in self.described(query)]
        types = ", ".join(f"pg_typeof(t.{self.quote(name)})" for name in names)
        listed = self.connection.rows(_QUERY_TYPES.format(query=query.sql, types=types))
        return tuple(Column(n, _KINDS.get(kind, Kind.OTHER), kind) for n, (kind,) in zip(names, listed, strict=True))

    def seeks(self, relation: Relation, column: Column) -> bool:
        ref = self.ref(column)
        newest = self.select(ref, relation.sql, Sql(f"{ref} IS NOT NULL"), f"{ref} DESC", limit=1)
        plan = "\n".join(row[0] for row in self.connection.rows(f"EXPLAIN (COSTS OFF) {newest.text}"))
        return "Index" in plan and not _UNSORTED.search(plan)

    def estimate_rows(self, relation: Relation) -> int | None:
        estimate: int | None = self.connection.rows(Sql(_ESTIMATE, (relation.entry.number,) * 2))[0][0]
        return estimate

    def create_index(self, relation: Relation, column: Column) -> str:
        return f"CREATE INDEX CONCURRENTLY ON {relation.sql} ({self.quote(column.name)});"

    def value(self, column: Column, ref: str) -> Selected:
        if column.kind in (Kind.INTEGER, Kind.DOUBLE):
            return Selected(ref)
        template, convert = self._single if column.type == "float4" else _SELECTED.get(column.type, self._text)
        return Selected(template.format(f"to_json({ref})" if column.type == "array" else ref), convert)

    def raw(self, column: Column, ref: str) -> Selected:
        selected = self.value(column, ref)
        return Selected(selected.expression) if column.type in ("timestamp", "timestamptz") else selected

    def bundles(self, columns: Sequence[Column]) -> list[Bundle]:
        """Doubles travel as their bytes: printing, parsing and fetching them one by one takes twice as long."""
        doubles = [column for column in columns if column.kind is Kind.DOUBLE]
        groups = [doubles[start : start + _BUNDLE_WIDTH] for start in range(0, len(doubles), _BUNDLE_WIDTH)]
        null = f"decode('{_NULL_DOUBLE:x}', 'hex')"
        return [
            Bundle(
                " || ".join(f"coalesce(float8send({self.ref(column)}), {null})" for column in group),
                group,
                partial(_split_doubles, len(group)),
            )
            for group in groups
        ]

    def gather(self, selected: Column | Bundle) -> str | None:
        if isinstance(selected, Bundle):
            return "string_agg({}, '')"
        if selected.type in ("float4", "float8"):
            is_text_or_integer = selected.type == "float4" and self._single != _WIDENED_SINGLE
        else:
            is_text_or_integer = selected.type in _SELECTED or selected.kind is Kind.INTEGER or not self._text.convert
        return "json_agg({})::text" if is_text_or_integer else None

    def gather_texts(self, column: Column) -> tuple[str, Callable[[Any], Sequence[str | None]]] | None:
        """Writing JSON would take the server twice as long."""
        return (_JOINED_TEXTS, _split_texts) if column.kind is Kind.TEXT and not self._text.convert else None

    def gather_times(self, column: Column) -> tuple[str, Callable[[Any], Sequence[str]]] | None:
        if column.type not in ("timestamp", "timestamptz"):
            return None
        # The server counts microseconds from 2000.
        aggregate = f"string_agg({column.type}_send({{}} + INTERVAL '946684800 seconds'), '')"
        return aggregate, lambda cell: PackedTimestamps(_from_network(array("q", cell)))

    def bound(self, column: Column, raw: object) -> Sql:
        if column.kind is Kind.INSTANT:
            return Sql("(CAST(? AS timestamp) AT TIME ZONE 'UTC')", (raw,))
        return Sql(f"CAST(? AS {'int8' if column.kind is Kind.INTEGER else column.type})", (str(raw),))

    def as_number(self, ref: str) -> str:
        return f"CASE WHEN {ref} ~ '{_NUMBER}' THEN {ref}::numeric END"

    def digest(self, refs: Sequence[str]) -> list[str]:
        return [f"sum(hashtext(concat({', '.join(refs)})))"]

    def fetch_again(self, relation: Relation, statement: Sql) -> Rows:
        return self.connection.rows_again(sql(relation.prelude, statement))

    def row_hash(self, columns: Sequence[Column], salt: int) -> str | None:
        """The hash of the row's binary form, in which each value has its type and its length.

        A value's own hash would not do: it ignores a decimal's scale and a zero's sign, and folds a bigint to 32 bits.
        MD5 and SHA-256 would take the server longer than it does to send the rows. This hash mixes its last 12 bytes
        too little for a sum to be sure of showing a swap in them, so a constant ends the row.
        """
        return _hash_of(self._hashed_cells(columns), salt) if self._has_long_hashes else None

    def _hashed_cells(self, columns: Sequence[Column]) -> list[str]:
        """Doubles are hashed in their bundles, so that a fetch turns each into bytes only once."""
        bundles = [bundle for bundle in self.bundles(columns) if len(bundle.columns) > 1]
        bundled = {column for bundle in bundles for column in bundle.columns}
        return [
            self.ref(each) if each.kind in _SENT_AS_THEY_ARE else self.value(each, self.ref(each)).expression
            for each in columns
            if each not in bundled
        ] + [bundle.expression for bundle in bundles]

    def gather_hashes(self, columns: Sequence[Column], salt: int) -> tuple[str, list[str]] | None:
        cells = self._hashed_cells(columns)
        return f"string_agg(int8send({_hash_of(['{}'] * len(cells), salt)}), '')", cells

    def fetched_hash(self, row_hash: str) -> Selected:
        return Selected(f"int8send({row_hash})", lambda cells: _from_network(array("q", b"".join(cells))))

    def hash_total(self, row_hash: str) -> str:
        return f"sum({row_hash})::text"

    def call(self, name: str, arguments: Sql) -> Sql:
        return sql(f"SELECT * FROM {name}(", arguments, ")")

    def moment(self, time: datetime, is_instant: bool) -> Sql:
        # As text, which takes its parameter's type.
        return Sql("?", (f"{time}{'+00' if is_instant else ''}",))

    def stream(self, relation: Relation, statement: Sql, size: int) -> Generator[Rows, None, None]:
        # The server keeps a held cursor's rows in a scratch file, with no lock and no open transaction.
        name = f"headrace_{next(self._cursor_numbers)}"
        self.connection.rows(sql(f"DECLARE {name} NO SCROLL CURSOR WITH HOLD FOR ", statement))
        try:
            while rows := self.connection.rows(f"FETCH {size} FROM {name}"):
                yield rows
        finally:
            with suppress(Fault):  # it ends with its connection
                self.connection.rows(f"CLOSE {name}")


def _hash_of(cells: Sequence[str], salt: int) -> str:
    return f"hash_array_extended(ARRAY[record_send(ROW({', '.join(cells)}, 0::int8))], {salt})"


def _from_network(numbers: "array[Any]") -> "array[Any]":
    if sys.byteorder == "little":
        numbers.byteswap()
    return numbers


def _split_doubles(width: int, cells: Cells) -> list[Cells]:
    """A column stays an array unless it may hold a NULL or a NaN, which is found in a set only as the same object."""
    doubles = _from_network(array("d", b"".join(cells)))
    columns = (doubles[place::width] for place in range(width))
    return [column if are_ordinary(column) else _with_nulls(column) for column in columns]


def _split_texts(joined: str) -> Sequence[str | None]:
    texts = joined.split("\1,")
    if joined.count("\1") < len(texts):
        return texts
    return [None if text == "\1n" else text.replace("\1e", "\1") for text in texts]


def _with_nulls(column: "array[float]") -> Cells:
    marks = array("Q", column.tobytes())
    return [None if mark == _NULL_DOUBLE else x for x, mark in zip(column, marks, strict=True)]
