"""`headrace backfill`: starts a full scan in a running agent, and may wait until its rows have arrived."""

import logging
import time
from pathlib import Path

from headrace.base.clock import pause
from headrace.base.text import counted
from headrace.errors import Fault
from headrace.findings import as_finding, has_fault
from headrace_launcher.runtime.calls import Lookout, ask_hosts, running_hosts, running_spool
from headrace_launcher.runtime.config import choose_source, configure
from headrace_launcher.runtime.data_folder import DataFolder
from headrace_launcher.runtime.delivery import PATIENCE, CatchUp
from headrace_launcher.runtime.signals import stop_requests
from headrace_launcher.terminal import output
from headrace_launcher.terminal.findings import plain, show_findings
from headrace_proto.v1 import source_pb2
from headrace_proto.v1.source_pb2 import BackfillRequest, Finding, SourceServiceStatusRequest
from headrace_proto.v1.spool_pb2 import SpoolServiceStatusResponse

_PERIOD = 0.1
_GOES_ON = "The agent goes on trying. See `headrace status`."


def start_backfill(config: Path | None, typed: str, *, full_speed: bool, wait: bool, as_json: bool) -> bool:
    output.start_log(logging.ERROR)
    configuration = configure(config)
    alias = choose_source(configuration, typed).alias
    folder = DataFolder(configuration.agent.data_dir)
    if not ((roster := folder.running()) and roster.web_port):
        raise Fault(
            f"No agent is running on the data folder {folder.path}",
            "Use `headrace run --once`, which makes a full scan of every table and then exits.",
        )
    with stop_requests() as stop:
        look = running_hosts(folder, stop)
        answer = ask_hosts(look, [alias], lambda host: host.Backfill, BackfillRequest(full_speed=full_speed))[alias]
        if isinstance(answer, Fault):
            raise answer
        if not answer.tables and not answer.findings:
            raise Fault(f"{alias} has no table that can be read again", "It only pushes its values.")
        if answer.tables and not as_json:
            output.show(f"Source {alias}: a full scan of {counted(answer.tables, 'table')} has begun", bold=True)
        if wait and answer.tables:
            output.hint("Waiting for its end. Ctrl-C stops only the wait.")
            faults = _wait(look, alias, configuration.sources[alias].targets)
            answer.findings.extend([fault for fault in faults if fault not in answer.findings])
    ok = not has_fault(answer.findings)
    if as_json:
        output.show_json({"ok": ok, "source": alias} | plain(answer))
        return ok
    show_findings(answer.findings)
    if ok and wait:
        output.show("It has ended, and every target has what it found.", colour="green")
    return ok


def _wait(look: Lookout, alias: str, targets: list[str]) -> list[Finding]:
    """Returns the faults."""
    catch_up, renewals = CatchUp(targets), _spool(look).renewals
    while True:
        has_work, faults = _progress(look, alias)
        spool = _spool(look)
        if spool.renewals != renewals:
            reason = "The spool was damaged meanwhile, so some of what was found may not have arrived yet"
            return [*faults, as_finding(Fault(reason, "The agent reads it again. See `headrace status`."))]
        if stalled := catch_up.stalled(spool):
            return faults + [
                as_finding(
                    Fault(f"Target {t.name} has taken nothing for {PATIENCE:.0f} s. {t.reason}".strip(), _GOES_ON)
                )
                for t in stalled
            ]
        if not has_work and catch_up.is_done(spool):
            return faults
        pause(_PERIOD)


def _progress(look: Lookout, alias: str) -> tuple[bool, list[Finding]]:
    """Whether a table that can be read has work left, and the faults of the others."""
    status = ask_hosts(look, [alias], lambda host: host.Status, SourceServiceStatusRequest())[alias]
    if isinstance(status, Fault):
        raise status
    faults = [
        as_finding(Fault(f"{table.name}: {found.reason}", found.remedy))
        for table in status.tables
        for found in table.findings
        if has_fault([found])
    ]
    if status.state in (source_pb2.STATE_CONNECTION_FAULT, source_pb2.STATE_CONFIG_FAULT):
        return False, faults or [as_finding(Fault(status.reason, status.remedy))]
    is_working = any(table.has_work and not has_fault(table.findings) for table in status.tables)
    return is_working or status.state != source_pb2.STATE_RUNNING, faults


def _spool(look: Lookout) -> SpoolServiceStatusResponse:
    deadline = time.monotonic() + PATIENCE
    while (spool := running_spool(look())) is None:
        if time.monotonic() > deadline:
            raise Fault(f"gRPC_kafka has not answered for {PATIENCE:.0f} s", _GOES_ON)
    return spool
