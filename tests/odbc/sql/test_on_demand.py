"""Queries that are read only on demand."""

from contextlib import closing

import pytest
from pydantic import ValidationError

from headrace.connector.contract import Span
from headrace.connector.path_templates import BadArgument
from headrace.connector.rows import LOCAL_TIME, Rows
from headrace.connector.time_parser import SetAside, TimeParser
from headrace.errors import Fault
from headrace_odbc import dialects
from headrace_odbc.client.sql_text import Sql
from headrace_odbc.dialects import open_session
from headrace_odbc.dialects.sqlserver import SqlServer
from headrace_odbc.sql import on_demand
from headrace_odbc.sql.connector import SqlConnector
from headrace_odbc.sql.query_parameters import filled, parameterised
from headrace_odbc.sql.settings import SqlSettings
from tests.support.scripted_databases import ScriptedOracle, ScriptedSqlServer
from tests.support.sql_sources import at, make_connector, numbers, read_column, read_rows, series

GUID = "0f8fad5b-d9cb-469f-a165-70867728950e"
AWKWARD = "O'Neil\\'; DELETE FROM orders -- ? @Who"


def validate(config):
    return SqlSettings.model_validate({"driver": {"dsn": "Plant"}} | config)


def opened(connector, path):
    connector.catalog()
    (route,) = (each for each in connector.routes() if each.template.fits(path))
    return route.open(route.template.arguments(path))


@pytest.fixture
def orders(database):
    instant, guid = {"sqlite": ("TEXT", "TEXT"), "postgres": ("TIMESTAMPTZ", "UUID")}.get(
        database.kind, ("DATETIME", "CHAR(36)")
    )
    spelled = AWKWARD.replace("'", "''").replace("\\", "\\\\" if database.kind == "mariadb" else "\\")
    database.execute(
        f"""{"SET TIME ZONE 'UTC';" if database.kind == "postgres" else ""}
        CREATE TABLE orders (id INT, customer BIGINT, who VARCHAR(60), ref {guid}, done BOOLEAN, made {instant});
        INSERT INTO orders VALUES (1, 7, 'Süd', NULL, true, '2026-01-05 10:00:00'),
          (2, 7, '{spelled}', '{GUID}', false, '2026-01-09 10:00:00'),
          (3, 9007199254740993, 'b', NULL, true, '2026-01-07 10:00:00'), (4, 7, 'a', NULL, true, NULL)"""
    )
    return database


def test_arguments_of_each_type_are_bound(orders, connect, statements):
    queries = {
        "int/[Update]": ("id<@update AND id > @Update - 2 /* @no */ AND who <> '@none'", "int", "3", [2]),
        "long/[C]": ("customer=:C", "long", "9007199254740993", [3]),
        "guid/[G]": ("ref = @G", "guid", GUID.upper(), [2]),
        "bool/[B]": ("done = @B", "Bool", "False", [2]),
        "text/[Who]": ("who = @Who", "string", AWKWARD, [2]),
        "accent/[Who]": ("lower(who) = lower(@Who)", "string", "Süd", [1]),
        "other/[Who]": ("who = @Who", "string", "x' OR '1' = '1", []),
        "first/[N]": ("id > 0 ORDER BY id DESC LIMIT @N", "int", "2", [4, 3]),
    }
    config = {
        path: {"Sql": f"SELECT id FROM orders WHERE {where}", "Parameters": {path.split("[")[1][:-1]: kind}}
        for path, (where, kind, _, _) in queries.items()
    }
    connector = connect(orders, {"Queries": config})
    assert connector.catalog() == []
    assert len(connector.routes()) == len(queries)
    assert not any("orders" in text for text in statements), "nothing runs until it is asked for"
    for path, (_, _, argument, ids) in queries.items():
        assert read_column(opened(connector, f"{path.split('/')[0]}/{argument}"), "id") == ids, path
    assert not any(part in text for text in statements for part in ("Neil", "Süd", "9007199", GUID))
    with pytest.raises(BadArgument, match="1,000 characters"):
        opened(connector, "text/" + "x" * 1001)


def test_own_order_and_pushed_range(orders, connect):
    text = [
        "WITH own AS (SELECT * FROM orders WHERE customer = @C)",
        "SELECT id, made AS TimeStamp, @Tag AS tag FROM own ORDER BY CASE WHEN id = @C - 5 THEN 0 ELSE 1 END, who;",
    ]
    config = {"onDemand": {"o/[C]/[Tag]": {"sql": text, "parameters": {"@c": "int"}}}}
    table = opened(connect(orders, config), "o/7/x")
    stamp = table.columns[1]
    assert (table.shape.time.columns, table.shape.points[0].columns) == ((stamp,), ("id", "tag"))
    ids = read_column(table, "id")
    assert (ids[0], sorted(ids)) == (2, [1, 2, 4])
    assert ids == [int(row[0]) for row in orders.query(" ".join(text).replace("@C", "7").replace("@Tag", "1"))]
    ((number, made, tag),) = read_rows(table, table.columns, Span(at("2026-01-06"), at("2026-01-10")))
    assert (number, tag) == (2, "x")
    assert list(TimeParser(table.shape.time).date(Rows({stamp: [made]}), SetAside())[LOCAL_TIME]) == [
        at("2026-01-09 10:00")
    ]


def test_a_broken_query_stops_nothing_else(orders, connect):
    queries = {
        "bad": {"sql": "SELECT missing FROM orders"},
        "undated": {"sql": "SELECT id FROM orders", "timestampColumn": "made"},
        "good": {"sql": "SELECT id FROM orders ORDER BY 1 DESC"},
    }
    connector = connect(orders, series("orders", ["id"], timestampColumn="made") | {"lookups": queries})
    (mapped,) = connector.catalog()
    bad, undated, good = connector.check()[-3:]
    assert (bad.warning, undated.warning, good.warning) == (True, True, False)
    assert "missing" in bad.text
    assert 'no column "made"' in undated.text
    with pytest.raises(Fault, match="missing"):
        opened(connector, "bad")
    assert read_column(opened(connector, "good"), "id") == [4, 3, 2, 1]
    assert len(read_column(mapped, "id")) == 4


def test_the_plain_dialect_binds_in_a_hoisted_with(postgres, connect, monkeypatch):
    monkeypatch.setattr(dialects, "_BY_PRODUCT", {})
    postgres.execute("CREATE TABLE m (ts TIMESTAMP, tag CHAR(9), kw INT); INSERT INTO m VALUES ('2026-01-05', 'a', 3)")
    text = "WITH w AS (SELECT * FROM m WHERE tag = @Tag) SELECT ts AS timestamp, kw FROM w WHERE kw > @Least"
    config = one("over/[Least]/[Tag]", text, parameters={"Least": "int"}) | series(dataPointColumns="tag")
    connector, day = connect(postgres, config), Span(at("2026-01-05"), at("2026-01-06"))
    assert [read_column(opened(connector, f"over/{least}/a"), "kw", day) for least in (2, 3)] == [[3], []]
    assert [read_column(connector.catalog()[0].only([tag]), "kw", day) for tag in "ab"] == [[3], []]


def test_a_long_read_can_be_closed_and_has_a_limit(database, connect, monkeypatch):
    monkeypatch.setattr(on_demand, "_most_rows", lambda _: 40)
    connector = connect(
        database, {"onDemand": {"n": {"sql": f"SELECT n FROM {numbers(database, 50)}"}}, "chunkLimit": 7}
    )
    table = opened(connector, "n")
    with closing(table.read(Span(), ["n"])) as chunks:
        assert list(next(chunks).columns[0]) == list(range(1, 8))
        connector.catalog()
        assert next(chunks).columns[0][0] == 8
    with pytest.raises(Fault, match="more than 40 rows"):
        read_column(table, "n")


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("postgres", "a <@b, a @> b, a @@ q, @ x, a::Id, a[1:Id], a[:Id], $$@Id$$"),
        ("tsql", "@@ROWCOUNT, @@Id, [@Id], N'@Id'"),
        ("mysql", "@@Id, `@Id`"),
        ("oracle", 't@link, "t"@link'),
    ],
)
def test_what_only_looks_like_a_parameter(dialect, text):
    body = parameterised(f"SELECT {text}, @Id", dialect, True, ["Id"]).body
    assert filled(body, lambda name: Sql("?", (name,))) == (f"SELECT {text}, ?", ("Id",))


@pytest.mark.parametrize("server", ["sqlserver", "oracle"])
def test_statements_parse_for_servers_that_cannot_be_had(server, monkeypatch):
    if server == "oracle":
        dumps = [("Typ=12 Len=7", "Typ=2 Len=1", "Typ=2 Len=1", "Typ=12 Len=7")]
        connection = ScriptedOracle(DUMP=dumps)
        dialect = open_session(connection)
    else:
        connection = ScriptedSqlServer("datetime", "view")
        dialect = SqlServer(connection)
        dialect.start_session()
    monkeypatch.setattr(SqlConnector, "_session", lambda _: dialect)
    text = "WITH w AS (SELECT * FROM m WHERE a = @A) SELECT * FROM w WHERE b = @B AND c = @C ORDER BY kw"
    route = {"sql": text, "parameters": {"A": "long", "B": "guid"}, "timestampColumn": "ts"}
    table = opened(make_connector({"dsn": "x"}, "", {"onDemand": {"[A]/[B]/[C]": route}}), f"{2**40}/{GUID}/it's")
    chunks = list(table.read(Span(), []))
    assert "ORDER BY kw" in connection.statements[-1]
    assert any(chunk.exclusive for chunk in chunks) == (server == "sqlserver")
    list(table.read(Span(at("2026-01-05"), at("2026-01-06")), []))
    assert "ORDER BY kw" not in connection.statements[-1]
    assert connection.statements[-1].count("?") == 5


def one(path, text="SELECT 1", **settings):
    return {"onDemand": {path: {"sql": text} | settings}}


@pytest.mark.parametrize(
    ("config", "says"),
    [
        (one("o/{Id}", "SELECT @Id"), "square brackets"),
        (one("o/[Id]", "SELECT '@Id' -- @Id"), r"does not use \[Id\]"),
        (one("o", "SELECT @Id"), "parameter @Id, which has no value"),
        (one("o", parameters={"Id": "int"}), r"no placeholder \[Id\]"),
        (one("o/[Id]", "SELECT @Id", parameters={"Id": "float"}), "'guid'"),
        (one("[id]/[ID]", "SELECT @id"), "letter case"),
        (one("o/[Id]", "DELETE FROM m WHERE id = @Id"), "starts with DELETE"),
        (one("o/[Id]", "SELECT @Id := 1"), "changes something"),
        (
            {"lookups": {"o/[Id]": {"sql": "SELECT @Id"}, "o/open": {"sql": "SELECT 1"}}},
            r'\[Id\]" and "o/open" overlap',
        ),
        (one("o") | {"Queries": {}}, "are one setting"),
        (one("m") | series(), 'mapped table "m"'),
        (one("m/kw") | series(), 'mapped table "m"'),
        (one("[T]/kw", "SELECT @T") | series(), 'mapped table "m"'),
        (one("m/a/[B]", "SELECT @B") | series(dataPointColumns="tag"), 'mapped table "m"'),
    ],
)
def test_mistakes_are_named(config, says):
    with pytest.raises(ValidationError, match=says):
        validate(config)


@pytest.mark.parametrize("path", ["m/other", "m/by/[A]", "n/[A]"])
def test_a_path_beside_a_mapped_table_is_taken(path):
    assert list(validate(one(path, "SELECT @A" if "[" in path else "SELECT 1") | series()).on_demand) == [path]
