"""The support bundle: what someone far away needs to find a fault, and no secret."""

import io
import json
import platform
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from headrace.config.documents import key_in, read_document
from headrace.errors import ConfigError
from headrace.site_config.load import Configuration
from headrace_launcher.runtime.status import Report
from headrace_launcher.terminal import output
from headrace_launcher.terminal.log_tail import TAIL
from headrace_launcher.web.console.scrubber import (
    Scrubber,
)


def make_bundle(configuration: Configuration, report: Report, installed: Report) -> bytes:
    scrubber = Scrubber()
    # First what is in force, variables filled in, since that is what a log or a status could quote.
    scrubber.document(configuration.agent.targets)
    for source in configuration.sources.values():
        scrubber.document(source.entry.model_dump(mode="json", by_alias=True))
    documents = {name: scrubber.document(document) for name, document in _configuration_files(configuration)}
    documents |= {"status.json": report, "versions.json": _versions() | installed}
    lines = {line for name in (None, *configuration.sources) for line in TAIL.lines(name)}
    log = (output.plain_line(line.created, line.level, scrubber.text(line.message)) for line in sorted(lines))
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
