"""A running agent's state as one JSON document, from which `status`, the status API and the metrics are all made.

What only time can tell: rates, the spool's growth, and each source's rhythm. It keeps a few kilobytes a source.
"""

import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from headrace.errors import Fault
from headrace.site_config.load import Configuration
from headrace_launcher.runtime.child_process import Child
from headrace_launcher.runtime.supervisor import Supervisor
from headrace_launcher.terminal.text import no_target_notes, plain
from headrace_proto.v1 import source_pb2
from headrace_proto.v1.source_pb2 import SourceServiceStatusResponse
from headrace_proto.v1.spool_pb2 import SpoolServiceStatusResponse

Report = dict[str, Any]

STATE_NAMES = {
    source_pb2.STATE_RUNNING: "Running",
    source_pb2.STATE_CONNECTING: "Connecting",
    source_pb2.STATE_CONNECTION_FAULT: "Connection Fault",
    source_pb2.STATE_CONFIG_FAULT: "Config Fault",
    source_pb2.STATE_STOPPED: "Stopped",
}
_RESTARTING = "It will be started again. The agent's log has more."


def make_report(configuration: Configuration, supervisor: Supervisor, refusal: Fault | None) -> Report:
    sources = [_source(alias, _status_of(host), host.failures) for alias, host in supervisor.hosts.items()]
    disabled = SourceServiceStatusResponse(state=source_pb2.STATE_STOPPED, reason="It is disabled.")
    sources += [_source(alias, disabled, 0) for alias in configuration.disabled]
    status = supervisor.spool.status
    spool = {
        "running": status is not None,
        "reason": supervisor.spool.trouble,
        "restarts": supervisor.spool.failures,
        "heldBytes": status.held_bytes if status else None,
        "maxBytes": int(configuration.agent.spool.max_size),
        "warnings": [plain(warning) for warning in status.warnings] if status else [],
    }
    targets = (
        [plain(target) | {"lagSeconds": _age(target.oldest_pending) or 0} for target in status.targets]
        if status
        else []
    )
    return {
        "ok": not refusal
        and status is not None
        and not any(map(_has_fault, sources))
        and not any(t["reason"] for t in targets),
        "siteName": configuration.agent.site_name,
        "uptimeSeconds": round(time.monotonic() - supervisor.started_at),
        "configuration": {
            "file": str(configuration.file),
            "reloads": supervisor.reloads,
            "reason": refusal.reason if refusal else "",
            "remedy": refusal.remedy if refusal else "",
        },
        "sources": sources,
        "spool": spool,
        "targets": targets,
        "notes": [plain(note) for note in no_target_notes(configuration)],
    }


def _status_of(host: Child[SourceServiceStatusResponse]) -> SourceServiceStatusResponse:
    if status := host.status:
        return status
    if host.trouble:
        return SourceServiceStatusResponse(
            state=source_pb2.STATE_CONNECTION_FAULT, reason=host.trouble, remedy=_RESTARTING
        )
    return SourceServiceStatusResponse(
        state=source_pb2.STATE_STOPPED if host.dismissed else source_pb2.STATE_CONNECTING
    )


def _source(alias: str, status: SourceServiceStatusResponse, restarts: int) -> Report:
    return {
        "name": alias,
        "state": STATE_NAMES.get(status.state, "Connecting"),
        "reason": status.reason,
        "remedy": status.remedy,
        "restarts": restarts,
        "findings": [plain(finding) for finding in status.findings],
        "tables": [plain(table) | {"lagSeconds": _age(table.newest)} for table in status.tables],
    }


def _has_fault(source: Report) -> bool:
    findings = (finding for table in source["tables"] for finding in table["findings"])
    return source["state"].endswith("Fault") or any(finding["severity"] == "fault" for finding in findings)


def _age(micros: int) -> float | None:
    return max(0.0, round(time.time() - micros / 1e6, 3)) if micros else None


PERIOD = 2.0
RATE_SAMPLES = 15
HISTORY_SAMPLES = 150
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
        self._totals = deque[tuple[float, int]]([(zero_at, 0)], RATE_SAMPLES + 1)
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


class Sample(NamedTuple):
    at: float
    values_per_second: float
    held_bytes: int | None


class Trends:
    """One thread writes. Others may read, since each collection is replaced whole."""

    def __init__(self) -> None:
        self.sources: dict[str, Rate] = {}
        self.targets: dict[str, Rate] = {}
        self.rhythms: dict[str, Rhythm] = {}
        self.samples: list[Sample] = []

    def is_due(self, now: float) -> bool:
        return not self.samples or now >= self.samples[-1].at + PERIOD

    def note(
        self,
        now: float,
        sources: Mapping[str, SourceServiceStatusResponse | None],
        spool: SpoolServiceStatusResponse | None,
    ) -> None:
        before = self.samples[-1].at if self.samples else now - PERIOD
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
        sample = Sample(now, sum(rate.per_second for rate in self.sources.values()), spool and spool.held_bytes)
        self.samples = [*self.samples[1 - HISTORY_SAMPLES :], sample]

    def room_lasts(self, max_bytes: int, backlog_age: float) -> float | None:
        """Seconds until the spool is full, as it has grown since the backlog began. None if it is not filling."""
        samples = self.samples
        held = [(s.at, s.held_bytes) for s in samples if s.held_bytes and s.at >= samples[-1].at - backlog_age]
        if backlog_age < LEAST_BACKLOG or not held or held[-1][1] <= held[0][1]:
            return None
        (began, first), (now, last) = held[0], held[-1]
        return max(0, max_bytes - last) * (now - began) / (last - first)
