"""Gathers what is wrong with some tags into a few notes, for `Table.troubles`."""

import threading
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from headrace.clients.http_replies import quotable
from headrace.connector.contract import Note

_EXAMPLES = 3


class Trouble(NamedTuple):
    what: str
    """In the plural, such as "Tags whose history cannot be read"."""
    remedy: str


class Troubles:
    """One note for each kind. For any thread."""

    def __init__(self, show: Callable[[list[Note]], None]) -> None:
        self._show = show
        self._lock = threading.RLock()
        self._cases: dict[Trouble, dict[str, str]] = {}

    def update(self, trouble: Trouble, cases: Mapping[str, str], mended: Iterable[str] = ()) -> None:
        """`cases` holds a detail, which may be empty, for each name."""
        with self._lock:
            known = self._cases.setdefault(trouble, {})
            for name in mended:
                known.pop(name, None)
            known |= cases
            self._show([_note(each, found) for each, found in self._cases.items() if found])

    def replace(self, trouble: Trouble, cases: Mapping[str, str]) -> None:
        with self._lock:
            self.update(trouble, cases, list(self._cases.get(trouble, ())))


def _note(trouble: Trouble, cases: Mapping[str, str]) -> Note:
    examples = [f"{name} ({detail})" if detail else name for name, detail in islice(cases.items(), _EXAMPLES)]
    more = f" and {len(cases) - _EXAMPLES:,} more" if len(cases) > _EXAMPLES else ""
    return Note(f"{trouble.what}: {', '.join(map(quotable, examples))}{more}", trouble.remedy, warning=True)
