import pytest

from headrace.base.clock import wall_clock
from tests.simulators.i3x import I3xServer
from tests.support.source_suite import SecuredSuite, Subject

ELEMENT = "Juice Factory/131-TT-01.PV"


class I3x(Subject):
    type, path, secret = "i3x", f"plant/{ELEMENT}", "s3cret-of-the-reader"
    mistakes = (
        ({"BaseUrl": "historian:4512"}, "not a web address"),
        ({"Auth": {"Mode": "Bearer"}}, "needs token"),
        ({"Auth": {"Mode": "Kerberos"}}, "OAuth2"),
        ({"Auth": {"Token": "a", "Username": "b"}}, "Choose one with mode"),
        ({"Expansion": "Tree"}, "LeafPaths"),
    )

    def __init__(self, server):
        self.server, self.page = server, server.page
        server.add(ELEMENT)

    def config(self, secret=None):
        auth = {"Mode": "OAuth2", "TokenUrl": f"{self.server.url}/auth/token", "ClientId": "reader"}
        return {"BaseUrl": self.server.base_url, "Auth": auth | {"ClientSecret": secret or self.secret}}

    def write(self, count):
        values, written = self.server.values[ELEMENT], []
        for _ in range(count):
            written.append((max(wall_clock(), max(values, default=0) + 1), len(values) + 0.5))
            self.server.write(ELEMENT, *written[-1])
        return written

    def cut(self):
        self.server.stop()
        self.server.subscriptions.clear()
        self.server.tokens.clear()

    def mend(self):
        self.server.start()


@pytest.fixture(scope="class")
def subject():
    with I3xServer("OAuth2", I3x.secret) as server:
        yield I3x(server)


class TestI3x(SecuredSuite):
    pass
