"""Lets go of the entries of tables that have been dropped, as a historian drops its oldest month."""

from collections.abc import Sequence

from headrace.connector.rows import BEGINNING, END
from headrace.ledger.entries import Entries, Entry
from headrace.ledger.parts import Part
from headrace.ledger.table_ledger import KEEP_GONE_DAYS
from headrace.timestamps.units import DAY

_ENTRIES_A_CALL = 50_000


def prune_absent_parts(present: Sequence[Part], now: int) -> None:
    """Does a little with each call. Only parts whose book goes on are pruned: a mapping that is gone may come back."""
    if not present:
        return
    records, ids, books = present[0].records, {part.id for part in present}, {part.book for part in present}
    has_entries = "EXISTS (SELECT * FROM shelves JOIN entries ON shelf = shelves.id WHERE part = parts.id)"
    for number, book in records.db.execute(f"SELECT id, book FROM parts WHERE {has_entries}").fetchall():
        if number in ids or book not in books:
            continue
        part = Part(records, number)
        part.progress.missing_since = part.progress.missing_since or now
        part.save()
        if now - part.progress.missing_since <= KEEP_GONE_DAYS * DAY:
            continue
        entries = Entries(part, part.progress.dating)
        found = map(Entry._make, entries.between(entries.reach(BEGINNING, END, _ENTRIES_A_CALL), END))
        if sent := [entry for entry in found if not entry.waiting]:
            with records.transaction():
                entries.forget(sent)
                part.progress.start_over()
                part.save()
            return
