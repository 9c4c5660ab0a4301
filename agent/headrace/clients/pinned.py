"""One request to one of Headrace's own servers, whose certificate is known by its fingerprint.

That needs no authority, no host name and no right clock. It uses no proxy, and the standard library alone, since the
image's health check starts it every few seconds.
"""

import hashlib
import ssl
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection

from headrace.clients.tls import Untrusted, client_context
from headrace.errors import Unreachable


def pinned_request(
    url: str,
    fingerprint: str,
    method: str,
    path: str,
    *,
    timeout: float,
    max_bytes: int,
    headers: Mapping[str, str] | None = None,
    body: str | None = None,
) -> tuple[int, bytes]:
    """The status, and the body up to `max_bytes`. `url` has no path, and `fingerprint` is SHA-256 in hexadecimal.

    Raises `Unreachable`, or `Untrusted` before anything is sent. Each reason ends a sentence of the caller's.
    """
    try:
        with closing(_connection(url, timeout)) as connection:
            connection.connect()
            if isinstance(connection.sock, ssl.SSLSocket):
                shown = hashlib.sha256(connection.sock.getpeercert(binary_form=True) or b"").hexdigest()
                if shown != fingerprint.replace(":", "").lower():
                    raise Untrusted("what answers there has another certificate")
            connection.request(method, path, body, dict(headers or {}))
            reply = connection.getresponse()
            return reply.status, reply.read(max_bytes)
    except (OSError, HTTPException, UnicodeError, OverflowError) as error:
        raise Unreachable(str(getattr(error, "strerror", None) or error)) from None


def _connection(url: str, timeout: float) -> HTTPConnection:
    scheme, _, server = url.partition("://")
    if scheme == "http":
        return HTTPConnection(server, timeout=timeout)
    return HTTPSConnection(server, timeout=timeout, context=client_context(verify="none"))
