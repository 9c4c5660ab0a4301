"""What the names of tables and columns suggest, and short ways of naming many."""

import re
from collections.abc import Sequence
from itertools import takewhile

from headrace.base.names import Pattern
from headrace_odbc.client.schema import Entry

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
_FEWEST_FOR_PATTERN = 3


def words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)]


def has_word(name: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in words(name))


def spelling(entry: Entry) -> str:
    return entry.name if entry.visible else f"{entry.schema}.{entry.name}"


def family(name: str) -> str:
    """The same for names that differ only in their numbers."""
    return re.sub(r"\d+", "*", name)


def matching(pattern: str, names: Sequence[str]) -> list[str]:
    compiled = Pattern(pattern)
    return [name for name in names if compiled.match(name) is not None]


def _shared_start(names: Sequence[str]) -> str:
    return "".join(letters[0] for letters in takewhile(lambda each: len(set(each)) == 1, zip(*names, strict=False)))


def pattern_for(names: Sequence[str], everything: Sequence[str]) -> str | None:
    """A pattern with one * that finds these tables and no other."""
    if len(names) < _FEWEST_FOR_PATTERN:
        return None
    # Digits that all share today, such as a year's, belong to the part that varies.
    start = re.sub(r"(?<!\d)(?:(?:19|20)\d\d[\d_-]*|\d+)$", "", _shared_start(names))
    end = _shared_start([name[len(start) :][::-1] for name in names])[::-1].lstrip("0123456789")
    pattern = f"{start}*{end}"
    is_exact = set(matching(pattern, everything)) == set(names)
    return pattern if is_exact and (start or end) else None
