"""Debezium's snapshot of one table, on Kafka Connect as its start script and sample settings have it."""

import secrets
import subprocess
import tempfile
import time
from pathlib import Path

from confluent_kafka import Consumer, TopicPartition

from bench.measurement import Cost, PeakMemory
from tests.support.kafka import fetched_jars
from tests.support.servers import LOOPBACK, free_port

POM = Path(__file__).with_name("debezium-pom.xml")
JAVA = ["java", "-Xms256M", "-Xmx2G", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"]
JSON = "org.apache.kafka.connect.json.JsonConverter"


def snapshot(database, kafka, rows, with_schemas):
    """The time runs from its first record, so its start-up is not held against it."""
    user, prefix = f"peer_{secrets.token_hex(4)}", f"peer{secrets.token_hex(4)}"
    database.execute(f"CREATE ROLE {user} LOGIN SUPERUSER PASSWORD '{user}'")
    worker = {
        "bootstrap.servers": kafka.brokers,
        "listeners": f"http://{LOOPBACK}:{free_port()}",
        "offset.storage.file.filename": "offsets",
        **{f"{part}.converter": JSON for part in ("key", "value")},
        **{f"{part}.converter.schemas.enable": str(with_schemas).lower() for part in ("key", "value")},
    }
    connector = {
        "name": prefix,
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "topic.prefix": prefix,
        "database.hostname": LOOPBACK,
        "database.port": database.server.port,
        "database.user": user,
        "database.password": user,
        "database.dbname": database.name,
        "plugin.name": "pgoutput",
        "snapshot.mode": "initial_only",
        "table.include.list": "public.m",
    }
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        for name, settings in ("worker", worker), ("connector", connector):
            Path(folder, f"{name}.properties").write_text("".join(f"{key}={text}\n" for key, text in settings.items()))
        main = ["org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties", "connector.properties"]
        with subprocess.Popen(
            [*JAVA, "-cp", fetched_jars(POM) / "*", *main], cwd=folder, stdout=log, stderr=log
        ) as peer:
            try:
                with PeakMemory(peer.pid) as peak:
                    seconds = _time_to_fill(kafka, f"{prefix}.public.m", rows, peer)
            except RuntimeError:
                log.seek(0)
                raise RuntimeError(log.read()[-4000:]) from None
            finally:
                peer.kill()
    return Cost(seconds, peak.megabytes), f"{prefix}.public.m"


def _time_to_fill(kafka, topic, records, peer):
    consumer = Consumer({"bootstrap.servers": kafka.brokers, "group.id": "bench"})
    began, arrived, deadline = None, 0, time.monotonic() + 120
    while arrived < records:
        if peer.poll() is not None or (began is None and time.monotonic() > deadline):
            raise RuntimeError
        time.sleep(0.2)
        if began or topic in consumer.list_topics(timeout=10).topics:
            arrived = consumer.get_watermark_offsets(TopicPartition(topic, 0), timeout=10)[1]
            began = began or (time.monotonic() if arrived else None)
    consumer.close()
    return time.monotonic() - began
