"""Where the configuration goes, how it is laid out, and writing it whole or not at all."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from headrace.base.atomic_file import drafts_for, write_draft
from headrace.errors import ConfigError, Fault

_WIDTH = 120


def agent_file(given: Path | None) -> Path:
    path = Path(given or os.environ.get("HEADRACE_CONFIG") or "agent.json").absolute()
    try:
        is_file = path.is_file() or (path.suffix.casefold() == ".json" and not path.is_dir())
    except OSError as error:
        raise ConfigError(f"{path} cannot be used: {error.strerror}", "Choose another place with --config.") from None
    return path if is_file else path / "agent.json"


def source_file(agent: Path, alias: str) -> Path:
    stem = re.sub(r"[^\w-]", "_", alias)
    return agent.with_name(
        f"{stem}-source.json" if f"{stem}.json".casefold() == agent.name.casefold() else f"{stem}.json"
    )


def refuse_existing(files: Iterable[Path], remedy: str) -> None:
    for file in files:
        if os.path.lexists(file):
            raise ConfigError(f"{file} exists already", remedy)


class Private(str):
    """The text of a file that no other account may read."""


def write_all(documents: Mapping[Path, object]) -> None:
    """Each is JSON, or `Private`. No file is replaced until all are on disk. They appear in the order given."""
    with drafts_for(documents) as drafts:
        try:
            for file, draft in drafts.items():
                file.parent.mkdir(parents=True, exist_ok=True)
                _write(draft, documents[file])
            for file, draft in drafts.items():
                draft.replace(file)
        except OSError as error:
            raise Fault(f"{file} cannot be written: {error.strerror}", "Choose another place with --config.") from None


def _write(draft: Path, document: object) -> None:
    if sys.platform == "win32" and isinstance(document, Private):
        from headrace.base.windows_acl import own_sid, write_secret

        write_secret(draft, document, own_sid())
        return
    text, mode = (document, 0o600) if isinstance(document, Private) else (laid_out(document) + "\n", 0o666)
    write_draft(draft, text, mode)


def laid_out(value: object, margin: str = "", lead: int = 0) -> str:
    """JSON in which whatever fits a line has one."""
    flat = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, dict | list) or (margin and len(margin) + lead + len(flat) < _WIDTH):
        return flat
    inner = margin + "  "
    if isinstance(value, dict):
        keys = [f"{laid_out(key)}: " for key in value]
        lines = [key + laid_out(member, inner, len(key)) for key, member in zip(keys, value.values(), strict=True)]
    elif len(value) == 1:
        return f"[{laid_out(value[0], margin, lead + 2)}]"
    else:
        lines = []
        for member in value:
            text = laid_out(member, inner)
            if isinstance(member, str) and lines and len(inner + lines[-1] + text) + 2 < _WIDTH:
                lines[-1] += f", {text}"
            else:
                lines.append(text)
    return f"{flat[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{margin}{flat[-1]}"
