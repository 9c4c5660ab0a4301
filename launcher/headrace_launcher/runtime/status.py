"""A running agent's state as one JSON document, from which `status`, the status API and the metrics are all made."""

import time
from typing import Any

from headrace.errors import Fault
from headrace.site_config.load import Configuration
from headrace_launcher.runtime.child_process import Child
from headrace_launcher.runtime.supervisor import Supervisor
from headrace_launcher.terminal.findings import plain
from headrace_launcher.terminal.no_target import no_target_notes
from headrace_proto.v1 import source_pb2
from headrace_proto.v1.source_pb2 import SourceServiceStatusResponse
from headrace_proto.v1.spool_pb2 import TargetStatus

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
    targets = list(map(_target, status.targets)) if status else []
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


def _target(status: TargetStatus) -> Report:
    state = "Removed" if not status.configured else "Failing" if status.reason else "Working"
    return plain(status) | {"state": state, "lagSeconds": _age(status.oldest_pending) or 0}


def _has_fault(source: Report) -> bool:
    findings = (finding for table in source["tables"] for finding in table["findings"])
    return source["state"].endswith("Fault") or any(finding["severity"] == "fault" for finding in findings)


def _age(micros: int) -> float | None:
    return max(0.0, round(time.time() - micros / 1e6, 3)) if micros else None
