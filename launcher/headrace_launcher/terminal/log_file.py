"""The log in rotating files.

Writing never raises. Records that cannot be written are counted, and the count is logged once the log works again.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path

from headrace_launcher.terminal.output import LineFormat, plain_line, to_stderr


class RotatingFile(logging.Handler):
    """The file is open only during a write, so it can be moved or deleted, on Windows too.

    The standard library's handler shifts the older files before it learns that the newest cannot be renamed, so a
    viewer that holds the log open on Windows would wipe them one record at a time.
    """

    def __init__(self, file: Path, max_bytes: int, count: int, form: LineFormat = plain_line) -> None:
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
                to_stderr(self._form(record.created, logging.ERROR, complaint))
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
