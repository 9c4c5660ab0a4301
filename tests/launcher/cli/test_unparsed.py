"""`headrace unparsed`."""

import json
from contextlib import closing

from typer.testing import CliRunner

from headrace.base.sqlite import open_store
from headrace.sources.mqtt.state import FORMAT, MqttState, Unparsed
from headrace_launcher.cli.app import app


def test_it_prints_each_kept_message_and_needs_no_password(tmp_path):
    sources = {"line": {"type": "mqtt", "config": {"password": "${{ UNSET }}"}}, "new": {"type": "mqtt"}}
    (tmp_path / "agent.json").write_text(json.dumps({"siteName": "s", "sources": sources}))
    with closing(open_store(tmp_path / "data/sources/line.state/mqtt.db", FORMAT)) as db:
        for payload in '{"ü": '.encode(), b"\xff\x00":
            MqttState(db).keep_unparsed(Unparsed(10**15, "hall/a", "why", payload, True))
        done = CliRunner().invoke(app, ["unparsed", "LINE", "--config", str(tmp_path)])
    about = {"received": "2001-09-09T01:46:40Z", "topic": "hall/a", "cause": "why", "truncated": False}
    expected = [about | {"payload": '{"ü": '}, about | {"payloadBase64": "/wA="}]
    assert (done.exit_code, list(map(json.loads, done.stdout.splitlines()))) == (0, expected)
    assert CliRunner().invoke(app, ["unparsed", "new", "--config", str(tmp_path)]).exit_code == 1
