"""What must outlast a connection: subscriptions, births, values that wait for one, and which messages were stored."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

import orjson

from headrace.base.sqlite import as_damage, connect_as, open_store, transaction
from headrace.connector.state import StateFormat
from headrace.sources.mqtt.limits import MAX_HELD_BYTES, MAX_PATHS

FORMAT = StateFormat(
    "MQTT state",
    application_id=0x48524D51,
    version=1,
    file="mqtt.db",
    cost_of_loss="Sparkplug aliases then wait for new births.",
    schema="""
    CREATE TABLE facts (kind TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (kind, key));
    CREATE TABLE paths (path TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE topics (topic TEXT PRIMARY KEY, last BLOB NOT NULL, retained BLOB);
    CREATE TABLE stored (digest BLOB NOT NULL);
    CREATE TABLE held (owner TEXT NOT NULL, metric BLOB NOT NULL, outlived INTEGER NOT NULL DEFAULT 0);
    CREATE INDEX held_by_owner ON held (owner, outlived)""",
)
_STORED_KEPT = 5000
"""Well over what can be in flight."""
_HELD_OVERHEAD = 64


class MqttState:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._paths = {path for (path,) in db.execute("SELECT path FROM paths")}
        self._stored = {digest for (digest,) in db.execute("SELECT digest FROM stored")}
        self._held_bytes = sum(size + _HELD_OVERHEAD for (size,) in db.execute("SELECT length(metric) FROM held"))

    @classmethod
    @contextmanager
    def dry_run(cls, file: Path) -> Iterator["MqttState"]:
        """Knows the file's births, and keeps nothing."""
        with closing(open_store(None, FORMAT)) as db:
            if file.exists():
                with closing(connect_as(file, "mode=ro")) as kept:
                    facts = kept.execute("SELECT * FROM facts WHERE kind IN ('birth', 'life')")
                    db.executemany("INSERT INTO facts VALUES (?, ?, ?)", facts)
            yield cls(db)

    def transaction(self) -> AbstractContextManager[None]:
        """If it fails, this object is out of date and must not be used again."""
        return transaction(self._db)

    def facts(self, kind: str) -> dict[str, Any]:
        with as_damage(orjson.JSONDecodeError):
            found = self._db.execute("SELECT key, value FROM facts WHERE kind = ?", (kind,))
            return {key: orjson.loads(value) for key, value in found}

    def set_fact(self, kind: str, key: str, value: object) -> None:
        self._db.execute("REPLACE INTO facts VALUES (?, ?, ?)", (kind, key, orjson.dumps(value)))

    def admits(self, path: str) -> bool:
        if path not in self._paths and len(self._paths) < MAX_PATHS:
            self._paths.add(path)
            self._db.execute("INSERT INTO paths VALUES (?)", (path,))
        return path in self._paths

    def forget_paths(self) -> None:
        self._paths.clear()
        self._db.execute("DELETE FROM paths")

    def knows_retained(self, topic: str, digest: bytes) -> bool:
        """A message comes unmarked when it is published, and marked as retained with each later subscription."""
        known = self._db.execute("SELECT last, retained FROM topics WHERE topic = ?", (topic,)).fetchone()
        self._db.execute("UPDATE topics SET retained = ? WHERE topic = ?", (digest, topic))
        return digest in (known or ())

    def note_last(self, topic: str, digest: bytes, retained: bool) -> None:
        self._db.execute(
            """INSERT INTO topics VALUES (?, ?, ?)
            ON CONFLICT (topic) DO UPDATE SET last = excluded.last, retained = coalesce(excluded.retained, retained)""",
            (topic, digest, digest if retained else None),
        )

    def was_stored(self, digest: bytes) -> bool:
        """Before this connection, which is the only time from which a broker delivers again."""
        return digest in self._stored

    def note_stored(self, digest: bytes) -> None:
        self._db.execute("INSERT INTO stored VALUES (?)", (digest,))

    def prune(self) -> None:
        for table, kept in ("stored", _STORED_KEPT), ("topics", 2 * MAX_PATHS):
            self._db.execute(f"DELETE FROM {table} WHERE rowid <= (SELECT max(rowid) FROM {table}) - ?", (kept,))

    def hold(self, owner: str, metric: bytes) -> bool:
        """False if there is no room."""
        if self._held_bytes + len(metric) + _HELD_OVERHEAD > MAX_HELD_BYTES:
            return False
        self._held_bytes += len(metric) + _HELD_OVERHEAD
        self._db.execute("INSERT INTO held (owner, metric) VALUES (?, ?)", (owner, metric))
        return True

    def held_counts(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT owner, count(*) FROM held GROUP BY owner"))

    def outlive(self, owner: str) -> None:
        """The session in which its held values were published has ended."""
        self._db.execute("UPDATE held SET outlived = 1 WHERE owner = ? AND outlived = 0", (owner,))

    def release(self, owner: str) -> list[tuple[bytes, bool]]:
        held = self._db.execute("SELECT metric, outlived FROM held WHERE owner = ? ORDER BY rowid", (owner,)).fetchall()
        self._db.execute("DELETE FROM held WHERE owner = ?", (owner,))
        self._held_bytes -= sum(len(metric) + _HELD_OVERHEAD for metric, _ in held)
        return held
