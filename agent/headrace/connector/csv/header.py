"""Finds the header among a file's first records, below any title and above any units."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from headrace.base.names import Pattern
from headrace.connector.csv.cells import is_number
from headrace.connector.csv.units import share_of_units, units_among
from headrace.errors import Fault
from headrace.timestamps.locales import fold

MAX_COLUMNS = 5000
_MOST_STACKED = 8
_MOMENT = re.compile(
    r"\d{1,4}[-/.] ?\d{1,2}[-/.] ?\d{1,4}|\d{1,2}:\d\d|\d{8}T\d|\\?/Date\(|\d{4}年"
    r"|\d{1,2}[-. /]+[^\W\d]{3,9}[-., /]+\d\d"
    r"|(?:[^\W\d]{3,9},? )?[^\W\d]{3,9}\.? \d{1,2},? \d{4}|[^\W\d]{3,9},? \d{1,2} [^\W\d]{3,9} \d{4}"
)
_UNIX_TIME = re.compile(r"[1-9]\d{9}(?:\d{3}){0,2}(?:[.,]\d+)?")
_STATED_ZONE = re.compile(
    r"\W*(?:(?:time ?zone|zeitzone|utc offset)\b[\s:=]*"
    r"|(?:all )?time ?(?:stamp)?s (?:are )?(?:in )?(?=(?:utc|gmt) ?[+-]|(?-i:[A-Z]{1,3}[SDE]T)\b))(.{1,60})",
    re.IGNORECASE,
)
_ASIDE = re.compile(r"[(\[].*[)\]]|(?<![a-z])(?:utc|gmt|local)(?![a-z])|[\W\d_]")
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
_DATES = "date datum fecha dato day päivämäärä pvm tarih kuupäev tanggal дата ημερομηνία 日期 日付 年月日 날짜"
_CLOCKS = """time zeit uhrzeit heure hora tijd tid ora orario horário tijdstip klokkeslett klokkeslæt klockslag czas
    godzina čas idő aika kellonaika klo kellaaeg laikas vrijeme saat waktu время час ώρα 时间 時間 時刻 시간 시각"""
DATES, CLOCKS = (tuple(fold(names).split()) for names in (_DATES, _CLOCKS))
_TIME_NAMES = frozenset((*WHOLE_TIMES, *DATES, *CLOCKS))


class Record(NamedTuple):
    line: int
    cells: Sequence[str]
    """Stripped of blanks."""
    damage: str = ""
    """Why it is no row. Its cells are then those of any line that begins after the damage."""


@dataclass
class Header:
    names: list[str]
    """Each is unique: a second "kw" is "kw (2)", and a third column without a name is "column 3"."""
    unnamed: list[int] = field(default_factory=list)
    units: list[str] = field(default_factory=list)
    time: int | None = None
    """A column that dates the rows, by which footers are told from them."""
    zone: str = ""
    """What the preamble gives as the time zone."""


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
    typed = [Pattern(name) for name in time_names]
    named = (
        any(each.match(cell) is not None for each in typed) if typed else bare_name(cell) in _TIME_NAMES
        for cell in cells
    )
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
    header = header_of(records[index], time_names)
    at, stack = header.time or 0, _stack(records[index + 1 : index + 2 + _MOST_STACKED], header.time)
    header.units = units_among(stack, at)
    cells, above = records[index].cells, records[index - 1].cells if index and line is None else ()
    if not header.units and len(above) == len(cells) and are_units(above):
        if share_of_units(above, at) > max(0.5, share_of_units(cells, at)):
            header.units = units_among([above], at)
        elif share_of_units(cells, at) == 1 and not above[at] and filled(above) == len(above) - 1:
            header = header_of(Record(records[index].line, [*above[:at], cells[at], *above[at + 1 :]]), time_names)
            header.units = units_among([cells], at)
    stated = (_STATED_ZONE.match(" ".join(record.cells)) for record in records[:index])
    header.zone = next((found[1].strip() for found in stated if found), "")
    return header, index + 1 + len(stack)


def _stack(below: Sequence[Record], time: int | None) -> list[Sequence[str]]:
    """The rows between the names and the values. One of numbers, such as heights, counts only above one of words."""
    rows = [record.cells for record in below]
    if time is None:
        first = next((place for place, cells in enumerate(rows[:4]) if not are_units(cells)), 0)
        return [] if first and "1" in rows[0] and _dated_at(rows[first]) < 0 else rows[:first]
    dated = (place for place, cells in enumerate(rows) if has_values(cells[time : time + 1]) or _dated_at(cells) >= 0)
    first = next(dated, next((place for place, cells in enumerate(rows) if not are_units(cells)), 0))
    return rows[: max((place + 1 for place in range(first) if are_units(rows[place])), default=0)]


def _dated_at(cells: Sequence[str]) -> int:
    """Where a record has its first time, or -1. A line such as "Installed: 2024-01-01" has none."""
    if _is_property(cells):
        return -1
    return next((place for place, cell in enumerate(cells) if is_moment(cell) or _UNIX_TIME.fullmatch(cell)), -1)


def _is_property(cells: Sequence[str]) -> bool:
    return cells[0].endswith((":", "=")) and filled(cells) <= 2


def longest_table(records: Sequence[Record]) -> range:
    """The longest run of records that have a time in one column."""
    longest, start = range(0), 0
    for place, run in groupby(_dated_at(record.cells) for record in records):
        rows = range(start, start := start + sum(1 for _ in run))
        longest = rows if place >= 0 and len(rows) > len(longest) else longest
    return longest


def _find(records: Sequence[Record], time_names: Sequence[str]) -> int:
    table = longest_table(records)
    timed = [index for index, record in enumerate(records) if time_column(record.cells, time_names) is not None]
    sound = [index for index in timed if _heads_rows(records, index, time_names)]
    last = _labels_above(records, table.start) or 0
    if table.start - last > 1 + _MOST_STACKED:
        last = 0
    for index in sound:  # not a list of dates inside the preamble
        between = [_dated_at(record.cells) >= 0 for record in records[index + 1 : last]]
        if (
            between.count(False) <= max(_MOST_STACKED, between.count(True))
            or records[index].cells == records[last].cells
        ):
            return index
    first = _first_labels(records)
    if table and (first is None or not _reaches(records, first, table.start)):
        first = _labels_above(records, table.start)
    if first is not None:
        _refuse_two_headers(records[first : min(first + 2, table.start)])
        return first
    if timed:
        return timed[0]
    raise Fault(
        f"No header names the columns of line {records[table.start].line}",
        'Set headerLine to the line that does, or to 0 if there is none: the columns are then "column 1" and so on.',
    )


def _refuse_two_headers(pair: Sequence[Record]) -> None:
    """In a table of two columns, "Site;North ridge" above the header looks like one."""
    if len(pair) == 2 and all(filled(record.cells) == 2 for record in pair) and not share_of_units(pair[1].cells, 0):
        one, other = (record.line for record in pair)
        raise Fault(f"Line {one} or line {other} could be the header", f"Set headerLine to {one} or {other}.")


def _heads_rows(records: Sequence[Record], index: int, time_names: Sequence[str]) -> bool:
    """Not "Time;local" in a title, nor a row that happens to hold such a word."""
    cells, below = records[index].cells, [record.cells for record in records[index + 1 : index + 2 + _MOST_STACKED]]
    at = time_column(cells, time_names) or 0
    values = next((place for place, row in enumerate(below) if has_values(row[at : at + 1])), None)
    others = [place for place, row in enumerate(below[:values]) if time_column(row, time_names) is not None]
    if any(filled(below[place]) > filled(cells) or place > 2 for place in others):
        return False
    return not below or (values is not None and (not values or filled(below[values]) <= 2 * len(cells) - 1))


def _is_labels(cells: Sequence[str], width: int) -> bool:
    return (
        not any(map(is_moment, cells))
        and not all(is_number(cell) for cell in cells if cell)
        and (filled(cells) >= min(2, width) or (len(cells) == 2 and not cells[0]))
        and 2 * filled(cells) >= width
        and not (_is_property(cells) and not cells[-1].endswith(":"))
    )


def _first_labels(records: Sequence[Record]) -> int | None:
    widest = max(filled(record.cells) for record in records)
    row = next(index for index, record in enumerate(records) if filled(record.cells) == widest)
    head = records[: row + 1 + (3 if widest == 2 else 0)]
    return next((index for index, record in enumerate(head) if _is_labels(record.cells, widest)), None)


def _reaches(records: Sequence[Record], header: int, row: int) -> bool:
    """Whether all from a header down to a dated row can be one table."""
    at, names = _dated_at(records[row].cells), records[header].cells
    between = [record.cells for record in records[header + 1 : row]]
    strangers = [cells for cells in between if any(cells[at : at + 1]) and not has_values(cells[at : at + 1])]
    is_stack = len(strangers) <= 3 and all(are_units(cells) and filled(cells) <= len(names) for cells in strangers)
    if any(share_of_units(cells, at) < 0.5 for cells in strangers):  # they may be the names themselves
        is_stack = is_stack and not has_values(names) and records[row - 1].line - records[header].line == len(between)
        is_stack = is_stack and all(filled(cells) <= filled(names) + (not names[0]) for cells in strangers)
    return header < row and is_stack and filled(records[row].cells) <= len(names)


def _labels_above(records: Sequence[Record], row: int) -> int | None:
    """The nearest names above a table's first row, past its units and any rows that interrupt it."""
    width, at = filled(records[row].cells), _dated_at(records[row].cells)
    nearest = next((index for index in reversed(range(row)) if _is_labels(records[index].cells, width)), None)
    if nearest is None:
        return None

    def named(index: int) -> int:
        return filled([*records[index].cells[:at], *records[index].cells[at + 1 :]])

    top = nearest
    while top and records[top - 1].line == records[top].line - 1 and named(top - 1) >= max(1, named(top)):
        if nearest - top > _MOST_STACKED or has_values(records[top - 1].cells):  # the preamble runs into the header
            stack = range(nearest, top - 1, -1)
            return next((index for index in stack if share_of_units(records[index].cells, at) < 1), nearest)
        if not _is_labels(records[top - 1].cells, width):
            break
        top -= 1
    return top
