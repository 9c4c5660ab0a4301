"""What a target implements. Its courier calls it from one thread, and owns order, retries and status.

Finds the code for a target's settings. A target's libraries load only when it is used.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast, runtime_checkable

from google.protobuf.message import DecodeError

from headrace.errors import Fault
from headrace.targets.settings import TargetSettings
from headrace_proto.v1.batch_pb2 import Batch
from headrace_proto.v1.spool_pb2 import Lane


class Parcel(NamedTuple):
    """A batch as the spool holds it."""

    id: int
    source: str
    table: str
    value_count: int
    payload: bytes

    def batch(self) -> Batch:
        try:
            return Batch.FromString(self.payload)
        except DecodeError:
            reason = f'A spooled batch of "{self.source}" is damaged'
            raise Fault(reason, "Check the disk that holds the data folder.") from None


class Step(NamedTuple):
    """What became of some parcels. Either list may be empty."""

    delivered: Sequence[Parcel]
    set_aside: Sequence[tuple[Parcel, Fault]] = ()
    """Values of those parcels that the target cannot take, in batches of their own under their parcel's id."""
    bookmark: str | None = None
    """Takes the place of the last bookmark."""


class Courier(Protocol):
    """What a target may ask of its courier."""

    def report(self, fault: Fault) -> None:
        """Shows why the target is waiting. The next step clears it."""

    def begin(self, parcels: Sequence[Parcel], bookmark: str) -> None:
        """Syncs a bookmark to disk, if there is room. Until they are delivered, these parcels are sent first."""

    def bookmark(self) -> str | None:
        """The last one, from `begin` or a step. A spool that was restored has an older one."""

    def backlog(self) -> Iterator[Parcel]:
        """All that waits for the target."""

    def state_file(self, purpose: str) -> Path:
        """A file in the data folder that is this target's own."""


class Target(Protocol):
    """After it has raised a `Fault`, a target is closed and a new one is made."""

    def send(self, parcels: Sequence[Parcel]) -> Iterator[Step]:
        """Delivers in short steps, with nothing under way between them. Another `send` may run in such a pause."""

    def close(self) -> None: ...


class Rest(NamedTuple):
    """Nothing may be sent for this long, or until a batch arrives."""

    seconds: float
    notice: Fault | None
    """Why batches are held back, where that is for long."""


Waiting = Callable[[Lane.ValueType, int, int], tuple[list[Parcel], bool]]
"""A lane's first parcels above an id, until they fill so many bytes; and whether they did."""


@runtime_checkable
class Rationed(Protocol):
    """A target that itself chooses what to send, and when: on a thin link, or where values must be read back."""

    def turns(self, waiting: Waiting) -> Iterator[Step | Rest]:
        """Never ends. Nothing is under way between two turns."""


class _Module(Protocol):
    """Each type of target has a module of its name here."""

    def open_target(self, settings: Any, site_name: str, courier: Courier) -> Target: ...

    def check(self, settings: Any) -> str: ...

    def follow(self, settings: Any, from_start: bool, stop: threading.Event) -> Iterator[bytes]: ...


def _module(settings: TargetSettings) -> _Module:
    return cast(_Module, import_module(f"headrace.targets.{settings.type}"))


def open_target(settings: TargetSettings, site_name: str, courier: Courier) -> Target:
    return _module(settings).open_target(settings, site_name, courier)


def check_target(settings: TargetSettings) -> str:
    """A line on what was found, or a `Fault`. Changes nothing, and takes at most about 10 s."""
    return _module(settings).check(settings)


def follow_target(settings: TargetSettings, from_start: bool, stop: threading.Event) -> Iterator[bytes]:
    """A JSON object, without a line ending, for each value that arrives. Waits for a file or topic to appear."""
    return _module(settings).follow(settings, from_start, stop)
