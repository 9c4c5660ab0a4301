import pytest

from headrace.base.clock import wall_clock
from tests.simulators.http import json_response
from tests.simulators.web_api import WebApi
from tests.support.source_suite import SecuredSuite, Subject


class Api(Subject):
    type, path, secret = "http", "http-api/readings/Temperature", "t0ken-of-the-api"
    mistakes = (
        ({"BaseUrl": "api.example.com"}, "not a web address"),
        ({"Auth": {"Type": "ApiKey"}}, "needs apiKey"),
        ({"DefaultHeaders": {"Site": "{vars.site}"}}, "not among the variables"),
        ({"Endpoints": [{"BindingPath": "a", "Path": "[params.id]"}]}, "Add the segment [id]"),
        ({"Endpoints": [{"BindingPath": "a", "TimestampFormat": "Custom"}]}, "customTimestampFormat"),
        ({"Endpoints": [{"BindingPath": "a"}, {"BindingPath": "a"}]}, "two endpoints"),
    )

    def __init__(self, server):
        self.server, server.most = server, self.page
        server.before = self._refusal

    def _refusal(self, request):
        if (given := request.headers["Authorization"]) != f"Bearer {self.secret}":
            return json_response({"message": f"{given} is unknown"}, 401)
        return None

    def config(self, secret=None):
        return {
            "BaseUrl": self.server.url,
            "Auth": {"Type": "Bearer", "Token": secret or self.secret},
            "Subscription": {"PollInterval": "00:00:00.2"},
            "requestsPerSecond": 1000,
            "Endpoints": [
                {
                    "BindingPath": "http-api/readings",
                    "Path": "readings?from=[from]&to=[to]",
                    "TimestampPath": "$.data[*].ts",
                    "TimestampFormat": "Iso8601",
                    "Columns": [{"Name": "Temperature", "Path": "$.data[*].temperature", "Type": "double"}],
                    "Pagination": {"Type": "OffsetLimit", "PageSize": 50, "PageSizeParam": "limit", "MaxPages": 100},
                }
            ],
        }

    def write(self, count):
        readings, written = self.server.readings, []
        for _ in range(count):
            instant, value = max(wall_clock(), readings[-1][0] + 1 if readings else 0), len(readings) + 0.5
            self.server.add(instant, temperature=value)
            written.append((instant, value))
        return written

    def cut(self):
        self.server.stop()

    def mend(self):
        self.server.start()


@pytest.fixture(scope="class")
def subject():
    with WebApi() as server:
        yield Api(server)


class TestHttp(SecuredSuite):
    pass
