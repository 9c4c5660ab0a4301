"""Points that each change once a second, from node-opcua through the agent into Kafka. Usage: [POINTS [SECONDS]]"""

import statistics
import sys
import tempfile
import time
from contextlib import closing
from itertools import accumulate

from bench.measurement import PeakMemory, cpu_seconds, table, tree
from bench.plant import consumer_of
from headrace.base.clock import wall_clock
from headrace.timestamps.units import SECOND
from headrace_proto.v1.batch_pb2 import KIND_TIMESERIES, Batch
from tests.support.agent import Agent
from tests.support.kafka import KafkaServer
from tests.support.opcua_servers import NodeServer

PATIENCE = 60


def lags_of(consumer, count):
    """Seconds from each value's source timestamp to its arrival, until `count` have come or no more do."""
    lags, heard = [], time.monotonic()
    while len(lags) < count and time.monotonic() - heard < PATIENCE:
        message = consumer.poll(1)
        if message and not message.error() and (batch := Batch.FromString(message.value())).kind == KIND_TIMESERIES:
            now, heard = wall_clock(), time.monotonic()
            lags += [(now - instant) / SECOND for instant in accumulate(batch.ts_deltas)]
    return lags


def measure(points=10_000, seconds=200):
    """By default long enough for the ledger to let go of its oldest values."""
    with (
        NodeServer() as server,
        KafkaServer() as kafka,
        tempfile.TemporaryDirectory() as folder,
        Agent(folder) as agent,
    ):
        server.tell("addMany", "Plant", points)
        topic = kafka.new_topic(partitions=1)
        # This server then reports each change as it is made, and spends no time on sampling.
        source = {"type": "opcua", "config": {"url": server.url, "include": "Plant", "samplingInterval": 0}}
        agent.configure({"plant": source}, {"cloud": {"type": "kafka", "brokers": kafka.brokers, "topic": topic}})
        started, process = time.monotonic(), agent.start()
        with closing(consumer_of(kafka, topic)) as consumer, PeakMemory(process.pid) as peak:
            if len(lags_of(consumer, points)) != points:
                raise RuntimeError(agent.log())
            began, processes = time.monotonic(), tree(process.pid)
            before = cpu_seconds(processes)
            server.tell("change", seconds)
            lags = lags_of(consumer, points * seconds)
            share = (cpu_seconds(processes) - before) / (time.monotonic() - began)
        percentiles = statistics.quantiles(lags, n=100)
        figures = {
            "Values delivered, of those made": f"{len(lags):,} of {server.tell('made'):,}",
            "Source timestamp to Kafka": f"{percentiles[49]:.1f} s median, {percentiles[98]:.1f} s 99th percentile",
            "CPU": f"{share:.0%} of a core",
            "Memory": f"{peak.megabytes:.0f} MB",
            "From the start to every point's first value": f"{began - started:.0f} s",
        }
    table([f"{points:,} points for {seconds} s", "Measured"], figures.items())


if __name__ == "__main__":
    measure(*map(int, sys.argv[1:]))
