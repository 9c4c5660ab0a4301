"""`headrace resend`.

The times given to --from and --to.

`headrace verify`.
"""

import logging
import re
import threading
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import date, datetime, time
from pathlib import Path

from headrace.base.text import counted, instant
from headrace.errors import ConfigError, Fault
from headrace.findings import as_finding, has_fault
from headrace.site_config.load import Configuration, Source
from headrace.timestamps.units import to_micros
from headrace_launcher.cli.progress import progress_bars, show_backlog, show_delivery
from headrace_launcher.runtime.calls import (
    Delivery,
    Lookout,
    ask_hosts,
    is_behind,
    own_hosts,
    running_hosts,
    running_spool,
)
from headrace_launcher.runtime.config import choose_source, configure
from headrace_launcher.runtime.data_folder import DataFolder, Roster
from headrace_launcher.runtime.supervisor import Supervisor, stop_requests
from headrace_launcher.terminal import output
from headrace_launcher.terminal.text import no_target_notes, plain, show_findings
from headrace_proto.v1.source_pb2 import ResendRequest, ResendResponse, VerifyRequest, VerifyResponse
from headrace_proto.v1.spool_pb2 import SpoolServiceStatusResponse


@dataclass(frozen=True)
class TimeRange:
    """Both ends are included."""

    start: int
    end: int
    assumed_utc: bool


def read_range(start_text: str, end_text: str) -> TimeRange:
    moments = _moment("--from", start_text, time.min), _moment("--to", end_text, time.max)
    start, end = map(to_micros, moments)
    if end < start:
        raise ConfigError(f"--to, {instant(end)}, is before --from, {instant(start)}", "Swap them.")
    return TimeRange(start, end, assumed_utc=any(moment.tzinfo is None for moment in moments))


def _moment(option: str, typed: str, time_of_bare_date: time) -> datetime:
    text = re.sub(" ?UTC$", "Z", " ".join(typed.upper().split()))
    # Python would take any character for the T, and so read the date and offset 2026-01-31+01:00 as one o'clock.
    day, *clock = re.split("[T ]", text, maxsplit=1)
    try:
        return datetime.combine(date.fromisoformat(day), time.fromisoformat(clock[0]) if clock else time_of_bare_date)
    except ValueError:
        raise ConfigError(
            f'{option} "{typed}" is not a time in ISO 8601',
            "Write it like 2026-01-31, 2026-01-31T06:00 or 2026-01-31T06:00:00-06:00.",
        ) from None


def resend_range(config: Path | None, typed: str, start: str, end: str, as_json: bool) -> bool:
    output.start_log(logging.ERROR)
    span = read_range(start, end)
    configuration = configure(config)
    source = choose_source(configuration, typed)
    request = ResendRequest(start=span.start, end=span.end)
    if not as_json:
        output.show(f"Resending {source.alias} from {instant(span.start)} to {instant(span.end)}.")
        if span.assumed_utc:
            output.show("A time without an offset is taken as UTC.")
    folder = DataFolder(configuration.agent.data_dir)
    with stop_requests() as stop:
        if running := folder.running():
            answer, spool = _ask(running_hosts(folder, stop), source, request), running_spool(folder.running())
        else:
            with folder.claimed():
                answer, spool = _resend_alone(configuration, source, request, stop)
    undelivered = not running and spool is not None and any(map(is_behind, spool.targets))
    ok = not has_fault(answer.findings) and not undelivered
    if as_json:
        asked = {"ok": ok, "source": source.alias, "from": instant(span.start), "to": instant(span.end)}
        output.show_json(asked | plain(answer) | {"targets": plain(spool)["targets"] if spool else None})
        return ok
    output.show(f"Source {source.alias}: {counted(answer.values_sent, 'value')} sent again", bold=True)
    show_findings(answer.findings)
    if not source.targets:
        show_findings(no_target_notes(configuration))
    if spool:
        (show_backlog if running else show_delivery)(spool)
    return ok


def _resend_alone(
    configuration: Configuration, source: Source, request: ResendRequest, stop: threading.Event
) -> tuple[ResendResponse, SpoolServiceStatusResponse]:
    with Supervisor(configuration, "answer") as supervisor:
        supervisor.add_host(source)
        delivery, look = Delivery(supervisor), own_hosts(supervisor, stop)
        with progress_bars(supervisor) as redraw:

            def look_unless_blocked() -> Roster:
                if blockage := delivery.blockage():
                    raise blockage
                redraw()
                return look()

            while not look_unless_blocked().spool_port:
                pass
            return _ask(look_unless_blocked, source, request), delivery.finish(stop, redraw)


def _ask(look: Lookout, source: Source, request: ResendRequest) -> ResendResponse:
    answer = ask_hosts(look, [source.alias], lambda host: host.Resend, request)[source.alias]
    return ResendResponse(findings=[as_finding(answer)]) if isinstance(answer, Fault) else answer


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
        remedy = "The agent sends them by its next pass." if spool else "`headrace run --once` sends them."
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
            return _ask_of_verify(running_hosts(folder, stop), sources, request), running_spool(folder.running())
        with (
            folder.claimed() if folder.path.exists() else nullcontext(),
            Supervisor(configuration, "answer", with_spool=False) as supervisor,
        ):
            for source in sources:
                supervisor.add_host(source)
            return _ask_of_verify(own_hosts(supervisor, stop), sources, request), None


def _ask_of_verify(look: Lookout, sources: list[Source], request: VerifyRequest) -> dict[str, VerifyResponse]:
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
