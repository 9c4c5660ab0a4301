"""What the agent remembers of an open form, because the browser must not be given it.

One post of a form: its fields, the document that they make, and what is wrong with it.
"""

import os
import re
import secrets
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from headrace.base.secrets import redact
from headrace.config.documents import OVERRIDE_PREFIX, Place, key_in, overrides
from headrace.errors import Fault, Keys
from headrace.site_config.model import Alias
from headrace_launcher.web.console.forms.config_file import Document, Edit, Section
from headrace_launcher.web.console.forms.fields import Field, Filling, assemble
from headrace_launcher.web.console.forms.schema import ALIAS, form_of
from headrace_launcher.web.console.forms.secrets import addresses
from headrace_proto.v1.source_pb2 import CheckResponse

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


_MOVED = "The address has changed. Type this again, or allow the saved one to be sent there."
_MOST_COLONS = 5
_ALIASES: TypeAdapter[str] = TypeAdapter(Alias)


@dataclass
class Picker:
    field: Field
    options: dict[str, str]
    left_out: int = 0
    fault: Fault | None = None


class Form:
    def __init__(self, file: Path, draft: Draft, posted: Mapping[str, str]) -> None:
        self.file, self.draft, self._posted = file, draft, posted
        filling = Filling(posted, draft.held, is_new=draft.former is None)
        self.root = filling.field(form_of(draft.section, draft.kind), "", draft.start)
        self.entry: Document = assemble(self.root)
        self.alias = str(self.entry.pop(ALIAS, ""))
        self.fields = {each.name: each for each in self.root.walk()}
        self.secrets = [secret for each in self.fields.values() for secret in each.secrets]
        self.notices: list[tuple[str, str, str]] = []
        """Each has a severity, a reason and a remedy."""
        self.concerns: list[tuple[str, str]] = []
        """What the user must confirm before it is written."""
        self.result: CheckResponse | None = None
        self.with_rows = False
        self.picker: Picker | None = None
        self.focus = ""
        self._mark_overrides()
        self._mark_saved_secrets()

    @property
    def mistaken(self) -> list[Field]:
        return [each for each in self.fields.values() if each.errors]

    @property
    def secret_in(self) -> set[str]:
        typed = (each for each in self.fields.values() if each.retyped and each.secrets)
        return self.draft.secret_in | {str(each.trail[0]) for each in typed}

    def hide(self, text: object) -> str:
        return redact(str(text), self.secrets)

    def is_open(self, folded: list[Field]) -> bool:
        inside = (each for member in folded for each in member.walk())
        return any(
            each.errors or each.name == self.focus or (self.picker and self.picker.field is each) for each in inside
        )

    def alias_mistake(self, edit: Edit) -> str:
        if not self.alias:
            return "This is required."
        try:
            _ALIASES.validate_python(self.alias)
        except ValidationError as error:
            return _sentence(error.errors()[0]["msg"].removeprefix("Value error, "))
        others = {name: None for name in edit.entries(self.draft.section) if name != self.draft.former}
        taken = key_in(others, self.alias)
        return f'There is one called "{taken}" already. Choose another.' if taken in others else ""

    def withhold_saved_secrets(self) -> None:
        for each in self.fields.values():
            if each.asks_consent and not each.has_consent:
                each.errors.append(_MOVED)

    def blame(self, fault: Fault, edit: Edit, alias: str) -> None:
        """Puts each line of the loader's error beside the field that it names."""
        own_file = edit.config_file(self.draft.section, alias)
        by_place = {}
        for each in self.fields.values():
            by_place[str(Place(self.file, (self.draft.section, alias, *each.trail))).lower()] = each
            if own_file and each.name.partition(".")[0] == "config":
                by_place[str(Place(own_file, each.trail[1:])).lower()] = each
        for line in str(fault).split("\n"):
            # A colon may also stand in a path, a key or the reason, so the longest place that is known wins.
            colons = [found.start() for found in re.finditer(": ", line)][:_MOST_COLONS]
            exact = [(by_place.get(line[:end].lower()), end) for end in reversed(colons)]
            around = [(_around(by_place, line[:end]), end) for end in colons[1:2]]
            found, end = next((each for each in (*exact[:-1], *around, *exact[-1:]) if each[0]), (None, 0))
            if found:
                reason = line[end + 2 :]
                _quoted_in(found, reason).errors.append(_sentence(self.hide(reason)))
            else:
                self.notices.append(("fault", self.hide(line), ""))

    def _mark_overrides(self) -> None:
        if not (given := overrides(os.environ)):
            return
        top = (self.draft.section, self.draft.former or self.alias)
        names = {_as_in_a_variable(tuple(keys)): OVERRIDE_PREFIX + "__".join(keys) for keys, _ in given}
        for each in self.fields.values():
            each.override = names.get(_as_in_a_variable((*top, *each.trail)), "")

    def _mark_saved_secrets(self) -> None:
        now = addresses(self.entry)
        if now == addresses(self.draft.start):
            return
        is_same_question, self.draft.warned_of = now == self.draft.warned_of, now
        for each in self.fields.values():
            if each.concealed and (each.override or (each.text and not each.retyped)):
                each.asks_consent = True
                each.has_consent = is_same_question and f"{each.name}:consent" in self._posted


def _around(by_place: Mapping[str, Field], place: str) -> Field | None:
    """The closest field around a place that has none of its own."""
    file, _, trail = place.partition(": ")
    ends = reversed([found.start() for found in re.finditer(r"[.\[]", trail)])
    return next(filter(None, (by_place.get(f"{file}: {trail[:end]}".lower()) for end in ends)), None)


def _quoted_in(field: Field, reason: str) -> Field:
    """A rule of a whole group often names the setting that would satisfy it."""
    keys = re.findall(r'"(\w+)"', reason)
    return next((each for key in keys for each in field.shown if each.spec.key == key), field)


def _as_in_a_variable(keys: Keys) -> tuple[str, ...]:
    return tuple(re.sub(r"\W", "_", str(key)).casefold() for key in keys)


def _sentence(text: str) -> str:
    """A setting's name keeps its small letter."""
    text = text.replace("this setting is required. Add it.", "this is required.")
    first = text.partition(" ")[0]
    return text[:1].upper() + text[1:] if first.islower() and first.isalpha() else text
