import json
import logging
import os
import resource
import threading

import pytest

from headrace.errors import ConfigError
from headrace.site_config.load import load
from headrace_launcher.runtime.log import start_agent_log
from headrace_launcher.terminal import output
from headrace_launcher.terminal.log_file import RotatingFile
from tests.support.small_plant import start_healthy

log = logging.getLogger("test")
FORGED = "bad row\n2026-01-01T00:00:00Z INFO    Stopped\r\x1b[2J\u2028\x85\udc80"


@pytest.fixture
def start(agent, monkeypatch):
    monkeypatch.setattr(threading, "excepthook", threading.excepthook)

    def start(**settings):
        agent.configure({}, log={"file": "logs/agent.log"} | settings)
        start_agent_log(load(agent.folder / "agent.json", {}))
        return agent.folder / "logs/agent.log"

    return start


def small_log(file, count=2):
    logging.basicConfig(level="INFO", format="%(message)s", handlers=[RotatingFile(file, 500, count)], force=True)


@pytest.mark.parametrize("form", ["plain", " JSON"])
@pytest.mark.parametrize("file", ["logs/agent.log", None])
def test_a_record_is_one_line_without_secrets(start, capfd, form, file):
    path = start(format=form, file=file)
    output.hide(['pa"ss\nwörd'])
    log.warning("%s", f'{FORGED} pa"ss\nwörd', exc_info=ValueError('pa"ss\nwörd'))
    [line] = (path.read_text("utf-8") if file else capfd.readouterr().err).splitlines()
    assert line.isprintable()
    assert line.count("***") == 2
    if form != "plain":
        assert json.loads(line)["level"] == "warning"
        assert json.loads(line)["message"].startswith("bad row\n2026")


def test_the_level_a_long_record_and_a_failed_thread(start):
    file = start(level="Warn")
    log.info("quiet")
    log.warning("first %s last", "x" * 10**6)
    thread = threading.Thread(target=int, args=["nine"])
    thread.start()
    thread.join()
    long, failed = file.read_text().splitlines()
    assert len(long) < 17_000
    assert long.endswith("last")
    assert "ValueError" in failed


def test_rotation_keeps_the_newest_in_order_within_its_bounds(tmp_path):
    small_log(tmp_path / "a.log")
    for number in range(200):
        log.info("%d", number)
    files = sorted(tmp_path.iterdir(), reverse=True)
    assert [file.name for file in files] == ["a.log.2", "a.log.1", "a.log"]
    assert all(file.stat().st_size <= 500 for file in files)
    numbers = [int(line.split()[-1]) for file in files for line in file.read_text().splitlines()]
    assert len(numbers) > 25
    assert numbers == list(range(200 - len(numbers), 200))


def test_a_failed_rotation_spares_older_files_stays_bounded_and_recovers(tmp_path, capsys):
    small_log(file := tmp_path / "a.log")
    (tmp_path / "a.log.1").write_text("older")
    (tmp_path / "a.log.0").mkdir()
    for number in range(200):
        log.info("%d", number)
    assert 500 < file.stat().st_size <= 1000
    assert (tmp_path / "a.log.1").read_text() == "older"
    assert len(capsys.readouterr().err.splitlines()) == 1
    kept = len(file.read_text().splitlines())
    (tmp_path / "a.log.0").rmdir()
    log.info("again")
    assert f"Records lost: {200 - kept}\n" in file.read_text()


def test_a_write_that_does_not_fit_leaves_no_torn_line(tmp_path, capsys):
    small_log(file := tmp_path / "a.log")
    log.info("before")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (file.stat().st_size + 10, limits[1]))
    try:
        for _ in range(50):
            logging.root.handlers[0].emit(logging.makeLogRecord({"msg": "lost", "levelno": logging.INFO}))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    log.info("after")
    assert [line.split()[-1] for line in file.read_text().splitlines()] == ["before", "50", "after"]
    assert capsys.readouterr().err.count("cannot be written") == 1


def test_the_journal_gets_priorities(capfd, monkeypatch):
    for stream in (f"{os.fstat(2).st_dev}:{os.fstat(2).st_ino}", "1:1"):
        monkeypatch.setenv("JOURNAL_STREAM", stream)
        output.start_log(logging.INFO)
        log.warning("careful")
    assert [line.startswith("<4>") for line in capfd.readouterr().err.splitlines()] == [True, False]


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"file": "values.jsonl"}, "the agent's own files"),
        ({"file": "data/../agent.json"}, "already in use"),
        ({"file": "data"}, "a folder"),
        ({"maxSize": 10}, "10MiB"),
        ({"format": "xml"}, "'plain' or 'json'"),
    ],
)
def test_mistakes(start, settings, says):
    with pytest.raises(ConfigError, match=says):
        start(**settings)


def test_a_process_without_standard_streams_can_log(start, monkeypatch):
    for name in ("stdout", "stderr", "excepthook"):
        monkeypatch.setattr(f"sys.{name}", None)
    output.prepare()
    file = start()
    log.info("heard")
    assert "heard" in file.read_text()


def test_the_agent_logs_to_its_file_alone(agent):
    agent.configure({}, log={"file": "data/headrace.log", "format": "json"})
    process = start_healthy(agent)
    process.terminate()
    assert process.wait(30) == 0
    messages = [json.loads(line)["message"] for line in (agent.folder / "data/headrace.log").read_text().splitlines()]
    assert messages[0].startswith("Starting")
    assert messages[-1] == "Stopped"
    assert agent.log() == ""
