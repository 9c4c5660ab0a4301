import re
import subprocess
import sys

from tests.support.batches import parse
from tests.support.grpc_kafka import lines_of, make_batch
from tests.support.samples import ROOT
from tests.support.waiting import wait_until


def test_the_documented_consumer_reads_both_formats(grpc_kafka, kafka, tmp_path):
    page = ROOT.joinpath("docs/concepts/records.md").read_text(encoding="utf-8")
    (program,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    topic = kafka.new_topic()
    target = {"type": "kafka", "brokers": kafka.brokers, "topic": topic}
    grpc_kafka.start({form: target | {"format": form} for form in ("protobuf", "json")})
    records = parse(lines_of(grpc_kafka.publish(make_batch(1))))
    expected = [f"{record['path']} {record['tsSource']} {record['value']}" for record in records]

    output = tmp_path / "output"
    with (
        output.open("wb") as file,
        subprocess.Popen([sys.executable, "-c", program, kafka.brokers, topic], stdout=file) as consumer,
    ):
        try:
            wait_until(lambda: output.read_text().count("\n") >= 2 * len(expected))
        finally:
            consumer.kill()
    assert sorted(output.read_text().splitlines()) == sorted(2 * expected)
