"""The rows behind a figure of the calendar: who they are from the ledger, and their values from the source."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from headrace.connector.rows import LOCAL_TIME, Rows, whole_second
from headrace.connector.time_parser import quoted
from headrace.ledger.context import Step, Steps
from headrace.ledger.packing import first_values
from headrace.ledger.table_ledger import TableLedger
from headrace.timestamps.ranges import covering
from headrace.timestamps.units import DAY, SECOND
from headrace_proto.v1 import source_pb2
from headrace_proto.v1.batch_pb2 import TimeQuality
from headrace_proto.v1.source_pb2 import RowsRequest, RowsResponse

MOST_ROWS = 10_000
VALUES_A_ROW = 20
_SPANS, _SCANS = 100, 1
_ENTRIES = """SELECT instant + utc_offset AS stamp, instant, series, seq, state, 0
    FROM shelves JOIN entries ON shelf = id
    WHERE part = :part AND dating = :dating AND instant >= :low - utc_offset AND instant < :high - utc_offset"""
_MARKS = """SELECT stamp, instant, series, seq, 0, noticed FROM marks
    WHERE part = :part AND stamp >= :low AND stamp < :high AND mark = """
_LISTINGS = {
    source_pb2.FIGURE_SENT: f"{_ENTRIES} AND seq >= 0",
    source_pb2.FIGURE_LATE: f"{_MARKS} 'late'",
    source_pb2.FIGURE_CORRECTED: f"{_MARKS} 'corrected'",
    source_pb2.FIGURE_FLAGGED: f"{_ENTRIES} AND seq >= 0 AND state",
    source_pb2.FIGURE_WAITING: f"""{_ENTRIES} AND seq < 0 UNION ALL
        SELECT stamp, NULL, id, -1, 0, 0 FROM unnamed WHERE part = :part AND stamp >= :low AND stamp < :high""",
}


class _Listed(NamedTuple):
    local_time: int
    instant: int | None
    series: int | str
    """A series' number, or an id that has no name."""
    seq: int
    state: int
    noticed: int


def rows_behind(ledger: TableLedger, request: RowsRequest) -> Steps[RowsResponse]:
    records, limit = ledger.source.records, min(request.limit or MOST_ROWS, MOST_ROWS)
    day = {
        "part": ledger.part.id,
        "dating": ledger.dating_id,
        "low": request.day * DAY,
        "high": (request.day + 1) * DAY,
    }
    if request.HasField("newest_local_time"):
        day["high"] = min(day["high"], request.newest_local_time + 1)
    listing = f"{_LISTINGS[request.figure]} ORDER BY 1 DESC, 2 DESC, 3, 4, 6 LIMIT {limit + 1} OFFSET {request.offset}"
    listed = list(map(_Listed._make, records.db.execute(listing, day)))
    response, listed = RowsResponse(more=len(listed) > limit), listed[:limit]
    response.points.extend(point.name.removeprefix(".") or "value" for point in ledger.shape.points[:VALUES_A_ROW])
    present = yield from _present(ledger, listed)
    names = records.series_names([row.series if isinstance(row.series, int) else 0 for row in listed])
    for row, name in zip(listed, names, strict=True):
        waits = row.seq < 0
        stored, *values = present.get((row.instant, row.series, row.seq), [""])
        response.rows.add(
            local_time=row.local_time,
            instant=None if waits else row.instant,
            series=f"id {row.series}" if isinstance(row.series, str) else name or "",
            seq=0 if waits else row.seq,
            time_quality=TimeQuality.ValueType(row.state),
            noticed=row.noticed,
            stored=stored,
            values=values,
        )
    return response


def _present(ledger: TableLedger, listed: Sequence[_Listed]) -> Steps[dict[tuple[object, ...], list[str]]]:
    """For each identity that the source still has: its timestamp as stored, and its values."""
    found: dict[tuple[object, ...], list[str]] = {}
    if not (ledger.table.has_history and ledger.shape.time.columns):
        return found
    local_times = {row.local_time for row in listed}
    seconds = ((second, second + SECOND) for second in set(map(whole_second, local_times)))
    for low, high in covering(seconds, _SPANS if ledger.table.ordered else _SCANS):
        pager = ledger.new_read(low, high).pager
        with closing(pager.pages(low, high, ledger.table.ordered)) as pages:
            for page in pages:
                if page:
                    wanted = [
                        index for index, local_time in enumerate(page.rows[LOCAL_TIME]) if local_time in local_times
                    ]
                    rows = ledger.named(page.rows.take(wanted))[0]
                    cells = _cells(ledger, rows)
                    for index, entry in ledger.entries_of(rows).items():
                        found[entry.instant, entry.series, entry.seq] = cells[index]
                yield Step(None, pager.exclusive)
    return found


def _cells(ledger: TableLedger, rows: Rows) -> list[list[str]]:
    times = zip(*(rows[name] for name in ledger.shape.time.all_columns), strict=True)
    columns = [[" ".join(map(str, parts)) for parts in times]]
    for point in ledger.shape.points[:VALUES_A_ROW]:
        if len(point.columns) > 1 and not point.first_of:
            columns.append(
                [", ".join(map(quoted, parts)) for parts in zip(*map(rows.__getitem__, point.columns), strict=True)]
            )
        else:
            columns.append(
                ["NULL" if value is None else str(value)[:1000] for value in first_values(rows, point.columns)]
            )
    return list(map(list, zip(*columns, strict=True)))
