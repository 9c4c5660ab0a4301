"""Finds and reads another product's files, as people and Windows programs save them.

What an import will write, and what it has to say about it.

Tries converted settings against the models that are installed, and against the agent's own loading.

Takes the secrets out of settings, and leaves placeholders.
"""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel, ValidationError

from headrace.base.secrets import redact, secrets_in
from headrace.config.documents import MAX_DEPTH, key_in, read_document
from headrace.errors import ConfigError
from headrace.site_config.load import load
from headrace.site_config.write import Private, laid_out
from headrace_launcher.terminal import output

_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\r\n]*|/\*[\s\S]*?(?:\*/|\Z)")
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[}}\]])")


def read(file: Path, list_key: str = "") -> dict[str, Any]:
    """JSON with the comments and trailing commas that .NET allows. A bare list is taken as the member `list_key`."""

    def as_json(content: bytes) -> str:
        text = content.decode(json.detect_encoding(content))
        for pattern in _COMMENT, _LAST_COMMA:  # blanked, so that a message has the right line and column
            text = pattern.sub(lambda found: found[1] or re.sub(r".", " ", found[0]), text)
        return f'{{"{list_key}": {text}}}' if list_key and text.lstrip().startswith("[") else text

    document = read_document(file, as_json)
    _refuse_unusable(document, file, 0)
    return document


def _refuse_unusable(value: object, file: Path, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ConfigError(f"{file} nests more than {MAX_DEPTH} levels deep", "Check that it is the right file.")
    if isinstance(value, str) and re.search("[\0\ud800-\udfff]", value):
        raise ConfigError(f"{file} has a \\u escape that stands for no character", "Remove it.")
    for each in (*value, *value.values()) if isinstance(value, dict) else value if isinstance(value, list) else ():
        _refuse_unusable(each, file, depth + 1)


def take(document: dict[str, Any], key: str, default: Any = None) -> Any:
    """Removes a member, so that what is left over can be listed. Null counts as absent."""
    value = document.pop(key_in(document, key), None)
    return default if value is None else value


def take_text(document: dict[str, Any], key: str) -> str:
    return str(take(document, key, "")).strip()


def take_object(document: dict[str, Any], key: str) -> dict[str, Any]:
    """Anything but an object stays, to be listed."""
    return dict(take(document, key, {})) if isinstance(document.get(key_in(document, key)), dict | None) else {}


def is_yes(value: object) -> bool:
    return str(value).strip().casefold() in ("true", "yes", "1", "sspi")


def find(folders: Iterable[Path], typed: str) -> Path | None:
    """A file by a path that may have been written on another machine: the longest end of it that is in a folder."""
    parts = PureWindowsPath(typed).parts[-MAX_DEPTH:]
    starts = list(folders)
    for skipped in range(len(parts)):
        for folder in starts:
            if found := _below(folder, parts[skipped:]):
                return found
    return None


def _below(path: Path, parts: Iterable[str]) -> Path | None:
    try:
        for part in parts:
            name = part.replace("\\", "/")
            if not (path / name).exists():
                name = next((each.name for each in path.iterdir() if each.name.casefold() == name.casefold()), name)
            path /= name
        return path.resolve() if path.is_file() else None
    except OSError:
        return None


_ALSO_SECRET = re.compile(r"(api|access|function|subscription).?key$|keyvalue$|authorization|cookie|credential")
_ABOUT_A_SECRET = re.compile(r"(endpoint|url|path|file|name|param|header|column|location)$")
_PLAIN_HEADERS = ("accept", "accept-language", "accept-encoding", "content-type", "user-agent")
IN_AN_ADDRESS = re.compile(
    r"(://[^/@:\s]*+:)([^/@\s]++)(?=@)|([?&][\w-]{0,40}(?:key|token|secret|password|sig|code)=)([^&#\s]+)",
    re.IGNORECASE,
)
STANDS_IN = re.compile(r"((Bearer|Basic) )?(\$\{\{ *\w+ *\}\}|[{\[](vars|params)\.\w+[}\]])+")
_UNQUOTABLE = re.compile(r"['\\\x00-\x1f]")


class Vault:
    def __init__(self) -> None:
        self.variables: dict[str, str] = {}

    def keep(self, secret: str, *words: str) -> str:
        """Returns the placeholder."""
        base = re.sub(r"^(?=\d|HEADRACE|KAFKA)", "_", "_".join(re.findall("[A-Z0-9]+", " ".join(words).upper()))[-80:])
        # Its name is what makes the agent hide a variable's value.
        base += "" if secrets_in(secret, base) and not base.endswith("_FILE") else "_SECRET"
        name, number = base, 1
        while name in self.variables:
            number += 1
            name = f"{base}_{number}"
        self.variables[name] = secret
        output.hide([secret])
        return f"${{{{ {name} }}}}"

    def without_secrets(self, value: Any, *keys: str) -> Any:
        """`keys` lead to the value, from the name of its source."""
        if isinstance(value, dict):
            return {key: self.without_secrets(member, *keys, key) for key, member in value.items()}
        if isinstance(value, list):
            return [self.without_secrets(member, *keys) for member in value]
        if isinstance(value, bool | None) or value == "":
            return value
        if names_a_secret(keys[-2].casefold(), keys[-1].casefold()) and not STANDS_IN.fullmatch(str(value)):
            return self.keep(str(value), keys[0], keys[-1])
        if not isinstance(value, str):
            return value
        return IN_AN_ADDRESS.sub(lambda found: self._in_address(found, keys), value)

    def files(self, env_file: Path) -> dict[Path, Private]:
        """A shell, Compose and `service install` agree only on plain single quotes. Other secrets get a file each."""
        files, lines = {}, []
        for name, secret in self.variables.items():
            if _UNQUOTABLE.search(secret):
                own = env_file.with_name(f".env.{name}")
                files[own] = Private(secret)
                path = own.as_posix()
                lines.append(f'{name}_FILE="{path}"\n' if "'" in path else f"{name}_FILE='{path}'\n")
            else:
                lines.append(f"{name}='{secret}'\n")
        return files | {env_file: Private("".join(lines))} if lines else {}

    def _in_address(self, found: re.Match[str], keys: tuple[str, ...]) -> str:
        lead, secret = found[1] or found[3], found[2] or found[4]
        return found[0] if secret.startswith(("[", "{", "${{")) else lead + self.keep(secret, keys[0], keys[-1])


def names_a_secret(parent: str, key: str) -> bool:
    """Both in lower case."""
    if parent.endswith("headers"):
        return key not in _PLAIN_HEADERS
    if parent == "pagination" or _ABOUT_A_SECRET.search(key):
        return False
    if key == "key":  # also a column of a SQL lookup
        return parent != "lookup"
    return bool(
        secrets_in("any", key) or _ALSO_SECRET.search(key) or (key == "value" and re.search("auth|key", parent))
    )


@dataclass
class Part:
    """A source, or the agent's own settings."""

    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def dropped(self, keys: Iterable[str], within: str = "") -> None:
        """Names them, but never their values, which may be secrets."""
        if listed := ", ".join(within + key for key in keys):
            self.notes.append(f"Not carried over: {listed}.")


@dataclass
class Source(Part):
    type: str = ""
    entry: dict[str, Any] = field(default_factory=dict)
    """What agent.json says of it, beside its type and its file."""
    enabled: bool = True
    problem: str = ""
    """Why it cannot run as it is."""


@dataclass
class Plan:
    vault: Vault
    zone: str | None
    agent: Part = field(default_factory=lambda: Part("agent.json"))
    sources: list[Source] = field(default_factory=list)
    site: str = ""
    _taken: set[str] = field(default_factory=set)

    def add_source(self, wanted: str, source_type: str) -> Source:
        """Its name becomes a valid alias that no other has."""
        base = "".join("_" if each in "/:{}[]" or each < " " else each for each in wanted)[:64].strip() or source_type
        alias, number = base, 1
        while alias.casefold() in self._taken:
            number += 1
            alias = f"{base[:56]}-{number}"
        self._taken.add(alias.casefold())
        source = Source(alias, type=source_type)
        if wanted and alias != wanted:
            source.notes.append(f'"{wanted}" is taken or cannot be an alias, so the paths begin with "{alias}".')
        self.sources.append(source)
        return source


_UNKNOWN = re.compile(r'Value error, "(.*)" is not a setting\.', re.DOTALL)
_VARIABLE = re.compile(r"\$\{\{\s*+([^{}\s]++)\s*+\}\}")
_MOST_ROUNDS = 100


def drop_unknown(model: type[BaseModel], settings: dict[str, Any]) -> list[str]:
    """Removes the keys that the model refuses as unknown, and returns their names.

    The model is asked, rather than its fields read, since it may take other names for them.
    """
    dropped: dict[str, None] = {}
    for _ in range(_MOST_ROUNDS):  # each finds one key in each object
        try:
            model.model_validate(settings)
            break
        except ValidationError as error:
            found = [
                _drop(settings, each["loc"], key[1]) for each in error.errors() if (key := _UNKNOWN.match(each["msg"]))
            ]
        if not any(found):
            break
        dropped |= dict.fromkeys(filter(None, found))
    return list(dropped)


def _drop(holder: Any, steps: tuple[int | str, ...], key: str) -> str:
    trail = ""
    for step in steps:
        if isinstance(holder, dict) and (own := key_in(holder, str(step))) in holder:
            holder, trail = holder[own], f"{trail}{own}."
        elif isinstance(holder, list) and isinstance(step, int) and step < len(holder):
            holder = holder[step]
    if not isinstance(holder, dict) or key not in holder:
        return ""
    del holder[key]
    return trail + key


def variables_named(document: object) -> list[str]:
    return [name for name in dict.fromkeys(_VARIABLE.findall(laid_out(document))) if name.casefold() != "drivers"]


def refusal(agent: dict[str, Any], secrets: dict[str, str]) -> str:
    """Why an agent with these settings would not start, or "". A variable that is not set yet gets a stand-in."""
    document = {"siteName": "any"} | agent
    environ = {name: secrets.get(name) or os.environ.get(name) or "1" for name in variables_named(document)}
    with TemporaryDirectory() as folder:
        file = Path(folder, "agent.json")
        file.write_text(laid_out(document), encoding="utf-8")
        try:
            load(file, environ)
        except ConfigError as error:
            reason = str(error).replace(f"{file}: ", "").replace(f"{folder}{os.sep}", "")
            return redact(reason, (secrets[name] for name in environ if name in secrets))
    return ""
