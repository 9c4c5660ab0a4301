"""Finds each table's state in the ledger, whatever has been edited in its mapping, and keeps the series it has had."""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from headrace.base.sqlite import as_damage, connect_as
from headrace.connector.contract import Point, Shape
from headrace.connector.time_parser import TIME_SETTINGS
from headrace.errors import Fault
from headrace.ledger.fingerprint import LAYOUTS
from headrace.ledger.store.entries import HAS_ENTRIES
from headrace.ledger.store.file import LedgerFile
from headrace.ledger.store.signal_names import field_of
from headrace.ledger.store.state import TableState

MAX_KNOWN_SERIES = 200_000


class StoredTable(NamedTuple):
    id: int
    path_set: int
    origin: str
    name: str
    """The middle of its paths, or "/" and the folder that the user typed."""
    site: str
    kind: str
    was_read: bool
    has_entries: bool

    def shaping(self, shape: Shape) -> Shape:
        """A shape that sends to this table's paths."""
        is_typed = self.name.startswith("/")
        return replace(shape, name="" if is_typed else self.name, folder=self.name[1:] if is_typed else "")


def stored_tables(file: LedgerFile) -> list[StoredTable]:
    found = file.db.execute(
        f"""SELECT parts.id, book, origin, name, site, kind, EXISTS (SELECT * FROM shelves WHERE part = parts.id),
            EXISTS (SELECT * FROM shelves WHERE part = parts.id AND {HAS_ENTRIES})
        FROM parts JOIN books ON book = books.id"""
    )
    return list(map(StoredTable._make, found))


def find_states(file: LedgerFile, site: str, shapes: Sequence[Shape], taken: set[int]) -> list[TableState]:
    """One for each shape, other than those `taken`. Mappings have no ids, so they are known by their points."""
    with file.transaction():
        found: list[int] = []
        for shape in shapes:
            found.append(_find(file, site, shape, taken.union(found)))
    return list(map(file.state, found))


def _find(file: LedgerFile, site: str, shape: Shape, taken: set[int]) -> int:
    names = {point.name for point in shape.points}
    kind = shape.kind if shape.time.columns else f"undated {shape.kind}"
    name = f"/{shape.folder}" if shape.folder else shape.name
    candidates = []
    for path_set, points, table in file.db.execute(
        """SELECT books.id, points, parts.id
        FROM books LEFT JOIN parts ON book = books.id AND origin = ? WHERE site = ? AND name = ? AND kind = ?""",
        (shape.origin, site, name, kind),
    ).fetchall():
        ever = set(json.loads(points))
        layouts = file.state(table).mapping.layouts[-1:] if table else ()
        former = [point for layout in layouts for point in file.definition(LAYOUTS, layout).points]
        last = {point.name for point in former}
        # A model may rename all its signals at once.
        is_renamed = shape.model and not _fields(former).isdisjoint(_fields(shape.points))
        if (names & ever or is_renamed) and table not in taken:
            candidates.append((len(names & last), -len(last - names), len(names & ever), -path_set, table, ever))
    if candidates:
        *_, negated, table, ever = max(candidates)
        path_set = -negated
    else:
        path_set = file.insert("INSERT INTO books (site, name, kind) VALUES (?, ?, ?)", site, name, kind)
        table, ever = None, set()
    if not names <= ever:
        file.db.execute("UPDATE books SET points = ? WHERE id = ?", (json.dumps(sorted(names | ever)), path_set))
    return table or file.insert(
        "INSERT INTO parts (book, origin, progress) VALUES (?, ?, '{}')", path_set, shape.origin
    )


def _fields(points: Iterable[Point]) -> set[str]:
    return {field_of(column) for point in points for column in point.columns}


def peek_state(path: Path | None, shape: Shape) -> TableState:
    """A copy of the state whose zone was judged under the shape's time settings, or a blank one.

    It only reads, since a running agent may own the file.
    """
    found = """SELECT progress FROM parts JOIN definitions ON definitions.id = json_extract(progress, '$.zone_dating')
        WHERE origin = ? AND json = ? ORDER BY json_extract(progress, '$.zone_arrivals.looked') DESC"""
    time = TIME_SETTINGS.dump_json(shape.time, exclude_defaults=True).decode()
    state = TableState(0, 0, "{}", lambda _state, _urgent: None)
    if path and path.exists():
        how = "mode=ro" if Path(f"{path}-wal").exists() else "mode=rw"  # a reader would leave a new journal behind
        # `run` says what is wrong with a ledger.
        with suppress(sqlite3.Error, Fault), closing(connect_as(path, how)) as db:
            state.load((db.execute(found, (shape.origin, time)).fetchone() or ["{}"])[0])
    return state


def series_ever(file: LedgerFile, path_set: int) -> list[str]:
    found = "SELECT DISTINCT name FROM parts JOIN members ON part = parts.id WHERE book = ?"
    names = [name for (name,) in file.db.execute(found, [path_set])]
    former = "SELECT names FROM parts JOIN former_members ON part = parts.id WHERE book = ?"
    with as_damage(zlib.error, ValueError, TypeError):
        names += (name for (own,) in file.db.execute(former, [path_set]) for name in json.loads(zlib.decompress(own)))
    return list(dict.fromkeys(names))


class KnownSeries:
    """The series that a table has had, so that its paths can be listed without reading it."""

    def __init__(self, file: LedgerFile, table: int) -> None:
        self._table = table
        self._db = file.db
        self.names = {name for (name,) in self._db.execute("SELECT name FROM members WHERE part = ?", [table])}

    def add(self, names: Iterable[str]) -> None:
        new = sorted(set(filterfalse(self.names.__contains__, names)))[: MAX_KNOWN_SERIES - len(self.names)]
        self._db.executemany("INSERT OR IGNORE INTO members VALUES (?, ?)", ((self._table, name) for name in new))
        self.names.update(new)

    def retire(self, names: Iterable[str]) -> None:
        """They are no longer listed. `series_ever` keeps them, so that their values can still be retracted."""
        if gone := sorted(self.names.intersection(names)):
            self._db.executemany("DELETE FROM members WHERE part = ? AND name = ?", ((self._table, n) for n in gone))
            packed = zlib.compress(json.dumps(gone).encode())
            self._db.execute("INSERT INTO former_members VALUES (?, ?)", (self._table, packed))
            self.names.difference_update(gone)

    def clear(self) -> None:
        self._db.execute("DELETE FROM former_members WHERE part = ?", [self._table])
        self._db.execute("DELETE FROM members WHERE part = ?", [self._table])
        self.names.clear()
