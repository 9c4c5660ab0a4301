"""One object for equal values: a plant's tables are often alike, and each may have hundreds of columns."""

from collections.abc import Hashable
from functools import lru_cache
from typing import TypeVar, cast

Value = TypeVar("Value", bound=Hashable)


def shared(value: Value) -> Value:
    """An equal value that was given lately, or else this one."""
    return cast(Value, _first_seen(value))


@lru_cache(maxsize=64, typed=True)
def _first_seen(value: Hashable) -> Hashable:
    return value
