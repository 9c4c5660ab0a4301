"""The revisions of a ledger that comes from a backup."""

import shutil

from headrace.ledger.jobs.restore import prepare_restored
from headrace.timestamps.units import DAY, HOUR
from tests.agent.ledger.test_completeness import table_of


def test_corrections_win_although_the_old_boxs_clock_had_once_been_ahead(rig, tmp_path):
    table = table_of([-5])
    rig.now += 2 * DAY
    rig.once(table)
    rig.stop()
    made = rig.now = rig.now - 2 * DAY
    shutil.copy(rig.file, tmp_path / "backup")
    for value in range(5):
        table.rows[0]["kw"] = value
        rig.once(table)
    rig.stop()
    rig.now += HOUR
    shutil.copy(tmp_path / "backup", rig.file)
    prepare_restored(rig.file, made, rig.now)
    table.rows[0]["kw"] = 9
    rig.once(table)
    assert [value for *_, value in rig.held()] == [9]
