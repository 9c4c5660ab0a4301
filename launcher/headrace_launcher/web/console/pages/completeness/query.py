"""The table and the days that an address or a form names."""

from datetime import date

from starlette.datastructures import QueryParams

from headrace.errors import Unreachable
from headrace_launcher.web.console.page_request import PageError, PageRequest
from headrace_launcher.web.console.pages.completeness.sheets import FIGURES, Sheet, day_of
from headrace_launcher.web.console.query import asked_alias, asked_number
from headrace_proto.v1.source_pb2 import CalendarsRequest


def asked_date(fields: QueryParams, name: str) -> date | None:
    if not (text := fields.get(name, "").strip()):
        return None
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise PageError(400, f'"{text[:40]}" is not a date', "Write it like 2026-01-31.") from None


def asked_figure(fields: QueryParams, *others: str) -> str:
    if (figure := fields.get("figure", "sent")) not in (known := [*FIGURES, *others]):
        raise PageError(400, f'There is no figure "{figure[:40]}"', f"Choose one of {', '.join(known)}.")
    return figure


def days_between(first: date, last: date) -> CalendarsRequest:
    return CalendarsRequest(first_day=day_of(first), day_count=(last - first).days + 1)


async def sheets_of(request: PageRequest, alias: str, call: CalendarsRequest) -> list[Sheet]:
    if not (source := request.agent.configuration.sources.get(alias)):
        raise Unreachable("The source is stopped", "Start it to see its calendar. Its records are kept meanwhile.")
    return [Sheet(alias, calendar, bool(source.targets)) for calendar in await request.points.calendars(alias, call)]


async def asked_sheet(request: PageRequest, fields: QueryParams, days: CalendarsRequest | None = None) -> Sheet:
    alias, call = asked_alias(request, fields), days or CalendarsRequest()
    call.table = asked_number(fields, "table", 0, digits=18)
    if not (call.table and (found := await sheets_of(request, alias, call))):
        raise PageError(404, f'"{alias}" is not reading that table', "Choose one under Completeness.")
    return found[0]
