"""The local records file of one source."""

import errno
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from headrace.base.sqlite import Format, as_damage, open_store

Definition = TypeVar("Definition")
_MAX_CACHED_SERIES = 200_000
_CACHE_BYTES = 2 * 2**20
"""What SQLite may hold in memory and still have to write."""

FORMAT = Format(
    "local records",
    application_id=0x48524C52,
    version=1,
    schema="""
    CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
    -- Layouts and time settings as JSON, so that an entry can name the ones it was made under.
    CREATE TABLE definitions (id INTEGER PRIMARY KEY, json TEXT NOT NULL UNIQUE);
    CREATE TABLE series (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
    -- A book is a set of paths. Its parts are the tables that feed them.
    CREATE TABLE books (id INTEGER PRIMARY KEY, site TEXT, name TEXT, kind TEXT, points TEXT);
    CREATE TABLE parts (id INTEGER PRIMARY KEY, book INTEGER, origin TEXT, progress TEXT, UNIQUE (book, origin));
    -- The series that each part has had.
    CREATE TABLE members (part INTEGER, name TEXT, PRIMARY KEY (part, name)) WITHOUT ROWID;
    -- A part's entries are shelved by UTC offset, so that a range of stamps and a range of instants are both seeks.
    CREATE TABLE shelves (
        id INTEGER PRIMARY KEY, part INTEGER, dating INTEGER, utc_offset INTEGER, written INTEGER,
        UNIQUE (part, dating, utc_offset, written));
    -- A negative seq marks a row that waits in `held`. `gone` is the day on which the row was missed.
    CREATE TABLE entries (
        shelf INTEGER, instant INTEGER, series INTEGER, seq INTEGER,
        fingerprint INTEGER, key INTEGER, layout INTEGER, position, state INTEGER, gone INTEGER,
        PRIMARY KEY (shelf, instant, series, seq)) WITHOUT ROWID;
    -- `seen` is cleared once the row's evidence has been weighed.
    CREATE TABLE held (
        shelf INTEGER, instant INTEGER, series INTEGER, seq INTEGER, seen INTEGER, row BLOB,
        PRIMARY KEY (shelf, instant, series, seq));
    -- Rows whose id has no name yet. `seen` is a day.
    CREATE TABLE unnamed (
        part INTEGER, id TEXT, stamp INTEGER, rows INTEGER, seen INTEGER, stored BLOB, PRIMARY KEY (part, id, stamp));
    -- What is left of pruned entries, by day: enough never to reuse a seq, and never to retract them.
    CREATE TABLE forgotten (
        book INTEGER, day INTEGER, first INTEGER, last INTEGER, next_seq INTEGER,
        PRIMARY KEY (book, day)) WITHOUT ROWID;
    -- Rows by the day of their stamp, and some of those that were late or corrected.
    CREATE TABLE days (
        part INTEGER, day INTEGER, sent DEFAULT 0, late DEFAULT 0, corrected DEFAULT 0, flagged DEFAULT 0,
        PRIMARY KEY (part, day)) WITHOUT ROWID;
    CREATE TABLE marks (
        part INTEGER, mark TEXT, stamp INTEGER, instant INTEGER, series INTEGER, seq INTEGER, noticed INTEGER);
    CREATE INDEX marks_by_stamp ON marks (part, mark, stamp);
    CREATE TABLE outbox (id INTEGER PRIMARY KEY, request BLOB);
    -- The part and instants of each batch that is not known to be delivered.
    CREATE TABLE receipts (
        epoch INTEGER, lane INTEGER, number INTEGER, part INTEGER, first INTEGER, last INTEGER, batch BLOB,
        PRIMARY KEY (epoch, lane, number)) WITHOUT ROWID;
    -- The last number of each epoch and lane: two small rows for each start.
    CREATE TABLE senders (epoch INTEGER, lane INTEGER, number INTEGER, PRIMARY KEY (epoch, lane)) WITHOUT ROWID
    """,
)


class LedgerFile:
    def __init__(self, file: Path, rehearsal: bool = False) -> None:
        """In a rehearsal everything works, and nothing is kept."""
        on_disk = file.exists() or not rehearsal
        self.db = open_store(file if on_disk else None, FORMAT)
        self.scratch_folder = file.parent if on_disk else None
        self._series_ids: dict[str, int] = {}
        self._definitions: dict[int, Any] = {}
        self._rehearsal = rehearsal
        self._journal = Path(f"{file}-wal")
        if rehearsal:
            self.db.execute("BEGIN")

    def close(self) -> None:
        self.db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.db.execute("SAVEPOINT step")
        try:
            yield
        except BaseException:
            self.db.rollback()
            if self._rehearsal:
                self.db.execute("BEGIN")
            self._series_ids.clear()
            self._definitions.clear()
            raise
        self.db.execute("RELEASE step")

    def require_room(self, byte_count: int) -> None:
        """A journal that took the last of the disk could never be folded into the file, and would keep it full."""
        if self._rehearsal or not self._journal.exists():
            return
        total, _, free = shutil.disk_usage(self._journal.parent)
        if total and free < self._journal.stat().st_size + 2 * (byte_count + _CACHE_BYTES):
            raise OSError(errno.ENOSPC, "The disk is full or nearly so")

    def one(self, sql: str, *arguments: Any) -> Any:
        """The first column of the first row, or None."""
        row = self.db.execute(sql, arguments).fetchone()
        return row[0] if row else None

    def insert(self, sql: str, *arguments: Any) -> int:
        """The new row's id."""
        return self.db.execute(sql, arguments).lastrowid or 0

    def fact(self, name: str) -> Any:
        return self.one("SELECT value FROM facts WHERE name = ?", name)

    def set_fact(self, name: str, value: Any) -> None:
        self.db.execute("REPLACE INTO facts VALUES (?, ?)", (name, value))

    def define(self, adapter: TypeAdapter[Definition], definition: Definition) -> int:
        # Without defaults, so that a field added in a later release leaves old definitions equal.
        text = adapter.dump_json(definition, exclude_defaults=True).decode()
        known: int | None = self.one("SELECT id FROM definitions WHERE json = ?", text)
        return known or self.insert("INSERT INTO definitions (json) VALUES (?)", text)

    def definition(self, adapter: TypeAdapter[Definition], number: int) -> Definition:
        if number not in self._definitions:
            text = self.one("SELECT json FROM definitions WHERE id = ?", number)
            with as_damage(ValueError):
                self._definitions[number] = adapter.validate_json(text)
        definition: Definition = self._definitions[number]
        return definition

    def series_ids(self, names: Iterable[str]) -> list[int]:
        """A number for each name. 0 is kept for rows that have no series."""
        ids = self._series_ids
        if len(ids) > _MAX_CACHED_SERIES:
            ids.clear()
        names = list(names)
        if unknown := set(names).difference(ids):
            with self.transaction():
                for name in sorted(unknown):
                    known = self.one("SELECT id FROM series WHERE name = ?", name)
                    ids[name] = known or self.insert("INSERT INTO series (name) VALUES (?)", name)
        return list(map(ids.__getitem__, names))

    def series_names(self, ids: list[int]) -> list[str | None]:
        names = {number: self.one("SELECT name FROM series WHERE id = ?", number) for number in set(ids)}
        return list(map(names.__getitem__, ids))
