"""Loads the libraries of one type of source once, and forks a host for each source, so that the hosts share them.

Linux only. Standard input is a socket. Each message on it brings a new host's three streams, and the answer is that
host's process id. This process holds no setting and connects to nothing. It is no host's parent either: it forks
twice, the launcher adopts the orphan, and so this process can end without harm to any.
"""

import gc
import os
import socket
import sys
from contextlib import suppress
from importlib import import_module
from pkgutil import resolve_name

from headrace.base import ipc
from headrace.base.clock import wall_clock
from headrace.connector.registry import settings_model
from headrace.errors import Fault
from headrace.host.main import main as run_host
from headrace.site_config.model import SourceEntry
from headrace.timestamps.dst_marks import telling_ranges

assert sys.platform == "linux"

_OUR_PACKAGES = "headrace", "headrace_odbc"
_LOADED_ON_USE = "grpc._channel", "grpc._interceptor", "grpc._server", "encodings.utf_16_le"


def main() -> None:
    ipc.end_with_parent()
    load(sys.argv[1])
    gc.collect()
    gc.freeze()  # or each host's first collection would write to every page that it shares
    # The launcher may be killed in the middle of a fork, and this process with it. Nobody is left to tell.
    streams: list[int] = []
    with suppress(ConnectionError), socket.socket(fileno=os.dup(0)) as launcher:
        streams = _serve(launcher)
    if streams:
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        os.setsid()
        run_host()


def _serve(launcher: socket.socket) -> list[int]:
    """Returns in each new host, with its streams. In the server, it returns none when the launcher has finished."""
    launcher.send(b"ready")
    while streams := socket.recv_fds(launcher, 1, 3)[1]:
        if not (host := _fork_orphan()):
            return streams
        launcher.send(b"%d" % host)
        for stream in streams:
            os.close(stream)
    return []


def load(source_type: str) -> None:
    """Whatever a host would otherwise load or build for itself."""
    for module in _LOADED_ON_USE:
        import_module(module)
    telling_ranges(wall_clock())  # reads the common time zones, and finds their clock changes
    with suppress(Fault, ImportError):  # each host meets the fault again, and reports it
        settings = settings_model(source_type)
        for model in settings, SourceEntry:
            model.model_rebuild()
        # Another's library may start a thread, which a fork loses.
        if settings.connector.partition(".")[0] in _OUR_PACKAGES:
            resolve_name(settings.connector)


def _fork_orphan() -> int:
    """As `os.fork`, but the launcher is the new process's parent by the time that either returns."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        if middle := os.fork():
            theirs.close()
            os.waitpid(middle, 0)
            orphan = int(ours.recv(16))
            ours.send(b"adopted")
            return orphan
        ours.close()
        if orphan := os.fork():
            theirs.send(b"%d" % orphan)
            os._exit(0)
        if not theirs.recv(16):
            os._exit(1)
        return 0


if __name__ == "__main__":
    main()
