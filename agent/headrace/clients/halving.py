"""Finds the few keys that make a server refuse a request for many, so that the others are still served."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from headrace.errors import Fault

Key = TypeVar("Key")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Attempt(Generic[Key, Answer]):
    """One request. It has an `answer` or a `fault`."""

    keys: Sequence[Key]
    answer: Answer | None = None
    fault: Fault | None = None

    @property
    def own_fault(self) -> Fault | None:
        """The fault of a key that was refused alone. Several that were refused together are asked for again."""
        return self.fault if len(self.keys) == 1 else None


def in_lots(keys: Sequence[Key], size: int) -> list[Sequence[Key]]:
    return [keys[start : start + size] for start in range(0, len(keys), size)]


def halving(
    lots: Iterable[Sequence[Key]], ask: Callable[[Sequence[Key]], Answer], may_be_one_key: Callable[[Fault], bool]
) -> Iterator[Attempt[Key, Answer]]:
    """Asks for each lot, and for both halves of one whose fault `may_be_one_key`. Any other fault is raised.

    It yields after every request, so the caller can give others a turn, or give up. In the end each key has had an
    answer or its `own_fault`. A lot of n keys takes at most 2n - 1 requests.
    """
    waiting = deque(lots)
    while waiting:
        keys = waiting.popleft()
        try:
            attempt = Attempt(keys, ask(keys))
        except Fault as fault:
            if not may_be_one_key(fault):
                raise
            if half := len(keys) // 2:
                waiting += keys[:half], keys[half:]
            attempt = Attempt(keys, fault=fault)
        yield attempt
