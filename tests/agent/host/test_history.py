import json
from datetime import datetime, timedelta
from functools import partial

import pytest

from headrace.connector.path_templates import BadArgument, Template, refuse_overlaps
from headrace.host import history as inquiries
from headrace_proto.v1 import source_pb2
from headrace_proto.v1.batch_pb2 import TIME_QUALITY_AMBIGUOUS
from tests.support.hosted import Hosted
from tests.support.ledger_rig import at
from tests.support.plant_tables import insert

ALWAYS = {"start": 0, "end": at("2100-01-01T00:00Z")}


def hosted(folder, database, tables=("m",), **settings):
    mapping = {"tables": list(tables), "settings": {"timestampColumn": "ts", "columns": ["kw"]} | settings}
    config = {"driver": database.driver, "dbTimeZone": "America/Chicago", "timeseries": [mapping]}
    return Hosted(folder, "sql", config, address=database.address)


def history(source, *paths, **request):
    asked = source_pb2.HistoryRequest(paths=paths, **request)
    return list(source.ask(partial(inquiries.history, request=asked)).histories)


def pairs(answer):
    return [(reading.ts_source, json.loads(reading.value)) for reading in answer.values.readings]


def fill_repeated_hour(database, key):
    database.execute(f"CREATE TABLE m (id integer {key}, ts timestamp, kw integer)")
    clocks = ["00:20", "00:40", "01:00", "01:20", "01:40", "01:05", "01:20", "01:45", "02:00", "02:20"]
    insert(database, [(n, f"2025-11-02 {clock}:00", n) for n, clock in enumerate(clocks)])


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_the_repeated_hour_has_the_instants_that_were_sent(tmp_path, postgres, key):
    fill_repeated_hour(postgres, key)
    with hosted(tmp_path, postgres) as source:
        sent = source.read_all()
        (whole,) = history(source, "plant/m/kw", **ALWAYS)
        (second,) = history(source, "plant/m/kw", start=at("2025-11-02T07:00Z"), end=at("2025-11-02T07:45Z"))
    assert sorted(pairs(whole)) == sorted((record["tsSource"], record["value"]) for record in sent)
    assert sum(r.time_quality == TIME_QUALITY_AMBIGUOUS for r in whole.values.readings) == (0 if key else 6)
    assert [value for _, value in pairs(second)] == ([5, 6, 7] if key else [])


def test_history_is_what_the_source_holds_now_and_sends_nothing(tmp_path, sqlite):
    sqlite.execute("CREATE TABLE m (ts text, kw integer, kw_max integer)")
    insert(sqlite, [("2026-01-05 10:00:00", 1, 11), ("2026-01-05 10:01:00", 2, 12)])
    with hosted(tmp_path, sqlite, columns=[{"dataPoint": "kw", "meta": {"max": "kw_max"}}]) as source:
        source.read_all()
        sqlite.execute("UPDATE m SET kw = NULL WHERE kw = 2")
        value, meta, unknown = history(source, "plant/m/kw", "plant/m/kw.max", "plant/m/KW", **ALWAYS)
        assert source.session.outbox.is_empty()
    assert pairs(value) == [(at("2026-01-05T16:00Z"), 1), (at("2026-01-05T16:01Z"), None)]
    assert [reading.quality for reading in value.values.readings] == [192, 0]
    assert [number for _, number in pairs(meta)] == [11, 12]
    assert unknown.refusal.cause == source_pb2.CAUSE_UNKNOWN_PATH


def test_a_limit_keeps_the_newest(tmp_path, sqlite):
    sqlite.execute("CREATE TABLE m (ts text PRIMARY KEY, kw integer)")
    insert(sqlite, [(f"{datetime(2026, 1, 1) + timedelta(seconds=n)}", n) for n in range(40_000)])
    with hosted(tmp_path, sqlite) as source:
        (cut,) = history(source, "plant/m/kw", limit=3, **ALWAYS)
        (exact,) = history(source, "plant/m/kw", limit=3, start=at("2026-01-01T06:00Z"), end=at("2026-01-01T06:00:02Z"))
    assert ([value for _, value in pairs(cut)], cut.truncated) == ([39_997, 39_998, 39_999], True)
    assert ([value for _, value in pairs(exact)], exact.truncated) == ([0, 1, 2], False)


def test_no_range_means_the_default_lookback(tmp_path, sqlite):
    sqlite.execute("CREATE TABLE m (ts text, kw integer)")
    now = datetime.now().astimezone()
    insert(sqlite, [((now - timedelta(minutes=age)).isoformat(), age) for age in (90, 30)])
    with hosted(tmp_path, sqlite) as source:
        assert [value for _, value in pairs(history(source, "plant/m/kw")[0])] == [30]


def test_tags_are_listed_and_read_across_monthly_tables_and_stay_listed_without_the_source(tmp_path, sqlite):
    for month, tag in ("01", "a/b.c"), ("02", "d"):
        sqlite.execute(f"CREATE TABLE m_{month} (ts text, tag text, kw integer)")
        insert(sqlite, [(f"2026-{month}-05 10:00:00", name, int(month)) for name in (tag, "both")], f"m_{month}")
    settings = {"dataPointColumns": ["tag"], "name": "m", "columns": [{"dataPoint": "kw", "unit": "kW"}]}
    with hosted(tmp_path, sqlite, ["m_*"], **settings) as source:
        source.read_all()
        source.until(lambda: len(source.session.catalog.response.folders[0].points) == 3)
        both, odd, absent = history(source, "plant/m/both.kw", "plant/m/a/b.c.kw", "plant/m/e.kw", **ALWAYS)
    assert ([value for _, value in pairs(both)], [value for _, value in pairs(odd)]) == ([1, 2], [1])
    assert absent.refusal.cause == source_pb2.CAUSE_UNKNOWN_PATH
    with hosted(tmp_path, sqlite, ["m_*"], **settings) as unconnected:
        (folder,) = unconnected.session.catalog.response.folders
    listed = {(f"{folder.path}/{point.name}", point.unit) for point in folder.points}
    assert listed == {(f"plant/m/{tag}.kw", "kW") for tag in ("a/b.c", "both", "d")}


def test_a_dropped_table_keeps_its_paths_and_gives_its_fault(tmp_path, sqlite):
    sqlite.execute("CREATE TABLE m (ts text, kw integer)")
    with hosted(tmp_path, sqlite) as source:
        source.read_all()
    sqlite.execute("DROP TABLE m")
    with hosted(tmp_path, sqlite) as source:
        (answer,) = history(source, "plant/m/kw")
        assert [folder.path for folder in source.session.catalog.response.folders] == ["plant/m"]
    assert answer.refusal.cause == source_pb2.CAUSE_SOURCE_FAULT


def test_templates_type_their_segments_and_may_not_overlap():
    orders = Template("Orders/[Id]/[Open]", {"Id": "int", "Open": "bool"}).under("erp")
    assert orders.arguments("erp/Orders/-7/TRUE") == {"Id": -7, "Open": True}
    assert not any(map(orders.fits, ["erp/Orders/7", "erp/orders/7/true", "erp/Orders//true"]))
    for segment in "7 OR 1=1", "2147483648", "７":
        with pytest.raises(BadArgument, match=r"\[Id\]"):
            orders.arguments(f"erp/Orders/{segment}/true")
    refuse_overlaps([Template("Orders/[Id]"), Template("Orders"), Template("Lots/[Id]")])
    with pytest.raises(ValueError, match=r'"Orders/\[Id\]" and "\[Kind\]/open"'):
        refuse_overlaps([Template("Orders/[Id]"), Template("[Kind]/open")])
