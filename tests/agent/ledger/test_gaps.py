"""One tag's history is refused while the others are read."""

import pytest

from headrace.connector.contract import Label
from headrace.connector.tags import Sample, TagTable
from headrace.connector.windows import Incomplete
from headrace.findings import has_fault
from headrace.host.status import of_gaps, table_status
from headrace.ledger.jobs import verify_resend
from headrace.timestamps.units import DAY, HOUR, iso
from tests.support.ledger_rig import Rig, values

SETTINGS = {"backFillDepth": 86400, "recheckWindow": 600}


class Historian:
    def __init__(self):
        self.samples, self.refused, self.asked = [], set(), []
        self.table = TagTable("h", {"a": Label(), "b": Label()}, self.fetch)

    def write(self, instant, a, b):
        self.samples += [Sample("a", instant, a), Sample("b", instant, b)]

    def fetch(self, tags, low, high):
        self.asked.append(tags)
        yield [sample for sample in self.samples if sample.tag in tags and sample.tag not in self.refused]
        if refused := self.refused.intersection(tags):
            raise Incomplete(refused)


@pytest.fixture
def plant(tmp_path, monkeypatch):
    rig, historian = Rig(tmp_path), Historian()
    monkeypatch.setattr("headrace.connector.windows.wall_clock", lambda: rig.now)
    historian.write(rig.now - HOUR, 1, 2)
    assert values(rig.once(historian.table, **SETTINGS)) == [1, 2]
    yield rig, historian
    rig.stop()


def fails(rig):
    return has_fault(table_status(rig.scheduler.tables[0], is_once=True).findings)


def test_a_gap_outlasts_restarts_and_back_fill_depth_and_is_filled_once(plant):
    rig, historian = plant
    historian.refused = {"b"}
    historian.write(rig.now + HOUR, 3, 4)
    for day in range(1, 4):
        rig.pass_time(3 * 86400)
        historian.write(rig.now - HOUR, 10 + day, 20 + day)
        assert values(rig.once(historian.table, **SETTINGS)) == [3] * (day == 1) + [10 + day]
        assert fails(rig)
    historian.refused = set()
    # The 2 lies in a range that failed, and is older than twice backFillDepth, so it is no longer known as sent.
    assert values(rig.once(historian.table, **SETTINGS)) == [2, 4, 21, 22, 23]
    assert not fails(rig)
    assert rig.once(historian.table, **SETTINGS) == []


def test_a_tag_that_goes_on_failing_costs_one_request_a_minute_and_repeats_nothing(plant):
    rig, historian = plant
    historian.refused = {"b"}
    rig.once(historian.table, **SETTINGS)
    rig.start(historian.table, **SETTINGS)
    (finding,) = table_status(rig.scheduler.tables[0]).findings
    assert "unread for 1 tag (b) from " in finding.reason
    assert not has_fault([finding])
    historian.asked.clear()
    assert rig.work() + rig.work(after=30) + rig.work(after=31) == []
    assert historian.asked.count(["b"]) == 2
    historian.refused = set()
    assert rig.work(after=61) == []
    assert not rig.ledger.state.backlog.unread


def test_a_resend_that_leaves_a_tag_out_is_finished_later(plant):
    rig, historian = plant
    historian.refused = {"b"}
    assert rig.ask(verify_resend.resend(rig.ledger, rig.now - DAY, rig.now)) == 1
    assert iso(rig.now - DAY) in of_gaps(rig.ledger, as_fault=True)[0].reason
    assert values(rig.new_records()) == [1]
    historian.refused = set()
    assert values(rig.once(historian.table, **SETTINGS)) == [2]


def test_leaving_the_tag_out_ends_the_fault_and_in_time_the_warning(plant):
    rig, historian = plant
    historian.refused = {"b"}
    rig.once(historian.table, **SETTINGS)
    historian.table.labels = {"a": Label()}
    rig.once(historian.table, **SETTINGS)
    assert not fails(rig)
    assert "no longer listed (b)" in of_gaps(rig.ledger, as_fault=True)[0].reason
    rig.pass_time(31 * 86400)
    rig.once(historian.table, **SETTINGS)
    assert of_gaps(rig.ledger, as_fault=True) == []
