"""Runs `headrace import` in this process, and loads what it wrote."""

import json
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from typer.testing import CliRunner

from headrace.site_config.load import load
from headrace_launcher.cli.app import app
from headrace_launcher.cli.env_file import read_env_file
from headrace_launcher.terminal import output


class Imported(NamedTuple):
    folder: Path
    status: int
    report: str

    def json(self, name="agent"):
        return json.loads((self.folder / f"{name}.json").read_text(encoding="utf-8"))

    def load(self, **environ):
        secrets = read_env_file(self.folder / ".env") if (self.folder / ".env").exists() else {}
        return load(self.folder / "agent.json", secrets | environ)

    def shown(self):
        """All but the private files."""
        return self.report + "".join(file.read_text(encoding="utf-8") for file in self.folder.glob("*.json"))


def save(file, document):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(document if isinstance(document, str) else json.dumps(document), encoding="utf-8")
    return file


def run_import(source, folder, *options):
    arguments = ["import", str(source), "--config", str(folder), *options]
    with patch.object(output, "_secrets", set()):  # or this process would hide them from later tests
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    return Imported(folder, done.exit_code, done.output)
