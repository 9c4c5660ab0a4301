"""What the host promises a connector, tried with small ones in memory."""

import asyncio
import sqlite3
import threading
from contextlib import suppress
from functools import partial
from typing import ClassVar

import pytest

from headrace.base.clock import wall_clock
from headrace.connector.contract import Connector, Label, Span
from headrace.connector.settings import SourceSettings
from headrace.connector.tags import Sample, TagTable, as_columns
from headrace.connector.troubles import Trouble
from headrace.errors import Fault, Unreachable
from headrace.host import requests
from tests.support.hosted import Hosted

FOREIGN = [sqlite3.DatabaseError("malformed"), KeyError("malformed"), SystemExit("malformed")]
FOREIGN += [asyncio.CancelledError("malformed")]


class Plain(Connector):
    api_version = 2

    def __init__(self, settings, context):
        self.context = context
        self.table = TagTable("", {"a": Label()}, lambda *_: (page for page in ()), pushed=True)

    def catalog(self):
        return [self.table]


class PlainSettings(SourceSettings):
    connector: ClassVar[str] = f"{__name__}:Chosen"


Chosen = Plain


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Hosts a `Plain` connector with these members."""

    def start(mode="run", **members):
        monkeypatch.setitem(globals(), "Chosen", type("Chosen", (Plain,), members))
        return Hosted(tmp_path, "plain", {}, mode, model=PlainSettings)

    return start


def raising(error):
    def call(*_):
        raise error

    return call


def sent(source):
    return sorted(record["value"] for record in source.records)


@pytest.mark.parametrize("error", FOREIGN, ids=repr)
@pytest.mark.parametrize("call", ["__init__", "connect", "catalog", "routes", "streams", "stream"])
def test_a_foreign_exception_has_a_cause_and_a_remedy(host, call, error):
    with host(**{call: raising(error)}) as source, pytest.raises(Fault, match=r"malformed.*report this"):
        source.until(lambda: False)


@pytest.mark.parametrize("call", ["read", "probe", "peek", "only", "estimate_rows", "notes", "statements", "changes"])
def test_so_has_one_from_a_table(host, call):
    def connect(self):
        setattr(self.table, call, raising(FOREIGN[0]))

    with host(connect=connect) as source:
        (table,) = source.link.connector.catalog()
        with pytest.raises(Fault, match="malformed"):
            next(table.read(Span(), ["tag"])) if call == "read" else getattr(table, call)(None)


def test_emitted_rows_that_do_not_fit_are_the_connectors_fault(host):
    with host(stream=lambda self, emit: emit(self.table, {"tag": ["a"]})) as source:
        with pytest.raises(Fault, match="KeyError"):
            source.until(lambda: False)
        assert source.records == []


@pytest.mark.parametrize("failing", ["connect", "close"])
def test_what_was_opened_is_closed_whatever_fails(host, failing):
    closed = []

    def connect(self):
        self.context.resources.callback(closed.append, "socket")
        if failing == "connect":
            raise Unreachable("down")

    with host("answer", connect=connect, close=raising(FOREIGN[0])) as source, suppress(Unreachable):
        source.turn()
    assert closed == ["socket"]


def test_a_connector_of_version_1_keeps_its_own_names_and_streams_under_once(host):
    def stream(self, emit):
        emit(self.table, as_columns([Sample("a", wall_clock(), 1)]))

    with host("once", api_version=1, connect=raising(FOREIGN[0]), streams=["its own"], stream=stream) as source:
        source.read_all()
    assert sent(source) == [1]


@pytest.mark.parametrize(("lags", "values"), [(False, []), (True, [1])])
def test_once_streams_only_what_history_may_lack(host, lags, values):
    def stream(self, emit):
        emit(self.table, as_columns([Sample("a", wall_clock(), 1)]))

    with host("once", connect=lambda self: setattr(self.table, "history_lags", lags), stream=stream) as source:
        source.read_all()
    assert sent(source) == values


def test_rows_from_several_streams_are_stored_before_their_position_and_before_a_fault(host):
    now, positions, both_done = wall_clock(), [], threading.Barrier(2)

    def stream(table, first, emit):
        for number in range(first, first + 500):
            emit.soon(table, as_columns([Sample("a", now - number, number)]), partial(positions.append, number))
        both_done.wait()
        raise Unreachable("lost")

    with host(streams=lambda self: {str(n): partial(stream, self.table, n) for n in (0, 500)}) as source:
        with pytest.raises(Unreachable, match="lost"):
            source.until(lambda: False)
        source.collect()
    assert sent(source) == list(range(1000))
    assert positions[-1] in (499, 999)


@pytest.mark.parametrize("has_table", [True, False])
def test_check_shows_a_sources_trouble_once(host, has_table):
    def catalog(self):
        self.context.troubles.update(Trouble("Odd tags", "Mend them."), {"x": "why"})
        return [self.table, TagTable("other", {})] if has_table else []

    with host("answer", catalog=catalog) as source:
        report = source.ask(lambda session: requests.check(session.handle, with_statements=False))
    assert str(report).count("Odd tags: x (why)") == 1
