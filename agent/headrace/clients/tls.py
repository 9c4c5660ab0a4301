"""Whom a TLS client trusts, and why it did not. It loads no HTTP library and no settings."""

import re
import ssl
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from headrace.errors import Fault, Unreachable

if TYPE_CHECKING:
    from headrace.clients.settings import TlsSettings


class Untrusted(Fault):
    """The server's certificate is not one that this client accepts."""


def client_context(ca_file: Path | None = None, verify: Literal["full", "issuer", "none"] = "full") -> ssl.SSLContext:
    """Trusts the authorities in `ca_file`, or else the system's. Raises OSError."""
    # Loading the system's authorities takes time and memory.
    is_bare = verify == "none" and not ca_file
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_bare else ssl.create_default_context(cafile=ca_file)
    # The file may hold the server's own certificate, which is all that some products let one export.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.check_hostname = verify == "full"
    if verify == "none":
        context.verify_mode = ssl.CERT_NONE
    return context


def tls_context(tls: "TlsSettings") -> ssl.SSLContext:
    try:
        return client_context(tls.ca_file, tls.tls_verify)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise Fault(f"The caFile {tls.ca_file} cannot be used: {cause}", "Name a PEM file of authorities.") from None


def tls_fault(address: str, cause: BaseException) -> Fault | None:
    """None if TLS is not to blame."""
    if isinstance(cause, ssl.SSLCertVerificationError):
        remedy = "Set caFile to the PEM file of the authority that issued it."
        if "mismatch" in cause.verify_message:
            remedy = 'Use the name that it was issued for, or set caFile with tlsVerify "issuer".'
        elif re.search("expired|not yet valid", cause.verify_message):
            remedy = "Renew it, or set this machine's clock."
        return Untrusted(f"The certificate of {address} is not trusted: {cause.verify_message}", remedy)
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError):
        return Unreachable(f"TLS with {address} failed: {cause.reason}", "Check that this port speaks TLS.")
    return None
