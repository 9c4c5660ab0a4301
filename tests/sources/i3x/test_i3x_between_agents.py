"""One agent reads another's i3X server."""

from datetime import datetime
from decimal import Decimal

from headrace.timestamps.units import to_micros
from tests.support.agent import Agent
from tests.support.databases import SqliteServer
from tests.support.hosted import Hosted
from tests.support.plant_tables import ago, insert
from tests.support.served import PATIENCE, TOKEN, Served, mapping
from tests.support.waiting import wait_until

COLUMNS = ("count", "kw", "note")
HISTORY = [
    ("2019-03-01 10:00:00", 9007199254740993, 0.1 + 0.2, 'Ünï "code" 😀'),
    ("2025-03-01 10:00:00.000001", -(2**63), 1e-300, ""),
    ("2025-03-01 10:00:00.000002", 0, 2.0, "007"),
    (ago(hours=1), None, -123456789.12345679, None),
]


def expected(rows):
    return sorted(
        (f"far/plant/m/{name}", to_micros(datetime.fromisoformat(stamp)), typed(cell), 0 if cell is None else 192)
        for stamp, *cells in rows
        for name, cell in zip(COLUMNS, cells, strict=True)
    )


def typed(cell):
    return repr(Decimal(repr(cell)) if isinstance(cell, float) else cell)


def arrived(records):
    return sorted(
        (f"far/{r['path'].partition('/')[2]}", r["tsSource"], typed(r["value"]), r["quality"]) for r in records
    )


def test_history_and_live_values_equal_the_first_agents_table(tmp_path):
    with SqliteServer() as databases, Agent(tmp_path / "first") as agent, Agent(tmp_path / "second") as second:
        first, rows = Served(agent, databases.new_database()), list(HISTORY)
        first.database.execute("CREATE TABLE m (ts TEXT, count INTEGER, kw REAL, note TEXT)")
        insert(first.database, rows)
        first.configure({"pollPeriod": 0.1, "timeseries": [mapping(["m"], COLUMNS)]})
        config = {"BaseUrl": first.url, "Auth": {"Mode": "Bearer", "Token": TOKEN}, "pollPeriod": 0.05}
        with first.http:
            first.start()
            first.await_value("plant/m/kw", Decimal("-123456789.12345679"))
            wait_until(lambda: len(first.get("/objects", typeElementId="Tag")) == len(COLUMNS), PATIENCE)

        second.configure({"far": {"type": "i3x", "config": config}})
        done = second.run("run", "--once")
        assert done.returncode == 0, done.stdout
        assert {record["path"] for record in second.records()} == {f"far/plant/m/{name}" for name in COLUMNS}
        assert arrived(second.records()) == expected(rows)

        for use_stream in (True, False):
            (folder := tmp_path / str(use_stream)).mkdir()
            with Hosted(folder, "i3x", config | {"useStream": use_stream}, "run") as source:
                source.until(lambda: arrived(source.records) == expected(rows))
                rows.append((ago(seconds=-len(rows)), 2**63 - len(rows), 1 / len(rows), "live"))
                insert(first.database, rows[-1:])
                source.until(lambda: len(source.records) >= len(expected(rows)))
                assert arrived(source.records) == expected(rows)
