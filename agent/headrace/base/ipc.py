"""How the agent's processes talk: a child's standard streams to the launcher, and gRPC on loopback with a key.

The launcher writes the child's launch spec to its standard input, one JSON object a line, so no secret is on a command
line; later lines amend the first. The child writes its gRPC port to standard output, and later the checksums of its
status. Its log goes to standard error, as JSON lines. When standard input closes, because the launcher closed it or
died, the child stops.
"""

import ctypes
import hmac
import json
import logging
import os
import signal
import sys
import threading
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NoReturn

import grpc
from google.protobuf.message import Message

from headrace.base.clock import pause

STOP_GRACE = 4.0
STATUS_MARK = "headrace-status "
_PR_SET_PDEATHSIG = 1


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps({"level": record.levelno, "message": super().format(record)})


def end_with_parent() -> None:
    """Ends even a child that is frozen, and cannot see its input close."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def status_line(status: Message) -> str:
    return f"{STATUS_MARK}{zlib.crc32(status.SerializeToString(deterministic=True)):08x}"


class ParentLink:
    def __init__(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the launcher's to handle
        end_with_parent()
        handler = logging.StreamHandler()
        handler.setFormatter(_JsonLines())
        logging.basicConfig(level=logging.INFO, handlers=[handler])
        # On Windows, a library that looks at standard input as it loads would hang behind our pending read of it.
        self._input = os.fdopen(os.dup(0), "rb")
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        self.spec: dict[str, Any] = json.loads(self._input.readline() or sys.exit(1))
        self.stopping = threading.Event()
        self.amended: Callable[[], None] = lambda: None
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        for line in self._input:
            self.spec.update(json.loads(line))
            self.amended()
        self.stopping.set()
        pause(STOP_GRACE)
        self.leave()

    def announce(self, port: int) -> None:
        """Said again, it makes the launcher ask for the status at once."""
        _say(str(port))

    def vouch(self, status: Message) -> None:
        """A launcher that has this very status need not ask for it, and a line costs far less than a call."""
        _say(status_line(status))

    def leave(self, status: int = 0) -> NoReturn:
        """Ends the process at once, whatever a driver's threads are doing. All state is already on disk."""
        os._exit(status)


def _say(line: str) -> None:
    print(f"{line}\n", end="", flush=True)  # in one piece, as two threads may speak


MAX_MESSAGE_BYTES = 128 * 2**20
_KEY_HEADER = "headrace-key"
_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    # gRPC would follow each call with pings, to measure the link. On loopback they are half of an idle call's cost.
    ("grpc.http2.bdp_probe", 0),
]


class _KeyCheck(grpc.ServerInterceptor):
    def __init__(self, key: str, key_by_method: Mapping[str, str]) -> None:
        self._key = key
        self._key_by_method = key_by_method

    def intercept_service(self, continuation: Callable[[Any], Any], handler_call_details: Any) -> Any:
        wanted = self._key_by_method.get(handler_call_details.method.rpartition("/")[2], self._key)
        given = dict(handler_call_details.invocation_metadata).get(_KEY_HEADER, "")
        if hmac.compare_digest(given.encode(), wanted.encode()):
            return continuation(handler_call_details)
        # A streaming handler answers before the caller's message is read into memory.
        return grpc.stream_unary_rpc_method_handler(_refuse)


def _refuse(_requests: Any, context: grpc.ServicerContext) -> None:
    context.abort(grpc.StatusCode.UNAUTHENTICATED, "This call needs the launcher's key.")


def serve(
    add_service: Callable[[grpc.Server], None], key: str, key_by_method: Mapping[str, str] | None = None
) -> tuple[grpc.Server, int]:
    """Starts a server on a free loopback port. Methods named in `key_by_method` take that key in place of `key`."""
    server = grpc.server(
        ThreadPoolExecutor(max_workers=16),
        interceptors=[_KeyCheck(key, key_by_method or {})],
        options=[*_OPTIONS, ("grpc.so_reuseport", 0)],
    )
    add_service(server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    return server, port


def channel(port: int) -> grpc.Channel:
    options = [*_OPTIONS, ("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 1000)]
    return grpc.insecure_channel(f"ipv4:127.0.0.1:{port}", options=options)


def signed(key: str) -> tuple[tuple[str, str]]:
    """The `metadata` argument of a call."""
    return ((_KEY_HEADER, key),)
