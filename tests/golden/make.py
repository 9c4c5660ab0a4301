"""Makes the frozen files by running a release: python -m tests.golden.make CHECKOUT [NAME ...]"""

import json
import shutil
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
from confluent_kafka import Producer

from tests.golden.peers import Archive, Broker, Events, plc, sparkplug
from tests.golden.released import (
    FORMATS,
    FROZEN,
    MADE_IN,
    STOPPED,
    as_stored,
    cloud_variables,
    execute,
    mapping,
    micros,
    once,
    send_every_kind,
    set_clock,
    sql_source,
    stop,
    succeed,
)
from tests.simulators.pi import PASSWORD, USER
from tests.simulators.timebase import Historian
from tests.support.agent import SITE, Agent
from tests.support.databases import PostgresServer
from tests.support.kafka import KafkaServer
from tests.support.servers import LOOPBACK, free_port, output_of
from tests.support.waiting import wait_until

WORK = Path(MADE_IN)
# Certificates name their host, and the maker's is not to be published.
_ANONYMOUS = """import socket
socket.gethostname = socket.getfqdn = lambda *_: "localhost"
socket.if_nameindex = list
"""
# The agent would do this only when it listens beyond loopback.
_CERTIFY = """from pathlib import Path
from headrace.config.web import WebSettings
from headrace_launcher.web.tls import tls_for
tls_for(WebSettings(), Path("data"))
"""
_UNDELIVERED = "SELECT count(*) FROM receipts WHERE last > 0"

_PLANT = """
CREATE TABLE turbine (id INTEGER PRIMARY KEY, ts TEXT, kw REAL, rpm INTEGER);
INSERT INTO turbine VALUES
    (1, '2024-10-27 02:10:00', 1.5, 1), (2, '2024-10-27 02:50:00', 2.5, 2), (3, '2024-10-27 02:10:00', 3.5, 3),
    (4, '2025-03-30 02:30:00', 4.5, 4), (5, '2025-10-01 12:00:00', 5.5, 5), (6, '2025-10-01 12:10:00', 6.5, 6),
    (7, '2025-10-01 12:20:00', NULL, 7), (8, 'not a time', 8.5, 8), (9, NULL, 9.5, 9),
    (10, '2023-06-01 12:00:00', 10.5, 10);
CREATE TABLE meter (ts TEXT, wh INTEGER, note TEXT);
INSERT INTO meter VALUES
    ('2025-10-01 12:00:00', 9007199254740993, 'Süd'), ('2025-10-01 12:10:00', 21, 'twin'),
    ('2025-10-01 12:10:00', 21, 'twin'), ('2025-10-01 12:20:00', 22, ''), ('2025-10-01 12:30:00', 23, NULL);
CREATE TABLE tags (id INTEGER PRIMARY KEY, name TEXT);
INSERT INTO tags VALUES (1, 'flow'), (2, 'level');
CREATE TABLE samples (ts TEXT, tag INTEGER, value REAL, quality INTEGER);
INSERT INTO samples VALUES
    ('2025-10-01 12:00:00', 1, 31.5, 192), ('2025-10-01 12:00:00', 2, 32.5, 64), ('2025-10-01 12:00:00', 3, 33.5, 192);
CREATE TABLE logger (ts TEXT PRIMARY KEY, degrees REAL) WITHOUT ROWID;
INSERT INTO logger VALUES ('2024-10-27 02:30:00', 41.5), ('2025-10-01 12:00:00', 42.5);
CREATE TABLE boiler (ts TEXT, bar REAL);
INSERT INTO boiler VALUES ('2024-01-01 00:30:00', 50.5), ('2025-09-01 12:00:00', 51.5), ('2025-10-01 12:00:00', 52.5);
CREATE TABLE orders (id INTEGER PRIMARY KEY, ts TEXT, tons REAL, version INTEGER);
INSERT INTO orders VALUES (1, '2025-09-01 12:00:00', 61.5, 1), (2, '2025-10-01 12:00:00', 62.5, 2);
CREATE TABLE setpoints (name TEXT PRIMARY KEY, value REAL);
INSERT INTO setpoints VALUES ('pitch', 71.5);
CREATE TABLE log_09 (ts TEXT, amps REAL);
INSERT INTO log_09 VALUES ('2025-09-15 12:00:00', 81.5);
CREATE TABLE log_10 (ts TEXT, amps REAL);
INSERT INTO log_10 VALUES ('2025-10-15 12:00:00', 82.5);
CREATE TABLE alarms (id INTEGER PRIMARY KEY, ts TEXT, unit TEXT, code INTEGER, message TEXT);
INSERT INTO alarms VALUES (1, '2025-10-01 12:00:00', 'T1', 91, 'Overspeed'), (2, '2025-10-01 12:00:00', 'T1', 92, '風');
"""


def plant(agent):
    """Killed with batches in the spool and in the outbox, after a week of every kind of change."""

    def configure(boiler_zone="Europe/Oslo", meter=("wh", "note"), **more):
        lookup = {"column": "tag", "table": "tags", "key": "id", "name": "name"}
        power = {"dataPoint": "kw", "unit": "kW", "meta": {"rpm": "rpm"}}
        tables = [
            mapping("turbine", [power]),
            mapping("meter", list(meter)),
            mapping("samples", ["value"], lookup=lookup, qualityColumn="quality"),
            mapping("logger"),
            mapping("boiler", timeZone=boiler_zone),
            mapping("orders", ["tons"], watermarkColumn="version"),
            mapping("setpoints", ["value"], timestampColumn=None, dataPointColumns=["name"]),
            mapping("log_*", name="log"),
        ]
        alarms = {"dataPointColumns": ["unit"], "descriptionColumns": ["message"], "valueColumn": "code"}
        events = [{"tables": ["alarms"], "settings": {"timestampColumn": "ts"} | alarms}]
        start = "2024-01-01T00:00:00Z"
        agent.configure({"plant": sql_source(timeseries=tables, events=events, startFrom=start, **more)})

    database = agent.folder / "plant.db"
    execute(database, _PLANT)
    configure(boiler_zone="UTC")
    set_clock(agent, "2025-10-20 12:00")
    once(agent)
    execute(
        database,
        """
        UPDATE turbine SET kw = 5.75 WHERE id = 5;
        INSERT INTO turbine VALUES (11, '2025-09-01 12:00:00', 11.5, 11);
        DELETE FROM turbine WHERE id = 6;
        DELETE FROM meter WHERE wh = 22;
        DELETE FROM boiler WHERE bar = 51.5;
        DROP TABLE log_09;
        INSERT INTO logger VALUES ('2025-10-26 02:30:00', 43.5);
        """,
    )
    configure()
    set_clock(agent, "2025-10-26 02:20")
    once(agent)

    configure(meter=["wh"])
    set_clock(agent, STOPPED)
    with blocked_target(agent):
        process = agent.start()
        wait_until(lambda: "plant: Running" in agent.log(), 120)
        execute(
            database,
            """
            INSERT INTO turbine VALUES (12, '2025-10-26 03:20:00', 101.5, 12);
            INSERT INTO alarms VALUES (3, '2025-10-26 03:20:00', 'T2', 102, 'Brake');
            UPDATE orders SET tons = 103.5, version = 3 WHERE id = 1;
            """,
        )
        wait_until(lambda: peek(agent, "plant", _UNDELIVERED) == [(3,)], 120)
        wait_until(lambda: peek(agent, "plant", "SELECT count(*) FROM outbox") == [(0,)], 120)
        family = psutil.Process(process.pid).children(recursive=True)
        spool = next(each for each in family if any(file.path.endswith("spool.db") for file in each.open_files()))
        spool.suspend()
        [(last,)] = peek(agent, "plant", "SELECT value FROM facts WHERE name = 'revision'")
        execute(database, "INSERT INTO meter VALUES ('2025-10-26 03:25:00', 104, NULL)")
        wait_until(lambda: peek(agent, "plant", f"SELECT 1 FROM facts WHERE name = 'revision' AND value > {last}"))
        kill(process)
    # Only the frozen state can now supply these two.
    execute(database, "DELETE FROM turbine WHERE id = 12; DELETE FROM meter WHERE wh = 104")
    pack(agent, "plant")


def recovering(agent):
    """Killed within a pass for a new column. It owes a lost batch and a whole pass, and cannot date one table."""

    def configure(*tables):
        agent.configure({"plant": sql_source(timeseries=list(map(mapping, tables)), chunkLimit=10)})

    def views(long, wide):
        for name, columns in ("long", long), ("wide", wide):
            execute(database, f"DROP VIEW IF EXISTS {name}; CREATE VIEW {name} AS SELECT ts, {columns} FROM days")

    def kill_when(holds):
        process = agent.start()
        wait_until(lambda: any(map(holds, progress(agent, "plant"))), 120)
        kill(process)
        assert any(map(holds, progress(agent, "plant")))

    database, records = agent.folder / "plant.db", agent.folder / "data/sources/plant.db"
    execute(
        database,
        """
        CREATE TABLE days (ts TEXT PRIMARY KEY, n INTEGER);
        WITH RECURSIVE counted (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < 100)
        INSERT INTO days SELECT datetime('2025-06-01', n || ' days'), n FROM counted;
        CREATE TABLE lost (ts TEXT, kw INTEGER);
        INSERT INTO lost VALUES ('2025-10-01 12:00:00', 1001);
        CREATE TABLE undatable (ts TEXT, kw INTEGER);
        INSERT INTO undatable VALUES ('noon', 2001), ('dusk', 2002);
        """,
    )
    views("n AS kw", "n AS kw")
    configure("long", "wide", "lost", "undatable")
    set_clock(agent, "2025-10-26 02:00")
    assert agent.run("run", "--once").returncode == 1
    configure("long", "wide", "lost")
    with blocked_target(agent):
        process = agent.start()
        execute(database, "INSERT INTO lost VALUES ('2025-10-01 12:10:00', 1002)")
        receipt = f"SELECT 1 FROM receipts WHERE first = {micros('2025-10-01 10:10')}"
        wait_until(lambda: peek(agent, "plant", f"{receipt} AND NOT EXISTS (SELECT * FROM outbox)"), 120)
        stop(process)
    for file in agent.folder.glob("data/spool.db*"):
        file.unlink()

    configure("long", "wide")
    kill_when(lambda part: part["owed"])
    once(agent)
    older = records.read_bytes()
    execute(database, "UPDATE days SET n = -1 WHERE n = 1")
    once(agent)
    records.write_bytes(older)
    slow = "n + 0 * length(hex(zeroblob(4000000 + n))) AS kw"
    trace = "hex(zeroblob(20000)) AS trace"  # so long that the outbox takes a while to empty
    views(slow, f"{slow}, {trace}")
    set_clock(agent, STOPPED)
    configure("long")
    kill_when(lambda part: part["pass_owed"])
    configure("wide")
    kill_when(lambda part: len(part["layouts"]) > 1 and part["pass_high"] < 2**62)
    views("n AS kw", f"n AS kw, {trace}")
    configure("long", "wide", "lost", "undatable")
    pack(agent, "recovering")


def feeds(agent):
    """Files, MQTT, Server-Sent Events and a historian that has refused one tag."""
    (agent.folder / "exports").mkdir()
    (agent.folder / "exports/day.csv").write_text("time;kw\n2025-10-25 12:00:00;1,5\n2025-10-25 12:10:00;2,5\n")
    station = {"bindingPath": "weather/mast", "path": "events", "sse": {}}
    archive = {"baseUrl": "${{ ARCHIVE }}/piwebapi", "username": USER, "password": PASSWORD}
    archive |= {"topics": {"all": {"nameFilter": "*"}}, "startFrom": "7.00:00:00", "backFillDepth": "2.00:00:00"}
    agent.configure(
        {
            "meters": {"type": "files", "config": {"url": "exports/*.csv", "timeZone": "Europe/Oslo"}},
            "line": {"type": "mqtt", "config": {"host": "${{ BROKER }}", "topics": ["spBv1.0/#", "hall/#"]}},
            "weather": {"type": "http", "config": {"baseUrl": "${{ EVENTS }}", "endpoints": [station]}},
            "mill": {"type": "pi", "config": archive},
        }
    )
    with Broker() as broker, Events(21.5, 22.5) as events, Archive(refused=["level"]) as historian:
        addresses = {"BROKER": f"mqtt://{LOOPBACK}:{broker.port}", "EVENTS": events.url}
        agent.env |= addresses | {"ARCHIVE": historian.url}
        set_clock(agent, STOPPED)
        agent.run("run", "--once")
        broker.publish("spBv1.0/site/NBIRTH/press", sparkplug("2025-10-26 02:28", 0, 31.5, name="force"))
        broker.publish("spBv1.0/site/NDATA/kiln", sparkplug("2025-10-26 02:28", 5, 41.5))
        broker.publish("hall/door", b"51.5", retain=True)
        done = agent.run("run", "--once")
        assert any(part["unread"] for part in progress(agent, "mill")), done.stdout
    (agent.folder / "events-url").write_text(events.url)
    pack(agent, "feeds")


def exports(agent):
    """Files that 0.1.0 misread."""
    files = {
        "dotted": "time,temp\n23.06.11 23:45:00,14.1\n23.06.12 00:00:00,13.9\n",
        "offset": '"Date Time, GMT+02:00",air\n2024-05-14 12:00:00,14.2\n',
        "tags": "Timestamp,Level,Timestamp,Flow\n2024-05-14 10:00:00,1.5,2024-05-14 10:07:00,40\n",
        "marks": 'time,hz,alarms\n2024-05-14 10:00,50.012,none\n2024-05-14 10:01,49.987,"3,7"\n',
        "right": "time,kw\n2024-05-14 10:00,1.5\n",
    }
    for name, text in files.items():
        (agent.folder / f"{name}.csv").write_text(text)
    (agent.folder / "hours.txt").write_text("Date,Hour,MW\n2024-05-14,1,10.5\n2024-05-14,2,11.5\n")
    urls = {"loggers": "*.csv", "grid": "hours.txt"}
    agent.configure({alias: {"type": "files", "config": {"url": url}} for alias, url in urls.items()})
    once(agent)
    pack(agent, "exports")


def historian(agent):
    """A Timebase target that remembers a repeat and a correction."""
    database = agent.folder / "plant.db"
    rows = "('2025-10-01 12:00:00', 1), ('2025-10-01 12:20:00', 1), ('2025-10-01 12:30:00', 2)"
    execute(database, f"CREATE TABLE m (ts TEXT, kw REAL); INSERT INTO m VALUES {rows}")
    target = {
        "type": "timebase",
        "host": LOOPBACK,
        "port": "${{ HISTORIAN_PORT }}",
        "useTls": False,
        "dataset": "Ridge",
    }
    agent.configure({"plant": sql_source(timeseries=[mapping("m", timeZone="UTC")])}, {"historian": target})
    with Historian() as server:
        server.merges_at_once, agent.env["HISTORIAN_PORT"] = True, str(server.port)
        set_clock(agent, STOPPED)
        once(agent)
        execute(database, "UPDATE m SET kw = 3 WHERE kw = 2")
        once(agent)
    (agent.folder / "held.json").write_text(json.dumps(server.datasets["Ridge"].samples["plant/m/kw"]))
    pack(agent, "historian")


def opcua(agent):
    """The certificate that a server has been told to trust."""
    config = {"url": "${{ PLC }}", "securityPolicy": "Basic256Sha256", "autoAcceptUntrusted": True}
    agent.configure({"plc": {"type": "opcua", "config": config}})
    with plc(WORK) as (agent.env["PLC"], _):
        set_clock(agent, STOPPED)
        once(agent)
    pack(agent, "opcua")


def cloud(agent):
    """The Kafka records, the database that they landed in, the fleet server's folder, and a box that it enrolled."""
    with (
        KafkaServer() as kafka,
        PostgresServer() as postgres,
        new_agent("fleet", agent.program) as fleet,
        new_agent("box", agent.program) as box,
    ):
        topics = {name: kafka.new_topic(1, retention_ms=-1) for name in FORMATS}
        send_every_kind(agent, kafka, topics)
        for name, topic in topics.items():
            lines = (json.dumps(as_stored(message), ensure_ascii=False) + "\n" for message in kafka.read(topic))
            (FROZEN / f"kafka-{name}.jsonl").write_text("".join(lines), encoding="utf-8")
        producer = Producer({"bootstrap.servers": kafka.brokers, "log_level": 0})
        producer.produce(topics["protobuf"], b"not a batch")
        producer.flush(60)

        database = postgres.new_database()
        fleet.env |= cloud_variables(database, kafka, topics["protobuf"])
        fleet.env["FLEET_WEBHOOK_URL"] = f"http://{LOOPBACK}:{free_port()}/down"
        succeed(fleet, "ingest", "--once")
        server = fleet.start("serve", "--port", str(fleet.port), command="fleet")
        wait_until(lambda: "Enrolling at" in fleet.log(), 120)
        for site, folder in (SITE, box.folder), ("south-ridge", fleet.folder), ("old-mill", WORK):
            succeed(fleet, "enrol", site, "--output", str(WORK))
            with tarfile.open(WORK / f"headrace-{site}.tar.gz") as package:
                ticket = package.extractfile(f"headrace-{site}/config/enrolment.json")
                (folder / "enrolment.json").write_bytes(ticket.read())
        succeed(fleet, "fleet", "revoke", "old-mill")
        _enrol(box)
        wait_until(lambda: database.query("SELECT 1 FROM headrace.fleet_events"), 120)
        stop(server)
        pack(fleet, "fleet")

        program = max(Path("/usr/lib/postgresql").glob("*/bin/pg_dump"))
        dump = output_of([program, "--no-owner", "--schema=headrace", fleet.env["POSTGRES_URL"]])
        # An older psql does not know \restrict, and the comments only repeat the statements.
        kept = [line for line in dump.split("\n") if line and not line.startswith(("--", "\\restrict", "\\unrestrict"))]
        (FROZEN / "cloud.sql").write_text("\n".join([*kept, ""]), encoding="utf-8")


def _enrol(box):
    rows = "('2025-10-01 12:00:00', 1.5), ('2025-10-01 12:10:00', 2.5)"
    execute(box.folder / "plant.db", f"CREATE TABLE m (ts TEXT, kw REAL); INSERT INTO m VALUES {rows}")
    targets = {"cloud": {"type": "fleet", "format": "json", "backfillDailyBudget": "200 MB"}}
    box.configure({"plant": sql_source(timeseries=[mapping("m")])}, targets)
    succeed(box, "join")
    once(box)
    process = box.start()
    wait_until(lambda: box.run("status").returncode == 0, 120)
    stop(process)
    output_of([Path(box.program).with_name("python"), "-c", _CERTIFY], cwd=box.folder, env=box.env)
    pack(box, "box")


def fingerprints(agent):
    python, program = Path(agent.program).with_name("python"), Path(__file__).with_name("values.py")
    found = json.loads(output_of([python, "-P", program]))["fingerprints"]
    lines = ",\n".join(f"  {json.dumps(kind)}: {each}" for kind, each in found.items())
    (FROZEN / "fingerprints.json").write_text(f"{{\n{lines}\n}}\n")


def late(agent):
    """First loads of several pages, which this release called late, and then rows that really are.

    It did so only for a table with a row in the last hour, whose load had to wait for another's.
    """
    plant, columns = agent.folder / "plant.db", [f"c{number}" for number in range(40)]

    def insert(table, last, step, count):
        execute(
            plant,
            f"""WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {count})
            INSERT INTO {table} (ts) SELECT datetime('{last}', (-i * {step}) || ' seconds') FROM n""",
        )

    def read(clock, *tables):
        set_clock(agent, clock)
        source = sql_source(timeseries=[mapping(table, columns) for table in tables], backFillPeriod=600)
        agent.configure({"plant": source}, {})
        process = agent.start()
        wait_until(
            lambda: sum(each["last_pass"] > micros(clock) for each in progress(agent, "plant")) == len(tables), 300
        )
        stop(process)

    at_first = "first", "dense", "sparse", "small"
    later = *at_first, "first_added", "added"
    for table in later:
        execute(plant, f"CREATE TABLE {table} (ts TEXT, {', '.join(f'{name} INTEGER' for name in columns)})")
    execute(plant, "CREATE INDEX by_time ON sparse (ts)")
    insert("dense", "2025-11-05 12:50:00", 30, 6000)  # more a day than are listed
    insert("sparse", "2025-11-05 12:50:00", 600, 5000)  # across the repeated hour
    insert("added", "2025-11-20 12:50:00", 600, 4000)
    insert("first", "2025-11-05 12:50:00", 600, 3000)
    insert("first_added", "2025-11-20 12:50:00", 600, 3000)
    insert("small", "2025-11-05 12:50:00", 86400, 4)
    read("2025-11-05 12:00", *at_first)
    insert("dense", "2025-10-20 12:00:00", 60, 2)
    insert("sparse", "2025-10-28 12:05:00", 600, 3)
    insert("small", "2025-11-03 11:00:00", 60, 300)  # a gap that is filled
    read("2025-11-05 12:20", *at_first)
    read("2025-11-20 12:00", *later)
    insert("added", "2025-11-10 12:05:00", 600, 1)
    read("2025-11-20 13:00", *later)
    pack(agent, "late")


def new_agent(name, program):
    agent = Agent(WORK / name, program)
    agent.env["PYTHONPATH"] = str(WORK)
    return agent


@contextmanager
def blocked_target(agent):
    """A folder in the file's place keeps every batch in the spool."""
    target = agent.folder / "values.jsonl"
    kept = target.rename(WORK / "values.jsonl")
    target.mkdir()
    yield
    target.rmdir()
    kept.rename(target)


def kill(process):
    """All at one moment, as a power cut does."""
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    for member in family:
        member.suspend()
    for member in reversed(family):
        member.kill()
    process.wait()


def peek(agent, alias, query):
    """Asks a copy, as only its owner may open a state file."""
    with tempfile.TemporaryDirectory() as folder, suppress(sqlite3.Error, FileNotFoundError):
        for file in sorted(agent.folder.glob(f"data/sources/{alias}.db*")):
            shutil.copy(file, folder)
        with closing(sqlite3.connect(Path(folder, f"{alias}.db"))) as records:
            return records.execute(query).fetchall()
    return []


def progress(agent, alias):
    return [json.loads(text) for (text,) in peek(agent, alias, "SELECT progress FROM parts WHERE progress != '{}'")]


def pack(agent, name):
    """The reserve is left out: it is only room."""
    options = "--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--exclude=agent.log", "--exclude=*.reserve"
    members = sorted(file.name for file in agent.folder.iterdir())
    output_of(["tar", "--create", "--gzip", *options, "--file", FROZEN / f"{name}.tar.gz", *members], cwd=agent.folder)


def main(checkout, *names):
    makers = {
        each.__name__: each for each in (fingerprints, plant, recovering, feeds, exports, historian, opcua, cloud, late)
    }
    FROZEN.mkdir(exist_ok=True)
    for name in names or makers:
        WORK.mkdir()
        try:
            (WORK / "sitecustomize.py").write_text(_ANONYMOUS)
            with new_agent(name, str(Path(checkout, ".venv/bin/headrace").absolute())) as agent:
                makers[name](agent)
        finally:
            shutil.rmtree(WORK)


if __name__ == "__main__":
    main(*sys.argv[1:])
