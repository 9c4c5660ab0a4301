"""What must be remembered to write out of order to a Historian that stores only changes and knows no revisions.

A repeat is a sample that it did not store, since its tag held that value already. If another value is later put before
it, the repeat has become a change, and must be written again.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from headrace.base.sqlite import Format, as_damage, is_damage, is_full, keep_damaged, open_store, transaction
from headrace.clients import json
from headrace.clients.timebase import Tvq
from headrace.errors import Fault

_ROWS_KEPT = 500_000
_LONGEST_REPEAT = 256
_SCHEMA = """
CREATE TABLE repeats (tag TEXT, instant INTEGER, value BLOB, quality INTEGER, UNIQUE (tag, instant));
CREATE TABLE corrections (tag TEXT, instant INTEGER, revision INTEGER, UNIQUE (tag, instant))
"""
_FORMAT = Format("memory of a Historian", application_id=int.from_bytes(b"HRtb"), version=1, schema=_SCHEMA)


class HistorianState:
    """On a full disk it learns nothing, so that delivery goes on and frees the spool."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._db = open_store(None, _FORMAT)
        with self._guarded():
            stand_in, self._db = self._db, open_store(file, _FORMAT)
            stand_in.close()

    def close(self) -> None:
        self._db.close()

    def note_corrections(self, corrected: Iterable[tuple[str, int]], revision: int) -> None:
        change = "ON CONFLICT (tag, instant) DO UPDATE SET revision = max(revision, excluded.revision)"
        rows = [(*key, revision) for key in corrected]
        self._add("corrections", f"INSERT INTO corrections VALUES (?, ?, ?) {change}", rows)

    def corrected_since(self, revision: int, tag: str, first: int, last: int) -> set[int]:
        query = "SELECT instant FROM corrections WHERE tag = ? AND instant BETWEEN ? AND ? AND revision > ?"
        instants: set[int] = set()
        with self._guarded():
            instants.update(instant for (instant,) in self._db.execute(query, (tag, first, last, revision)))
        return instants

    def note_repeats(self, repeats: Iterable[tuple[str, Tvq]]) -> None:
        rows = ((tag, instant, json.dumps(value), quality) for tag, (instant, value, quality) in repeats)
        short = [row for row in rows if len(row[2]) <= _LONGEST_REPEAT]
        self._add("repeats", "REPLACE INTO repeats VALUES (?, ?, ?, ?)", short)

    def displaced_by(self, writes: Mapping[str, list[Tvq]]) -> dict[str, list[Tvq]]:
        """The repeats that these ordered samples turn into changes. Those that they overwrite are forgotten."""
        query = "SELECT instant, value, quality FROM repeats WHERE tag = ? AND instant >= ? ORDER BY instant"
        displaced: dict[str, list[Tvq]] = {}
        overwritten = []
        with self._guarded(), as_damage(TypeError, ValueError):
            for tag, samples in writes.items():
                passed = 0
                with closing(self._db.execute(query, (tag, samples[0].instant))) as rows:
                    for instant, value, quality in rows:
                        start = passed
                        while passed < len(samples) and samples[passed].instant <= instant:
                            passed += 1
                        if samples[passed - 1].instant == instant:
                            overwritten.append((tag, instant))
                        elif passed > start and samples[passed - 1][1:] != (held := json.loads(value), quality):
                            displaced.setdefault(tag, []).append(Tvq(instant, held, quality))
                        if instant > samples[-1].instant:
                            break
            with transaction(self._db):
                self._db.executemany("DELETE FROM repeats WHERE tag = ? AND instant = ?", overwritten)
        return displaced

    def _add(self, table: str, statement: str, rows: Iterable[tuple[object, ...]]) -> None:
        with self._guarded(), transaction(self._db):
            if self._db.executemany(statement, rows).rowcount > 0:
                self._db.execute(f"DELETE FROM {table} WHERE rowid <= (SELECT max(rowid) FROM {table}) - {_ROWS_KEPT}")

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if is_damage(error):
                self.close()
                raise Fault(f"{keep_damaged(self._file)} is damaged", "A new one is begun. Check the disk.") from None
            if not is_full(error):
                raise Fault(f"{self._file} cannot be used: {error}", "Check its disk and permissions.") from None
