"""The rules of the i3X 1.0 Implementation Guide for transport, browsing and reading: one test each."""

import httpx
import pytest

from headrace_launcher.web.i3x.arguments import MOST_BODY_BYTES, MOST_IDS
from headrace_launcher.web.i3x.values import MOST_HISTORY_IDS, MOST_LOOKUPS
from tests.support.served import ALWAYS, EMPTY, KW, PATIENCE, SPARE, UNKNOWN, body_of, refusal, statuses

BULK_CALLS = {
    "/objecttypes/query": ("Tag", "Folder"),
    "/relationshiptypes/query": ("HasParent", "HasChildren"),
    **{f"/objects/{name}": (KW, "/plant") for name in ("list", "related", "value", "history")},
}


@pytest.fixture(scope="module")
def objects(served):
    return served.get("/objects", includeMetadata=True)


def test_info_needs_no_token_and_declares_the_capabilities(served):
    info = httpx.get(f"{served.url}/info", timeout=PATIENCE, trust_env=False).json()["result"]
    assert info["specVersion"] == "1.0"
    assert info["capabilities"] == {
        "query": {"history": True},
        "update": {"current": False, "history": False},
        "subscribe": {"stream": True},
    }


@pytest.mark.parametrize("authorization", ["", "Bearer wrong"])
def test_every_other_call_needs_a_token(served, authorization):
    gets = [("GET", path) for path in ("/namespaces", "/objecttypes", "/relationshiptypes", "/objects")]
    names = ("", "/list", "/delete", "/register", "/unregister", "/sync", "/stream")
    posts = [("POST", path) for path in [*BULK_CALLS, *(f"/subscriptions{name}" for name in names)]]
    for method, path in [*gets, *posts]:
        reply = served.http.request(method, path, headers={"Authorization": authorization})
        assert (refusal(reply)[0], reply.headers["WWW-Authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize("path", ["/namespaces", "/objects", "/nothing"])
def test_replies_are_gzipped_when_asked_and_only_then(served, path):
    packed, plain = (served.http.get(path, headers={"Accept-Encoding": each}) for each in ("gzip", "identity"))
    assert (packed.headers["Content-Encoding"], plain.headers.get("Content-Encoding")) == ("gzip", None)
    assert packed.json() == plain.json()
    assert plain.headers["Content-Type"] == "application/json"


def test_a_success_has_a_result(served):
    assert served.http.get("/namespaces").json().keys() == {"success", "result"}


def test_an_unknown_call_or_method_fails_in_the_same_shape(served):
    assert refusal(served.http.get("/v1/objects"))[0] == 404
    assert refusal(served.http.get("/objects/value")) == (405, "/objects/value does not take GET. Use POST.")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not JSON"),
        (b"\xff", "UTF-8"),
        (b"[" * 5000, "not JSON"),
        (b"[]", "not a JSON object"),
        (b"{}", "elementIds"),
        (b'{"elementIds": "a"}', "elementIds"),
        (b'{"elementIds": ["a", 1]}', "elementIds.1"),
        (b'{"elementIds": [], "maxDepth": -1}', "maxDepth"),
    ],
    ids=range(8),
)
def test_a_malformed_request_is_a_400(served, body, cause):
    status, detail = refusal(served.http.post("/objects/value", content=body))
    assert status == 400
    assert cause in detail


def test_a_bom_and_other_letter_case_change_nothing(served):
    reply = served.http.post("/objects/value", content=f'\ufeff{{"ElementIDs": ["{KW}"], "maxDepth": null}}'.encode())
    assert body_of(reply)["results"] == served.results("/objects/value", [KW])


@pytest.mark.parametrize("path", BULK_CALLS)
def test_a_bulk_reply_has_the_order_and_size_of_the_request_and_a_404_per_unknown_id(served, path):
    first, second = BULK_CALLS[path]
    ids = [first, UNKNOWN, second, first]
    reply = served.post(path, elementIds=ids)
    assert (reply.status_code, reply.json()["success"]) == (200, False)
    assert [entry["elementId"] for entry in reply.json()["results"]] == ids
    assert statuses(reply.json()["results"]) == [200, 404, 200, 200]
    assert served.post(path, elementIds=[first]).json()["success"] is True


@pytest.mark.parametrize("path", ["/objects/value", "/objects/history"])
def test_writes_are_not_implemented(served, path):
    assert refusal(served.http.put(path, json={"updates": [{"elementId": KW, "value": {"value": 1}}]}))[0] == 501


def test_namespaces_are_unique_and_each_type_is_in_one(served):
    uris = [each["uri"] for each in served.get("/namespaces")]
    assert len(set(uris)) == len(uris) > 0
    for path in ("/objecttypes", "/relationshiptypes"):
        by_namespace = [each for uri in uris for each in served.get(path, namespaceUri=uri)]
        assert by_namespace == served.get(path) != []
        assert served.get(path, namespaceUri="urn:other") == []


def test_each_object_has_a_type_with_a_schema(served, objects):
    types = {each["elementId"]: each for each in served.get("/objecttypes")}
    assert all(each["schema"]["type"] and each["version"] and each["displayName"] for each in types.values())
    for each in objects:
        own, metadata = types[each["typeElementId"]], each["metadata"]
        assert (metadata["typeNamespaceUri"], metadata["sourceTypeId"]) == (own["namespaceUri"], own["sourceTypeId"])


def test_each_relationship_type_has_its_reverse(served):
    reverses = {each["elementId"]: each["reverseOf"] for each in served.get("/relationshiptypes")}
    assert {reverse: name for name, reverse in reverses.items()} == reverses
    assert reverses["HasParent"] == "HasChildren"


def test_element_ids_are_unique_printable_and_unpadded(served, objects):
    ids = [each["elementId"] for each in objects + served.get("/objecttypes") + served.get("/relationshiptypes")]
    assert len(set(ids)) == len(ids)
    assert all(each.isprintable() and each == each.strip() for each in ids)


def test_every_listed_object_can_be_asked_for(served, objects):
    entries = served.results("/objects/list", [each["elementId"] for each in objects], includeMetadata=True)
    assert [entry["result"] for entry in entries] == objects


def test_roots_are_the_objects_without_a_parent(served, objects):
    assert (
        served.get("/objects", root=True, includeMetadata=True) == [o for o in objects if o["parentId"] is None] != []
    )


def test_objects_are_filtered_by_type(served, objects):
    tags = [each["elementId"] for each in served.get("/objects", typeElementId="Tag")]
    assert tags == [each["elementId"] for each in objects if each["typeElementId"] == "Tag"]
    assert KW in tags


def test_metadata_is_given_only_when_asked_for(served):
    assert served.result("/objects/list", SPARE) == {
        "elementId": SPARE,
        "displayName": "Fan 2.speed/rpm",
        "typeElementId": "Tag",
        "parentId": "/plant/m",
        "isComposition": False,
        "isExtended": False,
    }


def test_relationships_go_both_ways_and_agree_with_parent_ids(served, objects):
    entries = served.results("/objects/related", [each["elementId"] for each in objects])
    edges = {(e["elementId"], r["sourceRelationship"], r["object"]["elementId"]) for e in entries for r in e["result"]}
    pairs = [(each["elementId"], each["parentId"]) for each in objects if each["parentId"]]
    assert edges == {(a, "HasParent", b) for a, b in pairs} | {(b, "HasChildren", a) for a, b in pairs}
    table = next(each for each in objects if each["elementId"] == "/plant/m")
    assert table["metadata"]["relationships"] == {"HasParent": "/plant", "HasChildren": [KW, f"{KW}.max", SPARE]}


def test_related_objects_are_filtered_by_relationship(served):
    (parent,) = served.result("/objects/related", "/plant/m", relationshipType="HasParent")
    assert parent["object"]["elementId"] == "/plant"
    assert served.result("/objects/related", "/plant/m", relationshipType="HasComponent") == []


def test_a_value_has_a_quality_and_a_time_in_utc(served):
    assert served.result("/objects/value", f"{KW}.max") == {
        "isComposition": False,
        "value": 4,
        "quality": "Good",
        "timestamp": "2025-03-01T12:00:00.25Z",
    }


def test_a_point_that_never_had_a_value_is_null_with_good_no_data(served):
    result = served.result("/objects/value", EMPTY)
    assert (result["value"], result["quality"], result["timestamp"][-1]) == (None, "GoodNoData", "Z")


def test_a_value_is_null_exactly_when_it_is_bad(served):
    values = [(each["value"], each["quality"]) for each in served.history("plant/graded/kw", **ALWAYS)]
    assert values == [(1, "Good"), (2, "Uncertain"), (3, "Uncertain"), (None, "Bad"), (None, "Bad")]


@pytest.mark.parametrize("depth", [0, 1, 5])
def test_max_depth_never_follows_children(served, depth):
    result = served.result("/objects/value", "/plant/m", maxDepth=depth)
    assert "components" not in result
    assert (result["isComposition"], result["value"], result["quality"]) == (False, None, "GoodNoData")


def test_history_is_ordered_and_lies_inside_the_range(served):
    values = served.history(KW, startTime="2025-03-01T11:00:00.0000000+01:00", endTime="2025-03-01t11:00:00z")
    assert [(each["timestamp"], each["value"]) for each in values] == [
        ("2025-03-01T10:00:00Z", 1),
        ("2025-03-01T11:00:00Z", 2),
    ]
    assert len(served.history(KW, startTime="0001-01-01T00:00:00+14:00")) == 3
    assert served.history("/plant", endTime="9999-12-31T23:59:59-12:00")[0]["timestamp"].startswith("9999")


@pytest.mark.parametrize("path", [EMPTY, "/plant"])
def test_a_range_without_data_is_good_no_data(served, path):
    assert served.history(path, **ALWAYS) == [{"value": None, "quality": "GoodNoData", "timestamp": ALWAYS["endTime"]}]


@pytest.mark.parametrize(
    ("start", "cause"), [("soon", "not a time"), ("2025-03-01T10:00:00", "no zone"), ("2200-01-01T00:00:00Z", "after")]
)
def test_a_bad_range_is_a_400(served, start, cause):
    status, detail = refusal(served.post("/objects/history", elementIds=[KW], **ALWAYS | {"startTime": start}))
    assert status == 400
    assert cause in detail


def test_a_reply_that_is_cut_short_is_a_206(served):
    ids = ["plant/many/kw", *(f"plant/wide/t{n}.kw" for n in range(1, MOST_HISTORY_IDS))]
    reply = served.post("/objects/history", elementIds=ids, **ALWAYS)
    body = reply.json()
    assert (reply.status_code, body["success"], body["responseDetail"]["status"]) == (206, True, 206)
    assert "newest 100 values are given for plant/many/kw." in body["responseDetail"]["detail"]
    assert [each["value"] for each in body["results"][0]["result"]["values"]] == list(range(51, 151))
    assert len(served.history("plant/many/kw", **ALWAYS)) == 150


def test_a_request_past_a_limit_is_refused(served):
    lookups = [f"plant/WorkOrders/{n}" for n in range(MOST_LOOKUPS + 1)]
    assert refusal(served.post("/objects/value", elementIds=lookups))[0] == 400
    assert refusal(served.post("/objects/list", elementIds=["a"] * (MOST_IDS + 1)))[0] == 400
    assert refusal(served.post("/objects/history", elementIds=[KW] * (MOST_HISTORY_IDS + 1)))[0] == 400
    assert refusal(served.http.post("/objects/list", content=iter([b" " * (MOST_BODY_BYTES + 1)])))[0] == 413
