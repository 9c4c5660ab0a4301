"""The page of the agent itself: what is installed, its log, and the support bundle."""

import json
import logging
import platform
import re
import subprocess
import threading
import time
from datetime import UTC, datetime
from importlib.metadata import version

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from headrace.base.secrets import masked
from headrace_launcher.runtime.spawn import spawn
from headrace_launcher.runtime.status import Report
from headrace_launcher.terminal.log_tail import TAIL
from headrace_launcher.web.console.page_request import PageRequest, Routes
from headrace_launcher.web.console.support_bundle import make_bundle

_INVENTORY_MODULE = "headrace.host.inventory"
_INVENTORY_PATIENCE = 60.0
_INVENTORY_LIFE = 15.0
_SHOWN_LINES = 100


class _Inventory:
    """One process at a time takes it, however many ask."""

    def __init__(self) -> None:
        self._taking = threading.Lock()
        self._found: Report = {}
        self._good_until = 0.0

    def get(self) -> Report:
        with self._taking:
            if time.monotonic() >= self._good_until:
                self._found = {"connectors": [], "equipment": {}, "trouble": ""} | _take_inventory()
                self._good_until = time.monotonic() + _INVENTORY_LIFE
            return self._found


def _take_inventory() -> Report:
    with spawn(_INVENTORY_MODULE) as child:
        try:
            printed, complaint = child.communicate(timeout=_INVENTORY_PATIENCE)
        except subprocess.TimeoutExpired:
            child.kill()
            return {"trouble": f"It took over {_INVENTORY_PATIENCE:.0f} s"}
    if child.returncode:
        last_words = complaint.decode(errors="replace").strip().rpartition("\n")[2]
        return {"trouble": last_words or f"Its process ended with status {child.returncode}"}
    return dict(json.loads(printed.splitlines()[-1]))


async def _installed(request: PageRequest) -> Report:
    return await run_in_threadpool(request.console.shared(_Inventory).get)


async def show(request: PageRequest) -> Response:
    return await request.render(
        "instance.html",
        report=await request.report(),
        data_folder=request.agent.folder.path,
        version=await run_in_threadpool(version, "headrace"),
        system=f"Python {platform.python_version()} on {platform.system()} {platform.machine()}",
    )


async def show_installed(request: PageRequest) -> Response:
    return await request.render("instance_installed.html", **await _installed(request))


async def download_bundle(request: PageRequest) -> Response:
    configuration, installed = request.agent.configuration, await _installed(request)
    packed = await run_in_threadpool(make_bundle, configuration, await request.report(), installed)
    site = re.sub(r"[^A-Za-z0-9]+", "-", configuration.agent.site_name)[:64]
    disposition = f'attachment; filename="headrace-{site}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.zip"'
    return Response(packed, media_type="application/zip", headers={"Content-Disposition": disposition})


def _log_lines(alias: str | None) -> list[Report]:
    return [
        {
            "number": line.number,
            "time": datetime.fromtimestamp(line.created, UTC),
            "level": logging.getLevelName(line.level).lower(),
            "severity": "fault" if line.level >= logging.ERROR else "warning" if line.level > logging.INFO else "idle",
            "message": masked(line.message.removeprefix(f"{alias}: ") if alias else line.message),
        }
        for line in reversed(TAIL.lines(alias)[-_SHOWN_LINES:])
    ]


async def show_log(request: PageRequest) -> Response:
    return await request.render("log_part.html", lines=await run_in_threadpool(_log_lines, request.query.get("alias")))


ROUTES: Routes = {
    ("GET", "/instance"): show,
    ("GET", "/instance/installed"): show_installed,
    ("GET", "/instance/bundle"): download_bundle,
    ("GET", "/log"): show_log,
}
