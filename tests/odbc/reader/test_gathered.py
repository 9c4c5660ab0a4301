"""PostgreSQL gives a page as one row of packed columns. Nothing that is sent or stored may depend on that."""

import struct

import pytest

from headrace.connector.rows import BEGINNING, END
from headrace_odbc.dialects.postgres import Postgres
from headrace_odbc.reader import piece_size
from headrace_odbc.reader.piece_size import PieceSize
from tests.support.hosted import Hosted
from tests.support.sql_sources import EVERYTHING, read_rows, series

ODD = "(ARRAY[NULL, 'NaN', '-Infinity', '-0', '5e-324', '1.7e308', '0.1']::float8[])[n % 7 + 1]"
TAG = """(ARRAY['a', 'padded  ', 'é😀"', '', NULL])[n % 5 + 1]"""
MARKS = r"(ARRAY[E'\x01', E'\x01,', E'\x01n', E'\x01e', 'n', NULL, '', E'\uFEFFa\r\n\n', E'a\x01'])[n % 9 + 1]"
MINUTES = "TIMESTAMP '2025-11-01 20:00' + n * INTERVAL '7 min 0.25 s'"
TABLES = {
    "doubles": (f"{MINUTES} ts, n / 7.0::float8 a, -n::float8 b", {}),
    "odd doubles": (f"{MINUTES} ts, CASE WHEN n < 50 THEN {ODD} ELSE n END a, (n / 3.0)::real b, n > 9 c", {}),
    "instants before 1970": ("TIMESTAMPTZ '1969-12-31 23:00+00' + n * INTERVAL '61.000001 s' ts, n::float8 a", {}),
    "a repeated hour": (f"{MINUTES} ts, n::float8 a", {"timeZone": "America/Denver"}),
    "the time as a value": (f"{MINUTES} ts, n::float8 a", {"columns": [{"dataPoint": "ts"}, {"dataPoint": "a"}]}),
    "the time in a key": (f"{MINUTES} ts, n id, n::float8 a", {"keyColumns": ["ts", "id"]}),
    "tags": (
        f"TIMESTAMP '2026-01-01' + n / 10 * INTERVAL '1 min' ts, {TAG} || n % 10 / 5 tag, {ODD} a",
        {"dataPointColumns": ["tag"]},
    ),
    "texts like the marks between texts": (f"{MINUTES} ts, {MARKS} a, 'x'::char(3) b, NULL::text c", {}),
    "unreadable times": (
        f"CASE n WHEN 1 THEN NULL WHEN 2 THEN 'infinity' WHEN 3 THEN '0001-01-01' ELSE {MINUTES} END ts, n::float8 a",
        {},
    ),
}


def create(postgres, columns, rows):
    postgres.execute(f"CREATE TABLE m AS SELECT {columns} FROM generate_series(1, {rows}) n; CREATE INDEX ON m (ts)")


def row_by_row(monkeypatch):
    monkeypatch.setattr(Postgres, "gather", lambda *_: None)
    monkeypatch.setattr(Postgres, "gather_texts", lambda *_: None)
    monkeypatch.setattr(Postgres, "gather_times", lambda *_: None)
    monkeypatch.setattr(Postgres, "bundles", lambda *_: [])


def load(folder, postgres, config):
    """The values and manifests that are sent, and the ledger's entries."""
    folder.mkdir(exist_ok=True)
    with Hosted(folder, "sql", {"driver": postgres.driver} | config, address=postgres.address) as source:
        records = source.read_all()
        entries = [
            entry for each in source.session.scheduler.tables for entry in each.ledger.entries.between(BEGINNING, END)
        ]
        return timeless(records), timeless(source.manifests), sorted(map(repr, entries))


def timeless(value):
    if isinstance(value, list):
        return sorted(map(repr, map(timeless, value)))
    if isinstance(value, dict):
        return {key: timeless(own) for key, own in value.items() if key not in ("revision", "tsConnector", "since")}
    return value


@pytest.mark.parametrize("name", TABLES)
def test_both_paths_give_the_same_values_manifests_and_entries(postgres, tmp_path, monkeypatch, statements, name):
    columns, settings = TABLES[name]
    create(postgres, columns, 200)
    config = {"dbTimeZone": "UTC", "chunkLimit": 40} | series()
    config["timeseries"][0]["settings"] |= {"columns": "*"} | settings
    gathered = load(tmp_path / "gathered", postgres, config)
    assert any("_send(c0 + INTERVAL" in text for text in statements)
    values, manifests, entries = map(len, gathered)
    assert min(values, entries) >= 180
    assert manifests

    row_by_row(monkeypatch)
    statements.clear()
    assert load(tmp_path / "rows", postgres, config) == gathered
    assert load(tmp_path / "gathered", postgres, config)[0] == []
    assert not any("_agg(" in text for text in statements)


def test_a_real_has_the_bits_that_the_driver_gives(postgres, open_table):
    """Version 0.1.0 left it to the driver, and stored fingerprints of those bits."""
    reals = "(ARRAY['NaN', 'Infinity', '-Infinity', '-0', '1e-45', '3.4e38', '0.1', '1234567.9']::real[])[n]"
    create(postgres, f"TIMESTAMP '2026-01-01' + n * INTERVAL '1 s' ts, {reals} kw", 8)
    table = open_table(postgres, series() | {"chunkLimit": 2})
    driver = table._dialect.connection.rows("SELECT kw FROM m ORDER BY ts DESC")
    assert [struct.pack("d", *row) for row in read_rows(table, ["kw"])] == [struct.pack("d", *row) for row in driver]


@pytest.mark.parametrize(
    ("columns", "config", "largest"),
    [(["kw"], {}, 4000), (["kw"], {"chunkLimit": 1000}, 1000), (["kw", "note"], {}, 1000)],
)
def test_pieces_grow_unless_a_limit_is_set_or_text_is_read(postgres, open_table, monkeypatch, columns, config, largest):
    monkeypatch.setattr(piece_size, "_QUICK", 1000)
    create(postgres, "TIMESTAMP '2026-01-01' + n * INTERVAL '1 s' ts, n::float8 kw, 'x' note", 7000)
    chunks = list(open_table(postgres, series(columns=columns) | config).read(EVERYTHING, columns))
    assert max(len(chunk.columns[0]) for chunk in chunks) == largest
    assert [kw for chunk in chunks for kw in chunk.columns[0]] == list(range(7000, 0, -1))


def test_equal_pieces_of_tags_and_others_among_them_are_each_read_as_they_are(postgres, open_table):
    tag = "CASE n WHEN 25 THEN 'new' WHEN 45 THEN NULL ELSE 'tag' || n % 5 END"
    create(postgres, f"TIMESTAMP '2026-01-01' + n * INTERVAL '1 s' ts, {tag} tag", 80)
    table = open_table(postgres, series(columns=["tag"]) | {"chunkLimit": 10})
    expected = [{25: "new", 45: None}.get(n, f"tag{n % 5}") for n in range(80, 0, -1)]
    assert [tag for (tag,) in read_rows(table, ["tag"])] == expected


def test_pieces_shrink_again_when_the_database_is_slow(monkeypatch):
    size, found = PieceSize(1000, 9000), []
    for seconds in 0.01, 0.01, 0.01, 0.3, 2, 2, 2:
        monkeypatch.setattr(piece_size, "monotonic", iter([0, seconds]).__next__)
        with size.timing():
            pass
        found.append(size.rows)
    assert found == [4000, 9000, 9000, 9000, 2250, 1000, 1000]
