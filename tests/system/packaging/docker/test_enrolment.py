"""An installation package under a real engine. The cloud side runs in a container beside the plant's services."""

import subprocess

from tests.support.servers import output_of
from tests.support.waiting import wait_until
from tests.system.packaging.docker.box import DB_PASSWORD, TOPIC, Box, plant_around

CLOUD = {
    "KAFKA_BROKERS": "broker:9092",
    "KAFKA_TOPIC": TOPIC,
    "POSTGRES_URL": "postgresql://cloud@database/cloud",
    "POSTGRES_PASSWORD": "for-the-test",
}
SERVING = "headrace ingest & exec headrace fleet serve --host 0.0.0.0 --url https://fleet:4572 --data-dir /data"


def test_a_package_enrols_a_box_once_and_the_fleet_sees_it(box, tmp_path):
    network, name = f"{box.folder.name}_default", f"{box.folder.name}-fleet"

    def on_cloud(script):
        return subprocess.run(["docker", "exec", "--workdir", "/data", name, "sh", "-c", script], capture_output=True)

    def install(folder):
        folder.mkdir()
        subprocess.run(["tar", "xz", "--strip-components=1"], input=package, cwd=folder, check=True)
        joined = f"networks: {{default: {{name: {network}, external: true}}}}\n"
        (folder / "docker-compose.override.yml").write_text(joined)
        with (folder / ".env").open("a") as variables:
            variables.write(f"DB_ADDRESS=database\nDB_NAME=plant\nDB_USER=reader\nDB_PASSWORD='{DB_PASSWORD}'\n")
            variables.write(f"DB_TIME_ZONE=UTC\nCOMPOSE_PROJECT_NAME={folder.name}\n")  # as on a box of its own
        return subprocess.run(["sh", "install.sh"], cwd=folder, capture_output=True, text=True, timeout=180)

    site, copy = (tmp_path / f"{box.folder.name}-{ending}" for ending in ("site", "copy"))
    with plant_around(box) as plant:
        plant.execute("CREATE TABLE measurements AS SELECT now() AS measured_at, 1500 AS power_kw")
        plant.execute("CREATE ROLE cloud LOGIN PASSWORD 'for-the-test'")
        plant.execute("CREATE DATABASE cloud OWNER cloud")
        options = ["--detach", "--name", name, "--network", network, "--network-alias", "fleet"]
        options += [f"--env={key}={value}" for key, value in CLOUD.items()]
        output_of(["docker", "run", *options, "headrace", "sh", "-c", SERVING])
        try:
            wait_until(lambda: on_cloud("headrace enrol north-ridge").returncode == 0, 120, "a package")
            package = on_cloud("cat headrace-north-ridge.tar.gz").stdout
            first = install(site)
            assert first.returncode == 0, first.stdout + first.stderr
            wait_until(lambda: b"online" in on_cloud("headrace fleet").stdout, 120, "the site to be online")
            second = install(copy)
            assert second.returncode == 1
            assert "used" in second.stdout + second.stderr
        finally:
            for folder in site, copy:
                if folder.exists():
                    Box(folder).compose("down", "--volumes")
            output_of(["docker", "rm", "--force", "--volumes", name])
