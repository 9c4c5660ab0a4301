"""pymodbus's server, on a thread, with registers that a test can set."""

import asyncio
import os
import select
import threading
import tty
from contextlib import contextmanager

from pymodbus import FramerType
from pymodbus.server import ModbusSerialServer, ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from tests.support.servers import LOOPBACK, free_port


def words(text):
    return [int(word, 16) for word in text.split()]


def _registers(blocks):
    return [SimData(start, values=words(text), datatype=DataType.REGISTERS) for start, text in blocks.items()]


def _bits(text):
    return [SimData(0, values=[digit == "1" for digit in text.ljust(16, "0")], datatype=DataType.BITS)]


class Device:
    """Units 1 and 2 each have `holding`: hexadecimal registers by their first address. Any other address is refused."""

    def __init__(self, holding, inputs="0000", coils="0", discrete="0", transport="tcp", serial_port=None):
        self.requests = []
        """The unit, function, address and count of each."""
        self.changes = {}
        """Holding registers by address."""
        self.refusal = None
        self.filter_reply = lambda frame: frame
        self.port, self._serial_port = free_port(), serial_port
        self.address = f"{LOOPBACK}:{self.port}"
        self._framer = FramerType.SOCKET if transport == "tcp" else FramerType.RTU
        areas = _bits(coils), _bits(discrete), _registers(holding), _registers({0: inputs})
        self._units = [SimDevice(unit, simdata=areas, action=self._on_access) for unit in (1, 2)]

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result(60)
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._server.shutdown(), self._loop).result(60)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        options = {"framer": self._framer, "trace_pdu": self._on_pdu, "trace_packet": self._on_packet}
        if self._serial_port:
            self._server = ModbusSerialServer(self._units, port=self._serial_port, **options)
        else:
            self._server = ModbusTcpServer(self._units, address=(LOOPBACK, self.port), **options)
        await self._server.serve_forever(background=True)

    async def _on_access(self, function, first, _address, _count, registers, _written):
        for address, value in list(self.changes.items()) if function == 3 else ():
            registers[address - first] = value
        return self.refusal

    def _on_pdu(self, sending, pdu):
        if not sending:
            self.requests.append((pdu.dev_id, pdu.function_code, pdu.address, pdu.count))
        return pdu

    def _on_packet(self, sending, frame):
        return self.filter_reply(frame) if sending else frame


@contextmanager
def null_modem():
    """The names of two pseudo-terminals that are wired to each other."""
    (left, left_end), (right, right_end) = os.openpty(), os.openpty()
    tty.setraw(left_end)
    tty.setraw(right_end)
    done = threading.Event()

    def carry():
        while not done.is_set():
            for side in select.select([left, right], [], [], 0.05)[0]:
                os.write(left + right - side, os.read(side, 4096))

    thread = threading.Thread(target=carry, daemon=True)
    thread.start()
    try:
        yield os.ttyname(left_end), os.ttyname(right_end)
    finally:
        done.set()
        thread.join()
        for descriptor in left, left_end, right, right_end:
            os.close(descriptor)
