"""An edge box under Compose, and the plant around it."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
from testcontainers.compose import DockerCompose

from tests.support.console import token_in
from tests.support.databases import PASSWORD
from tests.support.kafka import POM, fetched_jars, read_topic
from tests.support.samples import PLANT, SAMPLES, readings
from tests.support.servers import LOOPBACK, free_port, output_of

TOPIC = "plant.values"
# Adds what Compose treats specially in .env to what ODBC does.
DB_PASSWORD = f"{PASSWORD} #$HOME"


class Box:
    def __init__(self, folder):
        self.folder = folder

    def compose(self, *arguments):
        return output_of(["docker", "compose", *arguments], cwd=self.folder, stdin=subprocess.DEVNULL, timeout=180)

    def log(self):
        return self.compose("logs", "--no-color", "agent")

    def container(self):
        """What `docker inspect` says of the agent."""
        identifier = self.compose("ps", "--all", "--quiet", "agent").strip()
        return json.loads(output_of(["docker", "inspect", identifier]))[0]

    def overview(self, url, password):
        """The console's first page, from the box itself."""
        with httpx.Client(base_url=url, verify=False, trust_env=False, timeout=60) as http:
            form = {"csrf": token_in(http.get("/sign-in")), "password": password}
            return http.post("/sign-in", data=form, follow_redirects=True).text

    def demo_overview(self, port):
        """By the steps of docs/operating/docker.md."""
        assert self.container()["HostConfig"]["PortBindings"] == {
            f"{port}/tcp": [{"HostIp": LOOPBACK, "HostPort": port}]
        }
        assert f"Console https://{LOOPBACK}:{port} " in self.log()
        password = self.compose("exec", "agent", "sh", "-c", "cat /tmp/headrace-demo-*/data/console-password").strip()
        assert password not in self.log()
        return self.overview(f"https://{LOOPBACK}:{port}", password)

    def set_up_from_samples(self):
        """The steps of docs/operating/docker.md."""
        shutil.copy(SAMPLES / "agent.json", self.folder / "config")
        shutil.copy(SAMPLES / "plant.json", self.folder / "config")
        variables = (SAMPLES / ".env.example").read_text()
        for sample, real in [("kafka.example", "broker"), ("db.example", "database"), ("change me", DB_PASSWORD)]:
            variables = variables.replace(sample, real)
        (self.folder / ".env").write_text(f"{variables}HEADRACE__targets__cloud__format=json\n")


class Plant:
    def __init__(self, services, port):
        self._services = services
        self.brokers = f"{LOOPBACK}:{port}"

    def execute(self, script, database="plant"):
        self._services.exec_in_container(["psql", "--command", script, database], "database")

    def delivered(self):
        return readings(json.loads(message.value()) for message in read_topic(self.brokers, TOPIC))


@contextmanager
def plant_around(box):
    """PostgreSQL, holding the samples' tables, and Kafka, both on the box's network."""
    port = free_port()
    variables = box.folder / "services.env"
    variables.write_text(f"TEST_KAFKA_JARS='{fetched_jars(POM)}'\nTEST_KAFKA_PORT={port}\n")
    files = ["docker-compose.yml", str(Path(__file__).with_name("services.yml"))]
    with DockerCompose(box.folder, files, env_file=str(variables), services=["database", "broker"]) as services:
        plant = Plant(services, port)
        plant.execute("CREATE DATABASE plant", "postgres")
        plant.execute(f"{PLANT} CREATE ROLE reader LOGIN PASSWORD '{DB_PASSWORD}' IN ROLE pg_read_all_data")
        yield plant
