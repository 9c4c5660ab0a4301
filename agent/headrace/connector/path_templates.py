"""Paths with typed placeholders, such as WorkOrders/[CustomerId]."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import Annotated, Literal
from uuid import UUID

from pydantic import BeforeValidator

from headrace.config.settings import folded
from headrace.errors import Fault

Argument = int | bool | str | UUID
ParameterType = Annotated[Literal["int", "long", "guid", "bool", "string"], BeforeValidator(folded)]
_PLACEHOLDER = re.compile(r"\[([^\[\]]+)\]")


class BadArgument(Fault):
    """A path fits a template, but a segment is not of its placeholder's type."""


def _whole(bits: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"-?[0-9]{1,19}", text) or not -(2 ** (bits - 1)) <= int(text) < 2 ** (bits - 1):
            raise ValueError
        return int(text)

    return parse


_PARSERS: dict[str, tuple[Callable[[str], Argument], str]] = {
    "int": (_whole(32), "a whole number of 32 bits"),
    "long": (_whole(64), "a whole number of 64 bits"),
    "guid": (UUID, "a GUID"),
    "bool": (lambda text: bool(["false", "true"].index(text.casefold())), "true or false"),
    "string": (str, "text"),
}


@dataclass(frozen=True)
class Template:
    """Raises ValueError, for a settings model to report, if the path and the types do not agree."""

    path: str
    """What follows the alias, unless `is_whole`."""
    types: Mapping[str, str] = field(default_factory=dict)
    """By placeholder. One that is left out is a string."""
    is_whole: bool = False

    def __post_init__(self) -> None:
        for segment in self.path.split("/"):
            if not segment or (re.search(r"[\[\]]", segment) and not _PLACEHOLDER.fullmatch(segment)):
                raise ValueError(
                    f'"{self.path}" has an empty segment, or a placeholder that is not a whole segment. '
                    'Write it like "WorkOrders/[CustomerId]".'
                )
        names = self.placeholders
        if len(set(names)) < len(names):
            raise ValueError(f'"{self.path}" has a placeholder twice. Rename one.')
        if unused := [name for name in self.types if name not in names]:
            raise ValueError(f'"{self.path}" has no placeholder [{unused[0]}]. Add it, in square brackets.')

    @property
    def placeholders(self) -> list[str]:
        return _PLACEHOLDER.findall(self.path)

    def under(self, alias: str) -> "Template":
        return self if self.is_whole else Template(f"{alias}/{self.path}", self.types, is_whole=True)

    def fits(self, path: str) -> bool:
        """Whether the path has this form, whatever stands in the placeholders."""
        own, given = self.path.split("/"), path.split("/")
        return len(own) == len(given) and all(
            mine == theirs or (theirs and mine.startswith("[")) for mine, theirs in zip(own, given, strict=True)
        )

    def arguments(self, path: str) -> dict[str, Argument]:
        """Of a path that fits."""
        segments = zip(self.path.split("/"), path.split("/"), strict=True)
        return {mine[1:-1]: self._argument(mine[1:-1], theirs) for mine, theirs in segments if mine.startswith("[")}

    def _argument(self, name: str, text: str) -> Argument:
        parse, wanted = _PARSERS[self.types.get(name, "string")]
        try:
            return parse(text)
        except ValueError:
            raise BadArgument(f'"{text[:80]}" is no value for [{name}]', f"Give {wanted}.") from None


def refuse_overlaps(templates: Iterable[Template]) -> None:
    """Raises ValueError if some path would fit two of them."""
    for first, second in combinations(templates, 2):
        one, other = first.path.split("/"), second.path.split("/")
        if len(one) == len(other) and all(a == b or "[" in (a[0], b[0]) for a, b in zip(one, other, strict=True)):
            raise ValueError(f'"{first.path}" and "{second.path}" overlap: one path could mean either. Rename one.')
