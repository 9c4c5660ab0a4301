"""The real service and its files, in this process."""

import queue
import random
import shutil
import tempfile
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import count, pairwise
from pathlib import Path
from threading import Thread

import grpc
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from headrace.base import ipc
from headrace.batches.by_path import readings
from headrace.batches.values import pack
from headrace.grpc_kafka.current.rules import CLOCK_ALLOWANCE
from headrace.grpc_kafka.current.values import MAX_WATCHERS, CurrentValues
from headrace.grpc_kafka.service import SpoolService
from headrace.grpc_kafka.spool.queue import Spool
from headrace_proto.v1 import batch_pb2
from headrace_proto.v1 import spool_pb2 as pb
from headrace_proto.v1.spool_pb2_grpc import SpoolServiceStub, add_SpoolServiceServicer_to_server
from tests.support.waiting import wait_until

NOW = 1_767_225_600_000_000
KEY = ipc.signed("key")
KW = "plant/m/kw"


def batch_of(revision, instants, columns, series=(), **more):
    fields = {"source": "plant", "table": "m", "kind": batch_pb2.KIND_TIMESERIES, "ts_connector": NOW} | more
    batch = batch_pb2.Batch(revision=revision, ts_deltas=[b - a for a, b in pairwise([0, *instants])], **fields)
    places = {name: place for place, name in enumerate(dict.fromkeys(series))}
    batch.series.extend(places)
    batch.series_index.extend(places[name] for name in series)
    for name, column in columns.items():
        pack(column, batch.points.add(name=name).values)
    return batch


def kw(revision, *instants, **more):
    return batch_of(revision, instants, {"kw": instants}, **more)


def retraction(revision, first, last, names=("kw",), series=()):
    return batch_of(revision, [first], dict.fromkeys(names, ()), series, kind=batch_pb2.KIND_RETRACT, ts_end=[last])


class Served:
    def __init__(self, stub):
        self.stub = stub
        self._numbers = count(1)

    def publish(self, batch, **changes):
        fields = {"source": "plant", "lane": pb.LANE_LIVE, "number": next(self._numbers), "value_count": 1} | changes
        self.stub.Publish(pb.PublishRequest(batch=batch.SerializeToString(), **fields), metadata=KEY, timeout=60)

    def current(self, *paths):
        answer = self.stub.Current(pb.CurrentRequest(paths=paths), metadata=KEY, timeout=60)
        return {each.path: list(each.readings) for each in answer.paths}

    def kw(self):
        return [int(reading.value) for reading in self.current(KW).get(KW, [])]

    def status(self):
        return self.stub.Status(pb.SpoolServiceStatusRequest(), metadata=KEY, timeout=60)

    @contextmanager
    def watch(self, *paths):
        requests = queue.SimpleQueue()
        requests.put(pb.WatchRequest(add=paths))
        call = self.stub.Watch(iter(requests.get, None), metadata=KEY, timeout=120)
        try:
            yield call, requests
        finally:
            requests.put(None)
            call.cancel()


@contextmanager
def serving(folder, max_bytes=2**30):
    with closing(Spool(folder / "spool.db", max_bytes)) as spool:
        service = SpoolService(spool, {})
        server, port = ipc.serve(partial(add_SpoolServiceServicer_to_server, service), "key")
        with closing(service.current), ipc.channel(port) as channel:
            try:
                yield Served(SpoolServiceStub(channel))
            finally:
                server.stop(grace=0).wait()


@pytest.fixture
def served(tmp_path):
    with serving(tmp_path) as served:
        yield served


def pushed(call, until):
    values = []
    while until not in values:
        values += [int(reading.value) for each in next(call).paths for reading in each.readings]
    return values


def test_every_kind_of_value_reads_as_it_is_streamed(served):
    columns = {".n": [1, None, 2**70], ".t": ["a\nb", "é", ""], "": [0.1, 0.2, 0.3]}
    batch = batch_of(1, [5, 6, 7], columns, ["a/b.c", "a/b", "a\0"], kind=batch_pb2.KIND_EVENT, quality=[64, 192, 0])
    pack([True, False, None], batch.points[0].meta.add(name="ok").values)
    pack(["x", "y", "z"], batch.points.add(name=".alarm").fields.add(name="text").values)
    batch.doubts.add(row=1, time_quality=batch_pb2.TIME_QUALITY_AMBIGUOUS)
    served.publish(batch)
    served.publish(kw(2, 1, kind=batch_pb2.KIND_STATUS))
    expected = dict(readings(batch, lambda _: True))
    assert len(expected) == 15
    assert served.current(*expected, KW, "", "plant/m/a", "plant/m/A/b") == expected
    served.publish(retraction(3, 6, 6, [".n"], ["a/b"]))
    assert expected.keys() - served.current(*expected).keys() == {"plant/m/a/b.n", "plant/m/a/b.n.ok"}


@pytest.mark.parametrize("overtakes", [False, True])
@pytest.mark.parametrize("loaded", [[100], [100, 90, 80]])
def test_the_rightly_dated_value_takes_over_whichever_comes_first(served, overtakes, loaded):
    for revision, instant in enumerate(loaded, 1):
        served.publish(kw(revision, instant))
    later = [kw(11, 40), kw(12, 30)]
    for batch in [*later, retraction(10, 80, 100)] if overtakes else [retraction(10, 80, 100), *later]:
        served.publish(batch, epoch=2**64 - 1 if len(loaded) > 1 else 0)
    assert served.kw() == [40]
    served.publish(kw(1, 100), number=1)
    assert served.kw() == [40]


def test_a_wrong_clock_masks_nothing(served):
    edge = NOW + CLOCK_ALLOWANCE
    served.publish(kw(1, edge + 1))
    assert served.kw() == []
    served.publish(kw(2, edge + 1, edge, NOW))
    assert served.kw() == [edge]
    served.publish(kw(3, 2 * NOW, ts_connector=2 * NOW))
    assert served.kw() == [2 * NOW]
    served.publish(kw(4, NOW))
    assert served.kw() == [NOW]


def test_batches_for_no_target_take_no_room_even_in_a_full_spool(tmp_path):
    with serving(tmp_path, max_bytes=1) as served:
        served.publish(kw(1, 1), source="other", number=1, targets=["down"])
        held = served.status().held_bytes
        served.publish(kw(2, 2))
        (account,) = served.stub.Account(pb.AccountRequest(source="plant"), metadata=KEY).accounts
        assert (served.status().held_bytes, served.kw(), account.delivered) == (held, [2], account.last)


def test_a_file_that_cannot_be_used_stops_no_batch(tmp_path):
    (tmp_path / "current.db").mkdir()
    with serving(tmp_path) as served:
        served.publish(kw(1, 1), targets=["out"])
        assert served.status().targets[0].pending_batches == 1
        assert "could not be kept" in served.status().warnings[0].reason
        with pytest.raises(grpc.RpcError, match="could not be kept"):
            served.kw()
        (tmp_path / "current.db").rmdir()
        served.publish(kw(2, 2))
        assert served.kw() == [2]


def test_damage_gives_no_false_value_and_later_ones_are_kept(tmp_path):
    file, tags, chance = tmp_path / "current.db", [f"tag{n}." for n in range(150)], random.Random(1)
    paths = [f"plant/m/{tag}kw" for tag in tags]
    with closing(CurrentValues(file)) as current:
        current.take(batch_of(1, [1] * 150, {"kw": [7] * 150}, tags).SerializeToString(), 0)
    sound, noticed = file.read_bytes(), 0
    for start in range(0, len(sound), 2048):
        start += chance.choice([0, 1900])
        file.write_bytes(sound[:start] + chance.randbytes(100) + sound[start + 100 :])
        with closing(CurrentValues(file)) as current:
            assert {sample.value for _, sample in current.read(paths)} <= {b"7"}
            current.take(kw(2, 2).SerializeToString(), 0)
            assert dict(current.read([KW]))[KW].value == b"2"
            noticed += "was damaged" in str(current.warning)
    assert noticed


def test_a_full_store_forgets_the_quietest_series(tmp_path):
    with closing(CurrentValues(tmp_path / "current.db", max_bytes=200_000)) as current:
        for n in range(200):
            current.take(batch_of(n, [n], {"": ["x" * 3000]}, [f"order{n}"]).SerializeToString(), 0)
            if n % 20 == 19:
                current.tend()
        left = dict(current.read([f"plant/m/order{n}" for n in range(200)]))
    assert "plant/m/order199" in left
    assert "plant/m/order0" not in left
    assert (tmp_path / "current.db").stat().st_size < 400_000


@pytest.mark.parametrize("seed", range(5))
def test_remembering_which_series_a_load_cannot_change_changes_no_value(tmp_path, monkeypatch, seed):
    def states(least_remembered):
        monkeypatch.setattr("headrace.grpc_kafka.current.file._STEMS_WORTH_REMEMBERING", least_remembered)
        chance, instant, epoch, read_at = random.Random(seed), NOW, 2, NOW
        with closing(CurrentValues(tmp_path / f"{least_remembered}.db")) as current:
            for revision in range(1, 300):
                instant = NOW + chance.randrange(50) if chance.random() < 0.1 else instant - 1
                epoch += 2 * (chance.random() < 0.05)
                read_at = NOW - CLOCK_ALLOWANCE + chance.randrange(50) if chance.random() < 0.05 else NOW
                tags = chance.sample("abcd", 3) if seed % 2 else list(chance.choice(["abc"] * 5 + ["dab"]))
                more = {"trigger_type": batch_pb2.TRIGGER_TYPE_BACKFILL, "ts_connector": read_at}
                batch = batch_of(revision, [instant] * 3, {"kw": [revision] * 3}, tags, **more)
                if chance.random() < 0.1:
                    batch = retraction(revision, instant, NOW + 50, series=tags[:1])
                current.take(batch.SerializeToString(), epoch)
                yield current._file.db.execute("SELECT stem, current, behind FROM series ORDER BY stem").fetchall()

    remembering = list(states(1))
    assert remembering == list(states(1000))


def test_a_watcher_gets_what_is_new_in_order_and_no_history(served):
    served.publish(batch_of(1, [1], {"mark": [-1], "end": [-2]}))
    with served.watch(KW, "plant/m/mark") as (call, requests):
        assert pushed(call, -1) == [-1]
        served.publish(kw(2, 10, 9, trigger_type=batch_pb2.TRIGGER_TYPE_BACKFILL))
        served.publish(kw(3, 8))
        served.publish(kw(4, 13, 7, 11, 2 * NOW))
        served.publish(kw(5, 13))
        served.publish(batch_of(6, [13], {"kw": [14]}))
        served.publish(kw(8, 12))
        served.publish(retraction(7, 13, 13))
        assert pushed(call, 12) == [10, 11, 13, 14, 12]
        requests.put(pb.WatchRequest(remove=[KW], add=["plant/m/end"]))
        requests.put(None)
        assert pushed(call, -2) == [-2]
        served.publish(kw(9, 20))
        served.publish(batch_of(10, [2], {"end": [-3]}))
        assert pushed(call, -3) == [-3]


def test_a_watcher_hears_that_a_retraction_left_no_value(served):
    served.publish(kw(1, 100))
    with served.watch(KW) as (call, _):
        assert pushed(call, 100) == [100]
        served.publish(retraction(2, 80, 100))
        assert [(each.ts_source, each.value) for each in next(call).paths[0].readings] == [(100, b"")]
        served.publish(kw(3, 40))
        assert pushed(call, 40) == [40]


def test_a_watcher_that_joins_midstream_sees_no_gap(served):
    publisher = Thread(target=lambda: [served.publish(kw(n, n)) for n in range(1, 61)])
    publisher.start()
    wait_until(served.kw, timeout=60)
    with served.watch(KW) as (call, _):
        values = pushed(call, 60)
    publisher.join()
    assert values == list(range(values[0], 61))


def test_a_slow_watcher_is_thinned_to_each_paths_newest(tmp_path):
    with closing(CurrentValues(tmp_path / "current.db")) as current, current.watching() as watcher:
        current.change(watcher, [KW, "plant/m/rare"], [])
        current.take(batch_of(0, [0], {"rare": [1]}).SerializeToString(), 0)
        for n in range(100):
            current.take(batch_of(n, [n], {"kw": ["x" * 100_000]}).SerializeToString(), 0)
        response = next(watcher.responses())
    rare, busy = ([reading.ts_source for reading in each.readings] for each in response.paths)
    assert (response.thinned, rare, busy[-1]) == (True, [0], 99)
    assert len(busy) < 50


def test_watchers_are_limited_and_give_their_place_back(served):
    def is_admitted(stack):
        try:
            return bool(next(stack.enter_context(served.watch(KW))[0]))
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise
            return False

    for turn in (1, 2, 3):
        served.publish(kw(turn, turn))
        with ExitStack() as stack:
            for _ in range(MAX_WATCHERS):
                wait_until(partial(is_admitted, stack), timeout=60)
            assert not is_admitted(stack)
            assert served.kw() == [turn]


TAGS, NAMES = ["a", "a.b", "b"], [".x", ".y"]
PATHS = [f"plant/m/{tag}{name}" for tag in TAGS for name in NAMES]
IDENTITIES = st.tuples(st.sampled_from(TAGS), st.integers(1, 6) | st.just(2 * NOW), st.integers(0, 1))
SOME_NAMES = st.lists(st.sampled_from(NAMES), min_size=1, unique=True)


class CurrentAgainstAllValues(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.current = CurrentValues(self.folder / "current.db")
        self.values = {path: set() for path in PATHS}
        self.revisions = count(1)
        self.epoch = 0
        self.overtaken = []
        self.last = None

    def teardown(self):
        self.current.close()
        shutil.rmtree(self.folder)

    def read(self, rows, names):
        revision = next(self.revisions)
        tags, instants, seqs = zip(*rows, strict=True)
        columns = {name: [f"{name}{tag}/{seq}/{revision}" for tag, _, seq in rows] for name in names}
        return batch_of(revision, instants, columns, tags, seq=seqs), self.epoch, rows

    def arrive(self, batch, epoch, rows):
        self.last = batch.SerializeToString(), epoch
        self.current.take(*self.last)
        for point in batch.points:
            for (tag, instant, seq), text in zip(rows, point.values.texts, strict=True):
                if instant < NOW:
                    self.values[f"plant/m/{tag}{point.name}"].add((instant, seq, batch.revision, text))

    @rule(rows=st.lists(IDENTITIES, min_size=1, max_size=5, unique=True), names=SOME_NAMES, is_live=st.booleans())
    def publish(self, rows, names, is_live):
        if is_live:
            self.arrive(*self.read(rows, names))
        else:
            self.overtaken.append(self.read(rows, names))

    @rule()
    def catch_up(self):
        while self.overtaken:
            self.arrive(*self.overtaken.pop(0))

    @rule()
    def repeat(self):
        if self.last:
            self.current.take(*self.last)

    @rule()
    def restart(self):
        self.current.close()
        self.current = CurrentValues(self.folder / "current.db")

    @rule(tag=st.sampled_from(TAGS), names=SOME_NAMES, instants=st.lists(st.integers(1, 6)), overtake=st.booleans())
    def redate(self, tag, names, instants, overtake):
        self.epoch += 2
        revision = next(self.revisions)
        anew = [self.read([(tag, instant, 0)], names) for instant in instants[:3]]
        while overtake and anew:
            self.arrive(*anew.pop(0))
        self.catch_up()
        self.last = retraction(revision, 1, 6, names, [tag]).SerializeToString(), self.epoch
        self.current.take(*self.last)
        for path in (f"plant/m/{tag}{name}" for name in names):
            self.values[path] = {value for value in self.values[path] if value[2] > revision}
        for each in anew:
            self.arrive(*each)

    @invariant()
    def the_newest_is_current(self):
        newest = {path: max(values) for path, values in self.values.items() if values}
        expected = {path: (instant, f'"{text}"'.encode()) for path, (instant, _, _, text) in newest.items()}
        assert {path: sample[:2] for path, sample in self.current.read(PATHS)} == expected


TestCurrent = CurrentAgainstAllValues.TestCase
TestCurrent.settings = settings(max_examples=40, stateful_step_count=25)
