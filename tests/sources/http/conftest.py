import pytest

from headrace.host.status import broken_status, table_status
from tests.simulators.web_api import WebApi
from tests.support.hosted import Hosted


class Source(Hosted):
    @property
    def findings(self):
        scheduler = self.session.scheduler
        tables = [*map(table_status, scheduler.tables), *map(broken_status, scheduler.broken)]
        return " ".join(f"{finding.reason}. {finding.remedy}" for table in tables for finding in table.findings)

    @property
    def sent(self):
        return sorted(((r["path"], r["tsSource"], r["value"]) for r in self.records), key=lambda each: each[:2])

    def values(self, name):
        return [value for path, _, value in self.sent if path == f"api/{name}"]


@pytest.fixture
def api():
    with WebApi() as server:
        yield server


@pytest.fixture
def source(api, tmp_path):
    """`source(endpoint)` is the endpoint `api`, with the same ledger each time."""

    def make(*endpoints, mode="once", **settings):
        endpoints = [{"bindingPath": "api"} | endpoint for endpoint in endpoints]
        usual = {"baseUrl": api.url, "requestsPerSecond": 10_000, "pollPeriod": 0.05, "endpoints": endpoints}
        return Source(tmp_path, "http", usual | settings, mode)

    return make


@pytest.fixture
def once(source):
    def run(*endpoints, **settings):
        with source(*endpoints, **settings) as running:
            running.read_all()
            return running

    return run
