"""Calls the web port of an agent on this machine.

The image's health check. It runs every few seconds, so it loads neither the commands nor the configuration.
"""

import hashlib
import os
import ssl
import sys
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path

from headrace.errors import Fault
from headrace_launcher.runtime.data_folder import DataFolder
from headrace_launcher.web.socket import Address

_TIMEOUT = 10.0


def get(address: Address, path: str, token: str = "") -> tuple[int, bytes]:
    """The status and body. Raises OSError or HTTPException."""
    with closing(_connection(address)) as connection:
        connection.connect()
        if isinstance(connection.sock, ssl.SSLSocket):
            served = hashlib.sha256(connection.sock.getpeercert(binary_form=True) or b"").digest()
            if served.hex(":").upper() != address.fingerprint:
                raise ConnectionError("what answers there has another certificate than the agent's")
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
        reply = connection.getresponse()
        return reply.status, reply.read()


def _connection(address: Address) -> HTTPConnection:
    if not address.fingerprint:
        return HTTPConnection(address.host, address.port, timeout=_TIMEOUT)
    # The fingerprint is checked instead: a given certificate need not name the local address.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return HTTPSConnection(address.host, address.port, timeout=_TIMEOUT, context=context)


def complaint() -> str | None:
    try:
        if roster := DataFolder(Path(os.environ["HEADRACE__dataDir"])).running():  # noqa: SIM112
            address = Address(roster.web_host, roster.web_port, roster.web_fingerprint)
        else:  # the demo, whose data folder is a temporary one
            address = Address("127.0.0.1", int(os.environ["HEADRACE__web__port"]))  # noqa: SIM112
        status, _ = get(address, "/healthz")
    except (Fault, OSError, HTTPException) as error:
        return f"/healthz gives no answer: {error}"
    return None if status == HTTPStatus.OK else f"/healthz gives {status}"


if __name__ == "__main__":
    sys.exit(complaint())
