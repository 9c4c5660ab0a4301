"""Files of NAME=value lines: those that --env-file names, and the one that holds a service's variables."""

import io
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from headrace.config.documents import decode
from headrace.errors import ConfigError, unreadable

MAX_BYTES = 2**20
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def variable_name(name: str) -> str:
    """As `os.environ` spells it."""
    return name.upper() if os.name == "nt" else name


def read_env_file(file: Path) -> dict[str, str]:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ConfigError(f"{file} is over {MAX_BYTES >> 20} MB", "Check that it is a file of variables.")
        text = decode(content)
    except OSError as error:
        raise unreadable(file, error) from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8 text", "Save it as UTF-8.") from None
    variables = {}
    for line in parse_stream(io.StringIO(text, newline=None)):
        if line.error or (line.key and (line.value is None or "=" in line.key)) or "\0" in line.original.string:
            raise ConfigError(f"{file}, line {line.original.line} is not NAME=value", "Check its = and its quotes.")
        if line.key and line.value is not None:
            variables[variable_name(line.key)] = line.value
    return variables


def apply_env_file(file: Path) -> None:
    """Where the locale cannot spell one of its variables, the command starts again in Python's UTF-8 mode."""
    variables = read_env_file(file)
    try:
        os.environ.update(variables)
    except UnicodeEncodeError:
        inherited = os.environ | {"PYTHONUTF8": "1"}  # for the children too
        os.execve(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]], inherited)


def env_file_text(variables: Mapping[str, str]) -> str:
    """In the spelling on which systemd and `read_env_file` agree."""
    lines = ["# The variables of a Headrace service. Restart it after a change."]
    for name, value in sorted(variables.items()):
        if not _NAME.fullmatch(name):
            raise ConfigError(f'A service cannot have a variable named "{name}"', "Use letters, digits and _.")
        lines.append(name + '="' + value.replace("\\", "\\\\").replace('"', '\\"') + '"')
    return "\n".join([*lines, ""])
