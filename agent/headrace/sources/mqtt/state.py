"""What must outlast a connection: subscriptions, births, values that wait for one, and which messages were stored.

Counts what goes wrong while reading goes on.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import orjson

from headrace.base.clock import wall_clock
from headrace.base.sqlite import Format, as_damage, connect_as, is_damage, is_full, open_store, transaction
from headrace.connector.contract import Note
from headrace.errors import Busy, Fault
from headrace.sources.mqtt.settings import MAX_HELD_BYTES, MAX_PATHS
from headrace.timestamps.units import DAY, SECOND, iso

_FORMAT = Format(
    "MQTT state",
    application_id=0x48524D51,
    version=1,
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


class Memory:
    def __init__(self, file: Path | None) -> None:
        self._db = open_store(file, _FORMAT)
        try:
            self._paths = {path for (path,) in self._db.execute("SELECT path FROM paths")}
            self._stored = {digest for (digest,) in self._db.execute("SELECT digest FROM stored")}
            self._held_bytes = sum(
                size + _HELD_OVERHEAD for (size,) in self._db.execute("SELECT length(metric) FROM held")
            )
        except sqlite3.Error:
            self.close()  # or Windows would not let a damaged file be moved
            raise

    @classmethod
    def rehearsal(cls, file: Path) -> "Memory":
        """Knows the file's births, and keeps nothing."""
        memory = cls(None)
        if file.exists():
            with closing(connect_as(file, "mode=ro")) as kept:
                facts = kept.execute("SELECT * FROM facts WHERE kind IN ('birth', 'life')")
                memory._db.executemany("INSERT INTO facts VALUES (?, ?, ?)", facts)
        return memory

    def close(self) -> None:
        self._db.close()

    def transaction(self) -> AbstractContextManager[None]:
        """If it fails, this object is out of date and must be closed."""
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


@contextmanager
def as_fault(file: Path) -> Iterator[None]:
    """Or the host would blame its own records, or the network."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        reason = f"The MQTT state {file} cannot be used: {getattr(error, 'strerror', error)}"
        if is_full(error):
            raise Busy(reason, "Free some space on that disk. QoS 1 messages wait at the broker.") from None
        if is_damage(error):
            raise Fault(reason, "Delete the file. Sparkplug aliases then wait for new births.") from None
        raise Fault(reason, "Check the disk and the folder's permissions.") from None


_SHOWN_FOR = DAY
_EXAMPLE_LENGTH = 200
_MAX_KINDS = 40
_ASK = "With requestRebirth, the agent asks the node for its births."


class Trouble(Enum):
    BAD_PAYLOAD = "Messages left out", "Mend the publisher, or narrow topics."
    BAD_METRIC = "Sparkplug values left out", "Mend the publisher."
    BAD_TIME = (
        "Records dated on receipt, with uncertain quality, for their timestamp",
        'Check the publisher\'s clock. For JSON, set timestampFormat, or timestampField ("" for none).',
    )
    NO_ZONE = "Timestamps with no offset that were read as UTC", "Set timeZone, even if it is UTC."
    SAME_INSTANT = "Records of one array that share a path and an instant", "Set nameFields to what tells them apart."
    TOO_MANY_PATHS = (
        f"Values left out, as the source has {MAX_PATHS:,} paths",
        "Narrow topics, or share them among sources. The count begins anew when a topic is removed.",
    )
    OVERFLOW = "QoS 0 messages dropped, as they came faster than they could be stored", "Publish with QoS 1."
    LOST_SESSION = (
        "The broker had lost the session, and with it what was published while the agent was away",
        "Turn on the broker's persistence, and check sessionExpiry and that no other client uses clientId.",
    )
    RIVAL = (
        "The broker keeps closing the connection, as it does when a second client uses the same id",
        "Give each agent a siteName or clientId of its own. What the other client takes does not arrive here.",
    )
    GAP = "Gaps in a Sparkplug node's sequence, where messages were missed", f"A birth may be among them. {_ASK}"
    UNNAMED = "Sparkplug values left out, as no birth could name them", _ASK


@dataclass
class _Count:
    times: int
    last: int
    example: str


class Troubles:
    """The counts outlast a connection and a restart. Each is dropped a day after it last rose."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._counts = {key: _Count(**fields) for key, fields in memory.facts("trouble").items()}
        self._changed: set[str] = set()

    def add(self, trouble: Trouble, example: str, cause: str = "", times: int = 1) -> None:
        key, now = f"{trouble.name}:{cause}", wall_clock()
        if key not in self._counts and len(self._counts) >= _MAX_KINDS:
            key = f"{trouble.name}:"
        before = self._counts.get(key)
        times += before.times if before and now - before.last < _SHOWN_FOR else 0
        shown = "".join(letter if letter.isprintable() else "\ufffd" for letter in example[:_EXAMPLE_LENGTH])
        self._counts[key] = _Count(times, now, shown)
        self._changed.add(key)

    def save(self) -> None:
        while self._changed:
            key = self._changed.pop()
            self._memory.set_fact("trouble", key, self._counts[key])

    def notes(self) -> list[Note]:
        notes = []
        for key, count in self._counts.items():
            name, _, cause = key.partition(":")
            if wall_clock() - count.last < _SHOWN_FOR:
                what, remedy = Trouble[name].value
                last = f"last at {iso(count.last - count.last % SECOND)}: {count.example}"
                notes.append(Note(f"{what}{cause and f' ({cause})'}: {count.times:,}, {last}", remedy, warning=True))
        return notes
