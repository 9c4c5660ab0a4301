"""Keeps a file target from appending to a file that the agent itself depends on."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from headrace.config.documents import Place
from headrace.targets.settings import FileTarget, TargetSettings

_SUFFIX = ".jsonl"
"""None of the agent's own files has it. In a container, only the data folder can be written to."""


def refuse_own_files(
    targets: Mapping[str, TargetSettings], own: Collection[Path], data_dir: Path, place: Place
) -> None:
    for name, target in targets.items():
        if not isinstance(target, FileTarget):
            continue
        path, at = target.path.resolve(), place.below(name, "path")
        if any(_is_same(path, file) for file in own):
            reason = f"{path} is one of the agent's own files, and values would corrupt it"
            raise at.error(reason, f'Name another, such as "values{_SUFFIX}".')
        if path.suffix.casefold() != _SUFFIX and any(_is_same(folder, data_dir) for folder in (path, *path.parents)):
            reason = f"{path} is in the data folder, where values could corrupt the agent's own files"
            raise at.error(reason, f"Name a file elsewhere, or one that ends in {_SUFFIX}.")


def _is_same(one: Path, other: Path) -> bool:
    with suppress(OSError):  # one of them is yet to be made
        return one.samefile(other)
    return os.path.normcase(one) == os.path.normcase(os.path.realpath(other))
