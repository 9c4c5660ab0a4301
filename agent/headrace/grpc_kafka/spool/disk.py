"""The spool's share of its disk."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

# Each is a part of the disk, and at most so many bytes.
_LEFT_BY_BACKFILL = 0.2, 256 * 2**20
_LEFT_BY_LIVE = 0.05, 32 * 2**20
_RESERVE = 0.04, 2**20
_JOURNAL_BYTES = 8 * 2**20


class Disk:
    def __init__(self, file: Path) -> None:
        self._folder = file.parent
        self._reserve = file.with_suffix(".reserve")

    def has_room(self, byte_count: int, for_backfill: bool) -> bool:
        return self._leaves(byte_count, _LEFT_BY_BACKFILL if for_backfill else _LEFT_BY_LIVE)

    def is_tight(self) -> bool:
        """Whether the spool's journal and free pages could be what keeps backfill out."""
        return not self.has_room(2 * _JOURNAL_BYTES, for_backfill=True)

    def keep_reserve(self) -> None:
        """Deleting from SQLite takes room too. This file is given up for that when the disk is full."""
        size = _bytes(shutil.disk_usage(self._folder).total, _RESERVE)
        if not self._reserve.exists() and self.has_room(size, for_backfill=False):
            with suppress(OSError):  # filled meanwhile: a short reserve is better than none
                self._reserve.write_bytes(os.urandom(size))  # zeros might be compressed away

    def spend_reserve(self) -> bool:
        try:
            self._reserve.unlink()
        except FileNotFoundError:
            return False
        return True

    def _leaves(self, byte_count: int, share: tuple[float, int]) -> bool:
        total, _, free = shutil.disk_usage(self._folder)
        return not total or free - byte_count >= _bytes(total, share)  # some file systems report no size


def _bytes(total: int, share: tuple[float, int]) -> int:
    return min(int(total * share[0]), share[1])
