"""What httpx leaves open: whom to trust, a deadline for a whole reply, and a bound on decompression."""

import re
import ssl
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import httpcore
import httpx

from headrace.clients.settings import TlsSettings
from headrace.errors import Fault, Unreachable

_PIECE_BYTES = 2**16
_STOP_PERIOD = 0.25
_current = threading.local()


class Stopped(Exception):
    """The caller's `stop` was set during a read."""


def tls_context(tls: TlsSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise Fault(f"The caFile {tls.ca_file} cannot be used: {cause}", "Name a PEM file of authorities.") from None
    # The file may hold the server's own certificate, which is all that some products let one export.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.check_hostname = tls.tls_verify == "full"
    if tls.tls_verify == "none":
        context.verify_mode = ssl.CERT_NONE
    return context


def tls_fault(address: str, cause: BaseException) -> Fault | None:
    """None if TLS is not to blame."""
    if isinstance(cause, ssl.SSLCertVerificationError):
        remedy = "Set caFile to the PEM file of the authority that issued it."
        if "mismatch" in cause.verify_message:
            remedy = 'Use the name that it was issued for, or set caFile with tlsVerify "issuer".'
        elif re.search("expired|not yet valid", cause.verify_message):
            remedy = "Renew it, or set this machine's clock."
        return Fault(f"The certificate of {address} is not trusted: {cause.verify_message}", remedy)
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError):
        return Unreachable(f"TLS with {address} failed: {cause.reason}", "Check that this port speaks TLS.")
    return None


@contextmanager
def reading_until(deadline: float, stop: threading.Event | None = None) -> Iterator[None]:
    """Bounds this thread's reads. httpx times each one alone, so a reply that drips would never time out."""
    _current.bounds = deadline, stop
    try:
        yield
    finally:
        del _current.bounds


def bound_new_connections(event: str, details: dict[str, Any]) -> None:
    """For a request's `trace` extension."""
    if event.endswith(("connect_tcp.complete", "start_tls.complete")):
        stream = details["return_value"]
        stream.read = partial(_bounded_read, stream.read)


def _bounded_read(read: Callable[[int, float], bytes], max_bytes: int, timeout: float | None = None) -> bytes:
    deadline, stop = _current.bounds
    while (left := deadline - time.monotonic()) > 0:
        if stop and stop.is_set():
            raise Stopped
        with suppress(httpcore.ReadTimeout):
            return read(max_bytes, min(left, _STOP_PERIOD) if stop else left)
    raise httpcore.ReadTimeout


def decoded(chunks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """In small pieces, however well the reply was compressed."""
    if encoding.strip().lower() in ("", "identity"):
        yield from chunks
        return
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        for chunk in chunks:
            while piece := inflater.decompress(chunk, _PIECE_BYTES):
                yield piece
                chunk = inflater.unconsumed_tail
            if inflater.unused_data:
                raise httpx.DecodingError("more follows the end of its gzip data")
    except zlib.error:
        raise httpx.DecodingError("it is not the gzip that was asked for") from None
