"""Splits lines of CSV text into records, and marks those that a power cut has damaged."""

import csv
import re
from collections.abc import Sequence
from itertools import accumulate, chain

from headrace.connector.csv.header import Record, is_moment
from headrace.errors import Fault

BLANKS = " \t\r\n\u00a0\u202f\u200b\ufeff\x1a"
QUOTE_REMEDY = "Close the quote, or write it twice inside a quoted cell."
OPEN_QUOTE = "opens a quote that is never closed"
_NUL = "has NUL bytes, so its values may be cut (set nulPadding if they only pad cells)"


def split_records(lines: Sequence[str], separator: str, before: int, final: bool) -> tuple[list[Record], int]:
    """The records that are not blank, and how many lines come before a quote that may yet be closed."""
    records: list[Record] = []
    used = _read_on(lines, 0, separator, before, records)
    while used < len(lines):
        line = lines[used]
        if "\0" in line:
            if line.strip(BLANKS + "\0"):
                after = line.rpartition("\0")[2][: csv.field_size_limit()]
                records.append(Record(before + used + 1, _cells(after, separator), _NUL))
        elif len(line) > csv.field_size_limit():
            reason = f"Line {before + used + 1} has a cell of over {csv.field_size_limit():,} characters"
            raise Fault(reason, "Check that this is CSV text, and that each quote is closed.")
        elif final or not _may_be_closed(lines, used, separator):
            records.append(Record(before + used + 1, [], OPEN_QUOTE))
        else:
            break
        used = _read_on(lines, used + 1, separator, before, records)
    return records, used


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip(BLANKS) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _read_on(lines: Sequence[str], start: int, separator: str, before: int, records: list[Record]) -> int:
    """Adds records as far as they are sound, and returns where that ends."""
    rest = map(lines.__getitem__, range(start, len(lines)))
    reader, used = csv.reader(chain(rest, ["\n"]), delimiter=separator, skipinitialspace=True), start
    try:
        for cells in reader:
            end = start + reader.line_num
            if end > len(lines) or "\0" in lines[used]:
                break
            if end > used + 1:
                if _is_torn(lines[used:end], separator):
                    break
                is_whole_row = lines[end - 1].count(separator) >= len(cells) - 1  # and ends in a bare quote
                below = lines[used + 1 : end if is_whole_row else end - 1]
                if any(separator in line and is_moment(line.lstrip('"')) for line in below):
                    raise Fault(f"Line {before + used + 1} opens a quote that takes in the rows below it", QUOTE_REMEDY)
            cells = [cell.strip(BLANKS) for cell in cells]
            if any(cells):
                records.append(Record(before + used + 1, cells))
            used = end
    except csv.Error:  # a cell that is too long
        return used
    return used


def _is_torn(lines: Sequence[str], separator: str) -> bool:
    """Whether what seems to close the first line's quote is the opening quote of a later cell."""
    tight = (re.sub(r'" +', '"', line) for line in lines)
    try:  # the last quote closes a cell that is still open
        next(csv.reader(chain(tight, ['"']), delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    return any("\0" in line for line in lines)


def _may_be_closed(lines: Sequence[str], start: int, separator: str) -> bool:
    lengths = accumulate(len(lines[index]) for index in range(start, len(lines)))
    return not _is_torn(lines[start:], separator) and all(length <= csv.field_size_limit() for length in lengths)
