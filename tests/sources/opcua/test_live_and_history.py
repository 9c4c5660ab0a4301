from types import SimpleNamespace

import pytest
from asyncua import ua

from headrace.base.clock import wall_clock
from headrace.clients.certificates import fingerprint
from headrace.connector.contract import Span
from headrace.host import session
from headrace.sources.opcua import history
from headrace.sources.opcua.client import OpcUaClient
from headrace.sources.opcua.security import SigningClient
from headrace.timestamps.units import HOUR, SECOND
from tests.sources.opcua.source import Source, this_second
from tests.support.proxy import Proxy
from tests.support.servers import LOOPBACK


@pytest.fixture
def requests(monkeypatch):
    sent, call = [], OpcUaClient.call

    def noting(link, request, **more):
        sent.append(request)
        return call(link, request, **more)

    monkeypatch.setattr(OpcUaClient, "call", noting)
    return sent


def history_reads(requests):
    return [request.Parameters for request in requests if isinstance(request, ua.HistoryReadRequest)]


def test_a_burst_arrives_whole_and_once_with_its_instants_and_qualities(plant, tmp_path, requests):
    folder, start = plant.folder("Burst"), this_second() + SECOND
    kept, plain = plant.variable(folder, "Kept", historizes=True), plant.variable(folder, "Plain")
    burst = [(start + n, n + 1.0) for n in range(200)]
    with Source(tmp_path, plant, "Burst", "run") as source:
        source.until(lambda: source.of("Burst/Plain"))
        for node in (kept, plain):
            plant.write(node, burst)
            plant.write(node, [(start + 200, 7.0)], ua.StatusCodes.UncertainLastUsableValue)
            plant.write(node, [(start + 201, None)], ua.StatusCodes.BadSensorFailure)
        source.until(lambda: len(source.of("Burst/Plain")) == 203)
    with Source(tmp_path, plant, "Burst") as again:
        assert again.read_all() == []
    expected = [*((*each, 192) for each in burst), (start + 200, 7, 64), (start + 201, None, 0)]
    assert [each for each in source.of("Burst/Kept") if each[1] != 0.5] == expected
    assert [each for each in source.of("Burst/Plain") if each[1] != 0.5] == expected
    assert {each.NodeId for read in history_reads(requests) for each in read.NodesToRead} == {kept.nodeid}


def test_every_change_arrives_while_the_source_time_stands_still(plant, tmp_path):
    folder, stuck = plant.folder("Stuck"), this_second() - SECOND
    nodes = plant.variable(folder, "Kept", historizes=True), plant.variable(folder, "Plain")

    def changes(source, name):
        own = (r for r in source.records if (r["path"], r["tsSource"]) == (f"plant/Stuck/{name}", stuck))
        return [(record.get("seq") or 0, record["value"]) for record in own]

    with Source(tmp_path, plant, "Stuck", "run") as source:
        source.until(lambda: source.of("Stuck/Plain"))
        for node in nodes:
            plant.write(node, [(stuck, value) for value in (1.0, 0.0, 1.0, 0.0, 1.0)])
        source.until(lambda: len(changes(source, "Plain")) == len(changes(source, "Kept")) == 5)
    assert changes(source, "Plain") == changes(source, "Kept") == list(enumerate([1, 0, 1, 0, 1]))
    plant.write(nodes[0], [(stuck, 0.0), (stuck, 1.0)])
    with Source(tmp_path, plant, "Stuck") as again:
        assert len(again.read_all()) == 2
    assert changes(again, "Kept") == [(5, 0), (6, 1)]


def test_a_value_without_a_timestamp_is_dated_when_it_comes(plant, tmp_path):
    node = plant.variable(plant.folder("Undated"), "Flow")
    plant.write(node, [(None, 2.5)])
    began = wall_clock()
    with Source(tmp_path, plant, "Undated") as source:
        (record,) = source.read_all()
    assert began <= record["tsSource"] <= wall_clock()


def test_an_overflow_is_shown_and_made_good_from_history(plant, tmp_path):
    folder, start = plant.folder("Flood"), this_second() - SECOND
    node, _ = plant.variable(folder, "Flow", historizes=True), plant.variable(folder, "Witness")
    burst = [(start + n, n + 1.0) for n in range(30)]
    with Source(tmp_path, plant, "Flood", "run", QueueSize=3) as source:
        source.until(lambda: source.of("Flood/Witness"))  # which only a subscription brings
        plant.write(node, burst)
        source.until(lambda: "Flood/Flow (it holds 3)" in source.troubles())
        source.session.scheduler.tables[0].poller.recheck_wanted = True  # as each minute
        source.until(lambda: len(source.of("Flood/Flow")) == 31)
    assert [each[:2] for each in source.of("Flood/Flow") if each[1] != 0.5] == burst


def test_a_missed_report_is_shown(plant, tmp_path):
    plant.variable(plant.folder("Skip"), "Flow")
    with Source(tmp_path, plant, "Skip", "run") as source:
        source.until(lambda: source.records)

        async def skip_one():
            subscriptions = plant.server.iserver.subscription_service.subscriptions
            subscriptions[max(subscriptions)]._notification_seq += 1

        plant.do(skip_one())
        source.until(lambda: "missed a report" in source.troubles())
    assert len(source.records) == 1


def test_a_vanished_node_goes_bad_and_a_new_one_joins(plant, tmp_path, monkeypatch):
    monkeypatch.setattr(session, "CATALOG_PERIOD", 0.1)
    folder = plant.folder("Shifting")
    going, staying = plant.variable(folder, "Going"), plant.variable(folder, "Staying")
    with Source(tmp_path, plant, "Shifting", "run", BrowsePeriod=0.1, BusyShare=0.9) as source:
        source.until(lambda: len(source.records) == 2)
        plant.do(going.delete())
        plant.variable(folder, "New", historizes=True)
        plant.write(staying, [(wall_clock(), 2.5)])
        source.until(lambda: source.of("Shifting/New") and len(source.of("Shifting/Staying")) == 2)
        source.until(lambda: "vanished from the server: Shifting/Going" in source.troubles())
        source.until(lambda: len(source.of("Shifting/Going")) > 1)
        plant.variable(folder, "Going", 3.5)
        source.until(lambda: source.of("Shifting/Going")[-1][1] == 3.5 and not source.troubles())
    assert [each[1:] for each in source.of("Shifting/Going")] == [(0.5, 192), (None, 0), (3.5, 192)]


def test_an_outage_is_marked_where_no_history_can_fill_it(plant, tmp_path):
    folder = plant.folder("Outage")
    moving, _ = plant.variable(folder, "Moving"), plant.variable(folder, "Still")
    with Proxy(plant.port) as proxy:
        server = SimpleNamespace(url=f"opc.tcp://{LOOPBACK}:{proxy.port}")
        with Source(tmp_path, server, "Outage", "run") as source:
            source.until(lambda: len(source.records) == 2)
            proxy.cut()
            assert server.url in source.loses_its_link().reason
            plant.write(moving, [(wall_clock(), 1.5), (wall_clock() + 1, 2.5)])
            proxy.mend()
            source.until(lambda: len(source.records) == 4)
    assert [each[1:] for each in source.of("Outage/Moving")] == [(0.5, 192), (None, 0), (2.5, 192)]
    assert len(source.of("Outage/Still")) == 1


def test_a_silent_server_is_unreachable(plant, tmp_path):
    with Proxy(plant.port) as proxy:
        proxy.hold()
        with Source(tmp_path, SimpleNamespace(url=f"{LOOPBACK}:{proxy.port}"), [], CommandTimeout=0.2) as source:
            assert "has not answered for 0.2 s" in source.loses_its_link().reason


def test_the_stream_goes_on_over_a_renewal_of_the_channels_keys(plant, tmp_path, monkeypatch):
    renewals, opening = [], SigningClient.open_secure_channel

    async def short_lived(client, renew=False):
        client.secure_channel_timeout = 3_600_000  # so that no token expires on a slow machine
        await opening(client, renew)
        client.secure_channel_timeout = 400
        renewals.append(renew)

    monkeypatch.setattr(SigningClient, "open_secure_channel", short_lived)
    node = plant.variable(plant.folder("Renewal"), "Flow")
    secured = {"SecurityPolicy": "Basic256Sha256", "ServerFingerprint": fingerprint(plant.pair.certificate)}
    with Source(tmp_path, plant, "Renewal", "run", **secured) as source:
        source.until(lambda: source.records and any(renewals))
        plant.write(node, [(wall_clock(), 2.5)])
        source.until(lambda: len(source.records) == 2)
    assert source.records[-1]["value"] == 2.5


@pytest.mark.parametrize("limit", [4, 1000], ids=["cut off without a continuation point", "continued"])
def test_history_is_read_to_its_end(plant, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(history, "VALUES_A_NODE", limit)
    node = plant.variable(plant.folder(f"Past{limit}"), "Flow", historizes=True)
    past = [(this_second() - 30 * HOUR + n * SECOND, n + 1.0) for n in range(35)]
    # A present value older than backFillDepth may be pushed, forgotten, and sent again by the first load.
    plant.write(node, [*past, (wall_clock(), 0.5)])
    with Source(tmp_path, plant, f"Past{limit}") as source:
        source.read_all()
    assert [each[:2] for each in source.of(f"Past{limit}/Flow") if each[1] != 0.5] == past


def test_an_abandoned_read_releases_its_continuation_point(plant, tmp_path, requests):
    node = plant.variable(plant.folder("Abandoned"), "Flow", historizes=True)
    plant.write(node, [(this_second() - 100 * SECOND + n, n + 1.0) for n in range(35)])
    with Source(tmp_path, plant, "Abandoned", "answer") as source:
        chunks = source.link.connector.catalog()[0].read(Span(), ["value"])
        next(chunks)
        chunks.close()
    assert [read.ReleaseContinuationPoints for read in history_reads(requests)] == [False, True]


def test_history_that_is_refused_or_put_off_for_one_node_stops_no_other(plant, tmp_path, monkeypatch):
    folder, manager = plant.folder("Uneven"), plant.server.iserver.history_manager
    denied, crowded, fine = (plant.variable(folder, name, historizes=True) for name in ("Denied", "Crowded", "Fine"))
    past, honestly = [(this_second() - HOUR + n, n + 1.0) for n in range(3)], manager.read_history
    for node in (crowded, fine):
        plant.write(node, past)

    async def read_history(parameters):
        codes = {denied.nodeid: ua.StatusCodes.BadUserAccessDenied}
        if len(parameters.NodesToRead) > 1:
            codes[crowded.nodeid] = ua.StatusCodes.BadNoContinuationPoints
        results = zip(parameters.NodesToRead, await honestly(parameters), strict=True)
        return [ua.HistoryReadResult(ua.StatusCode(codes[r.NodeId])) if r.NodeId in codes else v for r, v in results]

    monkeypatch.setattr(manager, "read_history", read_history)
    with Source(tmp_path, plant, "Uneven") as source:
        source.read_all()
        refusal, gap = source.troubles().splitlines()
        assert refusal.endswith("history cannot be read: Uneven/Denied (BadUserAccessDenied)")
        assert gap.startswith("History is unread for 1 tag (Uneven/Denied) from 1970")
    for path in ("Uneven/Crowded", "Uneven/Fine"):
        assert [each[:2] for each in source.of(path) if each[1] != 0.5] == past
