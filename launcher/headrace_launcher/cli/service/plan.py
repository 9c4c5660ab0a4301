"""What a service is to be, and the steps that make it so.

A service's environment variables, which are kept in a file that other accounts cannot read.
"""

import io
import os
import re
from collections import UserDict
from collections.abc import Callable, ItemsView, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dotenv.parser import parse_stream

from headrace.errors import ConfigError, unreadable
from headrace.site_config.load import Configuration, load
from headrace.targets.settings import FileTarget
from headrace_launcher.runtime.data_folder import DataFolder
from headrace_launcher.terminal.log import log_file

STOP_LIMIT = 20
"""Seconds. The agent needs 10."""
RESTART_DELAY = 5


@dataclass(frozen=True)
class Step:
    description: str
    take: Callable[[], object]
    detail: str = ""
    """Shown in a dry run."""


@dataclass(frozen=True)
class Service:
    name: str
    account: str
    configuration: Configuration
    variables_file: Path
    variables: dict[str, str] = field(repr=False)

    @property
    def data_dir(self) -> Path:
        return self.configuration.agent.data_dir.resolve()

    def config_files(self) -> list[Path]:
        """With the secrets and certificates that they name."""
        return [file.absolute() for file, content in self.configuration.files.items() if content is not None]

    def target_files(self) -> list[Path]:
        targets = self.configuration.targets.values()
        return [target.path.resolve() for target in targets if isinstance(target, FileTarget)]

    def written_files(self) -> list[Path]:
        """Those outside the data folder."""
        files = [*self.target_files(), *(source.records_file for source in self.configuration.sources.values())]
        files += filter(None, [log_file(self.configuration)])
        return [file for file in map(Path.resolve, files) if not file.is_relative_to(self.data_dir)]

    def written_folders(self) -> list[Path]:
        return list(dict.fromkeys(file.parent for file in self.written_files()))

    def refuse_shared_data_folder(self) -> None:
        """The folder is about to be given to the service's account, with all that is in it."""
        names = {path.name for path in self.data_dir.glob("*")} - {"lost+found"}
        is_foreign = names and not names & {"spool.db", "agent.lock"}
        is_public = os.name == "posix" and names and self.data_dir.stat().st_mode & 0o002
        if is_foreign or is_public or self.configuration.file.resolve().is_relative_to(self.data_dir):
            raise ConfigError(
                f"The data folder {self.data_dir} has other uses, so it cannot be given to the service's account",
                "Set dataDir to a folder of its own, and move spool.db and sources there if they exist.",
            )

    def create_data_folder(self) -> None:
        """Fails if an agent that was started by hand is using it."""
        with DataFolder(self.data_dir).claimed():
            pass


MAX_BYTES = 2**20
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Read by the agent or its drivers without being named in the configuration.
_IMPLICIT = re.compile(r"HEADRACE__.*|ODBC(SYS|INST)?INI|FREETDSCONF|TNS_ADMIN", re.IGNORECASE)
_UNSET = re.compile(r"the environment variable (.+) is not set$")


class _Watched(UserDict[str, str]):
    """Notes the variables that are asked for by name."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.data = dict(variables)
        self.asked: set[str] = set()

    def __getitem__(self, name: str) -> str:
        self.asked.add(_spelled(name))
        return self.data[_spelled(name)]

    def __contains__(self, name: object) -> bool:
        self.asked.add(_spelled(str(name)))
        return _spelled(str(name)) in self.data

    def items(self) -> ItemsView[str, str]:
        return self.data.items()


def _spelled(name: str) -> str:
    return name.upper() if os.name == "nt" else name


def read(file: Path) -> dict[str, str]:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ConfigError(f"{file} is over {MAX_BYTES >> 20} MB", "Check that it is a file of variables.")
        # Windows PowerShell writes UTF-16.
        text = content.decode("utf-16" if content.startswith(b"\xff\xfe") else "utf-8-sig")
    except OSError as error:
        raise unreadable(file, error) from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8 text", "Save it as UTF-8.") from None
    variables = {}
    for line in parse_stream(io.StringIO(text, newline=None)):
        if line.error or (line.key and (line.value is None or "=" in line.key)) or "\0" in line.original.string:
            raise ConfigError(f"{file}, line {line.original.line} is not NAME=value", "Check its = and its quotes.")
        if line.key and line.value is not None:
            variables[_spelled(line.key)] = line.value
    return variables


def text_of(variables: Mapping[str, str]) -> str:
    """In the spelling on which systemd and `read` agree."""
    lines = ["# The variables of a Headrace service. Restart it after a change."]
    for name, value in sorted(variables.items()):
        if not _NAME.fullmatch(name):
            raise ConfigError(f'A service cannot have a variable named "{name}"', "Use letters, digits and _.")
        lines.append(name + '="' + value.replace("\\", "\\\\").replace('"', '\\"') + '"')
    return "\n".join([*lines, ""])


def load_with(file: Path, given: Mapping[str, str]) -> tuple[Configuration, dict[str, str]]:
    """The configuration, and the service's variables: those given, and what else it needs of this process's."""
    environ = _Watched({**os.environ, **given})
    configuration = _load_or_name_unset(file, environ)
    needed = {name: value for name, value in os.environ.items() if name in environ.asked or _IMPLICIT.fullmatch(name)}
    variables = needed | dict(given)
    # The service starts in another folder.
    files = [f"{name}_FILE" for name in environ.asked if variables.get(f"{name}_FILE")]
    return configuration, variables | {name: str(Path(variables[name]).absolute()) for name in files}


def _load_or_name_unset(file: Path, environ: _Watched) -> Configuration:
    unset: list[str] = []
    while True:
        try:
            configuration = load(file, environ)
        except ConfigError as error:
            if (found := _UNSET.search(error.reason)) and found[1] not in unset:
                unset.append(found[1])
                environ[_spelled(found[1])] = "1"  # stands in, so that the next one shows
                continue
            if not unset:
                raise
        if not unset:
            return configuration
        raise ConfigError(
            f"{file} needs variables that are not set: {', '.join(unset)}",
            "Write them as NAME=value lines in a file, and name it with --env-file. sudo does not pass on your own.",
        )
