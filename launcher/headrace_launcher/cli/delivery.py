"""The summary of a wait for delivery, which ends `run --once` and `resend`."""

from headrace.base.text import counted
from headrace_launcher.runtime.delivery import PATIENCE, is_behind
from headrace_launcher.terminal import output
from headrace_launcher.terminal.backlog import LEFT_BEHIND, show_set_aside
from headrace_proto.v1.spool_pb2 import SpoolServiceStatusResponse


def show_delivery(spool: SpoolServiceStatusResponse) -> bool:
    """Sums up a wait for delivery. True if every configured target has all that was sent."""
    for warning in spool.warnings:
        output.show_finding("warning", warning.reason, warning.remedy, indent=0)
    for target in spool.targets:
        kept = f", {target.pending_values:,} kept in the spool" if target.pending_values else ""
        output.show(f"Target {target.name}: {counted(target.delivered_values, 'value')} delivered{kept}", bold=True)
        if not target.configured:
            output.show_finding("warning", LEFT_BEHIND, target.remedy)
        elif is_behind(target):
            reason = target.reason or f"It has taken nothing for {PATIENCE:.0f} s."
            output.show_finding("fault", reason, f"{target.remedy} The next run delivers what is kept.".strip())
        show_set_aside(target.name, target.set_aside_values, target.set_aside_reason)
    return not any(map(is_behind, spool.targets))
