"""Expected failures. Each has a cause and a remedy, and is shown without a traceback.

A fault as it travels between processes.
"""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

from headrace_proto.v1.source_pb2 import SEVERITY_FAULT, Finding


class Fault(Exception):
    """Something that a user can mend. Raised for a table, it stops that table alone."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason, remedy)
        self.reason = reason
        self.remedy = remedy

    def __str__(self) -> str:
        stop = "" if self.reason.endswith((".", "?")) else "."
        return f"{self.reason}{stop} {self.remedy}".strip()


class Unreachable(Fault):
    """A source or target does not answer, and may do so later."""


class Busy(Fault):
    """Another program holds a lock. The same call is likely to work in a moment."""

    retry_after = 0.0
    """Seconds before which the source does not want to be asked again."""


class ConfigError(Fault):
    """The configuration is wrong in a way that shows without connecting."""


def unreadable(file: Path, error: OSError) -> ConfigError:
    return ConfigError(f"{file} cannot be read: {error.strerror}", "Check the path and its permissions.")


def did_you_mean(typed: str, choices: Iterable[str]) -> str:
    """A question that offers the closest choice, or "" when none is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    closest = get_close_matches(typed.casefold(), by_folded, n=1)
    return f'Did you mean "{by_folded[closest[0]]}"?' if closest else ""


def how_to_install(extra: str) -> str:
    if not extra:
        return "Install what it needs."
    return f"Install Headrace with its {extra} extra: in its folder, pip install '.[{extra}]'"


def as_finding(fault: Fault) -> Finding:
    return Finding(severity=SEVERITY_FAULT, reason=fault.reason, remedy=fault.remedy)


def has_fault(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == SEVERITY_FAULT for finding in findings)
