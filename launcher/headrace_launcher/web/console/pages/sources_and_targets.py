"""The Sources and Targets pages: what the files name, and how each is doing."""

import time
from functools import partial
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from headrace.errors import Fault
from headrace.site_config.load import Configuration
from headrace_launcher.runtime.status import Report
from headrace_launcher.web.console.forms.config_file import Document, Edit, Section, value_of
from headrace_launcher.web.console.forms.entry_types import title_of, type_in
from headrace_launcher.web.console.page_request import PageRequest, Routes

Row = dict[str, Any]


def _entries(configuration: Configuration, section: Section) -> tuple[dict[str, Document], Fault | None]:
    """While the file is broken, those that are in force."""
    try:
        return Edit(configuration.file).entries(section), None
    except Fault as fault:
        return getattr(configuration.agent, section), fault


def _sources(entries: dict[str, Document], report: Report, configuration: Configuration) -> dict[str, Any]:
    states = {source["name"]: source for source in report["sources"]}
    groups: dict[str, list[Row]] = {}
    for alias, entry in entries.items():
        running = configuration.sources.get(alias)
        unknown = {"name": alias, "state": "Not in force", "reason": "", "remedy": "", "tables": []}
        row = states.get(alias, unknown) | {
            "about": " · ".join(str(text) for key in ("name", "description") if (text := value_of(entry, key))),
            "targets": running.targets if running else None,
            "enabled": alias not in configuration.disabled,
        }
        groups.setdefault(title_of("sources", type_in(entry)).name, []).append(row)
    running_count = sum(source["state"] == "Running" for source in states.values())
    return {"groups": sorted(groups.items()), "total": len(entries), "running": running_count}


def _targets(entries: dict[str, Document], report: Report, configuration: Configuration) -> dict[str, Any]:
    states = {target["name"]: target for target in report["targets"]}
    rows = []
    for name in entries | states:
        status = states.get(name, {})
        row = {"name": name, "status": status, "reason": status.get("reason"), "remedy": status.get("remedy")}
        row["state"] = status.get("state", "Starting" if name in configuration.targets else "Not in force")
        last = status.get("lastDelivery")
        row["age"] = max(0, time.time() - last / 1e6) if last else None
        row["type"] = title_of("targets", type_in(entries[name])).name if name in entries else ""
        rows.append(row)
    return {"rows": rows}


async def _show(section: Section, request: PageRequest) -> Response:
    configuration = request.agent.configuration
    entries, broken = await run_in_threadpool(_entries, configuration, section)
    listed = (_sources if section == "sources" else _targets)(entries, await request.report(), configuration)
    return await request.render(
        f"forms/{section}_part.html" if request.is_fetch else "forms/list.html",
        part=section,
        broken=broken,
        refusal=broken or request.agent.refusal,
        has_targets=bool(configuration.targets),
        **listed,
    )


ROUTES: Routes = {("GET", "/sources"): partial(_show, "sources"), ("GET", "/targets"): partial(_show, "targets")}
