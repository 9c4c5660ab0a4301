"""0.1.0 called most rows of a first load late. make.py's `late` tells which really were."""

import sqlite3
from contextlib import closing

from headrace.host.calendar import calendars
from headrace.ledger.store.file import LedgerFile
from headrace_proto.v1.source_pb2 import CalendarsRequest
from tests.golden.released import unpack

LISTED = """SELECT origin, count(*) FROM parts JOIN marks ON part = id WHERE mark = 'late' GROUP BY origin"""
REALLY_LATE = {"dense": 2, "sparse": 3, "small": 300, "added": 1}


def test_false_late_marks_are_cleared_and_real_ones_are_kept(agent):
    unpack("late", agent)
    path = agent.folder / "data/sources/plant.db"
    with closing(sqlite3.connect(path)) as frozen:
        assert {table for table, listed in frozen.execute(LISTED) if listed > 1000} == {"dense", "sparse", "added"}
    with closing(LedgerFile(path)) as file:
        tables = calendars(file, (), CalendarsRequest()).tables
        assert dict(file.db.execute(LISTED)) == REALLY_LATE
    assert {table.origin: table.totals.late for table in tables if table.totals.late} == REALLY_LATE
    assert sum(table.totals.sent for table in tables) == 3000 + 6002 + 5003 + 304 + 3000 + 4001
