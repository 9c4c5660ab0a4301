"""The hosts' answers as text and as JSON."""

from collections.abc import Iterable
from typing import Any

from google.protobuf.message import Message

from headrace_launcher.terminal import output
from headrace_proto.v1.source_pb2 import Finding, Severity


def show_findings(findings: Iterable[Finding], indent: int = 2, about: str = "") -> None:
    for finding in findings:
        reason = f"{about}: {finding.reason}" if about else finding.reason
        output.show_finding(_severity(finding), reason, finding.remedy, indent)


def plain(message: Message) -> dict[str, Any]:
    """Every field by its camelCase name. Unlike protobuf's own JSON, this leaves 64-bit counts as numbers."""
    if isinstance(message, Finding):
        return {"severity": _severity(message), "reason": message.reason, "remedy": message.remedy}
    document = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.is_repeated:
            value = [plain(member) if isinstance(member, Message) else member for member in value]
        elif isinstance(value, Message):
            value = plain(value) if message.HasField(field.name) else None
        document[field.camelcase_name] = value
    return document


def _severity(finding: Finding) -> str:
    return Severity.Name(finding.severity).removeprefix("SEVERITY_").lower()
