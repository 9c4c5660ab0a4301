"""Finds the header among a file's first records, below any title and above any units."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from headrace.connector.csv.cells import is_number
from headrace.errors import Fault
from headrace.timestamps.locales import fold

MAX_COLUMNS = 5000
_MOST_UNIT_ROWS = 3
_MOMENT = re.compile(
    r"\d{1,4}[-/.] ?\d{1,2}[-/.] ?\d{1,4}|\d{1,2}:\d\d|\d{8}T\d|\d{1,2}[-. /]+[^\W\d]{3,9}[-., /]+\d\d"
    r"|(?:[^\W\d]{3,9},? )?[^\W\d]{3,9}\.? \d{1,2},? \d{4}|[^\W\d]{3,9},? \d{1,2} [^\W\d]{3,9} \d{4}"
)
_ASIDE = re.compile(r"[(\[].*[)\]]|(?<![a-z])(?:utc|gmt|local)(?![a-z])|[^a-z]")
WHOLE_TIMES: tuple[str, ...] = (
    "timestamp",
    "datetime",
    "dateandtime",
    "zeitstempel",
    "datumzeit",
    "datumuhrzeit",
    "horodatage",
)
WHOLE_TIMES += ("dateheure", "fechahora", "tstamp", "ts", "timestamputc", "datetimeutc", "timeutc", "utc")
DATES = ("date", "datum", "fecha", "dato", "day")
CLOCKS = ("time", "zeit", "uhrzeit", "heure", "hora", "tijd", "tid", "ora")
_TIME_NAMES = frozenset((*WHOLE_TIMES, *DATES, *CLOCKS))


class Record(NamedTuple):
    line: int
    cells: Sequence[str]
    """Stripped of blanks."""


@dataclass
class Header:
    names: list[str]
    """Each is unique: a second "kw" is "kw (2)", and a third column without a name is "column 3"."""
    unnamed: list[int] = field(default_factory=list)
    units: list[str] = field(default_factory=list)
    time: int | None = None
    """A column that dates the rows, by which footers are told from them."""


def bare_name(name: str) -> str:
    """ "Time stamp (UTC)" gives "timestamp"."""
    return _ASIDE.sub("", fold(name[:100])) or fold(name)


def is_moment(cell: str) -> bool:
    return bool(_MOMENT.match(cell))


def has_values(cells: Sequence[str]) -> bool:
    return any(cell and (is_moment(cell) or is_number(cell)) for cell in cells)


def are_units(cells: Sequence[str]) -> bool:
    return not has_values([cell for cell in cells if cell != "1"])


def filled(cells: Sequence[str]) -> int:
    return len(cells) - cells.count("")


def time_column(cells: Sequence[str], time_names: Sequence[str]) -> int | None:
    """Where a record that reads like a header names its time column."""
    if filled(cells) < 2 or any(map(is_moment, cells)):
        return None
    typed = {name.strip().casefold() for name in time_names}
    named = (cell.casefold() in typed if typed else bare_name(cell) in _TIME_NAMES for cell in cells)
    return next((index for index, found in enumerate(named) if found), None)


def header_of(record: Record, time_names: Sequence[str]) -> Header:
    if len(record.cells) > MAX_COLUMNS:
        raise Fault(f"Line {record.line} has over {MAX_COLUMNS:,} columns", "Split the file, or check separator.")
    cells = [" ".join(cell.split()) for cell in record.cells]
    taken, copies, names = set(cells), dict.fromkeys(cells, 0), []
    for number, cell in enumerate(cells, 1):
        name = stem = cell or f"column {number}"
        copies[cell] += 1
        while name in taken and not (name == cell and copies[cell] == 1):
            name = f"{stem} ({copies[cell]})"
            copies[cell] += name in taken
        taken.add(name)
        names.append(name)
    return Header(names, [index for index, cell in enumerate(cells) if not cell], [], time_column(cells, time_names))


def find_header(records: Sequence[Record], time_names: Sequence[str], line: int | None) -> tuple[Header, int]:
    """The header, and how many of the records come before the rows. None of them may be blank."""
    if line == 0:
        return header_of(Record(1, [""] * max(len(record.cells) for record in records)), ()), 0
    index = _find(records, time_names) if line is None else sum(record.line < line for record in records)
    if index == len(records) or line not in (None, records[index].line):
        raise Fault(f"Line {line} is empty, so it is no header", "Correct headerLine, or remove it.")
    header, below = header_of(records[index], time_names), records[index + 1 : index + 2 + _MOST_UNIT_ROWS]
    first = next((place for place, record in enumerate(below) if not are_units(record.cells)), 0)
    if first and header.time is None and "1" in below[0].cells:
        first = 0
    if first and len(below[0].cells) > 1:
        header.units = [re.sub(r"^\[(.*)\]$|^\((.*)\)$", r"\1\2", cell) for cell in below[0].cells]
    return header, index + 1 + first


def _find(records: Sequence[Record], time_names: Sequence[str]) -> int:
    timed = [index for index, record in enumerate(records) if time_column(record.cells, time_names) is not None]
    for index in timed:  # not "Time;local" in a title, nor a row that happens to hold such a word
        cells, below = records[index].cells, records[index + 1 : index + 2 + _MOST_UNIT_ROWS]
        wider = any(other - index in (1, 2, 3) and filled(records[other].cells) > filled(cells) for other in timed)
        at = time_column(cells, time_names) or 0
        if not wider and (not below or any(has_values(record.cells[at : at + 1]) for record in below)):
            return index
    widest = max(filled(record.cells) for record in records)
    labels = [
        index
        for index, record in enumerate(records)
        if not any(map(is_moment, record.cells))
        and not all(is_number(cell) for cell in record.cells if cell)
        and (filled(record.cells) >= min(2, widest) or (len(record.cells) == 2 and not record.cells[0]))
        and 2 * filled(record.cells) >= widest
    ]
    rows = (index for index, record in enumerate(records) if filled(record.cells) == widest)
    if labels and labels[0] <= next(rows) + (_MOST_UNIT_ROWS if widest == 2 else 0):
        return labels[0]
    if timed:
        return timed[0]
    raise Fault(
        f"No header names the columns of line {records[0].line}",
        'Set headerLine to the line that does, or to 0 if there is none: the columns are then "column 1" and so on.',
    )
