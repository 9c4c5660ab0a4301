import pytest

from tests.support.modbus_device import Device
from tests.support.proxy import Proxy
from tests.support.servers import LOOPBACK
from tests.support.source_suite import NetworkedSuite, Subject
from tests.support.waiting import wait_until


class Meter(Subject):
    type, path = "modbus", "plant/level"
    has_history = replays = False
    mistakes = (({"triggerType": "often"}, "cyclic-N"), ({"addressing": "zeroBased"}, '"area"'))

    def __init__(self, device, proxy):
        self._device, self._proxy, self._is_cut = device, proxy, False
        self.address = f"{LOOPBACK}:{proxy.port}"

    def config(self, secret=None):
        points = [{"name": "level", "address": 40001}]
        return {"addressing": "reference", "pollPeriod": 0.1, "commandTimeout": 30, "points": points}

    def write(self, count):
        device = self._device
        last = device.changes.get(0, 0)
        device.changes[0] = last + count
        if not self._is_cut:  # a value lasts until it is stored, which the poll after its own shows
            asked = len(device.requests)
            wait_until(lambda: len(device.requests) >= asked + 2, 120)
        return [(None, value) for value in range(last + 1, last + count + 1)]

    def cut(self):
        self._is_cut = True
        self._proxy.cut()

    def mend(self):
        self._is_cut = False
        self._proxy.mend()


@pytest.fixture(scope="class")
def subject():
    with Device({0: "0000"}) as device, Proxy(device.port) as proxy:
        yield Meter(device, proxy)


class TestModbus(NetworkedSuite):
    pass
