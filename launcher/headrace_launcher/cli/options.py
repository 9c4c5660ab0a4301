"""The options that most commands take, and how each of them fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from headrace.errors import ConfigError, Fault
from headrace_launcher.terminal import output

Config = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="FILE", help="agent.json or its folder. Default: HEADRACE_CONFIG, else the current folder."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@contextmanager
def explained(as_json: bool = False) -> Iterator[None]:
    """Turns an expected failure into its cause, its remedy and the exit status."""
    try:
        yield
    except Fault as fault:
        if as_json:
            output.show_json({"ok": False, "reason": fault.reason, "remedy": fault.remedy})
        else:
            output.show_error(fault)
        raise typer.Exit(2 if isinstance(fault, ConfigError) else 1) from None
