"""The samples for three kinds of plant database, each on a database of that shape."""

import json
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

from tests.support.plant_tables import ago, series
from tests.support.sql_sources import at, numbers
from tests.support.waiting import wait_until

SAMPLES = Path(__file__).parents[3] / "env"
IGNITION = """
CREATE TABLE sqlth_te (id INT PRIMARY KEY, tagpath VARCHAR(255), scid INT, datatype INT, querymode INT,
  created BIGINT, retired BIGINT);
INSERT INTO sqlth_te VALUES (1, 'line1/temp', 1, 0, 3, 1, 1767607201000), (2, 'line1/temp', 1, 1, 3, 1, NULL),
  (3, 'line1/recipe', 1, 2, 0, 1, NULL), (4, 'line1/started', 1, 3, 0, 1, NULL);
CREATE TABLE sqlth_partitions (pname VARCHAR(255), drvid INT, start_time BIGINT, end_time BIGINT);
CREATE TABLE sqlt_data_1_2026_01 (tagid INT, intvalue BIGINT, floatvalue DOUBLE, stringvalue VARCHAR(255),
  datevalue DATETIME, dataintegrity INT, t_stamp BIGINT, PRIMARY KEY (tagid, t_stamp), INDEX (t_stamp));
INSERT INTO sqlt_data_1_2026_01 VALUES (1, 0, NULL, NULL, NULL, 192, 1767607200000),
  (2, NULL, 20.5, NULL, NULL, 192, 1767607202500), (2, NULL, 20.5, NULL, NULL, 500, 1767607203000),
  (3, NULL, NULL, 'Pils', NULL, 192, 1767607200000), (4, NULL, NULL, NULL, '2026-01-05 06:00:00', 192, 1767607200000);
"""
NEXT_MONTH = """
CREATE TABLE sqlt_data_1_2026_02 LIKE sqlt_data_1_2026_01;
INSERT INTO sqlt_data_1_2026_02 VALUES (2, NULL, 21.5, NULL, NULL, 192, 1770285600000);
"""


def configure(agent, database, sample):
    text = (SAMPLES / sample).read_text(encoding="utf-8")
    assert len(text.splitlines()) < 30
    agent.env["DB_TIME_ZONE"] = "Europe/Copenhagen"
    agent.configure_sql(database, json.loads(text) | {"driver": database.driver})


def run_once(agent):
    done = agent.run("run", "--once")
    assert done.returncode == 0, done.stdout
    return agent.new_records()


def readings(records):
    return sorted((each["path"], each["tsSource"], each["value"], each["quality"]) for each in records)


def test_a_wind_farm(agent, sqlite):
    signals = ["Grd_Prod_Pwr", *(f"Signal{number}" for number in range(98))]
    columns = [f"{signal}_{statistic}" for signal in signals for statistic in ("Avg", "Min", "Max", "Std")]
    columns += ["HourCounters_Run", "HourCounters_Service"]
    sqlite.execute(
        "BEGIN;"
        + "".join(
            f"""CREATE TABLE T_WTG{turbine:02}_AP10MinData (Id INTEGER PRIMARY KEY, TTimeStamp DATETIME UNIQUE,
              {", ".join(f"{column} REAL" for column in columns)});
            INSERT INTO T_WTG{turbine:02}_AP10MinData VALUES (1, '2026-01-05 10:10:00',
              {", ".join(str(1000 * turbine + place) for place in range(len(columns)))});"""
            for turbine in range(1, 81)
        )
        + "COMMIT;"
    )
    configure(agent, sqlite, "wind-farm.json")
    records = run_once(agent)
    assert len({each["path"] for each in records}) == len(records) == 80 * 101
    assert all(each["deviceID"] == f"WTG{int(each['value']) // 1000:02}" for each in records)
    (power,) = (each for each in records if each["path"] == "plant/T_WTG80_AP10MinData/Grd_Prod_Pwr_Avg")
    assert (power["tsSource"], power["value"], power["unit"]) == (at("2026-01-05 09:10"), 80_000, "kW")
    assert power["metaData"] == {"min": 80_001, "max": 80_002, "std": 80_003}


def test_ignition(agent, mariadb):
    mariadb.execute(IGNITION + NEXT_MONTH)
    configure(agent, mariadb, "ignition.json")
    assert readings(run_once(agent)) == [
        ("plant/tags/line1/recipe", at("2026-01-05 10:00"), "Pils", 192),
        ("plant/tags/line1/started", at("2026-01-05 10:00"), "2026-01-05T06:00:00", 192),
        ("plant/tags/line1/temp", at("2026-01-05 10:00"), 0, 192),
        ("plant/tags/line1/temp", at("2026-01-05 10:00:02.5"), Decimal("20.5"), 192),
        ("plant/tags/line1/temp", at("2026-01-05 10:00:03"), Decimal("20.5"), 0),
        ("plant/tags/line1/temp", at("2026-02-05 10:00"), Decimal("21.5"), 192),
    ]


def test_factorytalk(agent, postgres):
    postgres.execute(
        r"""CREATE TABLE "TagTable" ("TagName" CHAR(255), "TagIndex" SMALLINT, "TagType" SMALLINT,
          "TagDataType" SMALLINT);
        CREATE TABLE "FloatTable" ("DateAndTime" TIMESTAMP, "Millitm" SMALLINT, "TagIndex" SMALLINT, "Val" FLOAT8,
          "Status" CHAR(1), "Marker" CHAR(1));
        INSERT INTO "TagTable" VALUES ('Tank\Level', 0, 2, 1);
        INSERT INTO "FloatTable" VALUES ('2026-01-05 10:00:00', 7, 0, 1, ' ', 'B'),
          ('2026-01-05 10:00:00', 507, 0, 2, 'S', ' '), ('2026-01-05 10:00:01', 0, 0, 3, 'E', ' '),
          ('2026-01-05 10:00:02', 0, 0, 4, NULL, 'E')"""
    )
    configure(agent, postgres, "factorytalk.json")
    assert readings(run_once(agent)) == [
        ("plant/tags/Tank\\Level", at(f"2026-01-05 09:00:{second}"), value, quality)
        for second, value, quality in [("00.007", 1, 192), ("00.507", 2, 64), ("01", 3, 0), ("02", 4, 192)]
    ]


def test_a_running_agent_picks_up_a_new_tag_and_a_new_month(agent, mariadb):
    def paths_of(value):
        return [each["path"] for each in agent.records() if each["value"] == value]

    mariadb.execute(IGNITION)
    configure(agent, mariadb, "ignition.json")
    agent.start()
    wait_until(lambda: paths_of("Pils"), what="the first load")
    mariadb.execute(
        "INSERT INTO sqlt_data_1_2026_01 (tagid, intvalue, dataintegrity, t_stamp)"
        f" VALUES (5, 55, 192, 1767607204000), (1, 11, 192, 1767607204000); {NEXT_MONTH}"
    )
    wait_until(lambda: paths_of(11), what="the row of the known tag")
    assert not paths_of(55)
    mariadb.execute("INSERT INTO sqlth_te (id, tagpath) VALUES (5, 'line2/count')")
    wait_until(lambda: paths_of(55) and paths_of(Decimal("21.5")), what="the new tag and table", timeout=150)
    assert (paths_of(55), paths_of(Decimal("21.5"))) == (["plant/tags/line2/count"], ["plant/tags/line1/temp"])


def test_a_sqlite_writer_never_fails_while_its_file_is_loaded(agent, sqlite):
    sqlite.execute(
        f"""CREATE TABLE m (ts TEXT, kw INTEGER);
        INSERT INTO m SELECT datetime(1700000000 + n, 'unixepoch'), n FROM {numbers(sqlite, 100_000)}"""
    )
    agent.configure_sql(sqlite, series())
    loading = agent.start("--once")
    with closing(sqlite3.connect(sqlite.address, timeout=1, isolation_level=None)) as writer:

        def write():
            writer.execute("INSERT INTO m VALUES (?, 0)", (ago(),))
            return loading.poll() is not None

        wait_until(write, what="the load", timeout=120)
    assert loading.returncode == 0, agent.log()
    assert sorted(each["value"] for each in agent.records() if each["value"]) == list(range(1, 100_001))


def test_editing_a_query_sends_only_what_differs(agent, sqlite):
    def run(text):
        agent.configure_sql(sqlite, {"timeseries": [{"name": "q", "query": text, "settings": {"columns": "*"}}]})
        return agent.run("run", "--once")

    sqlite.execute("CREATE TABLE m (timestamp TEXT, kw); INSERT INTO m VALUES ('2026-01-05', 1), ('2026-01-06', 2)")
    assert run("SELECT * FROM m WHERE kw < 2").returncode == run("SELECT * FROM m").returncode == 0
    assert [each["value"] for each in agent.records()] == [1, 2]
    refused = run("DELETE FROM m")
    assert (refused.returncode, "starts with DELETE" in refused.stdout) == (2, True)
