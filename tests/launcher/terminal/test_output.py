"""What is shown on a terminal."""

import json

from headrace_launcher.terminal import output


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
