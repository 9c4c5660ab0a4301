"""`run --once` on a spool whose damage shows only as the backlog is delivered."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from headrace_launcher.cli import once
from headrace_launcher.runtime import delivery
from tests.support.consumer import upsert
from tests.support.small_plant import CONFIG

PAGE = 4096
ROWS = 3000


@pytest.fixture
def backlog(agent, sqlite, monkeypatch):
    """All the rows wait in the spool, since a folder stands where the target's file should be."""
    sqlite.execute(f"""
        CREATE TABLE m (ts TEXT PRIMARY KEY, kw REAL);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {ROWS})
        INSERT INTO m SELECT datetime('2026-01-01', i || ' minutes'), i + 0.1 FROM n""")
    agent.configure_sql(sqlite, CONFIG | {"chunkLimit": 1000})
    (agent.folder / "values.jsonl").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(delivery, "PATIENCE", 0.5)
        assert not once.run_once(agent.folder)
    (agent.folder / "values.jsonl").rmdir()
    return agent


def places(file):
    """Offsets in the first and the last batch, and of the page that lists what a target lacks."""
    content = file.read_bytes()
    with closing(sqlite3.connect(file)) as db:
        payloads = [payload for (payload,) in db.execute("SELECT payload FROM batches WHERE value_count ORDER BY id")]
        (pending,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'pending'").fetchone()
    inside = [content.index(payload[len(payload) // 2 :][:16]) for payload in (payloads[0], payloads[-1])]
    return [*inside, (pending - 1) * PAGE]


def run_with_late_damage(agent, place, monkeypatch):
    """The spool is damaged once the hosts have found it sound and have ended, which is otherwise left to chance."""
    file, target = agent.folder / "data/spool.db", agent.folder / "values.jsonl"
    target.mkdir()
    read = once._read

    def read_and_damage(supervisor, *others):
        outcomes = read(supervisor, *others)
        if target.is_dir():
            supervisor.spool.dismiss(10)
            while not supervisor.spool.gone:
                supervisor.step()
            with file.open("r+b") as stream:
                stream.seek(places(file)[place])
                stream.write(b"\xff" * 64)
            target.rmdir()
            supervisor.spool = supervisor._new_spool([])
        return outcomes

    with monkeypatch.context() as patch:
        patch.setattr(once, "_read", read_and_damage)
        return once.run_once(agent.folder)


def test_what_it_held_is_read_again_wherever_the_damage_lies(backlog, monkeypatch, capsys):
    sound = shutil.copytree(backlog.folder / "data", backlog.folder / "sound")
    for place in range(3):
        shutil.rmtree(backlog.folder / "data")
        shutil.copytree(sound, backlog.folder / "data")
        assert run_with_late_damage(backlog, place, monkeypatch)
        assert len(upsert(backlog.records())) == ROWS
        assert "The spool cannot account for" in capsys.readouterr().out
        (backlog.folder / "values.jsonl").unlink()


def test_it_fails_if_the_source_no_longer_has_what_was_lost(backlog, sqlite, capsys):
    file = backlog.folder / "data/spool.db"
    offset = places(file)[0]
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(b"\xff" * 64)
    sqlite.execute("DELETE FROM m WHERE kw < 101")
    assert not once.run_once(backlog.folder)
    assert "100 rows of the batches that the spool lost" in capsys.readouterr().out
    assert len(upsert(backlog.records())) == ROWS - 100
