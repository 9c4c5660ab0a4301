"""The overview of all tables, one table's calendar, and the days behind a total."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from starlette.responses import Response

from headrace.errors import Fault, Unreachable
from headrace_launcher.runtime.status import Report
from headrace_launcher.web.console.page_request import PageRequest, Routes
from headrace_launcher.web.console.pages.completeness.jobs import Jobs
from headrace_launcher.web.console.pages.completeness.query import (
    asked_date,
    asked_figure,
    asked_sheet,
    days_between,
    sheets_of,
)
from headrace_launcher.web.console.pages.completeness.sheets import FIGURES, Sheet, ago, date_of, today, utc
from headrace_launcher.web.console.query import asked_alias, asked_number, page_of
from headrace_proto.v1.source_pb2 import CalendarsRequest

RECENT_DAYS = 28
TABLES_A_PAGE = 100
DAYS_A_PAGE = 200
_PATIENCE = 8.0


@dataclass(frozen=True)
class _Source:
    status: Report
    sheets: Sequence[Sheet] = ()
    fault: Fault | None = None
    """Why it has no sheets."""

    @property
    def faults(self) -> list[tuple[Report, Report]]:
        """Each table that is not being read, with why."""
        found = ((table, finding) for table in self.status["tables"] for finding in table["findings"])
        return [(table, finding) for table, finding in found if finding["severity"] == "fault"]

    @property
    def faulty(self) -> set[int]:
        return {table["table"] for table, _ in self.faults}

    @property
    def wanting_a_look(self) -> list[Sheet]:
        faulty = self.faulty
        return [sheet for sheet in self.sheets if sheet.wants_a_look or sheet.calendar.table in faulty]


def _refusing(request: PageRequest, report: Report, aliases: Sequence[str]) -> list[Report]:
    """Their targets that have set values aside. The spool does not say of which source, table or day."""
    sources = request.agent.configuration.sources
    names = {name for alias in aliases if alias in sources for name in sources[alias].targets}
    return [target for target in report["targets"] if target["name"] in names and target["setAsideValues"]]


async def _recent(request: PageRequest, status: Report) -> _Source:
    # A day more at each end, as a table's clock may be a day from UTC.
    call = CalendarsRequest(first_day=today() - RECENT_DAYS, day_count=RECENT_DAYS + 2)
    try:
        sheets = await asyncio.wait_for(sheets_of(request, status["name"], call), _PATIENCE)
    except TimeoutError:
        return _Source(status, fault=Fault("The source's process is busy", "This page asks it again by itself."))
    except Unreachable as fault:
        return _Source(status, fault=fault)
    return _Source(status, sorted(sheets, key=lambda sheet: sheet.order))


async def overview(request: PageRequest) -> Response:
    alias = asked_alias(request, request.query) if "alias" in request.query else None
    only, number = request.query.get("only") or None, asked_number(request.query, "page", 1)
    report = await request.report()
    statuses = [status for status in report["sources"] if alias in (None, status["name"])]
    sources = await asyncio.gather(*(_recent(request, status) for status in statuses))
    pages = [page_of(source.wanting_a_look if only else source.sheets, number, TABLES_A_PAGE) for source in sources]
    return await _render(
        request,
        "overview",
        alias=alias,
        only=only,
        number=number,
        sources=list(zip(sources, pages, strict=True)),
        sheets=[sheet for source in sources for sheet in source.sheets],
        wanting=sum(len(source.wanting_a_look) for source in sources),
        refusing=_refusing(request, report, [status["name"] for status in statuses]),
        recent=RECENT_DAYS,
        jobs=request.console.shared(Jobs).shown(alias, 0),
    )


async def table(request: PageRequest) -> Response:
    chosen = asked_date(request.query, "day")
    if chosen is None:
        now = date_of(today() + 1)
        first, last = (await asked_sheet(request, request.query)).span or (date_of(today()),) * 2
        chosen = last if last <= now else max(first, date_of(today()))
    sheet = await asked_sheet(request, request.query, days_between(date(chosen.year, 1, 1), date(chosen.year, 12, 31)))
    month = sheet.months[chosen.month - 1]
    first, last = sheet.span or (chosen, chosen)
    start, end = month.first, month.days[-1].date
    report = await request.report()
    source = _Source(next((s for s in report["sources"] if s["name"] == sheet.alias), {"tables": []}))
    return await _render(
        request,
        "table",
        sheet=sheet,
        month=month,
        source=source.status,
        faults=[finding for table, finding in source.faults if table["table"] == sheet.calendar.table],
        refusing=_refusing(request, report, [sheet.alias]),
        earlier=min(last, start - timedelta(1)) if first < start else None,
        later=max(first, end + timedelta(1)) if last > end else None,
        earlier_year=min(last, date(start.year - 1, 12, 31)) if first.year < start.year else None,
        later_year=max(first, date(start.year + 1, 1, 1)) if last.year > start.year else None,
        offered=(max(start, first), min(end, last)) if first <= end and last >= start else (start, end),
        jobs=request.console.shared(Jobs).shown(sheet.alias, sheet.calendar.table),
    )


async def days(request: PageRequest) -> Response:
    figure, until = asked_figure(request.query, "empty"), asked_date(request.query, "until")
    call = days_between(date.min, until or date.max)
    if figure in FIGURES:
        call.having = FIGURES[figure]
    else:
        call.only_empty = True
    sheet = await asked_sheet(request, request.query, call)
    if len(sheet.days) == 1 and not until:
        listed = figure if figure in FIGURES else None
        return request.redirect("/completeness/rows", **sheet.address, day=sheet.days[0].date, figure=listed)
    following = sheet.days[DAYS_A_PAGE].date if len(sheet.days) > DAYS_A_PAGE else None
    return await request.render(
        "completeness/days.html", sheet=sheet, figure=figure, days=sheet.days[:DAYS_A_PAGE], following=following
    )


async def _render(request: PageRequest, name: str, **context: Any) -> Response:
    """The page, or only its part that updates."""
    template = f"completeness/{name}{'_part' if request.is_fetch else ''}.html"
    return await request.render(template, ago=ago, utc=utc, **context)


ROUTES: Routes = {
    ("GET", "/completeness"): overview,
    ("GET", "/completeness/table"): table,
    ("GET", "/completeness/days"): days,
}
