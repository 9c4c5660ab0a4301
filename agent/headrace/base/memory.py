"""Gives memory that is no longer used back to the system."""

import ctypes
import sys

GIVE_BACK_PERIOD = 60.0

# glibc keeps all that was freed below the last block in use, and so a process stays as large as in its first load.
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def give_back_memory() -> None:
    if _trim:
        _trim(ctypes.c_size_t(0))
