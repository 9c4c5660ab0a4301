"""Starts the real gRPC_kafka as the launcher does, and publishes to it as a connector's host does."""

import json
import random
import subprocess
import sys
from collections import Counter

from headrace.base import ipc
from headrace.base.ipc import STOP_GRACE
from headrace.batches.records import json_lines
from headrace.batches.values import pack
from headrace.grpc_kafka.launch_spec import SpoolSpec
from headrace_proto.v1 import batch_pb2
from headrace_proto.v1.spool_pb2 import LANE_LIVE, PublishRequest, SpoolServiceStatusRequest
from headrace_proto.v1.spool_pb2_grpc import SpoolServiceStub
from tests.support.waiting import wait_until

KEY, PUBLISH_KEY = "status-key", "publish-key"


def make_batch(revision, rows=3, points=2, table="turbines"):
    """Random doubles, which hardly compress."""
    numbers = random.Random(revision)
    batch = batch_pb2.Batch(
        site_name="ridge",
        source="plant",
        table=table,
        kind=batch_pb2.KIND_TIMESERIES,
        revision=revision,
        ts_deltas=[revision * 10**9, *[1000] * (rows - 1)],
    )
    for point in range(points):
        pack([numbers.random() for _ in range(rows)], batch.points.add(name=f"p{point}").values)
    return batch


def lines_of(*batches):
    return [line for batch in batches for line in json_lines(batch)]


def lines_in(messages):
    lines = []
    for message in messages:
        is_json = dict(message.headers())["headrace-format"] == b"json"
        lines += [message.value()] if is_json else json_lines(batch_pb2.Batch.FromString(message.value()))
    return lines


class GrpcKafka:
    def __init__(self, folder, wrapper=()):
        self.wrapper = wrapper
        self.folder = folder
        self.process = None
        self._numbers = Counter()

    def launch(self, targets, max_bytes=2**30):
        self.targets = targets
        spec = SpoolSpec(
            site_name="ridge",
            data_dir=self.folder / "data",
            agent_file=self.folder / "agent.json",
            max_bytes=max_bytes,
            targets=targets,
            key=KEY,
            publish_key=PUBLISH_KEY,
        )
        with (self.folder / "log").open("ab") as log:
            command = [*self.wrapper, sys.executable, "-m", "headrace.grpc_kafka.main"]
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        self.process.stdin.write(spec.model_dump_json().encode() + b"\n")
        self.process.stdin.flush()

    def start(self, targets, **options):
        self.launch(targets, **options)
        port = self.process.stdout.readline()
        assert port, self.log()
        self.stub = SpoolServiceStub(ipc.channel(int(port)))

    def stop(self):
        self.process.communicate(timeout=STOP_GRACE + 10)
        assert self.process.returncode == 0, self.log()
        self.process = None

    def kill(self):
        if self.process:
            with self.process:
                self.process.kill()
            self.process = None

    def request(self, batch, lane=LANE_LIVE, **changes):
        fields = {
            "source": batch.source,
            "epoch": 2**64 - 1,
            "lane": lane,
            "number": self._numbers[lane] + 1,
            "targets": list(self.targets),
            "batch": batch.SerializeToString(),
            "table": batch.table,
            "value_count": len(batch.ts_deltas) * len(batch.points),
        }
        self._numbers[lane] += 1
        return PublishRequest(**fields | changes)

    def send(self, request):
        self.stub.Publish(request, metadata=ipc.signed(PUBLISH_KEY), timeout=30)

    def publish(self, batch, lane=LANE_LIVE, **changes):
        self.send(self.request(batch, lane, **changes))
        return batch

    def status(self):
        return self.stub.Status(SpoolServiceStatusRequest(), metadata=ipc.signed(KEY), timeout=30)

    def target(self, name):
        return next(target for target in self.status().targets if target.name == name)

    def drain(self, name):
        wait_until(lambda: not self.target(name).pending_batches, timeout=60, what=f"{name} to have everything")

    def await_reason(self, name, text):
        wait_until(lambda: text in self.target(name).reason, what=f'{name} to say "{text}"')

    def log(self):
        return [json.loads(line)["message"] for line in (self.folder / "log").read_bytes().splitlines()]
