"""What the commands say of values that a target cannot take.

The hosts' answers as text and as JSON.

What is said of sources whose values go to no target, so that it is never taken for a loss.

A delivered value, from its JSON line to a line for people.
"""

import json
import logging
from collections.abc import Iterable
from typing import Any

from google.protobuf.message import Message

from headrace.base.text import counted, instant
from headrace.site_config.load import Configuration
from headrace_launcher.terminal import output
from headrace_proto.v1.source_pb2 import SEVERITY_NOTE, Finding, Severity


def show_set_aside(target: str, count: int, reason: str) -> None:
    if count:
        output.show_finding(
            "warning",
            f"{target}: {counted(count, 'value')} set aside. {reason}",
            f"Mend the cause, then run `headrace spool retry {target}`. `headrace spool export` prints what is kept.",
        )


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


log = logging.getLogger(__name__)


def no_target_notes(configuration: Configuration) -> list[Finding]:
    """One at most."""
    aliases = [alias for alias, source in configuration.sources.items() if not source.targets]
    if not aliases:
        return []
    cause = f"No target is set for {', '.join(aliases)}" if configuration.targets else "No target is configured"
    reason = f"{cause}, so only each path's current value is kept. History stays in the source."
    remedy = "A target that is added later gets what is read from then on. `headrace resend` sends it earlier rows."
    return [Finding(severity=SEVERITY_NOTE, reason=reason, remedy=remedy)]


def log_no_target(configuration: Configuration, former: Configuration | None = None) -> None:
    """An edit that takes targets away may be a slip, so that is a warning."""
    for note in no_target_notes(configuration):
        if former is None or note not in no_target_notes(former):
            log.log(logging.WARNING if former else logging.INFO, "%s %s", note.reason, note.remedy)


Record = dict[str, Any]


class _Number(str):
    """A fraction as it was written, so that no digit is lost."""


def parse(line: bytes) -> Record | None:
    """None for a line that Headrace did not write."""
    try:
        record = json.loads(line.decode(), parse_float=_Number)
    except (ValueError, RecursionError):
        return None
    ours = isinstance(record, dict) and isinstance(record.get("path"), str) and isinstance(record.get("tsSource"), int)
    return record if ours else None


def describe(record: Record) -> str:
    head = f"{instant(record['tsSource'])}  {record['path']}"
    if record.get("kind") == "retract":
        return output.one_line(f"{head}  retracted up to {instant(record['tsEnd'])}")
    reading = f"{_value(record.get('value'))} {record.get('unit', '')}".rstrip()
    remarks = [
        record.get("description") if record.get("kind") == "event" else None,
        record.get("triggerType") if record.get("triggerType") != "live" else None,
        f"seq {record['seq']}" if record.get("seq") else None,
        f"quality {record['quality']}" if record.get("quality", 192) != 192 else None,
        f"{record['timeQuality']} time" if "timeQuality" in record else None,
    ]
    said = ", ".join(str(remark) for remark in remarks if remark)
    return output.one_line(f"{head} = {reading}" + (f"  ({said})" if said else ""))


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_value(member)}" for name, member in value.items()) + "}"
    if isinstance(value, str):
        return value if isinstance(value, _Number) else f'"{value}"'
    return json.dumps(value)
