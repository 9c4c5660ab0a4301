"""Counts, sizes, times and commands as people read them."""

import shlex
import sys

from headrace.timestamps.units import to_datetime


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size(byte_count: int) -> str:
    unit, scale = ("GiB", 2**30) if byte_count >= 2**30 else ("MiB", 2**20) if byte_count >= 2**20 else ("KiB", 2**10)
    return f"{byte_count / scale:,.1f} {unit}"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:,.0f} {unit}"
    return f"{seconds:.0f} s"


def instant(micros: int) -> str:
    try:
        return f"{to_datetime(micros).isoformat()}Z"
    except OverflowError:  # a retraction's range may be open at either end
        return "the beginning" if micros < 0 else "the end"


def shell_word(text: str) -> str:
    """Quoted, if this system's shell would otherwise not pass it on as it is."""
    quoted = shlex.quote(text)
    return f'"{text}"' if sys.platform == "win32" and quoted != text else quoted


def command(words: str, name: str) -> str:
    """A command for a source or a target of this name, as a message prints it."""
    return f"`headrace {words} {'-- ' * name.startswith('-')}{shell_word(name)}`"
