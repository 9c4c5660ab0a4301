"""Packs rows that have their identities into the columns of a batch."""

from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from operator import sub
from typing import Any

from headrace.batches.by_path import BAD, GOOD, UNCERTAIN
from headrace.batches.values import pack
from headrace.connector.contract import Label, Point, Quality, Shape, as_name
from headrace.connector.naming import DEVICE_END
from headrace.connector.rows import INSTANT, LOCAL_TIME, SEQ, SERIES, STATE, Rows
from headrace.ledger.local_values import with_offsets
from headrace.ledger.store.entries import AMBIGUOUS
from headrace.timestamps.zones import Zone
from headrace_proto.v1 import batch_pb2
from headrace_proto.v1.batch_pb2 import Batch

_WORDS = {"good": GOOD, "true": GOOD, "uncertain": UNCERTAIN, "bad": BAD, "false": BAD}


def packed(header: Batch, rows: Rows, points: Sequence[Point], shape: Shape, zone: Zone) -> Batch:
    batch = skeleton(header, rows)
    if any(rows[SEQ]):
        batch.seq.extend(rows[SEQ])
    if any(rows[STATE]):
        batch.doubts.extend(_doubts(rows, zone))
    if shape.description_columns:
        cells = zip(*(rows[name] for name in shape.description_columns), strict=True)
        batch.descriptions.extend(map(_description, cells))
    if shape.quality and set(codes := _opc_codes(rows[shape.quality.column], shape.quality)) != {GOOD}:
        batch.quality.extend(codes)
    if shape.local_values:
        sent = {name for point in points for name in (*point.columns, *(column for _, column in point.meta))}
        rows = with_offsets(rows, shape.local_values, shape.time, sent)
    for point in points:
        into = batch.points.add(name=point.name, description=point.description, unit=point.unit)
        if len(point.columns) > 1 and not point.first_of:
            for name in point.columns:
                pack(rows[name], into.fields.add(name=name).values)
        else:
            pack(sent_values(rows, point, shape), into.values)
        for name, column in point.meta:
            pack(rows[column], into.meta.add(name=name).values)
    return batch


def skeleton(header: Batch, rows: Rows) -> Batch:
    batch = Batch()
    batch.CopyFrom(header)
    batch.ts_deltas.extend(list(map(sub, rows[INSTANT], chain((0,), rows[INSTANT]))))
    if SERIES in rows.columns:
        places: dict[str, int] = {}  # a new name's place is the number of names before it
        batch.series_index.extend(list(map(places.setdefault, rows[SERIES], map(len, repeat(places)))))
        batch.series.extend(list(places))
    return batch


def labelled(batch: Batch, labels: Sequence[Label]) -> Batch:
    """Takes one for each of its series, or none."""
    if labels:
        descriptions, units = zip(*labels, strict=True)
        batch.series_descriptions.extend(descriptions if any(descriptions) else ())
        batch.series_units.extend(units if any(units) else ())
    return batch


def sent_values(rows: Rows, point: Point, shape: Shape) -> Sequence[Any]:
    """Of a point that is no object: each row's value, scaled as the point or the row's tag asks."""
    values = _first_values(rows, point.columns)
    values = point.conversion.column(values) if point.conversion else values
    if not (shape.naming and shape.naming.rules and SERIES in rows.columns):
        return values
    rules = ((series, shape.naming.rule(series.rpartition(DEVICE_END)[2])) for series in set(rows[SERIES]))
    convert = {series: rule.conversion.value for series, rule in rules if rule and rule.conversion}
    pairs = zip(rows[SERIES], values, strict=True)
    return [convert[series](value) if series in convert else value for series, value in pairs] if convert else values


def _first_values(rows: Rows, names: Sequence[str]) -> Sequence[Any]:
    """For each row, the first of these columns that is not null."""
    values = rows[names[0]] if names else [None] * rows.count
    for name in names[1:]:
        values = [other if value is None else value for value, other in zip(values, rows[name], strict=True)]
    return values


def _doubts(rows: Rows, zone: Zone) -> Iterator[batch_pb2.TimeDoubt]:
    for row, (state, local_time) in enumerate(zip(rows[STATE], rows[LOCAL_TIME], strict=True)):
        if state == AMBIGUOUS and (shift := zone.shift_at(local_time)):
            quality = batch_pb2.TIME_QUALITY_AMBIGUOUS
            yield batch_pb2.TimeDoubt(row=row, time_quality=quality, ts_alternative=local_time - shift.after)
        elif state:
            yield batch_pb2.TimeDoubt(row=row, time_quality=batch_pb2.TIME_QUALITY_NONEXISTENT)


def _description(cells: Sequence[object]) -> str:
    return " - ".join(str(cell) for cell in cells if cell is not None and str(cell).strip())


def _opc_codes(column: Sequence[Any], quality: Quality) -> list[int]:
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
