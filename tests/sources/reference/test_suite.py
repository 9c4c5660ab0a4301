import pytest

from headrace.base.clock import wall_clock
from headrace.timestamps.units import SECOND
from tests.support.hosted import Hosted
from tests.support.source_suite import Subject, Suite
from tests.support.waiting import wait_until


class Clock(Subject):
    type, path = "reference", "fake/counter/long"
    mistakes = (({"startFrom": "soon"}, "neither a time"),)

    def config(self, secret=None):
        return {"pollPeriod": 0.2}

    def write(self, count):
        first = wall_clock() // SECOND + 1
        wait_until(lambda: wall_clock() >= (first + count - 1) * SECOND)
        return [(second * SECOND, second) for second in range(first, first + count)]


@pytest.fixture(scope="class")
def subject():
    return Clock()


class TestReference(Suite):
    pass


def test_the_six_paths_have_the_types_in_their_names(tmp_path):
    with Hosted(tmp_path, "reference", {}) as source:
        records = source.read_all()
    assert {(record["path"], type(record["value"]).__name__) for record in records} == {
        ("fake/sine/double", "Decimal"),
        ("fake/text/string", "str"),
        ("fake/onoff/bool", "bool"),
        ("fake/counter/long", "int"),
        ("fake/temp/float", "Decimal"),
        ("fake/index/int", "int"),
    }
    assert len(records) >= 6 * 60
