"""The agent's log: one record a line, secrets hidden, to standard error or to rotating files.

Writing never raises. Records that cannot be written are counted, and the count is logged once the log works again.
"""

import json
import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from headrace.errors import ConfigError
from headrace_launcher.runtime import data_folder
from headrace_launcher.terminal import output
from headrace_launcher.terminal.log_tail import TAIL, cut

if TYPE_CHECKING:
    from headrace.site_config.load import Configuration

MAX_MESSAGE = 16_000
_SYSLOG_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4}

Form = Callable[[float, int, str], str]
log = logging.getLogger(__name__)


def plain(created: float, level: int, message: str) -> str:
    moment = datetime.fromtimestamp(created, UTC)
    return f"{moment:%Y-%m-%dT%H:%M:%SZ} {logging.getLevelName(level):7} {cut(output.one_line(message), MAX_MESSAGE)}"


def as_json(created: float, level: int, message: str) -> str:
    moment = datetime.fromtimestamp(created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    name = logging.getLevelName(level).lower()
    return json.dumps({"time": moment, "level": name, "message": cut(output.safe(message), MAX_MESSAGE)})


class StandardError(logging.Handler):
    def __init__(self, form: Form = plain) -> None:
        super().__init__()
        self._form = form
        self._to_journal = _is_journal()

    def emit(self, record: logging.LogRecord) -> None:
        priority = f"<{_SYSLOG_PRIORITIES.get(record.levelno, 6)}>" if self._to_journal else ""
        _to_stderr(priority + self._form(record.created, record.levelno, self.format(record)))


def _is_journal() -> bool:
    """The variable is inherited by programs whose standard error has been redirected, so it names the stream."""
    named = os.environ.get("JOURNAL_STREAM")
    return bool(named) and named == f"{os.fstat(2).st_dev}:{os.fstat(2).st_ino}"


def _to_stderr(line: str) -> None:
    # sys.stderr is looked up each time, since a progress bar stands in for it.
    with suppress(OSError):  # a full disk or a closed pipe, of which there is nowhere left to tell
        print(line, file=sys.stderr, flush=True)


class RotatingFile(logging.Handler):
    """The file is open only during a write, so it can be moved or deleted, on Windows too.

    The standard library's handler shifts the older files before it learns that the newest cannot be renamed, so a
    viewer that holds the log open on Windows would wipe them one record at a time.
    """

    def __init__(self, file: Path, max_bytes: int, count: int, form: Form = plain) -> None:
        super().__init__()
        self._file = file
        self._max_bytes = max_bytes
        self._count = count
        self._form = form
        self._lost = 0
        self._has_complained = False

    def emit(self, record: logging.LogRecord) -> None:
        lines = [self._form(record.created, record.levelno, self.format(record))]
        if self._lost:
            notice = f"The log could not be written. Records lost: {self._lost:,}"
            lines.insert(0, self._form(record.created, logging.WARNING, notice))
        try:
            self._append("".join(f"{line}\n" for line in lines).encode(errors="backslashreplace"))
        except OSError as error:
            self._lost += 1
            if not self._has_complained:
                complaint = f"The log {self._file} cannot be written: {error.strerror}. The agent goes on without it."
                _to_stderr(self._form(record.created, logging.ERROR, complaint))
            self._has_complained = True
        else:
            self._lost = 0

    def _append(self, text: bytes) -> None:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        size = self._file.stat().st_size if self._file.is_file() else 0
        if size and size + len(text) > self._max_bytes:
            try:
                self._rotate()
            except OSError:
                if size + len(text) > 2 * self._max_bytes:
                    raise
        with open(self._file, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o640)) as stream:
            written = stream.write(text)
            if written < len(text):
                stream.truncate(stream.tell() - written)
                raise OSError(0, "No space is left")

    def _rotate(self) -> None:
        names = [self._file.with_name(f"{self._file.name}.{number}") for number in range(self._count + 1)]
        self._file.replace(names[0])
        for number in reversed(range(self._count)):
            with suppress(FileNotFoundError):
                names[number].replace(names[number + 1])


def log_file(configuration: "Configuration") -> Path | None:
    """Refuses a file that has another use, which the log would corrupt and then rotate away."""
    from headrace.targets.settings import FileTarget

    file = configuration.agent.log.file
    if file is None:
        return None
    taken = [
        configuration.file,
        *(configuration.agent.data_dir / name for name in ("current.db", data_folder.FILE_NAME)),
    ]
    taken += [configuration.agent.data_dir / name for name in ("spool.db", "web-token", "agent.lock", "running.json")]
    taken += [target.path for target in configuration.targets.values() if isinstance(target, FileTarget)]
    taken += [path for source in configuration.sources.values() for path in (source.config_file, source.records_file)]
    is_folder = os.path.isdir(file) or file == configuration.agent.data_dir  # noqa: PTH112 (it never raises)
    if is_folder or str(file.resolve()).casefold() in {str(path.resolve()).casefold() for path in taken}:
        raise ConfigError(
            f"{configuration.file}: log.file: {file} is {'a folder' if is_folder else 'already in use by the agent'}",
            'Give the log a file of its own, such as "data/headrace.log".',
        )
    return file


def start(configuration: "Configuration", default_file: Path | None = None) -> None:
    settings = configuration.agent.log
    form = as_json if settings.format == "json" else plain
    file = log_file(configuration) or default_file
    handler = RotatingFile(file, settings.max_size, settings.count, form) if file else StandardError(form)
    if file:
        output.hint(f"The log is in {file}")
    logging.basicConfig(level=settings.level.upper(), format="%(message)s", handlers=[handler, TAIL], force=True)
    threading.excepthook = lambda crash: log.error("A thread failed", exc_info=crash.exc_value)
