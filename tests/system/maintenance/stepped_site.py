"""One source's host in this process, on a simulated clock. The seed decides between which statements the plant writes.

There is no launcher and no spool. The connector, the database and the ledger are the real ones.
"""

import random
import shutil
import sqlite3
import time
from concurrent.futures import Future
from contextlib import closing
from datetime import UTC

from headrace.base.target_info import TargetInfo
from headrace.host import host, packing_schedule, requests
from headrace.host.launch_spec import HostSpec
from headrace.ledger import digester, reader, retraction, table
from headrace.ledger.jobs import packing, verify_resend
from headrace.ledger.jobs.restore import prepare_restored
from headrace.ledger.store import entries, packs
from headrace_odbc.client.connection import Connection
from headrace_odbc.reader import piece_size
from tests.system.maintenance.site import LAUNCHER, SPOOL, Site
from tests.system.maintenance.stepped_host import NoPublisher, SteppedHost

_PATIENCE = 300
_RESTART = 0.5


class _SameThread:
    def submit(self, call, *arguments):
        future = Future()
        future.set_result(call(*arguments))
        return future


class SteppedSite(Site):
    def __init__(self, folder, database, seed, monkeypatch):
        super().__init__({database.kind: database})
        self._source, self._ledger = database.kind, folder / "data/ledger.db"
        self._ledger.parent.mkdir()
        self._chance = random.Random(f"reads {seed}")
        self._statement = self._chance.choice([0.002, 0.01, 0.03])
        """About how long one takes. The longer, the more often jobs take turns within a read."""
        self.uptime, self._booted = 1000.0, 0.0
        self._host = self._config = self._backup = None
        self._spool_is_back = self._end = 0.0
        self._condition = None
        self._patch(monkeypatch.setattr)

    def _patch(self, replace):
        execute = Connection._execute

        def halt(seconds):
            self._host.halt(seconds)

        def halting(*arguments):
            halt(self._chance.expovariate(1 / self._statement))
            return execute(*arguments)

        replace(Connection, "_execute", halting)
        replace(requests, "pause", halt)
        replace(reader, "_PAGE_WORKER", _SameThread())
        replace(host, "Publisher", NoPublisher)
        replace(time, "time_ns", lambda: self._now() * 1000)
        for module in time, piece_size:
            replace(module, "monotonic", lambda: self.uptime)
        if self._chance.random() < 0.7:  # the machine's few rows then have many blocks and packs
            replace(digester, "LEAST_BLOCK_ROWS", 2)
            replace(digester, "GROUP_ROWS", 50)
            replace(verify_resend, "PAGE_CELLS", 10)
            replace(packs, "FEWEST_PACKED", 2)
            replace(packs, "PACK_ROWS", 40)
            replace(packing_schedule, "PERIOD", 0.5)
            for module in table, packing:
                replace(module, "settled_before", lambda source, _: source.now())
        if self._chance.random() < 0.6:  # and many pages
            replace(reader, "PAGE_CELLS", 24)
            replace(reader, "ENTRIES_A_PAGE", 16)
            replace(entries, "FIRST_BLOCK", 5)
            replace(entries, "LARGEST_BLOCK", 40)
            replace(retraction, "ENTRIES_A_RETRACTION", 30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._host:
            self._host.kill()

    # Time

    def _now(self):
        return round((self._booted + self.uptime) * 10**6)

    def set_clock(self, utc):
        self._booted = utc.replace(tzinfo=UTC).timestamp() - self.uptime

    def let_read(self):
        """For no statement, for a few, or for a poll."""
        self.pause(self._chance.choice([0, *[self._statement * n for n in (1, 2, 4, 8, 16)], 0.6]))

    def pause(self, seconds):
        self._run(lambda: False, seconds)

    def wait_until(self, condition):
        self._run(condition, _PATIENCE)
        if not (result := condition()):
            raise TimeoutError(condition.__qualname__)
        return result

    def _run(self, condition, seconds):
        self._condition, self._end = condition, self.uptime + seconds
        if not self._host:
            self.uptime = self._end
        elif self.goes_on():
            self._host.resume()
            self.consume()

    def goes_on(self):
        """Moves the clock to the host's next moment, unless the test's comes first."""
        self.consume()
        if self._condition():
            return False
        due = max(self.uptime + 1e-4, self._host.due)
        self.uptime = min(due, self._end)
        return due <= self._end

    # The host

    def map(self, configs):
        is_changed, self._config = configs[self._source] != self._config, configs[self._source]
        if self._host and is_changed:
            self.stop()
            self.launch()

    def launch(self, delay=0.0):
        folder = self._ledger.parent.parent
        spec = HostSpec(
            mode="run",
            site_name="site",
            alias=self._source,
            entry=self.entry(self._source, self._config),
            agent_file=folder / "agent.json",
            config_file=folder / "agent.json",
            records_file=self._ledger,
            targets=[TargetInfo("out")],
            key="",
        )
        self._host = SteppedHost(spec, self, delay)

    def stop(self):
        self._host.stop()
        self._host = None

    def kill(self, name):
        if name == SPOOL:
            self._spool_is_back = self.uptime + _RESTART
            return
        self._host.kill()
        self._host = None
        if name != LAUNCHER:
            self.launch(_RESTART)

    def kill_while_packing(self, _writes):
        """A host halts in no transaction, so only the real processes die inside one."""
        self.kill(self._source)

    def call(self, _source, method, request):
        return self._host.call(method, request)

    def status(self, _source):
        return self._host.status()

    def is_at_work(self, _source):
        return self._host.is_at_work

    def is_delivered(self):
        return self.uptime >= self._spool_is_back

    def consume(self):
        for line in self._host.take_lines() if self._host and self.is_delivered() else ():
            self.consumer.take(line)

    def back_up(self, name):
        self._backup = self._now()
        with closing(sqlite3.connect(self._ledger)) as own, closing(sqlite3.connect(self._beside(name))) as copy:
            own.backup(copy)

    def restore(self, name):
        shutil.rmtree(self._ledger.parent)
        self._ledger.parent.mkdir()
        self._beside(name).rename(self._ledger)
        prepare_restored(self._ledger, self._backup, self._now())

    def _beside(self, name):
        return self._ledger.parent.with_name(name)
