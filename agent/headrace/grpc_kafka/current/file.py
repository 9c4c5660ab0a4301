"""The file of current values. It keeps whole rows, so that a table of a thousand columns costs one write."""

import sqlite3
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, filterfalse
from pathlib import Path
from typing import NamedTuple

import orjson

from headrace.base.clock import wall_clock
from headrace.base.sqlite import Format, as_damage, open_store, transaction
from headrace.grpc_kafka.current.arrival import Arrival, BatchLayout
from headrace.grpc_kafka.current.rules import PathValue, Row, worth_keeping
from headrace.grpc_kafka.spool.schema import require_sound
from headrace_proto.v1.batch_pb2 import TRIGGER_TYPE_BACKFILL

FILE_NAME = "current.db"
_SCHEMA = """
CREATE TABLE layouts (id INTEGER PRIMARY KEY, names BLOB NOT NULL);
CREATE TABLE series (
    stem TEXT NOT NULL, layout INTEGER NOT NULL, written INTEGER NOT NULL,
    -- Copied from the rows, which then need no unpacking for most batches. The revision is the higher of the two.
    instant INTEGER NOT NULL, revision INTEGER NOT NULL, behind_instant INTEGER, behind_epoch INTEGER,
    current BLOB NOT NULL, behind BLOB,
    UNIQUE (stem, layout)
)
"""
_FORMAT = Format("current values", application_id=int.from_bytes(b"HRcv"), version=1, schema=_SCHEMA)
_HEAD = struct.Struct("<qIqqqIi")
_CHECKSUM_BYTES = 4
_STEP = 1000
_STEMS_WORTH_REMEMBERING, _MOST_REMEMBERED = 100, 50_000


class Kept(NamedTuple):
    stem: str
    layout: BatchLayout
    rows: list[Row]
    """As `worth_keeping` gives them."""


@dataclass
class _Overtaken:
    """Stems of one folder and layout, whose stored rows no such batch can change."""

    epoch: int
    last_instant: int
    horizon: int
    stems: set[str] = field(default_factory=set)
    series: list[str] = field(default_factory=list)
    """Those of the last batch, if all their stems are among these. The next batch often names the same."""

    def covers(self, arrival: Arrival) -> bool:
        is_older = arrival.last_instant <= self.last_instant
        return is_older and arrival.epoch == self.epoch and arrival.horizon >= self.horizon


class CurrentFile:
    """For one thread at a time. Commits outlive the process at once, and a power cut after `tend`."""

    def __init__(self, path: Path) -> None:
        self.db = open_store(path, _FORMAT)
        self.db.execute("PRAGMA synchronous = NORMAL")
        self._names: set[str] | None = None
        """Of all layouts. They take no memory until a path is asked for."""
        self._name_lengths: set[int] = set()
        self._overtaken: dict[tuple[str, int], _Overtaken] = {}

    def open_stems(self, arrival: Arrival) -> list[str]:
        """Those that it may change. A first load goes back in time, so each of its stems is looked up only at first."""
        key = arrival.folder, arrival.layout.id
        known = self._overtaken.pop(key, None)
        if len(arrival.series) < _STEMS_WORTH_REMEMBERING or arrival.batch.trigger_type != TRIGGER_TYPE_BACKFILL:
            return arrival.stems
        if sum(len(each.stems) for each in self._overtaken.values()) > _MOST_REMEMBERED:
            self._overtaken.clear()
        own = self._overtaken[key] = _Overtaken(arrival.epoch, arrival.last_instant, arrival.horizon)
        if known and known.covers(arrival) and len(known.stems) < _MOST_REMEMBERED:
            own.stems, own.series = known.stems, known.series
        if arrival.series == own.series:
            return []
        left = list(filterfalse(own.stems.__contains__, arrival.stems))
        own.series = [] if left else arrival.series
        return left

    def changes(self, arrival: Arrival, stems: Sequence[str]) -> list[Kept]:
        """Two cases need no look at the stored rows: a batch that is all history, and one that is all new."""
        layout, marks = arrival.layout, ",".join("?" * len(stems))
        query = f"""SELECT stem, behind_instant > ? AND behind_epoch = ? AND instant <= ? FROM series
            WHERE (instant >= ? OR revision >= ?) AND layout = ? AND stem IN ({marks})"""
        given = arrival.last_instant, arrival.epoch, arrival.horizon, arrival.first_instant, arrival.revision
        is_history = dict(self.db.execute(query, (*given, layout.id, *stems)))
        if known := self._overtaken.get((arrival.folder, layout.id)):
            known.stems.update(compress(is_history, is_history.values()))
        changes = []
        for stem in stems:
            if is_history.get(stem) or not (row := arrival.newest(stem)):
                continue
            if stem not in is_history:
                changes.append(Kept(stem, layout, [row]))
                continue
            stored = "SELECT current, behind FROM series WHERE stem = ? AND layout = ?"
            had = _unpacked(stem, self.db.execute(stored, (stem, layout.id)).fetchone() or ())
            if row not in had and (rows := worth_keeping([*had, row])) != had:
                changes.append(Kept(stem, layout, rows))
        return changes

    def kept(self, stem: str, layouts: dict[int, BatchLayout]) -> list[Kept]:
        """`layouts` holds those that have been read already."""
        found = self.db.execute("SELECT layout, current, behind FROM series WHERE stem = ?", (stem,)).fetchall()
        layouts.update({id_: self._layout(id_) for id_, *_ in found if id_ not in layouts})
        return [Kept(stem, layouts[id_], _unpacked(stem, packed)) for id_, *packed in found]

    def write(self, changes: Sequence[Kept]) -> None:
        now = wall_clock()
        stems = {kept.stem for kept in changes}
        for known in self._overtaken.values():
            if not known.stems.isdisjoint(stems):
                known.stems -= stems
                known.series = []
        for layout in {kept.layout.id: kept.layout for kept in changes}.values():
            added = self.db.execute("INSERT OR IGNORE INTO layouts VALUES (?, ?)", (layout.id, layout.stored)).rowcount
            if added and self._names is not None:
                self._names.update(layout.names)
                self._name_lengths.update(map(len, layout.names))
        self.db.executemany(
            """INSERT INTO series VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT DO UPDATE SET written = ?3,
            instant = ?4, revision = ?5, behind_instant = ?6, behind_epoch = ?7, current = ?8, behind = ?9""",
            (_record(kept, now) for kept in changes if kept.rows),
        )
        emptied = ((kept.stem, kept.layout.id) for kept in changes if not kept.rows)
        self.db.executemany("DELETE FROM series WHERE stem = ? AND layout = ?", emptied)

    def find(self, paths: Iterable[str]) -> dict[str, tuple[Row, PathValue]]:
        """A path is in several layouts once its table's columns have changed."""
        layouts: dict[int, BatchLayout] = {}
        cells_of: defaultdict[str, dict[Row, bytes]] = defaultdict(dict)
        names_of = self._splits(paths)
        for stems in in_steps(list(names_of)):
            query = f"SELECT stem, layout, current FROM series WHERE stem IN ({','.join('?' * len(stems))})"
            for stem, id_, packed in self.db.execute(query, stems).fetchall():
                require_sound(stem in names_of)
                if id_ not in layouts:
                    layouts[id_] = self._layout(id_)
                (row,), places = _unpacked(stem, [packed]), layouts[id_].places
                cells = row.cells.split(b"\n")
                for name in names_of[stem]:
                    if name in places:
                        cells_of[stem + name][row] = cells[places[name]]
        found = {}
        for path, candidates in cells_of.items():
            row = worth_keeping(list(candidates))[0]
            found[path] = row, row.value(candidates[row])
        return found

    def tend(self, max_bytes: int) -> int:
        """Syncs the file. If it is too large, forgets the series that have been quiet longest, and says how many."""
        used = """SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
        quietest = "SELECT rowid FROM series ORDER BY written LIMIT (SELECT count(*) / 10 + 1 FROM series)"
        forgotten = 0
        self._overtaken.clear()
        while self.db.execute(used).fetchone()[0] > max_bytes:
            with transaction(self.db):
                count = self.db.execute(f"DELETE FROM series WHERE rowid IN ({quietest})").rowcount
                self.db.execute("DELETE FROM layouts WHERE id NOT IN (SELECT layout FROM series)")
            if not count:
                break
            forgotten += count
            self._names = None
        self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return forgotten

    def _splits(self, paths: Iterable[str]) -> dict[str, list[str]]:
        """Each way to read the paths as a stem and a name that some layout has."""
        if self._names is None:
            stored = self.db.execute("SELECT id FROM layouts").fetchall()
            self._names = {name for (id_,) in stored for name in self._layout(id_).names}
            self._name_lengths = set(map(len, self._names))
        names_of = defaultdict(list)
        for path in paths:
            for length in self._name_lengths:
                if (end := len(path) - length) > 0 and (name := path[end:]) in self._names:
                    names_of[path[:end]].append(name)
        return dict(names_of)

    def _layout(self, id_: int) -> BatchLayout:
        with as_damage(TypeError, ValueError):
            (stored,) = self.db.execute("SELECT names FROM layouts WHERE id = ?", (id_,)).fetchone()
            layout = BatchLayout(*orjson.loads(stored))
        require_sound(layout.id == id_)
        return layout


def in_steps(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    return (texts[start : start + _STEP] for start in range(0, len(texts), _STEP))


def is_garbled(error: Exception) -> bool:
    """Besides what SQLite calls corrupt: a schema that the statements do not fit, and text that is not UTF-8."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
    garbled = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT
    return isinstance(error, sqlite3.DatabaseError) and code in garbled


def _record(kept: Kept, now: int) -> tuple[object, ...]:
    stem, layout, rows = kept
    current, behind = rows[0], rows[-1]
    if behind is current:
        return stem, layout.id, now, current.instant, current.revision, None, None, _packed(stem, current), None
    copied = current.instant, behind.revision, behind.instant, behind.epoch
    return stem, layout.id, now, *copied, _packed(stem, current), _packed(stem, behind)


def _checksum(stem: str, body: bytes) -> bytes:
    return zlib.crc32(body, zlib.crc32(stem.encode())).to_bytes(_CHECKSUM_BYTES)


def _packed(stem: str, row: Row) -> bytes:
    body = _HEAD.pack(*row[:-1]) + row.cells
    return body + _checksum(stem, body)


def _unpacked(stem: str, packed: Sequence[bytes | None]) -> list[Row]:
    rows: list[Row] = []
    for blob in packed:
        if blob is not None or not rows:
            if not isinstance(blob, bytes) or blob[-_CHECKSUM_BYTES:] != _checksum(stem, blob[:-_CHECKSUM_BYTES]):
                raise sqlite3.DatabaseError("a stored value is garbled")
            rows.append(Row._make((*_HEAD.unpack_from(blob), blob[_HEAD.size : -_CHECKSUM_BYTES])))
    return rows
