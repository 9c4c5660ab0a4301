"""`headrace status`. It needs no more of the configuration than the data folder, and so none of its passwords."""

import json
from pathlib import Path
from typing import Any

from headrace.base.text import counted, duration, size
from headrace.errors import Fault
from headrace_launcher.runtime.agent_lookup import find_agent
from headrace_launcher.runtime.data_folder import Roster
from headrace_launcher.terminal import output
from headrace_launcher.terminal.backlog import show_set_aside
from headrace_launcher.web.client import get

_STATE_COLOURS = {"Running": "green", "Connecting": "yellow", "Connection Fault": "red", "Config Fault": "red"}


def show_status(config: Path | None, as_json: bool) -> bool:
    roster = find_agent(config)
    if not roster.web_port:
        raise Fault(
            f"`headrace run --once` is under way (process {roster.pid}), and serves no status",
            "It prints a summary when it ends.",
        )
    report = _fetch(roster)
    if as_json:
        output.show_json(report)
    else:
        output.show(f"{report['siteName']} has run for {duration(report['uptimeSeconds'])} (process {roster.pid}).")
        _show_refusal(report["configuration"])
        for source in report["sources"]:
            _show_source(source)
        _show_delivery(report["spool"], report["targets"])
        for note in report["notes"]:
            output.show_finding(**note)
        _show_web(report["web"])
    return bool(report["ok"])


def _fetch(roster: Roster) -> Any:
    try:
        return json.loads(get(roster.web_address, "/api/status", roster.key)[1])
    except (Fault, ValueError) as error:
        cause = error.reason if isinstance(error, Fault) else error
        raise Fault(
            f"The agent (process {roster.pid}) gives no status on port {roster.web_port}: {cause}",
            "Look at its log. If it runs in a container, run this command there.",
        ) from None


def _show_refusal(configuration: dict[str, Any]) -> None:
    if configuration["reason"]:
        output.show()
        output.show("Configuration: an edit was refused, and the running one stays in force", colour="red", bold=True)
        output.show_finding("fault", configuration["reason"], configuration["remedy"])


def _show_web(web: dict[str, Any]) -> None:
    output.show()
    output.show(f"Web port: {web['url']}", bold=True)
    if certificate := web["certificate"]:
        output.show(f"Certificate {certificate['file']}, valid until {certificate['validUntil']}", indent=2)
        output.show(f"SHA-256 {certificate['sha256']}", indent=2)
    for warning in web["warnings"]:
        output.show_finding("warning", warning["reason"], warning["remedy"])


def _restarts(child: dict[str, Any]) -> str:
    return f", {counted(child['restarts'], 'restart')}" if child["restarts"] else ""


def _show_source(source: dict[str, Any]) -> None:
    state, tables = source["state"], source["tables"]
    output.show()
    output.show(f"Source {source['name']}: {state}{_restarts(source)}", colour=_STATE_COLOURS.get(state), bold=True)
    if source["reason"]:
        output.show_finding("note", source["reason"], source["remedy"])
    for finding in source["findings"]:
        output.show_finding(finding["severity"], finding["reason"], finding["remedy"])
    rows = (
        [
            table["name"],
            "-" if table["lagSeconds"] is None else duration(table["lagSeconds"]),
            *(table[count] for count in ("rowsRead", "valuesSent", "rowsWaiting", "rowsSetAside")),
        ]
        for table in tables
    )
    output.show_table(["Table", "Lag", "Rows read", "Values sent", "Waiting", "Set aside"], rows)
    for table in tables:
        if not table["lastPass"] and table["passRows"]:
            expected = f" of about {table['passRowsExpected']:,}" if table["passRowsExpected"] else ""
            output.show(f"{table['name']}: first load, at row {table['passRows']:,}{expected}", indent=2)
        for finding in table["findings"]:
            output.show_finding(finding["severity"], f"{table['name']}: {finding['reason']}", finding["remedy"])


def _show_delivery(spool: dict[str, Any], targets: list[dict[str, Any]]) -> None:
    output.show()
    if not spool["running"]:
        output.show(f"Spool: gRPC_kafka is starting{_restarts(spool)}", bold=True)
        if spool["reason"]:
            output.show_finding("fault", spool["reason"])
        return
    output.show(f"Spool: {size(spool['heldBytes'])} of {size(spool['maxBytes'])}{_restarts(spool)}", bold=True)
    for warning in spool["warnings"]:
        output.show_finding("warning", warning["reason"], warning["remedy"])
    rows = (
        [
            target["name"],
            target["state"],
            duration(target["lagSeconds"]),
            target["deliveredValues"],
            target["pendingValues"],
        ]
        for target in targets
    )
    output.show_table(["Target", "State", "Lag", "Values delivered", "Pending"], rows)
    for target in targets:
        if target["reason"]:
            output.show_finding("fault", f"{target['name']}: {target['reason']}", target["remedy"])
        show_set_aside(target["name"], target["setAsideValues"], target["setAsideReason"])
