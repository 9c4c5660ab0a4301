"""A hosted OPC UA source, and what the tests ask of it."""

from headrace.base.clock import wall_clock
from headrace.errors import Unreachable
from headrace.host import requests
from headrace.host.status import table_status
from headrace.timestamps.units import SECOND
from tests.support.hosted import Hosted


def this_second():
    return wall_clock() // SECOND * SECOND


class Source(Hosted):
    def __init__(self, folder, server, include, mode="once", **settings):
        config = {"Url": server.url, "Include": include, "PublishingInterval": 50, "SamplingInterval": 0}
        super().__init__(folder, "opcua", config | settings, mode)

    def of(self, path):
        mine = (record for record in self.records if record["path"] == f"plant/{path}")
        return sorted(((each["tsSource"], each["value"], each["quality"]) for each in mine), key=lambda each: each[0])

    def values(self):
        return {record["path"].removeprefix("plant/"): record["value"] for record in self.read_all()}

    def troubles(self):
        return "\n".join(
            each.reason for table in self.session.scheduler.tables for each in table_status(table).findings
        )

    def check(self):
        return str(self.ask(lambda session: requests.check(session.handle, with_statements=False)))

    def loses_its_link(self):
        try:
            self.until(lambda: False)
        except Unreachable as fault:
            self.session.disconnect()
            return fault
