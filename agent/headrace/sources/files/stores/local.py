"""Finds the files that a path with wildcards stands for."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from headrace.base.names import Pattern, is_pattern
from headrace.errors import Fault, Unreachable
from headrace.sources.files import compressed
from headrace.sources.files.stores.store import Entry, Missing, Store
from headrace.sources.files.url import CONTROL

MAX_FILES, MAX_FOLDERS, MAX_DEPTH = 50_000, 10_000, 20
_UNFINISHED = re.compile(r"^(?:\.|~\$)|\.(?:part|partial|filepart|tmp|temp|crdownload|lock|swp)$", re.IGNORECASE)
_IN_A_FOLDER = re.compile(r"\.(?:csv|tsv|txt|dat|xls[xmb]?|ods)$", re.IGNORECASE)


class _TooMany(Fault):
    def __init__(self, what: str) -> None:
        super().__init__(f"url takes in over {what}", "Narrow it, or move old files away.")


@dataclass
class Search:
    store: Store
    pulse: Callable[[], None]
    files: dict[str, Entry] = field(default_factory=dict)
    faults: dict[str, Fault] = field(default_factory=dict)
    """By the path that could not be looked at."""
    skipped: list[str] = field(default_factory=list)
    """Compressed files that the url would take in if they were not."""
    is_folder: bool = False
    _folders: int = 0

    def run(self, path: str) -> "Search":
        """Raises if the part before the first wildcard cannot be read."""
        parts = path.rstrip("/").split("/")
        fixed = next((index for index, part in enumerate(parts) if is_pattern(part)), None)
        if fixed is not None:
            self._walk("/".join(parts[:fixed]), parts[fixed:], 0)
            return self
        try:
            entry = self.store.entry(path)
        except Missing:  # as for a moment in each rotation
            return self
        if entry.is_folder:
            self.is_folder = True
            self._walk(path.rstrip("/"), ["*"], 0)
            self.skipped = [name for name in self.files if compressed.EXTENSION.search(name)]
            self.files = {name: each for name, each in self.files.items() if _IN_A_FOLDER.search(name)}
        else:
            self.files[path] = entry
        return self

    def _walk(self, folder: str, parts: list[str], depth: int) -> None:
        self._folders += 1
        if self._folders > MAX_FOLDERS or depth > MAX_DEPTH:
            raise _TooMany(f"{MAX_FOLDERS:,} folders or {MAX_DEPTH} levels of them")
        any_depth = parts[0] == "**"
        name, *rest = (parts[1:] or ["*"]) if any_depth else parts
        pattern, below = Pattern(name), []
        for entry in self.store.listing(f"{folder}/" if folder.endswith(":") or not folder else folder):
            if entry.name in (".", "..") or (_UNFINISHED.search(entry.name) and not _UNFINISHED.search(name)):
                continue
            path, matches = f"{folder}/{entry.name}", pattern.match(entry.name) is not None
            wanted = (any_depth or (matches and rest)) if entry.is_folder else matches and not rest
            if wanted and CONTROL.search(entry.name):
                self.faults[ascii(path)] = Fault(f"{path!a} has a name that is not plain text", "Rename it.")
            elif entry.is_folder:
                below += [(path, rest)] * bool(matches and rest) + [(path, parts)] * any_depth
            elif wanted:
                self.files[path] = entry
                if len(self.files) > MAX_FILES:
                    raise _TooMany(f"{MAX_FILES:,} files")
            elif not rest and (packed := compressed.EXTENSION.search(entry.name)):
                stem = entry.name[: packed.start()]
                names = (stem, f"{stem}.{name.rpartition('.')[2]}")  # a.csv.gz, and a.zip
                self.skipped += [path] * any(pattern.match(each) is not None for each in names)
        self.pulse()
        for path, remaining in below:
            try:
                self._walk(path, remaining, depth + 1)
            except (Unreachable, _TooMany):
                raise
            except Fault as fault:
                self.faults[path] = fault


def rotated(store: Store, path: str, size: int) -> list[str]:
    """Files beside this one whose names begin like its own, and that could hold all it had. The likeliest few."""
    folder, _, name = path.rpartition("/")
    stem = name.partition(".")[0]
    beside = [
        entry
        for entry in store.listing(folder or "/")
        if entry.name.startswith(stem) and entry.name != name and entry.size >= size and not entry.is_folder
    ]
    beside.sort(key=lambda entry: (-(entry.modified or 0), entry.size))
    return [f"{folder}/{entry.name}" for entry in beside[:3] if not CONTROL.search(entry.name)]
