"""Reads what can still be read from a damaged spool, without changing it.

What `headrace spool` does to a spool. Each works in short steps, between which delivery goes on.
"""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from headrace.base.sqlite import connect_as, transaction
from headrace.errors import Fault
from headrace.grpc_kafka.spool.file import CONTENT, FORMAT, PARCEL, checked
from headrace.grpc_kafka.spool.queue import Spool
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL, LANE_LIVE, Holding, PublishRequest

_ROWS_PER_STEP = 5000
_RELEASED_PER_STEP = 2 * 2**20
WANTED_BY = {
    "batches": "EXISTS (SELECT 1 FROM pending WHERE batch = id AND target = :target)",
    "set_aside": "target = :target",
}
"""For each table that holds values: the condition that a target lacks a row."""
_SUMS = "count(*), sum(value_count), min(spooled_at)"
_HOLDINGS = {
    "batches": f"""SELECT target, source, pending.lane, {_SUMS} FROM batches CROSS JOIN pending ON batch = id
        WHERE id BETWEEN ? AND ? GROUP BY 1, 2, 3""",
    "set_aside": f"SELECT target, source, 0, {_SUMS} FROM set_aside WHERE id BETWEEN ? AND ? GROUP BY 1, 2",
}


def holdings(spool: Spool) -> list[Holding]:
    found: dict[tuple[str, str, int], Holding] = {}
    for table, query in _HOLDINGS.items():
        after, end = 0, _last_id(spool, table)
        while after < end:
            with spool.file.access() as db:
                (first,) = db.execute(f"SELECT coalesce(min(id), ?) FROM {table} WHERE id > ?", (end, after)).fetchone()
                after = first + _ROWS_PER_STEP
                rows = db.execute(query, (first, after)).fetchall()
            for target, source, lane, batches, values, stamp in rows:
                holding = found.setdefault((target, source, lane), Holding(target=target, source=source, lane=lane))
                holding.batches += batches
                holding.values += values
                holding.age_seconds = max(holding.age_seconds, round(spool.clock.age(stamp) / 1e6, 3))
    return [found[key] for key in sorted(found)]


def undelivered(spool: Spool, target: str) -> Iterator[bytes]:
    """The batches that are there at the start and still wait when their turn comes. No target means any."""
    for table, wanted in WANTED_BY.items():
        query = f"SELECT {PARCEL} FROM {table} WHERE id > :after AND id <= :end AND {wanted if target else 1}"
        bounds = {"after": 0, "end": _last_id(spool, table), "target": target}
        while True:
            with spool.file.access() as db:
                if not (row := db.execute(f"{query} ORDER BY id LIMIT 1", bounds).fetchone()):
                    break
                parcel = checked(row)
            bounds["after"] = parcel.id
            yield parcel.payload


def release(spool: Spool, target: str, only_set_aside: bool) -> int:
    """Discards what waits for the target now, and returns the number of values."""
    released, end = 0, _last_id(spool, "batches")
    for lane in () if only_set_aside else (LANE_LIVE, LANE_BACKFILL):
        while parcels := [p for p in spool.waiting(target, lane, 0, _RELEASED_PER_STEP)[0] if p.id <= end]:
            spool.acknowledge(target, parcels)
            released += sum(parcel.value_count for parcel in parcels)

    def discard(db: sqlite3.Connection) -> None:
        nonlocal released
        counts = db.execute("DELETE FROM set_aside WHERE target = ? RETURNING value_count", (target,)).fetchall()
        released += sum(count for (count,) in counts)

    spool.file.free_up(discard)
    if spool.has_unsaved(target):
        raise spool.file.full()
    return released


def retry(spool: Spool, target: str) -> int:
    with spool.file.access() as db:
        ids = db.execute("SELECT id, value_count FROM set_aside WHERE target = ? ORDER BY id", (target,)).fetchall()
    query = f"DELETE FROM set_aside WHERE id = ? AND target = ? RETURNING {PARCEL}"
    for id_, _ in ids:
        with spool.file.access() as db, transaction(db):
            for _, source, table, count, payload in map(checked, db.execute(query, (id_, target)).fetchall()):
                again = PublishRequest(source=source, table=table, value_count=count, batch=payload)
                again.lane, again.targets[:] = LANE_BACKFILL, [target]
                spool.store(db, again)
    return sum(count for _, count in ids)


def _last_id(spool: Spool, table: str) -> int:
    with spool.file.access() as db:
        return int(db.execute(f"SELECT coalesce(max(id), 0) FROM {table}").fetchone()[0])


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
                        parcel = checked(db.execute(f"SELECT {PARCEL} FROM {table} WHERE id = ?", (id_,)).fetchone())
                    except sqlite3.DatabaseError:
                        self.met_damage = True
                    else:
                        if not target or _is_wanted(db, table, id_, target):
                            yield parcel.payload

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
