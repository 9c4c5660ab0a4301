"""Manifests, judged by an auditor who holds what was sent. The `rig` fixture also audits after each test."""

import shutil
from dataclasses import replace

import pytest

from headrace.connector.contract import LocalValues, Schedule
from headrace.connector.conversion import Conversion
from headrace.connector.naming import Naming
from headrace.connector.rows import BEGINNING
from headrace.ledger.jobs.manifests import Manifests
from headrace.ledger.jobs.recover import check_ledger, check_spool
from headrace.ledger.jobs.restore import prepare_restored
from headrace.ledger.jobs.withdraw import withdraw
from headrace.timestamps.units import DAY, HOUR, SECOND
from headrace_proto.v1.spool_pb2 import Account
from tests.support.consumer import upsert
from tests.support.ledger_rig import MemoryTable, at, shape
from tests.support.manifests import differences, latest_days, latest_index, proofs

FIRST, SECOND_DAY, THIRD = DAYS = "2026-05-01", "2026-05-02", "2026-05-03"
MAY = at("2026-05-01T00:00Z"), at("2026-06-01T00:00Z") - 1


def plant(*points, **more):
    """Six rows a day."""
    table = MemoryTable(shape(*points or ("kw", "rpm"), **more))
    for day in DAYS:
        for hour in range(2, 24, 4):
            table.add(f"{day} {hour:02}:00:00", len(table.rows), rpm=hour, tag="a")
    return table


def days(rig, member):
    return {day: said.get(member) for (_, day), said in latest_days(rig.manifests).items()}


def assert_true(rig, extras=(), **expected):
    """Without bringing them up to date first."""
    assert not differences([*rig.records, *extras], rig.manifests)
    assert proofs(rig.manifests) == (expected or {"digest": 3})


def extra(rig, instant, **more):
    return rig.records[0] | {"tsSource": at(instant), "revision": 1} | more


class Pushed(MemoryTable):
    pushed, has_history = True, False


def push(rig, *rows):
    rig.scheduler.tables[0].poller.push({"ts": [ts for ts, _ in rows], "kw": [kw for _, kw in rows]})
    rig.work()


def test_only_the_days_that_have_changed_are_published_again(rig):
    table = plant(sends_deletes=True)
    rig.once(table)
    assert_true(rig)
    assert days(rig, "values") == dict.fromkeys(DAYS, 12)
    published = len(rig.manifests)
    rig.once(table)
    assert len(rig.manifests) == published
    table.rows[7]["kw"] = None
    del table.rows[12:17]
    rig.once(table)
    assert_true(rig)
    of_days, _ = rig.manifests[published:]
    assert [(day["day"], day["values"], day["rows"]) for day in of_days["days"]] == [(SECOND_DAY, 12, 6), (THIRD, 2, 1)]
    assert not any(days(rig, "purged").values())


def test_days_before_1970_and_far_ahead_have_manifests_too(rig):
    table = MemoryTable(shape())
    for ts in "0003-01-01 00:00:00", "1969-12-31 20:00:00", "1969-12-31 23:59:59", "1970-01-01 00:00:00":
        table.add(ts, 1)
        table.add(ts, 2)
    table.add("9998-12-31 23:59:59", 3)
    rig.once(table)
    table.add("1969-12-31 21:00:00", 4)
    rig.once(table)
    assert_true(rig, digest=4)


def test_the_index_shows_a_lost_manifest_and_names_its_day(rig):
    table = plant()
    rig.once(table)
    for value in range(4):
        table.rows[-1]["kw"] = -value
        rig.once(table)
    *earlier, _lost, index = rig.manifests
    assert ("plant/m", "index", "has another check") in differences(rig.records, [*earlier, index])
    assert list(index["tables"][0]["recent"]) == [THIRD]
    assert rig.source.outbox.index_revision == index["revision"]


def test_a_table_without_rows_and_one_that_is_no_longer_mapped_are_listed(rig):
    rig.once(plant())
    rig.once(MemoryTable(shape(name="empty", origin="empty", period=HOUR)))
    index = latest_index(rig.manifests)
    assert sorted(index) == ["plant/empty", "plant/m"]
    assert index["plant/empty"] == {
        "path": "plant/empty",
        "check": "0" * 16,
        "period": HOUR,
        "series": 1,
        "since": rig.now,
    }


def test_a_change_is_published_within_an_hour_also_across_restarts_and_not_at_once(rig):
    table = plant()
    rig.start(table).work()
    assert_true(rig)  # at the end of the first load
    table.add("2026-06-01 11:59:00", 1)
    assert rig.work(after=2)
    assert differences(rig.records, rig.manifests)
    for _ in range(5):
        rig.start(table).work(after=700)
    assert_true(rig, digest=4)


def test_a_first_load_that_ends_within_one_turn_is_published_at_once(rig):
    rig.start(plant())
    rig.scheduler._start_jobs()
    while not rig.scheduler.tables[0].ledger.state.scan.ended_at:
        rig.scheduler._advance_all()
        rig.new_records()
        rig.scheduler._start_jobs()
    rig.work()
    assert_true(rig)


def test_an_index_says_at_once_that_a_table_is_no_longer_mapped(rig):
    kept, dropped = plant(), plant(name="other", origin="other")
    rig.start(kept, dropped).work()
    rig.start(kept).work()
    index = next(record for record in reversed(rig.manifests) if "tables" in record)
    assert [table["path"] for table in index["tables"] if table.get("unmapped")] == ["plant/other"]


def test_an_index_says_that_a_long_first_load_is_under_way(rig):
    table = plant()
    table.chunk = 2
    table.rows += [
        row | {"ts": row["ts"].replace("-05-", f"-0{month}-")} for month in (1, 2, 3, 4) for row in table.rows
    ]
    rig.start(table)
    while not rig.records:
        rig.turn()
    rig.pass_time(3500)
    while not rig.manifests:
        rig.turn()
    assert latest_index(rig.manifests)["plant/m"]["loading"]
    rig.work()
    assert "loading" not in latest_index(rig.manifests)["plant/m"]
    assert_true(rig, digest=15)


def test_a_flaw_in_publishing_holds_up_no_value(rig, monkeypatch, caplog):
    table = plant()
    with monkeypatch.context() as patch:
        patch.setattr(Manifests, "of_day", lambda *_: 1 / 0)
        rig.start(table).work()
        table.add("2026-06-01 11:59:00", 1)
        assert rig.work(after=2)
    assert not rig.manifests
    assert caplog.text.count("The manifests could not be published") == 1
    rig.work(after=3600)
    assert_true(rig, digest=4)


def test_manifests_that_the_spool_lost_are_published_again(rig):
    rig.once(plant())
    rig.manifests.clear()
    assert check_spool(rig.source, [rig.ledger], [], {})
    rig.work()
    assert_true(rig)


def test_the_digest_stays_exact_when_a_column_is_unmapped_and_its_row_corrected(rig):
    table = plant()
    rig.once(table)
    table.shape = shape("kw")
    assert not rig.once(table)
    table.rows[0]["kw"] = table.rows[0]["rpm"] = -1
    rig.once(table)
    rig.resend(MAY[0], MAY[0] + 3 * DAY - 1)
    assert_true(rig)
    assert days(rig, "values") == dict.fromkeys(DAYS, 12)
    assert all(days(rig, "purged").values())  # no resend brings the old column


def test_a_row_that_changes_just_as_its_column_is_unmapped_leaves_its_day_counted(rig):
    table = plant()
    rig.once(table)
    table.shape, table.rows[0]["kw"] = shape("kw"), -1
    rig.once(table)
    assert_true(rig, digest=2, count=1)
    rig.ask(withdraw(rig.source, [rig.ledger], "plant/m/rpm", MAY, dry_run=False))
    rig.once(table)
    assert_true(rig)


def test_the_digest_stays_exact_when_one_path_is_withdrawn_or_rescaled(rig):
    table = plant("kw", "rpm", "tag")
    rig.once(table)
    rig.ask(withdraw(rig.source, [rig.ledger], "plant/m/tag", (MAY[0], MAY[0] + DAY), dry_run=False))
    rig.once(table)
    assert_true(rig)
    assert days(rig, "values") == {FIRST: 12, SECOND_DAY: 18, THIRD: 18}
    kw, *others = table.shape.points
    table.shape = replace(table.shape, points=(replace(kw, conversion=Conversion("0.001")), *others))
    assert len(rig.once(table)) == 18
    assert_true(rig)


def test_a_table_that_is_mapped_as_wide_and_then_as_narrow_counts_each_path_once(rig):
    table = plant("a.kw")
    for row in table.rows:
        row["a.kw"] = -1
    rig.once(table)
    wide, table.shape = table.shape, shape("kw", series_columns=("tag",))
    del table.rows[0]
    rig.once(table)
    rig.resend(*MAY)
    assert len(upsert(rig.records)) == 18
    assert_true(rig)
    table.shape = wide
    rig.once(table)
    rig.resend(MAY[0], MAY[0] + DAY - 1)
    assert_true(rig)
    rig.ask(withdraw(rig.source, [rig.ledger], "plant/m/a.kw", MAY, dry_run=False))
    assert not rig.audit()
    assert not upsert(rig.records)


def test_each_device_has_manifests_of_its_own(rig):
    table = plant(name="{device}", series_columns=("tag",))
    table.shape = replace(table.shape, points=shape("kw").points, naming=Naming(by_column=True))
    table.rows += [row | {"tag": "b"} for row in table.rows]
    rig.once(table)
    del table.rows[0]
    rig.once(table)
    assert_true(rig, digest=6)
    assert [key for key, day in latest_days(rig.manifests).items() if day.get("purged")] == [("plant/a", FIRST)]
    extras = [extra(rig, f"{THIRD} 03:00Z")]
    rig.resend(*MAY)
    assert_true(rig, extras, digest=6)


def test_purged_rows_keep_their_digest_after_the_ledger_has_forgotten_them(rig):
    table = plant()
    rig.once(table)
    purged, table.rows = table.rows[:8], table.rows[8:]
    rig.once(table)
    assert days(rig, "purged") == {FIRST: True, SECOND_DAY: True, THIRD: None}
    rig.once(table, now="2026-08-01T00:00Z")
    table.rows[-1]["kw"] = -1
    rig.once(table)
    assert rig.source.file.one("SELECT sum(rows) FROM blocks WHERE shares IS NULL") >= 6
    rig.resend(*MAY)
    assert_true(rig)
    assert len(upsert(rig.records)) == 36
    table.rows += purged[:6]  # a whole day comes back as it was
    rig.once(table)
    assert_true(rig)
    table.add(f"{FIRST} 03:00:00", 7)
    rig.once(table)
    assert_true(rig, digest=2, atLeast=1)


def test_a_day_is_no_longer_purged_when_its_rows_are_back(rig):
    table = plant()
    rig.once(table)
    row = table.rows.pop(0)
    rig.once(table)
    table.rows.append(row)
    rig.once(table)
    assert not any(days(rig, "purged").values())


def test_a_stream_keeps_its_digests_and_few_shares(rig):
    rig.start(Pushed(shape(schedule=Schedule(forgets=True))), recheckWindow=60).work()
    for minute in range(120):
        rig.pass_time(60)
        push(rig, (f"2026-06-01 {12 + minute // 60}:{minute % 60:02}:30", minute))
    assert not rig.audit()
    assert_true(rig, digest=1)
    assert days(rig, "purged") == {"2026-06-01": True}
    assert rig.source.file.one("SELECT sum(rows) FROM blocks WHERE shares IS NULL") > 40
    extras = [extra(rig, "2026-06-01 13:58:45Z")]
    rig.manifests.clear()
    rig.resend(at("2026-06-01T00:00Z"), at("2026-06-02T00:00Z") - 1)
    assert_true(rig, extras, digest=1)
    assert len(upsert(rig.records)) == 120


def test_a_resend_mends_a_lost_retraction_and_extra_values_also_on_a_day_without_rows(rig):
    table = plant(sends_deletes=True)
    rig.once(table)
    del table.rows[8]
    rig.once(table)
    rig.records = [record for record in rig.records if record["kind"] != "retract"]
    extras = [extra(rig, f"{THIRD} 02:00Z", seq=1), extra(rig, f"{FIRST} 03:00Z"), extra(rig, "2026-05-09 00:00Z")]
    assert len(differences(rig.records + extras, rig.manifests)) == 4
    before = max(record["revision"] for record in rig.records)
    rig.resend(*MAY)
    assert_true(rig, extras)
    assert days(rig, "values")["2026-05-09"] == 0
    assert not any(days(rig, "wholeFrom").values())  # an earlier box may have sent other paths
    extras.append(extra(rig, "2026-04-30 12:00Z"))
    rig.resend(MAY[0] - 48 * HOUR, MAY[0] - 1, exact=True)
    rig.resend(*MAY, exact=True)
    assert_true(rig, extras)
    whole = days(rig, "wholeFrom")
    assert before < whole[FIRST] == whole["2026-05-31"] < min(r["revision"] for r in upsert(rig.records).values())


def test_an_exact_resend_removes_extras_among_old_pushed_values_and_none_of_those(rig):
    rig.start(Pushed(shape("kw"))).work()
    push(rig, (f"{FIRST} 02:00:00", 1), (f"{FIRST} 04:00:00", 2))
    extras = [extra(rig, f"{FIRST} 03:00Z")]
    rig.resend(*MAY)
    assert differences(rig.records + extras, rig.manifests)
    rig.resend(*MAY, exact=True)
    assert_true(rig, extras, digest=1)
    assert len(upsert(rig.records)) == 2


@pytest.mark.parametrize("is_restored", [False, True])
def test_a_resend_takes_nothing_that_another_box_sent_of_a_series_that_is_purged_sooner(rig, is_restored):
    table = MemoryTable(shape("kw", series_columns=("tag",)))
    for day, tag in ((day, tag) for day in DAYS for tag in "ab"):
        table.add(f"{day} 02:00:00", 1, tag=tag)
    rig.once(table)
    rig.stop()
    backup, made = rig.file.read_bytes(), rig.now
    table.rows.insert(0, {"ts": "2026-04-30 02:00:00", "kw": 1, "tag": "a"})
    rig.once(table)
    rig.stop()
    table.rows[:] = [row for row in table.rows if row["tag"] == "b" or row["ts"] > THIRD]
    rig.file.unlink()
    if is_restored:
        rig.file.write_bytes(backup)
        prepare_restored(rig.file, made, rig.now)
    rig.once(table)
    rig.resend(MAY[0] - 48 * HOUR, MAY[0] + 200 * HOUR, exact=is_restored)
    assert len(upsert(rig.records)) == 7
    rig.stop()  # its manifests cannot know of those


def test_a_resend_of_all_history_repeats_retractions_with_their_revisions(rig):
    table = plant(zone="Asia/Tokyo")
    rig.once(table)
    table.shape = shape("kw", "rpm")
    lost = [record for record in rig.once(table) if record["kind"] == "retract"]
    rig.records = [record for record in rig.records if record not in lost]
    rig.resend(0, rig.now)
    assert [r for r in rig.records if r["kind"] == "retract"] == [r | {"triggerType": "backfill"} for r in lost]
    assert_true(rig)


@pytest.mark.parametrize("span", [MAY, (MAY[0] + 30 * HOUR, MAY[0] + 54 * HOUR)])
def test_a_resend_takes_no_row_that_it_does_not_send_again(rig, span):
    table = plant()
    rig.once(table)
    del table.rows[14], table.rows[:8]
    extras = [extra(rig, f"{SECOND_DAY} 07:00Z"), extra(rig, f"{THIRD} 02:00Z", seq=3)]
    rig.resend(*span)
    assert_true(rig, extras)
    assert len(upsert(rig.records)) == 36
    assert not any(days(rig, "wholeFrom")[day] for day in DAYS)


@pytest.mark.parametrize(("span", "stray"), [(MAY, []), ((0, MAY[1]), ["2026-01-01 00:00:00"])])
def test_a_new_ledger_takes_nothing_that_the_former_one_sent_of_purged_rows(rig, span, stray):
    table = plant()
    rig.once(table)
    rig.stop()
    rig.file.unlink()
    del table.rows[:8]
    table.rows += [{"ts": ts, "kw": 0} for ts in stray]
    rig.once(table)
    rig.resend(*span)
    assert len(upsert(rig.records)) == 36 + 2 * len(stray)
    assert not any(days(rig, "wholeFrom").values())
    rig.stop()  # its manifests cannot know of those


def test_a_ledger_that_is_known_to_be_new_promises_only_the_days_after_its_oldest(rig):
    table = plant()
    rig.once(table)
    rig.stop()
    rig.file.unlink()
    del table.rows[:8]
    rig.pass_time(1)
    rig.once(table)  # before the spool answers
    assert check_ledger(rig.source, [rig.ledger], [Account(epoch=1, lane=1, first=1, last=1)])
    rig.work()
    assert latest_index(rig.manifests)["plant/m"]["fromDay"] == THIRD
    assert_true(rig, digest=2, atLeast=1)


def test_a_ledger_without_holdings_gains_them_and_sends_nothing(rig):
    """As 0.1.0's is after its migration. That release sent a second date and time without its offset."""
    table = plant("kw", "until", zone="Europe/Oslo")
    for row in table.rows:
        row["until"] = row["ts"]
    rig.once(table)
    with rig.source.file.transaction():
        for name in "folders", "feeds", "holdings", "blocks", "manifests":
            rig.source.file.db.execute(f"DELETE FROM {name}")
        rig.source.file.db.execute("INSERT INTO unheld VALUES (1, ?)", [BEGINNING])
    rig.manifests.clear()
    table.shape = replace(table.shape, local_values=LocalValues(("until",), "Europe/Oslo"))
    del table.rows[0]
    assert not rig.start(table).work()
    assert_true(rig, digest=2, count=1)
    rig.resend(*MAY)
    assert any(str(record.get("value")).endswith("+02:00") for record in rig.new_records())
    assert_true(rig, digest=2, count=1)


def restore_after(rig, table, meanwhile):
    rig.once(table)
    rig.stop()
    made, backup = rig.now, shutil.copy(rig.file, rig.file.with_name("backup"))
    meanwhile()
    rig.stop()
    rig.now += HOUR
    shutil.copy(backup, rig.file)
    prepare_restored(rig.file, made, rig.now)


def test_a_restored_box_replaces_the_old_boxs_manifests_once_it_has_caught_up(rig):
    table = plant(sends_deletes=True)

    def meanwhile():
        table.add("2026-06-02 00:00:00", 1)
        table.rows[0]["kw"] = table.rows[7]["kw"] = -1
        del table.rows[15]
        rig.once(table, now="2026-06-02T01:00Z")
        del table.rows[0]  # purged after its correction

    restore_after(rig, table, meanwhile)
    rig.start(table)
    while rig.turn() == 0:
        assert not differences(rig.records, rig.manifests)
    rig.work(after=60)
    rig.work(after=60)
    assert_true(rig, digest=3, atLeast=1)
    assert min(record["revision"] for record in rig.manifests[-2:]) >= rig.now - 121 * SECOND


def test_a_row_that_the_old_box_retracted_after_a_conversion_raises_no_alarm(rig):
    table = plant(sends_deletes=True)

    def meanwhile():
        table.rows[:] = [row | {"ts": row["ts"] + "+00:00"} for row in table.rows]
        table.shape = shape("kw", "rpm", zone=None, sends_deletes=True)
        rig.once(table)
        del table.rows[15]
        assert [record["kind"] for record in rig.once(table)] == ["retract"] * 2

    restore_after(rig, table, meanwhile)
    rig.once(table)
    assert not rig.audit()


def test_a_row_that_the_old_box_retracted_after_a_reload_raises_no_alarm(rig):
    table = plant(sends_deletes=True)
    rig.once(table)
    saved, table.rows[:] = table.rows[:], []

    def meanwhile():
        table.rows[:] = saved
        rig.once(table)
        del table.rows[15]
        assert [record["kind"] for record in rig.once(table)] == ["retract"] * 2

    restore_after(rig, table, meanwhile)
    rig.once(table)
    assert not rig.audit()


@pytest.mark.parametrize("is_converted", [False, True])
def test_a_row_that_the_old_box_retracted_is_sent_when_it_comes_back(rig, is_converted):
    table = plant(sends_deletes=True)
    taken = []

    def meanwhile():
        if is_converted:
            table.rows[:] = [row | {"ts": row["ts"] + "+00:00"} for row in table.rows]
            table.shape = shape("kw", "rpm", zone=None, sends_deletes=True)
            rig.once(table)
        taken.append(table.rows.pop(1))
        assert [record["kind"] for record in rig.once(table)] == ["retract"] * 2
        del table.rows[0]  # the new box now takes both for purged

    restore_after(rig, table, meanwhile)
    rig.once(table)
    table.rows += taken
    rig.once(table)
    assert len(rig.held()) == 36


def test_a_table_that_had_been_empty_for_days_at_its_backup_raises_no_alarm(rig):
    table = plant()
    rig.once(table)
    saved, table.rows[:] = table.rows[:], []
    rig.once(table)
    rig.now += 2 * DAY

    def meanwhile():
        table.rows[:] = saved
        table.add(f"{FIRST} 03:00:00", -1, rpm=0)
        rig.once(table)
        table.rows[:] = saved[3:]

    restore_after(rig, table, meanwhile)
    rig.once(table)
    assert_true(rig, digest=2, atLeast=1)


def test_an_unmapped_value_that_the_old_box_retracted_with_its_row_raises_no_alarm(rig):
    table = plant(sends_deletes=True)
    rig.once(table)
    table.shape = shape("kw", sends_deletes=True)

    def meanwhile():
        deleted = table.rows.pop(15)
        assert [record["kind"] for record in rig.once(table)] == ["retract"] * 2
        table.rows.insert(15, deleted | {"kw": -1})
        rig.once(table)

    restore_after(rig, table, meanwhile)
    rig.once(table)
    assert not rig.audit()


@pytest.mark.parametrize("is_unmapped_before_backup", [False, True])
@pytest.mark.parametrize("is_retracted", [False, True])
def test_a_restored_box_does_not_count_an_unmapped_path_until_it_is_retracted(
    rig, is_unmapped_before_backup, is_retracted
):
    table = plant()
    rig.once(table)
    table.shape = shape("kw") if is_unmapped_before_backup else table.shape

    def retract():
        rig.ask(withdraw(rig.source, [rig.ledger], "plant/m/rpm", MAY, dry_run=False))

    def meanwhile():
        table.shape = shape("kw")
        rig.once(table)
        if is_retracted:
            retract()

    restore_after(rig, table, meanwhile)
    rig.once(table)
    assert_true(rig, atLeast=3)
    assert [days(rig, "values")[day] for day in DAYS] == [6, 6, 6]
    rig.resend(*MAY)
    assert len(upsert(rig.records)) == (18 if is_retracted else 36)
    retract()
    rig.once(table)
    assert_true(rig)


def test_an_unmapped_path_that_the_old_box_retracted_from_purged_rows_raises_no_alarm(rig):
    table = plant()
    rig.once(table)
    del table.rows[:6]

    def meanwhile():
        table.shape = shape("kw")
        rig.once(table)
        rig.ask(withdraw(rig.source, [rig.ledger], "plant/m/rpm", MAY, dry_run=False))

    rig.once(table)
    rig.pass_time(2 * 86_400)  # so that the purge is older than the day of the backup
    restore_after(rig, table, meanwhile)
    rig.once(table)
    assert_true(rig, atLeast=3)
    assert days(rig, "values")[FIRST] == 6


def test_an_unmapped_table_that_the_old_box_retracted_raises_no_alarm(rig):
    table, renamed = plant(), plant(name="n", origin="n")

    def meanwhile():
        rig.once(renamed)
        rig.ask(withdraw(rig.source, [rig.ledger], "plant/m/*", MAY, dry_run=False))

    restore_after(rig, table, meanwhile)
    rig.once(renamed)
    assert_true(rig)
    assert len(upsert(rig.records)) == 36


def test_rows_that_the_old_box_put_right_and_the_plant_then_purged_raise_no_alarm_and_are_not_voided(rig):
    table = plant(zone="Asia/Tokyo")

    def meanwhile():
        table.shape = shape("kw", "rpm")
        rig.once(table)
        del table.rows[:4]

    restore_after(rig, table, meanwhile)
    rig.once(table)
    rig.resend(*MAY)
    assert not rig.audit()
    assert days(rig, "proof")[THIRD] == "digest"
    assert len(upsert(rig.records)) == 36


def test_rows_that_a_ring_buffer_has_lost_since_the_backup_raise_no_alarm_and_are_not_voided(rig):
    table = MemoryTable(shape(series_columns=("tag",)))
    table.add("2026-05-31 13:00:00", 1, tag="slow")
    ring = table.add("2026-05-31 14:00:00", 2, tag="fast")

    def meanwhile():
        for day in "02", "03":
            ring["ts"] = f"2026-06-{day} 00:00:00"
            rig.once(table, now=f"2026-06-{day}T01:00Z")

    restore_after(rig, table, meanwhile)
    rig.once(table)
    rig.resend(at("2026-05-31T00:00Z"), rig.now)
    assert_true(rig, atLeast=2)
    assert len(upsert(rig.records)) == 4


def test_a_restored_stream_only_counts_the_days_that_it_has_missed(rig):
    table = Pushed(shape(schedule=Schedule(forgets=True)))
    rig.start(table).work()
    push(rig, ("2026-05-01 00:00:00", 1), ("2026-06-01 11:59:00", 2))

    def meanwhile():
        rig.start(table).work(after=86_400)
        push(rig, ("2026-06-01 13:00:00", 3), ("2026-06-02 11:00:00", 4))
        assert not rig.audit()

    restore_after(rig, table, meanwhile)
    rig.start(table).work()
    rig.resend(at("2026-06-01T00:00Z"), rig.now)
    assert_true(rig, digest=1, atLeast=1)
    assert len(upsert(rig.records)) == 4
