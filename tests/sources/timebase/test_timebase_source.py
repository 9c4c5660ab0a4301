import json
import re
import threading
from decimal import Decimal

import pytest

from headrace.base.clock import wall_clock
from headrace.clients import timebase as client
from headrace.errors import Fault, Unreachable
from headrace.site_config.load import load
from headrace.sources.timebase import live
from headrace.sources.timebase.filters import terms_of
from headrace.timestamps.units import DAY, MINUTE, SECOND
from tests.simulators.http import Response
from tests.simulators.timebase import Historian, Pulse, address_of
from tests.support.hosted import Hosted


@pytest.fixture
def server():
    with Historian() as server:
        yield server


@pytest.fixture
def then():
    return wall_clock() // SECOND * SECOND - MINUTE


def hosted(folder, server, topics=None, mode="once", **more):
    config = address_of(server) | {"Datasets": topics or {"all": {"Dataset": "D"}}} | more
    return Hosted(folder, "timebase", config, mode)


def fill(server, instant, dataset="D", **tags):
    for tag, definition in tags.items():
        server.define(dataset, tag, **definition)
        server.collect(dataset, tag, instant, 1.5)


def paths(source):
    return sorted(record["path"].removeprefix("plant/") for record in source.records)


def troubles(source):
    return " ".join(note.text for ledger in source.session.ledgers for note in ledger.table.troubles)


def recheck(source):
    tables = source.session.scheduler.tables
    began = wall_clock()
    for table in tables:
        table.poller.recheck_wanted = True
    source.until(lambda: all(table.ledger.state.live.last_recheck_at >= began for table in tables))


def intercept(server, change):
    handle = server.handle
    server.handle = lambda request: change(request, handle(request))


def test_overlapping_topics_send_each_selected_tag_once(tmp_path, server, then):
    hot = {"u": {"1": "°F"}, "fl": {"Instrument Code": "TT"}, "d": "Filler"}
    fill(server, then, both=hot, unit={"u": {"1": "°F"}}, longer={"fl": {"Instrument Code": "TTX"}}, bare={})
    fill(server, then, **{"a/b #1": {"fl": {"Instrument Code": "TT"}}})
    fill(server, then, "E", x={})
    topics = {
        "hot": {"Dataset": "D", "Filter": 'uom[1]:"°F"  Fields["Instrument Code"]:"TT"'},
        "coded": {"dataset": "D", "filter": ' fields["instrument code"]: "tt" '},
        "nothing": {"Dataset": "D", "Filter": 'uom[1]:"K"'},
        "whole": {"Dataset": "E", "Filter": None},
    }
    with hosted(tmp_path, server, topics) as source:
        records = source.read_all()
        assert troubles(source) == "Topics that select no tag: nothing"
    assert paths(source) == ["D/a/b #1", "D/both", "E/x"]
    assert [(r["unit"], r["description"]) for r in records if r["path"] == "plant/D/both"] == [("°F", "Filler")]
    assert {request.method for request in server.requests} == {"GET"}


@pytest.mark.parametrize("other", ["Pump", 'OR uom[1]:"K"', 'uom[2]:"K"', 'Fields["a"]:"T*"', "uom[1]:K", 'uom[1]:"K'])
def test_any_other_filter_is_quoted_in_its_refusal(other):
    with pytest.raises(ValueError, match=re.escape(repr(other))):
        terms_of(f'uom[1]:"°F" {other}')


def test_a_value_is_the_same_live_and_as_history_and_a_revised_one_is_sent_once(tmp_path, server, then):
    fill(server, then, number={})
    server.define("D", "count", t="System.Int64")
    server.define("D", "text", t="System.String")
    server.define("D", "other", t="System.Boolean")
    samples = [
        ("number", 5, 193, Decimal("5.0"), 193),
        ("number", "NaN", 192, None, 0),
        ("number", None, 64, None, 0),
        ("count", 2**63 - 1, 64, 2**63 - 1, 64),
        ("text", "NaN", 192, "NaN", 192),
        ("text", "é\ud800", 192, "é\\ud800", 192),
        ("other", True, 24, True, 24),
    ]
    with hosted(tmp_path, server, mode="run") as source:
        source.until(lambda: source.records and server.datasets["D"].listeners)
        for step, (tag, value, quality, *_) in enumerate(samples, 1):
            server.collect("D", tag, then + step, value, quality)
        source.until(lambda: len(source.records) > len(samples))
        server.collect("D", "number", then, 2.5)
        recheck(source)
        recheck(source)
    *live, revised = source.records[1:]
    found = [(repr(r["value"]), r["quality"]) for r in sorted(live, key=lambda r: r["tsSource"])]
    assert found == [(repr(value), quality) for *_, value, quality in samples]
    assert (revised["tsSource"], revised["value"], revised["triggerType"]) == (then, 2.5, "correction")


def test_a_gap_larger_than_a_reply_is_filled(tmp_path, server, then, monkeypatch):
    monkeypatch.setattr(client, "MAX_READ_BYTES", 3000)
    fill(server, then - 5 * DAY, a={}, b={})
    with hosted(tmp_path, server) as source:
        assert len(source.read_all()) == 2
    gap = [(tag, then - step * SECOND, step) for tag in "ab" for step in range(99, 0, -1)]
    gap.append(("a", then - 4 * DAY, 0))
    for sample in gap:
        server.collect("D", *sample)
    with hosted(tmp_path, server) as source:
        assert sorted((r["dataPoint"], r["tsSource"], r["value"]) for r in source.read_all()) == sorted(gap)


def test_what_is_wrong_with_some_tags_or_one_dataset_stops_no_other(tmp_path, server, then):
    fill(server, then, a={}, gone={}, undated={}, z={}, **{"half\ud800": {}})
    server.collect("D", "undated", then + SECOND + 123456, 2.5)
    with hosted(tmp_path, server, {"all": {"Dataset": "D"}, "typo": {"Dataset": "d"}}) as source:
        source.session.refresh()
        del server.datasets["D"].tags["gone"]
        intercept(server, lambda _, reply: Response(reply.status, reply.body.replace(b".1234560Z", b""), reply.headers))
        source.read_all()
        assert paths(source) == ["D/a", "D/undated", "D/z"]
        for words in "no longer has: gone", "cannot be read: undated", "by name: half":
            assert words in troubles(source)
        (broken,) = source.session.scheduler.broken
    assert str(broken.fault) == 'The Historian has no dataset "d". Did you mean "D"?'


def test_a_tag_and_a_dataset_that_appear_are_followed(tmp_path, server, then):
    fill(server, then, a={})
    with hosted(tmp_path, server, {"d": {"Dataset": "D"}, "e": {"Dataset": "E"}}, "run") as source:
        source.until(lambda: source.records and source.session.ledgers[0].state.scan.ended_at)
        fill(server, then - DAY, b={})
        fill(server, then, "E", c={})
        source.session.scheduler.refresh(source.link.connector.catalog())
        source.until(lambda: len(source.records) == 3 and server.datasets["E"].listeners)
        server.collect("E", "c", then + 1, 2.5)
        source.until(lambda: len(source.records) == 4)
    assert paths(source) == ["D/a", "D/b", "E/c", "E/c"]


def test_a_refused_stream_is_shown_and_history_goes_on(tmp_path, server, then):
    fill(server, then, a={})
    intercept(server, lambda request, reply: Response(403) if request.path.endswith("stream") else reply)
    with hosted(tmp_path, server, mode="run") as source:
        source.until(lambda: source.records and "live stream fails" in troubles(source))
        server.collect("D", "a", then + 1, 2.5)
        recheck(source)
    assert paths(source) == ["D/a", "D/a"]


def test_a_long_silent_stream_is_opened_again(tmp_path, server, then, monkeypatch):
    for module in client, live:
        monkeypatch.setattr(module, "STREAM_IDLE_SECONDS", 0.1)
    fill(server, then, a={})
    with hosted(tmp_path, server, mode="run") as source:
        source.until(lambda: source.records and len(server.datasets["D"].listeners) > 2)
    assert paths(source) == ["D/a"]


def test_a_link_that_goes_silent_is_an_outage(server):
    def never(_):
        server.stopping.wait()
        return Response(503)

    server.handle = never
    historian = client.TimebaseClient(client.HistorianSettings.model_validate(address_of(server)), timeout=0.1)
    with pytest.raises(Unreachable):
        live.Live(historian, threading.Event(), patience=0).watch_link(None)
    historian.close()


@pytest.mark.parametrize("mode", ["Host", "Off"])
def test_the_agents_identity_is_presented_unless_it_is_off(tmp_path, server, then, mode):
    fill(server, then, a={})
    with Pulse() as server.pulse:
        config = address_of(server) | {"Auth": {"Mode": mode}, "Datasets": {"all": {"Dataset": "D"}}}
        sources = {"plant": {"type": "timebase", "config": config}}
        file = tmp_path / "agent.json"
        file.write_text(json.dumps({"siteName": "s", "pulse": server.pulse.identity(), "sources": sources}))
        with Hosted(tmp_path, "timebase", load(file, {}).sources["plant"].entry.config) as source:
            if mode == "Off":
                with pytest.raises(Fault, match="401"):
                    source.read_all()
                assert not server.pulse.requests
            else:
                source.session.refresh()
                server.pulse.tokens.clear()
                assert len(source.read_all()) == 1


def test_the_communication_address_stands_for_a_blank_host(tmp_path, server, then):
    fill(server, then, a={})
    config = {"Host": "", "Datasets": {"all": {"Dataset": "D"}}}
    with Hosted(tmp_path, "timebase", config, address=server.url) as source:
        assert len(source.read_all()) == 1
    for address, words in ("", "Set host"), ("not a host", "communicationAddress"):
        with Hosted(tmp_path, "timebase", config, address=address) as source, pytest.raises(Fault, match=words):
            source.read_all()
