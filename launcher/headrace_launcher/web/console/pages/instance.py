"""The support bundle: what someone far away needs to find a fault, and no secret.

The agent itself: what is installed, its log, and the support bundle.

Takes out whatever could be a secret, for what leaves the site. In doubt, it takes out too much.
"""

import io
import json
import logging
import platform
import re
import subprocess
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import distributions, version
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from zipfile import ZIP_DEFLATED, ZipFile

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from headrace.base.secrets import redact
from headrace.config.documents import key_in, read_document
from headrace.errors import ConfigError
from headrace.site_config.load import Configuration
from headrace_launcher.runtime.child_process import spawn
from headrace_launcher.runtime.status import Report
from headrace_launcher.terminal import log as logs
from headrace_launcher.terminal import output
from headrace_launcher.terminal.log_tail import TAIL
from headrace_launcher.web.console.request import Routes, Visit

MASK = "***"
_SECRET = (
    r"pwd|passw|passphrase|secret|token|credential|authorization|cookie|signature"
    r"|(?:api|access|account|private)[-_.]?key"
)
_SECRET_KEY = re.compile(rf"{_SECRET}|pem$|jaas|oauthbearer", re.IGNORECASE)
# Their members have names of the user's choosing, which say nothing of what they hold.
_OPEN_KEY = re.compile("header|param|body|properties|variables", re.IGNORECASE)
_PLACEHOLDERS = re.compile(r"(?:(?:Bearer |Basic )?\$\{\{[^{}]*\}\})+")
_IN_TEXT = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"://[^\s/:@]{0,256}:(?P<secret>[^\s]{1,1024})@",
        r"://(?P<secret>[^\s/:@]{1,1024})@",
        r"[?&][\w.%$\[\]-]{1,256}=(?P<secret>\$\{\{[^{}]*\}\}|[^\s&#\"']+)",
        rf"(?:{_SECRET})\w{{0,32}}\s*=\s*(?P<secret>\$\{{\{{[^{{}}]*\}}\}}|\{{(?:[^}}]|\}}\}})*\}}|\"[^\"]*\"|'[^']*'|[^;&\n]+)",
        rf"(?:{_SECRET})\w{{0,32}}\"\s*:\s*\"(?P<secret>(?:[^\"\\]|\\.)+)",
        r"\b(?:Bearer|Basic) (?P<secret>[\w.~+/=-]{16,})",
        r"(?P<secret>-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*)",
    )
]
_LONG_SEGMENT = re.compile(r"(?<=/)(?P<secret>(?=[\w-]*\d)[\w-]{20,})")  # as in a webhook's address
_DISTINCTIVE_LENGTH = 6


class Scrubber:
    """It remembers what it has taken out of documents, and takes the same out of any text that follows."""

    def __init__(self) -> None:
        self._found: set[str] = set()

    def document(self, value: Any, key: str = "", *, is_secret: bool = False, is_open: bool = False) -> Any:
        """A placeholder stays, since it names a variable and does not show it."""
        is_secret = is_secret or bool(_SECRET_KEY.search(key))
        is_open = is_open or bool(_OPEN_KEY.search(key)) or (key.casefold() == "query" and isinstance(value, dict))
        if isinstance(value, dict):
            return {
                name: self.document(member, name, is_secret=is_secret, is_open=is_open)
                for name, member in value.items()
            }
        if isinstance(value, list):
            return [self.document(member, is_secret=is_secret, is_open=is_open) for member in value]
        if isinstance(value, bool | None) or value == "" or _PLACEHOLDERS.fullmatch(str(value)):
            return value
        if is_secret or is_open:
            self._remember(str(value), is_certain=is_secret)
            # A part may turn up alone, such as a token without its scheme.
            self._remember(str(value).rpartition(" ")[2], is_certain=False)
            self._masked(str(value))
            return MASK
        if not isinstance(value, str):
            return value
        text = self._masked(value)
        return _LONG_SEGMENT.sub(self._mask, text) if "://" in text else text

    def text(self, text: str) -> str:
        return self._masked(output.safe(redact(text, self._found)))

    def texts(self, value: Any) -> Any:
        """Each text in a document."""
        if isinstance(value, dict):
            return {name: self.texts(member) for name, member in value.items()}
        if isinstance(value, list):
            return [self.texts(member) for member in value]
        return self.text(value) if isinstance(value, str) else value

    def _masked(self, text: str) -> str:
        for pattern in _IN_TEXT:
            text = pattern.sub(self._mask, text)
        return text

    def _mask(self, found: re.Match[str]) -> str:
        if _PLACEHOLDERS.fullmatch(found["secret"]):
            return found[0]
        self._remember(found["secret"].strip("{}\"' "), is_certain=False)
        return (
            found.string[found.start() : found.start("secret")] + MASK + found.string[found.end("secret") : found.end()]
        )

    def _remember(self, text: str, is_certain: bool) -> None:
        """A short one that may be no secret, such as the 1 of page=1, would blot out much else."""
        if is_certain or len(text) >= _DISTINCTIVE_LENGTH:
            self._found |= {text, unquote(text)}


def make_bundle(configuration: Configuration, report: Report, installed: Report) -> bytes:
    scrubber = Scrubber()
    # First what is in force, variables filled in, since that is what a log or a status could quote.
    scrubber.document(configuration.agent.targets)
    for source in configuration.sources.values():
        scrubber.document(source.entry.model_dump(mode="json", by_alias=True))
    documents = {name: scrubber.document(document) for name, document in _configuration_files(configuration)}
    documents |= {"status.json": report, "versions.json": _versions() | installed}
    lines = {line for name in (None, *configuration.sources) for line in TAIL.lines(name)}
    log = (logs.plain(line.created, line.level, scrubber.text(line.message)) for line in sorted(lines))
    with ZipFile(packed := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, document in documents.items():
            archive.writestr(name, json.dumps(scrubber.texts(document), indent=2) + "\n")
        archive.writestr("log.txt", "".join(f"{line}\n" for line in log).encode(errors="replace"))
    return packed.getvalue()


def _versions() -> Report:
    packages = {package.name: package.version for package in distributions() if package.name}
    return {
        "python": platform.python_version(),
        "system": platform.platform(),
        "packages": dict(sorted(packages.items())),
    }


def _configuration_files(configuration: Configuration) -> Iterator[tuple[str, Any]]:
    """As they are on disk, a refused edit included. Never the keys, certificates and secrets that they name."""
    document = _read(configuration.file)
    yield f"configuration/{configuration.file.name}", document
    files = [source.config_file for source in configuration.sources.values()]
    entries = document.get(key_in(document, "sources"))
    for entry in entries.values() if isinstance(entries, dict) else ():
        named = entry.get(key_in(entry, "config")) if isinstance(entry, dict) else None
        if isinstance(named, str) and "${{" not in named:
            files.append(configuration.file.parent / named)
    for number, file in enumerate((file for file in dict.fromkeys(files) if file != configuration.file), 1):
        yield f"configuration/sources/{number}-{file.name}", _read(file)


def _read(file: Path) -> dict[str, Any]:
    try:
        return read_document(file)
    except ConfigError as error:  # in what is not JSON, a secret cannot be told from the rest
        return {"leftOut": error.reason}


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


async def _installed(visit: Visit) -> Report:
    return await run_in_threadpool(visit.console.shared(_Inventory).get)


async def show(visit: Visit) -> Response:
    return await visit.render(
        "instance.html",
        report=await visit.report(),
        data_folder=visit.agent.folder.path,
        version=await run_in_threadpool(version, "headrace"),
        system=f"Python {platform.python_version()} on {platform.system()} {platform.machine()}",
    )


async def show_installed(visit: Visit) -> Response:
    return await visit.render("instance_installed.html", **await _installed(visit))


async def download_bundle(visit: Visit) -> Response:
    configuration, installed = visit.agent.configuration, await _installed(visit)
    packed = await run_in_threadpool(make_bundle, configuration, await visit.report(), installed)
    site = re.sub(r"[^A-Za-z0-9]+", "-", configuration.agent.site_name)[:64]
    disposition = f'attachment; filename="headrace-{site}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.zip"'
    return Response(packed, media_type="application/zip", headers={"Content-Disposition": disposition})


def _log_lines(alias: str | None) -> list[Report]:
    scrubber = Scrubber()
    return [
        {
            "number": line.number,
            "time": datetime.fromtimestamp(line.created, UTC),
            "level": logging.getLevelName(line.level).lower(),
            "severity": "fault" if line.level >= logging.ERROR else "warning" if line.level > logging.INFO else "idle",
            "message": scrubber.text(line.message.removeprefix(f"{alias}: ") if alias else line.message),
        }
        for line in reversed(TAIL.lines(alias)[-_SHOWN_LINES:])
    ]


async def show_log(visit: Visit) -> Response:
    return await visit.render("log_part.html", lines=await run_in_threadpool(_log_lines, visit.query.get("alias")))


ROUTES: Routes = {
    ("GET", "/instance"): show,
    ("GET", "/instance/installed"): show_installed,
    ("GET", "/instance/bundle"): download_bundle,
    ("GET", "/log"): show_log,
}
