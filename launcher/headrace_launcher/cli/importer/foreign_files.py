"""Finds and reads another product's files, as people and Windows programs save them."""

import re
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import Any

from headrace.config.documents import MAX_DEPTH, decode, key_in, read_document
from headrace.errors import ConfigError

_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\r\n]*|/\*[\s\S]*?(?:\*/|\Z)")
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[}}\]])")


def read(file: Path, list_key: str = "") -> dict[str, Any]:
    """JSON with the comments and trailing commas that .NET allows. A bare list is taken as the member `list_key`."""

    def as_json(content: bytes) -> str:
        text = decode(content)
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
