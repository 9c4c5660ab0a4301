"""What httpx leaves open: a deadline for a whole reply, and a bound on decompression."""

import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import httpcore
import httpx

_PIECE_BYTES = 2**16
_STOP_PERIOD = 0.25
_current = threading.local()


class Stopped(Exception):
    """The caller's `stop` was set during a read."""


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
