"""Chicago's clocks go from 02:00 back to 01:00 at 07:00 UTC on 2026-11-01."""

import pytest

from headrace.ledger.jobs import verify_resend
from headrace.timestamps.units import iso
from tests.support.consumer import upsert
from tests.support.ledger_rig import MemoryTable, at, shape

LATER = "2026-12-01T00:00:00Z"


def chicago(*times, ordered_by_id=True, **more):
    order = {"order_column": "id"} if ordered_by_id else {}
    table = MemoryTable(shape(zone="America/Chicago", **order, **more))
    write(table, *times)
    return table


def write(table, *times, **more):
    for time in times:
        table.add(f"2026-11-01 {time}:00", len(table.rows), id=len(table.rows), **more)


def utc(records):
    """In the order written; a flagged time ends in a question mark."""
    in_order = sorted(records, key=lambda record: record["value"])
    return [iso(record["tsSource"])[11:16] + "?" * ("timeQuality" in record) for record in in_order]


def clock(time):
    return f"2026-11-01T{time}:00Z"


@pytest.mark.parametrize(
    ("written", "instants"),
    [
        ("00:50 01:10 01:50 01:05 02:00", "05:50 06:10 06:50 07:05 08:00"),
        ("01:00 01:30 01:00 01:30", "06:00 06:30 07:00 07:30"),
        ("00:00 01:00 01:00 02:00", "05:00 06:00 07:00 08:00"),
        ("00:50 01:00 01:00 01:30 01:30 02:00", "05:50 06:00? 06:00? 06:30? 06:30? 08:00"),  # sorted
        ("00:50 01:00 01:00 01:30 01:30 01:10", "05:50 06:00? 06:00? 06:30? 06:30? 06:10?"),  # sorted, then a late row
        ("00:50 01:10 01:50 02:00", "05:50 06:10? 06:50? 08:00"),  # one pass, but which?
        ("01:40 01:50 01:10 01:20", "06:40? 06:50? 06:10? 06:20?"),  # a ring that has wrapped
        ("01:10 02:00 00:50 01:10 01:50", "06:10? 08:00 05:50 06:10? 06:50?"),
        ("00:50 01:40 01:20 01:50 01:10 02:00", "05:50 06:40? 06:20? 06:50? 06:10? 08:00"),  # two steps back
        ("00:50 01:31 01:30 02:00", "05:50 06:31? 06:30? 08:00"),  # jitter
    ],
)
def test_history_is_split_by_insertion_order_or_flagged(rig, written, instants):
    assert utc(rig.once(chicago(*written.split()), now=LATER)) == instants.split()


def test_each_series_is_split_on_its_own(rig):
    table = chicago(series_columns=("tag",))
    for tag in "ab":
        write(table, "00:50", "01:20", "01:40", "01:20", "02:00", tag=tag)
    assert utc(rig.once(table, now=LATER)) == ["05:50", "06:20", "06:40", "07:20", "08:00"] * 2


def test_a_punctual_writer_is_dated_at_once_in_both_passes(rig, access):
    table = MemoryTable(shape(zone="America/Chicago"), **access)
    rig.now = at(clock("05:40"))
    rig.start(table, recheckWindow=60).work()
    for hour, wall in [(5, 0), (6, 1), (7, 1), (8, 2)]:
        for minute in range(50 if hour == 5 else 0, 60, 10):
            rig.work(after=599)
            write(table, f"{wall:02}:{minute:02}")
            assert utc(rig.work(after=1)) == [f"{hour:02}:{minute:02}"]


def test_a_writer_that_runs_an_hour_behind_is_not_taken_for_the_second_pass(rig):
    table = chicago("00:40", ordered_by_id=False)
    rig.once(table, now=clock("06:40"))
    for time, wall in [("07:00", "01:00"), ("07:20", "01:20")]:
        write(table, wall)
        assert rig.once(table, now=clock(time)) == []
    assert utc(rig.once(table, now=LATER)) == ["06:00?", "06:20?"]


@pytest.mark.parametrize(("overwritten_at", "second"), [("07:21", "07:20"), ("07:45", "06:20?")])
def test_a_row_written_over_its_first_pass_does_not_replace_it(rig, overwritten_at, second):
    table = chicago("01:20", "01:40")
    rig.once(table, now=clock("06:41"))
    table.rows[0]["kw"] = 9
    rig.once(table, now=clock(overwritten_at))
    rig.once(table, now=LATER)
    assert utc(upsert(rig.records).values()) == ["06:20", "06:40", second]


@pytest.mark.parametrize("row", [1, 3])
def test_a_correction_keeps_its_pass(rig, row):
    table = chicago("00:50", "01:20", "01:40", "01:20", "02:00")
    rig.once(table, now=clock("08:01"))
    table.rows[row]["kw"] = 9
    (sent,) = rig.once(table, now=LATER)
    assert (sent["triggerType"], *utc([sent])) == ("correction", "06:20" if row == 1 else "07:20")


def test_a_forecast_is_not_dated_by_the_clock(rig):
    table = chicago("01:20", "01:20", "03:00", ordered_by_id=False)
    assert utc(rig.once(table, now=clock("06:25"))) == ["09:00"]


def test_a_waiting_row_survives_its_deletion_and_a_restart_and_stays_flagged(rig):
    table = chicago("00:10", "01:30", "02:20")
    rig.once(table, now=clock("08:30"))
    tally, _ = rig.ask(verify_resend.verify(rig.ledger))
    assert (tally.sent, tally.waiting) == (2, 1)
    table.rows[1]["kw"] = 7
    rig.once(table)
    row = table.rows.pop(1)
    rig.start(table).work()
    assert rig.work(after=5000) == []
    (sent,) = rig.work(after=500)
    assert (sent["value"], sent["timeQuality"], sent["tsAlternative"]) == (7, "ambiguous", at(clock("07:30")))
    table.rows.append(row)
    assert rig.once(table) == []
    row["kw"] = 8
    rig.once(table)
    assert utc(upsert(rig.records).values()) == ["05:10", "08:20", "06:30?"]
    assert rig.ask(verify_resend.verify(rig.ledger))[0].flagged == 1


def test_a_skipped_time_is_flagged_and_does_not_displace_the_real_one(rig, access):
    table = MemoryTable(shape(zone="America/Chicago"), **access)
    table.add("2026-03-08 03:30:00", 1)
    rig.once(table)
    table.add("2026-03-08 02:30:00", 2)
    (sent,) = rig.once(table)
    assert (*utc([sent]), sent["timeQuality"], sent["seq"]) == ("08:30?", "nonexistent", 1)


def test_written_offsets_win_and_their_new_rows_are_found_by_polls(rig):
    table = MemoryTable(shape(zone="Asia/Tokyo"))
    table.add("2026-06-01T13:58:00+02:00", 0)
    table.add("2026-06-01T11:58:00Z", 1)
    assert len({record.get("seq") for record in rig.start(table).work()}) == 2
    rig.work(after=1)
    table.add("2026-06-01T11:59:00Z", 2)
    assert utc(rig.work(after=1)) == ["11:59"]
