"""What is asked of a place that keeps files, and the local one."""

import os
import stat
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from headrace.connector.contract import Note
from headrace.connector.csv.reader import PIECE
from headrace.errors import Fault

REMOTE_ALLOWANCE = 8000


class Entry(NamedTuple):
    name: str
    is_folder: bool
    size: int
    version: str
    """Changes when the file is written, as far as the store can tell."""
    modified: float | None
    """In seconds since 1970. None where a listing gives only the minute, in an unknown zone."""


class Missing(Fault):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path} does not exist, or this account may not see it", "Check url.")


def refused(path: str, cause: object) -> Fault:
    return Fault(f"{path} cannot be read: {cause}", "Check its permissions, and that no program has locked it.")


class Store(Protocol):
    """Paths have forward slashes. A lost link is `Unreachable`, and any other `Fault` is that of one path."""

    allowance: int
    """Bytes a second that may go into comparing a growing file with what was read of it."""

    def listing(self, folder: str) -> Iterator[Entry]: ...

    def entry(self, path: str) -> Entry: ...

    def pieces(self, path: str, offset: int) -> Generator[bytes, None, None]: ...

    def notes(self) -> list[Note]: ...

    def close(self) -> None: ...


@contextmanager
def _as_fault(path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise Missing(path) from None
    except OSError as error:
        raise refused(path, error.strerror) from None


def _entry(name: str, found: os.stat_result) -> Entry:
    # A pipe or device has the size 0, so it is never opened.
    version = f"{found.st_mtime_ns} {found.st_ctime_ns} {found.st_ino}"
    return Entry(name, stat.S_ISDIR(found.st_mode), found.st_size, version, found.st_mtime)


class LocalStore:
    allowance = 500_000

    def listing(self, folder: str) -> Iterator[Entry]:
        with _as_fault(folder), os.scandir(folder) as found:
            for each in found:
                with suppress(FileNotFoundError):  # just removed, or a link to nothing
                    # On Windows a listing keeps the old size of a file that its writer holds open.
                    yield _entry(each.name, os.stat(each.path))  # noqa: PTH116

    def entry(self, path: str) -> Entry:
        with _as_fault(path):
            return _entry(Path(path).name, Path(path).stat())

    def pieces(self, path: str, offset: int) -> Generator[bytes, None, None]:
        with _as_fault(path), Path(path).open("rb") as file:
            file.seek(offset)
            while piece := file.read(PIECE):
                yield piece

    def notes(self) -> list[Note]:
        return []

    def close(self) -> None:
        pass
