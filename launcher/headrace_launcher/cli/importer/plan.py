"""What an import will write, and what it has to say about it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from headrace_launcher.cli.importer.vault import Vault


@dataclass
class Part:
    """A source, or the agent's own settings."""

    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def dropped(self, keys: Iterable[str], within: str = "") -> None:
        """Names them, but never their values, which may be secrets."""
        if listed := ", ".join(within + key for key in keys):
            self.notes.append(f"Not carried over: {listed}.")


@dataclass
class PlannedSource(Part):
    type: str = ""
    entry: dict[str, Any] = field(default_factory=dict)
    """What agent.json says of it, beside its type and its file."""
    enabled: bool = True
    problem: str = ""
    """Why it cannot run as it is."""


@dataclass
class Plan:
    vault: Vault
    zone: str | None
    agent: Part = field(default_factory=lambda: Part("agent.json"))
    sources: list[PlannedSource] = field(default_factory=list)
    site: str = ""
    _taken: set[str] = field(default_factory=set)

    def add_source(self, wanted: str, source_type: str) -> PlannedSource:
        """Its name becomes a valid alias that no other has."""
        base = "".join("_" if each in "/:{}[]" or each < " " else each for each in wanted)[:64].strip() or source_type
        alias, number = base, 1
        while alias.casefold() in self._taken:
            number += 1
            alias = f"{base[:56]}-{number}"
        self._taken.add(alias.casefold())
        source = PlannedSource(alias, type=source_type)
        if wanted and alias != wanted:
            source.notes.append(f'"{wanted}" is taken or cannot be an alias, so the paths begin with "{alias}".')
        self.sources.append(source)
        return source
