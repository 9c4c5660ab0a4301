"""Which columns make which points, and the fingerprints of rows."""

import marshal
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from itertools import repeat, starmap
from typing import Any

from pydantic import TypeAdapter
from xxhash import xxh3_64_digest

from headrace.batches.values import marked_rows
from headrace.connector.contract import Point, Quality, Shape
from headrace.connector.conversion import Measure
from headrace.connector.rows import Rows

# Later versions mark shared and interned objects, so equal rows could give different bytes.
_MARSHAL_VERSION = 2
SHORT = range(2**24, 2**25)
"""Fingerprints that have kept only their last 24 bits. `share_check` makes up for the others."""


@dataclass(frozen=True)
class Layout:
    """The part of a shape that decides what is sent for a row. Descriptions and order are left out."""

    points: tuple[Point, ...]
    description_columns: tuple[str, ...] = ()
    quality: Quality | None = None
    measures: tuple[Measure, ...] | None = None
    """Its units and scales, as `units` gives them. None is for those of `UnitHistory.unlisted`."""

    @staticmethod
    def of(shape: Shape) -> "Layout":
        points = sorted(map(_unlabelled, shape.points), key=lambda point: point.name)
        return Layout(tuple(points), shape.description_columns, shape.quality)

    @cached_property
    def columns(self) -> list[str]:
        names = {*self.description_columns, *([self.quality.column] if self.quality else [])}
        for point in self.points:
            names.update(point.columns, (column for _, column in point.meta))
        return sorted(names)

    def applied_to(self, shape: Shape) -> Shape:
        own = {each.name: each for each in self.measures or () if not each.of_series}
        points = tuple(
            replace(point, unit=found.unit, conversion=found.conversion) if (found := own.get(point.name)) else point
            for point in self.points
        )
        return replace(shape, points=points, description_columns=self.description_columns, quality=self.quality)

    def lacks(self, shape: Shape) -> tuple[Point, ...]:
        """The shape's points that a row sent under this layout has still to send."""
        alike = (self.description_columns, self.quality) == (shape.description_columns, shape.quality)
        had = set(self.points) if alike else set()
        return tuple(point for point in shape.points if _unlabelled(point) not in had)


LAYOUTS = TypeAdapter(Layout)


def columns_of(shape: Shape) -> list[str]:
    """Every column that is read to follow a table."""
    names = [*shape.time.all_columns, *shape.series_columns, *Layout.of(shape).columns, *shape.key_columns]
    return list(dict.fromkeys([*names, *filter(None, (shape.order_column, shape.count_column))]))


def _unlabelled(point: Point) -> Point:
    return replace(point, description="", unit="", conversion=None, meta=tuple(sorted(point.meta)))


def fingerprints(rows: Rows, names: Sequence[str]) -> Sequence[int]:
    """64 bits for each row. They are stored, so the same values must give the same bits in every release."""
    columns: list[Any] = [rows[name] for name in names]
    if columns and all(isinstance(column, array) and column.typecode == "d" for column in columns):
        return _numbers(_digests_of_doubles(columns))
    try:
        digests = _digests(columns, rows.count)
    except ValueError:  # marshal takes no Decimal
        digests = _digests([_decimals_as_bytes(column) for column in columns], rows.count)
    return _numbers(digests)


def _numbers(digests: bytes) -> "array[int]":
    numbers = array("q", digests)
    numbers.byteswap()  # a digest is big-endian
    return numbers


def shortened(prints: Sequence[int]) -> "array[int]":
    whole, brief = array("q", prints).tobytes(), bytearray(SHORT.start.to_bytes(4, "little") * len(prints))
    for byte in range(3):
        brief[byte::4] = whole[byte::8]
    return array("i", brief)


def short(fingerprint: int) -> int:
    return fingerprint % SHORT.start + SHORT.start


def agree(one: int | None, other: int) -> bool:
    """Whether two fingerprints are equal, as far as both go. An entry's 0 equals none."""
    if not (one and other):
        return False
    return one == other or ((one in SHORT or other in SHORT) and short(one) == short(other))


def _digests(columns: list[Sequence[Any]], count: int) -> bytes:
    tuples = zip(*columns, strict=True) if columns else repeat((), count)
    return b"".join(map(xxh3_64_digest, map(marshal.dumps, tuples, repeat(_MARSHAL_VERSION))))


def _digests_of_doubles(columns: "list[array[float]]") -> bytes:
    """Writes what marshal would: a tuple's type and length, and each double's type and bytes."""
    return b"".join(starmap(xxh3_64_digest, marked_rows(b"(" + len(columns).to_bytes(4, "little"), b"g", columns)))


def _decimals_as_bytes(column: Sequence[Any]) -> Sequence[Any]:
    if Decimal not in set(map(type, column)):
        return column
    return [str(value).encode() if type(value) is Decimal else value for value in column]
