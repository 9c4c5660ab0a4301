"""The buttons that verify and resend, and their progress.

Verifying and resending in the background. The source's process does the work; no thread here waits for it.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from itertools import count
from typing import Any

import grpc
from starlette.responses import Response

from headrace.errors import Unreachable
from headrace.findings import as_finding, has_fault
from headrace.timestamps.units import SECOND
from headrace_launcher.runtime.points.calls import Link, Method
from headrace_launcher.terminal.text import plain
from headrace_launcher.web.console.pages.completeness import ago, asked_date, asked_sheet, days_between, sheets_of, utc
from headrace_launcher.web.console.request import Refusal, Routes, Visit, asked_alias, asked_number, url
from headrace_proto.v1.source_pb2 import (
    CalendarsRequest,
    Finding,
    ResendRequest,
    ResendResponse,
    TableStatus,
    VerifyRequest,
    VerifyResponse,
)
from headrace_proto.v1.source_pb2_grpc import SourceServiceStub

MOST_RUNNING = 4
MOST_KEPT = 20
_MOST_SHOWN = 5
_MOST_FINDINGS = 10
_COUNTS = "in_source", "sent", "missing", "changed", "waiting", "set_aside"


@dataclass(frozen=True)
class Scope:
    alias: str
    table: int
    """0 for all."""
    title: str
    rows: Mapping[int, int]
    """How many the calendar has, by table."""
    days: tuple[date, date] | None = None
    instants: tuple[int, int] | None = None


@dataclass(eq=False)
class Audit:
    """A resend ends by verifying its range. gRPC's thread changes it, and any may read it."""

    number: int
    scope: Scope
    resends: bool
    link: Link
    is_sending: bool = False
    rows_read: int = 0
    values_sent: int | None = None
    tally: dict[str, int] | None = None
    """Of all its tables together."""
    differing: list[tuple[str, int, int]] = field(default_factory=list)
    """Tables, with their rows missing and changed."""
    findings: list[dict[str, Any]] = field(default_factory=list)
    has_failed: bool = False
    is_cancelled: bool = False
    ended: int = 0
    _call: grpc.Future[Any] | None = None

    def begin(self) -> None:
        if self.resends and self.scope.instants:
            start, end = self.scope.instants
            self.is_sending = True
            request = ResendRequest(table=self.scope.table, start=start, end=end)
            self._start(lambda line: SourceServiceStub(line).Resend, request, self._resent)
        else:
            self._verify()

    def cancel(self) -> None:
        """A source's process finishes a resend whether or not anyone waits."""
        if self._call and not self.is_sending:
            self._call.cancel()

    @property
    def rows_expected(self) -> int:
        return sum(self.scope.rows.values())

    def note_progress(self, tables: Iterable[TableStatus]) -> None:
        """Tables are read in turn, and one that is done counts no rows."""
        before = 0
        for table in (table for table in tables if table.table in self.scope.rows):
            if table.request_rows:
                self.rows_read = max(self.rows_read, before + table.request_rows)
                return
            before += self.scope.rows[table.table]

    def _verify(self) -> None:
        start, end = self.scope.instants or (None, None)
        self.is_sending, self.rows_read = False, 0
        request = VerifyRequest(table=self.scope.table, start=start, end=end)
        self._start(lambda line: SourceServiceStub(line).Verify, request, self._verified)

    def _start(self, method: Method[Any], request: object, then: Callable[[Any], None]) -> None:
        try:
            self._call = self.link.start(method, request, timeout=None)
        except Unreachable as fault:
            self._end([as_finding(fault)])
        else:
            self._call.add_done_callback(partial(self._answered, then))

    def _answered(self, then: Callable[[Any], None], call: grpc.Future[Any]) -> None:
        self._call, self.is_cancelled = None, call.cancelled()
        if self.is_cancelled:
            self._end([])
            return
        try:
            then(self.link.answer(call))
        except Unreachable as fault:
            self._end([as_finding(fault)])

    def _resent(self, answer: ResendResponse) -> None:
        if has_fault(answer.findings):
            self._end(answer.findings)
        else:
            self.values_sent = answer.values_sent
            self._verify()

    def _verified(self, answer: VerifyResponse) -> None:
        findings, tables = list(answer.findings), answer.tables
        for table in tables:
            about = "" if self.scope.table else f"{table.name}: "
            findings += (Finding(severity=f.severity, reason=about + f.reason, remedy=f.remedy) for f in table.findings)
        if tables:
            self.tally = {name: sum(getattr(table, name) for table in tables) for name in _COUNTS}
        if len(tables) > 1:
            self.differing = [(t.name, t.missing, t.changed) for t in tables if t.missing or t.changed]
        self._end(findings)

    def _end(self, findings: Iterable[Finding]) -> None:
        gravest = sorted(findings, key=lambda finding: -finding.severity)[:_MOST_FINDINGS]
        self.findings, self.has_failed = list(map(plain, gravest)), has_fault(gravest)
        self.ended = int(time.time() * SECOND)


class Audits:
    """Newest first. Only the event loop changes the list."""

    def __init__(self) -> None:
        self._all: list[Audit] = []
        self._numbers = count(1)

    def begin(self, scope: Scope, link: Link, resends: bool) -> None:
        running = self.running()
        if any(audit.scope.alias == scope.alias for audit in running):
            raise Refusal(409, f'"{scope.alias}" is already being verified or resent', "Try again when that has ended.")
        if len(running) >= MOST_RUNNING:
            raise Refusal(409, f"{MOST_RUNNING} sources are being verified or resent", "Try again when one has ended.")
        audit = Audit(next(self._numbers), scope, resends, link)
        self._all = [audit, *(old for place, old in enumerate(self._all, 1) if place < MOST_KEPT or not old.ended)]
        audit.begin()

    def running(self) -> list[Audit]:
        return [audit for audit in self._all if not audit.ended]

    def shown(self, alias: str | None, table: int) -> list[Audit]:
        """Those of a table, of a source or of all. One that runs is shown wherever it would hold up another."""
        of_source = [audit for audit in self._all if alias in (None, audit.scope.alias)]
        ended = [audit for audit in of_source if audit.ended and audit.scope.table == table]
        return [*(audit for audit in of_source if not audit.ended), *ended[:_MOST_SHOWN]]


def _days(visit: Visit) -> tuple[date, date] | None:
    """One date alone means that day, and two in the wrong order the same range."""
    given = [day for name in ("from", "to") if (day := asked_date(visit.form, name))]
    return (min(given), max(given)) if given else None


async def _scope(visit: Visit) -> Scope:
    if days := _days(visit):
        sheet = await asked_sheet(visit, visit.form, days_between(*days))
        last = await asked_sheet(visit, visit.form, days_between(days[1], days[1]))
        calendar, instants = sheet.calendar, (sheet.calendar.days[0].start, last.calendar.days[0].end)
        return Scope(
            sheet.alias, calendar.table, sheet.title, {calendar.table: calendar.rows_asked_for}, days, instants
        )
    alias = asked_alias(visit, visit.form)
    if "table" in visit.form:
        sheets = [await asked_sheet(visit, visit.form)]
        table, title = sheets[0].calendar.table, sheets[0].title
    else:
        sheets, table, title = await sheets_of(visit, alias, CalendarsRequest()), 0, alias
    calendars = (sheet.calendar for sheet in sheets)
    return Scope(alias, table, title, {each.table: each.totals.sent + each.totals.waiting for each in calendars})


def _home(scope: Scope) -> str:
    if not scope.table:
        return url("/completeness", alias=scope.alias)
    return url("/completeness/table", alias=scope.alias, table=scope.table, day=scope.days and scope.days[1])


def _begin(visit: Visit, scope: Scope, resends: bool) -> Response:
    try:
        visit.console.shared(Audits).begin(scope, visit.points.source(scope.alias), resends)
    except Refusal as refusal:
        visit.flash(str(refusal), "warning")
        return visit.redirect(_home(scope))
    return visit.redirect(f"{_home(scope)}#audits")


async def verify(visit: Visit) -> Response:
    return _begin(visit, await _scope(visit), resends=False)


async def resend(visit: Visit) -> Response:
    if not _days(visit):
        raise Refusal(400, "A resend needs a day or a range", "Go back and fill in From and To.")
    scope = await _scope(visit)
    if "confirmed" in visit.form:
        return _begin(visit, scope, resends=True)
    source = visit.agent.configuration.sources.get(scope.alias)
    return await visit.render(
        "completeness/resend.html", scope=scope, targets=source.targets if source else [], home=_home(scope), utc=utc
    )


async def cancel(visit: Visit) -> Response:
    number = asked_number(visit.form, "number", 0)
    for audit in visit.console.shared(Audits).running():
        if audit.number == number:
            audit.cancel()
            return visit.redirect(f"{_home(audit.scope)}#audits")
    visit.flash("That had already ended.", "note")
    return visit.redirect("/completeness")


async def progress(visit: Visit) -> Response:
    table = asked_number(visit.query, "table", 0, digits=18)
    audits = visit.console.shared(Audits).shown(visit.query.get("alias"), table)
    for audit in audits:
        if (
            not audit.ended
            and (host := visit.agent.supervisor.hosts.get(audit.scope.alias))
            and (status := host.status)
        ):
            audit.note_progress(status.tables)
    return await visit.render("completeness/audits.html", audits=audits, ago=ago)


ROUTES: Routes = {
    ("POST", "/completeness/verify"): verify,
    ("POST", "/completeness/resend"): resend,
    ("POST", "/completeness/cancel"): cancel,
    ("GET", "/completeness/audits"): progress,
}
