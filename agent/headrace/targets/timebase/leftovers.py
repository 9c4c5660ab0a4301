"""Cuts out of a batch the values that the Historian does not hold, to be set aside."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

from headrace.batches.values import pack, unpack
from headrace.errors import Fault
from headrace.targets.contract import SpooledBatch
from headrace_proto.v1.batch_pb2 import Batch


def leftovers(spooled: SpooledBatch, causes: Mapping[tuple[int, int], Fault]) -> Iterator[tuple[SpooledBatch, Fault]]:
    """`causes` is by point and row. Values stay together where they can, so that they take little more room."""
    rows_of: defaultdict[tuple[int, Fault], list[int]] = defaultdict(list)
    for point, row in sorted(causes):
        rows_of[point, causes[point, row]].append(row)
    points_of = defaultdict(list)
    for (point, fault), own in rows_of.items():
        points_of[tuple(own), fault].append(point)
    if not points_of:
        return
    batch, frame = spooled.batch(), spooled.batch()
    frame.ClearField("points")
    for (rows, fault), points in points_of.items():
        part = _frame_of(frame, rows)
        part.points.extend(batch.points[point] for point in points)
        for own_point in part.points:
            for values in (own_point.values, *(each.values for each in (*own_point.fields, *own_point.meta))):
                if column := unpack(values):
                    values.Clear()
                    pack([column[row] for row in rows], values)
        yield spooled._replace(value_count=len(rows) * len(points), payload=part.SerializeToString()), fault


def _frame_of(frame: Batch, rows: Sequence[int]) -> Batch:
    part = Batch()
    part.CopyFrom(frame)
    instants = list(accumulate(frame.ts_deltas))
    part.ts_deltas[:] = [later - earlier for earlier, later in pairwise([0, *(instants[row] for row in rows)])]
    series = list(dict.fromkeys(frame.series_index[row] for row in rows)) if frame.series else []
    chosen = dict.fromkeys(("seq", "quality", "descriptions", "ts_end", "series_index"), rows)
    for name, places in (chosen | dict.fromkeys(("series", "series_units", "series_descriptions"), series)).items():
        if whole := getattr(frame, name):
            getattr(part, name)[:] = [whole[place] for place in places]
    new_series = {old: new for new, old in enumerate(series)}
    part.series_index[:] = [new_series[old] for old in part.series_index]
    new_rows = {old: new for new, old in enumerate(rows)}
    part.ClearField("doubts")
    for doubt in frame.doubts:
        if doubt.row in new_rows:
            part.doubts.append(doubt)
            part.doubts[-1].row = new_rows[doubt.row]
    return part
