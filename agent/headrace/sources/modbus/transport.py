"""A TCP connection and a serial port, as the same plain stream of bytes. Both raise OSError."""

import errno
import select
import socket
import sys

import serial

from headrace.errors import Fault
from headrace.sources.modbus.settings import ModbusSettings

if sys.platform == "win32":
    _REFUSED_SETTING = ValueError
else:
    import termios

    _REFUSED_SETTING = (ValueError, termios.error)

_GLANCE = 0.05
"""The longest that `receive` waits, so that closing never waits for a silent device."""
_MOST_BYTES = 4096


class Socket:
    def __init__(self, server: tuple[str, int], timeout: float) -> None:
        self._socket = socket.create_connection(server, timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def drain(self) -> None:
        self.receive(0)

    def send(self, frame: bytes) -> None:
        self._socket.sendall(frame)

    def receive(self, wait: float = _GLANCE) -> bytes:
        if not select.select([self._socket], [], [], wait)[0]:
            return b""
        if data := self._socket.recv(_MOST_BYTES):
            return data
        raise ConnectionResetError(errno.ECONNRESET, "it closed the connection")

    def close(self) -> None:
        self._socket.close()


class SerialPort:
    def __init__(self, name: str, settings: ModbusSettings) -> None:
        try:
            self._port = serial.Serial(
                name,
                settings.baud_rate,
                parity=settings.parity[0].upper(),
                stopbits=settings.stop_bits,
                timeout=_GLANCE,
                write_timeout=settings.command_timeout,
                exclusive=True,  # two askers on one line would take each other's replies
            )
        except _REFUSED_SETTING:
            raise Fault(f"{name} does not take these line settings", "Check baudRate, parity and stopBits.") from None
        except OSError as error:
            if error.errno == errno.EAGAIN:
                raise Fault(
                    f"{name} is in use by another source or program, such as the running agent",
                    "Stop that one first. All the units of one line belong in one source.",
                ) from None
            if error.errno == errno.EACCES:
                raise Fault(f"This account may not open {name}", "Add it to the port's group, often dialout.") from None
            raise

    def drain(self) -> None:
        self._port.read(self._port.in_waiting)

    def send(self, frame: bytes) -> None:
        self._port.write(frame)

    def receive(self) -> bytes:
        return bytes(self._port.read(self._port.in_waiting or 1))

    def close(self) -> None:
        self._port.close()
