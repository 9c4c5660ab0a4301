"""A third party's connector that reads an SQLite file, under the real command."""

import sqlite3
from contextlib import closing

from tests.support.small_plant import start_healthy
from tests.support.waiting import wait_until

CONNECTOR = """
import sqlite3
from contextlib import closing
from typing import ClassVar

from headrace.connector.contract import Chunk, Connector, Point, Shape, Table, TimeColumns
from headrace.connector.settings import SourceSettings


class LoggerSettings(SourceSettings):
    connector: ClassVar[str] = "logger:Logger"


class Log(Table):
    columns = ("at", "kw")
    shape = Shape("log", "log", "timeseries", TimeColumns(("at",), "UnixSeconds"), (Point("kw", ("kw",)),))

    def read(self, span, columns):
        with closing(sqlite3.connect(self.file)) as db:
            rows = db.execute(f"SELECT {', '.join(columns)} FROM log").fetchall()
        yield Chunk(list(zip(*rows)))


class Logger(Connector):
    def __init__(self, settings, context):
        self.log = Log()
        self.log.file = context.agent_folder / "logger.db"

    def catalog(self):
        return [self.log]
"""


def install(agent, site):
    (site / "logger-1.dist-info").mkdir(parents=True)
    (site / "logger-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: logger\nVersion: 1\n")
    (site / "logger-1.dist-info/entry_points.txt").write_text("[headrace.connectors]\nlogger = logger:LoggerSettings\n")
    (site / "logger.py").write_text(CONNECTOR)
    agent.env["PYTHONPATH"] = str(site)
    agent.configure({"plant": {"type": "logger", "config": {}}})


def test_a_corrupt_source_file_is_not_taken_for_damage_to_the_ledger(agent, tmp_path):
    install(agent, tmp_path / "site-packages")
    file, draft = agent.folder / "logger.db", agent.folder / "draft.db"
    with closing(sqlite3.connect(file)) as db:
        db.executescript("CREATE TABLE log (at, kw); INSERT INTO log VALUES (1700000000, 1), (1700000001, 2)")
    sound = file.read_bytes()
    start_healthy(agent)
    wait_until(lambda: len(agent.records()) == 2, 60)

    draft.write_bytes(b"rubbish" * 1000)
    draft.replace(file)
    wait_until(lambda: "file is not a database" in agent.log() and "report this" in agent.log(), 60)

    draft.write_bytes(sound)
    with closing(sqlite3.connect(draft)) as db:
        db.executescript("INSERT INTO log VALUES (1700000002, 3)")
    draft.replace(file)
    wait_until(lambda: 3 in [record["value"] for record in agent.records()], 60)
    assert sorted(record["value"] for record in agent.records()) == [1, 2, 3]
    assert list(agent.folder.rglob("*.damaged*")) == []
