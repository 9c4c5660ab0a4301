"""Writes an installation package."""

import io
import json
import tarfile
import tempfile
import time
from datetime import datetime
from importlib.resources import files
from pathlib import Path

from headrace.errors import Fault
from headrace.site_config.enrolment import TICKET_FILE, Ticket, digest
from headrace_cloud.fleet.enrolment import slug

# The folder is closed to other accounts, and config/ inside it is open to the container's.
_MODES = {"": 0o700, "config": 0o755, ".env": 0o600, "install.sh": 0o755}


def write_package(file: Path, ticket: Ticket, expires: datetime) -> None:
    """Whole or not at all, and for its owner alone."""
    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".headrace-") as private:
            draft = Path(private, "package")
            draft.touch(0o600)
            with tarfile.open(draft, "w:gz") as archive:
                for name, text in _contents(ticket, expires).items():
                    entry, content = tarfile.TarInfo(f"{slug(ticket.site_name)}/{name}"), text.encode()
                    entry.type = tarfile.REGTYPE if content else tarfile.DIRTYPE
                    entry.size, entry.mode, entry.mtime = len(content), _MODES.get(name, 0o644), int(time.time())
                    archive.addfile(entry, io.BytesIO(content))
            draft.replace(file)
    except OSError as error:
        raise Fault(f"{file} cannot be written: {error.strerror}", "Name another file with --output.") from None


def _contents(ticket: Ticket, expires: datetime) -> dict[str, str]:
    """A folder's text is empty."""
    site = ticket.site_name
    source = {"type": "sql", "deviceID": "scada-1", "communicationAddress": "${{ DB_ADDRESS }}", "config": "plant.json"}
    agent = {"siteName": site, "dataDir": "data", "targets": {"cloud": {"type": "fleet"}}, "sources": {"plant": source}}
    # Sites whose names have the same slug must not share a volume.
    project = f"{slug(site)}-{digest(site)[:6]}"
    return {
        "": "",
        "README.txt": _template("README.txt").format(site=site, server=ticket.server, expires=expires),
        "install.sh": _template("install.sh"),
        "docker-compose.yml": f"name: {project}\n{_template('docker-compose.yml')}",
        ".env": _template("variables.txt"),
        "config": "",
        "config/agent.json": _json(agent),
        "config/plant.json": _template("plant.json"),
        f"config/{TICKET_FILE}": _json(ticket.model_dump(by_alias=True)),
    }


def _template(name: str) -> str:
    return (files("headrace_cloud.fleet") / "template" / name).read_text("utf-8")


def _json(document: object) -> str:
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"
