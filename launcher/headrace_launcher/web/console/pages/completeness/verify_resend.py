"""The buttons that verify and resend, and their progress."""

from datetime import date

from starlette.responses import Response

from headrace_launcher.web.console.html import url
from headrace_launcher.web.console.page_request import PageError, PageRequest, Routes
from headrace_launcher.web.console.pages.completeness.jobs import Jobs, Scope
from headrace_launcher.web.console.pages.completeness.query import asked_date, asked_sheet, days_between, sheets_of
from headrace_launcher.web.console.pages.completeness.sheets import ago, utc
from headrace_launcher.web.console.query import asked_alias, asked_number
from headrace_proto.v1.source_pb2 import (
    CalendarsRequest,
)


def _days(request: PageRequest) -> tuple[date, date] | None:
    """One date alone means that day, and two in the wrong order the same range."""
    given = [day for name in ("from", "to") if (day := asked_date(request.form, name))]
    return (min(given), max(given)) if given else None


async def _scope(request: PageRequest) -> Scope:
    if days := _days(request):
        sheet = await asked_sheet(request, request.form, days_between(*days))
        last = await asked_sheet(request, request.form, days_between(days[1], days[1]))
        calendar, instants = sheet.calendar, (sheet.calendar.days[0].start, last.calendar.days[0].end)
        return Scope(
            sheet.alias, calendar.table, sheet.title, {calendar.table: calendar.rows_asked_for}, days, instants
        )
    alias = asked_alias(request, request.form)
    if "table" in request.form:
        sheets = [await asked_sheet(request, request.form)]
        table, title = sheets[0].calendar.table, sheets[0].title
    else:
        sheets, table, title = await sheets_of(request, alias, CalendarsRequest()), 0, alias
    calendars = (sheet.calendar for sheet in sheets)
    return Scope(alias, table, title, {each.table: each.totals.sent + each.totals.waiting for each in calendars})


def _home(scope: Scope) -> str:
    if not scope.table:
        return url("/completeness", alias=scope.alias)
    return url("/completeness/table", alias=scope.alias, table=scope.table, day=scope.days and scope.days[1])


def _begin(request: PageRequest, scope: Scope, resends: bool) -> Response:
    try:
        request.console.shared(Jobs).begin(scope, request.points.source(scope.alias), resends)
    except PageError as error:
        request.flash(str(error), "warning")
        return request.redirect(_home(scope))
    return request.redirect(f"{_home(scope)}#jobs")


async def verify(request: PageRequest) -> Response:
    return _begin(request, await _scope(request), resends=False)


async def resend(request: PageRequest) -> Response:
    if not _days(request):
        raise PageError(400, "A resend needs a day or a range", "Go back and fill in From and To.")
    scope = await _scope(request)
    if "confirmed" in request.form:
        return _begin(request, scope, resends=True)
    source = request.agent.configuration.sources.get(scope.alias)
    return await request.render(
        "completeness/resend.html", scope=scope, targets=source.targets if source else [], home=_home(scope), utc=utc
    )


async def cancel(request: PageRequest) -> Response:
    number = asked_number(request.form, "number", 0)
    for job in request.console.shared(Jobs).running():
        if job.number == number:
            job.cancel()
            return request.redirect(f"{_home(job.scope)}#jobs")
    request.flash("That had already ended.", "note")
    return request.redirect("/completeness")


async def progress(request: PageRequest) -> Response:
    table = asked_number(request.query, "table", 0, digits=18)
    jobs = request.console.shared(Jobs).shown(request.query.get("alias"), table)
    for job in jobs:
        if not job.ended and (host := request.agent.supervisor.hosts.get(job.scope.alias)) and (status := host.status):
            job.note_progress(status.tables)
    return await request.render("completeness/jobs.html", jobs=jobs, ago=ago)


ROUTES: Routes = {
    ("POST", "/completeness/verify"): verify,
    ("POST", "/completeness/resend"): resend,
    ("POST", "/completeness/cancel"): cancel,
    ("GET", "/completeness/jobs"): progress,
}
