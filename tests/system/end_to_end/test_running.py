"""A running agent, while its table is written to."""

import json
from contextlib import closing

import pyodbc

from tests.support.plant_tables import ago, insert, series, table_values, time_type, upserted
from tests.support.waiting import wait_until


def wait_for(agent, value):
    def found():
        return next((record for record in agent.records() if record["value"] == value), None)

    return wait_until(found, what=f"the value {value}")


def test_new_late_and_remade_tables_are_followed_without_a_key_or_an_index(agent, database):
    create = f"CREATE TABLE m (ts {time_type(database)}, kw INTEGER)"
    database.execute(create)
    insert(database, [(ago(days=400), 1), (ago(minutes=2), 2)])
    agent.configure_sql(database, series() | {"pollPeriod": 0.2})
    agent.start()
    assert wait_for(agent, 1)["triggerType"] == "backfill"
    insert(database, [(ago(seconds=1), 3)])
    assert wait_for(agent, 3)["triggerType"] == "live"
    insert(database, [(ago(minutes=30), 4)])
    wait_for(agent, 4)
    assert upserted(agent.records()) == table_values(database, ["kw"])

    kept = [(stamp, int(value)) for stamp, value in database.query("SELECT ts, kw FROM m")]
    database.execute("DROP TABLE m")
    wait_until(lambda: "Config Fault" in agent.run("status").stdout, what="the missing table to show")
    database.execute(create)
    insert(database, [*kept, (ago(days=500), 5)])
    wait_for(agent, 5)
    assert len(agent.records()) == 5
    verified = agent.run("verify", "--json")
    assert verified.returncode == 0, verified.stdout
    (tally,) = json.loads(verified.stdout)["sources"][0]["tables"]
    assert (tally["inSource"], tally["sent"]) == (5, 5)


def test_a_transaction_that_commits_late_is_not_missed(agent, postgres):
    postgres.execute("CREATE TABLE m (ts TIMESTAMP, kw INTEGER); CREATE INDEX ON m (ts)")
    agent.configure_sql(postgres, series() | {"pollPeriod": 0.2})
    agent.start()
    admin = {"server": postgres.server.folder, "port": postgres.server.port, "uid": "admin", "database": postgres.name}
    with closing(pyodbc.connect(driver="PostgreSQL Unicode", **admin)) as slow_writer:
        slow_writer.execute(f"INSERT INTO m VALUES ('{ago(seconds=30)}', 1)")
        insert(postgres, [(ago(seconds=1), 2)])
        wait_for(agent, 2)
        assert len(agent.records()) == 1
        slow_writer.commit()
    wait_for(agent, 1)


def test_month_first_text_is_followed_into_the_new_year(agent, database):
    database.execute("CREATE TABLE m (ts VARCHAR(40), kw INTEGER)")
    insert(database, [("12/31/2024 23:50:00", 1)])
    agent.configure_sql(database, series(timestampFormat="%m/%d/%Y %T") | {"pollPeriod": 0.2})
    agent.start()
    wait_for(agent, 1)
    for value, stamp in enumerate(["01/01/2025 00:00:00", "12/31/2024 23:40:00", "3/9/2025 9:00:00"], 2):
        insert(database, [(stamp, value)])
        wait_for(agent, value)
