"""What a running agent would take too long to show, or a SQL source cannot."""

from contextlib import closing
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.timestamps.units import iso
from headrace_launcher.runtime.points.catalog import Catalog, Listing
from headrace_launcher.runtime.points.live import Feed
from headrace_launcher.runtime.points.values import Value
from headrace_launcher.web.i3x import subscriptions as limits
from headrace_launcher.web.i3x.address_space import id_of_path
from headrace_launcher.web.i3x.replies import I3xError, vqt
from headrace_launcher.web.i3x.subscriptions import IDLE_LIMIT, Registered, Subscriptions
from headrace_launcher.web.i3x.update_queue import UpdateQueue
from headrace_proto.v1.source_pb2 import CatalogResponse


@pytest.fixture
def clock():
    return SimpleNamespace(now=0.0)


@pytest.fixture
def subscriptions(clock):
    spool_is_down = SimpleNamespace(spool=SimpleNamespace(port=0))
    with closing(Feed(spool_is_down)) as feed, closing(Subscriptions(feed, lambda: clock.now)) as subscriptions:
        yield subscriptions


def test_a_subscription_without_a_sync_or_a_stream_expires_with_all_that_it_holds(subscriptions, clock):
    idle, synced, streamed = (subscriptions.create("c", "") for _ in range(3))
    subscriptions.register(idle, {"a/b": Registered("a/b", 1)})
    idle.hear("a/b", [Value(0, b"1", 192, False)], False)
    subscriptions.hand_to(streamed, lambda: None)
    clock.now = IDLE_LIMIT - 1
    subscriptions.sync(synced, 0)
    clock.now = IDLE_LIMIT + 1
    with pytest.raises(I3xError) as refused:
        subscriptions.find("c", idle.id)
    subscriptions.sweep()
    assert (refused.value.status, idle.registered, idle.queue.size) == (404, {}, 0)
    assert [subscriptions.find("c", each.id) for each in (synced, streamed)] == [synced, streamed]


def test_subscriptions_and_their_objects_are_limited_until_some_are_deleted(subscriptions):
    full, other, *_ = [subscriptions.create("c", "") for _ in range(limits.MOST_SUBSCRIPTIONS)]
    subscriptions.register(full, dict.fromkeys(map(str, range(limits.MOST_REGISTERED)), Registered("", 1)))
    with pytest.raises(I3xError, match="5,000 subscriptions"):
        subscriptions.create("c", "")
    with pytest.raises(I3xError, match="200,000 objects"):
        subscriptions.register(other, {"/a": Registered("", 1)})
    subscriptions.delete(full)
    subscriptions.register(subscriptions.create("c", ""), {"/a": Registered("", 1)})


@given(st.lists(st.sampled_from(["put", "put", "halve", "sync", "sync with the reply lost"])))
def test_a_client_that_syncs_gets_every_update_once_in_order_or_is_told(steps):
    queue, sent, received, acknowledged = UpdateQueue(), 0, 0, 0
    for step in [*steps, "put", "sync"]:
        if step == "put":
            sent += 1
            queue.put([b"%d" % sent], False)
        elif step == "halve":
            queue.halve()
        else:
            batches, has_lost = queue.sync(acknowledged)
            if step == "sync" and batches:
                got = [int(update) for _, updates in batches for update in updates]
                assert has_lost == (got != list(range(received + 1, sent + 1)))
                assert has_lost == (batches[0][0] != acknowledged + 1)
                assert got == list(range(max(got[0], received + 1), sent + 1))
                received, acknowledged = sent, batches[-1][0]
    queue.sync(acknowledged)
    assert queue.size == 0


@given(st.text(" \t\n\u00a0%0A/é", min_size=1))
def test_any_path_gets_a_lawful_id_that_leads_back_to_it(path):
    name = id_of_path(path)
    assert name.isprintable()
    assert name == name.strip()
    assert path in (name, unquote(name))


def test_a_path_that_can_be_spelt_twice_is_listed_once_and_like_tables_share_their_points():
    points = [{"name": "t/kw"}, {"name": "kw.max", "unit": "kW"}, {"name": "kw", "meta": ["max"]}]
    answer = CatalogResponse(folders=[{"path": path, "points": points} for path in ("a", "a/t")])
    catalog = Catalog({"a": Listing.of("a", answer)})
    paths = [point.path for folder in catalog.folders.values() for point in catalog.points_in(folder)]
    assert sorted(paths) == ["a/kw", "a/kw.max", "a/t/kw", "a/t/kw.max", "a/t/t/kw"]
    assert catalog.find("a/kw.max").about.unit == "kW"
    assert catalog.folders["a"].points is catalog.folders["a/t"].points


def test_a_void_value_reads_as_no_data():
    assert vqt(Value(0, b"", 0, False)) == {"value": None, "quality": "GoodNoData", "timestamp": iso(0)}
