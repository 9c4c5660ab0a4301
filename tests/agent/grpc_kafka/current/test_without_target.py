"""A real agent that has no target."""

import sqlite3
from contextlib import closing, suppress
from itertools import count

import grpc
import psutil

from headrace.base import ipc
from headrace_launcher.runtime.data_folder import DataFolder
from headrace_proto.v1.spool_pb2 import CurrentRequest
from headrace_proto.v1.spool_pb2_grpc import SpoolServiceStub
from tests.support.plant_tables import insert, series
from tests.support.waiting import wait_until

NOTE = "No target is configured"


def current(agent):
    roster = DataFolder(agent.folder / "data").running()
    if roster and roster.spool_port:
        with suppress(grpc.RpcError), ipc.channel(roster.spool_port) as channel:
            request = CurrentRequest(paths=["plant/m/kw"])
            answer = SpoolServiceStub(channel).Current(request, metadata=ipc.signed(roster.key), timeout=60)
            return [int(reading.value) for each in answer.paths for reading in each.readings]
    return None


def rows_in(file, table):
    with closing(sqlite3.connect(file)) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_values_outlive_a_kill_and_a_later_target_gets_what_follows(agent, sqlite):
    sqlite.execute("CREATE TABLE m (ts TEXT, kw INTEGER)")
    insert(sqlite, [("2026-01-05 10:00:00", 10), ("2026-01-05 11:00:00", 11)])
    agent.configure_sql(sqlite, series(), targets={})
    once = agent.run("run", "--once")
    assert (once.returncode, once.stdout.count(NOTE)) == (0, 1), once.stdout
    assert rows_in(agent.folder / "data/spool.db", "batches") == 0

    insert(sqlite, [("2026-01-05 12:00:00", 12)])
    launcher = psutil.Process(agent.start().pid)
    wait_until(lambda: current(agent) == [12], timeout=90)
    sqlite.execute("DELETE FROM m")
    (spool,) = (child for child in launcher.children() if "headrace.grpc_kafka.main" in child.cmdline())
    spool.kill()
    wait_until(lambda: not spool.is_running(), timeout=60)
    wait_until(lambda: current(agent) is not None, timeout=90)
    assert current(agent) == [12]
    assert agent.log().count(NOTE) == 1

    agent.configure_sql(sqlite, series())
    wait_until(lambda: "Reloaded the configuration" in agent.log(), timeout=90)
    values = count(13)

    def a_new_row_arrives():
        insert(sqlite, [("2026-01-05 13:00:00", next(values))])
        return agent.records()

    assert min(record["value"] for record in wait_until(a_new_row_arrives, timeout=90)) >= 13
