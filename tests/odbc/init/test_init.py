"""`headrace init` on real databases. It runs in this process, except where the agent then runs on what it wrote."""

import json
import os
import pty
import select
import subprocess
from datetime import datetime, timedelta

import pytest
from typer.testing import CliRunner

from headrace_launcher.cli.app import app
from tests.support.sql_sources import numbers

WIND_COLUMNS = "Power_Avg {0}, Power_Min {0}, Power_Max {0}, Power_Std {0}, Pitch_Avg {0}, State INT"


@pytest.fixture
def init(agent, monkeypatch):
    monkeypatch.setattr("headrace_launcher.terminal.output._secrets", set())
    monkeypatch.delenv("HEADRACE_CONFIG", raising=False)
    monkeypatch.chdir(agent.folder)

    def init(database, *flags):
        monkeypatch.setenv("DB_PASSWORD", database.password)
        agent.env["DB_PASSWORD"] = database.password
        return CliRunner().invoke(app, ["init", *login(database), *flags], catch_exceptions=False)

    return init


@pytest.fixture
def source(init, agent):
    def source(database, *flags):
        result = init(database, "--force", *flags)
        assert result.exit_code == 0, result.output
        return json.loads((agent.folder / "plant.json").read_text(encoding="utf-8"))

    return source


def login(database):
    if database.kind == "sqlite":
        return ["--file", database.address]
    address = f"{database.address}:{database.server.port}"
    return ["--kind", database.kind, "--address", address, "--database", database.name, "--user", "reader"]


def moment_type(database):
    return "TIMESTAMP" if database.kind == "postgres" else "DATETIME"


def stamped(database, values, table="m", column="ts TEXT"):
    rows = ", ".join(f"({value!r}, 1.5)" for value in values)
    database.execute(f"CREATE TABLE {table} ({column}, kw REAL); INSERT INTO {table} VALUES {rows};")


def only(source, section="timeseries"):
    (mapping,) = source[section]
    return mapping["settings"]


def carried(agent):
    for command in (["check"], ["run", "--once"]):
        result = agent.run(*command)
        assert result.returncode == 0, result.stdout
    return agent.records()


def test_a_wind_farm_is_one_mapping_that_runs(source, agent, postgres):
    for number in range(1, 9):
        postgres.execute(f"""
            CREATE TABLE wtg{number:02} (id SERIAL PRIMARY KEY, ts TIMESTAMP, {WIND_COLUMNS.format("FLOAT8")});
            INSERT INTO wtg{number:02} VALUES (1, '2026-01-05 10:00', 2, 1, 3, 0.5, 7, 4);""")
    (mapping,) = source(postgres, "--zone", "europe/oslo")["timeseries"]
    assert mapping["tables"] == ["wtg*"]
    records = {record["path"]: record for record in carried(agent)}
    points = ("power_avg", "pitch_avg", "state")
    assert records.keys() == {f"plant/wtg{number:02}/{point}" for number in range(1, 9) for point in points}
    power = records["plant/wtg03/power_avg"]
    assert (power["deviceID"], power["metaData"]["min"], power["metaData"]["max"]) == ("wtg03", 1, 3)
    assert not any(postgres.password in file.read_text() for file in agent.folder.glob("*.json"))


def test_ignition_runs_and_finds_the_next_month(source, agent, mariadb):
    mariadb.execute("""
        CREATE TABLE sqlth_te (id INT PRIMARY KEY, tagpath VARCHAR(255), created BIGINT);
        CREATE TABLE sqlth_partitions (pname VARCHAR(255), start_time BIGINT);
        CREATE TABLE sqlt_data_1_2026_01 (tagid INT, intvalue BIGINT, floatvalue DOUBLE, stringvalue VARCHAR(255),
            datevalue DATETIME, dataintegrity INT, t_stamp BIGINT, PRIMARY KEY (tagid, t_stamp));
        INSERT INTO sqlth_te VALUES (1, 'line/temp', 1767607200000), (2, 'line/count', 1767607200000);
        INSERT INTO sqlt_data_1_2026_01 VALUES (1, NULL, 20.5, NULL, NULL, 192, 1767607200000);""")
    assert "dbTimeZone" not in source(mariadb)
    mariadb.execute("""
        CREATE TABLE sqlt_data_1_2026_02 LIKE sqlt_data_1_2026_01;
        INSERT INTO sqlt_data_1_2026_02 VALUES (2, 7, NULL, NULL, NULL, 192, 1770285600000);""")
    values = {record["path"]: record["value"] for record in carried(agent)}
    assert values == {"plant/tags/line/temp": 20.5, "plant/tags/line/count": 7}


def test_factorytalk_runs(source, agent, sqlite):
    log = "DateAndTime DATETIME, Millitm SMALLINT, TagIndex SMALLINT, Val {}, Status CHAR(1), Marker CHAR(1)"
    sqlite.execute(f"""
        CREATE TABLE TagTable (TagName CHAR(255), TagIndex SMALLINT, TagType SMALLINT, TagDataType SMALLINT);
        CREATE TABLE FloatTable ({log.format("FLOAT")});
        CREATE TABLE StringTable ({log.format("CHAR(82)")});
        INSERT INTO TagTable VALUES ('Level   ', 0, 2, 1), ('Batch', 1, 4, 2);
        INSERT INTO FloatTable VALUES ('2026-01-05 10:00:00', 250, 0, 1.5, ' ', 'B');
        INSERT INTO StringTable VALUES ('2026-01-05 10:00:00', 0, 1, 'B-17', 'E', 'B');""")
    source(sqlite, "--zone", "UTC")
    records = {record["path"]: record for record in carried(agent)}
    assert {path: record["value"] for path, record in records.items()} == {
        "plant/tags/Level": 1.5,
        "plant/tags/Batch": "B-17",
    }
    level, batch = records["plant/tags/Level"], records["plant/tags/Batch"]
    assert (level["tsSource"] - batch["tsSource"], level["quality"], batch["quality"]) == (250_000, 192, 0)


def test_ordinary_tables_are_told_apart(init, agent, database):
    moment = moment_type(database)
    database.execute(f"""
        CREATE TABLE boiler (id INT PRIMARY KEY, modified {moment}, ts {moment}, kw REAL);
        CREATE TABLE daily (log_date DATE, log_time TIME, turbine VARCHAR(9), kw REAL);
        CREATE TABLE readings (ts {moment}, tag_id INT, val REAL, quality INT);
        CREATE TABLE tags (id INT PRIMARY KEY, name VARCHAR(40));
        CREATE TABLE alarms (raised {moment}, unit VARCHAR(9), code INT, message VARCHAR(80));
        CREATE TABLE staff (name VARCHAR(40), phone INT);
        INSERT INTO boiler VALUES (1, '2026-01-06 10:00:00', '2026-01-05 10:00:00', 1.5);
        INSERT INTO daily VALUES ('2026-01-05', '10:00:00', 'A', 1.5);
        INSERT INTO readings VALUES ('2026-01-05 10:00:00', 1, 1.5, 192);
        INSERT INTO tags VALUES (1, 'flow');
        INSERT INTO alarms VALUES ('2026-01-05 10:00:00', 'WTG01', 7, 'Too hot');
        INSERT INTO staff VALUES ('Ada', 1767607200);""")
    result = init(database, "--zone", "UTC")
    assert "Left out staff: no timestamp was found" in result.output
    written = json.loads((agent.folder / "plant.json").read_text())
    assert {mapping["tables"][0]: mapping["settings"] for mapping in written["timeseries"]} == {
        "boiler": {"timestampColumn": "ts", "columns": ["*", "!id", "!modified"]},
        "daily": {"timestampColumn": ["log_date", "log_time"], "dataPointColumns": ["turbine"], "columns": "*"},
        "readings": {
            "timestampColumn": "ts",
            "dataPointColumns": ["tag_id"],
            "lookup": {"column": "tag_id", "table": "tags", "key": "id", "name": "name"},
            "firstValueOf": ["val"],
            "qualityColumn": "quality",
        },
    }
    assert only(written, "events") == {
        "timestampColumn": "raised",
        "dataPointColumns": ["unit"],
        "dataPointSuffix": ".event",
        "descriptionColumns": ["message"],
        "valueColumn": ["code"],
    }


@pytest.mark.parametrize(
    ("value", "format", "needs_zone"),
    [
        ("2026-01-25 10:00:00", None, True),
        ("2026-01-25T10:00:00+02:00", None, False),
        ("2026-1-5 9:00:00", "%Y-%-m-%-d %-H:%M:%S", True),
        ("25.01.2026 10:00", "%d.%m.%Y %H:%M:%S", True),
        ("1/25/2026 1:00:00 PM", "%m/%d/%Y %I:%M:%S %p", True),
        ("05-Jan-2026 10:00:00", "%d-%b-%Y %H:%M:%S", True),
        (1767607200, "UnixSeconds", False),
        ("1767607200000", "UnixMilliseconds", False),
        (1767607200000000, "UnixMicroseconds", False),
        (134120808000000000, "FileTime", False),
        (46027.25, "OleDate", True),
        (20260105100000, "%Y%m%d%H%M%S", True),
    ],
)
def test_formats_and_whether_they_need_a_zone(init, source, sqlite, value, format, needs_zone):
    stamped(sqlite, [value], column="ts")
    result = init(sqlite)
    assert (result.exit_code, "--zone" in result.output) == (2 * needs_zone, needs_zone)
    assert only(source(sqlite, "--zone", "UTC")).get("timestampFormat") == format


@pytest.mark.parametrize(
    "values",
    [
        ["01/02/2026 10:00", "03/02/2026 10:00"],
        ["01/01/2026 10:00"],
        [*(f"{day:02}/02/2026 10:00" for day in range(1, 13)), "13/02/2026 10:00"],
        [*(f"02/02/2026 {hour}:00" for hour in range(9)), "13/02/2026 10:00", "02/13/2026 10:00"],
    ],
)
def test_day_or_month_first_is_never_guessed(init, source, agent, sqlite, values):
    stamped(sqlite, values)
    result = init(sqlite, "--zone", "UTC", "--yes")
    assert (result.exit_code, "--date-order" in result.output) == (2, True)
    assert not list(agent.folder.iterdir())
    assert only(source(sqlite, "--zone", "UTC", "--date-order", "MDY"))["timestampFormat"].startswith("%m/%d")


def test_like_tables_may_differ_in_their_order(source, sqlite):
    stamped(sqlite, ["25/01/2026 10:00"], "a")
    stamped(sqlite, ["01/25/2026 10:00"], "b")
    formats = [mapping["settings"]["timestampFormat"][:2] for mapping in source(sqlite, "--zone", "UTC")["timeseries"]]
    assert formats == ["%d", "%m"]


def test_the_sample_reaches_the_middle_of_a_table(source, sqlite):
    hours = (datetime(2026, 1, 1) + timedelta(hours=hour) for hour in range(24 * 36))
    stamped(sqlite, [f"{hour:%d/%m/%Y %H:%M}" for hour in hours])
    assert only(source(sqlite, "--zone", "UTC"))["timestampFormat"].startswith("%d/%m")


def test_every_read_of_rows_is_bounded(source, database, statements):
    database.execute(f"""
        CREATE TABLE keyed (id INT PRIMARY KEY, ts BIGINT, kw REAL);
        INSERT INTO keyed SELECT n, 1767607200 + n, 1.5 FROM {numbers(database, 3000)};
        CREATE VIEW plain AS SELECT ts, kw FROM keyed;""")
    assert len(source(database)["timeseries"]) == 2
    reads = [text for text in statements if text.startswith("SELECT") and ("keyed" in text or "plain" in text)]
    assert reads
    assert all("LIMIT" in text for text in reads)


def test_instants_need_no_zone(source, postgres):
    postgres.execute("CREATE TABLE m (ts TIMESTAMPTZ, kw REAL)")
    assert "dbTimeZone" not in source(postgres)


def test_monthly_tables_share_a_name(source, sqlite):
    for month in (1, 2, 3):
        stamped(sqlite, [1767607200], f"log_2026_{month:02}", "ts INT")
    (mapping,) = source(sqlite)["timeseries"]
    assert (mapping["tables"], mapping["name"]) == (["log_*"], "log")


def test_flags_choose_tables_times_and_the_target(init, agent, sqlite):
    stamped(sqlite, ["10h00 2026.05.01"], "odd", "x TEXT")
    stamped(sqlite, [1767607200], "other", "ts INT")
    flags = "--table ODD --timestamp-column X --zone UTC --site ridge --alias agent --brokers k:9092 --config sub"
    assert init(sqlite, *flags.split(), "--timestamp-format", "%Hh%M %Y.%d.%m").exit_code == 0
    written = json.loads((agent.folder / "sub/agent.json").read_text())
    assert (written["siteName"], written["targets"]["out"]["brokers"]) == ("ridge", "k:9092")
    source = json.loads((agent.folder / "sub" / written["sources"]["agent"]["config"]).read_text())
    assert only(source) == {"timestampColumn": "x", "timestampFormat": "%Hh%M %Y.%d.%m", "columns": "*"}


def test_a_table_without_a_timestamp_is_mapped_on_request(source, sqlite):
    sqlite.execute("CREATE TABLE now (id INTEGER PRIMARY KEY, kw REAL); INSERT INTO now VALUES (1, 1.5)")
    settings = only(source(sqlite, "--timestamp-column", "none"))
    assert settings == {"timestampColumn": None, "dataPointColumns": ["id"], "columns": "*"}


def test_a_database_of_unknown_kind_is_sampled(source, sqlite, monkeypatch):
    stamped(sqlite, ["25.01.2026 10:00"])
    monkeypatch.setattr("headrace_odbc.dialects._BY_PRODUCT", {})
    assert only(source(sqlite, "--zone", "UTC"))["timestampFormat"].startswith("%d.%m.%Y")


def test_a_terminal_is_asked_its_way_through_and_never_shows_the_password(agent, postgres):
    stamped(postgres, ["01/02/2026 10:00"])
    address = f"{postgres.address}:{postgres.server.port}"
    kept = [""] * 4
    answers = ["postgres", address, postgres.name, "reader", "wrong", *kept, postgres.password]
    answers += ["", "month", "CST", "UTC", "ridge", "", ""]
    terminal, its_end = pty.openpty()
    streams = {"stdin": its_end, "stdout": its_end, "stderr": its_end}
    screen = b""
    with subprocess.Popen(
        [agent.program, "init"], env=agent.env, cwd=agent.folder, start_new_session=True, **streams
    ) as process:
        os.close(its_end)
        try:
            for answer in [*answers, None]:
                fresh = b""
                while not fresh.endswith(b"> " if answer is not None else b"keeps sending\r\n"):
                    assert select.select([terminal], [], [], 60)[0], screen + fresh
                    fresh += os.read(terminal, 4096)
                screen += fresh
                if answer is not None:
                    os.write(terminal, f"{answer}\n".encode())
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(terminal)
    written = (agent.folder / "plant.json").read_text()
    assert postgres.password not in screen.decode() + written
    assert b"First set the variable DB_PASSWORD" in screen
    assert only(json.loads(written))["timestampFormat"].startswith("%m/%d")


@pytest.mark.parametrize("name", ["agent.json", "plant.json"])
def test_nothing_is_overwritten_without_force(init, agent, sqlite, name):
    stamped(sqlite, [1767607200], column="ts INT")
    (agent.folder / name).write_text("mine")
    result = init(sqlite)
    assert (result.exit_code, "--force" in result.output) == (2, True)
    assert {file.name: file.read_text() for file in agent.folder.iterdir()} == {name: "mine"}


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--option PWD=hunter22", "--password-env"),
        ("--option pqopt=password=hunter22", "--password-env"),
        ("--address reader:hunter22@127.0.0.1", "--password-env"),
        ("--password-env hunter22", "--password-env"),
        ("--password-env OTHER", "OTHER is not set"),
        ("--zone CST", "--zone"),
        ("--alias a/b", "--alias"),
        ("--table absent", 'no table "absent"'),
        ("--timestamp-column absent", "--timestamp-column"),
        ("--topic t", "--brokers"),
    ],
)
def test_a_wrong_flag_is_named_and_no_password_is_shown(init, agent, postgres, flags, said):
    postgres.execute("CREATE TABLE m (ts TIMESTAMPTZ, kw REAL)")
    result = init(postgres, *flags.split())
    assert (result.exit_code, said in result.output, "hunter22" in result.output) == (2, True, False)
    assert not list(agent.folder.iterdir())


def test_a_refused_login_names_the_flags(init, postgres):
    result = init(postgres, "--user", "nobody")
    assert (result.exit_code, "--user" in result.output, postgres.password in result.output) == (1, True, False)


def test_names_from_the_database_stay_text(init, agent, sqlite):
    stamped(sqlite, [1767607200], '"a\x1b[2J"', "ts INT")
    stamped(sqlite, [1767607200], '"${{ DB_PASSWORD }}"', "ts INT")
    stamped(sqlite, [1767607200], "b", '"ts ${{ DB_PASSWORD }}" INT')
    result = init(sqlite)
    assert (result.exit_code, "\x1b" in result.output) == (0, False)
    assert "DB_PASSWORD" not in (agent.folder / "plant.json").read_text()


def test_help_lists_it():
    assert "  init " in CliRunner().invoke(app, ["--help"]).output
