"""Keeps the records of each key in order of revision, in whatever order batches are delivered.

A live correction overtakes the row that it corrects, a new row its predecessor's tombstone, and a crash or
`spool retry` brings old batches round again. Nothing is held back for that. The overtaken record is left out instead.

Invariants, which tests/agent/targets/test_row_order.py tries on generated deliveries:

1. A batch's keys and revision are synced to this file before any of its records is written.
2. A record is not written while the file has its key with a higher revision. The spool keeps that other batch until
   the target has it, so the key does get its last record.
3. A batch stays in the file while another that shares an instant with it can still be offered: from the backlog, from
   what is set aside, or from the outbox of its source.

So the revisions of a key's records never fall, and the last record is that of the highest.
"""

import logging
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, chain, repeat
from operator import sub
from typing import TypeVar

import orjson
from google.protobuf.message import DecodeError

from headrace.base.sqlite import Format, as_damage, is_damage, keep_damaged, open_store, transaction
from headrace.batches.rows import ROW_KINDS
from headrace.batches.split import slices
from headrace.connector.rows import extremes
from headrace.errors import Fault
from headrace.targets.contract import SpooledBatch, Worker
from headrace_proto.v1.batch_pb2 import KIND_RETRACT, KIND_TOMBSTONE, Batch

KEPT_BYTES = 2 * 2**20
"""So much of the newest is kept in any case, for a spool that comes from a backup made a moment earlier."""
_ENTRY_BYTES = 100
_ROWS_AT_ONCE = 5000
_SERIES_AT_ONCE = 2000
"""Written out, the keys of a narrow table's batch would take tens of megabytes."""
_SCHEMA = """
CREATE TABLE written (
    id INTEGER PRIMARY KEY, source TEXT, paths TEXT, revision INTEGER, first INTEGER, last INTEGER, keys BLOB);
CREATE INDEX written_by_revision ON written (paths, revision, first, last);
CREATE TABLE sources (source TEXT PRIMARY KEY, spooled_until INTEGER) WITHOUT ROWID;
CREATE TABLE field_types (place TEXT, field TEXT, type TEXT, PRIMARY KEY (place, field)) WITHOUT ROWID
"""
FORMAT = Format("row history", application_id=int.from_bytes(b"HRrh"), version=1, schema=_SCHEMA)
log = logging.getLogger(__name__)

Item = TypeVar("Item")
_Key = tuple[int, str, int, int]
"""Within a table: part, series, instant and seq."""


class RowHistory:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._path = worker.state_file("rows")
        self._db: sqlite3.Connection | None = None
        self._notes = 0
        self._bytes = self._bytes_after_pruning = 0
        self._types: dict[tuple[str, str], str] = {}

    def note(self, batches: Sequence[SpooledBatch]) -> None:
        entries: list[tuple[str, str, int, int, int, bytes]] = []
        spooled_until: dict[str, int] = {}
        for batch in (spooled.batch() for spooled in batches):
            entries += map(_entry, self._whole_rows(batch))
            spooled_until[batch.source] = max(spooled_until.get(batch.source, 0), batch.row_facts.spooled_until)
        if not entries:
            return
        with self._access() as db:
            with transaction(db):
                # Only once, however often a failing target is offered it.
                db.executemany(
                    """INSERT INTO written SELECT NULL, ?1, ?2, ?3, ?4, ?5, ?6 WHERE NOT EXISTS (
                    SELECT * FROM written WHERE (paths, revision, first, last, keys) = (?2, ?3, ?4, ?5, ?6))""",
                    entries,
                )
                db.executemany(
                    "REPLACE INTO sources VALUES (?, ?)", [pair for pair in spooled_until.items() if pair[1]]
                )
            self._notes += 1
            self._bytes += sum(len(entry[-1]) + _ENTRY_BYTES for entry in entries)
            if self._bytes > 2 * max(KEPT_BYTES, self._bytes_after_pruning):
                self._prune(db)

    def row_batches(self, batch: Batch) -> Iterator[Batch]:
        """What a batch means to a target that takes rows."""
        most = _SERIES_AT_ONCE if len(batch.series) > _SERIES_AT_ONCE else _ROWS_AT_ONCE
        return (piece for own in self._whole_rows(batch) for piece in slices(own, most))

    def _whole_rows(self, batch: Batch) -> list[Batch]:
        if batch.kind == KIND_RETRACT and not batch.row_facts.HasField("spooled_until"):
            return list(self._tombstones(batch))
        return [batch] if batch.kind in ROW_KINDS and batch.ts_deltas and not batch.row_facts.partial else []

    def latest(self, batch: Batch) -> Callable[[Iterable[tuple[int, Item]]], Iterator[Item]]:
        """A filter for the batch's numbered records. It also knows of batches that are noted while it is paused."""
        notes, overtaken = -1, set[int]()

        def filtered(numbered: Iterable[tuple[int, Item]]) -> Iterator[Item]:
            nonlocal notes, overtaken
            for row, item in numbered:
                if notes != self._notes:
                    notes, overtaken = self._notes, self._overtaken(batch)
                if row not in overtaken:
                    yield item

        return filtered

    def field_types(self, place: str) -> Callable[[str, str], str]:
        """For `of_one_type`. In one topic or file, a field keeps the type that any table first wrote it with."""
        return partial(self._field_type, place)

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _field_type(self, place: str, field: str, commonest: str) -> str:
        if (place, field) not in self._types:
            with self._access() as db:
                db.execute("INSERT OR IGNORE INTO field_types VALUES (?, ?, ?)", (place, field, commonest))
                query = "SELECT type FROM field_types WHERE place = ? AND field = ?"
                self._types[place, field] = db.execute(query, (place, field)).fetchone()[0]
        return self._types[place, field]

    def _overtaken(self, batch: Batch) -> set[int]:
        found: set[int] = set()
        rows: dict[_Key, int] = {}
        for newer in self._overlapping(batch, ">"):
            rows = rows or {key: row for row, key in enumerate(_keys(batch))}
            found.update(map(rows.__getitem__, rows.keys() & _keys(newer)))
        return found

    def _tombstones(self, retraction: Batch) -> Iterator[Batch]:
        """One that was spooled for another format has none. The rows that waited with it are then known only here."""
        names = [point.name for point in retraction.points]
        ranges: dict[str, list[tuple[int, int]]] = {}
        for (_, series, first, _), last in zip(_keys(retraction), retraction.ts_end, strict=True):
            ranges.setdefault(series, []).append((first, last))
        for older in self._overlapping(retraction, "<"):
            if not older.points or not set(names).issuperset(point.name for point in older.points):
                continue
            spans = ((key, span) for key in _keys(older) for span in ranges.get(key[1], ()))
            if void := [(*key, first, last) for key, (first, last) in spans if first <= key[2] <= last]:
                parts, series_of_rows, instants, seqs, firsts, lasts = zip(*void, strict=True)
                batch = _identity(retraction)
                batch.kind, batch.model = KIND_TOMBSTONE, retraction.model
                batch.row_facts.part = parts[0]
                batch.series.extend(series_of_rows)
                batch.series_index.extend(range(len(void)))
                batch.ts_deltas.extend(map(sub, instants, chain((0,), instants)))
                batch.seq.extend(seqs)
                batch.ts_end.extend(lasts)
                batch.row_facts.ts_start.extend(firsts)
                batch.row_facts.retracted.extend(names)
                yield batch

    def _overlapping(self, batch: Batch, revision: str) -> Iterator[Batch]:
        query = f"SELECT keys FROM written WHERE paths = ? AND revision {revision} ? AND last >= ? AND first <= ?"
        with self._access() as db, as_damage(zlib.error, DecodeError, TypeError):
            for (keys,) in db.execute(query, (_paths(batch), batch.revision, *_span(batch))).fetchall():
                yield Batch.FromString(zlib.decompress(keys))

    def _prune(self, db: sqlite3.Connection) -> None:
        """It reads the whole backlog, so it waits until the file has doubled."""
        self._bytes_after_pruning = self._bytes
        if (undelivered := self._worker.undelivered()) is None:
            return
        waiting: dict[str, tuple[int, int]] = {}
        for batch in (spooled.batch() for spooled in undelivered):
            if batch.ts_deltas:
                first, last = _span(batch)
                known = waiting.get(paths := _paths(batch), (first, last))
                waiting[paths] = min(first, known[0]), max(last, known[1])
        entries = f"""SELECT id, paths, first, last, length(keys) + {_ENTRY_BYTES}, revision <= spooled_until
            FROM written LEFT JOIN sources USING (source) ORDER BY id DESC"""
        kept, needless = 0, []
        for id_, paths, first, last, size, has_left_outbox in db.execute(entries):
            span = waiting.get(paths)
            if kept >= KEPT_BYTES and has_left_outbox and not (span and span[0] <= last and span[1] >= first):
                needless.append((id_,))
            else:
                kept += size
        with transaction(db):
            db.executemany("DELETE FROM written WHERE id = ?", needless)
        self._bytes = self._bytes_after_pruning = kept

    @contextmanager
    def _access(self) -> Iterator[sqlite3.Connection]:
        try:
            if self._db is None:
                self._db = open_store(self._path, FORMAT)
                self._db.execute("PRAGMA cache_size = -256")  # in KB. Most of the file is written and never read
                (self._bytes,) = self._db.execute(
                    f"SELECT total(length(keys) + {_ENTRY_BYTES}) FROM written"
                ).fetchone()
            yield self._db
        except (sqlite3.DatabaseError, OSError) as error:
            self.close()
            if not is_damage(error):
                remedy = "Check the data folder's permissions and the free space on its disk."
                raise Fault(f"{self._path} cannot be written: {error}", remedy) from None
            fault = Fault(
                f"{self._path} is damaged, and is kept as {keep_damaged(self._path).name}",
                "A row that still waits may now follow its own correction. Run `headrace resend` for this target.",
            )
            log.warning("%s", fault)
            raise fault from None


def _paths(batch: Batch) -> str:
    return orjson.dumps([batch.site_name, batch.source, batch.folder or batch.table]).decode()


def _span(batch: Batch) -> tuple[int, int]:
    first, last = extremes(list(accumulate(batch.ts_deltas[:])))
    return first, max(batch.ts_end) if batch.kind == KIND_RETRACT else last


def _keys(batch: Batch) -> Iterator[_Key]:
    series = map(batch.series[:].__getitem__, batch.series_index) if batch.series else repeat("")
    return zip(repeat(batch.row_facts.part), series, accumulate(batch.ts_deltas), batch.seq or repeat(0))


def _identity(batch: Batch) -> Batch:
    return Batch(
        site_name=batch.site_name, source=batch.source, table=batch.table, folder=batch.folder, revision=batch.revision
    )


def _entry(batch: Batch) -> tuple[str, str, int, int, int, bytes]:
    keys = Batch(ts_deltas=batch.ts_deltas[:], seq=batch.seq, series=batch.series, series_index=batch.series_index[:])
    keys.row_facts.part = batch.row_facts.part
    if not batch.row_facts.HasField("spooled_until"):  # see `_tombstones`
        for point in batch.points:
            keys.points.add(name=point.name)
    return batch.source, _paths(batch), batch.revision, *_span(batch), zlib.compress(keys.SerializeToString(), 1)
