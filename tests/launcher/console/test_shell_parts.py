"""The parts of the console that need no running agent."""

import io
import json
import logging
import re
import zipfile

import pytest
from starlette.requests import Request
from starlette.responses import Response

from headrace.errors import ConfigError
from headrace.host import inventory
from headrace.site_config.load import load
from headrace_launcher.runtime.config import begin_site
from headrace_launcher.runtime.status import Rhythm, Trends
from headrace_launcher.terminal import log_tail
from headrace_launcher.web.console import auth, sessions
from headrace_launcher.web.console.pages import instance
from headrace_launcher.web.console.pages.overview import alerts_of
from headrace_proto.v1.source_pb2 import SourceServiceStatusResponse, TableStatus
from headrace_proto.v1.spool_pb2 import SpoolServiceStatusResponse


def record(message, name=""):
    return logging.makeLogRecord({"msg": message, "levelno": logging.WARNING, log_tail.PROCESS: name})


def test_a_session_and_a_wait_both_end():
    now = 0
    signed_in, tries = sessions.Sessions(lambda: now), sessions.Tries(lambda: now)
    session = signed_in.start("password")
    for _ in range(sessions.MAX_TRIES):
        assert not tries.wait_for("a")
        tries.note_failure("a")
    now = 59
    assert (tries.wait_for("a"), tries.wait_for("b"), signed_in.find(session.key)) == (1, 0, session)
    now = 60
    assert not tries.wait_for("a")
    now = sessions.LIFETIME
    assert signed_in.find(session.key) is None


def test_a_crowd_shares_one_allowance():
    tries = sessions.Tries(lambda: 0)
    for caller in range(sessions.MAX_CALLERS + sessions.MAX_TRIES):
        tries.note_failure(str(caller))
    assert tries.wait_for("a newcomer")


def test_a_cookie_under_tls_is_for_tls_and_this_host_alone():
    response = Response()
    request = Request({"type": "http", "scheme": "https", "headers": [(b"host", b"[::1]:8443")]})
    auth.set_cookie(request, response, "session", "key")
    assert {"__Host-headrace-session-8443=key", "Secure", "Path=/"} <= set(response.headers["Set-Cookie"].split("; "))


def test_a_new_site_replaces_nothing(tmp_path):
    file = begin_site(tmp_path, "north")
    file.write_text('{"SiteName": "north", "spool": {}}')
    assert "spool" in begin_site(tmp_path, "north").read_text()
    with pytest.raises(ConfigError, match='for the site "north"'):
        begin_site(tmp_path, "south")
    with pytest.raises(ConfigError, match="needs the site's name"):
        begin_site(tmp_path, " ")
    file.unlink()
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "spool.db").touch()
    with pytest.raises(ConfigError, match="an agent has run on"):
        begin_site(tmp_path, "north")
    assert not file.exists()


def test_a_noisy_source_pushes_out_no_others_lines():
    tail = log_tail.LogTail()
    tail.handle(record("only this", "quiet"))
    for _ in range(log_tail.MAX_LINES):
        tail.handle(record("x" * 5000, "noisy"))
    assert [line.message for line in tail.lines("quiet")] == ["only this"]
    assert (len(tail.lines()), len(tail.lines("noisy"))) == (log_tail.MAX_LINES, log_tail.MAX_LINES_EACH)
    assert len(tail.lines()[0].message) < 2100


@pytest.mark.parametrize(("period", "calm", "silent"), [(2, 59, 61), (600, 2399, 2401)])
def test_silence_is_judged_by_the_sources_rhythm_and_one_outage_does_not_blunt_it(period, calm, silent):
    rhythm, now = Rhythm(), 1
    for gap in [period] * 3 + [86400] + [period] * 3:
        now += gap
        rhythm.note(now, now * 10**6)
    rhythm.note(now + calm, now * 10**6)
    assert rhythm.silence is None
    rhythm.note(now + silent, now * 10**6)
    assert rhythm.silence == (silent, period)


def test_a_quick_load_of_hourly_history_is_not_taken_for_the_rhythm():
    rhythm = Rhythm()
    for step in range(1, 20):
        rhythm.note(step, step * 3600 * 10**6)
    rhythm.note(3600, 19 * 3600 * 10**6)
    assert rhythm.silence is None


def test_rates_survive_a_restart_and_a_filling_spool_and_a_silent_source_are_alerts():
    trends = Trends()
    for now in range(2, 202, 2):
        table = TableStatus(values_sent=10 * (now if now < 190 else now - 188), newest=min(now, 100) * 10**6)
        sources = {"plant": SourceServiceStatusResponse(tables=[table])}
        trends.note(now, sources, SpoolServiceStatusResponse(held_bytes=1000 * max(now - 150, 0)))
    assert trends.sources["plant"].per_second == 10
    assert trends.room_lasts(650_000, backlog_age=1) is None
    report = {
        "configuration": {"reason": ""},
        "web": {"warnings": [{"reason": "The certificate expires", "remedy": ""}]},
        "notes": [],
        "spool": {"running": True, "warnings": [], "heldBytes": 50_000, "maxBytes": 650_000},
        "sources": [{"name": "plant", "state": "Running", "reason": "", "findings": [], "tables": []}],
        "targets": [{"name": "out", "reason": "Down", "remedy": "", "lagSeconds": 50, "setAsideValues": 0}],
    }
    assert [alert[:2] for alert in alerts_of(report, trends)] == [
        ("fault", "Down"),
        ("warning", "The certificate expires"),
        ("warning", "It is 8% full, and at this rate its room will last 10 min"),
        ("warning", "No new row for 100 s. One usually comes within 2 s."),
    ]


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(
        inventory, "requires", lambda _: ["absent-library>=1; extra == 'mqtt'", "pytest; extra == 'http'"]
    )
    connectors = {connector["type"]: connector for connector in inventory.inventory()["connectors"]}
    assert (connectors["mqtt"]["reason"], connectors["http"]["reason"]) == ("It needs absent-library", "")
    assert "pip install '.[mqtt]'" in connectors["mqtt"]["remedy"]


def test_the_bundle_holds_no_secret_wherever_it_stands(tmp_path, monkeypatch):
    api = {
        "baseUrl": "https://api.invalid/hook/hush01aaaaaaaaaaaaaaaaaaaa",
        "auth": {"type": "bearer", "token": "${{ PLAIN }}"},
        "defaultHeaders": {"X-Site": "hush02", "X-Other": "Key ${{ INNOCENT }}", "Cookie": "id=hush03"},
        "variables": {"k": "hush04"},
        "endpoints": [{"bindingPath": "a", "path": "readings?code=hush05&sig=${{ IN_FILE }}", "recordsPath": "$.a"}],
    }
    stopped = {
        "driver": "Server=db;Uid=reader;PWD={hush06;}}x};Database=scada",
        "other": {"Pwd": 707070707, "extra": "Password = hush08 and more;Encrypt=yes"},
        "address": "sftp://reader:hush09%40@files.invalid/in",
        "proxy": "https://hush10@proxy.invalid",
        "endpoints": [{"body": '{"pin": "hush11"}', "queryParameters": {"k": "hush12"}}],
        "clientSecret": ["hush13"],
    }
    properties = {"sasl.oauthbearer.client.secret": "hush14", "client.id": "hush15"}
    document = {
        "siteName": "north",
        "web": {"token": "hush16"},
        "targets": {"cloud": {"type": "kafka", "brokers": "127.0.0.1:1", "topic": "values"}},
        "sources": {
            "api": {"type": "http", "config": "api.json"},
            "stopped": {"type": "sql", "enabled": False, "config": "stopped.json"},
        },
    }
    for name, content in {"agent": document, "api": api, "stopped": stopped}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    (tmp_path / "kept").write_text("hush17")
    variables = {"PLAIN": "hush18", "INNOCENT": "hush19", "IN_FILE_FILE": str(tmp_path / "kept")}
    configuration = load(tmp_path / "agent.json", variables)
    document["targets"]["cloud"]["properties"] = properties  # an edit that is not in force
    (tmp_path / "agent.json").write_text(json.dumps(document))
    quoted = "It refused hush02, hush04, hush05, hush10, hush12, hush14, hush16, hush17, hush18 and hush19"
    monkeypatch.setattr(instance, "TAIL", log_tail.LogTail())
    instance.TAIL.handle(record(f"{quoted} at postgres://u:hush20@db/x with Pwd=hush21"))

    with zipfile.ZipFile(io.BytesIO(instance.make_bundle(configuration, {"reason": quoted}, {}))) as archive:
        everything = "".join(archive.read(name).decode() for name in archive.namelist())
    assert not re.findall(r"hush\d+|707070707", everything)
    for kept in ("${{ PLAIN }}", "sig=${{ IN_FILE }}", "Uid=reader;PWD=***;Database=scada", "client.id", "It refused"):
        assert kept in everything
