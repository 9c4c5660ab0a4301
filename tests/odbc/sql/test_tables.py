"""Names, shapes, the catalog, probes, and how many statements a read takes."""

import os
import sqlite3
import sys
from contextlib import closing

import pytest

from headrace.connector.contract import BrokenTable, Point, Span, TimeColumns
from headrace.timestamps.units import SECOND
from headrace_odbc.client.connection import Connection
from headrace_odbc.reader import slices
from tests.support.samples import ROOT
from tests.support.servers import output_of
from tests.support.sql_sources import EVERYTHING, at, numbers, only_table, quoted, read_column, read_rows, series

EPOCH = series(timestampFormat="UnixSeconds")


def fill(database, count, key="", index=False):
    database.execute(
        f"""CREATE TABLE m (id INTEGER {key}, ts BIGINT, kw INTEGER);
        INSERT INTO m SELECT n, n, n FROM {numbers(database, count)};
        {"CREATE INDEX m_ts ON m (ts);" if index else ""}"""
    )


@pytest.mark.parametrize("name", ["Line 1", "order", "a.b", "why? 100%", 'it\'s "q" `b` [c]', "{d x};--", "Süd"])
def test_any_name(database, open_table, name):
    table, column, time = quoted(database, name), quoted(database, name), quoted(database, f"{name} time")
    database.execute(
        f"""CREATE TABLE {table} ({time} BIGINT, {column} INTEGER); INSERT INTO {table} VALUES (5, 7);
        CREATE INDEX i ON {table} ({time});"""
    )
    opened = open_table(database, series(name, [name], timestampColumn=f"{name} time", timestampFormat="UnixSeconds"))
    assert opened.ordered
    assert read_column(opened, name, Span(0, 9 * SECOND)) == [7]
    assert opened.probe(0, 9 * SECOND).older == 1


@pytest.mark.parametrize("format", ["UnixSeconds", "%d/%m/%Y %T"])
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_no_label_holds_a_name_that_a_driver_could_garble(database, connect, monkeypatch, format, key):
    labels, execute = set(), Connection._execute

    def note_labels(self, cursor, statement):
        labels.update(column[0] for column in execute(self, cursor, statement).description or ())
        return cursor

    monkeypatch.setattr(Connection, "_execute", note_labels)
    number, time, value = (quoted(database, name) for name in ("Nº", "Süd time", "Süd"))
    kind, cell = ("BIGINT", 5) if format == "UnixSeconds" else ("VARCHAR(19)", "'01/01/1970 00:00:05'")
    database.execute(
        f"""CREATE TABLE m ({number} INTEGER {key}, {time} {kind}, {value} INTEGER);
        INSERT INTO m VALUES (1, {cell}, 7); CREATE INDEX i ON m ({time}); CREATE VIEW v AS SELECT * FROM m"""
    )
    config = series(["m", "v"], ["Süd"], timestampColumn="Süd time", timestampFormat=format, watermarkColumn="Nº")
    connector = connect(database, config)
    for table in connector.catalog():
        assert read_column(table, "Süd") == [7]
        assert table.probe(0, 9 * SECOND).older == 1
        assert table.estimate_rows() == 1
        assert table.statements(["Süd"])
    assert "Süd time" in connector.suggest("timeColumns", "m")
    assert [label for label in labels if not label.isascii()] == []


READ_A_QUERY = """
import sys
from tests.support.sql_sources import make_connector, only_table, read_rows

query = 'SELECT 1 AS "温度温度温度温度", 2 AS "Süd"'
config = {"events": [{"name": "q", "query": query, "settings": {"timestampColumn": None}}]}
table = only_table(make_connector({"DRIVER": sys.argv[1]}, sys.argv[2], config))
print(table.columns, read_rows(table, table.columns))
"""


def test_the_names_of_a_sqlite_query_do_not_depend_on_what_memory_held(sqlite):
    # glibc then fills each new block with 0xD8, which is no UTF-16.
    dirty = {"MALLOC_PERTURB_": str(0xFF - 0xD8), "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0", "PYTHONUTF8": "1"}
    command = [sys.executable, "-c", READ_A_QUERY, sqlite.driver["DRIVER"], sqlite.address]
    assert output_of(command, env=os.environ | dirty, cwd=ROOT) == "['温度温度温度温度', 'Süd'] [(1, 2)]\n"


def test_the_shape_keeps_the_names_as_typed(database, open_table):
    database.execute(
        "CREATE TABLE m (id INTEGER PRIMARY KEY, ts VARCHAR(40), tag VARCHAR(9), kw REAL, other INTEGER);"
        "INSERT INTO m VALUES (1, '2026-01-05', 'a', 2, 3)"
    )
    schema = {"sqlite": "main", "postgres": "PUBLIC", "mariadb": database.name}[database.kind]
    table = open_table(database, series(f"[{schema}].[M]", ["KW"], timestampColumn="Ts", dataPointColumns="TAG"))
    shape = table.shape
    assert (shape.name, shape.time.columns, shape.series_columns) == (f"[{schema}].[M]", ("Ts",), ("TAG",))
    assert shape.points == (Point(".KW", ("KW",)),)
    assert (shape.key_columns, shape.order_column) == (("id",), "id")
    assert table.columns == ["id", "Ts", "TAG", "KW", "other"]
    assert read_rows(table, [*table.columns, "kw"]) == [(1, "2026-01-05", "a", 2.0, 3, 2.0)]


def test_names_that_differ_only_in_case_must_be_exact(postgres, connect):
    postgres.execute('CREATE TABLE "Ab" (ts DATE, kw REAL); CREATE TABLE "aB" (LIKE "Ab")')
    exact, vague = connect(postgres, series(["aB", "ab"])).catalog()
    assert exact.shape.origin == "aB"
    assert '"Ab"' in str(vague.fault)


def test_a_missing_name_breaks_its_table_alone(database, connect):
    database.execute("CREATE TABLE meter (ts DATE, kw REAL); CREATE TABLE other (ts DATE, kwh REAL)")
    misspelt, lacking, working = connect(database, series(["meters", "other", "meter"])).catalog()
    assert (misspelt.name, misspelt.fault.remedy) == ("meters", 'Did you mean "meter"?')
    assert '"kw"' in lacking.fault.reason
    assert lacking.fault.remedy == 'Did you mean "kwh"?'
    assert not isinstance(working, BrokenTable)


@pytest.mark.parametrize(
    ("definition", "key", "order"),
    [
        ("(ts INTEGER, tag TEXT, kw REAL)", (), "$rowid"),
        ("(ts INTEGER, tag TEXT, kw REAL, _rowid_ TEXT, rowid TEXT)", (), "$rowid"),
        ("(ts INTEGER PRIMARY KEY, tag TEXT, kw REAL)", (), None),
        ("(ts INTEGER, tag TEXT, kw REAL, PRIMARY KEY (tag, ts))", (), "$rowid"),
        ("(ts INTEGER, tag TEXT, kw REAL, PRIMARY KEY (tag, ts)) WITHOUT ROWID", (), None),
        ("(ts INTEGER, tag TEXT, kw REAL, PRIMARY KEY (kw, ts))", ("kw", "ts"), "$rowid"),
    ],
)
def test_keys_and_insertion_order(sqlite, open_table, definition, key, order):
    sqlite.execute(f"CREATE TABLE m {definition}; INSERT INTO m (ts, tag, kw) VALUES (9, 'a', 1), (8, 'a', 1)")
    table = open_table(sqlite, series(dataPointColumns="tag", timestampFormat="UnixSeconds"))
    assert (table.shape.key_columns, table.shape.order_column) == (key, order)
    assert not order or sorted(read_rows(table, [order, "ts"])) == [(1, 9), (2, 8)]


@pytest.mark.parametrize(
    ("kind", "format", "expected"),
    [
        ("TIMESTAMP", "%d %b %Y", TimeColumns(("ts",), None, None, "Europe/Paris")),
        ("TIMESTAMPTZ", "%d %b %Y", TimeColumns(("ts",), None, None, None)),
        ("TEXT", "%d %b %Y", TimeColumns(("ts",), "%d %b %Y", "de", "Europe/Paris")),
        ("TEXT", "%d.%m.%Y", TimeColumns(("ts",), "%d.%m.%Y", None, "Europe/Paris")),
        ("BIGINT", "UnixSeconds", TimeColumns(("ts",), "UnixSeconds", None, None)),
        ("FLOAT8", "OleDate", TimeColumns(("ts",), "OleDate", None, "Europe/Paris")),
    ],
)
def test_only_settings_with_an_effect_reach_the_shape(postgres, open_table, kind, format, expected):
    postgres.execute(f"CREATE TABLE m (ts {kind}, kw REAL)")
    config = series(timestampFormat=format) | {"dbTimeZone": "europe/paris", "dbLocale": "de"}
    assert open_table(postgres, config).shape.time == expected


def test_the_catalog_follows_the_table_and_its_advice_works(database, connect):
    fill(database, 3)
    connector = connect(database, EPOCH)
    table = only_table(connector)
    assert only_table(connector) is table
    assert not table.ordered
    database.execute(table.notes()[0].remedy)
    table = only_table(connector)
    assert table.ordered
    assert table.notes() == []
    database.execute("DROP TABLE m")
    assert isinstance(connector.catalog()[0], BrokenTable)
    database.execute("CREATE TABLE m (kw VARCHAR(9), ts BIGINT); INSERT INTO m VALUES ('new', 1)")
    assert read_column(only_table(connector), "kw") == ["new"]


def test_a_view_seeks_if_it_passes_an_index_on(database, connect):
    fill(database, 2000, index=True)
    database.execute(
        "CREATE VIEW plain AS SELECT ts, kw FROM m; CREATE VIEW computed AS SELECT ts + 1 ts, kw FROM m;"
        "CREATE VIEW unindexed AS SELECT id ts, kw FROM m;"
    )
    tables = connect(database, series(["plain", "computed", "unindexed"], timestampFormat="UnixSeconds")).catalog()
    assert [table.ordered for table in tables] == [True, False, False]


def test_the_estimate_is_near(database, open_table):
    fill(database, 3000)
    database.execute("ANALYZE TABLE m" if database.kind == "mariadb" else "ANALYZE")
    assert 2000 < open_table(database, EPOCH).estimate_rows() < 4000


@pytest.mark.parametrize(
    ("format", "stamps"),
    [
        ("%F %T", ["2026-01-05 09:00:00", "2026-01-05 11:00:00", "2026-01-05 13:00:00", "2026-01-05 10:00:00"]),
        ("%m/%d/%Y %I %p", ["01/05/2026 09 AM", "01/05/2026 11 AM", "01/05/2026 10 PM", "01/05/2026 10 AM"]),
    ],
)
def test_a_probe_notices_an_overwritten_and_a_late_row(database, open_table, format, stamps):
    first, second, newest, late = stamps
    database.execute(
        "CREATE TABLE m (ts VARCHAR(40), kw INTEGER);"
        f"INSERT INTO m VALUES ('{first}', 1), ('{second}', 2), ('{second}', 3), ('n/a', 4)"
    )
    table = open_table(database, series(timestampFormat=format))
    tokens = [table.probe(at("2026-01-05"), None).token]
    assert table.probe(at("2026-01-05"), None) == (0, tokens[0])
    for change in (f"UPDATE m SET ts = '{newest}' WHERE kw = 2", f"INSERT INTO m VALUES ('{late}', 5)"):
        database.execute(change)
        tokens.append(table.probe(at("2026-01-05"), None).token)
    assert len(set(tokens)) == 3


@pytest.mark.parametrize("layout", [{"index": True}, {"key": "PRIMARY KEY"}, {}], ids=["index", "key", "neither"])
def test_a_selective_read_takes_few_statements(database, open_table, statements, layout):
    fill(database, 20_000, **layout)
    table = open_table(database, EPOCH | {"chunkLimit": 10})
    statements.clear()
    assert sorted(read_column(table, "kw", Span(19_998 * SECOND))) == [19_998, 19_999, 20_000]
    assert len(statements) <= 3
    statements.clear()
    assert table.probe(19_990 * SECOND, 19_995 * SECOND).older == 5
    assert len(statements) == (2 if database.kind == "sqlite" and "index" not in layout else 1)


def test_a_row_that_is_deleted_and_inserted_again_is_seen_once(database, open_table):
    fill(database, 30, key="PRIMARY KEY")
    chunks = open_table(database, EPOCH | {"chunkLimit": 10}).read(EVERYTHING, ["kw"])
    seen = list(next(chunks).columns[0])
    database.execute("DELETE FROM m WHERE kw = 1; INSERT INTO m VALUES (31, 1, 1)")
    assert seen + [value for chunk in chunks for value in chunk.columns[0]] == list(range(1, 31))


@pytest.mark.parametrize("source", ["m", "v"])
def test_reads_interleave_with_each_other_and_with_writers(database, connect, source):
    fill(database, 50)
    database.execute("CREATE VIEW v AS SELECT * FROM m")
    connector = connect(database, series(source, timestampFormat="UnixSeconds") | {"chunkLimit": 10})
    table = only_table(connector)
    seen = []
    for one, other in zip(table.read(EVERYTHING, ["kw"]), table.read(EVERYTHING, ["kw"]), strict=True):
        assert one == other
        seen += one.columns[0]
        table.probe(None, None)
        connector.catalog()
        database.execute("UPDATE m SET id = id + 1")
    assert sorted(seen) == list(range(1, 51))


def test_on_sqlite_no_statement_scans_the_whole_table(sqlite, open_table, statements, monkeypatch):
    monkeypatch.setattr(slices, "_SCANNED_ROWS", 100)
    fill(sqlite, 1000)
    table = open_table(sqlite, EPOCH)
    statements.clear()
    assert table.probe(0, 501 * SECOND).older == 500
    for chunk in table.read(Span(995 * SECOND), ["kw"]):
        with closing(sqlite3.connect(sqlite.address, timeout=0)) as writer, writer:
            writer.execute("UPDATE m SET id = ? WHERE ts = 1", (len(chunk.columns[0]),))
    scans = [text for text in statements if '"ts" >=' in text]
    assert len(scans) == 20
    assert all('"_rowid_" >=' in text and '"_rowid_" <' in text for text in scans)
