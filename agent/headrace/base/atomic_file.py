"""Writing a file whole or not at all: a draft is synced beside it, and then takes its place."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def write_draft(draft: Path, content: str | bytes, mode: int) -> None:
    """The draft must not exist, so that it has `mode` from its first moment. Text gets the system's line ends."""
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
        stream.write(content.replace("\n", os.linesep).encode() if isinstance(content, str) else content)
        stream.flush()
        os.fsync(stream.fileno())


def write_whole(file: Path, content: str | bytes, mode: int) -> None:
    draft = file.with_suffix(".new")
    draft.unlink(missing_ok=True)
    write_draft(draft, content, mode)
    draft.replace(file)


def write_private(file: Path, content: str | bytes) -> None:
    write_whole(file, content, 0o600)


@contextmanager
def drafts_for(files: Iterable[Path]) -> Iterator[dict[Path, Path]]:
    """Names a hidden draft for each file, and in the end removes those that have not taken their place."""
    drafts = {file: file.with_name(f".{file.name}.{os.getpid()}.new") for file in files}
    try:
        yield drafts
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()
