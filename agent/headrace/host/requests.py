"""Check, Verify and Resend for a whole source, as jobs that take turns with its routine reads."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path

from headrace.base.clock import pause
from headrace.base.text import counted
from headrace.connector.contract import BrokenTable, Note, Schedule
from headrace.connector.naming import DEVICE
from headrace.connector.rows import BEGINNING
from headrace.errors import Altered, Busy, Fault, Unreachable, did_you_mean
from headrace.findings import as_finding
from headrace.host.check import check_table, with_frequency
from headrace.host.check_paths import TagsSeen, unit_notes
from headrace.host.connector_handle import ConnectorHandle
from headrace.host.lacks import Lacks
from headrace.host.scheduled_table import ScheduledTable
from headrace.host.session import Session
from headrace.host.status import (
    of_former_units,
    of_gaps,
    of_note,
    of_reach,
    of_set_aside,
    of_stranded,
    of_trouble,
    of_troubles,
    of_unconfirmed,
    of_withdrawals,
)
from headrace.ledger.jobs import verify_resend
from headrace.ledger.jobs.deletes import count_deleted, retract_void, void_deleted
from headrace.ledger.jobs.manifests import Manifests
from headrace.ledger.jobs.mending import Mending
from headrace.ledger.jobs.old_entries import hold_old_entries
from headrace.ledger.jobs.query import rows_behind
from headrace.ledger.jobs.recover import resend_lost
from headrace.ledger.jobs.row_targets import RowWithdrawal
from headrace.ledger.jobs.shortfalls import repeat_discarded_retractions
from headrace.ledger.jobs.withdraw import withdraw
from headrace.ledger.source import Result, Step, Steps
from headrace.ledger.store.feeding import Feeding
from headrace.ledger.table import TableLedger
from headrace.timestamps.results import END_OF_TIME, FIRST_TIME
from headrace.timestamps.units import DAY
from headrace_proto.v1.source_pb2 import (
    SEVERITY_WARNING,
    BackfillRequest,
    BackfillResponse,
    CheckResponse,
    Finding,
    ResendRequest,
    ResendResponse,
    RetractedPath,
    RetractRequest,
    RetractResponse,
    RowsRequest,
    RowsResponse,
    Suggestion,
    SuggestRequest,
    SuggestResponse,
    TableCheck,
    Tally,
    VerifyRequest,
    VerifyResponse,
)
from headrace_proto.v1.spool_pb2 import LANE_LIVE, AccountResponse

_CHECK_SECONDS = 10.0
_DELIVERY_SECONDS = 1.0
_TRIES_WHEN_BUSY = 5
_MOST_PATHS = 1000
_LAST_INSTANT = END_OF_TIME - 400 * DAY
"""An open range ends here, since sources and consumers cannot name a time after the year 9999."""


class _UnknownTable(Fault):
    pass


def check(handle: ConnectorHandle, with_statements: bool, ledger_file: Path | None = None) -> Steps[CheckResponse]:
    catalog, settings = handle.connector.catalog(), handle.settings
    response = CheckResponse(findings=map(of_trouble, [*handle.connector.check(), *handle.troubles]))
    if with_statements:
        response.statements.extend(with_frequency(handle.connector.statements(), settings, Schedule()))
    seen = TagsSeen(handle.alias)
    for table in catalog:
        if isinstance(table, BrokenTable):
            response.tables.append(TableCheck(name=table.name, findings=[as_finding(table.fault)]))
        else:
            seconds = _CHECK_SECONDS / len(catalog)
            response.tables.append(
                check_table(handle.alias, table, settings, ledger_file, seconds, with_statements, seen)
            )
        yield Step(None)
    for origin, note in [*seen.notes(), *unit_notes(response.tables)]:
        next(report for report in response.tables if report.name == origin).findings.append(of_note(note))
    for estimate in (report.first_load for report in response.tables if report.HasField("first_load")):
        response.first_load.rows += estimate.rows
        response.first_load.values += estimate.values
        response.first_load.bytes += estimate.bytes
        response.first_load.seconds += estimate.seconds
    return response


def suggest(handle: ConnectorHandle, request: SuggestRequest) -> Steps[SuggestResponse]:
    found = handle.connector.suggest(request.what, request.within)
    yield Step(None)
    return SuggestResponse(suggestions=(Suggestion(value=value, detail=detail) for value, detail in found.items()))


def rows(session: Session, request: RowsRequest) -> Steps[RowsResponse]:
    for table in _chosen(session, request.table)[0]:
        outcome = yield from _attempt(table, partial(rows_behind, table.ledger, request))
        return RowsResponse(findings=[as_finding(outcome)]) if isinstance(outcome, Fault) else outcome
    return RowsResponse()


def _chosen(session: Session, number: int) -> tuple[list[ScheduledTable], list[BrokenTable]]:
    """By its number in the ledger, or all for 0."""
    scheduler = session.scheduler
    if not number:
        return scheduler.tables, scheduler.broken
    if found := [table for table in scheduler.tables if table.ledger.state.id == number]:
        return found, []
    raise Fault("That table is not being read", "See the source's status.")


def _named(session: Session, names: Sequence[str]) -> tuple[list[ScheduledTable], list[BrokenTable]]:
    """By folder, by the name in their paths or by the source's own. Letter case matters only where it must."""
    scheduler, feeding = session.scheduler, Feeding(session.alias, session.file)
    called: dict[ScheduledTable | BrokenTable, set[str]] = {
        each: {each.ledger.folder, each.ledger.shape.name, each.ledger.shape.origin} for each in scheduler.tables
    }
    called.update((each, {each.name}) for each in scheduler.broken)
    chosen = set[ScheduledTable | BrokenTable]()
    for name in names:
        fed = feeding.tables(name)
        exact = [table for table, own in called.items() if name in own]
        exact += [each for each in scheduler.tables if each.ledger.state.id in fed]
        found = exact or [table for table, own in called.items() if name.casefold() in map(str.casefold, own)]
        if not found:
            known = {each for own in called.values() for each in own}
            remedy = did_you_mean(name, sorted(known)) or "`headrace verify` lists its tables."
            raise _UnknownTable(f'The source reads no table "{name}"', remedy)
        chosen.update(found)
    return [each for each in scheduler.tables if each in chosen], [each for each in scheduler.broken if each in chosen]


def verify(session: Session, request: VerifyRequest) -> Steps[VerifyResponse]:
    response, (tables, broken) = VerifyResponse(), _chosen(session, request.table)
    for table in tables:
        outcome = yield from _attempt(table, partial(_verify, table, request))
        name = table.ledger.shape.origin
        response.tables.append(
            Tally(name=name, findings=[as_finding(outcome)]) if isinstance(outcome, Fault) else outcome
        )
    lacks = yield from _lacks(session, request.account if request.HasField("account") else None)
    span = [(request.start, request.end + 1)] if request.HasField("start") else []
    response.awaiting_retractions.extend(lacks.awaiting_retractions())
    for tally in (tally for tally in response.tables if tally.table):
        tally.targets.extend(lacks.tallies(tally.table, *span))
        yield Step(None)
    response.tables.extend(Tally(name=table.name, findings=[as_finding(table.fault)]) for table in broken)
    return response


def _lacks(session: Session, account: AccountResponse | None) -> Steps[Lacks]:
    """Gives the rows that a running agent has just sent a moment to arrive."""
    deadline = time.monotonic() + (0 if account else _DELIVERY_SECONDS)
    while True:
        session.update_account(account)
        if not (lacks := session.lacks()).has_spooled or time.monotonic() >= deadline:
            return lacks
        pause(0.02)
        yield Step(None)


def _verify(table: ScheduledTable, request: VerifyRequest) -> Steps[Tally]:
    instants = (request.start, request.end) if request.HasField("start") else None
    poller, ledger = table.poller, table.ledger
    can_send = poller.caught_up and ledger.source.outbox.has_room(LANE_LIVE)
    catch_up = poller.recheck() if can_send else None
    tally, aside = yield from verify_resend.verify(
        ledger, catch_up, instants, request.with_set_aside, request.every_row
    )
    none_readable = (
        not instants and tally.set_aside == tally.in_source and aside.blames_settings(ledger.start == BEGINNING)
    )
    tally.findings.extend(
        [*of_set_aside(aside.summary(), none_readable, ledger.shape.timestamp_setting), *of_stranded(ledger)]
    )
    tally.findings.extend([*of_troubles(ledger.table), *of_gaps(ledger, as_fault=True), *of_reach(ledger)])
    tally.findings.extend([*of_unconfirmed(ledger, as_fault=True), *of_withdrawals(ledger), *of_former_units(ledger)])
    return tally


def resend(session: Session, request: ResendRequest) -> Steps[ResendResponse]:
    response, targets = ResendResponse(), list(request.targets) or None
    try:
        names = request.table_names
        tables, broken = _named(session, names) if names else _chosen(session, request.table)
    except _UnknownTable as fault:
        return ResendResponse(findings=[as_finding(fault)], has_unknown_table=True)
    if unknown := set(request.targets).difference(session.outbox.targets.present):
        raise Fault(f'The running agent does not send this source to "{min(unknown)}"', "See `headrace status`.")
    session.update_account()  # so that this can make good what has just been discarded
    if not request.only_outstanding:
        yield from repeat_discarded_retractions(session.source, targets, (request.start, request.end + 1))
    faults = [(table.name, table.fault) for table in broken]
    again = partial(verify_resend.resend, targets=targets)
    send: Callable[..., Steps[int]] = verify_resend.send_outstanding if request.only_outstanding else again
    yield from hold_old_entries(session.source)
    began, resent, mended_from = session.outbox.next_revision(), [], request.start
    for table in tables:
        first = request.start
        if request.only_promised:
            first = max(first, verify_resend.promised_from(table.ledger, request.targets))
            if first > request.end:
                continue
            mended_from = max(mended_from, first)
        outcome = yield from _attempt(table, partial(send, table.ledger, first, request.end))
        if isinstance(outcome, Fault):
            faults.append((table.ledger.shape.origin, outcome))
        else:
            response.values_sent += outcome
            resent.append(table.ledger)
            shape = table.ledger.shape
            if shape.has_devices and not {shape.origin.casefold()}.issuperset(map(str.casefold, request.table_names)):
                reason = f"{shape.origin} is sent as a whole, so the values of all its devices were sent again"
                response.findings.append(of_note(Note(reason)))
            if any(unread.resend for unread in table.ledger.state.backlog.unread.values()):
                response.findings.extend(of_gaps(table.ledger, as_fault=True))
        if not table.ledger.table.has_history:
            name = table.ledger.shape.origin
            response.findings.extend(
                Finding(severity=found.severity, reason=f"{name}: {found.reason}") for found in of_reach(table.ledger)
            )
    response.findings.extend(as_finding(Fault(f"{name}: {fault.reason}", fault.remedy)) for name, fault in faults)
    manifests = Manifests(session.source, session.ledgers)
    if not request.only_outstanding:
        mending = Mending(manifests, (mended_from, request.end), began, list(request.targets), request.exact)
        yield from mending.run(resent, is_of_all_tables=not (request.table or request.table_names))
        response.retractions_sent = mending.retractions_sent
    yield from manifests.publish()
    yield from _handed_over(session)
    return response


def retract(session: Session, request: RetractRequest) -> Steps[RetractResponse]:
    response = RetractResponse()
    if not request.dry_run:
        yield from hold_old_entries(session.source)
    if request.deleted:
        paths = yield from _confirm_deletes(session, request.dry_run, response)
    else:
        first = max(request.start, FIRST_TIME) if request.HasField("start") else FIRST_TIME
        last = min(request.end, _LAST_INSTANT) if request.HasField("end") else _LAST_INSTANT
        for_rows = partial(_withdraw_from_rows, session, request.dry_run, response)
        paths = yield from withdraw(
            session.source, session.ledgers, request.path_pattern, (first, last), request.dry_run, for_rows
        )
    response.path_count = len(paths)
    response.paths.extend(sorted(paths, key=attrgetter("path"))[:_MOST_PATHS])
    if paths and not request.dry_run:
        yield from Manifests(session.source, session.ledgers).publish()
    yield from _handed_over(session)
    return response


def _withdraw_from_rows(session: Session, dry_run: bool, response: RetractResponse, rows: RowWithdrawal) -> Steps[None]:
    for table in (table for table in session.scheduler.tables if table.ledger in rows.to_read and not dry_run):
        if fault := (yield from _attempt(table, partial(rows.send_the_rest, table.ledger))):
            response.findings.append(as_finding(Fault(f"{table.ledger.shape.origin}: {fault.reason}", fault.remedy)))
    left = [f"{counted(rows.rows_left, 'row')} that cannot be read again"] if rows.rows_left else []
    left += ["any row that is no longer in the ledger"] if rows.reaches_forgotten else []
    if left:
        response.findings.add(
            severity=SEVERITY_WARNING,
            reason=f"In the formats json-rows and avro, the values stay in {' and in '.join(left)}",
            remedy="Remove them from those consumers by hand. `headrace ingest` removes them itself.",
        )


def _confirm_deletes(session: Session, dry_run: bool, response: RetractResponse) -> Steps[list[RetractedPath]]:
    def confirm(ledger: TableLedger) -> Steps[None]:
        for span in ledger.state.gone.deleted:  # some may have been put back
            yield from ledger.read_again(*span)
        void_deleted(ledger)
        yield from retract_void(ledger)
        for sibling in ledger.sharing_paths:
            yield from resend_lost(sibling)

    paths = []
    for table in (table for table in session.scheduler.tables if table.ledger.state.gone.unconfirmed):
        ledger, spans = table.ledger, table.ledger.state.gone.deleted
        first, last = (end - ledger.zone.offset(end) for end in (spans[0][0], spans[-1][1] - 1))
        every = f"{ledger.folder}/*".replace(DEVICE, "*")
        paths.append(RetractedPath(path=every, rows=count_deleted(ledger), first=first, last=last, is_mapped=True))
        if not dry_run and (fault := (yield from _attempt(table, partial(confirm, ledger)))):
            response.findings.append(as_finding(Fault(f"{ledger.shape.origin}: {fault.reason}", fault.remedy)))
    return paths


def backfill(session: Session, request: BackfillRequest) -> Steps[BackfillResponse]:
    scheduler, asked = session.scheduler, time.monotonic()
    for ledger in session.ledgers:
        ledger.refresh_names(max_age=time.monotonic() - asked)
        yield Step(None)
    scheduler.backfill(request.full_speed)
    faults = (Fault(f"{table.name}: {table.fault.reason}", table.fault.remedy) for table in scheduler.broken)
    return BackfillResponse(findings=map(as_finding, faults), tables=sum(e.table.has_history for e in session.ledgers))


def _handed_over(session: Session) -> Steps[None]:
    is_handed_over = session.outbox.milestone()
    while not session.outbox.is_dry_run and not is_handed_over():
        pause(0.01)
        yield Step(None)


def _attempt(table: ScheduledTable, start: Callable[[], Steps[Result]]) -> Steps[Result | Fault]:
    if held := (yield from patiently(table.zone_job.judge_on_request)):
        return held
    if table.ledger.has_new_time_settings:
        changed = Fault("Its time settings have changed", "Try again once `headrace run` has corrected its rows.")
        return next(iter(table.faults()), changed)
    return (yield from patiently(start))


def patiently(start: Callable[[], Steps[Result]], tries: int = _TRIES_WHEN_BUSY) -> Steps[Result | Fault]:
    """One table's fault is part of the answer, and does not end it."""
    try:
        return (yield from start())
    except (Unreachable, Altered):
        raise
    except Fault as fault:
        if not isinstance(fault, Busy) or tries == 1:
            return fault
    pause(0.2)
    return (yield from patiently(start, tries - 1))
