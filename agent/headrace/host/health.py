"""A source's state, as its log and its heartbeat tell it."""

import logging
import math
import re
import time

from headrace.batches.values import Value
from headrace.errors import Busy, Fault, Unreachable
from headrace_proto.v1 import source_pb2
from headrace_proto.v1.source_pb2 import SEVERITY_FAULT, SEVERITY_NOTE, SourceServiceStatusResponse

_TABLES_NAMED, _NAME_LENGTH = 5, 128
_FAULTS = {
    source_pb2.STATE_CONNECTING: "connection",
    source_pb2.STATE_CONNECTION_FAULT: "connection",
    source_pb2.STATE_CONFIG_FAULT: "configuration",
    source_pb2.STATE_RUNNING: "spool",  # all that a running source waits for
}


def state_name(state: source_pb2.State.ValueType) -> str:
    return source_pb2.State.Name(state).removeprefix("STATE_").replace("_", " ").title()


def condition(status: SourceServiceStatusResponse) -> dict[str, Value]:
    """Members of the heartbeat's metaData: only fixed words, numbers and the names of tables.

    A driver's message may quote a statement, a user name or a host, so no reason or remedy is ever read into it.
    """
    told: dict[str, Value] = {"state": state_name(status.state)}
    faulty = [table.name for table in status.tables if any(f.severity == SEVERITY_FAULT for f in table.findings)]
    if status.stuck:
        told["fault"] = "timeout"
    elif status.reason:
        told["fault"] = _FAULTS[status.state]
    elif faulty:
        told["fault"] = "tables"
    if faulty:
        told["faultyTableCount"] = len(faulty)
        told["faultyTables"] = ", ".join(name[:_NAME_LENGTH] for name in sorted(faulty)[:_TABLES_NAMED])
    return told


log = logging.getLogger(__name__)

CONNECTING_FOR = 60.0
_STEADY_AFTER = 5.0
_RECOUNT_AFTER = 600.0
_COUNT = re.compile(r"(?<!\S)\d[\d,]*?(, last at .*| (?=[a-z]))|(?<= to )\d{4}-\d\d-\d\dT\S+")
"""What changes as a count rises: the number in "3 rows", all from it on in "3, last at <time>", or a range's end."""


class Health:
    def __init__(self) -> None:
        self.fault: Fault | None = None
        self.connected = False
        self.gave_up = False
        self._down_since = self._up_since = time.monotonic()
        self._logged: dict[tuple[str, int, str], tuple[str | None, float]] = {}

    @property
    def down_for(self) -> float:
        return time.monotonic() - self._down_since

    def went_up(self) -> None:
        self.connected, self.fault, self._up_since = True, None, time.monotonic()

    def went_down(self, fault: Fault) -> None:
        # A connection that is lost again at once, as on one fatal query, is the same outage.
        if self.connected and time.monotonic() - self._up_since > _STEADY_AFTER:
            self._down_since = time.monotonic()
        self.connected, self.fault = False, fault

    def state(self) -> source_pb2.State.ValueType:
        if self.connected:
            return source_pb2.STATE_RUNNING
        if self.fault and not isinstance(self.fault, Unreachable | Busy):
            return source_pb2.STATE_CONFIG_FAULT
        patient = self.down_for < CONNECTING_FOR and not self.gave_up
        return source_pb2.STATE_CONNECTING if patient else source_pb2.STATE_CONNECTION_FAULT

    def log_changes(self, status: SourceServiceStatusResponse) -> None:
        """Each state and finding is logged when it appears, not while it lasts. A rising count is, now and then."""
        state = state_name(status.state)
        level = logging.WARNING if status.reason else logging.INFO
        current = {(state, level, str(Fault(status.reason, status.remedy)) if status.reason else "")}
        current |= {("Recovery", logging.WARNING, str(Fault(found.reason, found.remedy))) for found in status.findings}
        for table in status.tables:
            for finding in table.findings:
                if finding.severity != SEVERITY_NOTE:
                    level = logging.ERROR if finding.severity == SEVERITY_FAULT else logging.WARNING
                    current.add((table.name, level, str(Fault(finding.reason, finding.remedy))))
        logged: dict[tuple[str, int, str], tuple[str | None, float]] = {}
        now = time.monotonic()
        for subject, level, text in sorted(current):
            gist = subject, level, _COUNT.sub("", text)
            former, when = self._logged.get(gist, (None, -math.inf))
            if gist not in logged and text != former and now - when >= _RECOUNT_AFTER:
                log.log(level, "%s", f"{subject}: {text}" if text else subject)
                former, when = text, now
            logged.setdefault(gist, (former, when))
        self._logged = logged
