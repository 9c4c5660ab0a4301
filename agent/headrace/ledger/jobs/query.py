"""The rows behind a figure of the calendar: who they are from the ledger, and their values from the source."""

from collections.abc import Sequence

from headrace.connector.rows import LOCAL_TIME, Rows, whole_second
from headrace.connector.time_parser import quoted
from headrace.ledger.batch_columns import first_values
from headrace.ledger.reader import Page, ReadPlan
from headrace.ledger.source import Step, Steps
from headrace.ledger.store.daily_counts import CountedRow
from headrace.ledger.table import TableLedger
from headrace.timestamps.ranges import covering
from headrace.timestamps.units import DAY, SECOND
from headrace_proto.v1.batch_pb2 import TimeQuality
from headrace_proto.v1.source_pb2 import RowsRequest, RowsResponse

MOST_ROWS = 10_000
VALUES_A_ROW = 20
_SPANS, _SCANS = 100, 1


def rows_behind(ledger: TableLedger, request: RowsRequest) -> Steps[RowsResponse]:
    limit, low, high = min(request.limit or MOST_ROWS, MOST_ROWS), request.day * DAY, (request.day + 1) * DAY
    if request.HasField("newest_local_time"):
        high = min(high, request.newest_local_time + 1)
    page = range(request.offset, request.offset + limit + 1)
    listed = ledger.days.rows(request.figure, ledger.time_settings, (low, high), page)
    response, listed = RowsResponse(more=len(listed) > limit), listed[:limit]
    response.points.extend(point.name.removeprefix(".") or "value" for point in ledger.shape.points[:VALUES_A_ROW])
    present = yield from _present(ledger, listed)
    names = ledger.source.file.series_names([row.series if isinstance(row.series, int) else 0 for row in listed])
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


def _present(ledger: TableLedger, listed: Sequence[CountedRow]) -> Steps[dict[tuple[object, ...], list[str]]]:
    """For each identity that the source still has: its timestamp as stored, and its values."""
    found: dict[tuple[object, ...], list[str]] = {}
    if not (ledger.table.has_history and ledger.shape.time.columns):
        return found
    local_times = {row.local_time for row in listed}
    seconds = ((second, second + SECOND) for second in set(map(whole_second, local_times)))

    def collect(page: Page) -> None:
        wanted = [index for index, local_time in enumerate(page.rows[LOCAL_TIME]) if local_time in local_times]
        rows = ledger.named(page.rows.take(wanted))[0]
        cells = _cells(ledger, rows)
        for index, entry in ledger.entries_of(rows).items():
            found[entry.instant, entry.series, entry.seq] = cells[index]

    for low, high in covering(seconds, _SPANS if ledger.table.ordered else _SCANS):
        yield from ledger.new_read(ReadPlan(low, high)).run(collect)
        yield Step(None)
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
