"""Turns a quality column into OPC codes."""

from collections.abc import Sequence
from typing import Any

from headrace.batches.by_path import BAD, GOOD, UNCERTAIN
from headrace.connector.contract import Quality, as_name

_WORDS = {"good": GOOD, "true": GOOD, "uncertain": UNCERTAIN, "bad": BAD, "false": BAD}


def opc_codes(column: Sequence[Any], quality: Quality) -> list[int]:
    mapped = {name.strip().casefold(): code for name, code in quality.codes}
    codes = {value: _code(as_name(value).strip().casefold(), mapped) for value in set(column)}
    return list(map(codes.__getitem__, column))


def _code(name: str, mapped: dict[str, int]) -> int:
    """What is not understood is never good."""
    if name in mapped or "*" in mapped:
        return mapped[name if name in mapped else "*"]
    if name.isascii() and name.removeprefix("-").isdigit() and len(name) < 20:
        return int(name) if 0 <= int(name) <= 255 else BAD
    return _WORDS.get(name, UNCERTAIN)
