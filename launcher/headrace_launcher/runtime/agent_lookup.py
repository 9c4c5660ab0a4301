"""Finds the running agent, even while its agent.json is broken, missing or names another data folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from headrace.errors import ConfigError, Fault
from headrace.site_config.load import config_path, find_config, find_data_dir, guess_data_dir
from headrace_launcher.runtime.data_folder import DataFolder, Roster

_OR_NAME_IT = "To reach an agent that runs on another data folder, name that folder with --config."


def find_agent(given: Path | None) -> Roster:
    if given and os.path.isdir(given) and (roster := DataFolder(given).running()):  # noqa: PTH112 (it never raises)
        return roster
    failure: Fault
    try:
        folder = find_data_dir(find_config(given))
    except ConfigError as error:
        failure = ConfigError(error.reason, f"{error.remedy} {_OR_NAME_IT}".strip())
    else:
        if roster := DataFolder(folder).running():
            return roster
        failure = Fault(
            f"No agent is running on the data folder {folder}", f"Start one with `headrace run`. {_OR_NAME_IT}"
        )
    file = config_path(given)
    for folder in _likely_folders(file):
        with suppress(Fault):  # another account's folder
            if (roster := DataFolder(folder).running()) and _is_same(Path(roster.config_file), file):
                return roster
    raise failure


def _likely_folders(file: Path) -> Iterator[Path]:
    with suppress(ConfigError):
        yield guess_data_dir(file)
    with suppress(OSError):
        yield from filter(os.path.isdir, file.parent.iterdir())


def _is_same(one: Path, other: Path) -> bool:
    """The file itself may be gone."""
    return one.name == other.name and os.path.realpath(one.parent) == os.path.realpath(other.parent)
