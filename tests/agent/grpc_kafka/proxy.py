"""A loopback proxy before the test broker, which counts bytes, throttles them, and can go silent."""

import socket
import struct
import threading
import time
from contextlib import suppress

from tests.support.servers import LOOPBACK


def _advertised(port):
    return LOOPBACK.encode() + struct.pack(">i", port)


class Proxy:
    """It puts its own port into the broker's answers, so that clients keep coming through it."""

    def __init__(self, port, bytes_per_second=None):
        self.sent = self.received = self.connections = 0
        self.silent = False
        self._port, self._rate = port, bytes_per_second
        self._listener = socket.create_server((LOOPBACK, 0))
        self._own_port = self._listener.getsockname()[1]
        self._sockets = [self._listener]
        self.brokers = f"{LOOPBACK}:{self._own_port}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for own in self._sockets:
            with suppress(OSError):
                own.shutdown(socket.SHUT_RDWR)
            own.close()

    @property
    def total(self):
        return self.sent + self.received

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                broker = socket.create_connection((LOOPBACK, self._port))
                self._sockets += [client, broker]
                self.connections += 1
                for ends in (client, broker, self._up), (broker, client, self._down):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, passed):
        broken = False
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                broken = broken or self.silent  # a stream with a hole in it stays dead
                if not broken:
                    sink.sendall(passed(data))
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def _up(self, data):
        self.sent += len(data)
        if self._rate:
            time.sleep(len(data) / self._rate)
        return data

    def _down(self, data):
        self.received += len(data)
        return data.replace(_advertised(self._port), _advertised(self._own_port))
