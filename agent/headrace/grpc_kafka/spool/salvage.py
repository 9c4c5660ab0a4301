"""Reads what can still be read from a damaged spool, without changing it."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from headrace.base.sqlite import connect_as
from headrace.errors import Fault
from headrace.grpc_kafka.spool.admin import WANTED_BY
from headrace.grpc_kafka.spool.schema import BATCH_COLUMNS, CONTENT, FORMAT, checked

_PAGE_BYTES = 4096
_PAGE_COUNT = slice(28, 32)
_SINGLE_STEPS = 1000


class Salvage:
    def __init__(self, file: Path) -> None:
        self._file = file
        self.met_damage = False

    def batches(self, target: str) -> Iterator[bytes]:
        """Only those whose checksum holds. No target means any."""
        with ExitStack() as stack:
            try:
                db = stack.enter_context(closing(self._open(stack)))
            except OSError as error:
                raise Fault(f"{self._file} cannot be read: {error.strerror}", "Check the path.") from None
            for table in WANTED_BY:
                for id_ in self._ids(db, table):
                    try:
                        spooled = checked(
                            db.execute(f"SELECT {BATCH_COLUMNS} FROM {table} WHERE id = ?", (id_,)).fetchone()
                        )
                    except sqlite3.DatabaseError:
                        self.met_damage = True
                    else:
                        if not target or _is_wanted(db, table, id_, target):
                            yield spooled.payload

    def _open(self, stack: ExitStack) -> sqlite3.Connection:
        self._file.open("rb").close()
        with suppress(sqlite3.DatabaseError), closing(_read_only(self._file)) as db:
            marks = "SELECT * FROM pragma_application_id, pragma_user_version"
            application_id, version = db.execute(marks).fetchone()
            if application_id != FORMAT.application_id or version > FORMAT.version:
                raise Fault(
                    f"{self._file} is not a spool that this Headrace reads",
                    "Name a file such as spool.db.damaged-1, and use the Headrace that wrote it.",
                )
            db.execute("EXPLAIN SELECT * FROM batches, set_aside, pending").fetchall()
            return _read_only(self._file)
        self.met_damage = True
        return _read_only(_with_new_schema(self._file, Path(stack.enter_context(tempfile.TemporaryDirectory()))))

    def _ids(self, db: sqlite3.Connection, table: str) -> Iterator[int]:
        """Steps over a page that cannot be read: id by id at first, then in growing strides."""
        after = failures = 0
        while after < 2**62:
            try:
                (id_,) = db.execute(f"SELECT min(id) FROM {table} WHERE id > ?", (after,)).fetchone()
            except sqlite3.DatabaseError:
                self.met_damage = True
                failures += 1
                after += max(1, (failures - _SINGLE_STEPS) * after // 1000)
            else:
                if id_ is None:
                    return
                if id_ > after:
                    yield id_
                after, failures = max(id_, after + 1), 0


def _read_only(file: Path) -> sqlite3.Connection:
    how = "mode=ro" if Path(f"{file}-wal").exists() else "immutable=1"
    db = connect_as(file, how)
    db.execute("PRAGMA writable_schema = ON")  # makes SQLite accept a file that is cut short
    return db


def _with_new_schema(file: Path, folder: Path) -> Path:
    """A copy whose first page is that of an empty spool."""
    with closing(sqlite3.connect(":memory:")) as empty:
        empty.executescript(f"PRAGMA auto_vacuum = INCREMENTAL; {CONTENT}")
        page = bytearray(empty.serialize()[:_PAGE_BYTES])
    page[_PAGE_COUNT] = bytes(4)  # so that the size of the file counts
    copy = shutil.copyfile(file, folder / "spool.db")
    with copy.open("r+b") as stream:
        stream.write(page)
    return copy


def _is_wanted(db: sqlite3.Connection, table: str, id_: int, target: str) -> bool:
    try:
        query = f"SELECT 1 FROM {table} WHERE id = :id AND {WANTED_BY[table]}"
        return bool(db.execute(query, {"id": id_, "target": target}).fetchone())
    except sqlite3.DatabaseError:  # a repeat is better than a gap
        return True
