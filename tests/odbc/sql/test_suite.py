import pytest

from headrace.base.clock import wall_clock
from headrace.timestamps.units import iso
from tests.support.plant_tables import insert, series
from tests.support.proxy import Proxy
from tests.support.source_suite import SecuredSuite, Subject


class Postgres(Subject):
    type, path = "sql", "plant/m/kw"
    mistakes = (({"dbTimeZone": "America/Chicgo"}, "America/Chicago"), ({"driver": {}}, "no DRIVER or DSN"))

    def __init__(self, database, link):
        self.database, self.secret, self.address = database, database.password, f"127.0.0.1:{link.port}"
        self.cut, self.mend, self._written = link.cut, link.mend, 0
        database.execute("CREATE TABLE m (ts timestamptz PRIMARY KEY, kw integer)")

    def config(self, secret=None):
        driver = {key: value for key, value in self.database.driver.items() if key.casefold() not in ("port", "pwd")}
        return series() | {
            "driver": driver | {"Pwd": secret or self.secret},
            "pollPeriod": 0.2,
            "chunkLimit": self.page,
        }

    def write(self, count):
        now = wall_clock()
        written = [(now - count + number, self._written + number) for number in range(count)]
        self._written += count
        insert(self.database, [(iso(instant), value) for instant, value in written])
        return written


@pytest.fixture(scope="class")
def subject(postgres_server):
    postgres_server.start()
    with Proxy(postgres_server.port) as link:
        yield Postgres(postgres_server.new_database(), link)


class TestSql(SecuredSuite):
    pass
