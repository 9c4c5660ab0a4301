"""`headrace run`, its web port, and `status`."""

import json
import signal
import socket
import stat

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.servers import free_port
from tests.support.small_plant import CONFIG, child_of, get, has_ended, report, start_healthy
from tests.support.waiting import wait_until


@pytest.mark.parametrize("request_to_stop", [signal.SIGTERM, signal.SIGINT])
def test_a_request_to_stop_ends_every_process(plant, request_to_stop):
    process = start_healthy(plant)
    wait_until(lambda: len(plant.records()) == 3)
    children = psutil.Process(process.pid).children()
    process.send_signal(request_to_stop)
    assert process.wait(30) == 0
    assert len(children) == 2
    assert all(map(has_ended, children))
    assert "Traceback" not in plant.log()
    assert not (plant.folder / "data/running.json").exists()


def test_no_child_outlives_a_killed_launcher_and_the_folder_is_free_again(plant):
    process = start_healthy(plant)
    wait_until(plant.records)
    children = psutil.Process(process.pid).children()
    children[0].suspend()
    process.kill()
    wait_until(lambda: all(map(has_ended, children)))
    status = plant.run("status")
    assert (status.returncode, "No agent is running" in status.stdout) == (1, True)
    assert plant.run("run", "--once").returncode == 0


def test_killed_children_are_restarted_and_find_each_other(plant, sqlite):
    process = start_healthy(plant)
    wait_until(lambda: len(plant.records()) == 3)
    for count, module in enumerate(["grpc_kafka", "headrace.host"], 4):
        child_of(process, module).kill()
        sqlite.execute(f"INSERT INTO m VALUES ('2026-01-1{count} 10:00:00', {count})")
        wait_until(lambda count=count: len(plant.records()) == count)
    after = report(plant)
    assert (after["spool"]["restarts"], after["sources"][0]["restarts"]) == (1, 1)
    assert "plant: The process was killed by signal 9" in plant.log()


def test_a_second_agent_on_the_folder_is_refused(plant):
    process = start_healthy(plant)
    for command in (["run"], ["run", "--once"]):
        second = plant.run(*command)
        assert second.returncode == 1
        assert f"(process {process.pid}) is already using the data folder" in second.stdout
    assert get(plant.port, "/healthz") == (200, "ok\n")


def test_a_web_port_in_use_is_named(plant):
    with socket.create_server(("127.0.0.1", plant.port)):
        result = plant.run("run")
    assert result.returncode == 1
    assert f"The web port {plant.port} on 127.0.0.1 is already in use" in result.stdout


def test_a_data_folder_that_is_a_file_is_named(plant):
    (plant.folder / "data").touch()
    result = plant.run("run")
    assert (result.returncode, "data cannot be used" in result.stdout) == (1, True)


def test_the_web_port_wants_a_generated_token_that_stays_private(plant, sqlite):
    plant.configure_sql(sqlite, CONFIG, web={"port": plant.port, "token": ""})
    data = plant.folder / "data"
    data.mkdir(mode=0o755)
    (plant.folder / "grpc.py").write_text("raise SystemExit('the current folder was imported')")
    process = start_healthy(plant)
    token = (data / "web-token").read_text().strip()
    for path in ("/metrics", "/api/status"):
        assert [get(plant.port, path, given)[0] for given in (None, "", "wrong", "é", token)] == [401] * 4 + [200]
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (data, data / "web-token", data / "running.json")]
    assert modes == [0o700, 0o600, 0o600]
    key = json.loads((data / "running.json").read_text())["key"]
    shown = plant.log() + str([child.cmdline() for child in psutil.Process(process.pid).children()])
    assert token not in shown
    assert key not in shown


def test_metrics_and_status_count_what_has_flowed(plant, sqlite):
    sqlite.execute("INSERT INTO m VALUES ('yesterday', 9)")
    plant.env["TOKEN"] = "a-token-of-my-own"
    plant.configure_sql(sqlite, CONFIG, web={"port": plant.port, "token": "${{ TOKEN }}"})
    start_healthy(plant)

    def measured():
        families = text_string_to_metric_families(get(plant.port, "/metrics", "a-token-of-my-own")[1])
        samples = (sample for family in families for sample in family.samples)
        return {(s.name.removeprefix("headrace_"), *s.labels.values()): s.value for s in samples}

    wanted = {
        ("source_state", "plant", "Running"): 1,
        ("source_state", "plant", "Stopped"): 0,
        ("values_sent_total", "plant", "m"): 3,
        ("rows_set_aside", "plant", "m"): 1,
        ("values_delivered_total", "out"): 3,
        ("spool_max_bytes",): 2 * 2**30,
    }
    wait_until(lambda: wanted.items() <= measured().items())
    assert measured()["table_lag_seconds", "plant", "m"] > 0
    assert not (plant.folder / "data/web-token").exists()
    del plant.env["TOKEN"]
    status = plant.run("status")
    assert status.returncode == 0
    assert "Source plant: Running" in status.stdout
    assert "yesterday" in status.stdout


def test_outages_show_in_status_and_leave_the_agent_healthy(agent, sqlite):
    source = {"type": "sql", "communicationAddress": "absent.db", "config": CONFIG | {"driver": sqlite.driver}}
    broker = f"127.0.0.1:{free_port()}"
    targets = {"cloud": {"type": "kafka", "brokers": broker, "topic": "values"}}
    agent.configure({"plant": source, "old": source | {"enabled": False}}, targets)
    start_healthy(agent)
    wait_until(lambda: (now := report(agent))["targets"][0]["reason"] and now["sources"][0]["reason"], 60)
    assert get(agent.port, "/healthz")[0] == 200
    status = agent.run("status")
    assert status.returncode == 1
    assert all(words in status.stdout for words in ("absent.db", broker, "Source old: Stopped"))
    assert [source["name"] for source in json.loads(agent.run("status", "--json").stdout)["sources"]] == [
        "plant",
        "old",
    ]


def test_a_driver_that_never_returns_is_ended(agent):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        driver = {
            "DRIVER": "${{ drivers }}/lib/libmaodbc.so",
            "User": "reader",
            "Database": "plant",
            "CONN_TIMEOUT": 600,
        }
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        config = CONFIG | {"driver": driver, "commandTimeout": 1}
        agent.configure({"plant": {"type": "sql", "communicationAddress": address, "config": config}})
        start_healthy(agent)
        wait_until(lambda: "plant: The process was stuck, and was ended: The source has not answered" in agent.log())
        assert report(agent)["sources"][0]["restarts"] >= 1
