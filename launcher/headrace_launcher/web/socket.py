"""Binds the web port. It is apart from the server so that a port in use shows before anything is started.

The certificate that the web port serves: the one that is given, or else one kept in the data folder.
"""

import errno
import ipaddress
import socket
import ssl
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from headrace.base.clock import wall_clock
from headrace.clients import certificates
from headrace.clients.certificates import KeyPair
from headrace.errors import Fault
from headrace.site_config.model import WebSettings

EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
"""With the loopback address that each includes."""


class Address(NamedTuple):
    """Where a program on this machine reaches the port."""

    host: str
    port: int
    fingerprint: str = ""
    """Of the certificate, where it serves TLS."""

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.fingerprint else 'http'}://{host}:{self.port}"


def listen(host: str, port: int) -> socket.socket:
    with _as_fault(host, port):
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)


def resolved(host: str) -> str:
    """The address that `listen` would bind."""
    with _as_fault(host, 0):
        return str(socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0][4][0])


def is_exposed(address: str) -> bool:
    """Whether another machine may reach what is bound to it."""
    return not ipaddress.ip_address(address).is_loopback


def local_address(listener: socket.socket) -> Address:
    host, port = listener.getsockname()[:2]
    return Address(EVERY_ADDRESS.get(host, host), port)


@contextmanager
def _as_fault(host: str, port: int) -> Iterator[None]:
    name = f"The web port {port} on {host}" if port else f"The web port on {host}"
    try:
        yield
    except UnicodeError:
        raise Fault(f'web.host "{host}" is not a host name', "Give an address of this machine.") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise Fault(
                f"{name} is already in use",
                "Stop the program that holds it, or set web.port to another; 0 takes any free port.",
            ) from None
        raise Fault(
            f"{name} cannot be opened: {error.strerror}",
            "Set web.host to an address of this machine, and web.port to a port above 1023.",
        ) from None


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
