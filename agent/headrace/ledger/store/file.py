"""The ledger's file of one source: its transactions, and the small things that all its tables share."""

import errno
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from headrace.base.sqlite import as_damage, migrate, open_store
from headrace.batches.shares import picked
from headrace.ledger.store.packs import Packs
from headrace.ledger.store.schema import FORMAT, MIGRATIONS
from headrace.ledger.store.state import TableState

Definition = TypeVar("Definition")
_MAX_CACHED_SERIES = 200_000
_CACHE_BYTES = 2 * 2**20
"""What SQLite may hold in memory and still have to write."""
_SPARE_PAGES, _PAGES_A_STEP = 16, 1024


class LedgerFile:
    def __init__(self, file: Path, dry_run: bool = False) -> None:
        """In a dry run everything works, and nothing is kept."""
        on_disk = file.exists() or not dry_run
        self.db = open_store(file if on_disk else None, FORMAT)
        self.scratch_folder = file.parent if on_disk else None
        self._caches: list[dict[Any, Any]] = []
        self._series_ids: dict[str, int] = self.cache()
        self._definitions: dict[int, Any] = self.cache()
        self.packs = Packs(self.db, self.cache())
        self._states: dict[int, TableState] = {}
        self._unsaved: set[TableState] = set()
        self._is_urgent = False
        self._watchers: list[set[int]] = []
        self._depth = 0
        self._dry_run = dry_run
        self._journal = Path(f"{file}-wal")
        try:
            self._begin()
        except sqlite3.Error:
            self.db.close()  # or Windows would not let a damaged file be moved
            raise

    def _begin(self) -> None:
        """A dry run is one transaction, in which even a migration is undone."""
        self.db.execute("BEGIN")
        migrate(self.db, MIGRATIONS)
        if not self._dry_run:
            self.db.execute("COMMIT")

    def close(self) -> None:
        self.db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The outermost one also saves the table states that have changed."""
        self.db.execute("SAVEPOINT step")
        self._depth += 1
        writes = self.db.total_changes
        try:
            yield
            if self._depth == 1 and (self.db.total_changes != writes or self._is_urgent):
                changes = [(state.dump(), state.id) for state in self._unsaved]
                self.db.executemany("UPDATE parts SET progress = ?1 WHERE id = ?2 AND progress != ?1", changes)
                self._unsaved, self._is_urgent = set(), False
        except BaseException:
            self._roll_back()
            raise
        finally:
            self._depth -= 1
        self.db.execute("RELEASE step")

    def _roll_back(self) -> None:
        self.db.rollback()
        if self._dry_run:
            self._begin()
        for cache in self._caches:
            cache.clear()
        unsaved, self._unsaved, self._is_urgent = self._unsaved, set(), False
        for state in unsaved:
            state.load(self.one("SELECT progress FROM parts WHERE id = ?", state.id) or "{}")

    def cache(self) -> dict[Any, Any]:
        """For copies of what is stored. A rollback empties it."""
        self._caches.append({})
        return self._caches[-1]

    def flush(self) -> None:
        """Saves the urgent changes to table states that were made outside a transaction."""
        if self._is_urgent:
            with self.transaction():
                pass

    def state(self, number: int) -> TableState:
        if number not in self._states:
            path_set, text = self.db.execute("SELECT book, progress FROM parts WHERE id = ?", [number]).fetchone()
            self._states[number] = TableState(number, path_set, text, self._note_change)
        return self._states[number]

    def _note_change(self, state: TableState, urgent: bool) -> None:
        self._unsaved.add(state)
        self._is_urgent |= urgent
        self.touch(state.id)

    def watch(self) -> set[int]:
        """A set that gains the id of each table whose state changes, or that is touched. The caller empties it."""
        self._watchers.append(set())
        return self._watchers[-1]

    def touch(self, table: int) -> None:
        """Something that is not stored may have changed what the table has to do."""
        for changed in self._watchers:
            changed.add(table)

    def has_room(self, byte_count: int) -> bool:
        """A journal that took the last of the disk could never be folded into the file, and would keep it full."""
        if self._dry_run or not self._journal.exists():
            return True
        total, _, free = shutil.disk_usage(self._journal.parent)
        return not total or free >= self._journal.stat().st_size + 2 * (byte_count + _CACHE_BYTES)

    def require_room(self, byte_count: int) -> None:
        if not self.has_room(byte_count):
            raise OSError(errno.ENOSPC, "The disk is full or nearly full")

    def give_back_disk(self) -> bool:
        """Cuts some free pages off the file, outside any transaction. Returns whether it found any to cut."""
        if self._dry_run or (free := self.one("PRAGMA freelist_count")) <= _SPARE_PAGES:
            return False
        self.db.executescript(f"PRAGMA incremental_vacuum({_PAGES_A_STEP})")  # `execute` would cut one page
        return bool(self.one("PRAGMA freelist_count") < free)

    def drop_cached_pages(self) -> None:
        self.db.execute("PRAGMA shrink_memory")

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
        names = names if isinstance(names, list) else list(names)
        with suppress(KeyError):
            return list(picked(ids, names))
        with self.transaction():
            for name in sorted(set(names).difference(ids)):
                found = self.db.execute("SELECT id, missed FROM series WHERE name = ?", [name])
                known, missed = found.fetchone() or (None, None)
                if missed is not None:
                    self.db.execute("UPDATE series SET missed = NULL WHERE id = ?", [known])
                ids[name] = known or self.insert("INSERT INTO series (name) VALUES (?)", name)
        return list(map(ids.__getitem__, names))

    def watch_series(self) -> None:
        """From now on, each series that is asked for ceases to be `missed`."""
        self._series_ids.clear()

    def series_names(self, ids: list[int]) -> list[str | None]:
        names = {number: self.one("SELECT name FROM series WHERE id = ?", number) for number in set(ids)}
        return list(map(names.__getitem__, ids))
