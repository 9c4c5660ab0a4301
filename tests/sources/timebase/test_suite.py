import pytest

from headrace.base.clock import wall_clock
from tests.simulators.timebase import Historian, Pulse, address_of
from tests.support.source_suite import SecuredSuite, Subject

DATASET, TAG = "The Juice Factory", "line 1/131-TT-01.PV"


class Timebase(Subject):
    """The Historian does not page, so an outage longer than one reply is in timebase/."""

    type, path, secret = "timebase", f"plant/{DATASET}/{TAG}", "s3cret &=+"
    mistakes = (
        ({"Datasets": {}}, "Add at least one"),
        ({"Datasets": {"Temps": {"Filter": ""}}}, "Temps.dataset"),
        ({"Datasets": {"Temps": {"Dataset": " "}}}, "needs a dataset"),
        ({"Datasets": {"Temps": {"Dataset": "D", "Filter": "name:Pump"}}}, "name:Pump"),
        ({"Datasets": {"a": {"Dataset": "D"}, "b": {"Dataset": "D/E"}}}, "could share paths"),
        ({"Auth": {"Mode": "Custom", "ClientId": "a"}}, "clientSecret and idP"),
        ({"Auth": {"Mode": "This host"}}, "pulse identity"),
    )

    def __init__(self, server):
        self.server, self.count, self.newest = server, 0, 0
        server.define(DATASET, TAG, u={"1": "°F"}, fl={"Instrument Code": "TT"})

    def config(self, secret=None):
        client = {"ClientId": "Headrace", "ClientSecret": secret or self.secret, "IdP": address_of(self.server.pulse)}
        topic = {"Dataset": DATASET, "Filter": 'uom[1]:"°F" Fields["Instrument Code"]:"TT"'}
        return address_of(self.server) | {
            "ClientName": "Timebase.Connect.Historian",
            "Auth": {"Mode": "Custom"} | client,
            "Datasets": {f"{DATASET}/FillerTemps": topic},
            "DefaultLookback": "01:00:00",
        }

    def write(self, count):
        written = []
        for _ in range(count):
            self.count, self.newest = self.count + 1, max(wall_clock(), self.newest + 1)
            written.append((self.newest, self.count + 0.5))
            self.server.collect(DATASET, TAG, *written[-1])
        return written

    def cut(self):
        self.server.stop()

    def mend(self):
        self.server.start()


@pytest.fixture(scope="class")
def subject(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    with Pulse(folder) as pulse, Historian(pulse, folder) as server:
        yield Timebase(server)


class TestTimebase(SecuredSuite):
    pass
