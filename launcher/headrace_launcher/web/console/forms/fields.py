"""A form as a tree of fields: a raw document, with what was posted laid over it.

A field is named by its place in the document as it was opened, and a member that is removed leaves its number unused.
So a post means the same whenever it arrives, and whatever it does not mention stays as it is.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from headrace.base.secrets import PLACEHOLDERS, is_withheld, secrets_in, secrets_within
from headrace.config.documents import key_in
from headrace.config.settings import squeezed
from headrace.errors import Keys
from headrace_launcher.web.console.forms.addresses import harmless_start
from headrace_launcher.web.console.forms.schema import Spec, as_text

ABSENT: Any = object()
MOST_FIELDS = 2000
"""Further members of the file's lists are kept, but not shown."""
MOST_ADDED = 200


@dataclass(eq=False, repr=False)
class Field:
    spec: Spec
    name: str
    raw: Any
    parent: "Field | None"
    key: str
    """As the document spells it, or as it was typed."""
    opened: str = ""
    text: str = ""
    secret: bool = False
    """The whole text is a secret."""
    retyped: bool = False
    members: list["Field"] = field(default_factory=list)
    """One for each of `spec.members`."""
    items: dict[int, "Field"] = field(default_factory=dict)
    count: int = 0
    removed: set[int] = field(default_factory=set)
    unseen: int = 0
    present: bool = True
    trail: Keys = ()
    """Its place in the document that the form makes."""
    errors: list[str] = field(default_factory=list)
    override: str = ""
    asks_consent: bool = False
    has_consent: bool = False

    @property
    def within(self) -> str:
        """The key of the object around it. A list's members have none of their own."""
        return (self.parent.key or self.parent.within) if self.parent else ""

    @property
    def secrets(self) -> list[str]:
        found = [self.text] if self.secret else secrets_within(self.text, self.key, self.within)
        if self.spec.kind == "json" and self.text:
            with suppress(ValueError, RecursionError):
                found += secrets_in(json.loads(self.text))
        return [secret for secret in found if secret and not _is_placeholder(secret)]

    @property
    def concealed(self) -> bool:
        return self.secret or bool(self.secrets)

    @property
    def is_nameless(self) -> bool:
        return bool(self.parent and self.parent.spec.kind == "map" and not self.key)

    @property
    def reminder(self) -> str:
        """What may be shown of a concealed text."""
        return self.text if _is_placeholder(self.text) else "" if self.secret else harmless_start(self.text)

    @property
    def is_first(self) -> bool:
        is_set = self.text not in (self.spec.default, "") or self.raw not in (ABSENT, None, "", [], {})
        return self.spec.first or is_set or bool(self.override)

    @property
    def unknown_keys(self) -> list[str]:
        known = {member.key for member in self.members}
        return [key for key in self.raw if key not in known] if self.parent and self.is_group else []

    @property
    def is_group(self) -> bool:
        return self.spec.kind == "group" and self.present and self.is_dict

    @property
    def is_dict(self) -> bool:
        return isinstance(self.raw, dict)

    @property
    def title(self) -> str:
        """Names it among all the form's fields."""
        above = self.parent.title if self.parent and self.parent.parent and self.parent.name != "config" else ""
        if self.parent and self in self.parent.wrappers:
            return above
        own = self.spec.label or self.key or f"{int(self.name.rpartition('.')[2] or 0) + 1}"
        return f"{above} › {own}" if above else own

    @property
    def is_section(self) -> bool:
        """Whether it takes a row of its own, under a heading."""
        is_plain = self.spec.takes_names and not self.items
        return self.present and not is_plain and self.spec.kind in ("group", "map", "list")

    @property
    def wrappers(self) -> list["Field"]:
        """Members that only the file's layout calls for. Their own members are shown as this field's."""
        return [each for each in self.members if each.spec.kind == "group" and "inline" in each.spec.hints]

    @property
    def shown(self) -> list["Field"]:
        """The members in the order of the page. A setting that may stand in a wrapper too is offered once."""
        own = [each for each in self.members if each not in self.wrappers and "moved" not in each.spec.hints]
        keys = {each.spec.key for each in own}
        own += [each for one in self.wrappers for each in one.members if each.is_first or each.spec.key not in keys]
        return sorted(own, key=lambda each: ("address" not in each.spec.hints, each.is_section, not each.spec.first))

    def walk(self) -> Iterator["Field"]:
        yield self
        for child in (*self.members, *self.items.values()):
            yield from child.walk()

    def member(self, key: str) -> "Field | None":
        return next((member for member in self.members if member.spec.key == key), None)

    def nearest(self, key: str) -> "Field | None":
        return self.member(key) or (self.parent.nearest(key) if self.parent else None)


def _is_placeholder(text: str) -> bool:
    return bool(PLACEHOLDERS.fullmatch(text.strip()))


def listed(raw: Any) -> list[Any]:
    return raw if isinstance(raw, list) else [] if raw in (ABSENT, None, "") else [raw]


def entries(spec: Spec, raw: Any) -> list[tuple[str, Any]]:
    """The members of a list or a map, other than names and those with a control of their own."""
    if spec.kind == "list":
        return [("", member) for member in listed(raw) if _is_item(spec, member)]
    given = raw if isinstance(raw, dict) else {}
    known = {_key_of(member, given) for member in spec.members}
    return [(key, value) for key, value in given.items() if key not in known]


def _is_item(spec: Spec, member: Any) -> bool:
    return not spec.takes_names or isinstance(member, dict)


def _key_of(spec: Spec, given: Mapping[str, Any]) -> str:
    spellings = (key_in(given, key) for key in (spec.key, *spec.hints.get("also", ())))
    return next((key for key in spellings if key in given), spec.key)


def _fits(spec: Spec, raw: Any) -> bool:
    if raw is ABSENT or raw is None:
        return True
    if spec.kind in ("group", "map"):
        return isinstance(raw, dict)
    return not any(isinstance(each, list if spec.item else list | dict) for each in listed(raw))


def _opened(spec: Spec, raw: Any) -> str:
    if raw is None and "null" in spec.hints:
        return str(spec.hints["null"])
    if raw is ABSENT or raw is None:
        return spec.default if spec.choices else ""
    if spec.kind == "json":
        return raw.strip() if isinstance(raw, str) else json.dumps(raw, indent=2, ensure_ascii=False)
    text = _tidy("\n".join(as_text(each) for each in listed(raw) if spec.kind != "list" or not _is_item(spec, each)))
    return next((choice for choice in spec.choices if squeezed(choice) == squeezed(text)), text)


def _tidy(text: str) -> str:
    """Browsers change line endings."""
    return re.sub(r"\r\n?", "\n", text).strip()


class FieldBuilder:
    def __init__(self, posted: Mapping[str, str], held: dict[str, str], is_new: bool) -> None:
        """`held` keeps what was typed and cannot be sent back, from one post to the next."""
        self._posted, self._held, self._is_new = posted, held, is_new
        self._made = 0
        self._verb, _, self._subject = posted.get("do", "").partition(" ")

    def field(self, spec: Spec, name: str, raw: Any, parent: Field | None = None, key: str = "") -> Field:
        self._made += 1
        if not _fits(spec, raw):
            spec = replace(spec, kind="json", choices={}, members=())
        made = Field(spec, name, raw, parent, key)
        if spec.optional:
            was = self._posted.get(f"{name}:present", "1" if made.is_dict else "") == "1"
            made.present = self._verb == "add" if self._subject == name else was
        given = raw if isinstance(raw, dict) else {}
        for member in spec.members if made.present else ():
            own = _key_of(member, given)
            place = f"{name}.{member.key}".lstrip(".")
            made.members.append(self.field(member, place, given.get(own, ABSENT), made, own))
        if spec.item and spec.kind in ("list", "map"):
            self._fill_items(made, spec.item)
        if spec.kind not in ("group", "map"):
            self._fill_text(made)
        return made

    def _fill_items(self, made: Field, item: Spec) -> None:
        name, found = made.name, entries(made.spec, made.raw)
        least = int(self._is_new and made.spec.required and made.spec.kind == "list" and not made.spec.takes_names)
        count = next(iter(_numbers(self._posted.get(f"{name}:count", ""))), least)
        count += (self._verb, self._subject) == ("add", name)
        made.count = min(max(count, len(found)), len(found) + MOST_ADDED)
        made.removed = set(_numbers(self._posted.get(f"{name}:removed", "")))
        for number in range(made.count):
            place = f"{name}.{number}"
            if (self._verb, self._subject) == ("remove", place):
                made.removed.add(number)
            key, raw = found[number] if number < len(found) else ("", ABSENT)
            if number in made.removed:
                continue
            # What a page showed is read again, even if fields that were added before it have used up the room.
            if self._made > MOST_FIELDS * (2 if raw is ABSENT or f"{place}:shown" in self._posted else 1):
                made.unseen += 1
                continue
            # A secret under another name would no longer be known for one.
            is_fixed = f"{place}:held" in self._posted or (raw is not ABSENT and self._guards(made, item, key))
            typed = self._posted.get(f"{place}:key", key).strip()
            own = key if (is_fixed and key) or typed == key.strip() else typed
            made.items[number] = self.field(item, place, raw, made, own)

    @staticmethod
    def _guards(parent: Field, item: Spec, key: str) -> bool:
        return item.kind == "text" and is_withheld(key, parent.key)

    def _fill_text(self, made: Field) -> None:
        name, spec, held = made.name, made.spec, self._held
        is_by_key = spec.kind in ("text", "json") and bool(made.key) and is_withheld(made.key, made.within)
        made.secret = spec.secret or is_by_key
        made.opened = _opened(spec, made.raw)
        given = self._posted.get(name)
        if given is None or (not given and f"{name}:held" in self._posted):
            if self._posted.get(f"{name}:clear"):
                held[name] = ""
            made.text = held.get(name, made.opened)
        else:
            made.text = given if made.secret else _tidy(given)
            held.pop(name, None)
            if made.concealed and made.text:
                held[name] = made.text
        if self._posted.get(":picking") == name and self._verb != "close":
            self._use_picked(made)
        made.retyped = name in held

    def _use_picked(self, made: Field) -> None:
        picked = [value for name, value in self._posted.items() if name.startswith(":picked")]
        if made.spec.kind == "list":
            offered = {value for name, value in self._posted.items() if name.startswith(":offered")}
            kept = [line for line in made.text.splitlines() if line in picked or line not in offered]
            made.text = "\n".join(dict.fromkeys([*kept, *(each for each in picked if each not in offered)]))
        elif picked:
            made.text = picked[0]


def _numbers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"[0-9]{1,9}", text)]
