"""Progress bars for commands that come to an end.

What the commands say of a target's backlog.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from headrace.base.text import counted
from headrace_launcher.runtime.calls import PATIENCE, is_behind
from headrace_launcher.runtime.supervisor import Supervisor
from headrace_launcher.terminal import output
from headrace_launcher.terminal.text import show_set_aside
from headrace_proto.v1.source_pb2 import TableStatus
from headrace_proto.v1.spool_pb2 import SpoolServiceStatusResponse


@contextmanager
def progress_bars(supervisor: Supervisor) -> Iterator[Callable[[], None]]:
    """Gives a function that brings them up to date. They are drawn only on a terminal."""
    if not (sys.stdout.isatty() and sys.stderr.isatty()):
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[count]}")
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    with Progress(*columns, TimeElapsedColumn(), console=console, transient=True, refresh_per_second=5) as bars:
        reading = {alias: bars.add_task(output.one_line(alias), total=None, count="") for alias in supervisor.hosts}
        passes: dict[str, dict[str, tuple[int, int]]] = {alias: {} for alias in reading}
        delivering = bars.add_task("delivered", total=None, count="")

        def redraw() -> None:
            for alias, task in reading.items():
                status = supervisor.hosts[alias].status
                rows, expected = _totals(passes[alias], status.tables if status else [])
                if status and status.finished:
                    bars.update(task, completed=1, total=1, count="read")
                elif expected:
                    count = f"{rows:,} of about {counted(max(rows, expected), 'row')}"
                    bars.update(task, completed=rows, total=max(rows + 1, expected), count=count)
                elif rows:
                    bars.update(task, count=counted(rows, "row"))
            if spool := supervisor.spool.status:
                done = sum(target.delivered_values for target in spool.targets)
                total = done + sum(target.pending_values for target in spool.targets if target.configured)
                bars.update(delivering, completed=done, total=total + 1, count=f"{done:,} of {counted(total, 'value')}")

        yield redraw


def _totals(passes: dict[str, tuple[int, int]], tables: Iterable[TableStatus]) -> tuple[int, int]:
    """Rows read and expected. A table's figures return to 0 when its pass ends, so `passes` remembers them."""
    for table in tables:
        if table.pass_rows or table.pass_rows_expected:
            passes[table.name] = table.pass_rows, table.pass_rows_expected
        elif table.name in passes:
            passes[table.name] = max(passes[table.name]), max(passes[table.name])
    return sum(rows for rows, _ in passes.values()), sum(expected for _, expected in passes.values())


LEFT_BEHIND = "It is no longer in the configuration, and its values take room in the spool."
BRING_BACK = "Add a target of this name again to deliver them, or discard them with `headrace spool release`."


def show_delivery(spool: SpoolServiceStatusResponse) -> bool:
    """Sums up a wait for delivery. True if every configured target has all that was sent."""
    for warning in spool.warnings:
        output.show_finding("warning", warning.reason, warning.remedy, indent=0)
    for target in spool.targets:
        kept = f", {target.pending_values:,} kept in the spool" if target.pending_values else ""
        output.show(f"Target {target.name}: {counted(target.delivered_values, 'value')} delivered{kept}", bold=True)
        if not target.configured:
            output.show_finding("warning", LEFT_BEHIND, BRING_BACK)
        elif is_behind(target):
            reason = target.reason or f"It has taken nothing for {PATIENCE:.0f} s."
            output.show_finding("fault", reason, f"{target.remedy} The next run delivers what is kept.".strip())
        show_set_aside(target.name, target.set_aside_values, target.set_aside_reason)
    return not any(map(is_behind, spool.targets))


def show_backlog(spool: SpoolServiceStatusResponse) -> None:
    """For a running agent, which is still at work on it."""
    for target in spool.targets:
        if target.pending_values:
            backlog = f"Target {target.name} still lacks {counted(target.pending_values, 'value')}, kept in the spool."
            trouble = target.reason if target.configured else LEFT_BEHIND
            output.show_finding("warning" if trouble else "note", f"{backlog} {trouble}".strip(), target.remedy, 0)
