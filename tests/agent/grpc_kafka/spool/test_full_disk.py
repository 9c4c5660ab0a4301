"""The real process, on a small tmpfs in a mount namespace of its own."""

import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import grpc
import pytest

from headrace_proto.v1.spool_pb2 import LANE_BACKFILL, LANE_LIVE
from tests.support.grpc_kafka import GrpcKafka, lines_of, make_batch
from tests.support.samples import ROOT
from tests.support.servers import output_of
from tests.support.waiting import wait_until

SIZE = 8 * 2**20
ELSEWHERE = {"out": {"type": "file", "path": "out/values.jsonl"}}


@pytest.fixture
def small(tmp_path, request):
    """gRPC_kafka with one folder on the small disk, which the test reaches as `disk`."""
    folder = tmp_path / getattr(request, "param", "data")
    folder.mkdir()
    script = f'mount -t tmpfs -o size={SIZE} tmpfs "$0" && echo mounted && cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as holder:
        said = holder.stdout.readline()
        assert said == b"mounted\n", f"A small disk needs a mount namespace, and none can be had: {said}"
        driver = GrpcKafka(
            tmp_path, ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        )
        driver.disk = Path(f"/proc/{holder.pid}/root{folder}")
        yield driver
        driver.kill()


def fill(disk):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(2**16))


def publish_until_refused(small, lane, taken):
    while True:
        try:
            taken.append(small.publish(make_batch(len(taken) + 1, rows=1000, points=5), lane))
        except grpc.RpcError as error:
            return error.code()


def free_share_at_refusal(small, lane, taken):
    """The process may free a journal at any moment, so the disk is measured between two refusals in a row."""
    free, count = None, None
    while count != len(taken):
        free, count = shutil.disk_usage(small.disk).free, len(taken)
        assert publish_until_refused(small, lane, taken) == grpc.StatusCode.RESOURCE_EXHAUSTED
    return free / SIZE


def beat(small, revision):
    return small.publish(make_batch(revision, 1, 1, table=""), number=0, value_count=0)


def written(small):
    return sorted((small.folder / "out/values.jsonl").read_bytes().splitlines())


def test_the_spool_leaves_room_goes_on_delivering_and_gives_the_disk_back(small):
    (small.folder / "out").touch()
    small.start(ELSEWHERE)
    taken = []
    assert 0.18 < free_share_at_refusal(small, LANE_BACKFILL, taken) < 0.25
    assert 0.04 < free_share_at_refusal(small, LANE_LIVE, taken) < 0.1
    assert "is full" in small.status().warnings[0].reason

    fill(small.disk)
    (small.folder / "out").unlink()
    small.drain("out")
    wait_until(lambda: shutil.disk_usage(small.disk).free > 0.8 * SIZE, what="the space to be given back")
    taken += [small.publish(make_batch(1000), LANE_BACKFILL), small.publish(make_batch(1001))]
    small.drain("out")
    assert written(small) == sorted(lines_of(*taken))
    assert not small.status().warnings


SYNC_ON_A_FULL_DISK = """
import contextlib, pathlib, sys
from headrace.grpc_kafka.current.values import CurrentValues
from tests.support.grpc_kafka import make_batch

disk = pathlib.Path(sys.argv[1])
current = CurrentValues(disk / "current.db")
current.take(make_batch(1).SerializeToString(), epoch=1)
with contextlib.suppress(OSError):
    (disk / "filler").write_bytes(bytes(int(sys.argv[2])))
current.tend()
print(current.warning, *dict(current.read(["plant/turbines/p0"])))
"""


def test_a_sync_of_the_current_values_that_finds_the_disk_full_loses_none_and_warns_of_nothing(small):
    python = [*small.wrapper, "env", f"PYTHONPATH={ROOT}", sys.executable]
    said = output_of([*python, "-c", SYNC_ON_A_FULL_DISK, small.folder / "data", str(SIZE)])
    assert said == "None plant/turbines/p0\n"


def test_with_no_byte_to_write_all_is_delivered_once_and_heartbeats_get_out(small):
    (small.folder / "out").touch()
    small.start(ELSEWHERE)
    taken = [small.publish(make_batch(n, rows=500)) for n in range(1, 4)]
    small.stop()
    small.start(ELSEWHERE)
    (small.disk / "spool.reserve").unlink()
    fill(small.disk)
    (small.folder / "out").unlink()
    small.drain("out")
    assert small.status().held_bytes > 0
    taken.append(beat(small, 10))
    wait_until(lambda: written(small) == sorted(lines_of(*taken)), what="the heartbeat")

    small.kill()
    fill(small.disk)
    small.start(ELSEWHERE)
    taken.append(beat(small, 11))
    wait_until(lambda: written(small) == sorted(lines_of(*taken)), what="the heartbeat after a start on a full disk")
    assert publish_until_refused(small, LANE_LIVE, []) == grpc.StatusCode.RESOURCE_EXHAUSTED

    (small.disk / "filler").unlink()
    taken.append(small.publish(make_batch(12)))
    wait_until(lambda: small.status().held_bytes == 0, what="the acknowledgements to be stored")
    assert written(small) == sorted(lines_of(*taken))
    assert not list(small.disk.glob("*damaged*"))


def test_a_first_start_on_a_full_disk_sends_heartbeats_and_resumes(small):
    fill(small.disk)
    small.start(ELSEWHERE)
    taken = [beat(small, 1)]
    wait_until(lambda: small.target("out").last_delivery)
    (small.disk / "filler").unlink()
    taken.append(small.publish(make_batch(2)))
    small.drain("out")
    assert written(small) == sorted(lines_of(*taken))


@pytest.mark.parametrize("small", ["out"], indirect=True)
def test_a_full_disk_under_the_file_target_loses_and_tears_nothing(small):
    (small.disk / "filler").write_bytes(bytes(SIZE - 700_000))
    small.start(ELSEWHERE)
    taken = [small.publish(make_batch(n, rows=1000)) for n in range(1, 6)]
    small.await_reason("out", "No space left")
    whole = b"".join(line + b"\n" for line in lines_of(*taken))
    part = (small.disk / "values.jsonl").read_bytes()
    assert part.endswith(b"\n")
    assert whole.startswith(part)
    small.kill()
    small.start(ELSEWHERE)
    small.await_reason("out", "No space left")
    (small.disk / "filler").unlink()
    small.drain("out")
    assert (small.disk / "values.jsonl").read_bytes() == whole
