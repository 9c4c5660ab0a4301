"""The certificate that the web port serves: the one that is given, or else one kept in the data folder."""

import socket
import ssl
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from headrace.base.clock import wall_clock
from headrace.clients import certificates
from headrace.clients.certificates import KeyPair
from headrace.errors import Fault
from headrace.site_config.model import WebSettings
from headrace_launcher.web.socket import EVERY_ADDRESS, resolved

_FOLDER = "web-tls"
_WARNING_LEAD = 14 * 86400
_SIOCGIFADDR = 0x8915


@dataclass(frozen=True)
class Tls:
    context: ssl.SSLContext
    certificate: Path
    fingerprint: str
    expiry: datetime

    def __str__(self) -> str:
        return f"{self.certificate}, valid until {self.expiry:%Y-%m-%d}, SHA-256 {self.fingerprint}"

    @property
    def has_expired(self) -> bool:
        return wall_clock() / 1e6 > self.expiry.timestamp()

    def trouble(self) -> Fault | None:
        if wall_clock() / 1e6 < self.expiry.timestamp() - _WARNING_LEAD:
            return None
        ends = "expired" if self.has_expired else "expires"
        return Fault(
            f"The certificate {self.certificate} {ends} on {self.expiry:%Y-%m-%d}",
            "Renew it, since clients refuse an expired one. The new file is picked up without a restart.",
        )


def tls_for(settings: WebSettings, data_dir: Path) -> Tls:
    """Makes or renews the generated certificate if that is due."""
    return _load(_given(settings) or certificates.self_signed(data_dir / _FOLDER, _names(settings), _machine_names()))


def present_tls(settings: WebSettings, data_dir: Path) -> Tls | None:
    """Writes nothing. None where a certificate has yet to be generated."""
    pair = _given(settings) or certificates.kept(data_dir / _FOLDER, _names(settings))
    return _load(pair) if pair else None


def _given(settings: WebSettings) -> KeyPair | None:
    file = settings.tls_cert_file
    return KeyPair(file, settings.tls_key_file or file) if file else None


def _load(pair: KeyPair) -> Tls:
    # Time alone must not keep an agent from starting, and so from carrying data.
    context = certificates.server_context(pair, even_expired=True)
    file = pair.certificate
    return Tls(context, file, certificates.fingerprint(file), certificates.expiry(file))


def _names(settings: WebSettings) -> list[str]:
    bound = [] if resolved(settings.host) in EVERY_ADDRESS else [settings.host]
    return [*settings.tls_names, *bound, "localhost", "127.0.0.1", "::1"]


def _machine_names() -> Iterator[str]:
    """Lazy, since a name server can be slow and is needed only for a new certificate."""
    yield (name := socket.gethostname())
    with suppress(OSError, UnicodeError):
        for *_, full_name, address in socket.getaddrinfo(name, None, flags=socket.AI_CANONNAME):
            yield from filter(None, (full_name, str(address[0])))
    if sys.platform == "linux":  # where, unlike on Windows, the host name seldom resolves to the interfaces
        import fcntl

        with socket.socket() as handle:
            for _, interface in socket.if_nameindex():
                with suppress(OSError):  # it has no address
                    answer = fcntl.ioctl(handle, _SIOCGIFADDR, struct.pack("256s", interface.encode()))
                    yield socket.inet_ntoa(answer[20:24])
