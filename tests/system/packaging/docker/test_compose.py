"""The image, run by the project's own docker-compose.yml."""

import json
import os
import shutil

import httpx
import pytest
from confluent_kafka.admin import AdminClient

from tests.support.samples import PLANT_READINGS, SAMPLES, reading
from tests.support.waiting import wait_until
from tests.system.packaging.docker.box import DB_PASSWORD, TOPIC, plant_around

DEMO_VALUE = "wind-farm/"


@pytest.fixture
def plant(box):
    with plant_around(box) as plant:
        box.set_up_from_samples()
        yield plant


def wait_for(plant, expected):
    wait_until(lambda: set(expected) <= set(plant.delivered()), 90, "the rows to reach the broker")


def assert_stops_cleanly(box):
    box.compose("stop", "agent")
    assert box.container()["State"]["ExitCode"] == 0


def assert_fails_for_want_of_its_configuration(box):
    box.compose("up", "--detach", "--force-recreate")
    wait_until(lambda: box.container()["RestartCount"], 60, "the agent to fail")
    assert "/config/agent.json does not exist" in box.log()
    assert DEMO_VALUE not in box.log()


def test_a_fresh_clone_shows_data_flowing_each_time_it_is_started(box):
    for _ in range(2):
        box.compose("up", "--wait", "--force-recreate")
        wait_until(lambda: DEMO_VALUE in box.log(), 60, "the demo's first value")
        assert box.container()["State"]["Health"]["Status"] == "healthy"
        assert "wind-farm" in box.demo_overview(os.environ["DEMO_PORT"])
        assert_stops_cleanly(box)


def test_a_box_can_begin_empty_with_its_console(box):
    shutil.copy(SAMPLES / "console.yml", box.folder / "docker-compose.override.yml")
    (box.folder / ".env").write_text("SITE_NAME=north-ridge\n")
    passwords = set()
    for _ in range(2):
        box.compose("up", "--wait", "--force-recreate")
        shown = json.loads(box.compose("exec", "agent", "headrace", "console", "--json"))
        passwords.add(shown["password"])
        assert shown["password"] not in box.log()
        assert "No source yet" in box.overview(shown["url"], shown["password"])
    box.compose("exec", "agent", "test", "-w", "/data/config/agent.json")
    assert len(passwords) == 1


def test_rows_reach_the_broker_and_a_new_container_sends_only_new_ones(box, plant):
    box.compose("up", "--wait")
    wait_for(plant, PLANT_READINGS)
    assert "plant" in box.compose("exec", "agent", "headrace", "status")
    assert "plant" in box.compose("exec", "agent", "headrace", "check")
    assert DB_PASSWORD not in box.log()
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://127.0.0.1:{os.environ['DEMO_PORT']}/healthz", trust_env=False)
    assert_stops_cleanly(box)

    plant.execute("INSERT INTO alarms VALUES ('2025-08-01 02:00', 'T2', 'Stopped', 7)")
    expected = sorted([*PLANT_READINGS, reading("plant/alarms/T2.alarm", "2025-08-01 00:00", 7)])
    box.compose("up", "--wait", "--force-recreate")
    wait_for(plant, expected)
    assert_stops_cleanly(box)
    assert plant.delivered() == expected


def test_a_data_source_name_is_found_in_the_mounted_folder(box, plant):
    (box.folder / "config" / "odbc.ini").write_text(
        (SAMPLES / "odbc.ini").read_text().replace("db.example", "database")
    )
    driver = '{"DSN": "PlantPostgres", "Uid": "${{ DB_USER }}", "Pwd": "${{ DB_PASSWORD }}"}'
    overrides = ["--env", f"HEADRACE__sources__plant__config__driver={driver}", "--env", "DB_ADDRESS="]
    box.compose("run", "--rm", *overrides, "agent", "headrace", "run", "--once")
    assert plant.delivered() == PLANT_READINGS


def test_a_box_that_has_run_fails_when_its_whole_set_up_goes_missing(box, plant):
    box.compose("up", "--wait")
    shutil.rmtree(box.folder / "config")
    (box.folder / "config").mkdir()
    (box.folder / ".env").unlink()
    assert_fails_for_want_of_its_configuration(box)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".env", "KAFKA_BROKERS=127.0.0.1:1"),
        (".env", "HEADRACE__targets__cloud__brokers=127.0.0.1:1"),
        ("config/agent.json.txt", "{}"),
    ],
)
def test_half_a_set_up_fails_rather_than_run_the_demo(box, file, text):
    (box.folder / file).write_text(text)
    assert_fails_for_want_of_its_configuration(box)


def test_the_demo_on_a_production_box_touches_neither_its_broker_nor_its_state(box, plant):
    output = box.compose("run", "--rm", "agent", "headrace", "demo", "--seconds", "15")
    assert DEMO_VALUE in output
    assert box.compose("run", "--rm", "agent", "ls", "-A", "/data") == ""
    topics = AdminClient({"bootstrap.servers": plant.brokers}).list_topics(timeout=30).topics
    assert not {TOPIC, "headrace.demo"} & set(topics)


def test_the_agent_is_not_root_and_can_load_four_drivers(box):
    assert box.compose("run", "--rm", "agent", "id", "-u").strip() == "10001"
    script = """
import ctypes, glob
for name in "libsqlite3odbc.so", "psqlodbcw.so", "libmaodbc.so", "libtdsodbc.so":
    print(bool(ctypes.CDLL(glob.glob(f"/usr/lib/*/odbc/{name}")[0]).SQLAllocHandle))
"""
    assert box.compose("run", "--rm", "agent", "python", "-c", script).split() == ["True"] * 4
