"""The rows that consumers hold of one folder and one set of points, packed in blocks.

The blocks of a holding never overlap, and none crosses midnight UTC. So a first load only appends blocks, a change
rewrites one, and a day's figures are the sum of its blocks' own. A *sealed* block has kept its figures and no rows.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from headrace.batches.digest import PRIME
from headrace.batches.shares import digest_of
from headrace.ledger.store.columns import better_order, loaded, loaded_instants, stored, stored_steps
from headrace.ledger.store.file import LedgerFile
from headrace.timestamps.units import DAY

UNKNOWN, DOUBTFUL = PRIME, PRIME + 1
"""In place of a share: consumers hold values that are not known, or may not hold any."""
_FEW_ROWS = 128
"""Fewer new rows join the block before them, if that has fewer too."""
_MOST_REWRITTEN = 1024
"""A block that is changed is cut to this size, as it may be changed again."""
_MOST_JOINED = 12_000
"""Small blocks waste much of SQLite's pages. They are *loose* until they have been joined, up to this size."""
_FIGURES = "first, last, rows, unknown, doubtful, digest"
_SIGN = 2**63

Key = tuple[int, int, int]
"""An instant, a series and a seq."""
RowMap = dict[Key, tuple[int, int]]
"""Each row's revision and share."""


class HeldRows(NamedTuple):
    """By column, in order of instant."""

    instants: Sequence[int]
    series: Sequence[int]
    seqs: Sequence[int]
    revisions: Sequence[int]
    shares: Sequence[int]

    @staticmethod
    def of(rows: RowMap) -> "HeldRows":
        keys = sorted(rows)
        columns = [*zip(*keys, strict=True), *zip(*map(rows.__getitem__, keys), strict=True)]
        return HeldRows._make(columns or [()] * 5)

    @staticmethod
    def joined(parts: Sequence["HeldRows"]) -> "HeldRows":
        return HeldRows._make(list(chain(*(part[column] for part in parts))) for column in range(5))

    @property
    def keys(self) -> Iterator[Key]:
        return zip(self.instants, self.series, self.seqs, strict=True)

    def as_map(self) -> RowMap:
        return dict(zip(self.keys, zip(self.revisions, self.shares, strict=True), strict=True))

    def part(self, start: int, stop: int) -> "HeldRows":
        return self if stop - start == len(self.instants) else HeldRows._make(column[start:stop] for column in self)

    def between(self, first: int, last: int) -> "HeldRows":
        return self.part(bisect_left(self.instants, first), bisect_right(self.instants, last))

    def take(self, indexes: Sequence[int]) -> "HeldRows":
        return HeldRows._make(list(map(column.__getitem__, indexes)) for column in self)

    @property
    def digest(self) -> int:
        return digest_of(self.instants, self.seqs, self.shares)


class Block(NamedTuple):
    id: int
    first: int
    last: int
    rows: int
    unknown: int
    doubtful: int
    digest: int
    """Of no use if any row is unknown or doubtful."""
    is_sealed: bool


class Holding:
    def __init__(self, file: LedgerFile, number: int, points: frozenset[str], has_series: bool = False) -> None:
        self.id = number
        self.points = points
        self.has_series = has_series
        self._file = file
        self._db = file.db

    def blocks(self, first: int, last: int) -> list[Block]:
        """Those that overlap these instants, oldest first."""
        found = self._select("first <= ? ORDER BY first DESC LIMIT 1", first)
        found += self._select("first > ? AND first <= ? ORDER BY first", first, last)
        return [block for block in found if block.last >= first]

    def following(self, instant: int, count: int) -> list[Block]:
        """Those that begin after it."""
        return self._select("first > ? ORDER BY first LIMIT ?", instant, count)

    def unsealed_before(self, instant: int, count: int) -> list[Block]:
        """Newest first."""
        return self._select("first <= ? AND typeof(shares) != 'null' ORDER BY first DESC LIMIT ?", instant, count)

    def _select(self, condition: str, *arguments: int) -> list[Block]:
        found = f"SELECT id, {_FIGURES}, typeof(shares) = 'null' FROM blocks WHERE holding = ? AND {condition}"
        rows = self._db.execute(found, (self.id, *arguments))
        return [Block._make((*facts, unsigned(digest), sealed)) for *facts, digest, sealed in rows]

    def read(self, block: Block) -> HeldRows:
        found = "SELECT steps, series, seqs, revisions, shares FROM blocks WHERE id = ?"
        steps, *others = self._db.execute(found, [block.id]).fetchone()
        instants = loaded_instants(block.first, steps, block.rows)
        return HeldRows(instants, *(loaded(column, block.rows) for column in others))

    def shares(self, instants: Sequence[int], series: Sequence[int], seqs: Sequence[int]) -> list[int | None]:
        """Those of some rows, where they are held and exact."""
        times, parts = sorted(set(instants)), list[HeldRows]()
        for block in self.blocks(times[0], times[-1]):
            start, stop = bisect_left(times, block.first), bisect_right(times, block.last)
            if start < stop and not block.is_sealed:
                parts.append(self.read(block).between(times[start], times[stop - 1]))
        held = HeldRows.joined(parts)
        exact = [share if share < UNKNOWN else None for share in held.shares]
        if held[:3] == (list(instants), list(series), list(seqs)):
            return exact
        return list(map(dict(zip(held.keys, exact, strict=True)).get, zip(instants, series, seqs, strict=True)))

    def put(self, rows: HeldRows) -> None:
        """They take the place of any with their keys. Those within a sealed block are added to its figures."""
        if not self.has_series and any(rows.series):
            self._db.execute("UPDATE holdings SET has_series = 1 WHERE id = ?", [self.id])
            self.has_series = True
        start, instants = 0, rows.instants
        while start < len(instants):
            day = instants[start] // DAY
            end = min([(day + 1) * DAY, *(block.first for block in self.following(instants[start], 1))])
            stop = bisect_left(instants, end, start)
            before = self._select("first BETWEEN ? AND ? ORDER BY first DESC LIMIT 1", day * DAY, instants[start])
            block = before[0] if before else None
            if block and block.last >= instants[start]:
                inside = bisect_right(instants, block.last, start)
                stop = inside if block.is_sealed or stop - inside >= _MOST_REWRITTEN else stop
            elif block and (block.is_sealed or max(block.rows, stop - start) >= _FEW_ROWS):
                block = None
            if block and block.is_sealed:
                self._join([block, _figures(rows.part(start, stop))])
            elif block:
                self.rewrite(block, self.read(block).as_map() | rows.part(start, stop).as_map())
            else:
                self._insert(rows.part(start, stop))
            start = stop

    def rewrite(self, block: Block, changed: RowMap) -> None:
        self._db.execute("DELETE FROM blocks WHERE id = ?", [block.id])
        rows, start = HeldRows.of(changed), 0
        size = len(changed) // (len(changed) // _MOST_REWRITTEN + 1) + 1
        while start < len(changed):
            stop = bisect_right(rows.instants, rows.instants[min(start + size, len(changed)) - 1])
            self._insert(rows.part(start, stop))
            start = stop

    def _insert(self, rows: HeldRows, is_joined: bool = False) -> None:
        series = stored(rows.series)
        if order := better_order(rows.instants, rows.series, series):
            rows = rows.take(order)
            series = stored(rows.series)
        _, *figures, digest, _ = _figures(rows)
        seqs, revisions, shares = map(stored, (rows.seqs, rows.revisions, rows.shares))
        is_loose = not is_joined and (len(rows.instants) < _MOST_JOINED // 4 or isinstance(revisions, bytes))
        columns = stored_steps(rows.instants), series, seqs, revisions, shares
        facts = self.id, *figures, signed(digest), is_loose, *columns
        self._db.execute(f"INSERT INTO blocks VALUES (NULL{', ?' * 13})", facts)

    def join_some(self, before: int, floors: Sequence[int]) -> bool:
        """Joins the oldest loose block to those beside it, if it ends before an instant. Returns whether there was one.

        Each poll has its own revision, which would cost more than half as much as a share. So each row's is lowered to
        the next of the rising `floors`. They must have 0, and every revision with which a row's is still compared.
        """
        loose = "id = (SELECT id FROM blocks WHERE holding = ? AND is_loose ORDER BY first LIMIT 1) AND last < ?"
        if not (joined := self._select(loose, self.id, before)):
            return False
        first, room = joined[0].first, _MOST_JOINED - joined[0].rows
        start, end = first // DAY * DAY, min(before, (first // DAY + 1) * DAY)
        for block in self._select("first >= ? AND first < ? ORDER BY first DESC LIMIT 1", start, first):
            if not block.is_sealed and block.rows <= room:
                joined, room = [block, *joined], room - block.rows
        for block in self.following(first, _MOST_JOINED // _FEW_ROWS):
            if block.is_sealed or block.last >= end or (room := room - block.rows) < 0:
                break
            joined.append(block)
        rows = HeldRows.joined(list(map(self.read, joined)))
        lowered = {own: floors[bisect_right(floors, own) - 1] for own in set(rows.revisions)}
        self._db.executemany("DELETE FROM blocks WHERE id = ?", ((block.id,) for block in joined))
        self._insert(rows._replace(revisions=list(map(lowered.__getitem__, rows.revisions))), is_joined=True)
        return True

    def seal(self, block: Block) -> None:
        """Lets go of its rows. It joins the sealed blocks beside it on the same day."""
        start, end = (day := block.first // DAY) * DAY, (day + 1) * DAY
        beside = self._select("first >= ? AND first < ? ORDER BY first DESC LIMIT 1", start, block.first)
        beside += self._select("first > ? AND first < ? ORDER BY first LIMIT 1", block.first, end)
        self._join([block, *(each for each in beside if each.is_sealed)])

    def _join(self, blocks: Sequence[Block]) -> None:
        ids, firsts, lasts, *counts, digests, _ = zip(*blocks, strict=True)
        self._db.executemany("DELETE FROM blocks WHERE id = ?", zip(ids))
        figures = min(firsts), max(lasts), *map(sum, counts), signed(sum(digests) % PRIME)
        self._db.execute(f"INSERT INTO blocks (holding, {_FIGURES}) VALUES (?{', ?' * 6})", (self.id, *figures))

    def doubt(self, sealed: Block) -> None:
        self._db.execute("UPDATE blocks SET unknown = 0, doubtful = rows WHERE id = ?", [sealed.id])


def _figures(rows: HeldRows) -> Block:
    may_have_marks = b"\xff" * 7 in array("Q", rows.shares).tobytes()
    marks = [share for share in rows.shares if share >= PRIME] if may_have_marks else []
    counts = len(rows.instants), marks.count(UNKNOWN), marks.count(DOUBTFUL)
    return Block(0, rows.instants[0], rows.instants[-1], *counts, rows.digest, is_sealed=False)


def signed(bits: int) -> int:
    """As SQLite can store 64 bits."""
    return (bits ^ _SIGN) - _SIGN


def unsigned(kept: int) -> int:
    return kept % 2**64
