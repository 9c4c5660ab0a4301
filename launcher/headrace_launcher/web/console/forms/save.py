"""Replaces configuration files whole, with the mode and the owner that they had."""

import os
import stat
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from headrace.base.atomic_file import drafts_for
from headrace.config.load_trace import Contents, content_of
from headrace.errors import Fault

_REMEDY = (
    "Let the agent's account own the file and write to its folder, or edit the file by hand. "
    "In Docker, mount the whole folder, without :ro."
)


def save(contents: Mapping[Path, bytes], expected: Contents, private: Collection[Path]) -> None:
    """In the order given, and none until all are on disk. A `private` file is closed to other accounts."""
    real = {file: file.resolve() for file in contents}  # a link stays a link
    with drafts_for(real.values()) as drafts:
        try:
            for file in contents:
                drafts[real[file]].unlink(missing_ok=True)
                _write(drafts[real[file]], contents[file], real[file], file in private)
            for file in contents:
                if content_of(file) != expected.get(file):
                    raise Fault(f"{file} was edited at this very moment, so nothing was written", "Try again.")
            for file in contents:
                drafts[real[file]].replace(real[file])
        except OSError as error:
            raise Fault(f"{file} cannot be written: {error.strerror}", _REMEDY) from None


def _write(draft: Path, content: bytes, file: Path, is_private: bool) -> None:
    before = file.stat() if file.exists() else None
    if before and not (before.st_mode & 0o222 and os.access(file, os.W_OK)):
        raise PermissionError(0, "it is read-only")
    if sys.platform == "win32":
        from headrace.base.windows_acl import write_like

        write_like(draft, content, file if before else None, is_private)
    else:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
            if before:
                os.fchown(stream.fileno(), before.st_uid, before.st_gid)
                os.fchmod(stream.fileno(), stat.S_IMODE(before.st_mode) & ~(stat.S_IRWXO if is_private else 0))
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
