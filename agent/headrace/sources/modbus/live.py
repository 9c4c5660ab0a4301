"""Reads every point once, in few requests, and keeps a point's or a unit's failure from the others."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from headrace.base.clock import wall_clock
from headrace.batches.values import Value
from headrace.errors import Unreachable
from headrace.sources.modbus.addresses import BIT_AREAS
from headrace.sources.modbus.client import ModbusClient, ModbusException, Silence
from headrace.sources.modbus.point import Point
from headrace.sources.modbus.settings import ModbusSettings

_CODES = {1: "illegal function", 2: "illegal address", 3: "illegal value", 4: "device failure", 5: "busy", 6: "busy"}
_MAY_BE_ONE_ADDRESS = (2, 3, 4)
_SILENCES_A_SCAN = 2
_LONGEST_REST_IN_TIMEOUTS = 10


class Failure(NamedTuple):
    cause: str
    remedy: str


class Result(NamedTuple):
    point: Point
    instant: int
    value: Value
    failure: Failure | None = None


class Block:
    """The points of one request, in the order of their addresses."""

    def __init__(self, points: Sequence[Point]) -> None:
        first = points[0].run
        self.points = points
        self.run = first._replace(size=max(point.run.end for point in points) - first.start)
        self.is_answered = self.is_refused = False
        self.timeouts = 0
        self.rest = self.rests_until = 0.0
        self.silence = Failure("", "")

    def halves(self) -> list["Block"]:
        """Split at the widest gap, which is the likeliest hole, or else in the middle. Empty if it has one value."""
        runs = [point.run for point in self.points]
        ends = list(accumulate((run.end for run in runs), max))
        cuts = [at for at in range(1, len(runs)) if runs[at] != runs[at - 1]]
        if not cuts:
            return []
        cut = max(cuts, key=lambda at: (runs[at].start - ends[at - 1], -abs(2 * at - len(runs))))
        return [Block(self.points[:cut]), Block(self.points[cut:])]

    def failed(self, failure: Failure) -> list[Result]:
        instant = wall_clock()
        return [Result(point, instant, None, failure) for point in self.points]


def coalesce(points: Sequence[Point], settings: ModbusSettings) -> Iterator[Block]:
    """No value is spread over two requests, since it could change between them."""
    for (_, area), alike in groupby(sorted(points, key=lambda point: point.run), key=lambda point: point.run[:2]):
        limit = settings.max_bits if area in BIT_AREAS else settings.max_registers
        members: list[Point] = []
        end = 0
        for point in alike:
            if members and (point.run.start - end > settings.max_gap or point.run.end - members[0].run.start > limit):
                yield Block(members)
                members, end = [], 0
            members.append(point)
            end = max(end, point.run.end)
        yield Block(members)


class Scanner:
    def __init__(self, client: ModbusClient, points: Sequence[Point], settings: ModbusSettings) -> None:
        self._client, self._settings = client, settings
        self._units: dict[int, list[Block]] = {}
        for block in coalesce(points, settings):
            self._units.setdefault(block.run.unit, []).append(block)

    @property
    def requests(self) -> int:
        return sum(map(len, self._units.values()))

    def scan(self) -> Iterator[Result]:
        """Ends in Unreachable if no unit answers."""
        for unit in self._units:
            yield from self._scan_unit(unit)
        blocks = [block for own in self._units.values() for block in own]
        if not any(block.is_answered for block in blocks):
            line = ", baudRate, parity" if self._settings.transport == "rtu" else ", transport"
            raise Unreachable(
                f"At {self._client.place}, {blocks[0].silence.cause}", f"Check unitId{line} and the link to the device."
            )

    def _scan_unit(self, unit: int) -> Iterator[Result]:
        waiting = deque(sorted(self._units[unit], key=lambda block: block.timeouts))
        kept: list[Block] = []
        silent: list[Block] = []
        has_recovered = False
        while waiting:
            block = waiting.popleft()
            if time.monotonic() < block.rests_until:
                yield from block.failed(block.silence)
            elif len(silent) >= _SILENCES_A_SCAN:
                yield from self._rest(block, silent[-1].silence)
            else:
                try:
                    data = self._read(block, twice=block.is_answered and not silent)
                except Silence as silence:
                    silent.append(block)
                    block.timeouts += 1
                    cause = f"unit {unit} does not answer: {silence}"
                    yield from self._rest(block, Failure(cause, "Check the device and its unitId."))
                except ModbusException as refusal:
                    if refusal.code in _MAY_BE_ONE_ADDRESS and (halves := block.halves()):
                        waiting.extendleft(reversed(halves))
                        continue
                    block.is_answered = block.is_refused = True
                    cause = f"the device answers with exception {refusal.code} ({_CODES.get(refusal.code, 'unknown')})"
                    yield from block.failed(Failure(cause, "Check address, area and addressing against its manual."))
                else:
                    has_recovered |= block.is_refused
                    silent.clear()
                    block.is_answered, block.timeouts, block.rest = True, 0, 0
                    yield from _values(block, data)
            kept.append(block)
        if has_recovered:  # a device that was starting up may have had its requests split for nothing
            kept = list(coalesce([point for block in kept for point in block.points], self._settings))
            for block in kept:
                block.is_answered = True
        self._units[unit] = kept

    def _read(self, block: Block, twice: bool) -> bytes:
        try:
            return self._client.read(block.run)
        except Silence:
            if not twice:
                raise
        return self._client.read(block.run)

    def _rest(self, block: Block, silence: Failure) -> list[Result]:
        """Each wait for a dead unit holds up the live ones, so it is asked less and less often."""
        timeout = self._settings.command_timeout
        block.is_answered, block.silence, block.rests_until = False, silence, time.monotonic() + block.rest
        block.rest = min(2 * block.rest + timeout, _LONGEST_REST_IN_TIMEOUTS * timeout)
        return block.failed(silence)


def _values(block: Block, data: bytes) -> Iterator[Result]:
    instant = wall_clock()
    for point in block.points:
        try:
            yield Result(point, instant, point.value(data, block.run.start))
        except ValueError as error:
            yield Result(point, instant, None, Failure(str(error), "Check type, encoding, wordOrder and byteOrder."))
