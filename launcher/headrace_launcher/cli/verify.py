"""`headrace verify`: compares the sources with what was sent, and changes nothing."""

import logging
from pathlib import Path

from headrace.base.text import counted, instant
from headrace.errors import ConfigError, Fault
from headrace.findings import as_finding, has_fault
from headrace.site_config.load import Source
from headrace_launcher.cli.time_range import read_range
from headrace_launcher.runtime.calls import Lookout, ask_hosts, reading_hosts, running_spool
from headrace_launcher.runtime.config import choose_source, configure
from headrace_launcher.runtime.data_folder import DataFolder
from headrace_launcher.terminal import output
from headrace_launcher.terminal.backlog import show_backlog
from headrace_launcher.terminal.findings import plain, show_findings
from headrace_proto.v1.source_pb2 import VerifyRequest, VerifyResponse

_HEADINGS = ["Table", "In source", "Sent", "Missing", "Changed", "Deleted", "Waiting", "Flagged", "Set aside"]


def verify_sources(config: Path | None, typed: str | None, start: str | None, end: str | None, as_json: bool) -> bool:
    output.start_log(logging.ERROR)
    request = _request(start, end)
    configuration = configure(config)
    sources = list(configuration.sources.values()) if typed is None else [choose_source(configuration, typed)]
    if start is None:
        output.hint("Reading every table in full. Ctrl-C stops.")
    elif not as_json:
        output.show(f"Verifying from {instant(request.start)} to {instant(request.end)}.")
    with reading_hosts(configuration, sources) as look:
        answers = _ask(look, sources, request)
    spool = running_spool(DataFolder(configuration.agent.data_dir).running())
    tables = [table for answer in answers.values() for table in answer.tables]
    faulty = any(has_fault(part.findings) for part in answers.values()) or any(has_fault(t.findings) for t in tables)
    missing, changed = sum(table.missing for table in tables), sum(table.changed for table in tables)
    unretracted = sum(table.unretracted for table in tables)
    ok = not (faulty or missing or changed or unretracted)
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
    if unretracted:
        remedy = "`headrace backfill SOURCE`" if spool else "`headrace run --once`"
        output.show(
            f"Consumers still hold {counted(unretracted, 'row')} that should be retracted. {remedy} retracts them, "
            "unless they wait for `headrace retract SOURCE --deleted`.",
            colour="red",
        )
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
        (t.name, t.in_source, t.sent, t.missing, t.changed, t.deleted, t.waiting, t.flagged, t.set_aside)
        for t in answer.tables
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
