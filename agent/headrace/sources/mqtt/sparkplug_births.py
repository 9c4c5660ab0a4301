"""What is known of each Sparkplug node and device. An owner is "group/node" or "group/node/device"."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from headrace.connector.contract import Label
from headrace.sources.mqtt.limits import MAX_PATHS, BadPayload
from headrace.sources.mqtt.state import MqttState

_MAX_OWNERS = 50_000
_MAX_DEFINITIONS = 2 * MAX_PATHS
"""Commands and templates are defined too, and have no path."""


class Definition(NamedTuple):
    alias: int | None
    datatype: int
    description: str = ""
    unit: str = ""
    has_path: bool = True


@dataclass
class Life:
    is_born: bool = False
    """The birth that is kept is the one in force, so its aliases hold."""
    is_alive: bool = False
    died: int = 0
    """The instant of the death that its next birth must overrule."""
    # The rest is a node's alone.
    bd_seq: int | None = None
    seq: int | None = None
    last_heard: int = 0
    """By its own clock."""
    was_asked: bool = False
    """Someone has asked for a rebirth, so the next births are likely to repeat the last."""


@dataclass
class Owner:
    path: str
    life: Life = field(default_factory=Life)
    definitions: dict[str, Definition] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)

    def define(self, definitions: dict[str, Definition]) -> None:
        uses = Counter(definition.alias for definition in definitions.values())
        self.definitions = definitions
        self.names = {d.alias: name for name, d in definitions.items() if d.alias is not None and uses[d.alias] == 1}


def node_of(path: str) -> str:
    return "/".join(path.split("/")[:2])


class Births:
    def __init__(self, state: MqttState) -> None:
        self._state = state
        self._owners: dict[str, Owner] = {}
        self._families: defaultdict[str, list[Owner]] = defaultdict(list)
        self._touched: set[str] = set()
        self._redefined: set[str] = set()
        for path, life in state.facts("life").items():
            self.owner(path).life = Life(**life)
        for path, kept in state.facts("birth").items():
            self.owner(path).define({name: Definition(*fields) for name, *fields in kept})
        self._touched.clear()
        self._defined = sum(len(owner.definitions) for owner in self._owners.values())
        self.labels: dict[str, Label] = {}
        self._label(set(self._owners))

    def owner(self, path: str) -> Owner:
        """What is changed in its `life` is kept by the next `save`."""
        if path not in self._owners:
            if len(self._owners) >= _MAX_OWNERS:
                raise BadPayload(f"the source has {_MAX_OWNERS:,} Sparkplug nodes and devices")
            self._owners[path] = Owner(path)
            self._families[node_of(path)].append(self._owners[path])
        self._touched.add(path)
        return self._owners[path]

    def family(self, node: str) -> list[Owner]:
        """A node and its devices."""
        return [self.owner(member.path) for member in self._families[node]]

    def everyone(self) -> list[Owner]:
        return list(map(self.owner, self._owners))

    def define(self, owner: Owner, definitions: dict[str, Definition]) -> None:
        self._grow(len(definitions) - len(owner.definitions))
        owner.define(definitions)
        self._redefined.add(owner.path)

    def learn(self, owner: Owner, name: str, datatype: int) -> None:
        """A metric that came by name with no birth. A death must reach it too."""
        self._grow(1)
        owner.definitions[name] = Definition(None, datatype)
        self._redefined.add(owner.path)

    def _grow(self, by: int) -> None:
        if self._defined + by > _MAX_DEFINITIONS:
            raise BadPayload(f"the source's births would define over {_MAX_DEFINITIONS:,} metrics")
        self._defined += by

    def save(self) -> None:
        for path in self._touched:
            self._state.set_fact("life", path, self._owners[path].life)
        for path in self._redefined:
            self._state.set_fact("birth", path, [(name, *d) for name, d in self._owners[path].definitions.items()])
        if self._redefined:
            self._label(self._redefined)
        self._touched, self._redefined = set(), set()

    def _label(self, paths: set[str]) -> None:
        self.labels = self.labels | {
            f"{path}/{name}": Label(definition.description, definition.unit)
            for path in paths
            for name, definition in self._owners[path].definitions.items()
            if definition.description or definition.unit
        }
