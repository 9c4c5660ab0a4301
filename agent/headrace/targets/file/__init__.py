"""The file target: JSON Lines."""

from headrace.targets.contract import Target, Worker
from headrace.targets.file.inspect import check, follow
from headrace.targets.file.target import FileWriter
from headrace.targets.settings import FileTarget

__all__ = ["check", "follow", "open_target"]


def open_target(settings: FileTarget, _site_name: str, worker: Worker) -> Target:
    return FileWriter(settings.path, worker)
