"""Copies the spool for a backup, in short steps between which publishing and delivery go on."""

import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from headrace.base.text import size
from headrace.errors import Fault
from headrace.grpc_kafka.spool.file import SpoolFile

_PREFIX = "spool.snapshot-"
_PART_BYTES = 2**20
_STOPPED = "A backup of a stopped agent needs no room there."


def snapshot(file: SpoolFile, is_wanted: Callable[[], bool]) -> Iterator[bytes]:
    """The file's content, in parts."""
    folder, needed = file.path.parent, file.size()
    if not file.disk.has_room(needed, for_backfill=False):
        raise Fault(f"{folder} has no room for a copy of the spool, {size(needed)}", f"Free some. {_STOPPED}")
    try:
        with TemporaryDirectory(prefix=_PREFIX, dir=folder) as scratch:
            copy = Path(scratch, file.path.name)
            with closing(sqlite3.connect(copy, check_same_thread=False)) as db:
                db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
                file.copy_to(db, is_wanted)
            with copy.open("rb") as stream:
                while part := stream.read(_PART_BYTES):
                    yield part
    except (OSError, sqlite3.Error) as error:
        raise Fault(f"The spool cannot be copied in {folder}: {error}", f"Check that disk. {_STOPPED}") from None


def remove_leftovers(folder: Path) -> None:
    """Those of a process that was killed."""
    for left in folder.glob(f"{_PREFIX}*"):
        shutil.rmtree(left, ignore_errors=True)
