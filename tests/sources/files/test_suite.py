import pytest

from headrace.base.clock import wall_clock
from headrace.timestamps.units import iso
from tests.sources.files.source import HEADER, append, write
from tests.support.file_servers import PASSWORD, Sshd
from tests.support.proxy import Proxy
from tests.support.source_suite import SecuredSuite, Subject


class SftpLog(Subject):
    type, path, secret = "files", "plant/kw", PASSWORD
    mistakes = (
        ({"timeZone": "America/Chicgo"}, "America/Chicago"),
        ({"url": f"sftp://logger:{PASSWORD}@host/a.csv"}, 'Move it to "password"'),
        ({"url": "ftp://host/a.csv"}, "ftps://"),
        ({"url": "exports\table.csv"}, "each backslash twice"),
        ({"hostKey": "aa:bb:cc"}, "SHA256"),
        ({"caFile": "ca.pem"}, "no effect"),
        ({"encoding": "zip"}, "not an encoding"),
    )

    def __init__(self, server, link):
        self._server, self._link, self._written = server, link, 0
        self.cut, self.mend = link.cut, link.mend
        write(server.root / "log.csv", HEADER)

    def config(self, secret=None):
        config = self._server.config(f"{self._server.root}/*.csv", self._link.port)
        return config | {"password": secret or self.secret, "pollPeriod": 0.2}

    def write(self, count):
        now = wall_clock()
        written = [(now - count + number, self._written + number) for number in range(count)]
        self._written += count
        append(self._server.root / "log.csv", "".join(f"{iso(instant)},{value}\n" for instant, value in written))
        return written


@pytest.fixture(scope="class")
def subject():
    with Sshd() as server, Proxy(server.port) as link:
        yield SftpLog(server, link)


class TestFiles(SecuredSuite):
    pass
