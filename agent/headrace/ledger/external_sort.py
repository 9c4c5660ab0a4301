"""Sorts a read of any size by local time, newest first, in little memory."""

import pickle
import shutil
import tempfile
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from headrace.connector.rows import BEGINNING, LOCAL_TIME, Rows
from headrace.errors import Fault

RUN_CELLS = 200_000
BLOCK_CELLS = 1000
_SPARED_BYTES = 32 * 2**20
"""Left for the spool and the ledger."""


class ExternalSort:
    """Writes sorted runs to a scratch file in small blocks, and gives the blocks back by their newest local time."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._pieces: list[Rows] = []
        self._cells = 0
        self._newest = array("q")
        self._places = array("q")

    def close(self) -> None:
        if self._file:
            self._file.close()

    def add(self, rows: Rows) -> None:
        self._pieces.append(rows)
        self._cells += rows.cells
        if self._cells >= RUN_CELLS:
            self._write_run()

    def _write_run(self) -> None:
        folder = self._folder or tempfile.gettempdir()
        if shutil.disk_usage(folder).free < _SPARED_BYTES:
            raise Fault(
                f"There is no room in {folder} to sort this table by time",
                "Free some space, or index the timestamp so that it needs no sorting.",
            )
        self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        run = Rows.join(self._pieces).by_time()
        self._pieces, self._cells = [], 0
        step = max(8, BLOCK_CELLS // len(run.columns))
        for start in range(0, run.count, step):
            block = run.between(start, start + step)
            self._newest.append(block[LOCAL_TIME][-1])
            self._places.append(self._file.tell())
            self._file.write(pickle.dumps(block.columns))

    def blocks(self) -> Iterator[tuple[Rows, int]]:
        """Each block, with a local time that no later block exceeds."""
        if self._pieces and not self._file:
            yield Rows.join(self._pieces), BEGINNING
        if not self._file:
            return
        if self._pieces:
            self._write_run()
        order = sorted(range(len(self._newest)), key=self._newest.__getitem__)
        while order:
            self._file.seek(self._places[order.pop()])
            yield Rows(pickle.load(self._file)), self._newest[order[-1]] if order else BEGINNING
