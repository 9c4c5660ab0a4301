"""A plant that keeps adding, back-dating and changing rows, as its seed decides."""

import base64
import random
import sqlite3
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count

from tests.support.plant_tables import insert, time_type
from tests.support.waiting import wait_until

_PERIOD = 0.15


class Writer:
    """Writes the table `m`. No two versions of any rows share a `kw`, so each can be traced."""

    def __init__(self, database, seed):
        self._database = database
        self._chance = random.Random(f"{seed} writer")
        self._readings = count(1)
        self._rows = 0
        self._turns = 0
        self._failure = None
        self._lock = threading.RLock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        database.execute(f"""
            CREATE TABLE m (id INTEGER PRIMARY KEY, ts {time_type(database)}, kw DOUBLE PRECISION, note TEXT);
            CREATE INDEX by_time ON m (ts)""")

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    @contextmanager
    def paused(self):
        with self._lock:
            yield

    def carry_on(self, turns=5):
        """Returns once so many more turns of writing are committed."""
        goal = self._turns + turns
        try:
            wait_until(lambda: self._turns >= goal, 60, "the writer")
        except TimeoutError as error:
            raise error from self._failure

    def add_history(self, rows, note_bytes=0):
        """Adds rows of two days ago and before, in one statement. Returns their notes, which do not compress much."""
        with self._lock:
            notes = [base64.b64encode(self._chance.randbytes(note_bytes * 3 // 4)).decode() for _ in range(rows)]
            now = datetime.now(UTC)
            insert(self._database, [self._row(now - timedelta(2, self._rows), note) for note in notes])
            return notes

    def _row(self, moment, note):
        self._rows += 1
        return self._rows, f"{moment:%F %T}", self._reading(), note

    def _reading(self):
        return next(self._readings) + 0.25

    def _run(self):
        while not self._stopping.wait(_PERIOD):
            with self._lock:
                try:
                    self._database.execute(self._statements())
                    self._turns += 1
                except (RuntimeError, sqlite3.OperationalError) as error:  # the database is down
                    self._failure = error

    def _statements(self):
        chance, now = self._chance, datetime.now(UTC)
        # Stamps are whole seconds, so many rows share one. Late rows fall inside the recheck window, and far outside.
        ages = [0] * chance.randint(1, 3) + [chance.randint(1, chance.choice([30, 3000, 100_000]))]
        rows = [self._row(now - timedelta(seconds=age), chance.choice(["ok", "Störung", "停止"])) for age in ages]
        recent, any_row = self._rows - chance.randint(0, 20), chance.randint(1, self._rows)
        changes = (f"UPDATE m SET kw = {self._reading()} WHERE id = {row}" for row in (recent, any_row))
        return ";".join([f"INSERT INTO m VALUES {', '.join(map(repr, rows))}", *changes])
