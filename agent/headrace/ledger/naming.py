"""Gives rows their series, and keeps those whose id has no name yet until it has one."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from headrace.batches.values import pack, unpack
from headrace.connector.contract import Shape, as_name
from headrace.connector.rows import LOCAL_TIME, SERIES, Rows
from headrace.ledger.parts import Part
from headrace_proto.v1.batch_pb2 import Point

_REFRESH_DAYS = 7
_STORED_A_BATCH = 5000
_WHERE_GROUP = "WHERE part = ? AND id = ? AND stamp = ?"


def with_series(rows: Rows, shape: Shape, names: Mapping[str, str]) -> tuple[Rows, Rows]:
    """The rows with their series, and apart from them those whose id is not among `names`."""
    unnamed = rows.take(())
    if not shape.series_columns:
        return rows, unnamed
    if shape.lookup_column and (
        unknown := {raw for raw in set(rows[shape.lookup_column]) if as_name(raw) not in names}
    ):
        ids = rows[shape.lookup_column]
        unnamed = rows.take([index for index, raw in enumerate(ids) if raw in unknown])
        rows = rows.take([index for index, raw in enumerate(ids) if raw not in unknown])
    parts = []
    for column in shape.series_columns:
        texts = {value: as_name(value) for value in set(rows[column])}
        if column == shape.lookup_column:
            texts = {value: names[text] for value, text in texts.items()}
        parts.append(list(map(texts.__getitem__, rows[column])))
    series = parts[0] if len(parts) == 1 else list(map(".".join, zip(*parts, strict=True)))
    return rows.plus({SERIES: series}), unnamed


class Unnamed:
    """The rows of one part that wait for a name, stored whole, as the table last showed each id and local time."""

    def __init__(self, part: Part, lookup_column: str | None) -> None:
        self._part = part.id
        self._records = part.records
        self._db = part.records.db
        self._column = lookup_column or ""
        self.counts: dict[str, int] = {}
        """By id. It is replaced, never changed, so that another thread may read it."""
        self._recount()

    def _recount(self) -> None:
        self.counts = dict(
            self._db.execute("SELECT id, sum(rows) FROM unnamed WHERE part = ? GROUP BY id", [self._part])
        )

    def hold(self, rows: Rows, day: int) -> int:
        """Returns by how many the stored rows have grown. Rows that are stored already cause no write."""
        groups: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
        for index, place in enumerate(zip(map(as_name, rows[self._column]), rows[LOCAL_TIME], strict=True)):
            groups[place].append(index)
        own = Rows({name: column for name, column in rows.columns.items() if not name.startswith("\0")})
        counts = dict(self.counts)
        with self._records.transaction():
            for (raw, local_time), indexes in groups.items():
                stored = _packed(own.take(indexes))
                found = self._db.execute(
                    f"SELECT rows, seen, stored FROM unnamed {_WHERE_GROUP}", (self._part, raw, local_time)
                )
                before, seen, was = found.fetchone() or (0, 0, b"")
                if was != stored or day - seen >= _REFRESH_DAYS:
                    values = (self._part, raw, local_time, len(indexes), day, stored)
                    self._db.execute("REPLACE INTO unnamed VALUES (?, ?, ?, ?, ?, ?)", values)
                    counts[raw] = counts.get(raw, 0) + len(indexes) - before
        growth, self.counts = sum(counts.values()) - sum(self.counts.values()), counts
        return growth

    def release(self, names: Mapping[str, str], columns: Sequence[str]) -> Iterator[Rows]:
        """The rows that now have a name. Each lot is deleted when the next is asked for."""
        ids = [raw for raw in self.counts if raw in names]
        for raw in ids:
            lot = "SELECT stamp, stored FROM unnamed WHERE part = ? AND id = ? ORDER BY stamp LIMIT ?"
            while found := self._db.execute(lot, (self._part, raw, _STORED_A_BATCH)).fetchall():
                # Rows that were stored without a column which is mapped now are left to the pass that the change began.
                whole = [rows for _, stored in found if (rows := _unpacked(stored)).columns.keys() >= set(columns)]
                if whole:
                    yield Rows.join([Rows({name: rows[name] for name in columns}) for rows in whole])
                done = "DELETE FROM unnamed WHERE part = ? AND id = ? AND stamp <= ?"
                self._db.execute(done, (self._part, raw, found[-1][0]))
        if ids:
            self._recount()

    def drop(self, unseen_since: int) -> None:
        """Deletes the rows that no read has seen since a day."""
        if self.counts:
            old = "DELETE FROM unnamed WHERE part = ? AND seen < ?"
            self._db.execute(old, (self._part, unseen_since - _REFRESH_DAYS))
            self._recount()


def _packed(rows: Rows) -> bytes:
    stored = Point()
    for name in sorted(rows.columns):
        pack(rows[name], stored.fields.add(name=name).values)
    return stored.SerializeToString()


def _unpacked(stored: bytes) -> Rows:
    return Rows({field.name: unpack(field.values) for field in Point.FromString(stored).fields})
