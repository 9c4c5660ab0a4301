"""The rules of the i3X 1.0 Implementation Guide for subscriptions: one test each. Expiry is in test_parts.py."""

from contextlib import ExitStack

import pytest

from headrace_launcher.web.i3x.app import MOST_AT_ONCE
from headrace_launcher.web.i3x.subscriptions import MOST_QUEUED_BYTES
from tests.support.plant_tables import ago, insert
from tests.support.served import KW, LIVE, NOTE, PATIENCE, UNKNOWN, refusal, statuses, updates_in, values_in
from tests.support.waiting import wait_until


def call(served, name, keys, **more):
    ids = {"subscriptionIds": [keys["subscriptionId"]], "elementIds": [KW]}
    return served.post(f"/subscriptions/{name}", **keys | ids | more)


@pytest.fixture
def pending(served):
    """A subscription with the batches 1 and 2 waiting, and their values."""
    first = served.write()
    served.sync_until(served.subscribe(LIVE), first)  # so that the value before it is no longer on its way
    keys = served.subscribe(LIVE)
    served.sync_until(keys, first)
    second = served.write()
    served.sync_until(keys, second)
    yield keys, [first, second]
    call(served, "delete", keys)


def test_each_subscription_gets_an_id_of_its_own(served):
    one, other = (served.post("/subscriptions", clientId="c", displayName="Line 1").json()["result"] for _ in "12")
    assert (one["clientId"], one["displayName"]) == ("c", "Line 1")
    assert one["subscriptionId"] != other["subscriptionId"]


@pytest.mark.parametrize("name", ["", "list", "delete", "register", "unregister", "sync", "stream"])
def test_a_missing_client_id_is_a_400(served, name):
    assert refusal(call(served, name, {"subscriptionId": "any"})) == (400, "clientId: Field required.")


def test_another_clients_subscription_is_as_one_that_never_was(served):
    keys = served.subscribe(KW)
    theirs, invented = keys | {"clientId": "other"}, keys | {"subscriptionId": "invented"}
    for name in ("register", "unregister", "sync", "stream"):
        assert refusal(call(served, name, theirs)) == refusal(call(served, name, invented))
        assert call(served, name, theirs).status_code == 404
    for name in ("list", "delete"):
        assert statuses(call(served, name, theirs).json()["results"]) == [404]
    assert served.sync_until(keys, 9007199254740993)


def test_a_second_registration_succeeds_and_is_ignored(served):
    keys = served.subscribe(KW)
    assert call(served, "register", keys, maxDepth=3).json()["success"]
    (entry,) = call(served, "list", keys).json()["results"]
    assert entry["subscriptionId"] == keys["subscriptionId"]
    assert entry["result"]["monitoredObjects"] == [{"elementId": KW, "maxDepth": 1}]
    assert len(values_in(served.sync_until(keys, 9007199254740993))) == 1


@pytest.mark.parametrize("name", ["register", "unregister"])
def test_an_unknown_id_fails_alone(served, name):
    reply = call(served, name, served.subscribe(KW), elementIds=[KW, UNKNOWN, "/plant"])
    assert statuses(reply.json()["results"]) == [200, 404, 200]


def test_a_lookup_cannot_be_registered(served):
    reply = call(served, "register", served.subscribe(), elementIds=["plant/WorkOrders/42"])
    assert statuses(reply.json()["results"]) == [400]


def test_unregistering_stops_new_values_and_keeps_queued_ones(served, pending):
    keys, values = pending
    witness = served.subscribe(LIVE)
    call(served, "unregister", keys, elementIds=[LIVE])
    served.sync_until(witness, served.write())
    assert values_in(served.sync(keys)) == values


def test_a_deleted_subscription_is_gone_and_its_stream_ends(served):
    keys = served.subscribe()
    with served.stream(keys) as lines:
        deleted = {"success": True, "subscriptionId": keys["subscriptionId"], "result": None}
        assert call(served, "delete", keys).json()["results"] == [deleted]
        assert list(updates_in(lines)) == []
    assert [call(served, name, keys).status_code for name in ("sync", "stream")] == [404, 404]


def test_batches_are_numbered_from_1_and_stay_until_acknowledged(served, pending):
    keys, values = pending
    batches = served.sync(keys)
    assert ([batch["sequenceNumber"] for batch in batches], values_in(batches)) == ([1, 2], values)
    assert batches[0]["updates"][0].keys() == {"elementId", "value", "quality", "timestamp"}
    assert served.sync(keys, lastSequenceNumber=1) == batches[1:]
    assert served.sync(keys, lastSequenceNumber=2) == []


def test_an_invalid_sequence_number_clears_nothing(served, pending):
    keys, values = pending
    for number in (3, -2, 2**64 - 1):
        assert values_in(served.sync(keys, lastSequenceNumber=number)) == values
    assert refusal(call(served, "sync", keys, lastSequenceNumber="two"))[0] == 400
    assert values_in(served.sync(keys)) == values


def test_minus_1_clears_the_queue(served, pending):
    keys, _ = pending
    assert served.sync(keys, lastSequenceNumber=-1) == served.sync(keys) == []


def test_a_stream_sends_what_was_queued_and_then_what_happens(served, pending):
    keys, values = pending
    with served.stream(keys) as lines:
        values.append(served.write())
        updates = updates_in(lines)
        assert [next(updates)["value"] for _ in values] == values


def test_a_second_stream_closes_the_first_without_an_error(served):
    keys = served.subscribe()
    with served.stream(keys) as first, served.stream(keys) as second:
        assert list(updates_in(first)) == []
        call(served, "register", keys)
        assert next(updates_in(second))["elementId"] == KW


def test_sync_is_refused_while_a_stream_is_open(served):
    keys = served.subscribe()
    with served.stream(keys):
        assert refusal(call(served, "sync", keys))[0] == 400
    wait_until(lambda: call(served, "sync", keys).status_code == 200, PATIENCE)


def test_overflow_drops_the_oldest_with_a_206_and_costs_no_other_subscriber(served, pending):
    size, copies = 2**18, 8
    count = MOST_QUEUED_BYTES // size // copies + 2
    slow = [served.subscribe(NOTE) for _ in range(copies)]
    with served.stream(served.subscribe(NOTE)) as lines:
        updates = updates_in(lines)
        notes = [f"{n:02}".ljust(size, "x") for n in range(count)]
        insert(served.database, [(ago(seconds=count), notes[0])], "notes")
        assert next(updates)["value"] == notes[0]
        insert(served.database, [(ago(seconds=count - n), note) for n, note in enumerate(notes) if n], "notes")
        assert [next(updates)["value"][:2] for _ in notes[1:]] == [note[:2] for note in notes[1:]]
    keys, reply = next((keys, reply) for keys in slow if (reply := call(served, "sync", keys)).status_code == 206)
    (batch,) = reply.json()["result"]
    kept = values_in([batch])
    assert (reply.json()["responseDetail"]["status"], batch["sequenceNumber"]) == (206, 2)
    assert 0 < len(kept) < count
    assert kept == notes[-len(kept) :]
    assert call(served, "sync", keys, lastSequenceNumber=2).status_code == 200
    assert values_in(served.sync(pending[0])) == pending[1]
    for keys in slow:
        call(served, "delete", keys)


def test_streams_cannot_take_every_connection(served):
    def is_refused():
        request = served.http.stream("POST", "/subscriptions/stream", json=served.subscribe())
        return streams.enter_context(request).status_code == 429

    with ExitStack() as streams:
        assert any(is_refused() for _ in range(MOST_AT_ONCE["/subscriptions/stream"] + 1))
        assert served.http.get(f"http://127.0.0.1:{served.agent.port}/healthz").status_code == 200
    wait_until(lambda: call(served, "stream", {"clientId": "c", "subscriptionId": "s"}).status_code == 404, PATIENCE)
