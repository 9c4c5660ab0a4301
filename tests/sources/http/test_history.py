from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from headrace.base.clock import wall_clock
from headrace.sources.http.history import MOST_EMPTY_RANGES
from headrace.timestamps.units import DAY, HOUR, MINUTE, SECOND, to_datetime
from tests.simulators.http import Response, json_response
from tests.simulators.web_api import instant_of

RANGED = {"path": "readings?from=[from]&to=[to]", "recordsPath": "data"}


def fill(api, step, count):
    """Returns what must be sent."""
    now = wall_clock() // SECOND * SECOND - 2 * SECOND
    for number in range(count):
        api.add(now - (count - 1 - number) * step, v=number)
    return [("api/v", instant, record["v"]) for instant, record in api.readings]


def asked(request):
    return [instant_of(request.query[name][0]) for name in ("from", "to")]


@pytest.mark.parametrize(
    "is_within",
    [
        lambda first, at, last: first <= at <= last,
        lambda first, at, last: first < at < last,
        lambda first, at, last: first // MINUTE * MINUTE <= at < last // MINUTE * MINUTE,
        lambda first, at, last: True,
    ],
    ids=["inclusive", "exclusive", "minutes", "ignored"],
)
def test_nothing_is_lost_or_repeated_at_an_edge(api, once, is_within):
    expected, api.is_within = fill(api, SECOND, 3700), is_within
    assert once(RANGED).sent == expected
    assert len(api.requests) < 30
    assert once(RANGED).sent == []


@pytest.mark.parametrize("direction", [1, -1])
def test_an_api_that_cuts_replies_short_in_silence(api, once, direction):
    expected, api.most = fill(api, MINUTE, 500), 25
    api.readings = api.readings[::direction]
    done = once(RANGED)
    assert (done.sent, done.findings) == (expected, "")


def test_an_api_that_refuses_long_ranges_and_the_future(api, once):
    def refusal(request):
        first, last = asked(request)
        return Response(400) if last - first > 2 * DAY or last > wall_clock() else None

    expected, api.before = fill(api, 6 * HOUR, 40), refusal
    done = once(RANGED)
    assert done.sent == expected
    assert "set startFrom" in done.findings
    assert len(api.requests) < 2 * MOST_EMPTY_RANGES


def test_an_api_that_refuses_old_ranges_gives_all_that_it_has(api, once):
    expected = fill(api, DAY, 40)[10:]
    api.before = lambda request: Response(422) if asked(request)[0] < expected[0][1] else None
    done = once(RANGED)
    assert done.sent == expected
    assert "Nothing before" in done.findings
    assert len(api.requests) < 60


def test_a_range_that_fails_is_a_fault_and_is_read_later(api, once):
    expected = fill(api, DAY, 10)
    api.before = lambda request: Response(500) if asked(request)[0] <= expected[2][1] <= asked(request)[1] else None
    first = once(RANGED)
    assert "500" in first.findings
    api.before = lambda request: None
    assert sorted(first.sent + once(RANGED).sent) == expected


@pytest.mark.parametrize(("direction", "spelling"), [(1, "%Y-%m-%d"), (-1, "%Y-%m-%dT%H:%M:%S")])
def test_the_order_of_a_reply_settles_the_repeated_hour(api, once, direction, spelling):
    start = instant_of("2024-10-26T20:00:00Z")
    for number in range(60):
        local = to_datetime(start + number * 10 * MINUTE).replace(tzinfo=UTC).astimezone(ZoneInfo("Europe/Oslo"))
        api.readings.append((instant_of(f"{local:%FT%T}"), {"ts": f"{local:%F %T}", "v": number}))
    api.readings = api.readings[::direction]
    done = once(RANGED | {"rangeFormat": spelling}, timeZone="Europe/Oslo", startFrom="2024-10-27 02:20")
    assert done.sent == [("api/v", start + n * 10 * MINUTE, n) for n in range(26, 60) if n not in (30, 31)]
    assert not any("timeQuality" in record for record in done.records)


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Denver"])
def test_timestamps_that_state_an_offset(api, once, zone):
    expected = fill(api, 20 * MINUTE, 100)
    for instant, record in api.readings:
        record["ts"] = datetime.fromtimestamp(instant // SECOND, ZoneInfo(zone)).isoformat()
    assert once(RANGED).sent == expected


def test_a_posted_range_in_unix_time_and_an_unreadable_timestamp(api, once):
    def search(request):
        body = request.json()
        assert body["site"] == 'a "b" [to]'
        return json_response([{"ts": 1_700_000_000_000, "v": 1}, {"ts": "soon", "v": 2}] * (body["from"] < 17 * 10**11))

    api.routes["/search"] = search
    body = {"from": "[from]", "to": "[to]", "site": "{vars.Site}"}
    posted = {"path": "search", "method": "POST", "body": body, "timestampFormat": "UnixMilliseconds"}
    done = once(posted, variables={"site": 'a "b" [to]'})
    assert done.sent == [("api/v", 1_700_000_000 * SECOND, 1)]
    assert '1 row set aside for the timestamp, such as "soon"' in done.findings
