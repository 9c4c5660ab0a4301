"""The support bundle: what someone far away needs to find a fault, and no secret."""

import io
import json
import platform
import re
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, get_args
from zipfile import ZIP_DEFLATED, ZipFile

from headrace.config.documents import read_document
from headrace.errors import ConfigError
from headrace.site_config.load import Configuration
from headrace.site_config.model import AgentSettings, SourceEntry
from headrace_launcher.runtime.status import Report
from headrace_launcher.terminal import output
from headrace_launcher.terminal.log_tail import TAIL
from headrace_launcher.web.console.forms.config_file import Document, Section, value_of
from headrace_launcher.web.console.forms.entry_types import form_of, type_in
from headrace_launcher.web.console.forms.schema import Spec, specs_of
from headrace_launcher.web.console.scrubber import Scrubber

_FILE_NAME = re.compile(r"[^{}=;@\0]+")
"""Where a file's name belongs, there may be a placeholder, or by mistake the settings themselves."""


def make_bundle(configuration: Configuration, report: Report, installed: Report) -> bytes:
    scrubber = Scrubber(configuration.names)
    # First what is in force, variables filled in, since that is what a log or a status could quote.
    sources = {alias: each.entry.model_dump(by_alias=True) for alias, each in configuration.sources.items()}
    in_force = {"targets": configuration.agent.targets, "sources": sources}
    scrubber.document(in_force, _agent_spec(in_force))
    scrubber.note(configuration.secrets)
    documents = dict(_configuration_files(configuration, scrubber))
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


def _configuration_files(configuration: Configuration, scrubber: Scrubber) -> Iterator[tuple[str, Any]]:
    """As they are on disk, a refused edit included. Never the keys, certificates and secrets that they name."""
    file = configuration.file
    document = _read(file)
    yield f"configuration/{file.name}", _scrubbed(document, _agent_spec(document), scrubber)
    kinds = {source.config_file: source.entry.type for source in configuration.sources.values()}
    for entry in _entries(document, "sources").values():
        if isinstance(named := value_of(entry, "config"), str) and _FILE_NAME.fullmatch(named):
            kinds[file.parent / named] = type_in(entry)
    kinds.pop(file, None)
    for number, (own, kind) in enumerate(kinds.items(), 1):
        spec = {each.key: each for each in _entry_spec("sources", kind).members}["config"]
        yield f"configuration/sources/{number}-{own.name}", _scrubbed(_read(own), spec, scrubber)


def _read(file: Path) -> Document | ConfigError:
    try:
        return read_document(file)
    except ConfigError as error:
        return error


def _scrubbed(document: Document | ConfigError, spec: Spec, scrubber: Scrubber) -> Any:
    if isinstance(document, ConfigError):  # in what is not JSON, a secret cannot be told from the rest
        return {"leftOut": scrubber.text(document.reason)}
    return scrubber.document(document, spec)


def _entries(document: Document | ConfigError, section: Section) -> dict[str, Document]:
    found = value_of(document, section) if isinstance(document, dict) else None
    return {name: each for name, each in found.items() if isinstance(each, dict)} if isinstance(found, dict) else {}


def _agent_spec(document: Document | ConfigError) -> Spec:
    """Each source and target has the settings of its type."""
    members = {spec.key: spec for spec in specs_of(AgentSettings)}
    for section in get_args(Section):
        own = []
        for name, entry in _entries(document, section).items():
            spec = _entry_spec(section, type_in(entry))
            if isinstance(named := value_of(entry, "config"), str) and _FILE_NAME.fullmatch(named):
                spec = replace(spec, members=(*spec.members, Spec("config", "text")))
            own.append(replace(spec, key=name))
        members[section] = Spec(section, "group", members=tuple(own))
    return Spec("", "group", members=tuple(members.values()))


def _entry_spec(section: Section, kind: str) -> Spec:
    try:
        members = form_of(section, kind).members
    except ConfigError:  # of a type that is not installed, only what all sources have is known
        members = (*specs_of(SourceEntry), Spec("config", "group"))
    return Spec("", "group", members=(*members, Spec("type", "text")))
