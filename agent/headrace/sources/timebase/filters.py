"""A topic's `Filter`. The Historian's grammar is not published, so the two known forms are applied here."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

_TERM = re.compile(
    r'\s*(?:uom\s*\[\s*1\s*\]|fields\s*\[\s*"(?P<field>[^"*\\]+)"\s*\])\s*:\s*"(?P<text>[^"*\\]+)"(?!\S)', re.IGNORECASE
)
_QUOTED_CHARACTERS = 60


class Term(NamedTuple):
    field: str | None
    """None is for the unit."""
    text: str


def terms_of(text: str) -> list[Term]:
    """A ValueError quotes the part that has another form."""
    terms, place = [], 0
    while found := _TERM.match(text, place):
        terms.append(Term(found["field"] and _plain(found["field"]), _plain(found["text"])))
        place = found.end()
    if rest := text[place:].strip():
        raise ValueError(
            f"the filter is not understood from here on: {rest[:_QUOTED_CHARACTERS]!r}. Write terms like "
            'uom[1]:"°F" and Fields["Site"]:"North", with blanks between them and no * or \\ inside. '
            "A tag must match all of them. For alternatives, add a topic for each."
        )
    return terms


def matches(terms: Iterable[Term], units: dict[str, Any], fields: dict[str, Any]) -> bool:
    facts = {Term(_plain(name), _plain(value)) for name, value in fields.items() if value is not None}
    return facts.union([Term(None, _plain(units.get("1", "")))]).issuperset(terms)


def _plain(value: object) -> str:
    return str(value).strip().casefold()
