"""The paths that a source's settings may give, and whether two such sets have a path in common."""

import re
from dataclasses import dataclass
from enum import Enum


class Wildcard(Enum):
    NAME = "any text without a slash"
    TEXT = "any text"


@dataclass(frozen=True)
class PathPattern:
    steps: tuple[str | Wildcard, ...]
    """Single characters and wildcards."""
    any_case: bool = False
    """The source spells a name, which the settings may have in another letter case."""

    @staticmethod
    def of(*parts: str | Wildcard, any_case: bool = False) -> "PathPattern":
        steps = (step for part in parts for step in (part if isinstance(part, str) else [part]))
        return PathPattern(tuple(steps), any_case)

    def __str__(self) -> str:
        return "".join(step if isinstance(step, str) else "*" for step in self.steps)

    @property
    def first_segment(self) -> str | None:
        """None if it has a wildcard."""
        start = self.steps[: self.steps.index("/")] if "/" in self.steps else self.steps
        return None if any(isinstance(step, Wildcard) for step in start) else "".join(map(str, start))

    def meets(self, other: "PathPattern") -> bool:
        """Whether some path fits both."""
        mine, theirs, any_case = self.steps, other.steps, self.any_case or other.any_case
        seen, due = set(), [(0, 0)]
        while due:
            if (place := due.pop()) in seen:
                continue
            seen.add(place)
            i, j = place
            one, two = mine[i] if i < len(mine) else None, theirs[j] if j < len(theirs) else None
            if one is None and two is None:
                return True
            due += [(i + 1, j)] if isinstance(one, Wildcard) else []
            due += [(i, j + 1)] if isinstance(two, Wildcard) else []
            if one and two and _share_a_character(one, two, any_case):
                due.append((i + isinstance(one, str), j + isinstance(two, str)))
        return False


def with_wildcards(text: str, marks: str, wildcard: Wildcard) -> list[str | Wildcard]:
    """Parts for `PathPattern.of`, with the wildcard wherever the regular expression `marks` matches."""
    first, *others = re.split(marks, text)
    return [first, *(part for other in others for part in (wildcard, other))]


def _share_a_character(one: str | Wildcard, two: str | Wildcard, any_case: bool) -> bool:
    if isinstance(one, str) and isinstance(two, str):
        return one == two or (any_case and one.casefold() == two.casefold())
    return {one, two} != {Wildcard.NAME, "/"}
