"""A ledger of 0.1.0 is packed in place, with `kill -9` in the middle. FAULTS=long kills more often."""

import random
import shutil
import sqlite3
from contextlib import closing

import psutil
import pytest

from headrace.connector.rows import BEGINNING, END
from headrace.ledger.store.file import LedgerFile
from headrace.ledger.store.path_set import PathSet
from tests.golden.released import execute, succeed, unpack
from tests.support.fault_sizes import LONG, SEED
from tests.support.small_packs import SmallPacks
from tests.support.small_plant import has_ended
from tests.support.waiting import wait_until

PATIENCE = 90
KILLS = 20 if LONG else 2


def entries_of(ledger):
    """Each one's address, and as much of its fingerprint as every pack keeps."""
    with closing(LedgerFile(ledger)) as file:
        assert file.one("PRAGMA integrity_check") == "ok"
        path_sets = [PathSet(file, number) for (number,) in file.db.execute("SELECT id FROM books").fetchall()]
        found = sorted((*e.address, e.fingerprint % 2**24) for each in path_sets for e in each.between(BEGINNING, END))
        return found, file.one("SELECT count(*) FROM entries")


def kill_while_packing(agent, packing, writes):
    packing.arm(writes)
    process = agent.start()
    packing.await_death(PATIENCE)
    victims = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.wait()
    wait_until(lambda: all(map(has_ended, victims)), PATIENCE)


@pytest.mark.timeout(900)
def test_an_upgrade_goes_on_after_each_kill_and_gives_the_disk_back(agent):
    unpack("late", agent)
    ledger, packing, chance = agent.folder / "data/sources/plant.db", SmallPacks(agent), random.Random(SEED)
    agent.env["PACK_ROWS"] = "500"
    with closing(sqlite3.connect(ledger)) as db:
        old = sorted(db.execute("SELECT shelf, instant, series, seq, fingerprint & 0xFFFFFF FROM entries"))
    size, loose = ledger.stat().st_size, [len(old)]
    for _ in range(KILLS):
        kill_while_packing(agent, packing, chance.randint(5, 9))
        entries, left = entries_of(ledger)
        assert entries == old
        loose.append(left)
    assert 0 < loose[1] < loose[0]

    succeed(agent, "run", "--once")
    assert entries_of(ledger) == (old, 0)
    assert ledger.stat().st_size < size * 0.75
    with closing(sqlite3.connect(ledger)) as db:
        assert db.execute("SELECT sum(sent), sum(corrected) FROM days").fetchone() == (len(old), 0)
        assert db.execute("SELECT sum(rows), sum(unknown) FROM blocks").fetchone() == (len(old), 0)
        assert db.execute("SELECT sum(length(fingerprints)) FROM packs").fetchone()[0] < 4 * len(old)
    execute(agent.folder / "plant.db", "UPDATE dense SET c7 = 1 WHERE rowid = 3000")
    assert agent.run("verify").returncode == 1
    succeed(agent, "run", "--once")
    with closing(sqlite3.connect(ledger)) as db:
        assert db.execute("SELECT sum(sent), sum(corrected) FROM days").fetchone() == (len(old), 1)


@pytest.mark.timeout(900)
def test_a_half_packed_ledger_is_verified_backed_up_and_restored(agent):
    unpack("late", agent)
    ledger, backup = agent.folder / "data/sources/plant.db", str(agent.folder / "box.zip")
    agent.env["PACK_ROWS"] = "500"
    kill_while_packing(agent, SmallPacks(agent), 9)
    entries, loose = half_packed = entries_of(ledger)
    assert 0 < loose < len(entries)
    succeed(agent, "verify")
    succeed(agent, "backup", backup)
    assert entries_of(ledger) == half_packed

    shutil.rmtree(agent.folder / "data")
    succeed(agent, "restore", backup)
    assert entries_of(ledger) == half_packed
    execute(agent.folder / "plant.db", "UPDATE dense SET c7 = 1234 WHERE rowid = 3000")
    succeed(agent, "run", "--once")
    with closing(sqlite3.connect(ledger)) as db:
        assert db.execute("SELECT sum(sent), sum(corrected) FROM days").fetchone() == (len(entries), 1)
    corrected, loose = entries_of(ledger)
    assert len(set(corrected) - set(entries)) == len(set(entries) - set(corrected)) == 1
    assert loose <= 1  # that row's entry, if packing came to it before the scan did
    succeed(agent, "verify")
