import pytest

from tests.simulators.timebase import Historian, Pulse


@pytest.fixture
def pulse():
    with Pulse() as pulse:
        yield pulse


@pytest.fixture
def historian(pulse):
    with Historian(pulse) as historian:
        yield historian
