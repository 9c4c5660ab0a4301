"""Carries each target's counters over to the gRPC_kafka that an edit of the targets starts."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from headrace.base.atomic_file import write_private

FILE_NAME = "delivered.json"


class Progress(NamedTuple):
    delivered_values: int
    last_delivery: int


NONE_YET = Progress(0, 0)


class ProgressFile:
    """It counts for one run of the launcher, which `key` stands for. Trouble with it costs only the counters."""

    def __init__(self, data_dir: Path, key: str) -> None:
        self._file = data_dir / FILE_NAME
        self._run = hashlib.sha256(key.encode()).hexdigest()

    def take(self) -> dict[str, Progress]:
        """By target. It is given once, so that the counters do not step back to it after a crash."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            text = self._file.read_bytes()
            self._file.unlink()
            return {name: Progress(*counters) for name, counters in json.loads(text)[self._run].items()}
        return {}

    def leave(self, progress: Mapping[str, Progress]) -> None:
        with suppress(OSError):
            write_private(self._file, json.dumps({self._run: progress}))
