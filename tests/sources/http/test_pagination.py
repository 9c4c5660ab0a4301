import json

import pytest

from headrace.timestamps.units import MINUTE
from tests.simulators.http import Response, json_response
from tests.simulators.web_api import WebApi, instant_of

START, ALL = instant_of("2024-05-01T00:00:00Z"), list(range(25))


@pytest.fixture(autouse=True)
def readings(api):
    for number in ALL:
        api.add(START + number * MINUTE, v=number)


def paged(path="readings", **pagination):
    return {"path": path, "recordsPath": "data", "pagination": {"type": "OffsetLimit", "pageSize": 10} | pagination}


def number(request, name, default=0):
    return int(request.query.get(name, [default])[0])


def test_a_server_with_smaller_pages_than_asked_for(api, once):
    api.most = 4
    assert once(paged()).values("v") == ALL


@pytest.mark.parametrize("past_the_end", ["empty", "last", "404"])
def test_numbered_pages(api, once, past_the_end):
    def page(request):
        index = min(number(request, "page"), 3 if past_the_end == "last" else 9) - 1
        data = api.matching(request)[index * 10 :][:10]
        return Response(404) if past_the_end == "404" and not data else json_response({"data": data})

    api.routes["/readings"] = page
    done = once(paged(type="page"))
    assert (done.values("v"), done.findings) == (ALL, "")


@pytest.mark.parametrize("pagination", [{"type": "Link header"}, {"cursorPath": "$.next"}, {"cursorPath": "$.url"}])
def test_cursors_and_links_keep_the_key(api, once, pagination):
    def page(request):
        assert request.query["key"] == ["s3cret&"]
        at = number(request, "cursor")
        more = {"next": at + 10, "url": f"{api.url}/readings?cursor={at + 10}"} if at < 20 else {}
        link = {"Link": f'<?cursor=0>; rel="first", <?cursor={at + 10}>; rel="next"'} if more else {}
        return json_response({"data": api.matching(request)[at : at + 10], **more}, headers=link)

    api.routes["/readings"] = page
    done = once(paged(**{"type": "cursor"} | pagination), auth={"apiKey": "s3cret&", "queryParameter": "key"})
    assert (done.values("v"), done.findings) == (ALL, "")


@pytest.mark.parametrize(
    ("answer", "pagination", "words"),
    [
        (Response(500), {}, "Page 2 failed"),
        (json_response({"message": "oops"}), {}, "matches nothing"),
        (None, {"maxPages": 2}, "more than 2 pages"),
        (None, {"offsetParam": "skip"}, "the same page again"),
    ],
)
def test_no_page_is_passed_over(api, once, answer, pagination, words):
    api.before = lambda request: answer if number(request, "offset") == 10 else None
    failed = once(paged(**pagination))
    assert words in failed.findings
    api.before = lambda request: None
    assert sorted(failed.values("v") + once(paged(maxPages=3)).values("v")) == ALL


def test_a_range_with_too_many_pages_is_read_in_parts(once):
    done = once(paged("readings?from=[from]&to=[to]", maxPages=1), startFrom="2024-04-30")
    assert (done.values("v"), done.findings) == (ALL, "")


@pytest.mark.parametrize("change", ["purge", "insert at the head", "insert in the middle"])
def test_records_that_move_between_pages_arrive_once(api, once, change):
    def move(request):
        if number(request, "offset") == 20 and len(api.readings) == len(ALL):
            late = (START, {"ts": "2024-06-01T00:00:00Z", "v": 99})
            api.readings.pop(0) if change == "purge" else api.readings.insert(0 if "head" in change else 15, late)

    api.before = move
    assert [value for value in once(paged()).values("v") if value not in (0, 99)] == ALL[1:]


def test_a_throttled_read_waits_and_resumes_at_its_page(api, once):
    refusals = [Response(429, headers={"Retry-After": "0.5"})]
    api.before = lambda request: refusals.pop() if refusals and number(request, "offset") == 10 else None
    assert once(paged()).values("v") == ALL
    assert [number(request, "offset") for request in api.requests][:5] == [0, 0, 10, 10, 20]


@pytest.mark.parametrize("status", [200, 307])
def test_no_other_server_is_followed(api, once, status):
    with WebApi() as other:
        onward = {"Link": f'<{other.url}/readings>; rel="next"', "Location": f"{other.url}/readings"}
        api.serve("/readings", json_response({"data": [api.readings[0][1]]}, status, onward))
        assert other.url in once(paged(type="LinkHeader"), auth={"token": "s3cret"}).findings
        assert other.requests == []


def test_pages_that_nobody_asked_for_are_pointed_out(api, once):
    api.serve("/readings", {"data": [], "has_more": True})
    assert "Set pagination" in once({"path": "readings", "recordsPath": "data"}).findings


def test_a_post_with_its_place_in_the_body_ends_at_the_total(api, once):
    def page(request):
        asked = json.loads(request.body)
        assert asked["offset"] < len(ALL)
        return json_response({"data": api.matching(request)[asked["offset"] :][: asked["limit"]], "total": len(ALL)})

    api.routes["/readings"] = page
    done = once(paged(inBody=True, totalPath="$.total") | {"method": "POST", "body": {}})
    assert (done.values("v"), done.findings) == (ALL, "")


def test_an_api_that_answers_404_for_an_empty_range(api, once):
    def reply(request):
        return json_response({"data": data}) if (data := api.matching(request)) else Response(404)

    api.routes["/readings"] = reply
    endpoint = {"path": "readings?from=[from]&to=[to]", "recordsPath": "data"}
    assert "set emptyStatus to 404" in once(endpoint).findings
    done = once(endpoint | {"emptyStatus": 404})
    assert (done.values("v"), done.findings) == (ALL, "")
