"""Patterns, lookups, watermarks and tables without a timestamp."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial

import pytest
from pydantic import ValidationError

from headrace.connector.contract import BrokenTable, Point, Quality, Schedule
from headrace.errors import Fault
from headrace.host import requests
from headrace_odbc.client.connection import Connection
from headrace_odbc.dialects.sqlite import Sqlite
from headrace_odbc.sql import lookup, watermark
from headrace_odbc.sql.settings import SqlSettings
from headrace_proto.v1.source_pb2 import BackfillRequest
from tests.support.hosted import Hosted
from tests.support.sql_sources import numbers, only_table, read_column, read_rows

WIDE = """CREATE TABLE m (id INTEGER PRIMARY KEY, ts TEXT, Gen_Avg REAL, Gen_Min REAL, Gen_Std REAL, Amb_Avg REAL,
  State TEXT, "what?" REAL, whats REAL)"""
LOOKUP = {"column": "tag", "table": "m_tags", "key": "id", "name": "path"}


def mapping(tables="m", columns="*", beside=None, **settings):
    settings = {"timestampColumn": "ts", "columns": columns} | settings
    return {"timeseries": [{"tables": tables, "settings": settings} | (beside or {})]}


def time_type(database):
    return {"sqlite": "TEXT", "postgres": "TIMESTAMP", "mariadb": "DATETIME"}[database.kind]


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ("*", "Gen_Avg Gen_Min Gen_Std Amb_Avg State what? whats"),
        (["!*_std", "GEN_*"], "Gen_Avg Gen_Min"),
        (["Gen_*", "!gen_min", "Gen_???"], "Gen_Avg Gen_Std"),
        (["what?"], "what?"),
        (["id", "*_Std", "!id"], "id Gen_Std"),
        ([{"column": "*_Avg", "dataPoint": "{base}"}, "*_avg"], "Gen Amb"),
        (["*_Avg", {"dataPoint": "air", "column": "amb_avg"}], "air Gen_Avg"),
        (["Gen_*", {"dataPoint": "*_Avg", "meta": {"min": "{base}_Min"}}], "Gen_Avg Gen_Std Amb_Avg"),
    ],
)
def test_which_columns_are_sent(sqlite, open_table, columns, names):
    sqlite.execute(WIDE)
    assert [point.name for point in open_table(sqlite, mapping(columns=columns)).shape.points] == names.split()


def test_objects_refine_what_patterns_give(sqlite, open_table):
    sqlite.execute(WIDE)
    averages = {"dataPoint": "*_Avg", "description": "Mean of {base}", "unit": "K", "meta": {"min": "{base}_Min"}}
    table = open_table(sqlite, mapping(columns=[{"dataPoint": "Gen_Avg", "unit": "kW"}, averages, "*_Avg", "Hub_*"]))
    assert table.shape.points == (
        Point("Gen_Avg", ("Gen_Avg",), (("min", "Gen_Min"),), "Mean of Gen", "kW"),
        Point("Amb_Avg", ("Amb_Avg",), (), "Mean of Amb", "K"),
    )
    assert [note.text for note in table.notes() if note.warning] == ['"Hub_*" matches no column to send.']


@pytest.mark.parametrize(
    ("config", "says"),
    [
        (mapping(columns=["Hub_*"]), "nothing to send.*Gen_Avg"),
        (mapping(columns=[{"column": "Gen_*", "dataPoint": "gen"}]), '"m/gen" is mapped twice'),
        (mapping(columns=[{"dataPoint": "*_Avg", "meta": {"state": "Stat"}}]), 'Did you mean "State"'),
        (mapping("wtg_*"), 'No table in .* matches "wtg_\\*"'),
        (mapping(lookup=LOOKUP | {"column": "id"}), 'no table "m_tags"'),
    ],
)
def test_what_breaks_a_table(sqlite, open_table, config, says):
    sqlite.execute(WIDE)
    with pytest.raises(Fault, match=says):
        open_table(sqlite, config)


@pytest.mark.parametrize(
    ("config", "says"),
    [
        ({"timeseries": [{"tables": "m", "settings": {"columns": "*"}}]}, 'no "timestampColumn"'),
        (mapping(["!m"]), "no table is named"),
        (mapping(columns=["!a"]), "no column is mapped"),
        (mapping(columns=[{"unit": "kW"}]), "names no column"),
        (mapping(firstValueOf=["a"]), "Add dataPointColumns"),
        (mapping(lookup=LOOKUP, timestampColumn=None), "lookup needs a timestampColumn"),
        (mapping(qualityMap={"E": "bad"}), "needs a qualityColumn"),
        (mapping(qualityColumn="q", qualityMap={"E": "poor"}), "not a quality"),
        (mapping(deviceID="{turbine}"), "stands for nothing"),
        (mapping(pollPeriod=1, beside={"pollPeriod": 2}), '"pollPeriod" is given both'),
        (mapping(beside={"query": "SELECT 1", "name": "q"}), "both"),
        (mapping([], beside={"query": "SELECT 1"}), 'needs a "name"'),
    ],
)
def test_mistakes_are_named(config, says):
    with pytest.raises(ValidationError, match=says):
        SqlSettings.model_validate({"driver": {"dsn": "Plant"}} | config)


def test_only_a_query_loads_sqlglot():
    script = "import sys, headrace_odbc.sql.connector; sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_patterns_follow_tables_and_columns_as_they_come(database, connect):
    for name in ("m_01", "m_old", "other"):
        database.execute(f"CREATE TABLE {name} (ts VARCHAR(30), tag INTEGER, kw INTEGER, q CHAR(1))")
    database.execute("CREATE TABLE m_tags (id INTEGER, path CHAR(20))")
    beside = {"name": "all", "deviceid": "WTG{match} in {table}", "pollPeriod": 5}
    quality = {"qualityColumn": "q", "qualityMap": {" ": "Good", "S": 68}}
    connector = connect(database, mapping(["M_*", "!*_old"], "*", beside, lookup=LOOKUP, backFillDepth=60, **quality))
    shape = only_table(connector).shape
    assert (shape.name, shape.origin, shape.device_id) == ("all", "m_01", "WTG01 in m_01")
    assert (shape.series_columns, shape.lookup_column, shape.points) == (("tag",), "tag", (Point(".kw", ("kw",)),))
    assert (shape.schedule, shape.quality) == (Schedule(5, None, 60, True), Quality("q", (("", 192), ("S", 68))))

    database.execute("CREATE TABLE m_02 AS SELECT * FROM m_01; ALTER TABLE m_01 ADD rpm INTEGER")
    first, second = connector.catalog()
    assert ([point.name for point in first.shape.points], second.shape.origin) == ([".kw", ".rpm"], "m_02")
    assert first.lookup(60) is second.lookup(60)


def test_a_pattern_may_name_schemas(postgres, connect):
    postgres.execute(
        "CREATE SCHEMA wtg1; CREATE TABLE wtg1.log (ts TIMESTAMP, kw INT); CREATE TABLE log (LIKE wtg1.log)"
    )
    shapes = [table.shape for table in connect(postgres, mapping(["l*", "WTG*.log"], deviceID="{match}")).catalog()]
    assert [(shape.name, shape.device_id) for shape in shapes] == [("log", "og"), ("wtg1.log", "1")]


def test_like_tables_share_their_columns_and_points(sqlite, connect):
    sqlite.execute(WIDE)
    sqlite.execute(WIDE.replace("TABLE m ", "TABLE m2 "))
    first, second = connect(sqlite, mapping("m*")).catalog()
    assert first.relation.columns is second.relation.columns
    assert first.shape.points is second.shape.points


def test_a_path_is_kept_from_every_later_mapping(sqlite, connect):
    sqlite.execute(WIDE)
    each = [mapping("m*", columns=[name])["timeseries"][0] for name in ("Gen_Avg", "Amb_Avg", "Gen_Avg", "Amb_Avg")]
    *working, third, fourth = connect(sqlite, {"timeseries": each}).catalog()
    assert [table.shape.points[0].name for table in working] == ["Gen_Avg", "Amb_Avg"]
    assert '"m/Gen_Avg" is mapped twice' in third.fault.reason
    assert '"m/Amb_Avg" is mapped twice' in fourth.fault.reason


def test_two_mappings_may_not_share_a_path(sqlite, connect):
    sqlite.execute(WIDE)
    working, broken = connect(sqlite, {"timeseries": mapping("m*")["timeseries"] * 2}).catalog()
    assert working.shape.origin == "m"
    assert "mapped twice" in broken.fault.reason


def test_a_table_dropped_while_it_is_listed_is_left_out(sqlite, connect, monkeypatch):
    sqlite.execute("CREATE TABLE m_1 (ts, kw); CREATE TABLE m_2 (ts, kw)")
    describe = Sqlite.describe

    def drop_first(self, entry):
        sqlite.execute("DROP TABLE IF EXISTS m_1")
        return describe(self, entry)

    monkeypatch.setattr(Sqlite, "describe", drop_first)
    assert only_table(connect(sqlite, mapping("m_*"))).shape.origin == "m_2"


def test_a_lookup(database, open_table, monkeypatch):
    database.execute(
        """CREATE TABLE m (ts VARCHAR(30), tag INTEGER, v INTEGER);
        CREATE TABLE m_tags (id NUMERIC(5, 1), path CHAR(9));
        INSERT INTO m_tags VALUES (1, 'Süd  '), (1, 'Süd'), (2, NULL), (3, ' '), (NULL, 'x'), (4, 'a'), (4, 'b')"""
    )
    table = open_table(database, mapping(columns=[], lookup=LOOKUP, firstValueOf="v", dataPointColumns="TAG"))
    assert (table.shape.lookup_column, table.shape.points) == ("TAG", (Point("", ("v",), first_of=True),))
    names = table.lookup(0)
    assert names == {"1": "Süd"}
    assert any("several names for the id 4" in note.text for note in table.notes())
    assert table.lookup(0) is names
    database.execute("UPDATE m_tags SET path = 'late' WHERE id = 2")
    assert table.lookup(600) is names
    assert table.lookup(0) == {"1": "Süd", "2": "late"}
    monkeypatch.setattr(lookup, "MOST_ROWS", 6)
    with pytest.raises(Fault, match="more than 6 rows"):
        table.lookup(0)


def test_a_backfill_goes_by_the_names_as_they_are_when_it_is_asked(sqlite, tmp_path):
    sqlite.execute(
        """CREATE TABLE m (ts TEXT, tag INTEGER, v INTEGER); INSERT INTO m VALUES ('2026-01-05 10:00:00', 1, 7);
        CREATE TABLE m_tags (id INTEGER, path TEXT); INSERT INTO m_tags VALUES (1, 'old')"""
    )
    config = mapping(columns="v", lookup=LOOKUP, dataPointColumns="tag") | {"driver": sqlite.driver}
    with Hosted(tmp_path, "sql", config, "run", sqlite.address) as source:
        source.until(lambda: source.records)
        with closing(sqlite3.connect(sqlite.address)) as writer, writer:
            writer.execute("UPDATE m_tags SET path = 'new'")
        source.ask(partial(requests.backfill, request=BackfillRequest()))
        assert source.session.ledgers[0].names == {"1": "new"}


@pytest.mark.parametrize("as_time", [True, False])
def test_a_watermark_lists_each_change(database, connect, statements, monkeypatch, as_time):
    declared = time_type(database) if as_time else "NUMERIC(20)"
    first, second = ("'2026-01-05 10:00:00'", "'2026-01-05 10:00:01'") if as_time else (9, 10)
    database.execute(f"CREATE TABLE m (ts VARCHAR(30), kw INTEGER, w {declared}, other INTEGER)")
    database.execute("CREATE VIEW v AS SELECT * FROM m")  # it has no rowid, which would list new rows too
    table = only_table(connect(database, mapping("v", columns="kw", watermarkColumn="w")))
    mark = table.changes(None).mark

    def changed_by(script):
        nonlocal mark
        database.execute(script)
        mark, (stamps,) = table.changes(mark)
        statements.clear()
        assert table.changes(mark) == (mark, [()])
        assert len(statements) == 1
        return sorted(stamps)

    assert changed_by(f"INSERT INTO m VALUES ('a', 1, {first}, 1), ('b', 1, NULL, 1)") == ["a"]
    assert "c" in changed_by(f"INSERT INTO m VALUES ('c', 1, {second}, 1)")
    assert changed_by(f"INSERT INTO m VALUES ('d', 1, {second}, 1)") == ["c", "d"]
    assert changed_by("UPDATE m SET kw = 2 WHERE ts = 'd'") == ["c", "d"]
    assert only_table(connect(database, mapping("v", watermarkColumn="other"))).changes(mark).columns == [()]

    monkeypatch.setattr(watermark, "MOST_LISTED", 3)
    monkeypatch.setattr(watermark, "_MOST_SIGNED_CELLS", 9)
    database.execute(f"UPDATE m SET w = {second}")
    mark, columns = table.changes(mark)
    assert columns is None
    assert table.changes(mark) == (mark, [()])


def test_a_table_without_a_timestamp(database, open_table):
    database.execute(f"CREATE TABLE m AS SELECT n AS tag, n AS kw, n AS w FROM {numbers(database, 30)}")
    plain = open_table(database, mapping(timestampColumn=None, dataPointColumns="tag"))
    assert plain.shape.time.columns == ()
    assert sorted(read_rows(plain, ["tag", "kw"])) == [(n, n) for n in range(1, 31)]
    assert plain.probe(None, None) != plain.probe(None, None)

    marked = open_table(database, mapping(timestampColumn=[], watermarkColumn="w"))
    before = marked.probe(None, None)
    assert (marked.changes, marked.probe(None, None)) == (None, before)
    database.execute("UPDATE m SET kw = 0, w = 30 WHERE tag = 1")
    assert marked.probe(None, None) != before
    assert {statement.purpose for statement in marked.statements(["kw"])} == {"poll", "new rows"}


def test_the_statements_shown_are_those_that_run(database, connect, statements):
    database.execute(
        f"""CREATE TABLE m (ts {time_type(database)}, tag INTEGER, kw INTEGER, w INTEGER); CREATE INDEX i ON m (ts);
        CREATE TABLE m_tags (id INTEGER, path TEXT); INSERT INTO m VALUES ('2026-01-05 10:00:00', 1, 1, 1)"""
    )
    connector = connect(database, mapping(lookup=LOOKUP, watermarkColumn="w"))
    table = only_table(connector)
    shown = [*connector.statements(), *table.statements(["ts", "kw"])]
    assert {each.purpose for each in shown} == {"catalog", "poll", "new rows", "recheck", "pass", "lookup"}
    assert {each.text for each in shown} == {text.strip() for text in statements}


def test_views_and_new_tables_are_counted(database, connect):
    database.execute(
        f"CREATE TABLE m AS SELECT n AS ts, n AS kw FROM {numbers(database, 70)}; CREATE VIEW v AS SELECT * FROM m"
    )
    tables = connect(database, mapping(["m", "v"])).catalog()
    assert not any(isinstance(table, BrokenTable) for table in tables)
    assert [table.estimate_rows() for table in tables] == [70, 70]


def test_a_read_outlasts_a_lock_on_a_sqlite_file(sqlite, open_table, monkeypatch):
    sqlite.execute("CREATE TABLE m (ts TEXT, kw); INSERT INTO m VALUES ('2026-01-05 10:00:00', 7)")
    table, execute, attempts = open_table(sqlite, mapping()), Connection._execute, []
    with closing(sqlite3.connect(sqlite.address)) as writer:
        writer.execute("BEGIN EXCLUSIVE")

        def unlock_for_the_third(self, cursor, statement):
            attempts.append(statement)
            if len(attempts) == 3:
                writer.commit()
            return execute(self, cursor, statement)

        monkeypatch.setattr(Connection, "_execute", unlock_for_the_third)
        assert read_column(table, "kw") == [7]
    assert attempts[0] == attempts[2]
