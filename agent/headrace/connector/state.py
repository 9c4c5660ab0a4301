"""A connector's own SQLite file, for what must outlast a connection. Its errors are never taken for the ledger's."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from headrace.base.sqlite import Format, is_damage, is_full, open_store
from headrace.errors import Fault, Unreachable


@dataclass(frozen=True)
class StateFormat(Format):
    file: str
    """Its name in the source's state folder."""
    cost_of_loss: str = ""
    """What follows if the user deletes a damaged file. With none it is only a cache, and is deleted unasked."""
    after_restore: str = ""
    """SQL that forgets what may have changed since a backup. It runs when the file is first opened after a restore,
    where a cache is deleted instead."""


def restored_mark(file: Path) -> Path:
    """It lies beside a file that comes from a backup."""
    return file.with_name(f"{file.name}.restored")


class State:
    """From `Context.state`. Use the database inside `with state.opened() as db:`, from one thread at a time."""

    def __init__(self, format: StateFormat, folder: Path, is_dry_run: bool) -> None:
        self.path = folder / format.file
        """Of the file that is kept. A dry run leaves it alone, and gets an empty database that is thrown away."""
        self._format, self._is_dry_run = format, is_dry_run
        self._file = self.path
        self._held = ExitStack()
        self._db: sqlite3.Connection | None = None

    @contextmanager
    def opened(self) -> Iterator[sqlite3.Connection]:
        with self.faults():
            try:
                self._db = self._db or self._open()
            except OSError as error:
                raise self._fault(error) from None
            yield self._db

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Turns an error of SQLite's into a fault that names this file."""
        try:
            yield
        except sqlite3.Error as error:
            raise self._fault(error) from None

    def close(self) -> None:
        self._db = None
        self._held.close()

    def _open(self) -> sqlite3.Connection:
        if self._is_dry_run:
            self._file = Path(self._held.enter_context(TemporaryDirectory(prefix="headrace-")), self._format.file)
        mark = restored_mark(self._file)
        if (is_restored := mark.exists()) and not self._format.cost_of_loss:
            self._delete()
        db = self._held.enter_context(closing(open_store(self._file, self._format)))
        if is_restored:
            db.executescript(self._format.after_restore)
            mark.unlink()
        return db

    def _delete(self) -> None:
        for ending in ("-wal", "-shm", ""):
            Path(f"{self._file}{ending}").unlink(missing_ok=True)

    def _fault(self, error: Exception) -> Fault:
        """`Unreachable` gets a new connector soon, which holds nothing in memory that has been rolled back."""
        reason = f"The {self._format.name} {self._file} cannot be used: {getattr(error, 'strerror', error)}"
        if is_full(error):
            return Unreachable(reason, "Free some space on that disk. Reading goes on by itself.")
        if not is_damage(error):
            kind = Fault if self._format.cost_of_loss else Unreachable
            return kind(reason, "Check that disk's free space and the folder's permissions.")
        if self._format.cost_of_loss:
            return Fault(reason, f"Delete the file. {self._format.cost_of_loss}")
        self.close()
        self._delete()
        return Unreachable(reason, "It is made again.")
