"""`headrace resend`: sends a time range of a source again."""

import logging
import threading
from pathlib import Path

from headrace.base.text import counted, instant
from headrace.errors import Fault
from headrace.findings import as_finding, has_fault
from headrace.site_config.load import Configuration, Source
from headrace_launcher.cli.delivery import show_delivery
from headrace_launcher.cli.progress import progress_bars
from headrace_launcher.cli.time_range import read_range
from headrace_launcher.runtime.calls import Lookout, ask_hosts, own_hosts, running_hosts, running_spool
from headrace_launcher.runtime.config import choose_source, configure
from headrace_launcher.runtime.data_folder import DataFolder, Roster
from headrace_launcher.runtime.delivery import Delivery, is_behind
from headrace_launcher.runtime.signals import stop_requests
from headrace_launcher.runtime.supervisor import Supervisor
from headrace_launcher.terminal import output
from headrace_launcher.terminal.backlog import show_backlog
from headrace_launcher.terminal.findings import plain, show_findings
from headrace_launcher.terminal.no_target import no_target_notes
from headrace_proto.v1.source_pb2 import ResendRequest, ResendResponse
from headrace_proto.v1.spool_pb2 import SpoolServiceStatusResponse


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
