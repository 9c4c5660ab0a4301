"""First mistakes, and what putting them right does."""

from datetime import datetime, timedelta

from headrace.timestamps.units import HOUR, to_micros
from tests.support.plant_tables import insert, series, time_type, upserted


def test_a_corrected_zone_retracts_what_can_be_read_and_reports_the_rest(agent, database):
    database.execute(f"CREATE TABLE m (ts {time_type(database)}, kw INTEGER)")
    insert(database, [(f"2026-01-05 {hour}:00:00", hour) for hour in range(10, 20)])
    agent.configure_sql(database, series())
    assert agent.run("run", "--once").returncode == 0
    database.execute("DELETE FROM m WHERE kw = 10")
    agent.configure_sql(database, series(timeZone="Europe/Paris"))
    done = agent.run("run", "--once")

    assert done.returncode == 0
    assert "2026-01-05T10:00:00Z" in done.stdout
    midnight = to_micros(datetime(2026, 1, 5))
    expected = [("kw", midnight + (hour - 1) * HOUR, hour) for hour in range(11, 20)]
    assert sorted(upserted(agent.records()).elements()) == sorted([("kw", midnight + 10 * HOUR, 10), *expected])


def test_check_suggests_the_zone_that_fits(agent, sqlite):
    sqlite.execute("CREATE TABLE m (ts TEXT, kw INTEGER)")
    stamps = [datetime(2025, 10, 24) + n * timedelta(minutes=10) for n in range(600)]
    repeated = [stamp for stamp in stamps if (stamp.day, stamp.hour) == (26, 2)]
    insert(sqlite, [(str(stamp), 1) for stamp in stamps + repeated])
    agent.configure_sql(sqlite, series())
    assert "Europe/" in agent.run("check").stdout
    agent.configure_sql(sqlite, series(timeZone="Europe/Paris"))
    assert "warning" not in agent.run("check").stdout.lower()


def test_with_no_zone_a_logger_that_is_behind_fails_every_command_until_its_zone_is_set(agent, sqlite):
    sqlite.execute("CREATE TABLE m (ts TEXT, kw INTEGER)")
    agent.configure_sql(sqlite, series())
    clocks = [datetime(2026, 1, 5, 12) + n * timedelta(minutes=10) for n in range(6)]
    for number, clock in enumerate(clocks):
        insert(sqlite, [(str(clock - timedelta(hours=6)), number)])
        done = agent.run("run", "--once", clock=clock)
    insert(sqlite, [("2026-01-05 06:51:00", 6)])
    later = clocks[-1] + timedelta(minutes=1)
    for each in done, agent.run("check", clock=later), agent.run("verify", clock=later):
        assert each.returncode == 1
        said = " ".join(each.stdout.split())
        assert [words for words in ("6 h behind", "Set dbTimeZone", "America/Chicago") if words not in said] == []
    assert len(agent.records()) == 6

    agent.configure_sql(sqlite, series() | {"dbTimeZone": "America/Chicago"})
    assert agent.run("run", "--once", clock=later).returncode == 0
    assert sorted(upserted(agent.records()).elements()) == [
        ("kw", to_micros(clock), number) for number, clock in enumerate([*clocks, later])
    ]


def test_a_date_column_and_a_time_column_date_a_narrow_table(agent, database):
    database.execute("CREATE TABLE m (day DATE, clock TIME, tag CHAR(8), kw INTEGER)")
    insert(database, [("2026-01-05", "10:30:00", "pump", 1), ("2026-01-05", "10:30:00", "fan", 2)])
    agent.configure_sql(database, series(timestampColumn=["day", "clock"], dataPointColumns=["tag"]))
    assert agent.run("run", "--once").returncode == 0
    instant = to_micros(datetime(2026, 1, 5, 10, 30))
    assert sorted(upserted(agent.records())) == [("fan.kw", instant, 2), ("pump.kw", instant, 1)]
