"""What an address asks for: a source, a number, a page of a long list."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from starlette.datastructures import QueryParams

from headrace.errors import did_you_mean
from headrace_launcher.web.console.page_request import PageError, PageRequest

Item = TypeVar("Item")


def asked_alias(request: PageRequest, fields: QueryParams) -> str:
    """Of a source that is configured, whether or not it is enabled."""
    alias, configuration = fields.get("alias", ""), request.agent.configuration
    if alias not in (known := [*configuration.sources, *configuration.disabled]):
        remedy = did_you_mean(alias[:200], known) or "It may have been renamed or deleted. See Sources."
        raise PageError(404, f'There is no source "{alias[:200]}"', remedy)
    return alias


def asked_number(fields: QueryParams, name: str, default: int, digits: int = 6) -> int:
    if not (text := fields.get(name)):
        return default
    if not re.fullmatch(f"[0-9]{{1,{digits}}}", text):
        raise PageError(400, f'"{name}" is not a whole number of up to {digits} digits', "Check the address.")
    return int(text)


@dataclass(frozen=True)
class Page(Generic[Item]):
    items: list[Item]
    number: int
    """From 1."""
    size: int
    total: int

    @property
    def skipped(self) -> int:
        return (self.number - 1) * self.size

    @property
    def has_next(self) -> bool:
        return self.skipped + self.size < self.total


def page_of(items: Iterable[Item], number: int, size: int) -> Page[Item]:
    """The last page, if there are not so many. It holds no more than one page at a time."""
    number, shown, total = max(1, number), list[Item](), 0
    for total, item in enumerate(items, 1):
        if total <= number * size:
            if len(shown) == size:
                shown = []
            shown.append(item)
    return Page(shown, min(number, max(0, total - 1) // size + 1), size, total)
