"""Progress bars for commands that come to an end."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from headrace.base.text import counted
from headrace_launcher.runtime.supervisor import Supervisor
from headrace_launcher.terminal import output
from headrace_proto.v1.source_pb2 import TableStatus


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
        scans: dict[str, dict[str, tuple[int, int]]] = {alias: {} for alias in reading}
        delivering = bars.add_task("delivered", total=None, count="")

        def redraw() -> None:
            for alias, task in reading.items():
                status = supervisor.hosts[alias].status
                rows, expected = _totals(scans[alias], status.tables if status else [])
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


def _totals(scans: dict[str, tuple[int, int]], tables: Iterable[TableStatus]) -> tuple[int, int]:
    """Rows read and expected. A table's figures return to 0 when its full scan ends, so `scans` remembers them."""
    for table in tables:
        if table.pass_rows or table.pass_rows_expected:
            scans[table.name] = table.pass_rows, table.pass_rows_expected
        elif table.name in scans:
            scans[table.name] = max(scans[table.name]), max(scans[table.name])
    return sum(rows for rows, _ in scans.values()), sum(expected for _, expected in scans.values())
