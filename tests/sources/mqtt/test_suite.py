from itertools import count

import pytest

from headrace.base.clock import wall_clock
from headrace.timestamps.units import iso
from tests.support.mosquitto import PASSWORD, USER, Mosquitto, publish
from tests.support.proxy import Proxy
from tests.support.servers import LOOPBACK
from tests.support.source_suite import SecuredSuite, Subject


class Publisher(Subject):
    type, path, has_history, secret, page = "mqtt", "plant/line/1/kw", False, PASSWORD, 20
    mistakes = (
        ({"Topics": ["line/#/kw"]}, "the whole last one"),
        ({"Topics": "line/*"}, "no wildcard"),
        ({"Topics": ["a/+", "+/b"]}, "overlap"),
        ({"Topics": []}, "topics"),
        ({"Host": "ws://broker"}, "mqtt://"),
        ({"Username": ""}, "without username"),
    )

    def __init__(self, broker, proxy, client):
        self._broker, self._client, self._values = broker, client, count(1)
        self._port, self.cut, self.mend = proxy.port, proxy.cut, proxy.mend

    def config(self, secret=None):
        where = {"Host": LOOPBACK, "Port": self._port, "caFile": str(self._broker.folder / "ca.pem")}
        return where | {"Username": USER, "Password": secret or PASSWORD, "Topics": ["line/#"]}

    def write(self, count):
        written = [(wall_clock() + index, next(self._values)) for index in range(count)]
        for instant, value in written:
            publish(self._client, "line/1", {"timestamp": iso(instant), "kw": value}, retain=True)
        return written


@pytest.fixture(scope="class")
def subject():
    with Mosquitto() as broker, Proxy(broker.tls_port) as proxy, broker.client() as client:
        yield Publisher(broker, proxy, client)


class TestMqtt(SecuredSuite):
    pass
