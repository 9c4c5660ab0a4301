from decimal import Decimal

import pytest

from headrace.base.clock import wall_clock
from headrace.connector.contract import Label
from headrace.errors import Fault
from headrace.findings import has_fault
from headrace.host import history, requests
from headrace.timestamps.units import DAY, SECOND
from headrace_proto.v1.source_pb2 import HistoryRequest, VerifyRequest
from tests.simulators.pi import CLIENT, CLIENT_SECRET, PASSWORD, SCOPE, USER, PiWebApi, state
from tests.support.hosted import Hosted

KINDS = [
    ("Float32", 12.3000002, {}, (Decimal("12.3"), 192)),
    ("Float64", 3, {}, (Decimal("3.0"), 192)),
    ("Float64", 0.1 + 0.2, {"Questionable": True}, (Decimal("0.30000000000000004"), 64)),
    ("Float64", 1.5, {"Good": False}, (Decimal("1.5"), 0)),
    ("Float64", "NaN", {}, (None, 0)),
    ("Float32", state("I/O Timeout", 246, is_system=True), {}, (None, 0)),
    ("Int32", 7, {}, (7, 192)),
    ("String", "NaN", {}, ("NaN", 192)),
    ("String", "é\ud800", {}, ("é\\ud800", 192)),
    ("Digital", state("Open", 1), {}, ("Open", 192)),
    ("Digital", state("Shutdown", 254, is_system=True), {"Good": True}, (None, 0)),
]


@pytest.fixture
def server():
    with PiWebApi() as server:
        server.add("A")
        yield server


@pytest.fixture
def past():
    return wall_clock() - 60 * SECOND


def hosted(folder, server, mode="once", **more):
    config = {"Username": USER, "Password": PASSWORD, "Topics": {"All": {"NameFilter": "*"}}, "pollPeriod": 0.02}
    return Hosted(folder, "pi", config | {"startFrom": 3600} | more, mode, server.url)


def listen(source, server):
    """Until the first reads are over, so that what comes from then on has come by the stream."""
    source.until(lambda: all(each.state.scan.ended_at for each in source.session.ledgers))
    source.until(lambda: any("marker" in request.query for request in server.requests))
    poller = source.session.scheduler.tables[0].poller
    source.until(
        lambda: not poller.recheck_wanted and not any(job.running for job in source.session.scheduler.tables[0].jobs)
    )


def recheck(source):
    poller = source.session.scheduler.tables[0].poller
    poller.caught_up, poller.recheck_wanted = False, True
    source.until(lambda: poller.caught_up)


def troubles(source):
    return " ".join(note.text for note in source.session.ledgers[0].table.troubles)


def test_values_and_states_are_the_same_live_and_as_history(server, past, tmp_path):
    for number, (kind, *_) in enumerate(KINDS):
        server.add(f"P{number}", kind)
    with hosted(tmp_path, server, "run") as source:
        listen(source, server)
        for number, (_, value, flags, _) in enumerate(KINDS):
            server.write(f"P{number}", past, value, ticks=9, **flags)
        source.until(lambda: len(source.records) >= len(KINDS))
        recheck(source)
    found = sorted((r["path"], r["tsSource"], repr((r["value"], r["quality"]))) for r in source.records)
    assert found == sorted((f"plant/*/P{number}", past, repr(kind[3])) for number, kind in enumerate(KINDS))


@pytest.mark.parametrize("page", [1, 4, 5])
def test_equal_timestamps_at_the_edge_of_a_page_are_neither_lost_nor_doubled(server, past, tmp_path, page):
    server.add("B", "Int32")
    offsets = [0, 1, 2, 3, 3, 3, 4, *[5] * 11, 6, 7, 7]
    written = [(past + offset, number // 2) for number, offset in enumerate(offsets)]
    for number, (instant, value) in enumerate(written):
        server.write("B", instant, value, ticks=number % 3)
    with hosted(tmp_path, server, chunkLimit=page) as source:
        records = source.read_all()
    assert sorted((r["tsSource"], r["value"]) for r in records) == written
    assert len({(r["tsSource"], r.get("seq", 0)) for r in records}) == len(written)


def test_a_live_value_for_a_known_instant_stands_beside_the_first_or_replaces_it(server, past, tmp_path):
    with hosted(tmp_path, server, "run") as source:
        listen(source, server)
        writes = [(past, 1, {}), (past, 2, {}), (past + 1, 3, {}), (past + 1, 4, {"replace": True})]
        for count, (instant, value, how) in enumerate([*writes, (past + 2, 5, {"archived": False})], 1):
            server.write("A", instant, value, **how)
            source.until(lambda count=count: len(source.records) >= count)
        recheck(source)
    found = [(r["tsSource"] - past, r.get("seq", 0), r["value"]) for r in source.records]
    assert found == [(0, 0, 1), (0, 1, 2), (1, 0, 3), (1, 0, 4), (2, 0, 5)]


def test_an_expired_marker_and_token_are_renewed_and_the_gap_is_filled(server, past, tmp_path):
    bearer = {"AuthMode": "Bearer", "TokenEndpoint": f"{server.url}/token", "Password": "", "Scope": SCOPE}
    with hosted(tmp_path, server, "run", **bearer, ClientId=CLIENT, ClientSecret=CLIENT_SECRET) as source:
        listen(source, server)
        with server.lock:
            server.forget_signups()
            server.tokens.clear()
            server.write("A", past, 1)
        source.until(lambda: source.records and server.points["A"].signup)
        server.write("A", past + 1, 2, archived=False)
        source.until(lambda: len(source.records) >= 2)
    assert [record["value"] for record in source.records] == [1, 2]


def test_points_that_fail_vanish_or_appear_stop_no_other(server, past, tmp_path):
    for name in ("Denied", "Deleted"):
        server.add(name)
    with hosted(tmp_path, server, "run", browsePeriod=0.001) as source:
        listen(source, server)
        with server.lock:
            server.points["Denied"].error = "No read access"
            del server.points["Deleted"]
        source.until(lambda: troubles(source).count("Denied (No read access)") and "Deleted (" in troubles(source))
        server.write("A", past, 1)
        recheck(source)
        assert "could not be read: " in troubles(source)
        server.add("New")
        source.link.connector.catalog()
        source.until(lambda: server.points["New"].signup)
        server.write("New", past, 2, archived=False)
        source.until(lambda: len(source.records) >= 2)
    assert sorted((r["path"], r["value"]) for r in source.records) == [("plant/*/A", 1), ("plant/*/New", 2)]


def test_filters_are_paged_and_each_has_its_own_paths(server, tmp_path):
    for number in range(1001):
        server.add(f"T{number}", Descriptor="Inlet", EngineeringUnits="°C")
    filters = ["t*", "T?", " T? ", "Nothing*"]
    with hosted(tmp_path, server, Topics={str(n): {"NameFilter": each} for n, each in enumerate(filters)}) as source:
        tables = source.link.connector.catalog()
        assert [(table.shape.name, len(table.labels)) for table in tables] == [
            ("t*", 1001),
            ("T?", 10),
            ("Nothing*", 0),
        ]
        assert tables[0].labels["T1000"] == Label("Inlet", "°C")
        assert [note.text for note in tables[0].troubles] == ["Name filters that match no point: Nothing*"]


def test_one_of_several_archives_must_be_named(server, tmp_path):
    server.archives.insert(0, "OTHER")
    with hosted(tmp_path, server) as source, pytest.raises(Fault, match="dataServer to one of OTHER, PISRV1"):
        source.link.connector.catalog()
    with hosted(tmp_path, server, dataServer="pisrv1") as source:
        assert list(source.link.connector.catalog()[0].labels) == ["A"]


def test_history_that_was_refused_fails_verify_and_is_read_by_a_later_run(server, past, tmp_path):
    server.add("B")
    for name, instant, value in ("A", past - 6 * DAY, 1), ("B", past - 6 * DAY, 2), ("A", past, 3):
        server.write(name, instant, value)
    for error, expected in ("No read access", [1, 3]), ("", [2]), ("", []):
        server.points["B"].error = error
        with hosted(tmp_path, server, startFrom=7 * 86400) as source:
            assert sorted(record["value"] for record in source.read_all()) == expected
            (tally,) = source.ask(lambda session: requests.verify(session, VerifyRequest())).tables
            assert has_fault(tally.findings) == bool(error)
            asked = HistoryRequest(paths=["plant/*/A", "plant/*/B"], start=past - SECOND)
            a, b = source.ask(lambda session, asked=asked: history.history(session, asked)).histories
            assert (len(a.values.readings), b.HasField("refusal")) == (1, bool(error))
