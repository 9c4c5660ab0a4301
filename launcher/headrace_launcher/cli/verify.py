"""`headrace verify`: compares the sources with what was sent, and changes nothing."""

import logging
from contextlib import nullcontext
from pathlib import Path

from headrace.base.text import counted, instant
from headrace.errors import ConfigError, Fault
from headrace.findings import as_finding, has_fault
from headrace.site_config.load import Configuration, Source
from headrace_launcher.cli.time_range import read_range
from headrace_launcher.runtime.calls import Lookout, ask_hosts, own_hosts, running_hosts, running_spool
from headrace_launcher.runtime.config import choose_source, configure
from headrace_launcher.runtime.data_folder import DataFolder
from headrace_launcher.runtime.signals import stop_requests
from headrace_launcher.runtime.supervisor import Supervisor
from headrace_launcher.terminal import output
from headrace_launcher.terminal.backlog import show_backlog
from headrace_launcher.terminal.findings import plain, show_findings
from headrace_proto.v1.source_pb2 import VerifyRequest, VerifyResponse
from headrace_proto.v1.spool_pb2 import SpoolServiceStatusResponse

_HEADINGS = ["Table", "In source", "Sent", "Missing", "Changed", "Waiting", "Flagged", "Set aside"]


def verify_sources(config: Path | None, typed: str | None, start: str | None, end: str | None, as_json: bool) -> bool:
    output.start_log(logging.ERROR)
    request = _request(start, end)
    configuration = configure(config)
    sources = list(configuration.sources.values()) if typed is None else [choose_source(configuration, typed)]
    if start is None:
        output.hint("Reading every table in full. Ctrl-C stops.")
    elif not as_json:
        output.show(f"Verifying from {instant(request.start)} to {instant(request.end)}.")
    answers, spool = _verify(configuration, sources, request)
    tables = [table for answer in answers.values() for table in answer.tables]
    faulty = any(has_fault(part.findings) for part in answers.values()) or any(has_fault(t.findings) for t in tables)
    missing, changed = sum(table.missing for table in tables), sum(table.changed for table in tables)
    ok = not (faulty or missing or changed)
    if as_json:
        listed = [{"name": alias} | plain(answer) for alias, answer in answers.items()]
        output.show_json({"ok": ok, "sources": listed, "targets": plain(spool)["targets"] if spool else None})
        return ok
    for alias, answer in answers.items():
        _show_source(alias, answer)
    if spool:
        show_backlog(spool)
    if missing or changed:
        remedy = "The agent sends them by its next full scan." if spool else "`headrace run --once` sends them."
        output.show(f"{counted(missing, 'row')} missing and {changed:,} changed. {remedy}", colour="red")
    if faulty:
        output.show("Not everything could be verified. Mend the faults above.", colour="red")
    if ok:
        output.show("No row is missing or changed." if answers else "No source is enabled.", colour="green")
    return ok


def _request(start: str | None, end: str | None) -> VerifyRequest:
    if start is None and end is None:
        return VerifyRequest()
    if start is None or end is None:
        raise ConfigError("A range needs both --from and --to", "Give both, or neither to verify everything.")
    span = read_range(start, end)
    return VerifyRequest(start=span.start, end=span.end)


def _verify(
    configuration: Configuration, sources: list[Source], request: VerifyRequest
) -> tuple[dict[str, VerifyResponse], SpoolServiceStatusResponse | None]:
    """The tallies, and the state of the spool if an agent is running."""
    folder = DataFolder(configuration.agent.data_dir)
    with stop_requests() as stop:
        if folder.running():
            return _ask(running_hosts(folder, stop), sources, request), running_spool(folder.running())
        with (
            folder.claimed() if folder.path.exists() else nullcontext(),
            Supervisor(configuration, "answer", with_spool=False) as supervisor,
        ):
            for source in sources:
                supervisor.add_host(source)
            return _ask(own_hosts(supervisor, stop), sources, request), None


def _ask(look: Lookout, sources: list[Source], request: VerifyRequest) -> dict[str, VerifyResponse]:
    answers = ask_hosts(look, (source.alias for source in sources), lambda host: host.Verify, request)
    return {
        alias: VerifyResponse(findings=[as_finding(answer)]) if isinstance(answer, Fault) else answer
        for alias, answer in answers.items()
    }


def _show_source(alias: str, answer: VerifyResponse) -> None:
    output.show(f"Source {alias}", bold=True)
    show_findings(answer.findings)
    rows = (
        (t.name, t.in_source, t.sent, t.missing, t.changed, t.waiting, t.flagged, t.set_aside) for t in answer.tables
    )
    output.show_table(_HEADINGS, rows)
    for table in answer.tables:
        show_findings(table.findings, about=table.name)
        if table.set_aside_rows:
            output.show(f"Set aside in {table.name}:", indent=2, colour="yellow")
            for row in table.set_aside_rows:
                output.show(output.one_line(row), indent=4)
            if (more := table.set_aside - len(table.set_aside_rows)) > 0:
                output.show(f"and {more:,} more", indent=4)
    output.show()
