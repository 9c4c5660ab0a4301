"""All that is shown passes through here, which hides secrets and keeps a source's text from acting as escapes.

Commands that other packages add get this module as `context.obj`.
"""

import io
import json
import logging
import os
import re
import shutil
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from textwrap import TextWrapper
from typing import Any, TextIO

import typer

from headrace.base.secrets import redact
from headrace.errors import Fault

# Control characters but the line feed, and the marks that reorder or break a line.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_JSON_STRING = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?')
_SEVERITY_COLOURS = {"fault": "red", "warning": "yellow"}
_MAX_MESSAGE = 16_000
_SYSLOG_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4}
_secrets: set[str] = set()
_names: set[str] = set()

LineFormat = Callable[[float, int, str], str]
"""Makes a line of the log from a record's time, level and message."""


def prepare() -> None:
    if None in (sys.stdout, sys.stderr):  # as in a Windows service
        nowhere = open(os.devnull, "w", encoding="utf-8", errors="backslashreplace")  # noqa: PTH123, SIM115
        sys.stdout, sys.stderr = sys.stdout or nowhere, sys.stderr or nowhere
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.excepthook = lambda _kind, error, _trace: _show_crash(error)
    threading.excepthook = lambda crash: _show_crash(crash.exc_value)


def _show_crash(error: BaseException | None) -> None:
    print(safe("".join(traceback.format_exception(error))), file=sys.stderr, end="")


def hide(secrets: Iterable[str]) -> None:
    _secrets.update(secrets)


def spare(names: Iterable[str]) -> None:
    """These stay readable, even if a secret is spelled like one of them."""
    _names.update(names)


def _redacted(text: str) -> str:
    return redact(text, _secrets, _names)


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], _redacted(text))


def one_line(text: str) -> str:
    return safe(text).replace("\n", "\\n")


def safe_json(text: str) -> str:
    """Hides secrets in string values alone, so that it stays JSON and its numbers keep every digit."""
    return _JSON_STRING.sub(lambda found: found[0] if found[2] else json.dumps(_redacted(json.loads(found[1]))), text)


def _fitted(text: str, stream: TextIO) -> str:
    """A terminal would break a long line mid-word. Anywhere else a line stays whole."""
    if not stream.isatty():
        return text
    wrapper = TextWrapper(shutil.get_terminal_size().columns, break_long_words=False, break_on_hyphens=False)
    lines = []
    for line in text.split("\n"):
        wrapper.subsequent_indent = " " * (len(line) - len(line.lstrip()) + 2)
        lines.append(wrapper.fill(line))
    return "\n".join(lines)


def show(text: str = "", indent: int = 0, colour: str | None = None, bold: bool = False) -> None:
    margin = " " * indent
    shown = _fitted(margin + safe(text).replace("\n", f"\n{margin}  "), sys.stdout)
    styled = (colour or bold) and not os.environ.get("NO_COLOR")
    typer.echo(typer.style(shown, fg=colour, bold=bold) if styled else shown, file=sys.stdout)


def show_json(document: Any) -> None:
    print(safe_json(json.dumps(document, indent=2)), flush=True)


def show_error(fault: Fault) -> None:
    print(_fitted(f"Error: {safe(str(fault))}", sys.stderr), file=sys.stderr)


def hint(text: str) -> None:
    """For a person at a terminal, who would otherwise face a silent wait."""
    if sys.stderr.isatty():
        print(safe(text), file=sys.stderr)


def show_finding(severity: str, reason: str, remedy: str = "", indent: int = 2) -> None:
    label = "" if severity == "note" else f"{severity.capitalize()}: "
    show(f"{label}{reason}\n{remedy}".rstrip(), indent, _SEVERITY_COLOURS.get(severity))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str | int]], indent: int = 2) -> None:
    """Aligns columns, numbers to the right. Nothing is cut."""
    from rich.cells import cell_len

    rows = list(rows)
    if not rows:
        return
    cells = [headings, *([f"{cell:,}" if isinstance(cell, int) else one_line(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        padded = []
        for cell, width, first in zip(line, widths, rows[0], strict=True):
            gap = " " * (width - cell_len(cell))
            padded.append(gap + cell if isinstance(first, int) else cell + gap)
        show("  ".join(padded).rstrip(), indent, bold=line is headings)


def cut(text: str, limit: int) -> str:
    """After redaction, since half a secret would not be recognised. A traceback's cause is at its end."""
    half = limit // 2
    return text if len(text) <= limit else f"{text[:half]} [...] {text[-half:]}"


def plain_line(created: float, level: int, message: str) -> str:
    moment = datetime.fromtimestamp(created, UTC)
    return f"{moment:%Y-%m-%dT%H:%M:%SZ} {logging.getLevelName(level):7} {cut(one_line(message), _MAX_MESSAGE)}"


def json_line(created: float, level: int, message: str) -> str:
    moment = datetime.fromtimestamp(created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    name = logging.getLevelName(level).lower()
    return json.dumps({"time": moment, "level": name, "message": cut(safe(message), _MAX_MESSAGE)})


class StandardError(logging.Handler):
    def __init__(self, form: LineFormat = plain_line) -> None:
        super().__init__()
        self._form = form
        self._to_journal = _is_journal()

    def emit(self, record: logging.LogRecord) -> None:
        priority = f"<{_SYSLOG_PRIORITIES.get(record.levelno, 6)}>" if self._to_journal else ""
        to_stderr(priority + self._form(record.created, record.levelno, self.format(record)))


def _is_journal() -> bool:
    """The variable is inherited by programs whose standard error has been redirected, so it names the stream."""
    named = os.environ.get("JOURNAL_STREAM")
    return bool(named) and named == f"{os.fstat(2).st_dev}:{os.fstat(2).st_ino}"


def to_stderr(line: str) -> None:
    # sys.stderr is looked up each time, since a progress bar stands in for it.
    with suppress(OSError):  # a full disk or a closed pipe, of which there is nowhere left to tell
        print(line, file=sys.stderr, flush=True)


def start_log(level: int) -> None:
    """To standard error. A running agent then replaces it with the log that its configuration asks for."""
    logging.basicConfig(level=level, format="%(message)s", handlers=[StandardError()], force=True)
