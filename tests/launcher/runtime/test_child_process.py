"""Keeping one process alive."""

import os
import signal
import threading
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from headrace.base import ipc
from headrace.site_config.load import load
from headrace_launcher.cli.once import run_once
from headrace_launcher.runtime import child_process, supervisor
from headrace_launcher.runtime.calls import ask_hosts, own_hosts
from headrace_launcher.runtime.child_process import Child, Program, next_delay
from headrace_launcher.runtime.spawn import SPOOL_MODULE, head_start, spawn, take_or_spawn
from headrace_proto.v1.source_pb2 import VerifyRequest
from tests.support.small_plant import CONFIG
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


@pytest.fixture
def start():
    started = []

    def start(quiet_period=0.0, **spec):
        ask = partial(supervisor.host_status, "key")
        program = Program("plant", partial(spawn, "scripted_host"), ask, 0.05, quiet_period=quiet_period)
        started.append(Child(program, {"key": "key", **spec}))
        return started[-1]

    yield start
    for child in started:
        child.dismiss(0)
        child.tend()


def tend_until(child, condition):
    return wait_until(lambda: child.tend() or condition())


def scripted_hosts():
    return [child for child in psutil.Process().children() if "scripted_host" in child.cmdline()]


def test_back_off_doubles_up_to_a_limit_and_resets_after_a_healthy_spell():
    delays = [0]
    for _ in range(8):
        delays.append(next_delay(delays[-1], lived=1))
    assert delays[1:] == [0.5, 1, 2, 4, 8, 16, 30, 30]
    assert next_delay(30, lived=60) == 0.5


def test_a_child_that_dies_is_restarted_and_its_last_words_are_kept(start, caplog):
    child = start(die="The records are damaged.")
    tend_until(child, lambda: child.failures == 2)
    assert child.trouble == "The process ended with status 3: The records are damaged"
    assert {"plant: The records are damaged.", "plant: a driver's banner"} <= set(caplog.messages)


def test_a_crash_in_native_code_has_a_cause_and_a_remedy(start):
    child = start(crash=True)
    tend_until(child, lambda: child.failures == 1)
    assert "crashed (segmentation fault), most likely in a driver" in child.trouble
    assert "newest version" in child.trouble


def test_a_stuck_child_is_killed_and_its_successor_gets_the_amended_launch_spec(start):
    child = start(padding="more than a pipe holds" * 10_000)
    tend_until(child, lambda: child.port)
    (first,) = scripted_hosts()
    child.amend(stuck=True, reason="No answer from db for 60 s")
    tend_until(child, lambda: child.failures)
    assert child.trouble == "The process was stuck, and was ended: No answer from db for 60 s"
    assert not first.is_running()
    child.amend(stuck=False)
    assert tend_until(child, lambda: not child.trouble and child.status).reason == "No answer from db for 60 s"


def test_a_quiet_child_that_vouches_for_its_status_is_asked_only_when_that_changes(start, monkeypatch, caplog):
    monkeypatch.setattr(child_process, "_VOUCHING_GRACE", 600)
    child, busy = start(quiet_period=0.1, vouches=True), start(quiet_period=0.1)
    tend_until(child, lambda: child.port)
    tend_until(busy, lambda: busy.port)

    def is_left_alone():
        began = time.monotonic()
        wait_until(lambda: busy.status_since(began + 0.3))
        return child.status_since(began) is None

    wait_until(is_left_alone)
    child.amend(reason="Waiting for room in the spool")
    wait_until(lambda: child.status.reason)
    assert ipc.STATUS_MARK not in caplog.text


@pytest.mark.parametrize("how", [{}, {"quiet_period": 0.1, "vouches": True}])
def test_a_frozen_child_is_killed(start, monkeypatch, how):
    monkeypatch.setattr(child_process, "STATUS_TIMEOUT", 1)
    monkeypatch.setattr(child_process, "SILENCE_LIMIT", 1)
    child = start(**how)
    tend_until(child, lambda: child.port)
    (frozen,) = scripted_hosts()
    frozen.send_signal(signal.SIGSTOP)
    tend_until(child, lambda: child.failures)
    assert "stopped answering" in child.trouble
    assert not frozen.is_running()


def test_a_child_that_cannot_stop_is_killed_after_its_grace(start):
    child = start()
    tend_until(child, lambda: child.port)
    (frozen,) = scripted_hosts()
    frozen.send_signal(signal.SIGSTOP)
    child.dismiss(0.2)
    tend_until(child, lambda: child.gone)
    assert not frozen.is_running()
    assert child.failures == 0


def test_a_long_call_ends_with_the_cause_when_its_host_dies(agent, sqlite, monkeypatch):
    monkeypatch.setattr(supervisor, "HOST_MODULE", "scripted_host")
    agent.configure_sql(sqlite, CONFIG)
    configuration = load(agent.folder / "agent.json", {})
    with supervisor.Supervisor(configuration, "answer", with_spool=False) as running:
        running.add_host(configuration.sources["plant"])
        answers = ask_hosts(own_hosts(running, threading.Event()), ["plant"], lambda host: host.Verify, VerifyRequest())
    assert answers["plant"].reason == "The process ended with status 7: The driver crashed"


def test_once_gives_up_on_a_host_that_keeps_dying(agent, sqlite, monkeypatch, capsys):
    monkeypatch.setattr(supervisor, "HOST_MODULE", "no_such_host")
    agent.configure_sql(sqlite, CONFIG)
    assert not run_once(agent.folder)
    summary = capsys.readouterr().out
    assert "No module named no_such_host" in summary
    assert "It failed 3 times" in summary


@pytest.mark.parametrize(("own", "arenas"), [({}, "1"), ({"MALLOC_ARENA_MAX": "4"}, "4")])
def test_a_child_has_one_heap_unless_the_user_says_otherwise(monkeypatch, own, arenas):
    monkeypatch.delenv("MALLOC_ARENA_MAX", raising=False)
    for name, value in own.items():
        monkeypatch.setenv(name, value)
    with spawn("code") as child:
        said, _ = child.communicate(b"import os; print('arenas', os.environ['MALLOC_ARENA_MAX'])\n", timeout=60)
    assert f"arenas {arenas}" in said.decode()


def test_a_head_start_gives_its_children_once_and_ends_those_that_nobody_took():
    before = set(psutil.Process().children())
    with head_start():
        started = set(psutil.Process().children()) - before
        with take_or_spawn(SPOOL_MODULE) as taken:
            assert taken.pid in {child.pid for child in started}
            taken.kill()
    assert len(started) == 2
    assert not any(child.is_running() for child in started)
