from itertools import count

import pytest

from headrace.base.clock import wall_clock
from headrace.clients.certificates import fingerprint
from headrace.sources.opcua.settings import OpcUaSettings
from tests.support.opcua_servers import PASSWORD, PythonServer
from tests.support.proxy import Proxy
from tests.support.servers import LOOPBACK
from tests.support.source_suite import SecuredSuite, Subject


class Plc(Subject):
    type, path, secret = "opcua", "plant/Line/Flow", PASSWORD
    mistakes = (
        ({"Url": "http://plc:4840"}, "opc.tcp://"),
        ({"Url": f"opc.tcp://reader:{PASSWORD}@plc"}, "holds a user name"),
        ({"SecurityPolicy": "Basic512"}, "Basic256Sha256"),
        ({"SecurityMode": "None"}, "Sign or SignAndEncrypt"),
        ({"ServerFingerprint": "AB:CD"}, "64 hex digits"),
    )

    def __init__(self, server, proxy):
        self._server, self.cut, self.mend = server, proxy.cut, proxy.mend
        self.address = f"{LOOPBACK}:{proxy.port}"
        self._node = server.variable(server.folder("Line"), "Flow", 0, historizes=True)
        self._values, self._instant = count(1), 0

    def config(self, secret=None):
        return {
            "Username": "reader",
            "Password": secret or self.secret,
            "SecurityPolicy": "Basic256Sha256",
            "ServerFingerprint": fingerprint(self._server.pair.certificate),
            "PublishingInterval": 100,
        }

    def write(self, count):
        first = max(wall_clock(), self._instant + 1)
        written = [(first + n, next(self._values)) for n in range(count)]
        self._instant = written[-1][0]
        self._server.write(self._node, written)
        return written


@pytest.fixture(scope="class")
def subject(tmp_path_factory):
    with PythonServer.secured(tmp_path_factory.mktemp("server")) as server, Proxy(server.port) as proxy:
        yield Plc(server, proxy)


class TestOpcUa(SecuredSuite):
    pass


def test_settings_load_as_other_programs_spell_them():
    settings = OpcUaSettings.model_validate(
        {
            "URL": " OPC.TCP://plc/UA/Server ",
            "SecurityPolicy": "http://opcfoundation.org/UA/SecurityPolicy#Aes128_Sha256_RsaOaep",
            "SecurityMode": "Sign & Encrypt",
            "DefaultLookback": "01:00:00",
            "ReconnectPeriodMaximum": 15000,
            "TrustedPeerStorePath": "",
        }
    )
    assert settings.url == "opc.tcp://plc:4840/UA/Server"
    assert (settings.security_policy, settings.security_mode) == ("Aes128Sha256RsaOaep", "SignAndEncrypt")
    assert not settings.auto_accept_untrusted
