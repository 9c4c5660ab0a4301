"""Counts, sizes and times as people read them."""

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
