"""The real process, with file targets."""

import json
import random
import sqlite3
from contextlib import closing

import grpc
import pytest

from headrace.base import ipc
from headrace_proto.v1.batch_pb2 import KIND_STATUS
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL, LANE_LIVE, SpoolServiceStatusRequest
from tests.support.grpc_kafka import KEY, PUBLISH_KEY, GrpcKafka, lines_of, make_batch

OUT = {"out": {"Type": "File", "path": "out/values.jsonl"}}


def written(grpc_kafka):
    *lines, rest = (grpc_kafka.folder / "out/values.jsonl").read_bytes().split(b"\n")
    assert rest == b""
    return lines


def refusal(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as raised:
        call(*arguments, **options)
    return raised.value.code()


def test_each_call_needs_its_own_key_and_a_sound_request(grpc_kafka):
    grpc_kafka.start(OUT)
    request, question = grpc_kafka.request(make_batch(1)), SpoolServiceStatusRequest()
    for metadata in (None, ipc.signed("wrong"), ipc.signed(KEY)):
        assert refusal(grpc_kafka.stub.Publish, request, metadata=metadata) == grpc.StatusCode.UNAUTHENTICATED
    for metadata in (None, ipc.signed("wrong"), ipc.signed(PUBLISH_KEY)):
        assert refusal(grpc_kafka.stub.Status, question, metadata=metadata) == grpc.StatusCode.UNAUTHENTICATED
    for mistake in ({"lane": 0}, {"number": 2**63}):
        assert refusal(grpc_kafka.publish, make_batch(1), **mistake) == grpc.StatusCode.INVALID_ARGUMENT
    assert (grpc_kafka.status().held_bytes, grpc_kafka.target("out").delivered_values) == (0, 0)


def test_a_repeat_is_ignored_even_after_delivery_and_a_restart(grpc_kafka):
    grpc_kafka.start(OUT)
    first = grpc_kafka.publish(make_batch(1), number=1)
    grpc_kafka.publish(first, number=1)
    grpc_kafka.drain("out")
    grpc_kafka.kill()
    grpc_kafka.start(OUT)
    grpc_kafka.publish(first, number=1)
    second = grpc_kafka.publish(make_batch(2), number=1, epoch=5)
    grpc_kafka.drain("out")
    assert written(grpc_kafka) == lines_of(first, second)
    assert grpc_kafka.target("out").delivered_values == 6


def test_batches_wait_for_a_target_that_has_left_and_live_ones_overtake(grpc_kafka):
    grpc_kafka.start({"other": {"type": "file", "path": "other.jsonl"}})
    old = [grpc_kafka.publish(make_batch(n), LANE_BACKFILL, targets=["out", "other"]) for n in (1, 2)]
    new = [grpc_kafka.publish(make_batch(n), LANE_LIVE, targets=["out", "other"]) for n in (3, 4)]
    grpc_kafka.drain("other")
    gone = grpc_kafka.target("out")
    assert (gone.configured, gone.pending_batches, gone.pending_values) == (False, 4, 24)
    assert "left the configuration" in gone.reason
    grpc_kafka.stop()
    grpc_kafka.start(OUT)
    grpc_kafka.drain("out")
    assert written(grpc_kafka) == lines_of(*new, *old)
    assert grpc_kafka.status().held_bytes == 0


def test_a_full_spool_refuses_lane_by_lane_and_resumes_unaided(grpc_kafka):
    obstacle = grpc_kafka.folder / "out"
    obstacle.touch()
    grpc_kafka.start(OUT | {"other": {"type": "file", "path": "other.jsonl"}}, max_bytes=500_000)
    taken = []

    def fill(lane):
        for _ in range(200):
            batch = make_batch(len(taken) + 1, rows=200)
            try:
                taken.append(grpc_kafka.publish(batch, lane))
            except grpc.RpcError as error:
                return error.code(), round(grpc_kafka.status().held_bytes / 500_000, 1)
        return None

    assert fill(LANE_BACKFILL) == (grpc.StatusCode.RESOURCE_EXHAUSTED, 0.9)
    assert fill(LANE_LIVE) == (grpc.StatusCode.RESOURCE_EXHAUSTED, 1.0)
    taken.append(grpc_kafka.publish(make_batch(999, 1, 1, table=""), number=0, value_count=0))
    grpc_kafka.drain("other")
    grpc_kafka.await_reason("out", "cannot be written")

    obstacle.unlink()
    grpc_kafka.drain("out")
    taken.append(grpc_kafka.publish(make_batch(1000), LANE_BACKFILL))
    grpc_kafka.drain("out")
    assert sorted(written(grpc_kafka)) == sorted(lines_of(*taken))
    assert grpc_kafka.target("out").reason == ""
    assert sum("cannot be written" in line for line in grpc_kafka.log()) == 1


def test_kills_leave_no_gap_no_repeat_and_no_torn_line(grpc_kafka):
    chance = random.Random(1)
    batches = []
    grpc_kafka.start(OUT)
    for _ in range(8):
        fresh = [make_batch(len(batches) + n, rows=1500, points=10) for n in range(1, chance.randint(3, 6))]
        requests = [grpc_kafka.request(batch, chance.choice([LANE_LIVE, LANE_BACKFILL])) for batch in fresh]
        for request in requests[:-1]:
            grpc_kafka.send(request)
        unanswered = grpc_kafka.stub.Publish.future(requests[-1], metadata=ipc.signed(PUBLISH_KEY))
        grpc_kafka.status()
        grpc_kafka.kill()
        unanswered.cancel()
        grpc_kafka.start(OUT)
        grpc_kafka.send(requests[-1])
        batches += fresh
    grpc_kafka.drain("out")
    assert sorted(written(grpc_kafka)) == sorted(lines_of(*batches))


def test_a_damaged_batch_is_shown_and_kept(grpc_kafka):
    grpc_kafka.start(OUT)
    request = grpc_kafka.request(make_batch(1))
    request.batch = b"\xff"
    grpc_kafka.send(request)
    grpc_kafka.await_reason("out", "damaged")
    assert grpc_kafka.target("out").pending_batches == 1


def failure_at_start(grpc_kafka, targets):
    grpc_kafka.launch(targets)
    assert grpc_kafka.process.wait(30) == 1
    (message,) = grpc_kafka.log()
    return message


def test_two_targets_cannot_share_a_file(grpc_kafka):
    twins = OUT | {"twin": {"type": "file", "path": "out/../out/values.jsonl"}}
    assert '"out" and "twin" would both write' in failure_at_start(grpc_kafka, twins)


def test_another_database_is_refused_untouched(grpc_kafka):
    file = grpc_kafka.folder / "data/spool.db"
    file.parent.mkdir()
    with closing(sqlite3.connect(file)) as db:
        db.execute("CREATE TABLE recipes (name)")
    before = file.read_bytes()
    assert "another program's database" in failure_at_start(grpc_kafka, OUT)
    assert file.read_bytes() == before


def test_a_second_process_is_refused(grpc_kafka):
    grpc_kafka.start(OUT)
    second = GrpcKafka(grpc_kafka.folder)
    try:
        assert "in use by another process" in failure_at_start(second, OUT)
    finally:
        second.kill()
    grpc_kafka.publish(make_batch(1))
    grpc_kafka.drain("out")
    assert json.loads(written(grpc_kafka)[0])["path"] == "plant/turbines/p0"


def test_a_heartbeat_gains_how_full_the_spool_is(grpc_kafka):
    grpc_kafka.start(OUT, max_bytes=2**20)
    heartbeat = make_batch(1, rows=1, points=1, table="")
    heartbeat.kind = KIND_STATUS
    grpc_kafka.publish(heartbeat, number=0, value_count=0)
    grpc_kafka.drain("out")
    grpc_kafka.publish(make_batch(2, rows=15_500), targets=["absent"])
    percent = 100 * grpc_kafka.status().held_bytes // 2**20
    grpc_kafka.publish(heartbeat, number=0, value_count=0)
    grpc_kafka.drain("out")
    assert percent > 20
    assert [json.loads(line).get("metaData") for line in written(grpc_kafka)] == [None, {"spoolPercent": percent}]
