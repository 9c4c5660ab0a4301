"""Gives each column one type and one decimal mark, from its own cells."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property

from headrace.base.names import Pattern
from headrace.batches.values import Value
from headrace.connector.csv.cells import OTHER_MARK, Cell, Typed, number, read_cell
from headrace.connector.csv.settings import CsvSettings
from headrace.errors import Fault

_RARE = 10
"""Fewer than one code in so many whole numbers is a stray cell."""
_PADDED = re.compile(r"[+-]?0[0-9]{1,99}")
_NULL = Cell(None, "null")
_REMEDY = 'Set decimalMark to "." or ",". If the column holds no numbers, name it in textColumns.'


@dataclass
class ColumnTypes:
    """What one file has shown so far. If it `is_stale`, read the file again with `settled()`."""

    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """By column: how many cells are of each kind, and how many prove each mark."""
    used: dict[str, str] = field(default_factory=dict)
    """By column: how its numbers have been read."""
    is_stale: bool = False
    """Earlier cells were in doubt, or were read in a way that later ones refute."""
    is_settled: bool = False
    """The counts are those of the whole file, so a doubt is final."""

    @cached_property
    def _texts(self) -> dict[str, bool]:
        """By column: whether it is text. Kept, as a file with many time columns is typed a few columns at a time."""
        return {}

    @cached_property
    def _showing(self) -> dict[str, set[str]]:
        """By decimal mark: the columns of numbers that prove it."""
        return {".": set(), ",": set()}

    def settled(self) -> "ColumnTypes":
        return ColumnTypes(self.counts, is_settled=True)

    def typed(
        self, columns: Mapping[str, Sequence[str]], lines: Sequence[int], settings: CsvSettings, separator: str
    ) -> dict[str, list[Value]]:
        nulls = _null_numbers(settings)
        readings = {name: self._learn(name, cells, settings, nulls) for name, cells in columns.items()}
        patterns = list(map(Pattern, settings.text_columns))
        texts, showing = self._texts, self._showing
        before = {mark for mark, names in showing.items() if names}
        changed = list(columns if texts else self.counts)
        for name in changed:
            counts = self.counts[name]
            texts[name] = _is_text(Counter(counts), separator) or any(each.match(name) is not None for each in patterns)
            for mark, names in showing.items():
                (names.add if mark in counts and not texts[name] else names.discard)(name)
        shown = {mark for mark, names in showing.items() if names}
        for name in changed if shown == before else self.counts:
            counts = self.counts[name]
            if counts.keys() - {"word", "code", "null"}:
                marks = _marks(counts, shown, separator) if counts.keys() & {"either", ","} else "."
                way = "text" if texts[name] else f"{marks} {'code' in counts}" + " stray" * _has_stray_codes(counts)
                self.is_stale |= self.used.setdefault(name, way) != way and not self.is_settled
        typed: dict[str, list[Value]] = {}
        for name, cells in columns.items():
            counts, own = self.counts[name], readings[name]
            if texts[name]:
                values = {text: None if cell.kind == "null" else text for text, cell in own.items()}
                typed[name] = [values.get(cell, str(cell)) for cell in cells]
                continue
            marks = _marks(counts, shown, separator)
            if len(marks) > 1 and (doubt := _doubt(name, cells, lines, own, counts)):
                if self.is_settled:
                    raise doubt
                self.is_stale = True
            numbers = _numbers(own, marks[0], nulls, counts)
            typed[name] = [
                cell.value if isinstance(cell, Typed) and own.get(cell) is not _NULL else numbers[cell]
                for cell in cells
            ]
        return typed

    def _learn(self, name: str, cells: Sequence[str], settings: CsvSettings, nulls: set[Value]) -> dict[str, Cell]:
        """The readings of a column's text cells, and of a workbook's numbers that stand for null."""
        marks, counts, readings = settings.decimal_mark or ".,", Counter[str](), {}
        for text, count in Counter(cell for cell in cells if type(cell) is str).items():
            cell = read_cell(text, marks)
            if text in settings.null_values or (nulls and cell.kind != "truth" and cell.value in nulls):
                cell = _NULL
            readings[text] = cell
            counts[cell.kind] += count
            if cell.mark:
                counts[f"either{cell.mark}" if cell.kind == "either" else cell.mark] += count
            elif cell.kind == "whole" and len(text) == len("4711") and text.isdigit():
                counts["unspaced"] += count
        for own in (cell for cell in cells if isinstance(cell, Typed)):
            if own in settings.null_values or (not isinstance(own.value, bool) and own.value in nulls):
                readings[str(own)] = _NULL
            else:
                counts["measured" if isinstance(own.value, Decimal) else "whole"] += 1
        if not self.is_settled or name not in self.counts:
            self.counts[name] = dict(counts + Counter(self.counts.get(name)))
        return readings


def _null_numbers(settings: CsvSettings) -> set[Value]:
    cells = (read_cell(text, mark) for text in settings.null_values for mark in ("," if "," in text else ".",))
    return {cell.value for cell in cells if cell.kind in ("whole", "fraction")}


def _is_text(counts: Counter[str], separator: str) -> bool:
    """Words such as "Bad" stand in for a measurement, and so do not make its column text."""
    fractions = counts["fraction"] + counts["either"] + counts["measured"]
    numbers = fractions + counts["whole"] + counts["truth"] + counts["exponent"] + counts["spaced"]
    look_alikes = 0 if fractions else counts["exponent"] + counts["spaced"] * bool(counts["unspaced"])
    codes, numbers = counts["code"] + look_alikes, numbers - look_alikes
    if look_alikes or (codes and codes * (1 if fractions else _RARE) >= numbers):
        return True
    others = codes + counts["word"]
    if separator == "," and counts[","]:  # "3,7" may be a list
        return others * _RARE >= numbers
    return others > numbers and fractions <= min(1, counts[","])


def _marks(counts: Mapping[str, int], shown: set[str], separator: str) -> str:
    """The decimal marks that a column may have. Other columns can raise a doubt, but never settle one."""
    own = "".join(mark for mark in ".," if mark in counts)
    if separator == "," and own == "," and "." in shown:
        return ".,"
    is_by_custom = separator == "," and "either," not in counts and "," not in shown
    return own or ("." if is_by_custom else ".,")


def _has_stray_codes(counts: Mapping[str, int]) -> bool:
    numbers = sum(counts.get(kind, 0) for kind in ("whole", "fraction", "either", "measured"))
    return 0 < counts.get("code", 0) * _RARE < numbers


def _numbers(readings: Mapping[str, Cell], mark: str, nulls: set[Value], counts: Mapping[str, int]) -> dict[str, Value]:
    values = {text: text if "code" in counts and cell.is_odd else cell.value for text, cell in readings.items()}
    either = {text: number(text, mark) for text, cell in readings.items() if cell.kind == "either"}
    if _has_stray_codes(counts):
        either |= {text: int(text) for text in readings if _PADDED.fullmatch(text) and readings[text] is not _NULL}
    return values | {text: None if value in nulls else value for text, value in either.items()}


def _doubt(
    name: str, cells: Sequence[str], lines: Sequence[int], readings: Mapping[str, Cell], counts: Mapping[str, int]
) -> Fault | None:
    found = [(line, cell, readings[cell]) for line, cell in zip(lines, cells, strict=True) if type(cell) is str]
    for line, text, cell in found:
        if cell.kind == "either":
            small, large = number(text, cell.mark), number(text, OTHER_MARK[cell.mark])
            reason = f'Line {line}: {text} in "{name}" could be {small} or {large}, and its column does not settle it'
            return Fault(reason, _REMEDY)
    rarer = min((mark for mark in ",." if mark in counts), key=counts.__getitem__, default=None)
    for line, text, cell in found:
        if cell.mark == rarer:
            return Fault(f'Line {line}: {text} in "{name}" has another decimal mark than other numbers', _REMEDY)
    return None
