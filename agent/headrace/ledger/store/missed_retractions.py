"""Retractions that a target did not get. Unlike rows they cannot be read again, so they are kept whole."""

from collections.abc import Collection
from typing import NamedTuple

from headrace.ledger.store.file import LedgerFile
from headrace.timestamps.ranges import Range


class Missed(NamedTuple):
    id: int
    target: str
    table: int
    first: int
    end: int
    batch: bytes


class MissedRetractions:
    def __init__(self, file: LedgerFile) -> None:
        self._db = file.db
        self._wants_none: dict[str, bool] = file.cache()
        """By target. Every turn of an idle source asks."""

    def keep(self, target: str, table: int, span: Range, batch: bytes, is_wanted: bool) -> None:
        """One that `is_wanted` is sent as soon as the target is there. The others wait for a resend."""
        facts = target, is_wanted, table, *span, batch
        self._db.execute("INSERT INTO missed_retractions VALUES (NULL, ?, ?, ?, ?, ?, ?)", facts)
        self._wants_none.clear()

    def want(self, target: str, span: Range) -> None:
        wanted = "UPDATE missed_retractions SET is_wanted = 1 WHERE target = ? AND end > ? AND first < ?"
        self._db.execute(wanted, (target, *span))
        self._wants_none.clear()

    def following(self, targets: Collection[str]) -> Missed | None:
        oldest = """SELECT id, target, part, first, end, batch FROM missed_retractions
            WHERE target = ? AND is_wanted = 1 ORDER BY id LIMIT 1"""
        for target in targets:
            if target not in self._wants_none and (row := self._db.execute(oldest, (target,)).fetchone()):
                return Missed._make(row)
            self._wants_none[target] = True
        return None

    def remove(self, missed: Missed) -> None:
        self._db.execute("DELETE FROM missed_retractions WHERE id = ?", (missed.id,))

    def clear(self, target: str) -> None:
        self._db.execute("DELETE FROM missed_retractions WHERE target = ?", (target,))
