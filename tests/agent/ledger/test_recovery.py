"""The ledger against a spool that has lost batches, and the other way round."""

import shutil

import pytest

from headrace.ledger.jobs.recover import check_ledger, check_spool
from headrace.timestamps.ranges import covering
from headrace.timestamps.units import HOUR, MINUTE
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL, LANE_LIVE, Account
from tests.agent.ledger.test_completeness import stamp, table_of
from tests.agent.ledger.test_mapping_changes import expected, rows
from tests.support.ledger_rig import MemoryTable, shape, values


def accounts(rig, **fields):
    """What a spool would say that has delivered everything, unless `fields` say otherwise."""
    senders = rig.source.file.db.execute("SELECT epoch, lane, number FROM senders")
    whole = (
        {"epoch": epoch, "lane": lane, "first": 1, "last": last, "delivered": last} for epoch, lane, last in senders
    )
    return [Account(**account | fields) for account in whole]


def ledgers(rig):
    return [table.ledger for table in rig.scheduler.tables]


def reconcile(rig, said):
    return check_spool(rig.source, ledgers(rig), said, rig.source.outbox.unsent())


def test_receipts_stay_while_batches_are_held_and_go_once_they_are_delivered(rig):
    rig.start(table_of(range(-300, 0))).work()
    assert reconcile(rig, accounts(rig, delivered=0)) is None
    assert rig.source.outbox.receipts.are_open
    assert reconcile(rig, accounts(rig)) is None
    assert not rig.source.outbox.receipts.are_open
    assert reconcile(rig, []) is None
    assert rig.work() == []


def test_what_is_still_in_the_outbox_is_not_lost(rig):
    rig.spool_takes = set()
    rig.start(table_of(range(-10, 0))).work()
    assert reconcile(rig, []) is None
    assert rig.source.outbox.receipts.are_open


@pytest.mark.parametrize("restart", [False, True])
def test_just_what_the_spool_lost_is_sent_again_under_its_old_identities(rig, access, restart):
    table = table_of(range(-300, 0), **access)
    rig.start(table).work()
    reconcile(rig, accounts(rig))
    delivered, before = list(rig.records), accounts(rig)
    table.add(stamp(-30), 1)
    rig.work(after=1)
    table.add(stamp(0), 2)
    rig.work(after=1)
    held, rig.records[:] = rig.held(), delivered
    rig.new_records()

    assert "2 of this source's batches" in reconcile(rig, before).reason
    assert values((rig.start(table) if restart else rig).work()) == [-30, 1, 2]
    assert rig.held() == held


def test_a_gap_in_the_spools_numbers_is_a_loss(rig):
    table = table_of([-1])
    rig.start(table).work()
    for minute in range(3):
        table.add(stamp(minute), minute)
        rig.work(after=60)
    assert reconcile(rig, accounts(rig, first=4))
    assert values(rig.work()) == [-1, 0, 1]


def test_a_lost_retraction_is_sent_again_and_spares_what_replaced_it(rig):
    data = rows(50)
    rig.once(MemoryTable(shape(), data))
    reconcile(rig, accounts(rig))
    rig.once(MemoryTable(shape(zone="Europe/Paris"), data))
    rig.records[:] = [record for record in rig.records if record["kind"] != "retract"]
    retracted = rig.source.file.one("SELECT max(number) FROM receipts WHERE batch IS NOT NULL")
    reconcile(rig, accounts(rig, first=retracted + 1))
    rig.work()
    assert rig.held() == expected(range(50), -HOUR)


def test_restored_records_are_noticed_once_and_bring_on_a_pass(rig, tmp_path):
    table = table_of([-9000, -1])
    rig.once(table)
    rig.stop()
    shutil.copy(rig.file, tmp_path / "copy")
    table.add(stamp(-8000), 1)
    rig.once(table)
    said = accounts(rig)
    assert {account.lane for account in said} == {LANE_LIVE, LANE_BACKFILL}
    assert check_ledger(rig.source, ledgers(rig), said) is None
    rig.stop()
    shutil.copy(tmp_path / "copy", rig.file)

    assert "restored" in check_ledger(rig.start(table).source, ledgers(rig), said).reason
    assert values(rig.work()) == [1]
    assert check_ledger(rig.source, ledgers(rig), said) is None


def test_ranges_are_parted_at_their_widest_gaps():
    minutes = [(50, 60), (0, 20), (5, 10), (22, 23), (100, 100)]
    ranges = [(first * MINUTE, last * MINUTE) for first, last in minutes]
    assert covering(ranges, 2) == [(0, 60 * MINUTE), (100 * MINUTE, 100 * MINUTE)]
    assert len(covering(ranges, 9)) == 4
    assert covering([], 3) == []
