"""What is said of sources whose values go to no target, so that it is never taken for a loss."""

import logging

from headrace.site_config.load import Configuration
from headrace_proto.v1.source_pb2 import SEVERITY_NOTE, Finding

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
