"""Binds the web port. It is apart from the server so that a port in use shows before anything is started."""

import errno
import ipaddress
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.errors import Fault
from headrace_launcher.runtime.data_folder import Address

EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
"""With the loopback address that each includes."""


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
