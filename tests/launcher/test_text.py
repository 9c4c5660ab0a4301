"""What is typed and what is shown."""

import json

import pytest

from headrace.base.text import instant
from headrace.errors import ConfigError
from headrace_launcher.cli.verify_resend import read_range
from headrace_launcher.terminal import output


@pytest.mark.parametrize(
    ("typed", "start", "end", "assumed_utc"),
    [
        ("2026-01-31", "2026-01-31T00:00:00Z", "2026-01-31T23:59:59.999999Z", True),
        ("20260131", "2026-01-31T00:00:00Z", "2026-01-31T23:59:59.999999Z", True),
        (" 2026-01-31  06:00 ", "2026-01-31T06:00:00Z", "2026-01-31T06:00:00Z", True),
        ("2026-01-31t06:00:00.5z", "2026-01-31T06:00:00.500000Z", "2026-01-31T06:00:00.500000Z", False),
        ("2026-01-31 06:00 UTC", "2026-01-31T06:00:00Z", "2026-01-31T06:00:00Z", False),
        ("2026-01-31T06:00-06:00", "2026-01-31T12:00:00Z", "2026-01-31T12:00:00Z", False),
    ],
)
def test_times_of_a_range(typed, start, end, assumed_utc):
    span = read_range(typed, typed)
    assert (instant(span.start), instant(span.end), span.assumed_utc) == (start, end, assumed_utc)


@pytest.mark.parametrize("end", ["", "yesterday", "2026-02-30", "2026-01-31+01:00", "2025-12-31"])
def test_an_unclear_or_reversed_range_is_refused(end):
    with pytest.raises(ConfigError, match="--to"):
        read_range("2026-01-01", end)


def test_shown_text_holds_no_escape_and_no_secret(capsys):
    output.hide(["pass\tword"])
    output.show("[bold]a\x1b]0;title\x07\x9b\r\u202e pass\tword")
    assert capsys.readouterr().out == "[bold]a\\x1b]0;title\\x07\\x9b\\r\\u202e ***\n"


def test_hiding_a_secret_leaves_json_whole():
    output.hide(["123456", 'say "hi"', "reason"])
    document = {"reason": 'Pwd=say "hi"', "count": 123456, "rows": ["123456", "\\"]}
    assert json.loads(output.safe_json(json.dumps(document))) == {
        "reason": "Pwd=***",
        "count": 123456,
        "rows": ["***", "\\"],
    }


def test_a_table_is_aligned_and_never_cut(capsys):
    output.show_table(["Table", "Rows"], [["風車", 1200], ["x" * 300, 5]], indent=0)
    assert capsys.readouterr().out.splitlines() == [
        "Table" + " " * 298 + "Rows",
        "風車" + " " * 298 + "1,200",
        "x" * 300 + " " * 6 + "5",
    ]


def test_only_a_terminal_gets_wrapped_lines_and_only_between_words(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    message = "cannot open /var/lib/wind-farm/plant.db for reading"
    output.show(message)
    assert capsys.readouterr().out == f"{message}\n"
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    output.show(message)
    assert capsys.readouterr().out == "cannot open\n  /var/lib/wind-farm/plant.db\n  for reading\n"
