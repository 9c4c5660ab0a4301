import json

import pytest

from headrace.base.clock import wall_clock
from headrace.host import history as inquiries
from headrace.timestamps.units import HOUR, SECOND, iso
from headrace_proto.v1.source_pb2 import HistoryRequest
from tests.simulators.http import Response, json_response
from tests.simulators.web_api import WebApi

COLUMNS = {"timestampPath": "$.data[*].ts", "columns": [{"name": "v", "path": "$.data[*].v"}]}


@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        ({"Type": "ApiKey", "ApiKey": "k", "Header": "Key"}, "Key", "k"),
        ({"Type": "Basic", "Username": "a", "Password": "ø"}, "Authorization", "Basic YTrDuA=="),
        ({"Type": "OAuth2", "ClientId": "a", "ClientSecret": "b"}, "Authorization", "Bearer issued"),
    ],
)
def test_signing_in(api, once, auth, header, value):
    with WebApi() as issuer:
        issuer.serve("/token", {"access_token": "issued"})
        once(
            {"path": "readings"} | COLUMNS,
            auth=auth | ({"tokenUrl": f"{issuer.url}/token"} if "ClientId" in auth else {}),
        )
    assert {request.headers[header] for request in api.requests} == {value}


def test_certificates_are_verified_unless_that_is_switched_off(once, tmp_path):
    with WebApi(tmp_path) as server:
        server.add(SECOND, v=1)
        assert "not trusted" in once({"path": "readings"} | COLUMNS, baseUrl=server.url).findings
        assert once({"path": "readings"} | COLUMNS, baseUrl=server.url, IgnoreSslErrors=True).values("v") == [1]


@pytest.mark.parametrize("mapping", [COLUMNS, {"recordsPath": "data"}])
def test_a_template_is_read_on_demand_and_its_values_stay_text(api, source, mapping):
    now, name = wall_clock() - SECOND, "a b?&#=[to]"
    api.add(now - 3 * HOUR, v=1)
    api.add(now, v=2)
    api.before = lambda request: json_response({"data": api.page(request)})
    path = "m/[params.Id]/{vars.kind}?from=[from]&to=[to]&id=[params.id]"
    endpoint = {"bindingPath": "meters/[Id]", "path": path, "headers": {"Id": "[params.Id]"}} | mapping
    with source(endpoint, variables={"kind": "x/.."}) as running:
        assert (running.read_all(), api.requests) == ([], [])
        rows = running.ask(lambda session: inquiries.fetch(session, f"meters/{name}")).rows.value
        asked = HistoryRequest(paths=[f"meters/{name}/v"], start=now - 4 * HOUR, end=now)
        (history,) = running.ask(lambda session: inquiries.history(session, asked)).histories
    assert json.loads(rows) == [{"Timestamp": iso(now), "v": 2}]
    assert [(each.ts_source, each.value) for each in history.values.readings] == [(now - 3 * HOUR, b"1"), (now, b"2")]
    last = api.requests[-1]
    assert (last.segments, last.query["id"], last.headers["Id"]) == (["m", name, "x/.."], [name], name)


def test_a_stream_resumes_at_its_last_event_and_the_gap_is_filled(api, source):
    def happen(value, is_pushed):
        api.add(wall_clock() - (10 - value) * SECOND, v=value)
        api.events += [api.readings[-1][1]] * is_pushed

    endpoint = {"path": "readings?from=[from]&to=[to]", "sse": {"path": "live"}} | COLUMNS
    with source(endpoint, mode="run", pollPeriod=60) as running:
        running.until(lambda: running.session.ledgers[0].state.scan.ended_at)
        api.events.append("ping")
        happen(1, is_pushed=True)
        running.until(lambda: running.records and list(running.link._context.state_folder.glob("*")))
        assert "could not be read: 1" in running.findings
    happen(2, is_pushed=False)
    happen(3, is_pushed=True)
    api.requests.clear()
    with source(endpoint, mode="run", pollPeriod=60) as resumed:
        resumed.until(lambda: len(resumed.records) >= 2 and any("Last-Event-ID" in r.headers for r in api.requests))
    assert running.values("v") + resumed.values("v") == [1, 2, 3]


def test_events_without_a_timestamp_are_dated_on_arrival(api, source):
    api.events, began = [{"v": 1}, {"v": 1}, {"v": 2}], wall_clock()
    with source({"path": "live", "sse": {}}, mode="run") as running:
        running.until(lambda: len(running.records) == 3)
    assert running.values("v") == [1, 1, 2]
    assert all(began <= record["tsSource"] <= wall_clock() for record in running.records)


def test_events_that_change_a_value_and_change_it_back_within_one_timestamp(api, source):
    api.events = [{"ts": 1_715_680_800, "closed": closed, "amps": 5} for closed in (1, 0, 1)]
    with source({"path": "live", "sse": {}}, mode="run") as running:
        running.until(lambda: len(running.records) == 6)
    sent = sorted((record["path"], record.get("seq") or 0, record["value"]) for record in running.records)
    assert sent == [("api/amps", seq, 5) for seq in range(3)] + [("api/closed", seq, 1 - seq % 2) for seq in range(3)]


def test_a_server_that_starts_its_events_over_doubles_no_change(api, once):
    events = (f'data: {{"ts": 1715680800, "closed": {closed}}}\n\n' for closed in (1, 0, 1))
    api.serve("/again", Response(200, "".join(events).encode(), {"Content-Type": "text/event-stream"}))
    endpoint = {"path": "again", "sse": {}}
    assert once(endpoint).values("closed") == [1, 0, 1]
    assert once(endpoint).sent == []
