"""`headrace init` on CSV files and folders."""

import json

import pytest
from typer.testing import CliRunner

from headrace_launcher.cli.app import app
from headrace_odbc.init.prompts import Dialogue


@pytest.fixture
def init(agent, monkeypatch):
    monkeypatch.delenv("HEADRACE_CONFIG", raising=False)
    monkeypatch.chdir(agent.folder)
    (agent.folder / "exports").mkdir()
    for name, value in ("T1", "1,500"), ("T2", "2,500"):
        (agent.folder / f"exports/{name}.csv").write_text(f"Zeit;kw\n01/02/2024 10:00;{value}\n")

    def init(*flags, typed=None):
        result = CliRunner().invoke(app, ["init", *flags], input=typed, catch_exceptions=False)
        file = agent.folder / "plant.json"
        return result.exit_code, " ".join(result.output.split()), file.exists() and json.loads(file.read_text())

    return init


def test_each_doubt_names_its_flag_and_the_result_runs(init, agent):
    flags = ["--file", "exports"]
    for named, answer in [
        ("--timestamp-format", ["--date-order", "day-first"]),
        ("--option decimalMark=", ["--option", "decimalMark=,"]),
        ("--option name=", ["--option", "name={match}"]),
        ("--zone", ["--zone", "Europe/Oslo"]),
    ]:
        status, output, source = init(*flags)
        assert (status, source) == (2, False)
        assert f"Answer with {named}" in output
        flags += answer
    status, output, _ = init(*flags)
    assert status == 0
    assert "T2/kw: the newest row is of 1 February 2024 10:00." in output
    assert agent.run("run", "--once").returncode == 0
    lines = map(json.loads, (agent.folder / "values.jsonl").read_text().splitlines())
    sent = {(each["path"], each["tsSource"], each["value"]) for each in lines if each["path"].endswith("kw")}
    assert sent == {("plant/T1/kw", 1706778000_000000, 1.5), ("plant/T2/kw", 1706778000_000000, 2.5)}


def test_a_terminal_is_asked_for_each_setting(init, monkeypatch):
    monkeypatch.setattr("headrace_odbc.init.command.Dialogue", lambda console, interactive: Dialogue(console, True))
    status, output, source = init("--file", "exports/T1.csv", typed="%m/%d/%Y %H:%M\nx\n,\nUTC\n\n\n\n")
    assert status == 0, output
    assert source == {
        "url": "exports/T1.csv",
        "timestampFormat": "%m/%d/%Y %H:%M",
        "decimalMark": ",",
        "timeZone": "UTC",
    }


def test_times_with_offsets_need_no_zone_and_no_rows_write_nothing(init, agent):
    assert init("--file", "exports/*.xlsx")[::2] == (1, False)
    assert "does not exist" in init("--file", "lost.csv")[1]
    (agent.folder / "utc.csv").write_text("time,kw\n2024-05-14T10:00Z,1\n")
    assert init("--file", "utc.csv")[::2] == (0, {"url": "utc.csv"})
