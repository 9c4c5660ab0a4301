"""The updates that wait for one subscriber."""

from collections import deque
from collections.abc import Sequence

_OVERHEAD = 48  # of a bytes object, and its place in a deque


def _size(updates: Sequence[bytes]) -> int:
    return sum(map(len, updates)) + _OVERHEAD * len(updates)


class UpdateQueue:
    """Updates get their number when a sync first gives them out. Its owner keeps two threads from using it at once."""

    def __init__(self) -> None:
        self.size = 0
        self._numbered: deque[tuple[int, list[bytes]]] = deque()
        self._fresh: deque[bytes] = deque()
        self._last_number = 0
        self._has_gap = False
        self._lost_number = 0

    def put(self, updates: Sequence[bytes], after_gap: bool) -> None:
        self._fresh += updates
        self.size += _size(updates)
        self._has_gap |= after_gap

    def halve(self) -> None:
        """Drops the oldest."""
        kept = self.size // 2
        while self.size > kept and self._numbered:
            self._lost_number = max(self._lost_number, self._drop_batch())
        while self.size > kept:
            self.size -= _size([self._fresh.popleft()])
            self._has_gap = True

    def clear(self) -> None:
        self._numbered.clear()
        self._fresh.clear()
        self.size, self._has_gap, self._lost_number = 0, False, 0

    def sync(self, acknowledged: int) -> tuple[list[tuple[int, list[bytes]]], bool]:
        """The batches after `acknowledged`, and whether any after it is lost. A number never given clears nothing."""
        if acknowledged == -1:
            self.clear()
        elif acknowledged <= self._last_number:
            while self._numbered and self._numbered[0][0] <= acknowledged:
                self._drop_batch()
            if self._lost_number <= acknowledged:
                self._lost_number = 0
        if self._has_gap:  # a number is skipped, so that the client can see where
            self._last_number += 1
            self._lost_number, self._has_gap = self._last_number, False
        if self._fresh:
            self._last_number += 1
            self._numbered.append((self._last_number, list(self._fresh)))
            self._fresh.clear()
        return list(self._numbered), bool(self._lost_number)

    def take(self, most_bytes: int) -> list[bytes]:
        """The oldest, for a stream, which acknowledges nothing."""
        while self._numbered:
            self._fresh.extendleft(reversed(self._numbered.pop()[1]))
        self._has_gap, self._lost_number = False, 0
        taken, left = [], max(self.size - most_bytes, 0)
        while self.size > left:
            taken.append(self._fresh.popleft())
            self.size -= _size(taken[-1:])
        return taken

    def _drop_batch(self) -> int:
        number, updates = self._numbered.popleft()
        self.size -= _size(updates)
        return number
