"""Finds the columns that could date the rows of like tables."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from headrace.errors import Fault
from headrace.timestamps.date_and_time import join_date_and_time
from headrace.timestamps.units import DAY
from headrace_odbc.client.schema import DATED, Column, Kind
from headrace_odbc.sql.detect_format import ISO, filled, fitting_formats, reader, reads_most
from headrace_odbc.sql.name_hints import has_word, words
from headrace_odbc.sql.samples import ColumnSamples

_TIME_WORDS = "t|ts|dt|tm|utc|at|when|day|epoch|unix|ole|datum|fecha|tid|zeit|logged|raised|.*(time|date|stamp).*"
_DURATIONS = "(up|down|run|cycle|idle|lead)time|duration|elapsed|avg|min|max|std|total"
_SECONDARY = "modified|updated?|changed|inserted|imported|received|created|end|ended|stop|cleared|ack.*|off|last"
_TIME_OF_DAY = re.compile(r"(?:(?:1899-12-3[01]|1900-01-01)[ T])?\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?\s*(?:[AaPp][Mm])?")
_FIRST_COLUMNS = 16
_MOST_COLUMNS = 40


class Unalike(Fault):
    """Tables with the same columns spell their times differently."""


class TimeHints(NamedTuple):
    """What the user has said of the timestamp. An empty one was not given."""

    columns: Sequence[str] = ()
    format: str = ""
    locale: str = ""


class TimeCandidate(NamedTuple):
    """A way of dating rows."""

    columns: tuple[Column, ...]
    formats: list[str]
    """Several, while there is doubt."""
    values: list[object]

    @property
    def label(self) -> str:
        return " + ".join(column.name for column in self.columns)

    def needs_zone(self, locale: str) -> bool:
        format = reader(self.formats[0], locale)
        if format.absolute or [column.kind for column in self.columns] == [Kind.INSTANT]:
            return False
        parsed = format.parse(self.values)
        return not parsed.offsets or len(parsed.offsets) + len(parsed.unreadable) < len(self.values)


def worth_sampling(columns: Sequence[Column], hints: TimeHints) -> list[Column]:
    """The likeliest timestamp first, then whatever tells of the table's layout."""
    named = [name.strip().casefold() for name in hints.columns]
    timely = [column for column in columns if column.kind in (*DATED, Kind.TIME) or _is_named_as_time(column)]
    # A column of another kind may be of any size.
    first = [
        column for column in columns[:_FIRST_COLUMNS] if column.kind is not Kind.OTHER and "BLOB" not in column.type
    ]
    chosen = [*(column for column in columns if column.name.casefold() in named), *timely, *first]
    return list(dict.fromkeys(chosen))[:_MOST_COLUMNS]


def _is_named_as_time(column: Column) -> bool:
    named = has_word(column.name, _TIME_WORDS) or re.search("DATE|TIME", column.type)
    return bool(named) and not has_word(column.name, _DURATIONS)


def time_candidates(
    columns: Sequence[Column], samples: Sequence[ColumnSamples], hints: TimeHints
) -> list[TimeCandidate]:
    """Every way of dating the rows, the likeliest first."""
    by_name = {column.name.casefold(): column for column in columns}
    named = tuple(by_name[key] for name in hints.columns if (key := name.strip().casefold()) in by_name)
    if named and len(named) == len(hints.columns):
        if candidate := _candidate(named, samples, hints):
            return [candidate]
        example = next((f', such as "{value}"' for sample in samples for value in _values(named, sample)), "")
        raise Fault(f'no format reads the values of "{named[0].name}"{example}', "Check or give --timestamp-format.")
    times = [column for column in columns if _holds_time_of_day(column, samples)]
    candidates = []
    for column in columns:
        is_text = any(isinstance(value, str) and not _is_number(value) for value in _first(column, samples))
        is_likely = column.kind in DATED or is_text or _is_named_as_time(column)
        if is_likely and column not in times and (candidate := _candidate((column,), samples, hints)):
            if times and _holds_days(candidate, hints.locale):
                time = max(times, key=lambda time: len(set(words(time.name)) & set(words(column.name))))
                candidate = _candidate((column, time), samples, hints) or candidate
            candidates.append(candidate)
    return sorted(candidates, key=lambda candidate: _rank(candidate, hints.locale))


def _rank(candidate: TimeCandidate, locale: str) -> tuple[bool, ...]:
    name = candidate.columns[0].name
    is_sure = has_word(name, "utc") or not candidate.needs_zone(locale)
    return has_word(name, _SECONDARY), not candidate.values, _holds_days(candidate, locale), not is_sure


def _first(column: Column, samples: Sequence[ColumnSamples]) -> list[object]:
    return [value for sample in samples for value in sample.get(column.name, ()) if value not in (None, "")][:50]


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[\s+-]*\d*\.?\d*\s*", text))


def _holds_time_of_day(column: Column, samples: Sequence[ColumnSamples]) -> bool:
    values = _first(column, samples)
    matching = sum(bool(_TIME_OF_DAY.fullmatch(str(value).strip())) for value in values)
    return column.kind is Kind.TIME or 2 * matching > len(values)


def _holds_days(candidate: TimeCandidate, locale: str) -> bool:
    if not candidate.values:
        return [column.kind for column in candidate.columns] == [Kind.DATE]
    return not any(
        local_time % DAY for local_time in reader(candidate.formats[0], locale).parse(candidate.values).local_times
    )


def _values(columns: Sequence[Column], sample: ColumnSamples) -> list[object]:
    cells = [sample.get(column.name, []) for column in columns]
    return filled(join_date_and_time(*cells) if len(cells) == 2 else cells[0])


def _candidate(columns: tuple[Column, ...], samples: Sequence[ColumnSamples], hints: TimeHints) -> TimeCandidate | None:
    by_table = [values for sample in samples if (values := _values(columns, sample))]
    values = [value for own in by_table for value in own]
    if columns[0].kind in DATED:
        return TimeCandidate(columns, [ISO], values)
    if given := hints.format:
        if reads_most(given, hints.locale, values) and (values or _is_named_as_time(columns[0])):
            return TimeCandidate(columns, [given], values)
        if hints.columns:
            return None
    if len(by_table) > 1:
        fits = [set(fitting_formats(own, hints.locale)) for own in by_table]
        if any(fits) and not set.intersection(*fits):
            raise Unalike("the tables spell their times differently")
    formats = fitting_formats(values, hints.locale)
    return TimeCandidate(columns, formats, values) if formats else None
