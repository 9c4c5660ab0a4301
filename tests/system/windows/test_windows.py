"""Needs an administrator, since it installs a service, and Windows' own "SQL Server" ODBC driver."""

import json
import secrets
import subprocess
import sys

import psutil
import pytest
import win32security
import win32service
import win32serviceutil

from headrace.base import windows_acl
from headrace_launcher.runtime.data_folder import DataFolder
from headrace_launcher.runtime.spawn import spawn
from tests.support.small_plant import CONFIG, get, start_healthy
from tests.support.waiting import wait_until

SYSTEM, ADMINISTRATORS = "S-1-5-18", "S-1-5-32-544"


def admitted(path):
    descriptor = win32security.GetFileSecurity(str(path), win32security.DACL_SECURITY_INFORMATION)
    entries = descriptor.GetSecurityDescriptorDacl()
    return {win32security.ConvertSidToStringSid(entries.GetAce(n)[2]) for n in range(entries.GetAceCount())}


def own_sid():
    return win32security.ConvertSidToStringSid(windows_acl.own_sid())


def test_a_child_is_the_interpreter_itself_in_this_environment():
    with spawn("code") as child:
        output, _ = child.communicate(b"import os, sys; print(ascii((os.getpid(), sys.prefix)))\n")
    assert ascii((child.pid, sys.prefix)) in output.decode()


def test_a_child_that_ignores_its_input_dies_with_a_killed_launcher():
    script = (
        "import os, sys; from headrace_launcher.runtime.spawn import spawn; child = spawn('code');"
        "child.stdin.write(b'print(1, flush=True); __import__(\"time\").sleep(600)\\n'); child.stdin.flush();"
        "child.stdout.readline(); print(os.getpid(), child.pid, flush=True); sys.stdin.read()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as outer:
        launcher, child = (psutil.Process(int(pid)) for pid in outer.stdout.readline().split())
        assert child.is_running()
        launcher.kill()
        child.wait(30)


def test_a_new_data_folder_is_closed_to_other_users(tmp_path):
    with DataFolder(tmp_path / "data").claimed():
        assert admitted(tmp_path / "data") == {SYSTEM, ADMINISTRATORS, own_sid()}


def test_a_missing_dsn_names_the_drivers_and_their_bitness(agent):
    agent.configure({"plant": {"type": "sql", "config": {"driver": {"DSN": "Nowhere"}} | CONFIG}})
    done = agent.run("check")
    assert done.returncode == 1
    assert "SQL Server" in done.stdout
    assert "64-bit" in done.stdout


def test_the_agent_runs(agent):
    agent.configure({})
    start_healthy(agent)
    assert json.loads(agent.run("status", "--json").stdout)["ok"]


@pytest.fixture
def name(agent):
    name = f"headrace-{secrets.token_hex(4)}"
    yield name
    agent.run("service", "uninstall", "--name", name)


def test_the_service_starts_recovers_stops_and_goes(agent, name):
    agent.configure({}, web={"port": agent.port, "token": "${{ WEB_TOKEN }}"})
    agent.env["WEB_TOKEN"] = token = 'a "long" \\ $ecret'
    done = agent.run("service", "install", "--name", name)
    assert done.returncode == 0, done.stdout
    wait_until(lambda: get(agent.port, "/api/status", token)[0] == 200)

    account = win32security.ConvertSidToStringSid(win32security.LookupAccountName(None, rf"NT SERVICE\{name}")[0])
    assert admitted(agent.folder / f"{name}.service.env") == {SYSTEM, ADMINISTRATORS, account}
    assert admitted(agent.folder / "data") == {SYSTEM, ADMINISTRATORS, account}

    folder = DataFolder(agent.folder / "data")
    first = psutil.Process(psutil.win_service_get(name).pid())
    assert first.pid == folder.running().pid
    children = first.children()
    first.kill()
    assert not psutil.wait_procs(children, 30)[1]
    wait_until(lambda: (roster := folder.running()) and roster.pid != first.pid and roster.spool_port, 60)

    win32serviceutil.StopService(name)
    win32serviceutil.WaitForServiceStatus(name, win32service.SERVICE_STOPPED, 20)
    assert (agent.folder / "data/headrace.log").read_text("utf-8").endswith("Stopped\n")
    assert agent.run("service", "uninstall", "--name", name).returncode == 0
    assert name not in [service.name() for service in psutil.win_service_iter()]
