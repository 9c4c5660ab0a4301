"""A connector built on `sqlite3`, whose connections refuse any thread but their own."""

import sqlite3
from contextlib import closing
from typing import ClassVar

from headrace.connector.contract import Chunk, Connector, Point, Shape, Table, TimeColumns
from headrace.connector.settings import SourceSettings
from tests.support.hosted import Hosted

ROWS = 100_000


class Settings(SourceSettings):
    connector: ClassVar[str] = f"{__name__}:Logger"


class Log(Table):
    shape = Shape("log", "log", "timeseries", TimeColumns(("ts",)), (Point("kw", ("kw",)),))
    columns, ordered = ("ts", "kw"), True

    def __init__(self, db):
        self.db = db

    def read(self, span, columns):
        found = self.db.execute(f"SELECT {', '.join(columns)} FROM log ORDER BY ts DESC")
        while rows := found.fetchmany(1000):
            yield Chunk(list(zip(*rows, strict=True)))


class Logger(Connector):
    def __init__(self, settings, context):
        self.db = sqlite3.connect(context.address)

    def catalog(self):
        return [Log(self.db)]

    def close(self):
        self.db.close()


def test_a_first_load_of_several_pages_arrives_whole(tmp_path):
    with closing(sqlite3.connect(tmp_path / "log.db")) as db, db:
        db.execute("CREATE TABLE log (ts TEXT PRIMARY KEY, kw)")
        db.executemany("INSERT INTO log VALUES (datetime(1e9 + ?1, 'unixepoch'), ?1)", zip(range(ROWS), strict=True))
    with Hosted(tmp_path, "logger", {}, address=str(tmp_path / "log.db"), model=Settings) as source:
        assert sorted(record["value"] for record in source.read_all()) == list(range(ROWS))
