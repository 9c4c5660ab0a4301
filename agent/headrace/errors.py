"""Expected failures. Each has a cause and a remedy, and is shown without a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple


class Fault(Exception):
    """Something that a user can mend. Raised for a table, it stops that table alone."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason, remedy)
        self.reason = reason
        self.remedy = remedy

    def __str__(self) -> str:
        stop = "" if self.reason.endswith((".", "?")) else "."
        return f"{self.reason}{stop} {self.remedy}".strip()


class Unreachable(Fault):
    """A source or target does not answer, and may do so later."""


class Busy(Fault):
    """Another program holds a lock. The same call is likely to work in a moment."""

    retry_after = 0.0
    """Seconds before which the source does not want to be asked again."""


class Altered(Busy):
    """A table is no longer as it was listed. It can be read once the tables have been listed again."""


Keys = tuple[str | int, ...]
"""The way from the top of a JSON document to one of its values."""


def setting_name(keys: Keys) -> str:
    """As in sources.plant.config.timeseries[0]."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")


class Problem(NamedTuple):
    """One mistake in a configuration file, and its place there."""

    file: Path
    keys: Keys
    text: str
    """The cause and the remedy, without the place."""

    def __str__(self) -> str:
        return f"{self.file}: {self.within_file}"

    @property
    def within_file(self) -> str:
        return f"{setting_name(self.keys)}: {self.text}" if self.keys else self.text


class ConfigError(Fault):
    """The configuration is wrong in a way that shows without connecting."""

    def __init__(self, reason: str, remedy: str = "", problems: Sequence[Problem] = ()) -> None:
        super().__init__(reason, remedy)
        self.problems = problems
        """What the message says, by place. Empty where no one setting is to blame."""


def unreadable(file: Path, error: OSError) -> ConfigError:
    return ConfigError(f"{file} cannot be read: {error.strerror}", "Check the path and its permissions.")


def did_you_mean(typed: str, choices: Iterable[str]) -> str:
    """A question that offers the closest choice, or "" when none is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    closest = get_close_matches(typed.casefold(), by_folded, n=1)
    return f'Did you mean "{by_folded[closest[0]]}"?' if closest else ""


def how_to_install(extra: str) -> str:
    if not extra:
        return "Install what it needs."
    return f"Install Headrace with its {extra} extra: in its folder, pip install '.[{extra}]'"
