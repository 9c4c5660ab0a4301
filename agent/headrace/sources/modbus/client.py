"""One request at a time, each matched with its own reply. It can send nothing but the four read functions.

pymodbus makes the frames. Its clients are not used, since they take any RTU frame of the right unit for the reply.
"""

import struct
import threading
import time
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from pymodbus.framer import FramerRTU, FramerSocket
from pymodbus.pdu import DecodePDU

from headrace.errors import Fault, Unreachable
from headrace.sources.modbus.addresses import BIT_AREAS, Area, Run, server
from headrace.sources.modbus.settings import ModbusSettings
from headrace.sources.modbus.transport import SerialPort, Socket

_FUNCTIONS = {"coil": 1, "discrete": 2, "holding": 3, "input": 4}
_GATEWAY_CODES = (10, 11)
_LONGEST_FRAME = 260
_BITS_A_BYTE = 11
_LOST_AFTER_TIMEOUTS = 10


class Silence(Exception):
    """The unit gave no reply, although the link is open."""


class ModbusException(Exception):
    def __init__(self, code: int) -> None:
        super().__init__(code)
        self.code = code


class _Owed(NamedTuple):
    """An RTU request whose reply may yet come."""

    area: Area
    lost_at: float
    marked: bool
    """The reply to a marker may yet come too."""


# These outlive a Line, since the host makes a new one just when a device has been slow.
_transactions = count()
_owed: dict[tuple[str, int], _Owed] = {}
"""By place and unit."""


class ModbusClient:
    def __init__(self, settings: ModbusSettings, place: str, pulse: Callable[[], None]) -> None:
        self.place = place
        self.closed = threading.Event()
        self._settings, self._pulse = settings, pulse
        self._is_rtu = settings.transport != "tcp"
        self._framer = (FramerRTU if self._is_rtu else FramerSocket)(DecodePDU(is_server=False))
        self._byte_time = _BITS_A_BYTE / settings.baud_rate if settings.transport == "rtu" else 0
        # RTU frames are told apart by the silence between them.
        self._delay = max(settings.request_delay, 3.5 * self._byte_time, 0.00175 if self._is_rtu else 0)
        self._wire: Socket | SerialPort | None = None
        self._lock = threading.Lock()
        self._transaction = 0
        self._quiet_until = 0.0

    def read(self, run: Run) -> bytes:
        """The data of the reply. Raises Silence, ModbusException, or a Fault of the whole link."""
        with self._lock:
            key = (self.place, run.unit)
            self._outwait_late_replies(key, run.area)
            if self._is_rtu:
                self._owe(key, run.area, marked=key in _owed)
            reply = self._exchange(run)
            _owed.pop(key, None)
        if reply[0] in _FUNCTIONS.values():
            return reply[2:]
        if reply[1] in _GATEWAY_CODES:
            raise Silence("the gateway cannot reach it")
        raise ModbusException(reply[1])

    def close(self) -> None:
        self.closed.set()
        with self._lock:
            self._hang_up()

    def _owe(self, key: tuple[str, int], area: Area, marked: bool) -> None:
        _owed[key] = _Owed(area, time.monotonic() + _LOST_AFTER_TIMEOUTS * self._settings.command_timeout, marked)

    def _outwait_late_replies(self, key: tuple[str, int], wanted: Area) -> None:
        """An RTU reply names only its unit and its function. But a unit answers in order, so once it has answered
        or refused a marker, which is a request with another function, no earlier reply is left.
        """
        while owed := _owed.get(key):
            marker: Area = "input" if owed.area == "holding" else "holding"
            if wanted != marker and time.monotonic() > owed.lost_at:  # some devices ignore a function that they lack
                return
            _owed[key] = owed._replace(marked=True)
            self._exchange(Run(key[1], marker, 0, 1))
            if owed.marked:  # that may have been an earlier marker's reply
                self._owe(key, marker, marked=False)
            else:
                del _owed[key]

    def _exchange(self, run: Run) -> bytes:
        try:
            return self._ask(run)
        except OSError as error:
            raise Unreachable(
                f"{self.place} cannot be reached: {error.strerror or error}", "Check its address, and the link to it."
            ) from None

    def _ask(self, run: Run) -> bytes:
        self.closed.wait(max(0, self._quiet_until - time.monotonic()))
        self._transaction = next(_transactions) % 0xFFFF + 1
        try:
            self._drop_unasked()
            wire = self._open()
            wire.send(self._frame(run, struct.pack(">BHH", _FUNCTIONS[run.area], run.start, run.size)))
            return self._await(wire, run)
        except OSError:
            self._hang_up()
            raise
        finally:
            self._quiet_until = time.monotonic() + self._delay

    def _drop_unasked(self) -> None:
        try:
            if self._wire:
                self._wire.drain()
        except OSError:  # many devices close a connection that has been idle
            self._hang_up()

    def _await(self, wire: Socket | SerialPort, run: Run) -> bytes:
        function, size = _FUNCTIONS[run.area], (run.size + 7) // 8 if run.area in BIT_AREAS else 2 * run.size
        deadline = time.monotonic() + self._settings.command_timeout + (size + 13) * self._byte_time
        heard = b""
        while time.monotonic() < deadline and not self.closed.is_set():
            heard = heard[-_LONGEST_FRAME:] + wire.receive()
            self._pulse()
            for opening, rest in (bytes([function, size]), size), (bytes([function | 0x80]), 1):
                if reply := self._find(heard, run, opening, rest):
                    return reply
        if not self._is_rtu:  # a firewall may have forgotten the connection
            self._hang_up()
        raise Silence("what came back is garbled, late, or not Modbus" if heard else "no reply within commandTimeout")

    def _find(self, heard: bytes, run: Run, opening: bytes, rest: int) -> bytes | None:
        """Passes over noise, an echo of the request, and replies to other requests."""
        header = 1 if self._is_rtu else 7
        head = self._frame(run, opening + bytes(rest))[: header + len(opening)]
        at = -1
        while (at := heard.find(head, at + 1)) >= 0:
            reply = heard[at + header : at + len(head) + rest]
            if len(reply) == len(opening) + rest and heard.startswith(self._frame(run, reply), at):
                return reply
        return None

    def _frame(self, run: Run, content: bytes) -> bytes:
        return self._framer.encode(content, run.unit, self._transaction)

    def _open(self) -> Socket | SerialPort:
        if self.closed.is_set():
            raise Unreachable("The connector has been closed")
        if self._wire is None and self._settings.transport == "rtu":
            self._wire = SerialPort(self.place, self._settings)
        elif self._wire is None:
            try:
                address = server(self.place)
            except ValueError as mistake:
                raise Fault(f"In communicationAddress, {mistake}") from None
            self._wire = Socket(address, self._settings.command_timeout)
        return self._wire

    def _hang_up(self) -> None:
        wire, self._wire = self._wire, None
        if wire:
            wire.close()
