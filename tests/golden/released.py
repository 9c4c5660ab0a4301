"""What make.py and the tests share: where the frozen files are, and the sources that fed them."""

import base64
import json
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from tests.support.servers import output_of
from tests.support.waiting import wait_until

FROZEN = Path(__file__).with_name("0.1.0")
MADE_IN = "/tmp/headrace-golden"
"""The copy of files stores absolute paths, and they begin with this."""
DRIVER = {"DRIVER": "${{ drivers }}/lib/libsqlite3odbc.so"}
FORMATS = "protobuf", "json"

# Oslo's clocks go back at 01:00 UTC on this day, so 02:00 to 03:00 is repeated.
STOPPED = "2025-10-26 02:30"
UPGRADED = "2025-10-26 02:40"


def unpack(name, agent):
    """Fills the agent's folder as 0.1.0 left it. `new_records` then gives only what is sent afterwards."""
    output_of(["tar", "--extract", "--no-same-owner", "--file", FROZEN / f"{name}.tar.gz"], cwd=agent.folder)
    agent.env["HEADRACE__web__port"] = str(agent.port)
    return agent.new_records()


def set_clock(agent, clock):
    """For all of the agent's later commands, those in the background too. librdkafka can hang under such a clock."""
    library = output_of(["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"]).strip()
    offset = micros(clock) / 1e6 - time.time()
    agent.env |= {"LD_PRELOAD": library, "FAKETIME": f"{offset:+.0f}", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}


def micros(utc):
    return round(datetime.fromisoformat(utc).replace(tzinfo=UTC).timestamp() * 1e6)


def succeed(agent, *arguments):
    done = agent.run(*arguments)
    assert done.returncode == 0, done.stdout
    assert not list(agent.folder.rglob("*.damaged*")), done.stdout
    return done.stdout


def once(agent):
    """The records that `run --once` adds to the file target."""
    succeed(agent, "run", "--once")
    return agent.new_records()


def stop(process):
    process.terminate()
    assert process.wait(60) == 0


def execute(file, script):
    with closing(sqlite3.connect(file, timeout=30)) as database:
        database.executescript(script)


def mapping(table, columns="*", **settings):
    return {"tables": [table], "settings": {"timestampColumn": "ts", "columns": columns} | settings}


def sql_source(**config):
    return {
        "type": "sql",
        "deviceID": "scada-1",
        "communicationAddress": "plant.db",
        "config": {"driver": DRIVER, "dbTimeZone": "Europe/Oslo"} | config,
    }


def send_every_kind(agent, kafka, topics):
    """Sends values, events, a correction, a retraction and heartbeats to the topic of each format."""
    plant = agent.folder / "plant.db"
    execute(
        plant,
        """
        CREATE TABLE turbine (id INTEGER PRIMARY KEY, ts TEXT, kw REAL, kw_max REAL, wh INTEGER, mode TEXT);
        INSERT INTO turbine VALUES
            (1, '2024-10-27 02:30:00', 0.1, 0.2, 9007199254740993, 'Süd "1" 風'),
            (2, '2025-03-30 02:30:00', -1e300, NULL, -1, ''),
            (3, '2025-10-01 12:00:00.123456', NULL, 7.5, 0, NULL);
        CREATE TABLE boiler (ts TEXT, bar REAL);
        INSERT INTO boiler VALUES ('2025-10-01 12:00:00', 4.5);
        CREATE TABLE alarms (ts TEXT, unit TEXT, code INTEGER, level TEXT, message TEXT);
        INSERT INTO alarms VALUES
            ('2025-10-01 12:00:00', 'T1', 7, 'high', 'Overspeed'), ('2025-10-01 12:00:00', 'T1', 8, NULL, 'Brake');
        """,
    )
    power = {"dataPoint": "kw", "unit": "kW", "description": "Active power", "meta": {"max": "kw_max"}}
    alarms = {"dataPointColumns": ["unit"], "descriptionColumns": ["message"], "valueColumn": ["code", "level"]}
    events = [{"tables": ["alarms"], "settings": {"timestampColumn": "ts", "dataPointSuffix": ".alarm"} | alarms}]
    broker = {"type": "kafka", "brokers": kafka.brokers}
    targets = {name: broker | {"topic": topics[name], "format": name} for name in FORMATS}
    for zone, change in ("UTC", ""), ("Europe/Oslo", "UPDATE turbine SET wh = 5 WHERE id = 3"):
        execute(plant, change)
        tables = [mapping("turbine", [power, "wh", "mode"]), mapping("boiler", timeZone=zone)]
        agent.configure({"plant": sql_source(deviceModel="SCADA", timeseries=tables, events=events)}, targets)
        succeed(agent, "run", "--once")
    process = agent.start()
    for topic in topics.values():
        wait_until(lambda topic=topic: any(b"Running" in message.value() for message in kafka.read(topic)), 120)
    stop(process)


def as_stored(message):
    headers = {name: value.decode() for name, value in message.headers()}
    is_json = headers["headrace-format"] == "json"
    value = message.value() if is_json else base64.b64encode(message.value())
    return {"key": message.key().decode(), "headers": headers, "value": value.decode()}


def kafka_records(format):
    """Each as a key, headers and the value's bytes."""
    lines = (FROZEN / f"kafka-{format}.jsonl").read_bytes().splitlines()
    decode = str.encode if format == "json" else base64.b64decode
    return [(each["key"], each["headers"], decode(each["value"])) for each in map(json.loads, lines)]


def cloud_variables(database, kafka, topic):
    server = database.server
    address = f"host={server.folder} port={server.port} user=admin dbname={database.name}"
    return {"POSTGRES_URL": address, "KAFKA_BROKERS": kafka.brokers, "KAFKA_TOPIC": topic}
