"""A reading is its path and its instant, however the database holds it."""

import itertools
from collections import deque
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from headrace.connector.contract import BrokenTable, Point
from headrace.connector.conversion import Conversion
from headrace.connector.rows import BEGINNING
from headrace.errors import Busy, Fault
from headrace.ledger.jobs import verify_resend
from headrace.ledger.jobs.doubts import resolve_doubts
from headrace.ledger.reader import ReadPlan
from headrace.ledger.store.entries import EntryReader
from headrace.timestamps.units import DAY, HOUR, MINUTE
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL
from tests.agent.ledger.test_mapping_changes import START, expected, retractions, rows
from tests.support.ledger_rig import MemoryTable, Rig, at, shape, values

CHICAGO = "America/Chicago"


def tallies(rig):
    found = [rig.ask(verify_resend.verify(table.ledger))[0] for table in rig.scheduler.tables]
    return [(tally.missing, tally.changed, tally.unretracted) for tally in found]


def named(origin, data, **more):
    return MemoryTable(shape(origin=origin, **more), data)


@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize("days_between", [None, 0, 40])
def test_a_row_that_takes_the_place_of_another_corrects_it(rig, access, keyed, days_between):
    data = [row | {"id": row["kw"]} for row in rows(3)]
    table = MemoryTable(shape(key_columns=("id",) if keyed else ()), data, **access)
    rig.once(table)
    for value in 20, 30:
        replaced = data.pop(1)
        for days in () if days_between is None else (0, days_between):
            rig.now += days * DAY
            assert rig.once(table) == []
        data.insert(1, replaced | {"kw": value, "id": value})
        assert values(rig.once(table)) == [value]
        assert [value for *_, value in rig.held()] == [0, value, 2]


@pytest.mark.parametrize(("unique", "held"), [(False, [0, 5]), (True, [5])])
def test_an_event_with_another_key_corrects_only_under_a_unique_constraint(rig, unique, held):
    table = MemoryTable(shape(kind="event", key_columns=("id",), unique=unique), [rows(1)[0] | {"id": 1}])
    rig.once(table)
    table.rows[0] |= {"id": 2, "kw": 5}
    rig.once(table)
    assert [value for *_, value in rig.held()] == held


def test_a_row_that_comes_back_while_its_twin_goes_is_not_doubled(rig):
    one, two = rows(1)[0], rows(1)[0] | {"kw": 7}
    for data in [one, two], [two], [one]:
        rig.once(MemoryTable(shape(), data))
    assert [value for *_, value in rig.held()] == [0, 7]


@pytest.mark.parametrize("kind", ["timeseries", "event"])
@pytest.mark.parametrize("archive_first", [False, True])
def test_rotating_a_table_sends_nothing(rig, kind, archive_first):
    data = rows(100) + rows(3)
    rig.once(named("log", data, kind=kind))
    tables = [named("log", [], kind=kind), named("log_02", data, kind=kind)]
    assert rig.once(*tables[:: -1 if archive_first else 1]) == []
    assert tallies(rig) == [(0, 0, 0)] * 2
    rig.now += 40 * DAY
    assert rig.once(*tables) == []
    data[50]["kw"] = -1
    assert [record["triggerType"] for record in rig.once(*tables)] == ["correction"]
    assert len(rig.held()) == 103


@pytest.mark.parametrize("archive_first", [False, True])
def test_a_row_that_changes_as_it_moves_is_a_correction(rig, archive_first):
    live, archive = named("log", rows(100)), named("archive", [])
    tables = [live, archive][:: -1 if archive_first else 1]
    rig.start(*tables).work()
    archive.rows += [row | {"kw": -1} if row["kw"] == 7 else row for row in live.rows[:50]]
    del live.rows[:50]
    assert values(rig.work(after=86_401) + rig.work(after=61)) == [-1]
    assert len(rig.held()) == 100


def test_a_partition_and_its_parent_send_each_row_and_each_change_once(rig):
    data = rows(100)
    tables = named("parent", data), named("partition", data)
    assert len(rig.once(*tables)) == 100
    for value in -1, 5, -1:
        data[5]["kw"] = value
        assert values(rig.once(*tables)) == [value]
    assert len(rig.held()) == 100


def test_a_stale_copy_is_never_resent_over_the_correction(rig):
    live, archive = named("log", rows(5)), named("archive", rows(5))
    rig.once(live, archive)
    live.rows[2]["kw"] = -1
    rig.once(live, archive)
    for table in rig.scheduler.tables:
        rig.ask(verify_resend.resend(table.ledger, START, START + DAY))
    assert [value for *_, value in rig.held()] == [0, 1, -1, 3, 4]


def test_rows_that_differ_in_two_tables_are_two_readings_even_while_one_is_broken(rig):
    one, two = named("one", rows(30)), named("two", [row | {"kw": -1 - row["kw"]} for row in rows(20)])
    assert len(rig.once(one, two)) == 50
    two.rows.append(rows(30)[-1] | {"kw": -100})
    rig.start(two, mode="once").scheduler.refresh([two, BrokenTable("ONE", Fault("Permission denied"))])
    while not rig.scheduler.is_done:
        rig.scheduler.turn()
    rig.once(one, two)
    assert len(rig.held()) == 51


def utc_text(data, hours):
    return [row | {"ts": f"{datetime.fromisoformat(row['ts']) + timedelta(hours=hours):%F %T}"} for row in data]


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("origin", ["m", "a_view"])
@pytest.mark.parametrize(("zone", "hours"), [(CHICAGO, 6), ("Asia/Tokyo", -9)])
def test_timestamps_converted_to_utc_send_nothing_but_what_changed(rig, access, constant, origin, zone, hours):
    data = [row | {"kw": 0} if constant else row for row in rows(200)]
    rig.once(MemoryTable(shape(zone=zone), data, **access))
    rig.once(MemoryTable(shape(zone=zone), data[20:], **access))
    converted = utc_text(data[20:], hours)
    converted[100]["kw"] = -1
    assert values(rig.once(MemoryTable(shape(zone=None, origin=origin), converted, **access))) == [-1]
    assert len(rig.held()) == 200
    assert rig.ledger.state.mapping.stranded is None
    assert tallies(rig) == [(0, 0, 0)]


def test_timestamps_that_begin_to_state_their_offset_send_nothing_while_running(rig, access):
    table = MemoryTable(shape(zone=CHICAGO), rows(200), **access)
    rig.start(table).work()
    table.rows[:] = [row | {"ts": f"{row['ts']}+00:00"} for row in utc_text(table.rows, 6)]
    assert rig.work(after=1) + rig.work(after=86_401) + rig.work(after=61) == []
    assert tallies(rig) == [(0, 0, 0)]


def test_a_zone_fix_is_not_taken_for_a_conversion_where_the_values_are_constant(rig):
    data = [row | {"kw": 0} for row in rows(200)]
    rig.once(MemoryTable(shape(), data))
    rig.once(MemoryTable(shape(zone=CHICAGO), data))
    assert [instant for _, instant, _ in rig.held()] == [instant for _, instant, _ in expected(range(200), 6 * HOUR)]


def night():
    """Ten-minute rows across the end of daylight saving time, in the order of their ids."""
    times = [datetime(2025, 11, 1, 22) + timedelta(minutes=10 * n) for n in range(48)]
    return [{"ts": f"{time - timedelta(hours=n >= 24):%F %T}", "kw": n, "id": n} for n, time in enumerate(times)]


def test_a_repeated_hour_keeps_its_instants_in_a_table_that_has_lost_the_evidence(rig):
    rig.once(named("log", night(), zone=CHICAGO, order_column="id"))
    held = rig.held()
    assert [instant for _, instant, _ in held] == [at("2025-11-02T03:00:00Z") + n * 10 * MINUTE for n in range(48)]
    assert rig.once(named("archive", night()[::-1], zone=CHICAGO)) == []
    assert rig.held() == held


def test_a_partition_and_its_parent_send_a_repeated_hour_once(rig):
    tables = [named(origin, night(), zone=CHICAGO, order_column="id") for origin in ("parent", "partition")]
    assert values(rig.once(*tables)) == list(range(48))


def test_a_night_that_is_written_again_corrects_both_occurrences(rig):
    table = named("log", night(), zone=CHICAGO, order_column="id", key_columns=("id",))
    rig.once(table)
    table.rows[:] = [row | {"id": row["id"] + 100, "kw": row["kw"] + 100} for row in table.rows]
    rig.once(table)
    assert [value for *_, value in rig.held()] == list(range(100, 148))


@pytest.mark.parametrize("read_between", [False, True])
def test_a_row_of_a_repeated_hour_that_is_replaced_keeps_its_occurrence(rig, read_between):
    table = named("log", night(), zone=CHICAGO, order_column="id", key_columns=("id",))
    rig.once(table)
    for place in 20, 25:
        replaced = table.rows.pop(place)
        assert not read_between or rig.once(table) == []
        table.rows.insert(place, replaced | {"id": 100 + place, "kw": -place})
        rig.once(table)
    assert [value for *_, value in rig.held()] == [row["kw"] for row in table.rows]


def test_a_conversion_that_gives_a_repeated_hour_one_offset_doubles_nothing(rig):
    rig.once(named("m", night(), zone=CHICAGO, order_column="id"))
    converted = [utc_text([row], 5 if row["kw"] < 18 else 6)[0] for row in night()]
    rig.once(named("m", converted, zone=None, order_column="id"))
    assert sorted((instant, value) for _, instant, value in rig.held()) == sorted(
        (at(row["ts"]), row["kw"]) for row in converted
    )


@pytest.mark.parametrize("kind", ["timeseries", "event"])
def test_a_table_that_is_reloaded_without_a_column_is_not_doubled(rig, kind):
    rig.once(MemoryTable(shape("kw", "rpm", kind=kind), rows(50)))
    rig.once(MemoryTable(shape("kw", "rpm", kind=kind), []))
    rig.once(MemoryTable(shape("kw", kind=kind), [{"ts": row["ts"], "kw": row["kw"]} for row in rows(50)]))
    assert len(rig.held()) == 100


@pytest.mark.parametrize("blank", [None, 0, 0.0, ""])
@pytest.mark.parametrize("seen_empty", [False, True])
def test_losing_a_column_that_was_never_used_sends_only_what_has_changed(rig, blank, seen_empty):
    rig.once(MemoryTable(shape("kw", "rpm"), [row | {"rpm": blank} for row in rows(50)]))
    if seen_empty:
        rig.once(MemoryTable(shape("kw", "rpm"), []))
    reloaded = [{"ts": row["ts"], "kw": -1 if row["kw"] == 7 else row["kw"]} for row in rows(50)]
    assert values(rig.once(MemoryTable(shape("kw"), reloaded))) == [-1]
    assert len(rig.held()) == 100


LOST_VALUES = {
    "integers": lambda n: 1000 - 37 * n,
    "doubles": lambda n: n / 7 if n % 5 else None,
    "decimals": lambda n: Decimal(f"{n - 9}.50"),
    "booleans": lambda n: n % 3 > 0,
}


@pytest.mark.parametrize("lost", LOST_VALUES.values(), ids=LOST_VALUES)
@pytest.mark.parametrize("seen_empty", [False, True])
@pytest.mark.parametrize("tagged", [False, True])
def test_losing_a_column_of_numbers_sends_only_what_has_changed(rig, lost, seen_empty, tagged):
    more = {"series_columns": ("tag",)} if tagged else {}
    kept = [{"ts": row["ts"], "kw": row["kw"], "tag": f"T{row['kw'] % 3}"} for row in rows(50)]
    kept.append(kept[20] | {"kw": 77})
    rig.once(MemoryTable(shape("kw", "rpm", **more), [row | {"rpm": lost(row["kw"])} for row in kept]))
    if seen_empty:
        rig.once(MemoryTable(shape("kw", "rpm", **more), []))
    reloaded = [row | {"kw": -1} if row["kw"] == 7 else row for row in kept]
    assert values(rig.once(MemoryTable(shape("kw", **more), reloaded))) == [-1]
    assert len(rig.held()) == 102


def test_losing_a_scaled_column_sends_nothing(rig):
    points = (
        Point("kw", ("kw",), conversion=Conversion("2")),
        Point("rpm", ("rpm",), conversion=Conversion("0.1", "-40")),
    )
    rig.once(MemoryTable(replace(shape(), points=points), [row | {"rpm": 3 * row["kw"] + 1} for row in rows(50)]))
    kept = [{"ts": row["ts"], "kw": row["kw"]} for row in rows(50)]
    assert rig.once(MemoryTable(replace(shape(), points=points[:1]), kept)) == []


def test_losing_a_column_of_text_doubles_nothing_and_hides_no_change(rig):
    rig.once(MemoryTable(shape("kw", "rpm"), [row | {"rpm": f"note {row['kw']}"} for row in rows(50)]))
    kept = [{"ts": row["ts"], "kw": -1 if row["kw"] == 7 else row["kw"]} for row in rows(50)]
    rig.once(MemoryTable(shape("kw"), kept))
    assert [value for point, _, value in rig.held() if point == "kw"] == [row["kw"] for row in kept]


def sensors(names, zone="UTC", together=False):
    data = [row | {"tag": 1 + row["kw"] % 2} for row in rows(60)]
    data += [row | {"tag": 2, "kw": -1} for row in data[:20:2]] if together else []
    table = MemoryTable(shape(series_columns=("tag",), lookup_column="tag", zone=zone), data)
    table.names, table.lookup = names, lambda _: table.names
    return table


def as_named(table, shift=0):
    return {(f"{table.names[str(row['tag'])]}.kw", at(row["ts"]) + shift, row["kw"]) for row in table.rows}


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("running", [False, True])
def test_swapped_names_leave_each_path_with_what_the_source_now_says(rig, together, running):
    table = sensors({"1": "inlet", "2": "outlet"}, together=together)
    rig.start(table).work()
    for names in {"1": "outlet", "2": "inlet"}, {"1": "inlet", "2": "outlet"}:
        table.names = names
        _ = rig.work(after=61) + rig.work(after=61) if running else rig.once(table)
        assert set(rig.held()) == as_named(table)
        assert tallies(rig) == [(0, 0, 0)]
    assert rig.ask(verify_resend.verify(rig.ledger))[0].deleted == 0


def test_a_renamed_tags_old_path_stays_until_its_name_is_given_to_another(rig):
    table = sensors({"1": "inlet", "2": "outlet"})
    rig.once(table)
    before, table.names = as_named(table), {"1": "inlet_old", "2": "outlet"}
    assert not retractions(rig.once(table))
    assert set(rig.held()) == before | as_named(table)
    table.names = table.names | {"3": "inlet"}
    rig.once(table)
    assert set(rig.held()) == as_named(table)


@pytest.mark.parametrize("days", [None, 0, 40])
def test_a_zone_fix_retracts_a_renamed_tags_old_path(rig, days):
    rig.once(sensors({"1": "inlet", "2": "outlet"}))
    for waited in () if days is None else (0, days):
        rig.now += waited * DAY
        rig.once(sensors({"1": "feed", "2": "outlet"}))
    rig.once(table := sensors({"1": "feed", "2": "outlet"}, CHICAGO))
    assert set(rig.held()) == as_named(table, 6 * HOUR)


def test_a_zone_fix_retracts_a_column_that_is_unmapped_meanwhile(rig):
    for mapped in shape("kw", "rpm"), shape("kw"), shape("kw", zone=CHICAGO):
        rig.once(MemoryTable(mapped, rows(50)))
    assert rig.held() == expected(range(50), 6 * HOUR)
    rig.once(MemoryTable(shape("kw", "rpm", zone=CHICAGO), rows(50)))
    assert len(rig.held()) == 100


def test_a_zone_fix_spares_a_column_that_has_gone_to_another_mapping(rig):
    rig.once(MemoryTable(shape("kw", "rpm"), rows(50)))
    speed = MemoryTable(shape("rpm"), rows(50))
    rig.once(MemoryTable(shape("kw"), rows(50)), speed)
    rig.once(MemoryTable(shape("kw", zone=CHICAGO), rows(50)), speed)
    speeds = [("rpm", instant, value + 1000) for _, instant, value in expected(range(50))]
    assert rig.held() == expected(range(50), 6 * HOUR) + speeds


@pytest.mark.parametrize("in_one_edit", [False, True])
@pytest.mark.parametrize("renamed", [{"points": (Point("power", ("kw",)),)}, {"name": "turbine"}])
def test_a_zone_fix_retracts_the_paths_from_before_a_renaming(rig, in_one_edit, renamed):
    rig.once(MemoryTable(shape(), rows(50)))
    if not in_one_edit:
        rig.once(MemoryTable(replace(shape(), **renamed), rows(50)))
    rig.once(MemoryTable(replace(shape(zone=CHICAGO), **renamed), rows(50)))
    assert [reading[1:] for reading in rig.held()] == [reading[1:] for reading in expected(range(50), 6 * HOUR)]
    rig.once(MemoryTable(shape(zone=CHICAGO), rows(50)))
    assert len(rig.held()) == 100


@pytest.mark.parametrize("seen_rotated", [False, True])
def test_a_zone_fix_reaches_rows_that_were_rotated(rig, seen_rotated):
    rig.once(named("log", rows(50)))
    for zone in ["UTC"] * seen_rotated + [CHICAGO]:
        rig.once(named("log", [], zone=zone), named("log_02", rows(50), zone=zone))
    assert rig.held() == expected(range(50), 6 * HOUR)
    assert [table.ledger.state.mapping.stranded for table in rig.scheduler.tables] == [None, None]


def buckets(counted):
    return MemoryTable(
        shape(aggregates=True, count_column="n" if counted else None), [row | {"n": 10} for row in rows(100)]
    )


@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize("purged", [0, 30, 97])
def test_a_purge_that_cuts_a_bucket_changes_nothing(rig, counted, purged):
    table = buckets(counted)
    rig.start(table).work()
    del table.rows[:purged]
    for left in 7, 3:
        table.rows[0] |= {"kw": -left, "n": left}
        assert tallies(rig) == [(0, 0, 0)]
        assert rig.work(after=61) + rig.work(after=86_401) + rig.once(table) == []
    rig.ask(verify_resend.resend(rig.ledger, START, START + DAY))
    assert rig.held() == expected(range(100))


@pytest.mark.parametrize("counted", [False, True])
def test_other_changes_to_buckets_are_corrections(rig, counted):
    table = buckets(counted)
    rig.once(table)
    table.rows[1] |= {"kw": -1, "n": 9}
    table.rows[-1] |= {"kw": -2, "n": 11}
    table.rows[0] |= {"kw": -3, "n": 11}
    assert values(rig.once(table)) == [-3] * counted + [-2, -1]


@pytest.mark.parametrize("narrow_first", [False, True])
def test_a_row_that_stands_in_an_archive_without_one_column_is_one_reading(rig, narrow_first):
    live = MemoryTable(shape("kw", "rpm", origin="log"), rows(20))
    archive = MemoryTable(shape("kw", origin="archive"), [{"ts": r["ts"], "kw": r["kw"]} for r in rows(20)])
    rig.once(archive if narrow_first else live)
    rig.once(live, archive)
    assert len(rig.held()) == 40


def test_a_name_that_is_given_to_another_id_after_40_days_is_retracted(rig):
    table = sensors({"1": "inlet", "2": "outlet"})
    rig.once(table)
    table.names = {"1": "inlet_old", "2": "outlet"}
    rig.once(table)
    rig.now += 40 * DAY
    rig.once(table)
    table.names = {"1": "inlet_old", "2": "inlet"}
    rig.once(table)
    assert {r for r in rig.held() if r[0] == "inlet.kw"} == {r for r in as_named(table) if r[0] == "inlet.kw"}


def test_replace_into_a_unique_table_corrects_a_row_of_an_old_repeated_hour(rig):
    data = list({row["ts"]: row for row in night()}.values())
    table = named("log", data, zone=CHICAGO, order_column="id", key_columns=("id",), unique=True)
    rig.once(table)
    row = next(row for row in data if row["ts"] == "2025-11-02 01:20:00")
    for value in 200, 300:
        row |= {"id": value, "kw": value}
        rig.once(table)
    assert sorted(value for *_, value in rig.held()) == sorted(row["kw"] for row in data)


@pytest.mark.parametrize("kind", ["timeseries", "event"])
@pytest.mark.parametrize("order", [None, "id"])
def test_a_dst_night_that_is_reloaded_without_a_column_is_not_doubled(rig, kind, order):
    more = {"zone": CHICAGO, "kind": kind, "order_column": order}
    rig.once(MemoryTable(shape("kw", "rpm", **more), [row | {"rpm": 1500} for row in night()]))
    rig.once(MemoryTable(shape("kw", "rpm", **more), []))
    rig.once(MemoryTable(shape("kw", **more), night()))
    assert sorted(value for point, _, value in rig.held() if point == "kw") == list(range(48))


def test_a_zone_fix_of_constant_values_after_an_unseen_purge(rig):
    data = [row | {"kw": 0} for row in rows(200)]
    rig.once(MemoryTable(shape(), data))
    rig.once(MemoryTable(shape(zone="Europe/Berlin"), data[20:]))
    assert rig.held()[-1][1] == expected([199], -HOUR)[0][1]


def test_going_back_from_a_view_to_its_table_sends_a_value_that_was_put_back(rig):
    data = rows(5)
    rig.once(named("log", data))
    rig.once(named("a_view", data))
    data[2]["kw"] = -1
    rig.once(named("a_view", data))
    data[2]["kw"] = 2
    rig.once(named("log", data))
    assert [value for *_, value in rig.held()] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("zone", "hours"), [(CHICAGO, 6), ("Asia/Tokyo", -9)])
def test_stating_offsets_while_running_retracts_nothing(rig, zone, hours):
    table = MemoryTable(shape(zone=zone, sends_deletes=True), rows(200))
    rig.start(table).work()
    table.rows[:] = [row | {"ts": f"{row['ts']}+00:00"} for row in utc_text(table.rows, hours)]
    assert rig.work(after=1) + rig.work(after=61) + rig.work(after=86_401) + rig.work(after=61) == []


def test_a_purge_into_the_bucket_that_is_still_filling_changes_nothing(rig):
    table = MemoryTable(shape(aggregates=True, count_column="n"), [row | {"n": 10} for row in rows(1)])
    rig.once(table)
    table.rows[0] |= {"kw": -1, "n": 4}
    rig.once(table)
    assert [value for *_, value in rig.held()] == [0]


def test_a_zone_fix_of_many_tables_costs_work_in_proportion(tmp_path, monkeypatch):
    loaded, real = [], EntryReader._select
    monkeypatch.setattr(
        EntryReader, "_select", lambda *args, **more: loaded.append(len(found := real(*args, **more))) or found
    )
    counts = []
    for tables in 4, 16:
        (folder := tmp_path / str(tables)).mkdir()
        rig, data = Rig(folder), rows(50 * tables)
        for zone in "UTC", CHICAGO:
            loaded.clear()
            rig.once(*(named(f"log{n}", data[50 * n : 50 * n + 50], zone=zone) for n in range(tables)))
        counts.append(sum(loaded))
        rig.stop()
    assert counts[1] < 6 * counts[0], counts


def looked_up(data, **more):
    table = MemoryTable(shape(series_columns=("tag",), lookup_column="tag", **more), data)
    table.names, table.lookup = {"1": "inlet", "2": "outlet"}, lambda _: table.names
    return table


def test_swapped_names_correct_the_oldest_bucket_too(rig):
    data = [row | {"tag": tag, "kw": 100 * tag + row["kw"], "n": 5 * tag} for row in rows(5) for tag in (1, 2)]
    table = looked_up(data, aggregates=True, count_column="n")
    rig.once(table)
    table.names = {"1": "outlet", "2": "inlet"}
    rig.once(table)
    assert set(rig.held()) == as_named(table)


@pytest.mark.parametrize("keyed", [False, True])
def test_swapped_names_in_a_repeated_hour(rig, keyed):
    data = [row | {"tag": t, "kw": 100 * t + row["kw"], "id": 2 * row["id"] + t} for row in night() for t in (1, 2)]
    table = looked_up(data, zone=CHICAGO, **({"order_column": "id", "key_columns": ("id",)} if keyed else {}))
    rig.once(table)
    table.names = {"1": "outlet", "2": "inlet"}
    rig.once(table)
    wanted = sorted((f"{table.names[str(row['tag'])]}.kw", row["kw"]) for row in data)
    assert sorted((point, value) for point, _, value in rig.held()) == wanted


def test_a_zone_fix_retracts_the_paths_from_before_data_point_columns_changed(rig):
    data = [row | {"tag": "a", "line": "x"} for row in rows(20)]
    rig.once(MemoryTable(shape(series_columns=("tag",)), data))
    rig.once(MemoryTable(shape(series_columns=("line", "tag")), data))
    rig.once(MemoryTable(shape(series_columns=("line", "tag"), zone=CHICAGO), data))
    assert {point for point, *_ in rig.held()} == {"x.a.kw"}


def test_a_row_is_no_correction_of_one_that_has_moved_to_another_table(rig):
    live, archive = named("m", rows(3)), named("archive", [])
    rig.once(live, archive)
    archive.rows.append(moved := live.rows.pop(1))
    rig.once(live, archive)
    live.rows.append(moved | {"kw": 7})
    assert values(rig.once(live, archive)) == [7]
    assert [value for *_, value in rig.held()] == [0, 1, 7, 2]


@pytest.mark.parametrize("replaced", [False, True])
def test_a_table_that_has_missed_a_tie_does_not_double_the_survivor(rig, replaced):
    data = rows(1)
    table, view = named("m", data), named("view", data)
    rig.once(table, view)
    data.append(data[0] | {"kw": 7})
    rig.once(table)
    del data[0]
    data += [data[0] | {"kw": 9}] * replaced
    assert values(rig.once(view)) == [9] * replaced
    assert [value for *_, value in rig.held()] == ([7, 9] if replaced else [0, 7])


def test_a_table_that_has_missed_a_change_does_not_correct_the_wrong_row_of_a_tie(rig):
    data = [rows(1)[0] | {"kw": value} for value in (1, 2)]
    table, view = named("m", data), named("view", data)
    rig.once(table, view)
    del data[0]
    rig.once(table, view)
    data.append(data[0] | {"kw": 3})
    rig.once(table)
    del data[0]
    assert rig.once(view) == []
    assert [value for *_, value in rig.held()] == [2, 3]


@pytest.mark.parametrize("changes", [False, True])
def test_the_survivor_of_a_tie_keeps_its_seq_when_its_timestamp_is_respelled(rig, changes):
    data = [{"ts": "2026-05-01 12:00:00", "kw": number, "id": number} for number in (1, 2)]
    table = MemoryTable(shape(key_columns=("id",)), data)
    rig.once(table)
    del data[0]
    rig.once(table)
    data += [data[0] | {"ts": f"2026-05-01 {hour}:30:00", "id": hour} for hour in range(13, 21) for _ in range(5)]
    rig.once(table)
    data[0] |= {"ts": "2026-05-01 21:00:00+09:00", "kw": 5 if changes else 2}
    assert values(rig.once(table)) == [5] * changes
    assert [value for *_, value in rig.held()][:2] == [1, 5 if changes else 2]


@pytest.mark.parametrize("seen_converted_while_empty", [False, True])
def test_a_table_that_is_emptied_converted_and_reloaded_sends_only_corrections(rig, seen_converted_while_empty):
    data = rows(5)
    rig.once(MemoryTable(shape(zone="Asia/Tokyo"), data))
    rig.once(MemoryTable(shape(zone="Asia/Tokyo"), []))
    if seen_converted_while_empty:
        rig.once(MemoryTable(shape(zone=None), []))
    converted = utc_text(data, -9)
    converted[2]["kw"] = 7
    assert values(rig.once(MemoryTable(shape(zone=None), converted))) == [7]
    assert [value for *_, value in rig.held()] == [0, 1, 7, 3, 4]
    assert rig.ledger.state.mapping.stranded is None


def test_a_row_that_went_two_conversions_ago_is_still_corrected(rig):
    data = rows(5)
    rig.once(MemoryTable(shape(zone="Asia/Tokyo"), data))
    rig.once(MemoryTable(shape(zone=None), utc_text(data[:4], -9)))
    rig.once(table := MemoryTable(shape(zone="UTC"), utc_text(data[:4], -9)))
    table.rows += utc_text([data[4] | {"kw": 7}], -9)
    rig.once(table)
    assert [value for *_, value in rig.held()] == [0, 1, 2, 3, 7]


def test_a_row_that_is_corrected_away_while_its_new_table_is_unread_is_sent_again(rig):
    first, second = rows(1)[0], rows(1)[0] | {"kw": 7}
    rig.once(named("log", [first]))
    rig.once(named("log_2", [second]))
    rig.once(named("log_2", [second]), named("log_1", [first]))
    assert [value for *_, value in rig.held()] == [0, 7]


def test_a_row_corrects_the_one_of_a_tie_that_has_gone_and_not_the_one_that_has_moved(rig):
    moved, deleted, new = (rows(1)[0] | {"kw": value} for value in (1, 2, 3))
    live, archive = named("m", [moved, deleted]), named("archive", [])
    rig.once(live, archive)
    live.rows.remove(deleted)
    rig.once(live, archive)
    rig.now += DAY
    archive.rows.append(live.rows.pop())
    rig.once(live, archive)
    live.rows.append(new)
    rig.once(live, archive)
    assert [value for *_, value in rig.held()] == [1, 3]


@pytest.mark.parametrize("deleted", [1, 2])
def test_the_survivor_of_a_tie_keeps_its_seq_when_it_is_reloaded_without_a_column(rig, deleted):
    data = [*rows(2), rows(2)[1] | {"kw": 7}]
    rig.once(MemoryTable(shape("kw", "rpm"), data))
    del data[deleted]
    rig.once(MemoryTable(shape("kw", "rpm"), data))
    rig.once(MemoryTable(shape("kw", "rpm"), []))
    rig.once(MemoryTable(shape(), [{"ts": row["ts"], "kw": row["kw"]} for row in data]))
    assert [value for point, _, value in rig.held() if point == "kw"] == [0, 1, 7]


@pytest.mark.parametrize("history", [[[1], [2], [2, 1]], [[1, 2], [2], [3], [3, 4]], [[1, 2], [2], [3], [4, 3]]])
def test_a_table_that_is_mapped_again_leaves_each_row_of_a_tie_its_seq(rig, history):
    first, *since = ([rows(1)[0] | {"kw": value} for value in tie] for tie in history)
    rig.once(named("view", first))
    for data in since:
        rig.once(named("m", data))
    assert rig.once(named("view", since[-1])) == []
    assert [value for *_, value in rig.held()] == sorted(history[-1])


def test_a_table_that_is_mapped_again_does_not_take_a_row_for_its_twin_that_was_corrected(rig):
    def table(origin, kw_by_id):
        return named(origin, [rows(1)[0] | {"id": key, "kw": kw} for key, kw in kw_by_id.items()], key_columns=("id",))

    rig.once(table("view", {1: 5}))
    rig.once(table("m", {1: 5, 2: 5}))
    rig.once(table("m", {1: 7, 2: 5}))
    assert rig.once(table("view", {1: 7, 2: 5})) == []
    assert [value for *_, value in rig.held()] == [5, 7]


def test_a_row_that_changes_as_its_table_is_mapped_again_corrects_the_reading_with_its_key(rig):
    def table(origin, kw_by_id):
        return named(origin, [rows(1)[0] | {"id": key, "kw": kw} for key, kw in kw_by_id.items()], key_columns=("id",))

    rig.once(table("view", {1: 5}))
    rig.once(table("m", {1: 5, 2: 6}))
    rig.once(table("view", {2: 7}))
    assert [value for *_, value in rig.held()] == [5, 7]


@pytest.mark.parametrize("tie", [[2, 3], [3, 2]])
def test_a_table_that_is_mapped_again_with_one_more_row_in_a_tie_sends_only_that(rig, tie):
    def table(origin, tied):
        return named(origin, [rows(1)[0] | {"kw": kw} for kw in tied])

    rig.once(table("view", [1]))
    rig.once(table("m", [1]))
    rig.once(table("m", [2]))
    assert [(record["value"], record["seq"]) for record in rig.once(table("view", tie))] == [(3, 1)]


def begin_a_slow_read(rig, ledger):
    """It has fetched every row, and has compared none."""
    read = ledger.new_read(ReadPlan(BEGINNING, lane=LANE_BACKFILL))
    steps = ledger.reconcile(read, lambda _, difference: ledger.record(read, difference, LANE_BACKFILL))
    while not read.fetched:
        next(steps)
    return steps


def test_a_copy_that_was_fetched_before_its_twin_was_corrected_does_not_undo_that(rig):
    data = rows(5)
    rig.start(named("parent", data), named("partition", data)).work()
    parent, partition = (table.ledger for table in rig.scheduler.tables)
    data[2]["kw"] = -1
    slow = begin_a_slow_read(rig, partition)
    data[2]["kw"] = -2
    rig.ask(parent.read_again(START, START + DAY))
    rig.ask(slow)
    assert values(rig.work()) == [-2]
    assert tallies(rig) == [(0, 0, 0)] * 2


def test_rows_that_were_fetched_before_their_ids_were_renumbered_are_read_again(rig):
    table = sensors({"1": "inlet", "2": "outlet"})
    del table.rows[4:]
    rig.start(table).work()
    slow = begin_a_slow_read(rig, rig.ledger)
    table.rows[:], table.names = [row | {"tag": 3 - row["tag"]} for row in table.rows], {"1": "outlet", "2": "inlet"}
    rig.ledger.refresh_names()
    with pytest.raises(Busy):
        deque(slow)
    assert rig.work(after=61) == []


def test_timestamps_that_get_their_former_type_back_unread_strand_nothing(rig):
    data = rows(10)
    local, stating = named("m", data), named("m", [row | {"ts": row["ts"] + "+00:00"} for row in data], zone=None)
    rig.once(stating)
    del data[:3], stating.rows[:3]
    rig.once(local)
    rig.start(stating)
    while rig.ledger.has_new_time_settings:  # and no scan moves the entries
        rig.turn()
    rig.once(local)
    assert rig.ledger.state.mapping.stranded is None


@pytest.mark.parametrize("survivor", [0, 1])
def test_the_survivor_of_two_equal_rows_keeps_its_seq_through_a_conversion(rig, survivor):
    data = [*rows(3), *(rows(4)[3] | {"id": key} for key in (0, 1))]
    left = [*data[:3], data[3 + survivor]]
    for some in data[:-1], data, left:
        rig.once(named("m", some, key_columns=("id",)))
    stating = named("m", [row | {"ts": row["ts"] + "+00:00"} for row in left], zone=None, key_columns=("id",))
    rig.once(stating)
    stating.rows[3]["kw"] = 8
    assert [record.get("seq", 0) for record in rig.once(stating)] == [survivor]


@pytest.mark.parametrize("reads", range(1, 5))
def test_timestamps_that_are_respelled_back_while_they_are_in_doubt_double_nothing(rig, reads):
    local = rows(80)
    table = named("m", local, zone="Asia/Tokyo")
    rig.start(table).work()
    table.rows = [row | {"ts": row["ts"] + "Z"} for row in utc_text(local, -9)]
    rig.ask(rig.ledger.read_again(START - 5 * HOUR, START - 4 * HOUR))
    read, count = table.read, itertools.count(1)

    def read_then_respell(*arguments):
        yield from read(*arguments)
        table.rows = local if next(count) >= reads else table.rows

    table.read = read_then_respell
    for seconds in 1, 86_401, 61:
        rig.work(after=seconds)
    assert len(rig.held()) == 80


def test_a_table_that_is_made_again_while_a_row_is_in_doubt_is_read_before_that_is_decided(rig):
    live, archive = named("log", rows(3)), named("archive", rows(3))
    rig.start(live, archive).work()
    renamed = named("log_old", [*rows(2), rows(3)[2] | {"kw": -1}])
    live.rows, archive.rows = [], rows(2)
    rig.scheduler.refresh([archive, renamed])
    ledger = rig.scheduler.tables[1].ledger
    deque(ledger.read_again(START, START + DAY))
    resolving = resolve_doubts(ledger)
    next(resolving)
    rig.scheduler.refresh([live, archive, renamed])
    deque(resolving)
    rig.work(after=86_401)
    assert [value for *_, value in rig.held()] == [0, 1, -1]
