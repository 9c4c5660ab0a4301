"""Does a first load grow in step with the table, and an idle poll not at all? Usage: [sqlite|postgres|mariadb]..."""

import statistics
import sys
import time
from pathlib import Path

from bench.measurement import run_once, table
from bench.plant import agent_for, require
from headrace.connector.contract import Context
from headrace.timestamps.units import HOUR, SECOND
from headrace_odbc.sql.connector import SqlConnector
from headrace_odbc.sql.settings import SqlSettings
from tests.support.databases import MariadbServer, PostgresServer, SqliteServer
from tests.support.kafka import KafkaServer
from tests.support.plant_tables import series, time_type

SERVERS = {"sqlite": SqliteServer, "postgres": PostgresServer, "mariadb": MariadbServer}
SIZES = (100_000, 1_000_000)
COLUMNS = ("a", "b", "c")
NEWEST = int(time.time()) - 60
# The time of row n, as a typed value and as month-first text, and where n comes from.
SQL = {
    "sqlite": (
        f"datetime({NEWEST} - n, 'unixepoch')",
        f"strftime('%m/%d/%Y %H:%M:%S', {NEWEST} - n, 'unixepoch')",
        "(WITH RECURSIVE s(n) AS (SELECT {0} UNION ALL SELECT n - 1 FROM s WHERE n > 1) SELECT n FROM s)",
    ),
    "postgres": (
        f"to_timestamp({NEWEST} - n) AT TIME ZONE 'UTC'",
        f"to_char(to_timestamp({NEWEST} - n) AT TIME ZONE 'UTC', 'MM/DD/YYYY HH24:MI:SS')",
        "generate_series({0}, 1, -1) n",
    ),
    "mariadb": (
        f"'1970-01-01' + INTERVAL {NEWEST} - n SECOND",
        f"date_format('1970-01-01' + INTERVAL {NEWEST} - n SECOND, '%m/%d/%Y %T')",
        "(SELECT seq AS n FROM seq_{0}_to_1) s",
    ),
}


def fill(database, layout, rows):
    typed, text, numbers = SQL[database.kind]
    timestamp, kind = (text, "VARCHAR(20)") if layout == "text" else (typed, time_type(database))
    values = ", ".join(f"n % {modulus} / 100.0" for modulus in (9973, 7919, 6007))
    database.execute(f"CREATE TABLE m (ts {kind}, {', '.join(f'{name} DOUBLE PRECISION' for name in COLUMNS)})")
    if rows:
        database.execute(f"INSERT INTO m SELECT {timestamp}, {values} FROM {numbers.format(rows)}")
    if layout == "indexed":
        database.execute("CREATE INDEX m_ts ON m (ts)")
    if database.kind == "postgres":
        database.execute("VACUUM ANALYZE m")
    return series(columns=COLUMNS, **({"timestampFormat": "%m/%d/%Y %T"} if layout == "text" else {}))


def first_load(database, config, kafka, rows):
    topic = kafka.new_topic(partitions=1)
    with agent_for(database, config, kafka.brokers, topic) as agent:
        cost = run_once(agent)
    require(kafka, topic, rows * len(COLUMNS))
    return cost


def idle_poll_ms(database, config):
    """The statement that a poll runs when nothing has changed."""
    settings = SqlSettings.model_validate(config | {"driver": database.driver})
    connector = SqlConnector(settings, Context("plant", database.address, Path(), Path()))
    (only,) = connector.catalog()
    times = []
    for _ in range(9):
        began = time.perf_counter()
        only.probe(NEWEST * SECOND - HOUR, NEWEST * SECOND if only.selective else None)
        times.append(time.perf_counter() - began)
    connector.close()
    return statistics.median(times) * 1000


def measure(kind, kafka):
    with SERVERS[kind]() as server:
        empty = server.new_database()
        overhead = min(first_load(empty, config, kafka, 0).seconds for config in [fill(empty, "indexed", 0)] * 3)
        for layout in ("indexed", "no index", "text"):
            costs, polls = [], []
            for rows in SIZES:
                database = server.new_database()
                config = fill(database, layout, rows)
                costs.append(first_load(database, config, kafka, rows))
                polls.append(idle_poll_ms(database, config))
            small, large = costs
            yield [
                f"{kind}, {layout}",
                f"{small.seconds:.1f} → {large.seconds:.1f}",
                f"{(large.seconds - overhead) / (small.seconds - overhead):.1f}",
                f"{small.megabytes:.0f} → {large.megabytes:.0f}",
                f"{polls[0]:.1f} → {polls[1]:.1f}",
            ]


if __name__ == "__main__":
    with KafkaServer() as broker:
        lines = [line for kind in sys.argv[1:] or SERVERS for line in measure(kind, broker)]
    table(["Table", "First load, s", "Ratio without start-up", "Memory, MB", "Idle poll, ms"], lines)
