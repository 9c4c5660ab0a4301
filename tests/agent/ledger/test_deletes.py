"""Deletes, purges, and retracting by hand."""

from collections import deque
from dataclasses import replace

import pytest

from headrace.connector.contract import Point
from headrace.errors import Fault
from headrace.findings import has_fault
from headrace.host import requests
from headrace.host.calendar import calendars
from headrace.host.status import table_status
from headrace.ledger.jobs import deletes, verify_resend
from headrace.ledger.store.entries import Entries
from headrace.timestamps.units import DAY, MINUTE
from headrace_proto.v1.source_pb2 import CalendarsRequest, RetractRequest, VerifyRequest
from tests.agent.ledger.test_completeness import NOON, stamp, table_of
from tests.agent.ledger.test_identity import CHICAGO, named, night, sensors
from tests.support.ledger_rig import MemoryTable, Rig, RigSession, shape, values

SENDING = shape(sends_deletes=True, order_column="id")


def held(rig):
    return sorted(value for *_, value in rig.held())


def in_table(table):
    return sorted(row["kw"] for row in table.rows)


def settle(rig):
    for seconds in 86_401, 61, 61:
        rig.work(after=seconds)


def tally(rig):
    return rig.ask(verify_resend.verify(rig.ledger))[0]


def on_calendar(rig):
    return calendars(rig.source.file, (), CalendarsRequest()).tables[0].totals.deleted


def retract(rig, **fields):
    return rig.ask(requests.retract(RigSession(rig), RetractRequest(**fields)))


def test_by_default_deletes_are_counted_and_purges_are_not(rig, access):
    table = table_of(range(-300, 0), **access)
    rig.once(table)
    deleted = [table.rows.pop(place) for place in (299, 200, 101)]
    del table.rows[:100]
    assert (tally(rig).deleted, tally(rig).unretracted, on_calendar(rig)) == (3, 0, 0)
    assert rig.once(table) == []
    assert (tally(rig).deleted, on_calendar(rig)) == (3, 3)
    table.rows.append(deleted[1])
    assert tally(rig).deleted == 2
    del table.rows[:50]
    rig.once(table)
    rig.now += 40 * DAY
    assert rig.once(table) == []
    assert (tally(rig).deleted, on_calendar(rig)) == (2, 2)


@pytest.mark.parametrize("running", [False, True])
def test_deletes_are_retracted_where_asked_and_a_purge_beside_them_is_not(rig, access, running):
    table = table_of(range(-300, 0), SENDING, **access)
    rig.start(table).work()
    deleted = [table.rows.pop(place) for place in (299, 290, 200, 199, 101)]
    del table.rows[:100]
    assert tally(rig).unretracted == 5
    settle(rig) if running else rig.once(table)
    assert held(rig) == list(range(-300, -200)) + in_table(table)
    assert (tally(rig).deleted, tally(rig).unretracted) == (5, 0)
    table.rows += deleted
    rig.once(table)
    assert held(rig) == list(range(-300, 0))


def test_a_purge_that_reaches_into_the_window_is_no_delete_although_the_ledger_still_has_older_rows(rig, access):
    table = table_of(range(-300, 0), SENDING, **access)
    rig.start(table).work()
    del table.rows[:290]
    assert rig.work(after=61) + rig.work(after=61) == []
    assert on_calendar(rig) == 0


@pytest.mark.parametrize("seen_empty", [False, True])
def test_an_emptied_table_is_never_retracted(rig, seen_empty):
    table = table_of(range(-300, 0), SENDING)
    rig.once(table)
    table.rows.clear()
    if seen_empty:
        rig.once(table)
    table.add(stamp(-5000), 1, id=1000)
    table.add(stamp(0), 2, id=1001)
    rig.once(table)
    assert len(rig.held()) == 302


@pytest.mark.parametrize("polls_between", [1, 3])
def test_a_ring_buffer_with_late_rows_is_never_retracted(rig, polls_between):
    table = MemoryTable(SENDING, deque(maxlen=12))
    rig.start(table).work()
    for number in range(120):
        table.add(stamp((number * 10 - 45 * (number % 4 == 3)) / 60 - 20), number, id=number % 12)
        if number % polls_between == 0:
            rig.work(after=61)
    settle(rig)
    assert held(rig) == list(range(120))


def test_each_tag_is_purged_on_its_own(rig):
    table = MemoryTable(shape(sends_deletes=True, series_columns=("tag",)))
    for number in range(100):
        table.add(stamp(number - 100), number, tag="ab"[number % 2])
    rig.once(table)
    table.rows[:] = [row for row in table.rows if (row["kw"] > 60 if row["tag"] == "a" else row["kw"] != 11)]
    rig.once(table)
    assert held(rig) == [number for number in range(100) if number != 11]


@pytest.mark.parametrize("place", [0, 5])
def test_the_old_instant_of_an_edited_time_is_retracted(rig, place):
    table = table_of(range(-100, 0, 10), shape(sends_deletes=True, key_columns=("id",)))
    rig.once(table)
    table.rows[place]["ts"] = stamp(-35)
    rig.once(table)
    assert held(rig) == in_table(table)
    assert ("kw", NOON - 35 * MINUTE, table.rows[place]["kw"]) in rig.held()


@pytest.mark.parametrize("is_copy", [False, True])
def test_an_edited_time_without_a_witness_is_retracted_unless_another_table_keeps_it(rig, is_copy):
    keyed = shape(sends_deletes=True, key_columns=("id",))
    table = table_of(range(-500, -200, 10), keyed)
    other = MemoryTable(replace(keyed, origin="all"), [dict(row) for row in table.rows] if is_copy else table.rows)
    rig.start(table, other).work()
    table.rows[1]["ts"] = stamp(-475)
    del table.rows[0]
    rig.ask(rig.ledger.read_again(NOON - DAY, NOON))
    rig.ask(deletes.settle_gone_rows(rig.ledger))  # before the other table's turn
    settle(rig)
    retracted = [record["tsSource"] for record in rig.records if record["kind"] == "retract"]
    assert retracted == ([] if is_copy else [NOON - 490 * MINUTE])
    assert ("kw", NOON - 475 * MINUTE, -490) in rig.held()


def test_the_survivor_of_two_rows_with_one_timestamp_stays_under_its_seq(rig):
    table = table_of([-9, -5, -1], SENDING)
    rig.once(table)
    table.add(stamp(-5), 7, id=7)
    rig.once(table)
    del table.rows[1]
    assert [record.get("seq") for record in rig.once(table) if record["kind"] != "retract"] == [1]
    assert held(rig) == [-9, -1, 7]


def test_a_row_that_moves_to_another_table_was_not_deleted(rig):
    live, archive = table_of(range(-50, 0), SENDING), table_of([], shape(sends_deletes=True, origin="archive"))
    rig.start(live, archive).work()
    archive.rows.append(live.rows.pop(40))
    settle(rig)
    assert len(rig.records) == 50
    assert tally(rig).deleted == 0


def test_turning_it_on_retracts_earlier_deletes(rig):
    table = table_of(range(-50, 0))
    rig.once(table)
    del table.rows[20]
    rig.once(table)
    rig.once(MemoryTable(SENDING, table.rows))
    assert held(rig) == in_table(table)


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize("meant", [False, True])
def test_a_mass_disappearance_waits_for_confirmation(rig, running, meant):
    table = table_of(range(-600, 0), SENDING)
    rig.start(table).work()
    whole, table.rows = table.rows, table.rows[::2]
    settle(rig) if running else rig.once(table)
    (warning,) = table_status(rig.scheduler.tables[0]).findings
    assert "retract plant --deleted" in warning.remedy
    assert has_fault(rig.ask(requests.verify(RigSession(rig), VerifyRequest())).tables[0].findings)
    assert len(rig.held()) > 560
    if meant:
        assert retract(rig, deleted=True, dry_run=True).paths[0].rows == len(rig.held()) - 300
        assert not retract(rig, deleted=True).findings
    else:
        table.rows = whole
        settle(rig) if running else rig.once(table)
    assert held(rig) == in_table(table)
    assert not table_status(rig.scheduler.tables[0]).findings


@pytest.mark.parametrize("turns", range(0, 60, 5))
def test_a_crash_or_a_fault_while_deletes_are_examined_loses_nothing(rig, turns):
    table = table_of([*range(-200, 0), -100], SENDING)
    rig.once(table)
    del table.rows[100]
    del table.rows[50:55]
    del table.rows[:20]
    rig.start(table, mode="once")
    for _ in range(turns):
        rig.turn()

    def refuse():
        raise Fault("Permission denied")

    table.on_chunk = refuse
    rig.turn()
    table.on_chunk = lambda: None
    rig.once(table)
    assert held(rig) == list(range(-200, -180)) + in_table(table)


def test_a_path_that_is_no_longer_mapped_is_retracted_by_hand_and_sent_if_it_is_mapped_again(rig):
    table = table_of(range(-50, 0))
    rig.once(table)
    rig.once(MemoryTable(shape(points=(Point("power", ("kw",)),)), table.rows))
    (path,) = retract(rig, path_pattern="plant/*/KW", dry_run=True).paths
    assert (path.path, path.rows, path.first, path.is_mapped) == ("plant/m/kw", 50, NOON - 50 * MINUTE, False)
    assert len(rig.held()) == 100
    retract(rig, path_pattern="plant/m/kw")
    assert {point for point, *_ in rig.held()} == {"power"}
    rig.new_records()
    assert values(rig.once(table)) == list(range(-50, 0))


def test_a_mapped_range_stays_void_until_it_is_resent_and_verify_says_so(rig):
    table = MemoryTable(shape(series_columns=("tag",)))
    for number in range(20):
        table.add(stamp(number - 20), number, tag="ab"[number % 2])
    rig.once(table)
    retract(rig, path_pattern="plant/m/a.*", start=NOON - 10 * MINUTE)
    rig.once(table)
    assert held(rig) == [*range(10), *range(11, 20, 2)]
    assert "by hand" in rig.ask(requests.verify(RigSession(rig), VerifyRequest())).tables[0].findings[0].reason
    rig.ask(verify_resend.resend(rig.ledger, NOON - 10 * MINUTE, NOON))
    assert held(rig) == list(range(20))
    assert not rig.ask(requests.verify(RigSession(rig), VerifyRequest())).tables[0].findings


def test_a_backfill_finds_an_old_change_at_once(rig):
    table = table_of(range(-3000, 0))
    rig.start(table, backFillDepth=60, backFillHours="22:00-05:00").work()
    table.rows[0]["kw"] = 1
    rig.scheduler.backfill(full_speed=True)
    assert rig.scheduler.tables[0].has_work
    assert values(rig.work()) == [1]
    assert not rig.scheduler.tables[0].has_work


def findings(rig):
    return [f.reason for t in rig.ask(requests.verify(RigSession(rig), VerifyRequest())).tables for f in t.findings]


def test_a_purge_after_start_from_was_moved_forward_is_not_retracted(rig):
    table = table_of(range(-300, 0), SENDING)
    rig.once(table)
    later = {"startFrom": "2026-06-01T10:00:00"}
    rig.once(table, **later)
    del table.rows[:195]
    rig.once(table, **later)
    assert len(rig.held()) == 300


def test_a_purge_after_a_resend_from_before_start_from_is_not_retracted(rig):
    table, start = table_of(range(-300, 0), SENDING), {"startFrom": "2026-06-01T10:00:00"}
    rig.once(table, **start)
    rig.ask(verify_resend.resend(rig.ledger, NOON - DAY, NOON))
    del table.rows[:195]
    rig.once(table, **start)
    assert len(rig.held()) == 300


def test_a_ring_buffer_whose_clock_was_ahead_for_a_while_is_not_retracted(rig):
    table = MemoryTable(SENDING, deque(maxlen=30))
    rig.start(table).work()
    for n in range(80):
        table.add(stamp(n + 60.5 * (10 <= n < 15)), n, id=n)
        rig.work(after=60)
    settle(rig)
    assert held(rig) == list(range(80))


def test_a_ring_buffer_with_a_backdated_row_at_the_first_load_is_not_retracted(rig):
    table = table_of(range(-200, 0), SENDING)
    table.rows[-5]["ts"] = "2000-01-01 00:00:00"
    rig.once(table)
    for _ in range(10):
        del table.rows[:10]
        rig.once(table)
    assert len(rig.held()) == 200


def test_turning_deletes_on_does_not_retract_what_a_ring_buffer_dropped(rig):
    table = table_of([-10, -9, -8, -7, -6, -20, -5], shape(order_column="id"))
    for n, row in enumerate(table.rows):
        row["id"] = n
    rig.once(table)
    del table.rows[:3]
    rig.once(table)
    counted = tally(rig).deleted
    rig.once(MemoryTable(SENDING, table.rows))
    assert (counted, len(rig.held())) == (0, 7)


def test_a_ring_slot_that_gets_a_late_row_with_the_same_value_is_no_edited_time(rig):
    table = MemoryTable(shape(sends_deletes=True, key_columns=("id",)))
    for slot in range(10):
        table.add(stamp(slot - 10), 1, id=slot)
    rig.once(table)
    table.rows[0] = {"ts": stamp(-1.5), "kw": 1, "id": 0}
    rig.once(table)
    assert len(rig.held()) == 11


def test_retracting_a_renamed_tags_old_path_leaves_verify_clean(rig):
    table = sensors({"1": "inlet", "2": "outlet"})
    rig.once(table)
    table.names = {"1": "feed", "2": "outlet"}
    rig.once(table)
    retract(rig, path_pattern="plant/m/inlet.*")
    rig.once(table)
    assert findings(rig) == []


def test_a_purge_by_local_time_into_a_repeated_hour_is_no_delete(rig):
    table = named("log", night(), zone=CHICAGO, order_column="id", sends_deletes=True)
    rig.once(table)
    table.rows[:] = [row for row in table.rows if row["ts"] >= "2025-11-02 01:30:00"]
    unretracted = tally(rig).unretracted
    rig.once(table)
    assert (unretracted, len(rig.held())) == (0, 48)


def test_a_few_deletes_in_a_table_that_has_grown_need_no_confirmation(rig):
    table = table_of([-2000], SENDING)
    rig.start(table, backFillDepth=7200).work()
    table.rows += table_of([n / 20 for n in range(-1000, 0)]).rows
    rig.work(after=61)
    del table.rows[500:525]
    settle(rig)
    assert rig.ledger.state.gone.unconfirmed == 0


def test_a_purge_into_the_window_costs_work_in_proportion(tmp_path, monkeypatch):
    calls, real = [], Entries.extents
    monkeypatch.setattr(Entries, "extents", lambda *args: calls.append(1) or real(*args))
    counts = []
    for size in 500, 2000:
        (folder := tmp_path / str(size)).mkdir()
        rig, table = Rig(folder), table_of(range(-size, 0))
        rig.start(table).work()
        del table.rows[:-10]
        calls.clear()
        rig.work(after=61), rig.work(after=61)
        counts.append(len(calls))
        rig.stop()
    assert counts[1] < 6 * counts[0], counts


def test_a_late_change_to_a_bucket_does_not_read_all_history(rig):
    table = table_of(range(-1000, 0), shape(aggregates=True))
    rig.start(table).work()
    table.rows[-2]["kw"], table.fetched = 5, 0
    rig.work(after=61)
    assert 5 in held(rig)
    assert table.fetched < 500


def test_a_mass_disappearance_retracts_nothing_unasked(rig):
    table = table_of(range(-600, 0), SENDING)
    rig.start(table).work()
    del table.rows[1:]
    rig.work(after=61), rig.work(after=61)
    settle(rig)
    assert len(rig.held()) == 600


def test_a_ledger_of_format_1_learns_which_rows_came_out_of_turn_before_it_judges(rig):
    table = table_of([-10, -9, -8, -7, -6, -20, -5], SENDING)
    for number, row in enumerate(table.rows):
        row["id"] = number
    rig.once(table)
    rig.source.file.db.executescript("UPDATE entries SET arrived = NULL; UPDATE packs SET arrived = NULL")
    rig.source.file.db.execute("UPDATE parts SET progress = json_remove(progress, '$.knows_arrivals')")
    del table.rows[:3]
    rig.once(table)
    assert len(rig.held()) == 7


def test_the_newest_part_of_a_mass_disappearance_waits_while_a_scan_is_under_way(rig):
    table = table_of(range(-2000, 0, 10), SENDING)
    rig.start(table, backFillHours="01:00-02:00").work()
    rig.work(after=61)
    rig.scheduler.backfill(full_speed=False)
    del table.rows[-40:-1]
    for _ in range(3):
        assert rig.work(after=61) == []
    assert rig.scheduler.tables[0].scan_job.running


def test_a_late_row_that_came_while_the_clock_was_behind_is_no_witness(rig):
    table = table_of(range(-9, 0), SENDING)
    rig.once(table)
    rig.now -= 2 * DAY
    table.add(stamp(-20), -20, id=0)
    rig.once(table)
    del table.rows[0]
    rig.once(table)
    assert held(rig) == [-20, *range(-9, 0)]


def test_the_survivor_of_a_retracted_tie_is_sent_again_even_if_it_is_away_just_then(rig):
    table = table_of([-9, -5, -1], SENDING)
    table.add(stamp(-5), 7, id=7)
    rig.once(table)
    del table.rows[1]
    rig.start(table, mode="once")
    while not rig.new_records():
        rig.turn()
    rows, table.rows = table.rows, []
    rig.once(table)
    table.rows = rows
    rig.once(table)
    assert held(rig) == [-9, -1, 7]


def test_a_late_row_that_is_found_after_a_conversion_is_no_witness(rig):
    table = table_of(range(-9, 0), shape(sends_deletes=True, zone="Etc/UTC"))
    rig.once(table)
    table.add(stamp(-20), -20, id=0)
    converted = [row | {"ts": f"{row['ts']}+00:00"} for row in table.rows]
    table = MemoryTable(shape(sends_deletes=True, zone="Asia/Tokyo"), converted)
    assert values(rig.once(table)) == [-20]
    del table.rows[0]
    rig.once(table)
    assert held(rig) == [-20, *range(-9, 0)]


@pytest.mark.parametrize("names", [{"1": "outlet", "2": "inlet"}, {"1": "feed", "2": "outlet"}])
def test_rows_that_were_sent_again_under_a_new_name_still_prove_a_delete(rig, names):
    table = sensors({"1": "inlet", "2": "outlet"})
    table.shape = replace(table.shape, sends_deletes=True)
    table.rows[-1]["tag"] = 1  # the table's newest row is the one that no read takes for late
    rig.start(table).work()
    table.names = names
    settle(rig)
    deleted = table.rows.pop()
    settle(rig)
    assert deleted["kw"] not in [value for point, _, value in rig.held() if point == f"{names['1']}.kw"]


def test_a_restart_while_a_scan_finds_a_mass_delete_undone_retracts_nothing(rig):
    table = table_of(range(-1000, 0, 10), SENDING, chunk=5)
    rig.once(table)
    whole, table.rows = table.rows, table.rows[:30] + table.rows[60:]
    rig.once(table)
    table.rows = whole
    rig.start(table).scheduler.backfill(full_speed=True)
    while deletes.count_deleted(rig.ledger) > 20:
        rig.turn()
    assert deletes.count_deleted(rig.ledger)
    rig.start(table, backFillHours="01:00-02:00").work()
    assert (len(rig.records), rig.ledger.state.gone.unconfirmed) == (100, 0)


def test_the_survivor_of_a_retracted_tie_is_sent_once_if_a_view_takes_the_tables_place_for_a_while(rig):
    table = table_of([-9, -5, -1], SENDING)
    table.add(stamp(-5), 7, id=7)
    rig.once(table)
    del table.rows[1]
    rig.start(table, mode="once")
    while not rig.new_records():
        rig.turn()
    assert values(rig.once(MemoryTable(replace(SENDING, origin="view"), table.rows))) == [7]
    assert rig.once(table) == []
    assert held(rig) == [-9, -1, 7]


def test_the_survivors_of_many_retracted_ties_are_sent_without_the_rows_between_them(rig):
    table = table_of(range(-400, 0), SENDING)
    tied = range(-390, -140, 10)
    table.rows += [{"ts": stamp(minute), "kw": -minute, "id": -minute} for minute in tied]
    rig.once(table)
    del table.rows[400:]
    assert values(record for record in rig.once(table) if record["kind"] != "retract") == list(tied)


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_a_late_row_that_came_while_the_clock_was_among_the_old_rows_is_no_witness(rig, is_reloaded):
    table = table_of([-190, -50, -40], SENDING)
    rig.start(table).work()
    table.add(stamp(-100), -100, id=1)
    settle(rig)
    rows = table.rows
    if is_reloaded:
        table.rows = []
        settle(rig)
    rig.now = NOON - 180 * MINUTE
    table.rows = rows
    rig.once(table)
    table.add(stamp(-200), -200, id=2)
    rig.once(table)
    del table.rows[0]
    rig.once(table)
    rig.now = NOON + 3 * DAY
    table.rows[:] = table.rows[-1:]  # all that came before it, as a ring buffer would
    rig.once(table)
    assert held(rig) == [-200, -190, -100, -50, -40]


def test_late_rows_keep_their_order_of_arrival_when_the_clock_is_set_back(rig):
    table = table_of([-600, -540], SENDING)  # its times lag behind the clock, so they do not show that it went back
    rig.start(table).work()
    settle(rig)
    table.add(stamp(-560), -560, id=1)
    rig.once(table)
    rig.now -= 60 * MINUTE
    table.add(stamp(-580), -580, id=2)
    rig.once(table)
    del table.rows[:3]
    rig.once(table)
    assert held(rig) == [-600, -580, -560, -540]


@pytest.mark.parametrize("minute", [-20, -5])
def test_a_row_that_came_while_the_clock_was_set_back_is_retracted_when_deleted(rig, minute):
    table = table_of([-200, -60, -20, -10], shape(sends_deletes=True))
    rig.start(table).work()
    rig.now = NOON - 180 * MINUTE
    rig.once(table)
    table.add(stamp(-190), -190)  # the newest row is now one that is hours old
    rig.once(table)
    rig.once(table)
    table.add(stamp(minute), 7)
    rig.once(table)
    rig.now = NOON + 60 * MINUTE
    del table.rows[4], table.rows[0]  # a purge of the rows that were not in the clock's future
    rig.once(table)
    del table.rows[-1]
    rig.once(table)
    assert held(rig) == [-200, -190, -60, -20, -10]


@pytest.mark.parametrize("turns", range(1, 12, 2))
def test_a_delete_is_still_retracted_when_the_timestamps_get_their_former_type_back(rig, turns):
    table = table_of(range(-300, -280), SENDING)
    rig.start(table).work()
    del table.rows[10]
    rig.ask(rig.ledger.read_again(NOON - DAY, NOON))
    for _ in range(turns):  # it may be about to be judged, being judged, or judged
        rig.turn()
    stating = MemoryTable(replace(SENDING, time=replace(SENDING.time, zone=None)))
    stating.rows = [row | {"ts": row["ts"] + "+00:00"} for row in table.rows]
    rig.once(stating)
    rig.once(table)
    assert held(rig) == in_table(table)
    assert tally(rig).unretracted == 0


def test_a_row_that_comes_back_after_two_conversions_leaves_no_delete_counted(rig):
    table = table_of(range(-300, -280))
    rig.once(table)
    row = table.rows.pop(10)
    rig.once(table)
    rig.once(MemoryTable(shape(zone=None), [row | {"ts": row["ts"] + "+00:00"} for row in table.rows]))
    rig.once(table)
    assert (tally(rig).deleted, on_calendar(rig)) == (1, 1)
    table.rows.append(row)
    rig.once(table)
    assert (tally(rig).deleted, on_calendar(rig)) == (0, 0)


@pytest.mark.parametrize("is_seen_gone_first", [False, True])
def test_rows_of_the_id_that_takes_over_a_name_do_not_make_a_delete_of_a_purge(rig, is_seen_gone_first):
    table = sensors({"1": "inlet", "2": "outlet"})
    table.shape = replace(table.shape, sends_deletes=True)
    rig.start(table).work()
    table.rows[:] = [row for row in table.rows if row["tag"] == 2 or row["kw"] > 10]
    if is_seen_gone_first:
        rig.ask(rig.ledger.read_again(0, NOON))
    table.names = {"1": "outlet", "2": "inlet"}
    rig.once(table)
    assert held(rig) == list(range(60))


@pytest.mark.parametrize("was_stating", [False, True])
def test_rows_that_are_missed_because_they_were_respelled_are_not_retracted(rig, was_stating):
    zone, hours = ("Asia/Tokyo", 9) if was_stating else ("America/Chicago", -5)
    local = table_of(range(-3000 + 60 * hours, -1000 + 60 * hours, 100), shape(zone=zone, sends_deletes=True)).rows
    stating = [row | {"ts": stamp(row["kw"] - 60 * hours) + "Z"} for row in local]
    table = MemoryTable(shape(zone=zone, sends_deletes=True), stating if was_stating else local)
    rig.start(table).work()
    table.rows = local if was_stating else stating
    middle = NOON - 2000 * MINUTE
    rig.ask(rig.ledger.read_again(middle - 100 * MINUTE, middle))
    rig.ask(deletes.settle_gone_rows(rig.ledger))
    settle(rig)
    assert len(rig.records) == len(local)


def test_a_purge_between_the_reads_of_two_tables_is_no_delete(rig):
    live, archive = (table_of(range(-300, -290), replace(SENDING, origin=name)) for name in ("log", "archive"))
    rig.start(live, archive).work()
    del archive.rows[5]  # a copy, whose row still stands
    ledger = rig.scheduler.tables[1].ledger
    rig.ask(ledger.read_again(0, NOON))
    read = live.read

    def purge_first(*arguments):
        del live.rows[:-2], archive.rows[:-2]
        return read(*arguments)

    live.read = purge_first
    deque(deletes.settle_gone_rows(ledger))
    settle(rig)
    assert held(rig) == list(range(-300, -290))


def test_a_mass_delete_waits_although_a_read_has_met_only_its_oldest_rows(rig):
    table = table_of(range(-300, -200), SENDING)
    rig.start(table).work()
    del table.rows[40:70]
    rig.ask(rig.ledger.read_again(0, NOON - 250 * MINUTE))
    rig.ask(deletes.settle_gone_rows(rig.ledger))
    settle(rig)
    assert (len(held(rig)), rig.ledger.state.gone.unconfirmed) == (100, 30)


@pytest.mark.parametrize("origin", ["m", "a_view"])
def test_a_late_row_is_no_witness_for_rows_that_were_in_the_clocks_future(rig, origin):
    table = table_of([-200, -190, -60, -50], shape(sends_deletes=True))
    rig.once(table)
    rig.now = NOON - 180 * MINUTE
    table.shape = replace(table.shape, origin=origin)
    rig.start(table).work()
    for seconds in 61, 61:
        rig.work(after=seconds)
    rig.now = NOON + MINUTE
    table.add(stamp(-100), -100)
    rig.ask(rig.ledger.read_again(0, NOON))
    del table.rows[:3]  # the three that came first, as a ring buffer would
    settle(rig)
    assert held(rig) == [-200, -190, -100, -60, -50]


def test_a_newer_row_that_came_as_early_does_not_end_the_look_for_a_witness(rig):
    table = MemoryTable(shape(sends_deletes=True, series_columns=("tag",)))
    for tag in "ab":
        table.add(stamp(-100), -100, tag=tag)
    rig.start(table).work()
    for minute in *range(10, 30), 40, 60:  # these are dated ahead, and so came at one time
        table.add(stamp(minute), minute, tag="b" if 10 <= minute < 30 else "a")
    table.add(stamp(40), 41, tag="b")
    table.add(stamp(70), 70, tag="b")
    rig.work(after=1)
    rig.now += 100 * MINUTE
    settle(rig)
    table.add(stamp(35), 35, tag="a")
    settle(rig)
    table.rows[:] = [row for row in table.rows if row["kw"] not in (40, 70)]
    rig.ask(rig.ledger.read_again(NOON + 30 * MINUTE, NOON + DAY))
    settle(rig)
    assert held(rig) == in_table(table)


def test_a_name_that_passed_on_long_ago_hides_no_delete_from_a_later_renaming(rig):
    table = sensors({"1": "inlet", "2": "outlet", "3": "bypass"})
    table.shape = replace(table.shape, sends_deletes=True)
    rig.once(table)
    table.names = {"1": "outlet", "2": "inlet", "3": "bypass"}
    rig.once(table)
    del table.rows[30]
    table.names = table.names | {"3": "drain"}
    rig.once(table)
    assert held(rig) == in_table(table)


@pytest.mark.parametrize("comes_back", [False, True])
def test_a_deleted_row_is_retracted_although_the_one_beside_it_has_just_gone_too(rig, comes_back):
    table = table_of([-300, -200, -100], SENDING)
    table.add(stamp(-200), 7, id=1)
    rig.start(table).work()
    del table.rows[3]
    rig.ask(rig.ledger.read_again(0, NOON))
    steps = deletes.settle_gone_rows(rig.ledger)
    while not rig.ledger.state.gone.void:
        next(steps)
    beside = table.rows.pop(1)
    deque(rig.ledger.read_again(0, NOON))
    deque(steps)
    table.rows += [beside] if comes_back else []
    settle(rig)
    assert held(rig) == in_table(table)
    assert tally(rig).unretracted == 0
