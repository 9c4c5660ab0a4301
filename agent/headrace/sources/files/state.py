"""A local copy of the files' rows in order of time, so that no file is fetched twice.

It holds nothing that the files do not: what was sent is in the ledger, and a lost copy costs one more reading.
"""

import secrets
import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from headrace.base.sqlite import as_damage
from headrace.connector.contract import Label
from headrace.connector.csv.reader import Skipped
from headrace.connector.state import StateFormat
from headrace.sources.files.columns import Output
from headrace.timestamps.units import SECOND

FORMAT = StateFormat(
    "copy of files",
    0x48524643,
    1,
    """CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE files (id INTEGER PRIMARY KEY, path TEXT UNIQUE NOT NULL, state TEXT NOT NULL, progress TEXT);
    CREATE TABLE layouts (id INTEGER PRIMARY KEY, layout TEXT UNIQUE NOT NULL);
    CREATE TABLE labels (series TEXT PRIMARY KEY, meta TEXT, description TEXT, unit TEXT) WITHOUT ROWID;
    CREATE TABLE rows (
        stamp INTEGER, file INTEGER, line INTEGER, written_offset INTEGER, layout INTEGER, cells BLOB,
        PRIMARY KEY (stamp, file, line)
    ) WITHOUT ROWID;
    CREATE INDEX rows_of_file ON rows (file, line);
    CREATE TABLE changes (id INTEGER PRIMARY KEY AUTOINCREMENT, second INTEGER)""",
    file="files.db",
)
_CHANGES_A_POLL = 100_000
STAGE = 0
"""The file under which rows lie while they are compared with those they replace."""
Row = tuple[int, int, int, int | None, int, bytes]


@dataclass(slots=True)
class Extent:
    """Of a file's rows."""

    rows: int = 0
    low: int = 0
    high: int = 0
    rising: int = 0
    """Steps forward in time, less steps back."""
    repeats: bool = False
    """Whether one series has two rows on end with one local time."""
    last: tuple[int, str] | None = None


@dataclass(slots=True)
class File:
    id: int
    version: str = ""
    size: int = -1
    modified: float = 0
    changed: float = 0
    """When this version was first seen."""
    due: float = 0
    """When its bytes are to be compared again, although it looks unchanged."""
    settles: float | None = None
    """When its last line, which has no line break, will count as whole."""
    is_rotated: bool = False
    """Its name is outside the url, but it took over from a file within."""
    fault: tuple[str, str] | None = None
    rests: float = 0
    """After a fault: until when it is left alone, so that a large one is not parsed in vain at each poll."""
    skipped: Skipped = field(default_factory=Skipped)
    extent: Extent = field(default_factory=Extent)


@dataclass(frozen=True)
class FileColumns:
    columns: tuple[str, ...]
    outputs: tuple[Output, ...]


_FILES, _LAYOUTS = TypeAdapter(File), TypeAdapter(FileColumns)


class Cache:
    def __init__(self, db: sqlite3.Connection, settings: str) -> None:
        """What was read under other `settings` is dropped."""
        self.db = db
        db.execute("PRAGMA synchronous = NORMAL")
        if self._fact("settings") != settings:
            tables = ("facts", "files", "layouts", "labels", "rows", "changes")
            db.executescript(f"BEGIN; {''.join(f'DELETE FROM {table};' for table in tables)} COMMIT")
            self._set_fact("settings", settings)
        with as_damage(ValueError):
            found = db.execute("SELECT path, state FROM files")
            self.files: dict[str, File] = {path: _FILES.validate_json(state) for path, state in found}
        self.reload_names()
        self.lists_changes = False

    def reload_names(self) -> None:
        """After a rollback."""
        with as_damage(ValueError):
            found = self.db.execute("SELECT id, layout FROM layouts")
            self.layouts: dict[int, FileColumns] = {number: _LAYOUTS.validate_json(layout) for number, layout in found}
        self._layout_ids: dict[FileColumns, int] = {layout: number for number, layout in self.layouts.items()}
        found = self.db.execute("SELECT * FROM labels")
        self.labels = {series: (meta, Label(*label)) for series, meta, *label in found}

    def _fact(self, name: str) -> str:
        return str(self._one("SELECT value FROM facts WHERE name = ?", name) or "")

    def _set_fact(self, name: str, value: str) -> None:
        self.db.execute("REPLACE INTO facts VALUES (?, ?)", (name, value))

    def _one(self, query: str, *arguments: object) -> Any:
        return (self.db.execute(query, arguments).fetchone() or [None])[0]

    def new_file(self, path: str) -> File:
        file = File((self._one("SELECT max(id) FROM files") or STAGE) + 1)
        self.db.execute("INSERT INTO files VALUES (?, ?, ?, NULL)", (file.id, path, _FILES.dump_json(file)))
        self.files[path] = file
        return file

    def save(self, file: File) -> None:
        self.db.execute("UPDATE files SET state = ? WHERE id = ?", (_FILES.dump_json(file), file.id))

    def progress(self, file: File) -> str | None:
        return self._one("SELECT progress FROM files WHERE id = ?", file.id)  # type: ignore[no-any-return]

    def save_progress(self, file: File, progress: str) -> None:
        self.db.execute("UPDATE files SET progress = ? WHERE id = ?", (progress, file.id))

    def forget(self, path: str) -> None:
        number = self.files.pop(path).id
        self.db.execute("DELETE FROM rows WHERE file = ?", [number])
        self.db.execute("DELETE FROM files WHERE id = ?", [number])

    def layout_id(self, layout: FileColumns) -> int:
        if layout not in self._layout_ids:
            number = self._layout_ids[layout] = len(self.layouts) + 1
            self.db.execute("INSERT INTO layouts VALUES (?, ?)", (number, _LAYOUTS.dump_json(layout)))
            self.layouts[number] = layout
        return self._layout_ids[layout]

    def label(self, series: str, meta: Sequence[str], label: Label) -> None:
        entry = "\n".join(meta), label
        if self.labels.get(series) != entry:
            self.db.execute("REPLACE INTO labels VALUES (?, ?, ?, ?)", (series, entry[0], *label))
            self.labels[series] = entry

    def add(self, rows: Iterable[Row]) -> None:
        self.db.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?)", rows)

    def has_rows(self, file: File, after_line: int) -> bool:
        return bool(self._one("SELECT 1 FROM rows WHERE file = ? AND line > ? LIMIT 1", file.id, after_line))

    def take_in(self, file: File, after_line: int, staged: bool) -> None:
        """Notes what is new below a line. Staged rows take the place of those that the file had there."""
        db, named = self.db, {"file": file.id, "line": after_line, "new": STAGE if staged else file.id}
        if self.lists_changes:
            unlike = """NOT EXISTS (SELECT * FROM rows WHERE stamp = new.stamp AND file = :file AND line = new.line
                AND cells = new.cells AND layout = new.layout)"""
            db.execute(
                f"""INSERT INTO changes (second) SELECT DISTINCT stamp - (stamp % {SECOND} + {SECOND}) % {SECOND}
                FROM rows AS new WHERE file = :new AND line > :line AND {unlike if staged else "TRUE"}""",
                named,
            )
        else:
            self._set_fact("epoch", secrets.token_hex(8))
        if staged:
            db.execute("DELETE FROM rows WHERE file = :file AND line > :line", named)
            db.execute("UPDATE rows SET file = :file WHERE file = :new", named)

    @property
    def is_loaded(self) -> bool:
        """Whether every file has been looked at once. Until then, a full scan is due anyway."""
        return bool(self._fact("loaded"))

    def set_loaded(self) -> None:
        if not self.is_loaded:
            self._set_fact("loaded", secrets.token_hex(8))

    def _epoch(self) -> str:
        return self._fact("loaded") + self._fact("epoch")

    def mark(self) -> str:
        last = self._one("SELECT seq FROM sqlite_sequence WHERE name = 'changes'")
        return f"{self._epoch()}:{last or 0}"

    def changes(self, mark: str) -> tuple[str, list[int] | None]:
        """The next mark, and the seconds that have changed, if they are known."""
        epoch, _, number = mark.partition(":")
        if mark == self.mark():
            return mark, []
        following = "SELECT id, second FROM changes WHERE id > ? ORDER BY id LIMIT ?"
        found = self.db.execute(following, (int(number), _CHANGES_A_POLL)).fetchall()
        if epoch != self._epoch() or not found or found[0][0] != int(number) + 1:
            return self.mark(), None
        return f"{epoch}:{found[-1][0]}", [second for _, second in found]

    def drop_changes(self, marks: Iterable[str]) -> None:
        """Those that every table is done with."""
        self.db.execute("DELETE FROM changes WHERE id <= ?", [min(int(mark.partition(":")[2]) for mark in marks)])

    def newest(self, low: int, high: int, count: int) -> list[Row]:
        """About so many of the newest rows in [low, high), with all those of each local time."""
        within = "FROM rows WHERE stamp >= ? AND stamp < ? ORDER BY stamp DESC"
        cut = self._one(f"SELECT stamp {within} LIMIT 1 OFFSET ?", low, high, count - 1)
        return self.db.execute(
            f"SELECT * {within}, file DESC, line DESC", (low if cut is None else cut, high)
        ).fetchall()
