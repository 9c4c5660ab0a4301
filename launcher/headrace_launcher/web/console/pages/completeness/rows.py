"""The rows behind a figure, as a page and as a file."""

import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack
from datetime import date
from functools import partial
from typing import IO

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from headrace.errors import Unreachable
from headrace.timestamps.units import iso
from headrace_launcher.web.console.csv_export import as_csv, download
from headrace_launcher.web.console.page_request import PageError, PageRequest, Routes
from headrace_launcher.web.console.pages.completeness.query import asked_date, asked_figure, asked_sheet, days_between
from headrace_launcher.web.console.pages.completeness.sheets import FIGURES, Sheet, clock, day_of, utc
from headrace_launcher.web.console.query import Page, asked_number
from headrace_proto.v1 import batch_pb2
from headrace_proto.v1.source_pb2 import ListedRow, RowsRequest, RowsResponse

ROWS_A_PAGE = 100
MOST_EXPORTED = 200_000
_ROWS_A_CALL = 5000
_DOUBTS = {batch_pb2.TIME_QUALITY_AMBIGUOUS: "ambiguous", batch_pb2.TIME_QUALITY_NONEXISTENT: "nonexistent"}
_HEADINGS = ["stored time", "UTC", "series", "seq", "timeQuality", "noticed"]


async def _asked(request: PageRequest) -> tuple[Sheet, str, RowsRequest]:
    figure, day = asked_figure(request.query), asked_date(request.query, "day")
    if day is None:
        raise PageError(400, "The address names no day", "Choose one on the table's calendar.")
    sheet = await asked_sheet(request, request.query, days_between(day, day))
    return sheet, figure, RowsRequest(table=sheet.calendar.table, day=day_of(day), figure=FIGURES[figure])


async def show(request: PageRequest) -> Response:
    sheet, figure, call = await _asked(request)
    (day,) = sheet.days
    number, count = max(1, asked_number(request.query, "page", 1)), getattr(day.figures, figure)
    call.offset, call.limit = (number - 1) * ROWS_A_PAGE, ROWS_A_PAGE
    answer, fault = RowsResponse(), None
    if count:
        try:
            answer = await request.points.rows(sheet.alias, call)
        except Unreachable as error:
            fault = error
    listed = call.offset + len(answer.rows)
    return await request.render(
        "completeness/rows.html",
        sheet=sheet,
        day=day,
        figure=figure,
        figures=FIGURES,
        count=count,
        fault=fault,
        points=answer.points,
        page=Page(list(answer.rows), number, ROWS_A_PAGE, max(count, listed + 1) if answer.more else listed),
        unlisted=0 if answer.more or (number > 1 and not answer.rows) else max(0, count - listed),
        can_export=count <= MOST_EXPORTED,
        neighbours=[_beside(day.date, step) for step in (-1, 1)],
        doubts=_DOUBTS,
        clock=clock,
        utc=utc,
    )


def _beside(day: date, step: int) -> date:
    return date.fromordinal(min(max(1, day.toordinal() + step), date.max.toordinal()))


async def export(request: PageRequest) -> Response:
    sheet, figure, call = await _asked(request)
    (day,) = sheet.days
    if getattr(day.figures, figure) > MOST_EXPORTED:
        raise PageError(413, f"That is over {MOST_EXPORTED:,} rows", "Export them from the source or from a target.")
    # It is made whole before any is sent, so that a fault halfway cannot pass for a complete file.
    with ExitStack() as on_fault:
        file, is_first = on_fault.enter_context(tempfile.TemporaryFile()), True
        async for answer in _all_pages(request, sheet.alias, call):
            await run_in_threadpool(file.writelines, as_csv(_lines(answer, with_headings=is_first)))
            is_first = False
        on_fault.pop_all()
    return download(f"{sheet.title} {day.date} {figure}", _read_once(file))


async def _all_pages(request: PageRequest, alias: str, call: RowsRequest) -> AsyncIterator[RowsResponse]:
    call.limit = _ROWS_A_CALL
    while True:
        answer = await request.points.rows(alias, call)
        yield answer
        if not answer.more:
            return
        local_time = answer.rows[-1].local_time
        earlier = call.offset if call.newest_local_time == local_time else 0
        call.newest_local_time, call.offset = (
            local_time,
            earlier + sum(row.local_time == local_time for row in answer.rows),
        )


def _lines(answer: RowsResponse, with_headings: bool) -> Iterator[Sequence[str]]:
    if with_headings:
        yield [*_HEADINGS, *answer.points]
    for row in answer.rows:
        yield [*_identity(row), *(row.values or [""] * len(answer.points))]


def _identity(row: ListedRow) -> list[str]:
    return [
        row.stored or clock(row.local_time),
        iso(row.instant) if row.HasField("instant") else "",
        row.series,
        str(row.seq),
        _DOUBTS.get(row.time_quality, ""),
        iso(row.noticed) if row.noticed else "",
    ]


def _read_once(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(partial(file.read, 2**16), b"")


async def export_set_aside(request: PageRequest) -> Response:
    sheet = await asked_sheet(request, request.query)
    rows = ([row] for row in ["timestamp and cause", *sheet.calendar.set_aside_rows])
    return download(f"{sheet.title} set aside", as_csv(rows))


ROUTES: Routes = {
    ("GET", "/completeness/rows"): show,
    ("GET", "/completeness/rows.csv"): export,
    ("GET", "/completeness/set-aside.csv"): export_set_aside,
}
