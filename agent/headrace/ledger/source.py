"""What all the tables of a source share, and how their jobs take turns."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from headrace.connector.settings import SourceSettings
from headrace.ledger.store.entries import Partition
from headrace.ledger.store.file import LedgerFile
from headrace.ledger.store.outbox import Outbox
from headrace_proto.v1.batch_pb2 import Batch
from headrace_proto.v1.spool_pb2 import Lane

Result = TypeVar("Result")


@dataclass(frozen=True)
class SourceLedger:
    file: LedgerFile
    outbox: Outbox
    settings: SourceSettings
    header: Batch
    """The fields that every batch of the source has."""
    now: Callable[[], int]
    """The wall clock in microseconds. It dates things."""
    monotonic: Callable[[], float]
    """In seconds. It schedules things."""
    in_use: dict[int, int] = field(default_factory=dict)
    """The time settings of each table that the source has now, even if it cannot be read, by its state's id."""

    def is_current(self, partition: Partition) -> bool:
        return self.in_use.get(partition.table) == partition.time_settings


class Step(NamedTuple):
    """A job yields one whenever another job could take a turn."""

    lane: Lane.ValueType | None
    """Where the job needs room before it goes on."""
    exclusive: bool = False
    """No other job may use the connection yet."""


Steps = Generator[Step, None, Result]
