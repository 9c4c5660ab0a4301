"""A loopback link that can be cut, or fall silent without a reset."""

import socket
import threading
import time
from contextlib import suppress

from tests.support.servers import LOOPBACK, free_port


class Proxy:
    """Forwards its own port to `upstream`, a port on loopback."""

    def __init__(self, upstream):
        self.port = free_port()
        self.latency = 0
        """Seconds, each way."""
        self._upstream = upstream
        self._listener = None
        self._sockets = []
        self._forgotten = set()
        self._flowing = threading.Event()
        self._lock = threading.Lock()

    def __enter__(self):
        self.mend()
        return self

    def __exit__(self, *_):
        self.cut()

    def mend(self):
        """Takes connections again, and lets held ones go on."""
        self._flowing.set()
        if not self._listener:
            self._listener = socket.create_server((LOOPBACK, self.port))
            threading.Thread(target=self._accept, args=(self._listener,), daemon=True).start()

    def cut(self):
        """Ends every connection and refuses new ones."""
        with self._lock:
            for end in filter(None, [self._listener, *self._sockets]):
                _hang_up(end)
                end.close()
            self._listener, self._sockets, self._forgotten = None, [], set()
        self._flowing.set()

    def hold(self):
        """Nothing passes, on old connections or new ones, until `mend`."""
        self._flowing.clear()

    def forget(self):
        """As a firewall that loses its state: today's connections stay open and silent for ever. New ones work."""
        with self._lock:
            self._forgotten = set(self._sockets)

    def _accept(self, listener):
        with suppress(OSError):  # the link was cut
            while True:
                self._join(listener, listener.accept()[0])

    def _join(self, listener, client):
        with self._lock:
            server = socket.socket()
            if listener is not self._listener or server.connect_ex((LOOPBACK, self._upstream)):
                client.close()
                server.close()
                return
            self._sockets += [client, server]
            for source, sink in (client, server), (server, client):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._pump, args=(source, sink), daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):  # either end has gone
            while (data := source.recv(2**16)) and self._passes(source):
                time.sleep(self.latency)
                sink.sendall(data)
        if self._passes(source):
            _hang_up(sink)

    def _passes(self, source):
        self._flowing.wait()
        return source not in self._forgotten


def _hang_up(end):
    with suppress(OSError):  # it is not connected any more
        end.shutdown(socket.SHUT_RDWR)
