"""Calls the web port of an agent on this machine."""

from headrace.clients.pinned import pinned_request
from headrace_launcher.runtime.data_folder import Address

_TIMEOUT = 10.0
_MAX_BYTES = 2**28


def get(address: Address, path: str, token: str = "") -> tuple[int, bytes]:
    """The status and body. The certificate is pinned, since a given one need not name the local address."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return pinned_request(
        address.url, address.fingerprint, "GET", path, headers=headers, timeout=_TIMEOUT, max_bytes=_MAX_BYTES
    )
