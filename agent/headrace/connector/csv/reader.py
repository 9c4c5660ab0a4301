"""Reads CSV text, at once or as it grows, into rows and the lines that are not rows."""

import codecs
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from headrace.batches.values import Value
from headrace.connector.csv.column_types import ColumnTypes
from headrace.connector.csv.header import (
    Header,
    Record,
    are_units,
    filled,
    find_header,
    has_values,
    header_of,
    longest_table,
    time_column,
)
from headrace.connector.csv.records import BLANKS, OPEN_QUOTE, QUOTE_REMEDY, split_records
from headrace.connector.csv.settings import MAX_HEADER_LINE, CsvSettings
from headrace.errors import Fault

_SUMMARY = re.compile(
    r"\W*(?:(?:grand |sub)?totals?|summe?|gesamt\w*|average|avg|mean|mittel\w*|min(?:imum)?|max(?:imum)?|count|rows"
    r"|records|end|exported|generated|created|printed|source|notes?)\b|#",
    re.IGNORECASE,
)
_DIGIT = re.compile(r"\d")


class Block(NamedTuple):
    """Rows under one header, as text."""

    header: Header
    lines: Sequence[int]
    columns: Sequence[Sequence[str]]


@dataclass
class Skipped:
    """Rows that were set aside."""

    count: int = 0
    example: str = ""

    def add(self, line: int, cause: str) -> None:
        self.count += 1
        self.example = self.example or f"line {line} {cause}"


@dataclass
class Grid:
    header: Header
    time_names: Sequence[str]
    skipped: Skipped = field(default_factory=Skipped)
    has_rows: bool = False
    """Since the last header."""
    last_time: str = ""

    def blocks(self, records: Iterable[Record], cut_line: int = 0) -> Iterator[Block]:
        """A short row lacks its last values, except on `cut_line`, where no line break shows that it is whole."""
        rows: list[Record] = []
        for record in records:
            (line, cells, damage), header = record, self.header
            width, at = len(header.names), header.time or 0
            if damage:
                self.skipped.add(line, damage)
                # After NUL bytes a whole line may follow. A timestamp of full length shows that it begins there.
                if at or len(cells) != width or _DIGIT.sub("0", cells[0]) != _DIGIT.sub("0", self.last_time):
                    continue
            if not (len(cells) == width and cells[at][:1].isdigit() and cells[-1]):
                if self._is_header(cells):  # a logger that restarts writes it again, perhaps with other columns
                    yield from self._block(rows)
                    rows, again, self.has_rows = [], header_of(record, self.time_names), False
                    self.header = header if again.names == header.names else again
                    continue
                if self._is_remark(cells) or not self._fits(record, line == cut_line):
                    continue
                record = Record(line, [*cells[:width], *[""] * (width - len(cells))])
            self.has_rows, self.last_time = True, record.cells[at]
            rows.append(record)
        yield from self._block(rows)

    def _block(self, rows: Sequence[Record]) -> Iterator[Block]:
        if rows:
            yield Block(self.header, [row.line for row in rows], list(zip(*(row.cells for row in rows), strict=True)))

    def _is_header(self, cells: Sequence[str]) -> bool:
        at = self.header.time
        if at is None:
            return list(cells) == self.header.names
        return not has_values(cells[at : at + 1]) and time_column(cells, self.time_names) is not None

    def _is_remark(self, cells: Sequence[str]) -> bool:
        at, width = self.header.time, len(self.header.names)
        if at is None:
            return len(cells) == 1 < width and not has_values(cells)
        if has_values(cells[at : at + 1]) and not _SUMMARY.match(cells[0] if at == 0 else ""):
            return False
        is_alone = filled(cells) == 1 and not has_values(cells)
        is_units = not self.has_rows and are_units(cells)
        return is_alone or is_units or bool(_SUMMARY.match(next(filter(None, cells))))

    def _fits(self, record: Record, may_be_cut: bool) -> bool:
        (line, cells, _), width = record, len(self.header.names)
        if any(cells[width:]):
            self.skipped.add(line, f"has {len(cells)} cells where the header has {width} (check separator and quotes)")
        elif may_be_cut and len(cells) < width - (width - 1 in self.header.unnamed):
            self.skipped.add(line, f"ends after {len(cells)} of {width} cells, without a line break")
        else:
            return True
        return False


PIECE = 512 * 1024
"""Bytes that are read at a time."""
MAX_LINE = 1_000_000
HEAD_LINES = MAX_HEADER_LINE + 20
MAX_HEAD = 4_000_000
"""Characters in which the header must be found."""
_GLANCE = 400
"""Lines that are enough for most files."""
_SEPARATORS = "\t;|,"
"""The comma is last, as it is also found in names and numbers."""
_STATED = re.compile(r'"?sep=(.)"?[\s,;]*', re.IGNORECASE)


@dataclass
class CsvReader:
    """Plain data, so that it can be stored, and fed the rest of a file later."""

    time_names: Sequence[str] = ()
    """What the time column is called, if not one of the usual names."""
    separator: str = ""
    grid: Grid | None = None
    lines_done: int = 0
    rest: str = ""
    """Text that is not yet known to be whole records below a header."""
    decoder: tuple[str, int] | None = None

    def feed(self, pieces: Iterable[bytes], settings: CsvSettings) -> Iterator[Block]:
        """The rows that a line break ends."""
        decoder = codecs.getincrementaldecoder(settings.encoding)()
        if self.decoder:
            decoder.setstate((bytes.fromhex(self.decoder[0]), self.decoder[1]))
        for piece in pieces:
            try:
                text = self.rest + decoder.decode(piece)
            except UnicodeError as error:
                before = piece[: getattr(error, "start", 0)].count(b"\n")
                raise self._undecodable(before, settings) from None
            text = text.replace("\0", "") if settings.nul_padding else text
            pending, flags = decoder.getstate()
            self.decoder = pending.hex(), flags
            lines = io.StringIO(text if self.lines_done else text.lstrip("\ufeff"), newline="").readlines()
            if max(map(len, lines), default=0) > MAX_LINE:
                line = self.lines_done + 1 + next(n for n, each in enumerate(lines) if len(each) > MAX_LINE)
                raise Fault(f"Line {line} is over {MAX_LINE:,} characters long", "Check that this is CSV text.")
            # In text with CRLF, a last CR is half a line break.
            is_whole = not lines or lines[-1].endswith("\n") or (lines[-1].endswith("\r") and "\r\n" not in text)
            last = "" if is_whole else lines.pop()
            yield from self._take(lines, settings, final=False)
            self.rest += last

    @property
    def is_cut(self) -> bool:
        """Whether the text ends inside a line."""
        ends_line = self.rest.endswith(("\n", "\r")) and not self.rest.count('"') % 2
        return bool(self.rest.strip(BLANKS)) and not ends_line

    def drop_cut_line(self) -> None:
        self.rest = self.rest[: max(self.rest.rfind("\n"), self.rest.rfind("\r")) + 1]
        self.decoder = None

    def finish(self, settings: CsvSettings) -> Iterator[Block]:
        """The remaining rows, now that no more text will come."""
        if self.decoder and self.decoder[0]:
            raise self._undecodable(0, settings)
        return self._take(io.StringIO(self.rest.lstrip("\ufeff"), newline="").readlines(), settings, final=True)

    def _undecodable(self, lines_before: int, settings: CsvSettings) -> Fault:
        line = self.lines_done + self.rest.count("\n") + lines_before + 1
        return Fault(f"Line {line} is not {settings.encoding} text", 'Set encoding, such as "cp1252" or "utf-16".')

    def _take(self, lines: list[str], settings: CsvSettings, final: bool) -> Iterator[Block]:
        if self.grid is None:
            self._find_header(lines, settings, final)
            if self.grid is None:
                self.rest = "".join(lines)
                return
            lines = lines[self.lines_done :]
        records, used = split_records(lines, self.separator, self.lines_done, final)
        if final and len(records) == 1 and records[0].damage == OPEN_QUOTE and not self.grid.has_rows:
            raise Fault(f"Line {records[0].line} {OPEN_QUOTE}", QUOTE_REMEDY)
        self.lines_done, self.rest = self.lines_done + used, "".join(lines[used:])
        is_cut = final and lines and not lines[-1].endswith(("\n", "\r"))
        yield from self.grid.blocks(records, self.lines_done if is_cut else 0)

    def _find_header(self, lines: list[str], settings: CsvSettings, final: bool) -> None:
        """Waits for a first row, so that the answer is the same however little of the file was there."""
        head = lines[:HEAD_LINES]
        if head and "\0" in head[0].strip("\0")[:3]:
            raise Fault(f"Line 1 is not {settings.encoding} text", 'Set encoding, such as "utf-16-le".')
        is_all = final or len(head) == HEAD_LINES or sum(map(len, head)) > MAX_HEAD
        found = None
        if len(head) > _GLANCE and (settings.header_line or 0) < _GLANCE:
            found = self._best_table(head[:_GLANCE], settings, is_all=False)
        if not (found and found.is_long):
            found = self._best_table(head, settings, is_all)
        if found is None:
            if is_all and not final:
                raise Fault(f"The first {len(head):,} lines are empty", "Remove them.")
            return
        is_named = found.header.time is not None or settings.header_line is not None
        if is_all or found.is_long or (is_named and not all(are_units(row.cells) for row in found.rows)):
            self.separator, self.grid = found.separator, Grid(found.header, self.time_names)
            self.lines_done = found.lines_above

    def _best_table(self, head: list[str], settings: CsvSettings, is_all: bool) -> "_Table | None":
        stated = _STATED.fullmatch(head[0]) if head else None
        skip = int(bool(stated))
        found, faults = [], []
        for separator in settings.separator or (stated[1] if stated else _SEPARATORS):
            try:
                if table := self._table(split_records(head[skip:], separator, skip, is_all)[0], separator, settings):
                    found.append(table)
            except Fault as fault:
                faults.append(fault)
        if is_all and faults and not any(len(table.header.names) > 1 for table in found):
            raise faults[-1]
        return max(found, key=_Table.fit, default=None)

    def _table(self, records: list[Record], separator: str, settings: CsvSettings) -> "_Table | None":
        sound = [record for record in records if not record.damage]
        if not sound:
            return None
        header, start = find_header(sound, self.time_names, settings.header_line)
        last = sound[start - 1].line if start else 0
        following = next((record.line for record in records if record.line > last), None)
        return _Table(separator, header, sound[start:], following - 1 if following else last)


class _Table(NamedTuple):
    """The head of a file, as one separator splits it."""

    separator: str
    header: Header
    rows: list[Record]
    lines_above: int

    @property
    def is_long(self) -> bool:
        """Too long to be a part of the preamble."""
        return len(self.header.names) > 1 and len(longest_table(self.rows[:_GLANCE])) >= _GLANCE // 4

    def fit(self) -> tuple[bool, ...]:
        width, rows = len(self.header.names), self.rows[:_GLANCE]
        fitting = sum(filled(row.cells) > 1 and not any(row.cells[width:]) for row in rows)
        is_dated = 2 * sum(map(has_values, (row.cells for row in rows))) > len(rows)
        is_plain = width == 1 and self.separator == ","
        return self.header.time is not None, width > 1, 2 * fitting > len(rows), is_dated and width > 1, is_plain


class Parsed(NamedTuple):
    columns: dict[str, list[Value]]
    """By name, all of one length."""
    units: dict[str, str]
    lines: list[int]
    skipped: Skipped


def read_csv(
    data: bytes, settings: CsvSettings | None = None, time_names: Sequence[str] = (), as_text: Collection[str] = ()
) -> Parsed:
    """A whole CSV text. Columns named in `as_text` or `time_names`, in any letter case, get no types.

    Raises a `Fault` whose reason begins with the line, where something is in doubt.
    """
    settings, reader = settings or CsvSettings(), CsvReader(time_names)
    untyped = {name.casefold() for name in (*as_text, *time_names)}
    columns: dict[str, list[Value]] = {}
    lines: list[int] = []

    def blocks() -> Iterator[Block]:
        yield from reader.feed((data[start : start + PIECE] for start in range(0, len(data), PIECE)), settings)
        reader.rest += "\n"
        yield from reader.finish(settings)

    def typed_by(types: ColumnTypes, block: Block) -> dict[str, list[Value]]:
        texts = zip(block.header.names, block.columns, strict=True)
        wanted = {name: column for name, column in texts if name.casefold() not in untyped}
        return types.typed(wanted, block.lines, settings, reader.separator)

    found, types = list(blocks()), ColumnTypes()
    all_typed = [typed_by(types, block) for block in found]
    if types.is_stale:
        all_typed = [typed_by(types.settled(), block) for block in found]
    for (header, numbers, cells), typed in zip(found, all_typed, strict=True):
        for name, column in zip(header.names, cells, strict=True):
            columns.setdefault(name, [None] * len(lines)).extend(typed.get(name) or [cell or None for cell in column])
        lines += numbers
        for values in columns.values():
            values.extend([None] * (len(lines) - len(values)))
    if reader.grid is None:
        return Parsed({}, {}, [], Skipped())
    header = reader.grid.header
    columns = columns or {name: [] for name in header.names}
    for name in map(header.names.__getitem__, header.unnamed):
        if all(value is None for value in columns.get(name, ())):
            columns.pop(name, None)
    return Parsed(columns, dict(zip(header.names, header.units, strict=False)), lines, reader.grid.skipped)
