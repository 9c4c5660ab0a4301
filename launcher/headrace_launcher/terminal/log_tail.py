"""The latest lines of the log, in memory: the whole agent's, and each process's, so that a noisy one hides no other."""

import logging
import threading
from collections import deque
from typing import NamedTuple

from headrace_launcher.terminal import output

PROCESS = "process_name"
"""The member of a record's `extra` that names the source, or gRPC_kafka, that it is about."""
MAX_LINES = 500
MAX_LINES_EACH = 50
MAX_PROCESSES = 200
MAX_MESSAGE = 2000


class Line(NamedTuple):
    number: int
    created: float
    level: int
    message: str


def cut(text: str, limit: int) -> str:
    """After redaction, since half a secret would not be recognised. A traceback's cause is at its end."""
    half = limit // 2
    return text if len(text) <= limit else f"{text[:half]} [...] {text[-half:]}"


class LogTail(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._guard = threading.Lock()
        self._count = 0
        self._all = deque[Line](maxlen=MAX_LINES)
        self._each: dict[str, deque[Line]] = {}
        """The longest silent first."""

    def emit(self, record: logging.LogRecord) -> None:
        message = cut(output.safe(self.format(record)), MAX_MESSAGE)
        with self._guard:
            self._count += 1
            self._all.append(line := Line(self._count, record.created, record.levelno, message))
            if name := getattr(record, PROCESS, ""):
                self._each[name] = self._each.pop(name, deque(maxlen=MAX_LINES_EACH))
                self._each[name].append(line)
                if len(self._each) > MAX_PROCESSES:
                    del self._each[next(iter(self._each))]

    def lines(self, name: str | None = None) -> list[Line]:
        """Oldest first."""
        with self._guard:
            return list(self._all if name is None else self._each.get(name, ()))


TAIL = LogTail()
