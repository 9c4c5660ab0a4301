"""What is wrong with a source or a table although reading goes on."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from headrace.clients.http_replies import quotable
from headrace.errors import Fault

_EXAMPLES = 3


class Note(NamedTuple):
    """Something for `check` to print."""

    text: str
    remedy: str = ""
    warning: bool = False


class Trouble(NamedTuple):
    """One kind of thing that can be wrong with many tags at once."""

    what: str
    """In the plural, such as "Tags whose history cannot be read"."""
    remedy: str
    is_fault: bool = False
    """It leaves a read incomplete, and so fails `check` and `run --once`."""


class Troubles:
    """Keeps one entry for each kind or topic, so that they stay few. For any thread.

    `Context.troubles` is the source's. A table may have one as its `troubles`. `show` is told of every change.
    """

    def __init__(self, show: Callable[[list[Any]], None] = lambda _: None) -> None:
        self._show = show
        self._lock = threading.RLock()
        self._cases: dict[Trouble, dict[str, str]] = {}
        self._entries: dict[Hashable, tuple[Note | Fault, ...]] = {}

    def __iter__(self) -> Iterator[Note | Fault]:
        with self._lock:
            return iter([entry for entries in self._entries.values() for entry in entries])

    def show(self, topic: Hashable, *entries: Note | Fault) -> None:
        """These take the place of what was shown for the topic."""
        with self._lock:
            self._entries[topic] = entries
            self._show(list(self))

    def clear(self, topic: Hashable) -> None:
        self.show(topic)

    def update(self, trouble: Trouble, cases: Mapping[str, str], mended: Iterable[str] = ()) -> None:
        """Adds names to a kind, and takes others away. `cases` holds a detail, which may be empty, for each name."""
        with self._lock:
            known = self._cases.setdefault(trouble, {})
            for name in mended:
                known.pop(name, None)
            known |= cases
            self.show(trouble, *([_summary(trouble, known)] if known else []))

    def replace(self, trouble: Trouble, cases: Mapping[str, str]) -> None:
        with self._lock:
            self.update(trouble, cases, list(self._cases.get(trouble, ())))


def _summary(trouble: Trouble, cases: Mapping[str, str]) -> Note | Fault:
    examples = [f"{name} ({detail})" if detail else name for name, detail in islice(cases.items(), _EXAMPLES)]
    more = f" and {len(cases) - _EXAMPLES:,} more" if len(cases) > _EXAMPLES else ""
    text = f"{trouble.what}: {', '.join(map(quotable, examples))}{more}"
    return Fault(text, trouble.remedy) if trouble.is_fault else Note(text, trouble.remedy, warning=True)
