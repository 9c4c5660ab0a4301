from decimal import Decimal

import pytest

from headrace.connector.rows import Rows
from headrace.errors import Busy, Fault
from headrace.host import packing_schedule
from headrace.ledger.fingerprint import fingerprints
from headrace.ledger.jobs import verify_resend
from headrace.timestamps.units import DAY, MINUTE, to_datetime
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL, LANE_LIVE
from tests.support.ledger_rig import MemoryTable, at, brief, shape, values

NOON = at("2026-06-01T12:00:00Z")


def stamp(minutes):
    """Text for so many minutes after the rig's clock starts."""
    return f"{to_datetime(NOON + round(minutes * MINUTE)):%F %T}"


def table_of(minutes, mapped=None, **access):
    table = MemoryTable(mapped or shape(), **access)
    for minute in minutes:
        table.add(stamp(minute), minute, id=minute)
    return table


def test_a_late_row_in_the_window_arrives_with_the_next_poll(rig, access):
    table = table_of(range(-300, 0), **access)
    assert len(rig.start(table).work()) == 300
    rig.work(after=1)
    table.add(stamp(-45.5), 1000)
    assert [(record["value"], record["triggerType"]) for record in rig.work(after=1)] == [(1000, "live")]


def test_a_late_row_is_found_although_a_purge_lowers_the_count(rig, access):
    table = table_of(range(-30, 0), **access)
    rig.start(table).work()
    rig.work(after=1)
    del table.rows[:3]
    table.add(stamp(-10.5), 1000)
    assert values(rig.work(after=1)) == [1000]


def test_a_row_just_behind_the_newest_costs_little(rig):
    table = table_of([second / 60 for second in range(-1800, 0)])
    rig.start(table).work()
    rig.work(after=1)
    table.fetched = 0
    table.add(stamp(-5 / 60), 1000)
    assert values(rig.work(after=1)) == [1000]
    assert table.fetched < 20


def test_an_idle_poll_reads_no_row_and_writes_nothing(rig, access, monkeypatch):
    monkeypatch.setattr(packing_schedule, "PERIOD", 3600)  # here it would find rows to pack each minute
    table = table_of(range(-300, 0), **access)
    rig.start(table).work()
    rig.work(after=61)
    table.fetched, writes = 0, rig.source.file.db.total_changes
    assert rig.work(after=1) == []
    assert table.fetched == 0
    assert rig.work(after=120) == []
    assert rig.source.file.db.total_changes == writes


def test_a_change_arrives_within_a_minute_and_an_old_one_with_the_next_pass(rig, access):
    table = table_of(range(-300, 0), **access)
    rig.start(table, backFillPeriod=3600).work()
    table.rows[-10]["kw"], table.rows[0]["kw"] = 1000, 2000
    assert [(record["value"], record["triggerType"]) for record in rig.work(after=61)] == [(1000, "correction")]
    assert values(rig.work(after=3600)) == [2000]
    assert len(rig.held()) == 300


def test_identical_events_count_as_two_and_a_deleted_ones_seq_is_not_reused(rig, access):
    table = table_of([-5, -5, -5], shape(kind="event"), **access)
    assert sorted(record.get("seq", 0) for record in rig.once(table)) == [0, 1, 2]
    table.rows.clear()
    assert rig.once(table) == []
    table.add(stamp(-5), 7)
    assert [record["seq"] for record in rig.once(table)] == [3]


def test_an_events_seq_is_not_reused_after_entries_are_pruned(rig):
    table = table_of([-5, -5], shape(kind="event"))
    rig.once(table)
    table.rows.clear()
    rig.once(table)
    rig.now += 32 * DAY
    rig.once(table)
    assert rig.entry_count == 0
    table.add(stamp(-5), 7)
    table.add(stamp(-4), 8)
    assert [record.get("seq", 0) for record in rig.once(table)] == [2, 0]


def test_with_a_key_a_replaced_event_is_new_and_an_edited_one_is_a_correction(rig):
    table = MemoryTable(shape(key_columns=("id",), kind="event"))
    edited, replaced = table.add(stamp(-5), 1, id=1), table.add(stamp(-5), 2, id=2)
    rig.once(table)
    edited["kw"] = 10
    replaced |= {"kw": 20, "id": 3}
    assert {record["value"]: record["triggerType"] for record in rig.once(table)} == {10: "correction", 20: "live"}
    assert [value for *_, value in rig.held()] == [2, 10, 20]


def test_a_table_reloaded_under_other_keys_is_not_sent_again(rig, access):
    table = table_of([-9, -5, -5, -5], shape(key_columns=("id",)), **access)
    for number, row in enumerate(table.rows):
        row |= {"id": number, "kw": number}
    rig.once(table)
    saved, table.rows = table.rows, []
    rig.once(table)
    table.rows = [row | {"id": row["id"] + 1} for row in saved]
    assert rig.once(table) == []


def test_a_table_made_again_with_older_rows_is_read_without_waiting_for_the_pass(rig, access):
    table = table_of(range(-10, 0), **access)
    rig.start(table).work()
    table.rows.clear()
    table.add(stamp(-5000), 1)
    assert values(rig.work(after=61)) == [1]
    table.add(stamp(-4999), 2)
    assert values(rig.work(after=1)) == [2]


def test_a_row_in_the_future_does_not_hide_new_ones(rig, access):
    table = table_of([-10, 10**7], **access)
    assert len(rig.start(table).work()) == 2
    table.add(stamp(0), 5)
    assert values(rig.work(after=1)) == [5]


def test_a_ring_buffer_loses_nothing(rig, access):
    table = table_of(range(-5, 0), **access)
    rig.start(table).work()
    for minute in range(40):
        table.rows[minute % 5] = {"ts": stamp(minute / 60), "kw": 100 + minute}
        assert values(rig.work(after=1)) == [100 + minute]


def test_new_rows_arrive_during_a_first_load_that_waits_for_room(rig, access, monkeypatch):
    monkeypatch.setattr("headrace.ledger.store.outbox.ROOM_BYTES", 500)
    table = table_of(range(-3000, -100), **access)
    rig.spool_takes = {LANE_LIVE}
    rig.start(table).work()
    table.add(stamp(0), 5)
    assert 5 in values(rig.work(after=1))
    assert len(rig.records) < 100
    rig.spool_takes.add(LANE_BACKFILL)
    rig.work()
    assert len(rig.records) == len(rig.held()) == 2901


@pytest.mark.parametrize("before", [[], [-5000]])
def test_new_rows_arrive_during_a_large_import_that_waits_for_room(rig, access, monkeypatch, before):
    monkeypatch.setattr("headrace.ledger.store.outbox.ROOM_BYTES", 500)
    table = table_of(before, **access)
    rig.start(table).work()
    rig.work(after=61)
    table.rows += table_of(range(-3000, -100)).rows
    rig.spool_takes = {LANE_LIVE}
    rig.work(after=1)
    table.add(stamp(0), 5)
    assert 5 in values(rig.work(after=1))
    rig.spool_takes.add(LANE_BACKFILL)
    rig.work(after=1)
    assert len(rig.records) == len(rig.held()) == len(table.rows)


def test_a_first_load_resumes_after_a_crash(rig):
    table = table_of(range(-3000, -100))
    rig.start(table)
    while len(rig.records) < 2000:
        rig.turn()
    table.fetched = 0
    rig.start(table).work()
    assert len(rig.records) == len(rig.held()) == 2900
    assert table.fetched < 1300


def test_what_was_committed_and_not_handed_over_survives_a_crash(rig):
    table = table_of(range(-10, 0))
    rig.spool_takes = set()
    assert rig.start(table).work() == []
    table.rows.clear()
    rig.spool_takes = {LANE_LIVE, LANE_BACKFILL}
    assert len(rig.start(table).work()) == 10


def test_a_slow_pass_does_not_undo_a_correction(rig):
    table = table_of(range(-600, 0), ordered=False, chunk=5)
    rig.start(table, backFillPeriod=100).work()
    rig.pass_time(101)
    for _ in range(30):
        rig.turn()
    assert rig.scheduler.tables[0].scan.under_way
    table.rows[-1]["kw"] = 1000
    assert values(rig.work(after=61)) == [1000]


def test_a_routine_pass_is_busy_a_tenth_of_the_time(rig):
    table = table_of(range(-3000, -100))
    table.span_digest = None
    rig.start(table, backFillPeriod=10**6, pollPeriod=10**7).work()
    rig.pass_time(10**6)
    chunks = []
    table.on_chunk = lambda: (chunks.append(rig.uptime), rig.pass_time(1))
    while len(chunks) < 50:
        rig.pass_time(rig.turn())
    assert chunks[-1] - chunks[0] == pytest.approx(10 * 49)


def test_a_costly_poll_slows_itself(rig):
    table = table_of(range(-10, 0), ordered=False)
    probe, probes = table.probe, []
    table.probe = lambda *span: (probes.append(rig.uptime), rig.pass_time(0.5), probe(*span))[-1]
    rig.start(table)
    while len(probes) < 10:
        rig.work(after=0.25)
    assert probes[-1] - probes[-2] >= 5


@pytest.mark.parametrize("start", ["2026-06-01 10:00", "2026-06-01T12:00:00+02:00", "02:00:00", 7200])
def test_start_from_limits_history_and_an_earlier_one_fetches_the_rest(rig, access, start):
    table = table_of(range(-300, 0), **access)
    table.add(None, 1)
    assert values(rig.start(table, startFrom=start).work()) == list(range(-120, 0))
    assert rig.ledger.state.stats.set_aside.popitem()[1] == (1, "NULL")
    rig.now += DAY
    assert rig.once(table, startFrom=start) == []
    assert len(rig.start(table).work()) == 180


def test_unreadable_rows_are_counted_listed_and_sent_once_mended(rig, access):
    table = table_of([-10], **access)
    broken = [table.add(text, 1) for text in (None, "0000-00-00 00:00:00", "infinity", "2026-02-30 10:00:00")]
    assert len(rig.once(table)) == 1
    tally, _ = rig.ask(verify_resend.verify(rig.ledger))
    assert (tally.in_source, tally.sent, tally.set_aside) == (5, 1, 4)
    assert any("2026-02-30" in row for row in tally.set_aside_rows)
    broken[0]["ts"] = stamp(-9000)
    assert len(rig.once(table)) == 1
    assert sum(count for count, _ in rig.ledger.state.stats.set_aside.values()) == 3


def test_verify_tells_missing_from_changed_and_sends_nothing(rig, access):
    table = table_of(range(-100, 0), **access)
    rig.once(table)
    table.add(stamp(-50.5), 1)
    table.add(stamp(-50), -50)
    table.rows[3]["kw"] = 9
    tally, _ = rig.start(table, mode="answer").ask(verify_resend.verify(rig.ledger))
    assert (tally.in_source, tally.sent, tally.missing, tally.changed) == (102, 99, 2, 1)
    assert rig.new_records() == []


def test_resend_sends_just_its_range_under_the_old_identities(rig, access):
    table = table_of([*range(-100, 0), -20], **access)
    rig.once(table)
    before = rig.held()
    assert rig.ask(verify_resend.resend(rig.ledger, NOON - 30 * MINUTE, NOON - 20 * MINUTE)) == 12
    assert values(rig.new_records()) == [*range(-30, -19), -20]
    assert rig.held() == before


def test_narrow_rows_are_told_apart_by_their_tags(rig):
    table = MemoryTable(shape("kw", series_columns=("area", "tag")))
    for area, tag in [("north", "pump  "), ("north", 7.0), (None, Decimal("7.50"))]:
        table.add(stamp(-1), 1, area=area, tag=tag)
    sent = rig.once(table)
    assert [point for point, *_ in brief(sent)] == ["north.7.kw", "north.pump.kw", "null.7.5.kw"]
    assert not any("seq" in record for record in sent)


def test_one_tables_fault_leaves_the_others_running(rig):
    healthy, failing = table_of([-1]), table_of([-2], shape(name="n", origin="n"))

    def refuse():
        raise Fault("Permission denied")

    failing.on_chunk = refuse
    assert values(rig.start(failing, healthy).work()) == [-1]
    assert [fault.reason for fault in rig.scheduler.tables[0].faults()] == ["Permission denied"]
    failing.on_chunk = lambda: None
    assert values(rig.work(after=3)) == [-2]
    assert rig.scheduler.tables[0].faults() == []


def test_a_passing_lock_is_no_fault(rig):
    table, locks = table_of([-1]), [Busy("locked")] * 3

    def lock():
        if locks:
            raise locks.pop()

    table.on_chunk = lock
    rig.start(table).work()
    assert rig.scheduler.tables[0].faults() == []
    assert values(rig.work(after=1) + rig.work(after=1) + rig.work(after=1)) == [-1]


def test_rows_out_of_order_from_an_ordered_table_are_not_lost(rig):
    table = table_of(range(-300, -100), ordered=False)
    table.ordered, read = True, table.read

    def oldest_first(span, columns):
        table.ordered = False
        chunks = list(read(span, columns))
        table.ordered = True
        yield from chunks

    table.read = oldest_first
    rig.start(table).work()
    rig.work(after=1)
    assert len(rig.records) == len(rig.held()) == 200


def test_a_single_huge_row_and_many_small_ones_are_split_into_capped_batches(rig):
    table = MemoryTable(shape("a", "b", "c"))
    table.add(stamp(-1), a="x" * 400_000, b="y" * 400_000, c="z" * 900_000)
    sent = rig.once(table)
    assert sorted(len(record["value"]) for record in sent) == [400_000, 400_000, 900_000]
    assert len({record["revision"] for record in sent}) == 3


def test_revisions_rise_although_the_clock_is_set_back(rig):
    table = table_of([-(10**6)])
    (first,) = rig.once(table)
    table.rows[0]["kw"] = 1
    (second,) = rig.once(table, now="2025-06-01T00:00:00Z")
    assert second["revision"] > first["revision"]


def test_fingerprints_are_the_same_in_every_release():
    columns = {"a": [1, 2**70, None], "b": [0.1, "é", True], "c": [Decimal("1.50"), None, -0.0]}
    assert tuple(fingerprints(Rows(columns), ["a", "b", "c"])) == (
        -3126439604196834142,
        144702017568304007,
        -4775690076796945260,
    )
