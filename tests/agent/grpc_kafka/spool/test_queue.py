import shutil
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from headrace.errors import Fault
from headrace.grpc_kafka.spool import admin
from headrace.grpc_kafka.spool.file import NoRoom
from headrace.grpc_kafka.spool.queue import SENDERS_KEPT, Spool
from headrace.grpc_kafka.spool.schema import ROW_BYTES
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL, LANE_LIVE, PublishRequest

MAX_BYTES = 5000
TARGETS = st.sampled_from("abc")
LANES = st.sampled_from([LANE_LIVE, LANE_BACKFILL])


class SpoolAgainstLists(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.spool = Spool(self.folder / "spool.db", MAX_BYTES)
        self.queues = {(target, lane): [] for target in "abc" for lane in (LANE_LIVE, LANE_BACKFILL)}
        self.latest = {}
        self.bookmarks = {}
        self.serial = 0
        self.runs = {}

    def teardown(self):
        self.spool.close()
        shutil.rmtree(self.folder)

    def held(self):
        return sum(len(payload) + ROW_BYTES for payload in {p for queue in self.queues.values() for p, _ in queue})

    def offer(self, request, share):
        if self.held() >= MAX_BYTES * share:
            with pytest.raises(NoRoom):
                self.spool.publish(request)
            return False
        self.spool.publish(request)
        for target in set(request.targets):
            self.queues[target, request.lane].append((request.batch, request.value_count))
        return True

    def payload(self, size):
        self.serial += 1
        return b"%d:" % self.serial + bytes(size)

    @rule(
        sender=st.tuples(st.sampled_from("xy"), st.sampled_from([0, 2**64 - 1]), LANES),
        names=st.lists(TARGETS, min_size=1),
        size=st.sampled_from([0, 300, 1400, 2200]),
        step=st.sampled_from([1, 1, 1, 3]),
    )
    def publish(self, sender, names, size, step):
        source, epoch, lane = sender
        number = self.latest.get(sender, PublishRequest()).number + step
        request = PublishRequest(
            source=source, epoch=epoch, lane=lane, number=number, targets=names, batch=self.payload(size)
        )
        request.value_count = size
        if self.offer(request, 0.9 if lane == LANE_BACKFILL else 1):
            self.latest[sender] = request
            run = self.runs.pop(sender, {})
            self.runs[sender] = (run if step == 1 else {}) | {number: request.batch}

    @rule(target_name=TARGETS)
    def heartbeat(self, target_name):
        self.offer(PublishRequest(source="x", lane=LANE_LIVE, targets=[target_name], batch=self.payload(0)), 1.02)

    @rule()
    def repeat(self):
        for request in self.latest.values():
            self.spool.publish(request)

    @rule(name=TARGETS, lane=LANES, max_bytes=st.integers(1, 3000), finish=st.booleans())
    def deliver(self, name, lane, max_bytes, finish):
        batches, is_full = self.spool.waiting(name, lane, 0, max_bytes)
        sizes = [len(spooled.payload) + ROW_BYTES for spooled in batches]
        assert sum(sizes[:-1]) < max_bytes
        assert is_full == (sum(sizes) >= max_bytes)
        self.spool.begin(name, batches, str(max_bytes))
        self.bookmarks[name] = (batches, str(max_bytes))
        if finish:
            self.spool.acknowledge(name, batches, bookmark="done")
            self.bookmarks[name] = ([], "done")
            del self.queues[name, lane][: len(batches)]

    @rule()
    def reopen(self):
        self.spool.close()
        self.spool = Spool(self.folder / "spool.db", MAX_BYTES)

    @invariant()
    def holds_what_is_unacknowledged(self):
        for (name, lane), queue in self.queues.items():
            batches, _ = self.spool.waiting(name, lane, 0, 10**9)
            assert [(spooled.payload, spooled.value_count) for spooled in batches] == queue
            assert self.spool.begun(name) == self.bookmarks.get(name, ([], None))

    @invariant()
    def accounts_for_the_latest_runs(self):
        held = {payload for queue in self.queues.values() for payload, _ in queue}
        for source in "xy":
            expected = [
                (epoch, lane, min(run), max(run), min([n - 1 for n in run if run[n] in held], default=max(run)))
                for (own, epoch, lane), run in reversed(self.runs.items())
                if own == source
            ]
            assert [(a.epoch, a.lane, a.first, a.last, a.delivered) for a in self.spool.accounts(source)] == expected

    @invariant()
    def sums_agree(self):
        held, backlogs = self.spool.backlogs()
        assert held == self.held()
        queues = {name: self.queues[name, LANE_LIVE] + self.queues[name, LANE_BACKFILL] for name in "abc"}
        expected = {name: (len(queue), sum(count for _, count in queue)) for name, queue in queues.items() if queue}
        assert {name: backlog[:2] for name, backlog in backlogs.items()} == expected
        assert all(backlog.oldest > 0 for backlog in backlogs.values())


TestSpool = SpoolAgainstLists.TestCase
TestSpool.settings = settings(max_examples=50, stateful_step_count=40)


def request(**fields):
    return PublishRequest(**{"source": "plant", "lane": LANE_LIVE, "number": 1, "targets": ["a"], **fields})


def runs(spool):
    return [(account.first, account.last, account.delivered) for account in spool.accounts("plant")]


def deliver(spool, target, count=None):
    spool.acknowledge(target, spool.waiting(target, LANE_LIVE, 0, 2**30)[0][:count])


def test_an_account_follows_the_slowest_target_ignores_repeats_and_starts_anew_at_a_gap(tmp_path):
    with closing(Spool(tmp_path / "spool.db", 2**30)) as spool:
        for number in (1, 2, 2, 3, 1, 0):
            spool.publish(request(number=number, targets=["a", "b"]))
        deliver(spool, "a")
        assert runs(spool) == [(1, 3, 0)]
        deliver(spool, "b", 2)
        assert runs(spool) == [(1, 3, 2)]
        spool.publish(request(number=7))
        assert runs(spool) == [(7, 7, 6)]
        deliver(spool, "a")
        assert runs(spool) == [(7, 7, 7)]
        assert spool.accounts("other") == []


def test_only_the_latest_senders_are_remembered_and_those_with_batches_held(tmp_path):
    with closing(Spool(tmp_path / "spool.db", 2**30)) as spool:
        spool.publish(request(epoch=9999, targets=["down"]))
        for number in range(1, 2 * SENDERS_KEPT):
            spool.publish(request(epoch=0, number=number))
            spool.publish(request(epoch=number))
            deliver(spool, "a")
        before = spool.backlogs()[0]
        spool.publish(request(epoch=0))
        assert spool.backlogs()[0] == before
        latest = range(SENDERS_KEPT + 1, 2 * SENDERS_KEPT)
        assert {account.epoch for account in spool.accounts("plant")} == {0, 9999, *latest}


@pytest.mark.parametrize("years", [-30, 30])
def test_a_jump_of_the_clock_does_not_show_in_the_lag_even_after_a_restart(tmp_path, monkeypatch, years):
    def lag(spool):
        return (time.time_ns() // 1000 - spool.backlogs()[1]["a"].oldest) / 1e6

    true_time = time.time_ns
    with closing(Spool(tmp_path / "spool.db", 2**30)) as spool:
        spool.publish(request())
        monkeypatch.setattr(time, "time_ns", lambda: true_time() + years * 365 * 86400 * 10**9)
        assert abs(lag(spool)) < 600
        spool.tend()
    with closing(Spool(tmp_path / "spool.db", 2**30)) as spool:
        assert abs(lag(spool)) < 600


def test_disk_space_is_given_back(tmp_path):
    file = tmp_path / "spool.db"
    with closing(Spool(file, 2**30)) as spool:
        for number in range(1, 81):
            spool.publish(request(number=number, batch=bytes([number]) * 2**19))
        assert file.stat().st_size > 30 * 2**20
        seen = []
        while batches := spool.waiting("a", LANE_LIVE, 0, 2**21)[0]:
            seen += [set(spooled.payload[::997]) for spooled in batches]
            spool.acknowledge("a", batches)
        assert seen == [{number} for number in range(1, 81)]
        assert file.stat().st_size < 5 * 2**20


def test_values_that_are_set_aside_show_before_they_are_saved(tmp_path, monkeypatch):
    with closing(Spool(tmp_path / "spool.db", 2**30)) as spool:
        spool.publish(request(value_count=7))
        [spooled] = spool.waiting("a", LANE_LIVE, 0, 1)[0]
        with monkeypatch.context() as before_the_save:
            before_the_save.setattr(spool, "_save", lambda _target: None)
            spool.acknowledge("a", [spooled], [(spooled._replace(payload=b"part", value_count=2), Fault("Refused"))])
            backlog = spool.backlogs()[1]["a"]
        assert (backlog.set_aside, backlog.set_aside_reason) == (2, "Refused")
        assert list(admin.undelivered(spool, "a")) == [b"part"]
        assert spool.backlogs()[1]["a"] == backlog
