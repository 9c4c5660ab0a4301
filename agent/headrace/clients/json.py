"""Reads and writes JSON whose numbers keep every digit, which those of orjson do not, as values that can be sent."""

import json
from decimal import Decimal
from typing import Any

import orjson

from headrace.batches.values import Value
from headrace.clients import json as exact_json

MAX_DEPTH = 200
_DOUBLE_DIGITS = 15


def loads(text: bytes | str) -> Any:
    """A fraction is a float, or a Decimal where a float would alter it. A ValueError says what is wrong."""
    too_deep = ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    try:
        document = json.loads(text, parse_float=_fraction, parse_int=_integer)
    except RecursionError:
        raise too_deep from None
    except ArithmeticError:
        raise ValueError("it holds a number with an impossible exponent") from None
    level = [[document]]
    for _ in range(MAX_DEPTH + 1):
        members = (member for holder in level for member in (holder.values() if isinstance(holder, dict) else holder))
        if not (level := [member for member in members if isinstance(member, dict | list)]):  # type: ignore[misc]
            return document
    raise too_deep


def dumps(document: Any) -> bytes:
    """Writes a Decimal as the number that it is."""
    return orjson.dumps(document, default=_as_number)


def _fraction(text: str) -> float | Decimal:
    number = float(text)
    if (len(text) <= _DOUBLE_DIGITS and 1e-300 < abs(number) < 1e300) or repr(number) == text:
        return number
    exact = Decimal(text)
    return number if Decimal(repr(number)) == exact else exact


def _integer(text: str) -> int | Decimal:
    """Python refuses to read an int of thousands of digits, as that takes quadratic time."""
    return int(text) if len(text) < 600 else Decimal(text)


def _as_number(value: object) -> orjson.Fragment:
    if not isinstance(value, Decimal):
        raise TypeError
    return orjson.Fragment(str(value) if value.is_finite() else "null")


def as_text(text: str) -> str:
    """JSON can spell half a surrogate pair, which UTF-8 cannot. It stays spelled out."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def as_value(found: Any) -> Value:
    """A list or an object becomes its JSON."""
    if isinstance(found, str):
        return as_text(found)
    if isinstance(found, list | dict):
        return exact_json.dumps(_writable(found)).decode()
    value: Value = found
    return value


def _writable(found: Any) -> Any:
    if isinstance(found, dict):
        return {as_text(name): _writable(member) for name, member in found.items()}
    if isinstance(found, list):
        return list(map(_writable, found))
    return Decimal(found) if type(found) is int else as_value(found)  # orjson writes no integer beyond 64 bits
