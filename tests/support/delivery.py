"""A real spool and worker in this process, for tests that shorten their time-outs or move their clock."""

import time
from contextlib import closing, contextmanager

from headrace.grpc_kafka.delivery import TargetWorker
from headrace.grpc_kafka.spool.queue import Backlog, Spool
from headrace.targets.settings import KafkaTarget
from headrace_proto.v1.spool_pb2 import LANE_LIVE, PublishRequest
from tests.support.waiting import wait_until


def kafka_target(brokers, topic, folder=".", **more):
    given = {"type": "kafka", "brokers": brokers, "topic": topic, **more}
    return KafkaTarget.model_validate(given, context={"folder": folder})


class Carrier:
    def __init__(self, spool, settings):
        self.spool = spool
        self.worker = TargetWorker("cloud", settings, "ridge", spool)

    def start(self):
        self.worker.thread.start()

    def publish(self, batch, lane=LANE_LIVE, age=0):
        batch.ts_connector = int((time.time() - age) * 1e6)
        values = len(batch.ts_deltas) * len(batch.points)
        request = PublishRequest(lane=lane, targets=["cloud"], batch=batch.SerializeToString(), value_count=values)
        self.spool.publish(request)
        self.worker.wake()
        return batch

    def status(self):
        return self.worker.status(self.spool.backlogs()[1].get("cloud", Backlog()))

    def drain(self):
        wait_until(lambda: not self.status().pending_batches, timeout=90, what="an empty spool")

    def await_reason(self, text):
        wait_until(lambda: text in self.status().reason, what=f'the target to say "{text}"')


@contextmanager
def carrying(folder, settings):
    with closing(Spool(folder / "spool.db", 2**30)) as spool:
        carrier = Carrier(spool, settings)
        try:
            yield carrier
        finally:
            carrier.worker.stop()
            carrier.worker.thread.join(30)
