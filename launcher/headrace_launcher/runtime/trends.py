"""What only time can tell: rates, the spool's growth, and each source's rhythm. It keeps a few kilobytes a source."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from headrace_proto.v1.source_pb2 import SourceServiceStatusResponse
from headrace_proto.v1.spool_pb2 import SpoolServiceStatusResponse

PERIOD = 2.0
RATE_OBSERVATIONS = 15
KEPT_OBSERVATIONS = 150
LEAST_SILENCE = 60.0
SILENCE_FACTOR = 4
LEAST_GAPS = 5
LEAST_BACKLOG = 10.0
"""A backlog younger than this is only data on its way."""


class Rate:
    """Of a counter that starts again with its process."""

    def __init__(self, zero_at: float) -> None:
        self._count = 0
        self._total = 0
        self._totals = deque[tuple[float, int]]([(zero_at, 0)], RATE_OBSERVATIONS + 1)
        self.per_second = 0.0

    def note(self, now: float, count: int | None) -> None:
        if count is not None:
            self._total += count - self._count if count >= self._count else count
            self._count = count
        self._totals.append((now, self._total))
        then, total = self._totals[0]
        self.per_second = (self._total - total) / (now - then)


class Silence(NamedTuple):
    seconds: float
    usual_gap: float


@dataclass
class Rhythm:
    """How often a source's newest row moves on."""

    silence: Silence | None = None
    _newest: int = 0
    _moved_at: float = 0.0
    _gaps: deque[float] = field(default_factory=lambda: deque(maxlen=100))

    def note(self, now: float, newest: int) -> None:
        if newest > self._newest:
            if self._newest:  # a load of history moves on faster than the source ever does, but in longer steps
                self._gaps.append(max(now - self._moved_at, (newest - self._newest) / 1e6))
            self._newest, self._moved_at = newest, now
        if len(self._gaps) >= LEAST_GAPS:
            quiet, usual = now - self._moved_at, sorted(self._gaps)[-2]  # the longest may have been an outage
            self.silence = Silence(quiet, usual) if quiet > max(LEAST_SILENCE, SILENCE_FACTOR * usual) else None


class Observation(NamedTuple):
    at: float
    values_per_second: float
    held_bytes: int | None


class Trends:
    """One thread writes. Others may read, since each collection is replaced whole."""

    def __init__(self) -> None:
        self.sources: dict[str, Rate] = {}
        self.targets: dict[str, Rate] = {}
        self.rhythms: dict[str, Rhythm] = {}
        self.observations: list[Observation] = []

    def is_due(self, now: float) -> bool:
        return not self.observations or now >= self.observations[-1].at + PERIOD

    def note(
        self,
        now: float,
        sources: Mapping[str, SourceServiceStatusResponse | None],
        spool: SpoolServiceStatusResponse | None,
    ) -> None:
        before = self.observations[-1].at if self.observations else now - PERIOD
        self.sources = {alias: self.sources.get(alias) or Rate(before) for alias in sources}
        self.rhythms = {alias: self.rhythms.get(alias) or Rhythm() for alias in sources}
        for alias, status in sources.items():
            tables = status.tables if status else []
            self.sources[alias].note(now, sum(table.values_sent for table in tables) if tables else None)
            self.rhythms[alias].note(now, max((table.newest for table in tables), default=0))
        delivered = {t.name: t.delivered_values for t in spool.targets} if spool else dict.fromkeys(self.targets)
        self.targets = {name: self.targets.get(name) or Rate(before) for name in delivered}
        for name, count in delivered.items():
            self.targets[name].note(now, count)
        observation = Observation(
            now, sum(rate.per_second for rate in self.sources.values()), spool and spool.held_bytes
        )
        self.observations = [*self.observations[1 - KEPT_OBSERVATIONS :], observation]

    def room_lasts(self, max_bytes: int, backlog_age: float) -> float | None:
        """Seconds until the spool is full, as it has grown since the backlog began. None if it is not filling."""
        observations = self.observations
        held = [
            (s.at, s.held_bytes) for s in observations if s.held_bytes and s.at >= observations[-1].at - backlog_age
        ]
        if backlog_age < LEAST_BACKLOG or not held or held[-1][1] <= held[0][1]:
            return None
        (began, first), (now, last) = held[0], held[-1]
        return max(0, max_bytes - last) * (now - began) / (last - first)
