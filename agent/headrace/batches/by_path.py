"""A batch's values by path, for those who ask about single points."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate

import orjson

from headrace.batches.records import folder_of, json_cells, json_values
from headrace_proto.v1.batch_pb2 import TIME_QUALITY_UNSPECIFIED, Batch, Point, Values
from headrace_proto.v1.readings_pb2 import Reading

GOOD, UNCERTAIN, BAD = 192, 64, 0


def meta_name(data_point: str, meta: str) -> str:
    return f"{data_point}.{meta}"


def readings(batch: Batch, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, list[Reading]]]:
    """Each wanted path, those of metaData too, with its readings in the order of the rows."""
    count, folder = len(batch.ts_deltas), folder_of(batch.source, batch.table, batch.folder)
    instants, qualities = list(accumulate(batch.ts_deltas)), batch.quality[:] or [GOOD] * count
    doubts = {doubt.row: doubt.time_quality for doubt in batch.doubts}
    rows_of = _rows_by_series(batch)
    for name, render in columns(batch):
        paths = {series: path for series in rows_of if is_wanted(path := f"{folder}/{series}{name}")}
        cells = render(range(count)) if paths else []
        for series, path in paths.items():
            yield (
                path,
                [
                    Reading(
                        ts_source=instants[row],
                        value=cells[row],
                        quality=BAD if cells[row] == b"null" else qualities[row],
                        time_quality=doubts.get(row, TIME_QUALITY_UNSPECIFIED),
                    )
                    for row in rows_of[series]
                ],
            )


def _rows_by_series(batch: Batch) -> dict[str, Sequence[int]]:
    if not batch.series:
        return {"": range(len(batch.ts_deltas))}
    rows: list[list[int]] = [[] for _ in batch.series]
    for row, place in enumerate(batch.series_index):
        rows[place].append(row)
    return dict(zip(batch.series, rows, strict=True))


def columns(batch: Batch) -> Iterator[tuple[str, Callable[[Sequence[int]], list[bytes]]]]:
    """Each point and each member of its metaData, with a function that gives the JSON of some rows."""
    count = len(batch.ts_deltas)
    for point in batch.points:
        yield point.name, partial(_objects, point, count) if point.fields else partial(_cells, point.values, count)
        for field in point.meta or ():
            yield meta_name(point.name, field.name), partial(_cells, field.values, count)


def _objects(point: Point, count: int, rows: Sequence[int]) -> list[bytes]:
    return list(map(json_values(point, count).__getitem__, rows))


def _cells(values: Values, count: int, rows: Sequence[int]) -> list[bytes]:
    if len(rows) < count and not values.types and (numbers := values.doubles or values.integers):
        return orjson.dumps([numbers[row] for row in rows])[1:-1].split(b",")
    return list(map(json_cells(values, count).__getitem__, rows))
