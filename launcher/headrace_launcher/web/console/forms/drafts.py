"""What the agent remembers of an open form, because the browser must not be given it."""

import secrets
import threading
import time
from dataclasses import dataclass, field

from headrace_launcher.web.console.forms.config_file import Document, Section

MOST = 16
KEPT_FOR = 4 * 3600


@dataclass(repr=False)
class Draft:
    section: Section
    kind: str
    former: str | None
    """The alias in the file. None for an entry that is yet to be created."""
    on_disk: Document | None
    """The entry when the form was opened."""
    start: Document
    """What the fields are laid over."""
    config_file: str = ""
    held: dict[str, str] = field(default_factory=dict)
    secret_in: set[str] = field(default_factory=set)
    """The keys of `start` under which a secret is not on disk yet."""
    passed: Document | None = None
    """The settings that last passed a test."""
    asked: Document | None = None
    """The document about which the user was last asked to confirm."""
    warned_of: set[tuple[str, str]] = field(default_factory=set)
    """The addresses for which the user was last asked about saved secrets."""
    id: str = field(default_factory=secrets.token_urlsafe)


class Drafts:
    def __init__(self) -> None:
        self._kept: dict[str, tuple[float, Draft]] = {}
        self._lock = threading.Lock()

    def keep(self, draft: Draft) -> None:
        with self._lock:
            self._kept.pop(draft.id, None)
            fresh = [(key, kept) for key, kept in self._kept.items() if kept[0] > time.monotonic()]
            self._kept = dict(fresh[-MOST + 1 :]) | {draft.id: (time.monotonic() + KEPT_FOR, draft)}

    def find(self, key: str) -> Draft | None:
        until, draft = self._kept.get(key, (0.0, None))
        return draft if until > time.monotonic() else None

    def drop(self, draft: Draft) -> None:
        with self._lock:
            self._kept.pop(draft.id, None)
