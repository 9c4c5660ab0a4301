"""Any read of any table layout gives the rows of its span, each once."""

import math
import random
from collections import Counter
from contextlib import closing
from datetime import datetime, timedelta
from typing import NamedTuple

import pytest

from headrace.connector.contract import Span
from headrace.timestamps.units import SECOND, to_micros
from headrace_odbc.dialects.mariadb import Mariadb
from headrace_odbc.dialects.sqlite import Sqlite
from headrace_odbc.reader import range_read, slices
from tests.support.sql_sources import local_times_of, make_connector, only_table, series

START = datetime(2025, 12, 30, 23, 59, 58)
STEPS = [0, 0, 0, 0.5, 1, 1, 2, 60, 3600, 40_000, 86_400]


class Spelling(NamedTuple):
    type: str
    literal: object
    format: str | None = None
    unreadable: tuple[str, ...] = ()
    resolution: float = 1
    time_type: str = ""


def text(format):
    return lambda moment: f"'{moment.strftime(format)}'"


def count(unit, origin=datetime(1970, 1, 1), quote=""):
    def literal(moment):
        number = (moment - origin) / timedelta(seconds=unit)
        return f"{quote}{int(number) if number.is_integer() else number!r}{quote}"

    return literal


def either_separator(moment):
    return f"'{moment.isoformat(' T'[moment.second % 2])}'"


def unpadded(moment):
    return f"'{moment.month}/{moment.day}/{moment.year} {moment.hour % 12 or 12}:{moment:%M:%S %p}'"


def two(date_format, time_format):
    return lambda moment: f"'{moment.strftime(date_format)}', '{moment.strftime(time_format)}'"


WORDS = ("'n/a'", "''", "'2026-02-30 10:00:00'", "'13/45/2026'")
PRECISE = text("%Y-%m-%d %H:%M:%S.%f")
EVERYWHERE = {
    "iso text": Spelling("VARCHAR(40)", either_separator, None, WORDS, 0.5),
    "month first": Spelling("VARCHAR(40)", unpadded, "%m/%d/%Y %I:%M:%S %p", WORDS),
    "month names": Spelling("VARCHAR(40)", text("%d %b %Y %H:%M:%S"), "%d %b %Y %T", WORDS),
    "milliseconds": Spelling("BIGINT", count(0.001), "UnixMilliseconds", ("0", "9000000000000000000"), 0.5),
    "seconds": Spelling("INTEGER", count(1), "UnixSeconds", ("0",)),
    "real seconds": Spelling("DOUBLE PRECISION", count(1), "UnixSeconds", ("0", "1e300", "-1e300"), 0.5),
    "decimal seconds": Spelling("DECIMAL(18, 3)", count(1), "UnixSeconds", ("0",), 0.5),
    "ole date": Spelling("DOUBLE PRECISION", count(86400, datetime(1899, 12, 30)), "OleDate", ("0",)),
    "seconds as text": Spelling("VARCHAR(40)", count(1, quote="'"), "UnixSeconds", ("'n/a'", "''", "'0'")),
    "digits": Spelling("BIGINT", lambda moment: f"{moment:%Y%m%d%H%M%S}", "%Y%m%d%H%M%S", ("0", "7")),
    "two texts": Spelling("VARCHAR(40)", two("%d.%m.%Y", "%H:%M:%S"), "%d.%m.%Y %T", ("'x', 'y'",), 1, "VARCHAR(9)"),
    "date and time": Spelling("DATE", two("%Y-%m-%d", "%H:%M:%S"), None, ("'2026-01-01', NULL",), 1, "TIME"),
}
POSTGRES_ODD = ("'infinity'", "'-infinity'", "'0001-01-01'", "'0044-03-15 BC'", "'9999-12-31'", "'20000-01-01'")
MARIADB_ODD = ("'0000-00-00'", "'2026-00-00'", "'2026-02-30'", "'2025-11-31'", "'9999-12-31'")
TYPED_DATE = {
    "date and odd time": Spelling("DATE", two("%Y-%m-%d", "%H.%M.%S"), "%d/%m/%Y %H.%M.%S", (), 1, "CHAR(8)"),
    "odd date and time": Spelling("CHAR(10)", two("%d/%m/%Y", "%H:%M:%S"), "%d/%m/%Y %T", (), 1, "TIME"),
}
OWN = {
    "sqlite": {
        "declared datetime": Spelling("DATETIME", PRECISE, None, (*WORDS, "5", "x'00ff'", "CAST(x'80' AS TEXT)"), 0.5),
        "mixed classes": Spelling("INTEGER", count(1), "UnixSeconds", ("'n/a'", "x'01'", "9e999"), 0.5),
        "no affinity": Spelling("", lambda at: count(1, quote="'" * (at.second % 2))(at), "UnixSeconds", ("'n/a'",)),
        "no case": Spelling("TEXT COLLATE NOCASE", either_separator, None, ("'n/a'", "'N/A'")),
    },
    "postgres": {
        "timestamp": Spelling("TIMESTAMP", PRECISE, "%m/%d/%Y", POSTGRES_ODD, 0.5),
        "instant": Spelling("TIMESTAMPTZ", text("%Y-%m-%d %H:%M:%S.%f+00"), None, POSTGRES_ODD[:2], 0.5),
        "date": Spelling("DATE", text("%Y-%m-%d"), None, POSTGRES_ODD, 86400),
        "linguistic": Spelling('TEXT COLLATE "en-x-icu"', either_separator, None, WORDS),
        "padded": Spelling("CHAR(30)", either_separator, None, WORDS),
        **TYPED_DATE,
    },
    "mariadb": {
        "datetime": Spelling("DATETIME(6)", PRECISE, "%m/%d/%Y", MARIADB_ODD, 0.5),
        "instant": Spelling("TIMESTAMP(3) NULL", PRECISE, None, MARIADB_ODD[:1], 0.5),
        "date": Spelling("DATE", text("%Y-%m-%d"), None, MARIADB_ODD, 86400),
        "unsigned": Spelling("INT UNSIGNED", count(1), "UnixSeconds", ("0",)),
        "zero date and time": Spelling("DATE", two("%Y-%m-%d", "%H:%M:%S"), None, ("'0000-00-00', '1:00'",), 1, "TIME"),
        **TYPED_DATE,
    },
}


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    """So that a few dozen rows take every path that millions would."""
    monkeypatch.setattr(range_read, "MAX_CELLS", 18)
    monkeypatch.setattr(slices, "_SCANNED_ROWS", 7)
    monkeypatch.setattr(Sqlite, "buffer_cells", 30)
    monkeypatch.setattr(Mariadb, "buffer_cells", 30)


def generate(chance, spelling):
    """Rows of (literal, stamp), shuffled; the stamp is None where the literal is unreadable."""
    rows, moment = [], START
    for _ in range(chance.choice([0, 1, *[12] * 6])):
        moment += timedelta(seconds=chance.choice(STEPS))
        shown = moment - (moment - datetime(2000, 1, 1)) % timedelta(seconds=spelling.resolution)
        rows += [(spelling.literal(shown), to_micros(shown))] * chance.choice([1] * 9 + [3, 14])
    for odd in (*spelling.unreadable, "NULL, NULL" if spelling.time_type else "NULL"):
        rows += [(odd, None)] * chance.choice([0, 1, 1, 9])
    chance.shuffle(rows)
    return rows


def create(database, chance, name, spelling, rows, key, indexed, view):
    columns = f"ts {spelling.type}" + (f", tm {spelling.time_type}" if spelling.time_type else "")
    table = f"{name}_base" if view else name
    constraint = {"none": "", "integer": ", PRIMARY KEY (id)", "compound": ", PRIMARY KEY (kw, id)"}[key]
    without = " WITHOUT ROWID" if database.kind == "sqlite" and key != "none" and chance.random() < 0.5 else ""
    script = ["SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'"] if database.kind == "mariadb" else []
    script.append(f"CREATE TABLE {table} (id BIGINT, {columns}, kw INTEGER{constraint}){without}")
    gap = chance.choice([1, 10**15])
    values = ", ".join(f"({(n - 5) * gap}, {literal}, {n})" for n, (literal, _) in enumerate(rows))
    script += [f"INSERT INTO {table} VALUES {values}"] if rows else []
    script += [f"CREATE INDEX {table}_ts ON {table} (ts)"] if indexed else []
    script += [f"CREATE VIEW {name} AS SELECT * FROM {table}"] if view else []
    return ";\n".join(script) + ";\n"


def spans(chance, rows):
    edges = [stamp // SECOND * SECOND for _, stamp in rows if stamp is not None] or [to_micros(START)]
    yield Span()
    for _ in range(2):
        low, high = sorted(chance.choice(edges) + chance.choice([0, 0, SECOND]) for _ in range(2))
        yield from (Span(low, high), Span(low, None), Span(None, high))


def check_read(table, rows, span, chunk_limit, label):
    time = list(table.shape.time.columns)
    chunks = list(table.read(span, ["kw", *time]))
    assert all(len(chunk.columns[0]) <= chunk_limit for chunk in chunks), label
    numbers = [number for chunk in chunks for number in chunk.columns[0]]
    stamps = [stamp for chunk in chunks for stamp in local_times_of(table, chunk.columns[1:])]
    assert stamps == [rows[number][1] for number in numbers], label

    def is_wanted(stamp):
        if stamp is None:
            return span.low is None
        return (span.low is None or span.low <= stamp) and (span.high is None or stamp < span.high)

    wanted = {number for number, (_, stamp) in enumerate(rows) if is_wanted(stamp)}
    assert max(Counter(numbers).values(), default=1) == 1, label
    exact = table._access.filter.exact
    if table.selective and span.low is not None:
        high = span.high or math.inf
        assert all(span.low - SECOND <= stamp <= high + SECOND for stamp in stamps if stamp is not None), label
    if exact and span.low is not None:
        assert set(numbers) == wanted, label
    else:
        assert set(numbers) >= wanted, label
        assert not exact or all(is_wanted(stamp) for stamp in stamps), label
    if table.ordered:
        readable = [stamp for stamp in stamps if stamp is not None]
        assert readable == sorted(readable, reverse=True), label
    if span.low is not None and span.high is not None:
        older = table.probe(span.low, span.high).older
        assert older >= len(wanted), label
        assert older == len(wanted) or not exact, label


@pytest.mark.parametrize("indexed", [False, True], ids=["no index", "index"])
def test_every_read_gives_the_rows_of_its_span_once(database, indexed):
    chance = random.Random(f"{database.kind} {indexed}")
    cases, script = [], ""
    for title, spelling in (EVERYWHERE | OWN[database.kind]).items():
        for key, view in [("none", False), ("integer", False), (chance.choice(["compound", "integer"]), None)]:
            view = key == "integer" if view is None else view
            name, rows = f"m{len(cases)}", generate(chance, spelling)
            script += create(database, chance, name, spelling, rows, key, indexed, view)
            cases.append((f"{title}, key {key}, view {view}", name, spelling, rows))
    database.execute(script)

    for title, name, spelling, rows in cases:
        chunk_limit = chance.choice([1, 3, 3, 5, 1000])
        time = {"timestampColumn": ["ts", "tm"] if spelling.time_type else "ts", "timestampFormat": spelling.format}
        config = series(name, **time) | {"chunkLimit": chunk_limit}
        with closing(make_connector(database.driver, database.address, config)) as connector:
            table = only_table(connector)
            for span in spans(chance, rows):
                check_read(table, rows, span, chunk_limit, f"{title}, chunkLimit {chunk_limit}, {span}")
