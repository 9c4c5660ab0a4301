"""The latest lines of the log, in memory: the whole agent's, and each process's, so that a noisy one hides no other."""

import logging
import threading
from collections import deque
from typing import NamedTuple

from headrace_launcher.terminal import output
from headrace_launcher.terminal.output import cut

PROCESS = "process_name"
"""The member of a record's `extra` that names the source, or gRPC_kafka, that it is about."""
MAX_LINES = 500
MAX_LINES_EACH = 50
MAX_PROCESSES = 200
MAX_MESSAGE = 2000


class LogLine(NamedTuple):
    number: int
    created: float
    level: int
    message: str


class LogTail(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._guard = threading.Lock()
        self._count = 0
        self._all = deque[LogLine](maxlen=MAX_LINES)
        self._each: dict[str, deque[LogLine]] = {}
        """The longest silent first."""

    def emit(self, record: logging.LogRecord) -> None:
        message = cut(output.safe(self.format(record)), MAX_MESSAGE)
        with self._guard:
            self._count += 1
            self._all.append(line := LogLine(self._count, record.created, record.levelno, message))
            if name := getattr(record, PROCESS, ""):
                self._each[name] = self._each.pop(name, deque(maxlen=MAX_LINES_EACH))
                self._each[name].append(line)
                if len(self._each) > MAX_PROCESSES:
                    del self._each[next(iter(self._each))]

    def lines(self, name: str | None = None) -> list[LogLine]:
        """Oldest first."""
        with self._guard:
            return list(self._all if name is None else self._each.get(name, ()))


TAIL = LogTail()
