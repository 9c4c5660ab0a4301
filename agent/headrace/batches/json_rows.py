"""Flat rows as JSON. This is a hot path: each piece is rendered once for the batch, column or row that decides it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import repeat
from typing import Any

import orjson

from headrace.batches.by_path import GOOD
from headrace.batches.records import Piece, joined, json_cells
from headrace.batches.rows import FIXED_FIELDS, Column, FlatRows, free_name
from headrace.batches.values import pack, unpack
from headrace.timestamps.units import HOUR, to_datetime
from headrace_proto.v1.batch_pb2 import KIND_TIMESERIES, Values

_NUMBER, _BOOLEAN, _TEXT = "number", "boolean", "text"
_TYPES = (None, _NUMBER, _NUMBER, _NUMBER, _BOOLEAN, _TEXT)
"""By the codes of `Values.types`."""


def json_keys(rows: FlatRows) -> list[bytes]:
    """A compacted topic compares these bytes, so they must never change."""
    start = orjson.dumps(rows.key_start)[:-1] + b',"series":'
    series = _rendered(rows.series, orjson.dumps) or b'""'
    seqs = _rendered(rows.seqs, b"%d".__mod__) or b"0"
    return list(joined([start, series, b',"tsSource":"', *_times(rows.instants), b'","seq":', seqs, b"}"], len(rows)))


def json_rows(rows: FlatRows, keys: Sequence[bytes], end: bytes = b"}") -> Iterator[bytes]:
    count = len(rows)
    doubts = [b"null"] * count if rows.doubts else []
    for row, (quality, other) in rows.doubts.items():
        doubts[row] = orjson.dumps(quality) + (b"" if other is None else b',"tsAlternative":"%b"' % json_time(other))
    pieces: list[Piece] = [
        map(bytes.removesuffix, keys, repeat(b"}")),
        b",%b" % orjson.dumps(rows.constants)[1:-1],
        *(b',"quality":', _rendered(rows.qualities, b"%d".__mod__) or b"%d" % GOOD),
        *(b',"timeQuality":', doubts or b"null"),
    ]
    for name, texts in (b',"description":', rows.descriptions), (b',"unit":', rows.units):
        pieces += [name, _rendered(texts, lambda text: orjson.dumps(text or None))] if texts else []
    for column in rows.columns:
        pieces += [b",%b:" % orjson.dumps(column.name), json_cells(column.values, count)]
    return joined([*pieces, end], count)


def _rendered(values: Sequence[Any], render: Callable[[Any], bytes]) -> list[bytes]:
    # Copied, since each result of orjson keeps a buffer of 4 KB.
    distinct = {value: bytes(memoryview(render(value))) for value in set(values)}
    return list(map(distinct.__getitem__, values))


def json_time(instant: int) -> bytes:
    return _hour(instant // HOUR) + _in_hour(instant % HOUR)


def _times(instants: Sequence[int]) -> tuple[Iterable[bytes], Iterable[bytes]]:
    return map(_hour, map(int.__floordiv__, instants, repeat(HOUR))), map(
        _in_hour, map(int.__mod__, instants, repeat(HOUR))
    )


@lru_cache(maxsize=1024)
def _hour(hour: int) -> bytes:
    return to_datetime(hour * HOUR).isoformat()[:14].encode()


@lru_cache(maxsize=4096)
def _in_hour(microseconds: int) -> bytes:
    seconds, fraction = divmod(microseconds, 1_000_000)
    return b"%02d:%02d.%06dZ" % (*divmod(seconds, 60), fraction)


def of_one_type(rows: FlatRows, own_type: Callable[[str, str], str]) -> FlatRows:
    """Moves the values of another type than their field's to fields such as `kw_text`, since a sink's column has one.

    `own_type` gives a field's type. It is told the commonest here, in case the field has none yet.
    """
    columns: list[Column] = []
    taken: set[str] = set()
    for column in rows.columns:
        counts = _count_types(column.values)
        # A table's tags share one field, whichever of them comes first.
        is_tag = rows.batch.kind == KIND_TIMESERIES and (column.point, column.member, column.meta) == ("", None, None)
        own = _NUMBER if is_tag or not counts else own_type(column.name, max(counts, key=counts.__getitem__))
        if counts.keys() <= {own}:
            columns.append(column)
            continue
        taken = taken or {name.casefold() for name in (*FIXED_FIELDS, *(each.name for each in rows.columns))}
        for type_ in dict.fromkeys([own, *counts]):
            name = column.name if type_ == own else free_name(f"{column.name}_{type_}", taken)
            columns.append(column._replace(name=name, values=_only(column.values, type_)))
    return replace(rows, columns=columns)


def _count_types(values: Values) -> dict[str, int]:
    numbers = len(values.doubles) + len(values.integers) + len(values.decimals)
    counts = {_NUMBER: numbers, _BOOLEAN: len(values.booleans), _TEXT: len(values.texts)}
    return {type_: count for type_, count in counts.items() if count}


def _only(values: Values, type_: str) -> Values:
    cells, kept = unpack(values), Values()
    types = map(_TYPES.__getitem__, values.types) if values.types else [*_count_types(values)] * len(cells)
    pack([cell if own == type_ else None for cell, own in zip(cells, types, strict=True)], kept)
    return kept
