"""The times that rows had under earlier settings or in an earlier release.

The ledger finds what it had misdated by reading a table's old time column. These are the values of that column, for
the lines where it differs from the present one.
"""

import sqlite3
from typing import NamedTuple

SCHEMA = """CREATE TABLE IF NOT EXISTS former_files (
        id INTEGER PRIMARY KEY, time_name TEXT, path TEXT, length INTEGER, crc INTEGER, UNIQUE (path, time_name)
    );
    CREATE TABLE IF NOT EXISTS former_times (
        former INTEGER REFERENCES former_files, line INTEGER, part INTEGER, stamp INTEGER, written_offset INTEGER,
        PRIMARY KEY (former, line, part)
    ) WITHOUT ROWID"""


class Former(NamedTuple):
    """A file as it was. Its lines are the same only while it begins with these bytes."""

    id: int
    length: int
    crc: int


class FormerTimes:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def keep(self, time_name: str, present_name: str, has_parts: bool) -> None:
        """Takes the times of all rows, which are about to be read again."""
        db = self._db
        self._drop("time_name IN (?, ?)", time_name, present_name)
        db.execute(
            """INSERT INTO former_files SELECT NULL, ?, path, json_extract(progress, '$.offset'),
            json_extract(progress, '$.crc') FROM files WHERE json_valid(progress)""",
            [time_name],
        )
        db.execute(
            f"""INSERT OR IGNORE INTO former_times SELECT former_files.id, line, {"part" if has_parts else 0}, stamp,
            written_offset FROM former_files JOIN files USING (path) JOIN rows ON file = files.id
            WHERE time_name = ?""",
            [time_name],
        )

    def names(self) -> list[str]:
        return [name for (name,) in self._db.execute("SELECT DISTINCT time_name FROM former_files")]

    def of(self, path: str) -> list[Former]:
        return list(
            map(Former._make, self._db.execute("SELECT id, length, crc FROM former_files WHERE path = ?", [path]))
        )

    def drop(self, former: Former) -> None:
        self._drop("id = ?", former.id)

    def drop_without_a_file(self) -> None:
        self._drop("path NOT IN (SELECT path FROM files)")

    def drop_unchanged(self, former: Former, file: int) -> None:
        """Once the file has been read again."""
        self._db.execute(
            """DELETE FROM former_times WHERE former = :former AND line IN (
                SELECT rows.line FROM rows LEFT JOIN former_times AS old
                ON former = :former AND old.line = rows.line AND old.part = rows.part WHERE file = :file
                GROUP BY rows.line HAVING min(old.stamp IS rows.stamp AND old.written_offset IS rows.written_offset)
            )""",
            {"former": former.id, "file": file},
        )
        self._drop("id = ? AND NOT EXISTS (SELECT * FROM former_times WHERE former = id)", former.id)

    def _drop(self, condition: str, *arguments: object) -> None:
        for (number,) in self._db.execute(f"SELECT id FROM former_files WHERE {condition}", arguments).fetchall():
            self._db.execute("DELETE FROM former_times WHERE former = ?", [number])
            self._db.execute("DELETE FROM former_files WHERE id = ?", [number])

    def time_of(self, time_name: str, path: str, line: int, part: int) -> tuple[int, int | None] | None:
        """The local time and the stated offset. A line that had one time had it for all its parts."""
        found: tuple[int, int | None] | None = self._db.execute(
            """SELECT stamp, written_offset FROM former_files JOIN former_times ON former = id
            WHERE path = ? AND time_name = ? AND line = ? AND part IN (0, ?) ORDER BY part DESC""",
            (path, time_name, line, part),
        ).fetchone()
        return found
