"""A delivered value, from its JSON line to a line for people."""

import json
from typing import Any

from headrace.base.text import instant
from headrace_launcher.terminal import output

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
