"""Years of table maintenance on three databases, under the real agent. STEPS and SEED size it and vary it."""

import os
from contextlib import ExitStack, closing

import pytest

from tests.system.maintenance.machine import Machine
from tests.system.maintenance.running_site import RunningSite
from tests.system.maintenance.writers import WRITERS

SHORT, LONGEST = 750, 2500
STEPS = int(os.environ.get("STEPS", "").strip() or SHORT)
SEED = int(os.environ.get("SEED", "").strip() or 1)
RUNS = [(SEED + n, min(LONGEST, STEPS - done)) for n, done in enumerate(range(0, STEPS, LONGEST))]
"""A long test is several, each with a new plant and the next seed, so that a failure is quick to repeat."""
ALWAYS_TAKEN = ["kill_host", "kill_spool", "stop_and_edit", "edit_mappings", "set_clock_wrong", "restore"]
ALWAYS_TAKEN += ["kill_packing", "packs"]
ALWAYS_TAKEN += ["replace_row", "rotate", "retype", "move_to_view", "swap_names", "cut_bucket", "fix_zone"]
ALWAYS_TAKEN += ["rows of postgres verified by digest", "rows of mariadb verified by digest"]


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(("seed", "steps"), RUNS)
def test_the_consumer_holds_what_the_plant_holds(tmp_path, sqlite, postgres, mariadb, seed, steps):
    print(f"To repeat: make test-maintenance SEED={seed} STEPS={steps}")
    databases = {database.kind: database for database in (sqlite, postgres, mariadb)}
    with ExitStack() as stack:
        writers = {kind: stack.enter_context(closing(WRITERS[kind](each))) for kind, each in databases.items()}
        site = stack.enter_context(RunningSite(tmp_path / "agent", databases))
        machine = Machine(site, writers, seed)
        machine.run(steps)
        site.command("verify", status=int(any(table.feed.awaits_confirmation for table in machine.tables)))
        site.stop()
    proofs = site.consumer.proofs()
    machine.taken.update({"packs": site.packing.count} | {f"days proved by {how}": n for how, n in proofs.items()})
    assert proofs["digest"] > proofs.total() / 3, proofs
    assert "Traceback" not in site.log(), site.log()
    assert steps < SHORT or all(machine.taken[name] for name in ALWAYS_TAKEN)
    print(f"{machine.steps} steps:", ", ".join(f"{name} {times}" for name, times in sorted(machine.taken.items())))
