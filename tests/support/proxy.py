"""A loopback link that counts bytes, and can be slow, be cut, or fall silent without a reset."""

import math
import socket
import struct
import threading
import time
from contextlib import suppress

from tests.support.servers import LOOPBACK, free_port
from tests.support.waiting import wait_until


class Proxy:
    """Forwards its own port to `upstream`, a port on loopback."""

    def __init__(self, upstream, bytes_per_second=math.inf):
        self.port = free_port()
        self.latency = 0
        """Seconds, each way."""
        self.sent = self.received = self.connections = 0
        self.hold_after = math.inf
        """It holds by itself once so many bytes were sent upstream."""
        self._rate = bytes_per_second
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

    @property
    def total(self):
        return self.sent + self.received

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

    def await_hold(self):
        wait_until(lambda: not self._flowing.is_set(), what="the link to hold")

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
            self.connections += 1
            for source, sink, passed in (client, server, self._request), (server, client, self._reply):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._pump, args=(source, sink, passed), daemon=True).start()

    def _pump(self, source, sink, passed):
        with suppress(OSError):  # either end has gone
            while (data := source.recv(2**16)) and self._passes(source):
                time.sleep(self.latency)
                sink.sendall(passed(data))
        if self._passes(source):
            _hang_up(sink)

    def _request(self, data):
        self.sent += len(data)
        if self.sent > self.hold_after:
            self.hold_after = math.inf
            self.hold()
        time.sleep(len(data) / self._rate)
        return data

    def _reply(self, data):
        self.received += len(data)
        return data

    def _passes(self, source):
        self._flowing.wait()
        return source not in self._forgotten


class BrokerProxy(Proxy):
    """It puts its own port into a Kafka broker's answers, so that clients keep coming through it."""

    @property
    def brokers(self):
        return f"{LOOPBACK}:{self.port}"

    def _reply(self, data):
        theirs, ours = (LOOPBACK.encode() + struct.pack(">i", port) for port in (self._upstream, self.port))
        return super()._reply(data).replace(theirs, ours)


def _hang_up(end):
    with suppress(OSError):  # it is not connected any more
        end.shutdown(socket.SHUT_RDWR)
