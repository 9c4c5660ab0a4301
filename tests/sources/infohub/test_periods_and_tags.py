import json
from decimal import Decimal

import pytest

from headrace.base.clock import wall_clock
from headrace.errors import Fault
from headrace.host import requests
from headrace.sources.infohub import connector, tables
from headrace.timestamps.units import DAY, HOUR, MINUTE, SECOND, iso
from headrace_proto.v1.source_pb2 import SEVERITY_FAULT
from tests.simulators.infohub import BASE, InfoHub, Period
from tests.support.hosted import Hosted


@pytest.fixture
def now():
    return wall_clock() // SECOND * SECOND - MINUTE


@pytest.fixture
def hub():
    with InfoHub(most=10) as server:
        server.folders, server.metrics, server.events = {1: None, 2: 1, 3: None}, {10: 2, 11: 3}, {7: 2}
        yield server


def source(folder, hub, *references, mode="once", **more):
    config = {"Host": hub.url + BASE, "ServerKeyToken": f"Bearer {hub.token}", "PeriodPollInterval": 0.05}
    config["References"] = {str(n): {"Kind": kind, "Id": own} for n, (kind, own) in enumerate(references)}
    return Hosted(folder, "infohub", config | more, mode)


def sent(records, path):
    return sorted((r["tsSource"], r["value"]) for r in records if r["path"] == f"plant/{path}")


def corrections(plant):
    return [record for record in plant.records if record["triggerType"] == "correction"]


def is_loaded(plant):
    return all(
        table.poll_job.completed and table.recheck_job.completed and table.scan_job.completed
        for table in plant.session.scheduler.tables
    )


def test_each_kind_of_reference_has_its_paths(tmp_path, hub, now):
    hub.add_measure(100, "Timestamp", metric=10, uom="°C", description="Inlet")
    hub.add_measure(101, "Hourly", metric=10, calendars=[1], events=[7], uom="t")
    hub.add_measure(102, "Hourly", event=7)
    hub.add_measure(103, "Timestamp", metric=11)
    hub.samples = {100: [(now, "Öl", 64)], 103: [(now, 0.1, 192)]}
    start, cola, soda = now - HOUR, {"Product": "Cola"}, {"Product": "Soda"}
    hub.periods[101, "calendar", 1] = [Period(start, now, 5, quality=64)]
    hub.periods[101, "split", 1] = [Period(start, now, 2, cola), Period(start, now, 3, soda)]
    hub.periods[101, "event", 7] = hub.periods[102, "event", 7] = hub.occurrences[7] = [Period(start, None, 9, cola)]
    references = ("folder", 1), ("Folder", "1"), ("METRIC", 11), ("Event", 7)
    with source(tmp_path, hub, *references, startFrom="1.00:00:00") as plant:
        records = plant.read_all()
        report = plant.ask(lambda session: requests.check(session.handle, with_statements=False))
    occurrence = {"periodId": 1, "end": None, "attributes": '{"Product":"Cola"}'}
    expected = {
        "Folder/1/100": [(now, "Öl")],
        "Folder/1/101/Calendar/1": [(start, 5)],
        "Folder/1/101/Calendar/1/Attributes": [(start, 2), (start, 3)],
        "Folder/1/101/Event/7": [(start, 9)],
        "Folder/1/102/Event/7": [(start, 9)],
        "Folder/1/Occurrences/7": [(start, occurrence)],
        "Metric/11/103": [(now, Decimal("0.1"))],
        "Event/7/102/Event/7": [(start, 9)],
        "Event/7/Occurrences/7": [(start, occurrence)],
    }
    by_path = {record["path"].removeprefix("plant/"): record for record in records}
    assert {path: sent(records, path) for path in by_path} == expected
    tag, hourly = by_path["Folder/1/100"], by_path["Folder/1/101/Calendar/1"]
    assert (tag["unit"], tag["description"], tag["quality"]) == ("°C", "Measure 100 - Inlet", 64)
    assert (hourly["unit"], hourly["quality"], hourly["metaData"]) == ("t", 64, {"end": iso(now)})
    assert by_path["Event/7/Occurrences/7"]["kind"] == "event"
    assert all(table.rows for table in report.tables)
    assert not [f for table in report.tables for f in table.findings if f.severity == SEVERITY_FAULT]


def test_cut_replies_lose_and_repeat_nothing(tmp_path, hub, now):
    for tag, step, count in (100, 1700, 35), (101, 9100, 25), (103, 70_000, 4):
        hub.add_measure(tag, "Timestamp", metric=10)
        hub.samples[tag] = [(now + n * step, n, 192) for n in range(count)]
    hub.add_measure(102, "Hourly", metric=10, calendars=[1])
    hours = hub.periods[102, "calendar", 1] = [Period(now - n * HOUR, now - (n - 1) * HOUR, n) for n in range(60)]
    with source(tmp_path, hub, ("Metric", 10)) as plant:
        records = plant.read_all()
    assert sent(records, "Metric/10/102/Calendar/1") == sorted((hour.start, hour.value) for hour in hours)
    for tag, samples in hub.samples.items():
        assert sent(records, f"Metric/10/{tag}") == [sample[:2] for sample in samples]
    times = [request.query[key][0] for request in hub.requests for key in ("start", "end") if key in request.query]
    assert {time[-1] for time in times} == {"Z"}


def test_long_periods_and_open_occurrences_are_corrected_once(tmp_path, hub, now):
    hub.add_measure(101, "Monthly", metric=10, calendars=[1], events=[7])
    month, split = (Period(now - 31 * DAY, now - HOUR, 1, {"Product": "Cola"}) for _ in range(2))
    hub.periods[101, "calendar", 1] = [month, Period(month.end, now + 30 * DAY, 0)]
    hub.periods[101, "split", 1] = [Period(month.start, month.end, 4, {"Product": "Soda"}), split]
    campaign = Period(now - 90 * DAY, None, 1)
    hub.periods[101, "event", 7] = hub.occurrences[7] = [campaign, Period(now - HOUR, now, 0)]
    with source(tmp_path, hub, ("Folder", 1), mode="run") as plant:
        plant.until(lambda: is_loaded(plant))
        first = list(plant.records)
        month.value = split.value = campaign.value = 2
        campaign.end = now
        plant.until(lambda: len(corrections(plant)) >= 4)
    with source(tmp_path, hub, ("Folder", 1)) as again:
        assert again.read_all() == []
    assert len(first) == 8
    assert {
        (r["path"].removeprefix("plant/Folder/1/"), r["tsSource"], str(r["value"])) for r in corrections(plant)
    } == {
        ("101/Calendar/1", month.start, "2"),
        ("101/Calendar/1/Attributes", month.start, "2"),
        ("101/Event/7", campaign.start, "2"),
        ("Occurrences/7", campaign.start, str({"periodId": 1, "end": iso(now), "attributes": "{}"})),
    }
    assert len(plant.records) == 12
    before, after = (r for r in plant.records if "Cola" in json.dumps(r.get("metaData")))
    assert before.get("seq") == after.get("seq")


def test_an_occurrence_that_ends_early_in_a_long_outage_is_closed(tmp_path, hub, now, monkeypatch):
    campaign = Period(now - 90 * DAY, None)
    hub.occurrences[7] = [campaign, Period(now - 6 * DAY, now - 6 * DAY + HOUR)]
    with monkeypatch.context() as patch, source(tmp_path, hub, ("Event", 7), mode="run") as plant:
        patch.setattr(tables, "wall_clock", lambda: now - 5 * DAY)
        plant.until(lambda: is_loaded(plant))
    campaign.end = now - 4 * DAY
    with source(tmp_path, hub, ("Event", 7), mode="run") as plant:
        (closed,) = plant.until(lambda: corrections(plant))
    assert (closed["tsSource"], closed["value"]["end"]) == (campaign.start, iso(campaign.end))


def test_a_measure_that_joins_an_event_gets_its_history(tmp_path, hub, now, monkeypatch):
    monkeypatch.setattr(connector, "MODEL_KEPT", 0)
    hub.add_measure(101, "Hourly", metric=10, events=[7])
    hub.periods[101, "event", 7] = [Period(now - HOUR, now, 1)]
    hub.periods[102, "event", 7] = [Period(now - 30 * DAY, now - 29 * DAY, 2)]
    with source(tmp_path, hub, ("Metric", 10), mode="run", busyShare=1) as plant:
        plant.until(lambda: is_loaded(plant))
        hub.add_measure(102, "Hourly", metric=10, events=[7])
        plant.session.scheduler.refresh(plant.link.connector.catalog())
        assert plant.until(lambda: sent(plant.records, "Metric/10/102/Event/7")) == [(now - 30 * DAY, 2)]


def test_a_bad_tag_measure_or_reference_stops_no_other(tmp_path, hub, now):
    for tag in 100, 101, 102:
        hub.add_measure(tag, "Timestamp", metric=10)
        hub.add_measure(tag + 100, "Daily", metric=10, calendars=[2])
        hub.samples[tag], hub.periods[tag + 100, "calendar", 2] = [(now, 1, 192)], [Period(now - DAY, now, 1)]
    hub.unreadable, hub.without_metadata = {101}, {201}
    with source(tmp_path, hub, ("Metric", 10), ("Metric", 99), startFrom="2.00:00:00") as plant:
        assert sorted(record["path"].split("/")[3] for record in plant.read_all()) == ["100", "102", "200", "202"]
        notes = " ".join(note.text for ledger in plant.session.ledgers for note in ledger.table.troubles)
        (broken,) = plant.session.scheduler.broken
        assert [name for ledger in plant.session.ledgers for name in ledger.state.backlog.unread] == ["101"]
    assert "101 (400 Bad Request: Object reference" in notes
    assert "201 (status 500)" in notes
    assert "no metric 99. Check references. The metrics that serverKeyToken can read: 10 (" in str(broken.fault)


def test_a_server_that_refuses_every_tag_is_at_fault(tmp_path, hub):
    for tag in 100, 101:
        hub.add_measure(tag, "Timestamp", metric=10)
    hub.unreadable = {100, 101}
    with source(tmp_path, hub, ("Metric", 10)) as plant:
        plant.read_all()
        (fault,) = plant.session.scheduler.tables[0].faults()
    assert "Object reference" in fault.reason


def test_what_keeps_it_from_connecting_is_named(tmp_path, hub):
    def refusal(address="", **settings):
        config = {"ServerKeyToken": hub.token} | settings
        with Hosted(tmp_path, "infohub", config, address=address) as plant, pytest.raises(Fault) as raised:
            plant.session.refresh()
        return str(raised.value)

    assert "communicationAddress" in refusal(Host="")
    assert "instanceId" in refusal(Host=hub.url)
    assert "references is empty" in refusal(hub.url + BASE)
    assert "serverKeyToken" in refusal(hub.url + BASE, ServerKeyToken="revoked")
    hub.is_licensed = False
    assert "licence" in refusal(hub.url + BASE)
