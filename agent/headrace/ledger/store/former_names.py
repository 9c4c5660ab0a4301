"""The names that a table's ids had before their present ones."""

from collections import defaultdict
from collections.abc import Mapping

import orjson
from xxhash import xxh3_128_digest

from headrace.base.sqlite import as_damage
from headrace.ledger.store.digests import drop_table_digests
from headrace.ledger.store.file import LedgerFile


class FormerNames:
    def __init__(self, file: LedgerFile, table: int) -> None:
        self._file = file
        self._db = file.db
        self._table = table
        self.by_id: dict[str, list[str]] = {}

    def follow(self, names: Mapping[str, str]) -> dict[str, bool]:
        """Takes the lookup as it is now. Returns the names that have moved, each with whether it was another id's."""
        # Monthly tables share one lookup, and so one copy of it.
        text = orjson.dumps(dict(names), option=orjson.OPT_SORT_KEYS)
        digest, known = (
            xxh3_128_digest(text),
            self._file.one("SELECT digest FROM part_lookups WHERE part = ?", self._table),
        )
        was: Mapping[str, str] = names
        if digest != known:
            with as_damage(ValueError):
                was = orjson.loads(self._file.one("SELECT names FROM lookups WHERE digest = ?", known) or text)
            self._db.execute("INSERT OR IGNORE INTO lookups VALUES (?, ?)", (digest, text))
            self._db.execute("REPLACE INTO part_lookups VALUES (?, ?)", (self._table, digest))
            self._db.execute("DELETE FROM lookups WHERE digest NOT IN (SELECT digest FROM part_lookups)")
            if lost := [(self._table, raw, name) for raw, name in was.items() if names.get(raw) != name]:
                drop_table_digests(self._db, self._table)
            self._db.executemany("INSERT OR IGNORE INTO former_names VALUES (?, ?, ?)", lost)
        by_id: defaultdict[str, list[str]] = defaultdict(list)
        for raw, name in self._db.execute("SELECT id, name FROM former_names WHERE part = ?", [self._table]):
            if raw in names and names[raw] != name:
                by_id[raw].append(name)
        self.by_id = dict(by_id)
        former = {name for own in by_id.values() for name in own}
        given = [(raw, name) for raw, name in names.items() if was.get(raw) != name] if was is not names else []
        if moved := {name: name in former for raw, name in given if raw in by_id or name in former}:
            drop_table_digests(self._db, self._table)
        return moved
