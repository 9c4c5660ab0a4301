"""Turns a form into a raw document. A field that was not changed gives back the very value that it was made from."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from headrace.config.settings import seconds
from headrace.errors import Keys
from headrace_launcher.web.console.forms.fields import (
    ABSENT,
    Field,
    entries,
    listed,
)


def assemble(field: Field, trail: Keys = ()) -> Any:
    """Also notes each field's trail, and the mistakes that no document could hold."""
    field.trail = trail
    if not field.present:
        return None if field.raw is None else ABSENT
    if field.spec.kind in ("group", "map"):
        return _object(field)
    if field.spec.kind == "list":
        return _list(field)
    return field.raw if field.text == field.opened else _value(field)


def _object(field: Field) -> Any:
    made = dict(field.raw) if field.is_dict else {}
    for member in field.members:
        made[member.key] = assemble(member, (*field.trail, member.key))
    if field.spec.kind == "map":
        made = _with_entries(field, made)
    made = {key: value for key, value in made.items() if value is not ABSENT}
    if made or field.spec.required or field.spec.optional or not field.spec.key:
        return made
    return ABSENT if field.is_dict and field.raw else field.raw


def _with_entries(field: Field, given: dict[str, Any]) -> dict[str, Any]:
    numbers = {key: number for number, (key, _) in enumerate(entries(field.spec, field.raw))}
    places = [(key, numbers.get(key)) for key in given] + [("", n) for n in field.items if n >= len(numbers)]
    made: dict[str, Any] = {}
    for key, number in places:
        if number is None or number not in field.items:
            if number not in field.removed and given[key] is not ABSENT:
                made[key] = given[key]
            continue
        item = field.items[number]
        value = assemble(item, (*field.trail, item.key))
        if item.key in made or (item.key != key and given.get(item.key, ABSENT) is not ABSENT):
            item.errors.append("This name is given twice. Remove or rename one.")
        elif item.key or (item.raw is not ABSENT and not key):
            made[item.key] = "" if value is ABSENT else value
        elif value not in (ABSENT, {}):
            item.errors.append("This has no name. Give it one, or remove it.")
    return made


def _list(field: Field) -> Any:
    spec, before = field.spec, listed(field.raw)
    is_same = field.text == field.opened
    if not is_same and field.text.casefold() == spec.hints.get("null"):
        return None
    made = [] if is_same else [line.strip() for line in field.text.split("\n") if line.strip()]
    for member, number in _numbered(field):
        if number is None:
            made += [member] if is_same else []
        elif number in field.items:
            made.append(assemble(field.items[number], (*field.trail, len(made))))
        elif number not in field.removed and member is not ABSENT:
            made.append(member)
    return field.raw if made == before else made or ABSENT


def _numbered(field: Field) -> Iterator[tuple[Any, int | None]]:
    """The list's members in their order, and then the new ones. A plain name has no number."""
    number = 0
    for member in listed(field.raw):
        is_name = field.spec.takes_names and not isinstance(member, dict)
        yield member, None if is_name else number
        number += not is_name
    yield from ((ABSENT, added) for added in range(number, field.count))


def _value(field: Field) -> Any:
    spec, text = field.spec, field.text
    if not text or (text == spec.default and not spec.required):
        return ABSENT
    if spec.choices:
        return spec.literals.get(text, text)
    if spec.kind == "json" and not text.startswith("${{"):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            field.errors.append('This is not JSON. Write it like {"name": "value"}, with straight quotes.')
    if spec.kind == "duration" and spec.default:
        with suppress(ValueError):
            if seconds(text) == seconds(spec.default):
                return ABSENT
    return _number(text) if spec.kind in ("number", "duration") else text


def _number(text: str) -> int | float | str:
    """It stays text unless a JSON number has the same digits. The model then reads it, or says why not."""
    for kind in (int, float):
        with suppress(ValueError):
            if str(number := kind(text)) == text and text[-1].isdigit():
                return number
    return text
