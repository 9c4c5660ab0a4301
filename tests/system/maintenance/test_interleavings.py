"""The maintenance machine with the reads seeded too, so that a race can be repeated. RUNS and SEED size and vary it."""

import logging
import os
import random
from contextlib import closing

import pytest

from tests.system.maintenance.machine import Machine
from tests.system.maintenance.stepped_site import SteppedSite
from tests.system.maintenance.tables import KINDS
from tests.system.maintenance.writers import WRITERS

RUNS = int(os.environ.get("RUNS", "").strip() or 3)
SEED = int(os.environ.get("SEED", "").strip() or 1)
PLANTS = [(seed, list(WRITERS)[seed % len(WRITERS)]) for seed in range(SEED, SEED + RUNS)]
STEPS, ROUND = 200, 24


@pytest.mark.parametrize(("seed", "product"), PLANTS)
def test_the_consumer_holds_what_the_plant_holds_wherever_the_reads_fall(request, tmp_path, caplog, seed, product):
    print(f"To repeat: make test-interleavings SEED={seed} RUNS=1")
    database = request.getfixturevalue(product)
    kinds = random.Random(seed).sample(KINDS, 2)
    with (
        closing(WRITERS[database.kind](database)) as writer,
        pytest.MonkeyPatch.context() as monkeypatch,
        SteppedSite(tmp_path, database, seed, monkeypatch) as site,
    ):
        Machine(site, {database.kind: writer}, seed, kinds, ROUND).run(STEPS)
    assert not [record for record in caplog.records if record.exc_info and record.levelno >= logging.ERROR]
