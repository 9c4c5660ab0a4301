"""One point: its value in a reply, and whether that is worth sending."""

import math
import struct
from decimal import Context, Decimal

from headrace.batches.values import Value, shortest_single
from headrace.sources.modbus.addresses import BIT_AREAS
from headrace.sources.modbus.settings import ModbusSettings, PointSettings

_EXACT = Context(prec=1000)  # more digits than any double, scale and offset can have together


class Point:
    def __init__(self, own: PointSettings, source: ModbusSettings) -> None:
        self.name = own.name.strip()
        self.run = source.run_of(own)
        self._own = own
        self._type = own.type_in(self.run.area)
        self._swaps_bytes = (own.byte_order or source.byte_order) == "little"
        self._swaps_words = (own.word_order or source.word_order) == "little" and self._type != "string"
        trigger, _, amount = (own.trigger_type or source.trigger_type).partition("-")
        self._cycle = float(amount) if trigger == "cyclic" else 0
        self._share = Decimal(amount) / 100 if trigger == "percentage" else 0
        self._slack = min(source.poll_period, self._cycle) / 2  # or a poll that is a little early would miss its turn
        self._sent: Value = None
        self._due: float | None = None

    def value(self, data: bytes, start: int) -> Value:
        """From a reply that begins at the address `start`. Raises ValueError if it holds none."""
        at = self.run.start - start
        if self.run.area in BIT_AREAS:
            return bool(data[at // 8] >> at % 8 & 1)
        words = [data[2 * index : 2 * index + 2] for index in range(at, at + self.run.size)]
        if self._swaps_words:
            words.reverse()
        raw = b"".join(word[::-1] if self._swaps_bytes else word for word in words)
        if self._type == "string":
            try:
                return raw.partition(b"\0")[0].decode(self._own.encoding)
            except UnicodeDecodeError:
                raise ValueError("the text is not UTF-8") from None
        if self._type == "bool":
            return bool(int.from_bytes(raw) & (0xFFFF if self._own.bit is None else 1 << self._own.bit))
        number = self._number(raw)
        if self._own.scale is None and self._own.offset is None:
            return number
        return _EXACT.fma(Decimal(str(number)), self._own.scale or 1, self._own.offset or 0)

    def takes(self, value: Value, now: float) -> bool:
        """Whether to send this value, which then counts as sent. None is a failure, and `now` is in seconds."""
        if self._due is None or (value is None) != (self._sent is None):
            self._due = now + self._cycle
        elif self._cycle and value is not None and now >= self._due - self._slack:
            self._due = max(self._due + self._cycle, now + self._slack)
        elif self._cycle or not self._has_moved(value):
            return False
        self._sent = value
        return True

    def _number(self, raw: bytes) -> int | float:
        if not self._type.startswith("float"):
            return int.from_bytes(raw, signed=self._type.startswith("int"))
        number: float = struct.unpack(">f" if self._type == "float32" else ">d", raw)[0]
        if not math.isfinite(number):
            raise ValueError("the value is NaN or infinite")
        return shortest_single(number) if self._type == "float32" else number

    def _has_moved(self, value: Value) -> bool:
        if value == self._sent or self._type in ("bool", "string"):
            return value != self._sent
        new, old = Decimal(str(value)), Decimal(str(self._sent))
        return abs(new - old) >= max(self._own.deadband or 0, abs(old) * self._share)
