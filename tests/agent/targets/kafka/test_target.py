"""The real process and a real broker."""

import base64
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from headrace.base import ipc
from headrace.batches.values import pack
from headrace.errors import Fault, Unreachable
from headrace.grpc_kafka.delivery import TargetWorker
from headrace.grpc_kafka.spool.queue import Spool
from headrace.targets.kafka.target import FlightSize
from headrace.targets.registry import check_target, follow_target
from headrace.targets.settings import KafkaTarget
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL, LANE_LIVE, AccountRequest, PublishRequest, RetryRequest
from tests.support.grpc_kafka import KEY, lines_in, lines_of, make_batch
from tests.support.kafka import KafkaServer
from tests.support.servers import LOOPBACK, free_port
from tests.support.waiting import wait_until

both_formats = pytest.mark.parametrize("form", ["protobuf", "json"])


def cloud(brokers, topic, form="protobuf"):
    return {"cloud": {"type": "kafka", "brokers": brokers, "topic": topic, "format": form}}


def settings(*arguments):
    return KafkaTarget.model_validate(cloud(*arguments)["cloud"])


@both_formats
def test_records_have_their_keys_headers_and_time_of_sending(grpc_kafka, kafka, form):
    topic, started = kafka.new_topic(), time.time()
    grpc_kafka.start(cloud(kafka.brokers, topic, form))
    batches = [grpc_kafka.publish(make_batch(1)), grpc_kafka.publish(make_batch(2, rows=5000), LANE_BACKFILL)]
    grpc_kafka.drain("cloud")
    messages = kafka.read(topic)
    assert sorted(lines_in(messages)) == sorted(lines_of(*batches))
    keys = {b"ridge/plant/turbines/p0", b"ridge/plant/turbines/p1"} if form == "json" else {b"ridge/plant/turbines"}
    assert {message.key() for message in messages} == keys
    for message in messages:
        assert message.headers() == [("headrace-format", form.encode()), ("headrace-version", b"1")]
        assert message.timestamp()[1] >= int(started * 1000)
    if form == "protobuf":
        assert {message.value() for message in messages} == {batch.SerializeToString() for batch in batches}
    assert grpc_kafka.target("cloud").delivered_values == 10_006
    assert grpc_kafka.log() == []


@both_formats
def test_kills_lose_nothing_and_repeats_are_copies(grpc_kafka, kafka, form):
    topic = kafka.new_topic()
    batches = [make_batch(n, rows=1000) for n in range(1, 21)]
    for start in range(0, 20, 5):
        grpc_kafka.start(cloud(kafka.brokers, topic, form))
        for batch in batches[start : start + 5]:
            grpc_kafka.publish(batch)
        wait_until(lambda: grpc_kafka.target("cloud").delivered_values)
        for batch in batches[start : start + 5]:
            grpc_kafka.publish(make_batch(batch.revision + 100, rows=1000), LANE_BACKFILL)
        grpc_kafka.kill()
    grpc_kafka.start(cloud(kafka.brokers, topic, form))
    grpc_kafka.drain("cloud")
    batches += [make_batch(n + 100, rows=1000) for n in range(1, 21)]
    assert set(lines_in(kafka.read(topic))) == set(lines_of(*batches))


class BusySpool(Spool):
    """Is given a live batch whenever it is asked for one, for as long as backfill waits."""

    def add(self, batch, lane):
        self.publish(PublishRequest(lane=lane, targets=["cloud"], batch=batch.SerializeToString()))

    def waiting(self, target, lane, after, max_bytes):
        if lane == LANE_LIVE and super().waiting(target, LANE_BACKFILL, 0, 1)[0]:
            self.add(make_batch(2, rows=1, points=1), LANE_LIVE)
        return super().waiting(target, lane, after, max_bytes)


def test_live_batches_pass_a_backfill_batch_that_is_under_way_and_do_not_starve_it(tmp_path, kafka):
    topic = kafka.new_topic(partitions=1)
    backfill, (live,) = make_batch(1, rows=2000, points=10), lines_of(make_batch(2, rows=1, points=1))
    with closing(BusySpool(tmp_path / "spool.db", 2**30)) as spool:
        spool.add(backfill, LANE_BACKFILL)
        worker = TargetWorker("cloud", settings(kafka.brokers, topic, "json"), "ridge", spool)
        worker.thread.start()
        try:
            wait_until(lambda: not spool.backlogs()[1])
        finally:
            worker.stop()
            worker.thread.join(30)
    lines = lines_in(kafka.read(topic))
    assert [line for line in lines if line != live] == lines_of(backfill)
    assert lines[0] == live
    assert lines[1:-1].count(live) >= 3


@both_formats
def test_what_the_broker_finds_too_large_goes_in_pieces(grpc_kafka, kafka, form):
    topic = kafka.new_topic(max_message_bytes=20_000)
    grpc_kafka.start(cloud(kafka.brokers, topic, form))
    batches = [grpc_kafka.publish(make_batch(n, rows, 10)) for n, rows in enumerate([2, 4000, 2, 3000], 1)]
    grpc_kafka.drain("cloud")
    assert sorted(lines_in(kafka.read(topic))) == sorted(lines_of(*batches))
    assert grpc_kafka.log() == []


@both_formats
def test_a_single_value_that_cannot_fit_is_kept_and_holds_up_no_other(grpc_kafka, kafka, form):
    topic = kafka.new_topic()
    grpc_kafka.start(cloud(kafka.brokers, topic, form))
    awkward = make_batch(1, rows=3, points=1)
    huge = base64.b64encode(random.Random(0).randbytes(1_500_000)).decode()
    pack(["small", huge, "x" * 2_000_000], awkward.points.add(name="note").values)
    batches = [grpc_kafka.publish(awkward), grpc_kafka.publish(make_batch(2))]
    grpc_kafka.drain("cloud")
    target = grpc_kafka.target("cloud")
    assert (target.delivered_values, target.set_aside_values, target.reason) == (11, 1, "")
    assert "too many for the topic" in target.set_aside_reason
    assert sorted(lines_in(kafka.read(topic))) == sorted(line for line in lines_of(*batches) if huge not in str(line))
    (account,) = grpc_kafka.stub.Account(AccountRequest(source="plant"), metadata=ipc.signed(KEY)).accounts
    assert account.delivered == 2

    grpc_kafka.kill()
    roomy = kafka.new_topic(max_message_bytes=5_000_000)
    grpc_kafka.start(cloud(kafka.brokers, roomy, form))
    assert (grpc_kafka.target("cloud").pending_batches, grpc_kafka.target("cloud").set_aside_values) == (0, 1)
    assert grpc_kafka.stub.Retry(RetryRequest(target="cloud"), metadata=ipc.signed(KEY)).values == 1
    grpc_kafka.drain("cloud")
    assert lines_in(kafka.read(roomy)) == [line for line in lines_of(awkward) if huge in str(line)]
    assert grpc_kafka.status().held_bytes == 0


def test_outages_and_a_missing_topic_are_shown_and_outlasted(grpc_kafka):
    with KafkaServer({"auto.create.topics.enable": "false"}) as kafka:
        with pytest.raises(Fault, match='"values" does not exist'):
            check_target(settings(kafka.brokers, "values"))
        kafka.stop()
        targets = cloud(kafka.brokers, "values") | {"local": {"type": "file", "path": "values.jsonl"}}
        grpc_kafka.start(targets)
        batches = [grpc_kafka.publish(make_batch(1))]
        grpc_kafka.drain("local")
        grpc_kafka.await_reason("cloud", "Connection refused")
        grpc_kafka.stop()

        grpc_kafka.start(targets)
        kafka.start()
        grpc_kafka.await_reason("cloud", '"values" does not exist')
        admin = AdminClient({"bootstrap.servers": kafka.brokers, "log_level": 0})
        admin.create_topics([NewTopic("values", 1, 1)])["values"].result(30)
        grpc_kafka.drain("cloud")

        kafka.stop()
        batches.append(grpc_kafka.publish(make_batch(2)))
        grpc_kafka.await_reason("cloud", "does not answer")
        kafka.start()
        grpc_kafka.drain("cloud")
        wait_until(lambda: not grpc_kafka.target("cloud").reason)
        assert lines_in(kafka.read("values")) == lines_of(*batches)


def test_a_refused_record_is_not_acknowledged(grpc_kafka, kafka):
    topic = kafka.new_topic(message_timestamp_before_max_ms=0, message_timestamp_after_max_ms=0)
    grpc_kafka.start(cloud(kafka.brokers, topic, "json"))
    grpc_kafka.publish(make_batch(1, rows=100))
    grpc_kafka.await_reason("cloud", f'refused "{topic}"')
    assert grpc_kafka.target("cloud").pending_batches == 1


def test_check_creates_no_topic(kafka):
    assert "has 3 partitions" in check_target(settings(kafka.brokers, kafka.new_topic()))
    assert "will be created on first use" in check_target(settings(kafka.brokers, "only-checked"))
    kafka.new_topic()  # by now, a topic made before this one would show
    assert "only-checked" not in AdminClient({"bootstrap.servers": kafka.brokers}).list_topics(timeout=30).topics


def test_check_says_why_a_broker_does_not_answer():
    with pytest.raises(Unreachable, match="Connection refused"):
        check_target(settings(f"{LOOPBACK}:{free_port()}", "values"))


def test_following_waits_for_the_topic_and_reads_both_formats(grpc_kafka, kafka):
    stop, early, late = threading.Event(), [], []

    def follow(into):
        for line in follow_target(settings(kafka.brokers, "followed"), into is early, stop):
            into.append(line)

    with ThreadPoolExecutor() as pool:
        try:
            followers = [pool.submit(follow, early)]
            grpc_kafka.start(
                cloud(kafka.brokers, "followed") | {"json": cloud(kafka.brokers, "followed", "json")["cloud"]}
            )
            stranger = Producer({"bootstrap.servers": kafka.brokers})
            stranger.produce("followed", b"another program's record")
            assert stranger.flush(30) == 0
            old = lines_of(grpc_kafka.publish(make_batch(1)))
            wait_until(lambda: len(early) >= 12)
            assert sorted(early) == sorted(2 * old)
            followers.append(pool.submit(follow, late))
            wait_until(lambda: grpc_kafka.publish(make_batch(2)) and late)
        finally:
            stop.set()
    assert [follower.result() for follower in followers] == [None, None]
    assert set(late) <= set(lines_of(make_batch(2)))


@pytest.mark.parametrize(
    ("bytes_per_second", "round_trip", "least", "most"),
    [(1e9, 0.001, 4e6, 4.2e6), (1e6, 0.02, 1e5, 2e5), (1e4, 0.05, 3e4, 4e4), (2e6, 0.6, 1e6, 2e6)],
)
def test_flights_fit_the_link(bytes_per_second, round_trip, least, most):
    size = FlightSize()
    for _ in range(20):
        size.note(200, round_trip)
        size.note(size.flight_bytes, round_trip + size.flight_bytes / bytes_per_second)
    assert least < size.flight_bytes < most
