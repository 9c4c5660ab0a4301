"""A fault as it is shown, and as it travels between processes."""

from collections.abc import Iterable

from headrace.errors import Fault
from headrace_proto.v1.source_pb2 import SEVERITY_FAULT, Finding


def as_finding(fault: Fault) -> Finding:
    return Finding(severity=SEVERITY_FAULT, reason=fault.reason, remedy=fault.remedy)


def has_fault(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == SEVERITY_FAULT for finding in findings)
