"""Rows whose id has no name yet, stored whole, as the table last showed each id and local time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from headrace.batches.values import pack, unpack
from headrace.connector.contract import as_name
from headrace.connector.rows import LOCAL_TIME, Rows
from headrace.ledger.store.file import LedgerFile
from headrace_proto.v1.batch_pb2 import Point

_REFRESH_DAYS = 7
_STORED_A_BATCH = 5000
_WHERE_GROUP = "WHERE part = ? AND id = ? AND stamp = ?"


class UnnamedRows:
    def __init__(self, file: LedgerFile, table: int, lookup_column: str | None) -> None:
        self._table = table
        self._file = file
        self._db = file.db
        self._column = lookup_column or ""
        self.counts: dict[str, int] = {}
        """By id."""
        self._recount()

    def _recount(self) -> None:
        self.counts = dict(
            self._db.execute("SELECT id, sum(rows) FROM unnamed WHERE part = ? GROUP BY id", [self._table])
        )

    def hold(self, rows: Rows, day: int) -> int:
        """Returns by how many the stored rows have grown. Rows that are stored already cause no write."""
        groups: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
        for index, place in enumerate(zip(map(as_name, rows[self._column]), rows[LOCAL_TIME], strict=True)):
            groups[place].append(index)
        own = Rows({name: column for name, column in rows.columns.items() if not name.startswith("\0")})
        counts = dict(self.counts)
        with self._file.transaction():
            for (raw, local_time), indexes in groups.items():
                stored = _packed(own.take(indexes))
                found = self._db.execute(
                    f"SELECT rows, seen, stored FROM unnamed {_WHERE_GROUP}", (self._table, raw, local_time)
                )
                before, seen, was = found.fetchone() or (0, 0, b"")
                if was != stored or day - seen >= _REFRESH_DAYS:
                    values = (self._table, raw, local_time, len(indexes), day, stored)
                    self._db.execute("REPLACE INTO unnamed VALUES (?, ?, ?, ?, ?, ?)", values)
                    counts[raw] = counts.get(raw, 0) + len(indexes) - before
        growth, self.counts = sum(counts.values()) - sum(self.counts.values()), counts
        return growth

    def release(self, names: Mapping[str, str], columns: Sequence[str]) -> Iterator[Rows]:
        """The rows that now have a name. Each lot is deleted when the next is asked for."""
        ids = [raw for raw in self.counts if raw in names]
        for raw in ids:
            lot = "SELECT stamp, stored FROM unnamed WHERE part = ? AND id = ? ORDER BY stamp LIMIT ?"
            while found := self._db.execute(lot, (self._table, raw, _STORED_A_BATCH)).fetchall():
                # Rows that were stored without a column which is mapped now are left to the full scan.
                whole = [rows for _, stored in found if (rows := _unpacked(stored)).columns.keys() >= set(columns)]
                if whole:
                    yield Rows.join([Rows({name: rows[name] for name in columns}) for rows in whole])
                done = "DELETE FROM unnamed WHERE part = ? AND id = ? AND stamp <= ?"
                self._db.execute(done, (self._table, raw, found[-1][0]))
        if ids:
            self._recount()

    def drop(self, unseen_since: int) -> None:
        """Deletes the rows that no read has seen since a day."""
        if self.counts:
            old = "DELETE FROM unnamed WHERE part = ? AND seen < ?"
            self._db.execute(old, (self._table, unseen_since - _REFRESH_DAYS))
            self._recount()


def _packed(rows: Rows) -> bytes:
    stored = Point()
    for name in sorted(rows.columns):
        pack(rows[name], stored.fields.add(name=name).values)
    return stored.SerializeToString()


def _unpacked(stored: bytes) -> Rows:
    return Rows({field.name: unpack(field.values) for field in Point.FromString(stored).fields})
