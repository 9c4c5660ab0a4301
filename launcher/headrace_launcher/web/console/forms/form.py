"""One post of a form: its fields, the document that they make, and what is wrong with it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from headrace.base.secrets import redact
from headrace.config.documents import OVERRIDE_PREFIX, Place, key_in, overrides
from headrace.errors import ConfigError, Fault, Keys, Problem
from headrace.site_config.model import Alias
from headrace_launcher.web.console.forms.addresses import addresses
from headrace_launcher.web.console.forms.config_file import Document, Edit
from headrace_launcher.web.console.forms.document import assemble
from headrace_launcher.web.console.forms.drafts import Draft
from headrace_launcher.web.console.forms.entry_types import ALIAS, form_of
from headrace_launcher.web.console.forms.fields import Field, FieldBuilder
from headrace_launcher.web.console.forms.labels import Labels
from headrace_proto.v1.source_pb2 import CheckResponse

_MOVED = "The address has changed. Type this again, or allow the saved one to be sent there."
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
        builder = FieldBuilder(posted, draft.held, is_new=draft.former is None)
        self.root = builder.field(form_of(draft.section, draft.kind), "", draft.start)
        self.entry: Document = assemble(self.root)
        self.alias = str(self.entry.pop(ALIAS, ""))
        self.fields = {each.name: each for each in self.root.walk()}
        self.secrets = [secret for each in self.fields.values() for secret in each.secrets]
        typed = {line.strip() for each in self.fields.values() for line in each.text.splitlines()}
        self.labels = Labels(self.root.spec, typed)
        self.notices: list[tuple[str, str, str]] = []
        """Each has a severity, a reason and a remedy."""
        self.concerns: list[tuple[str, str]] = []
        """What the user must confirm before it is written."""
        self.result: CheckResponse | None = None
        self.with_rows = self.is_restored = False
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

    def fit_to_store(self) -> dict[str, str]:
        """What was posted, without the secrets. A value that has no name yet may turn out to be one."""
        left_out = {each.name for each in self.fields.values() if each.concealed or each.is_nameless}
        return {
            name: text
            for name, text in self._posted.items()
            if name not in left_out and name != "csrf" and not name.endswith(":consent")
        }

    def hide(self, text: object) -> str:
        return redact(str(text), self.secrets)

    def reworded(self, message: object) -> str:
        """A message about these settings, as the form shows it."""
        return self.labels.put_into(self.hide(message))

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
        """Puts each of the loader's problems beside the field that it names, or else above the form."""
        if not (isinstance(fault, ConfigError) and fault.problems):
            self.notices += [("fault", self.reworded(line), "") for line in str(fault).split("\n")]
            return
        own_file = edit.config_file(self.draft.section, alias)
        by_place = {}
        for each in self.fields.values():
            by_place[_place(self.file, (self.draft.section, alias, *each.trail))] = each
            if own_file and each.name.partition(".")[0] == "config":
                by_place[_place(own_file, each.trail[1:])] = each
        for problem in fault.problems:
            if found := _nearest(by_place, problem):
                _quoted_in(found, problem.text).errors.append(_sentence(self.reworded(problem.text)))
            else:
                self.notices.append(("fault", self.hide(problem), ""))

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


def _place(file: Path, keys: Keys) -> Place:
    """Keys match in any letter case."""
    return Place(file, tuple(str(key).strip().casefold() for key in keys))


def _nearest(by_place: Mapping[Place, Field], problem: Problem) -> Field | None:
    """The field at the problem's place, or else the closest one around it."""
    places = (_place(problem.file, problem.keys[:depth]) for depth in range(len(problem.keys), -1, -1))
    return next((by_place[place] for place in places if place in by_place), None)


def _quoted_in(field: Field, reason: str) -> Field:
    """A rule of a whole group often names the setting that would satisfy it."""
    keys = re.findall(r'"(\w+)"', reason)
    return next((each for key in keys for each in field.shown if each.spec.key == key), field)


def _as_in_a_variable(keys: Keys) -> tuple[str, ...]:
    return tuple(re.sub(r"\W", "_", str(key)).casefold() for key in keys)


def _sentence(text: str) -> str:
    """A key keeps its small letter."""
    text = text.replace("this setting is required. Add it.", "this is required.")
    first = text.partition(" ")[0]
    return text[:1].upper() + text[1:] if first.islower() and first.isalpha() else text
