"""The real processes, from real databases into a real broker."""

import random
from datetime import datetime, timedelta

from tests.support.plant_tables import insert, series, table_values, time_type, topic_records, upserted


def kafka_target(kafka, format="protobuf"):
    return {"type": "kafka", "brokers": kafka.brokers, "topic": kafka.new_topic(), "format": format}


def run_once(agent):
    done = agent.run("run", "--once")
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_both_formats_hold_the_table_through_late_and_changed_rows(agent, database, kafka):
    chance, start = random.Random(1), datetime(2026, 1, 5)
    database.execute(f"CREATE TABLE m (ts {time_type(database)}, kw DOUBLE PRECISION, wh BIGINT)")
    readings = [(n // 2, round(chance.uniform(-50, 50), 2) if n % 50 else None, 5 * 10**9 + n) for n in range(2500)]
    insert(database, [(f"{start + timedelta(seconds=second)}", *values) for second, *values in readings])
    targets = {format: kafka_target(kafka, format) for format in ("protobuf", "json")}
    agent.configure_sql(database, series(columns=("kw", "wh")), targets)
    run_once(agent)
    database.execute("UPDATE m SET kw = 0.25 WHERE wh = 5000000007")
    insert(database, [("2020-02-29 12:00:00", 1.5, 1)])
    run_once(agent)

    as_protobuf, as_json = (topic_records(kafka, target["topic"]) for target in targets.values())
    assert upserted(as_protobuf) == table_values(database, ("kw", "wh"))
    assert len(as_protobuf) == 2 * 2502
    assert sorted(map(str, as_json)) == sorted(map(str, as_protobuf))


def test_a_clock_that_steps_back_loses_no_reading_and_a_second_run_sends_none(agent, postgres, kafka, tmp_path):
    postgres.execute("""
        CREATE TABLE m (ts TIMESTAMP, kw DOUBLE PRECISION);
        INSERT INTO m SELECT TIMESTAMP '2013-12-02' + (n - 12 * (n > 10000)::int) * INTERVAL '5 min', n / 8.0
        FROM generate_series(1, 22695) n""")
    keywords = postgres.driver | {"DRIVER": "PostgreSQL Unicode", "Servername": "127.0.0.1"}
    credentials = {key: keywords.pop(key) for key in ("Uid", "Pwd")}
    (tmp_path / "odbc.ini").write_text("[plant]\n" + "".join(f"{key} = {text}\n" for key, text in keywords.items()))
    agent.env["ODBCINI"] = str(tmp_path / "odbc.ini")
    target = kafka_target(kafka)
    config = series() | {"driver": {"DSN": "plant", **credentials}}
    agent.configure({"plant": {"type": "sql", "config": config}}, {"cloud": target})
    run_once(agent)
    run_once(agent)

    records = topic_records(kafka, target["topic"])
    assert len(records) == 22_695
    assert upserted(records) == table_values(postgres, ["kw"])


def test_a_table_of_a_thousand_columns_arrives_whole(agent, database):
    names = [f"c{n}" for n in range(999)]
    database.execute(f"CREATE TABLE m (ts {time_type(database)}, {', '.join(f'{name} INTEGER' for name in names)})")
    insert(database, [(f"2026-01-05 10:00:0{row}", *range(row, row + 999)) for row in range(3)])
    agent.configure_sql(database, series(columns=names))
    run_once(agent)
    assert upserted(agent.records()) == table_values(database, names)
