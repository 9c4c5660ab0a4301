"""The calendar of each table, from the local records alone."""

from collections.abc import Collection, Iterable, Mapping
from itertools import islice

from headrace.connector.rows import BEGINNING, END
from headrace.connector.time_parser import TIME_SETTINGS, TimeParser
from headrace.ledger.database import LedgerFile
from headrace.ledger.parts import Part
from headrace.timestamps.ranges import Range
from headrace.timestamps.units import DAY
from headrace.timestamps.zones import Zone
from headrace_proto.v1.source_pb2 import Calendar, CalendarsRequest, CalendarsResponse, Figure, Figures

MOST_DAYS = 400
_COUNTS = "SELECT day, sent, late, corrected, flagged FROM days WHERE part = ?"


def calendars(records: LedgerFile, followed: Collection[int], request: CalendarsRequest) -> CalendarsResponse:
    """`followed` are the parts in use. While none is, as in an outage, all that have had rows are given."""
    response = CalendarsResponse()
    had_rows = "SELECT parts.id, origin, name, EXISTS (SELECT * FROM shelves WHERE part = parts.id) FROM parts"
    for number, origin, name, was_read in records.db.execute(f"{had_rows} JOIN books ON book = books.id").fetchall():
        if (number in followed if followed else was_read) and request.table in (0, number):
            calendar = response.tables.add(table=number, origin=origin, name=name.removeprefix("/"))
            _fill(calendar, Part(records, number), request)
    return response


def _fill(calendar: Calendar, part: Part, request: CalendarsRequest) -> None:
    records, progress = part.records, part.progress
    # While its rows are being put right, a table has no time settings.
    zone = TimeParser(records.definition(TIME_SETTINGS, progress.dating)).zone if progress.dating > 0 else Zone("UTC")
    calendar.zone = zone.name
    counts = {
        day: Figures(sent=sent, late=late, corrected=corrected, flagged=flagged)
        for day, sent, late, corrected, flagged in records.db.execute(_COUNTS, [part.id])
    }
    for day, rows in _waiting(part):
        counts.setdefault(day, Figures()).waiting += rows
    for field in Figures.DESCRIPTOR.fields:
        setattr(calendar.totals, field.name, sum(getattr(figures, field.name) for figures in counts.values()))
    if counts:
        calendar.first_day, calendar.last_day = min(counts), max(counts)
        calendar.empty_days = calendar.last_day - calendar.first_day + 1 - len(counts)
    calendar.set_aside = sum(count for count, _ in progress.set_aside.values())
    calendar.set_aside_rows.extend(progress.set_aside_rows)
    calendar.verified_at, calendar.whole_verified_at = progress.last_pass, progress.last_whole_pass
    reached = progress.verified_from if progress.last_pass else progress.pass_high
    if BEGINNING < reached < END:
        calendar.verified_from = _instant(zone, reached)
    spans = _days_under_way(part, zone)
    under_way = {day for day in counts for first, last in spans if first <= day <= last}
    calendar.under_way = sum(counts[day].sent for day in under_way)
    asked = range(request.first_day, request.first_day + request.day_count)
    calendar.rows_asked_for = sum(figures.sent + figures.waiting for day, figures in counts.items() if day in asked)
    for day in islice(_listed(asked, counts, request), MOST_DAYS):
        start, end = _instant(zone, day * DAY), _instant(zone, (day + 1) * DAY) - 1
        calendar.days.add(day=day, start=start, end=end, figures=counts.get(day), under_way=day in under_way)


def _listed(asked: range, counts: Mapping[int, Figures], request: CalendarsRequest) -> Iterable[int]:
    if request.having:
        name = Figure.Name(request.having).removeprefix("FIGURE_").lower()
        return sorted((day for day, figures in counts.items() if day in asked and getattr(figures, name)), reverse=True)
    if request.only_empty:
        between = range(max(asked.start, min(counts, default=0)), min(asked.stop, max(counts, default=0)))
        return (day for day in reversed(between) if day not in counts)
    return asked


def _instant(zone: Zone, local_time: int) -> int:
    return local_time - zone.offset(local_time)


def _waiting(part: Part) -> Iterable[tuple[int, int]]:
    return part.records.db.execute(
        """SELECT (instant + utc_offset) / :day, count(*) FROM shelves JOIN held ON shelf = id
        WHERE part = :part GROUP BY 1
        UNION ALL SELECT stamp / :day, sum(rows) FROM unnamed WHERE part = :part GROUP BY 1""",
        {"part": part.id, "day": DAY},
    )


def _days_under_way(part: Part, zone: Zone) -> list[Range]:
    """The days of the batches that some target still lacks, or that are to be read again."""
    # A retraction is kept whole, holds no row, and may be open at either end.
    receipts = part.records.db.execute(
        "SELECT min(first), max(last) FROM receipts WHERE part = ? AND batch IS NULL GROUP BY first / ?, last / ?",
        (part.id, DAY, DAY),
    )
    spans: list[Range] = []
    for first, last in sorted(
        [zone.local_time(end) // DAY for end in ends] for ends in [*part.progress.owed, *receipts]
    ):
        if spans and first <= spans[-1][1] + 1:
            spans[-1] = spans[-1][0], max(last, spans[-1][1])
        else:
            spans.append((first, last))
    return spans
