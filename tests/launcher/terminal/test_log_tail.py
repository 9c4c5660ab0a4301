"""The latest lines of the log."""

import logging

from headrace_launcher.terminal import log_tail


def record(message, name=""):
    return logging.makeLogRecord({"msg": message, "levelno": logging.WARNING, log_tail.PROCESS: name})


def test_a_noisy_source_pushes_out_no_others_lines():
    tail = log_tail.LogTail()
    tail.handle(record("only this", "quiet"))
    for _ in range(log_tail.MAX_LINES):
        tail.handle(record("x" * 5000, "noisy"))
    assert [line.message for line in tail.lines("quiet")] == ["only this"]
    assert (len(tail.lines()), len(tail.lines("noisy"))) == (log_tail.MAX_LINES, log_tail.MAX_LINES_EACH)
    assert len(tail.lines()[0].message) < 2100
