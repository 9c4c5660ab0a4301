"""Gives cells their types. A cell's own text decides, except for 1.234 and 1,234, which follow the other numbers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from headrace.batches.values import Value
from headrace.connector.csv.settings import CsvSettings
from headrace.errors import Fault

_EXCEL_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#nv", "#wert!")
_WORDS: dict[str, Value] = {"true": True, "false": False}
_WORDS |= dict.fromkeys(("", "nan", "null", "n/a", "inf", "+inf", "-inf", "infinity", "-infinity", *_EXCEL_ERRORS))
_INTEGER = re.compile(r"[+-]?(?:0|[1-9][0-9]{0,999})")
_EITHER = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_ADDRESS = re.compile(r"(?:[12]?[0-9]{1,2}\.){3}[12][0-9]{2}")
_GAPS = " \u00a0\u202f\u2009'’"
_OTHER = {".": ",", ",": "."}
_BARE = {mark: str.maketrans(mark, ".", other + _GAPS) for mark, other in _OTHER.items()}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:[1-9][0-9]{{0,2}}(?P<gap>[{other}{_GAPS}])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}}){{0,20}}"
        rf"|[1-9][0-9]?(?:,[0-9]{{2}}){{1,9}},[0-9]{{3}}(?=\.)|0|[1-9][0-9]{{0,999}})(?:[{mark}][0-9]+)?"
        rf"|[0-9]*[{mark}][0-9]+)(?:[eE][+-]?[0-9]{{1,3}})?"
    )
    for mark, other in _OTHER.items()
}
_ASCII = str.maketrans("０１２３４５６７８９．，－＋−", "0123456789.,-+-")
_MIXED = "both"


class Typed(str):
    """A workbook's number, date or truth value: it needs no reading, but can be looked at as text."""

    value: Value

    @staticmethod
    def of(text: str, value: Value) -> "Typed":
        cell = Typed(text)
        cell.value = value
        return cell


class _Cell(NamedTuple):
    value: Value
    mark: str = ""
    """The decimal mark that it proves."""
    either: str = ""
    """The mark in a number that can be read both ways."""


def _plain(cell: str) -> str:
    """With ASCII digits, and any minus in front. (1) is more likely a note than a number."""
    text = cell if cell.isascii() else cell.translate(_ASCII)
    if text.endswith("-"):
        return f"-{text[:-1]}"
    is_bracketed = text.startswith("(") and text.endswith(")") and ("." in text or "," in text)
    return f"-{text[1:-1]}" if is_bracketed else text


def is_number(text: str) -> bool:
    return any(number.fullmatch(_plain(text)) for number in _NUMBER.values())


def _number(text: str, mark: str) -> int | Decimal:
    bare = _plain(text).translate(_BARE[mark])
    return int(bare) if _INTEGER.fullmatch(bare) else Decimal(bare)


def _read(cell: str, marks: str) -> _Cell:
    if _INTEGER.fullmatch(cell):
        return _Cell(int(cell))
    text = _plain(cell)
    if len(marks) > 1 and (either := _EITHER.fullmatch(text)):
        return _Cell(None, either=either[1])
    for mark in marks:
        if _NUMBER[mark].fullmatch(text) and not (mark == "," and _ADDRESS.fullmatch(text)):
            return _Cell(_number(text, mark), mark if "." in text or "," in text else "")
    return _Cell(_WORDS.get(cell.lower(), cell))


@dataclass
class NumberStyle:
    """What one file has shown of its decimal marks so far, by column. A choice that was made is never changed."""

    shown: dict[str, str] = field(default_factory=dict)
    chosen: dict[str, str] = field(default_factory=dict)

    def typed(
        self, columns: Mapping[str, Sequence[str]], lines: Sequence[int], settings: CsvSettings, separator: str
    ) -> dict[str, list[Value]]:
        marks, nulls = settings.decimal_mark or ".,", dict.fromkeys(settings.null_values, _Cell(None))
        readings = {}
        for name, cells in columns.items():
            texts = {cell for cell in cells if type(cell) is str}
            readings[name] = {text: nulls.get(text) or _read(text, marks) for text in texts}
            if shown := {self.shown.get(name, ""), *(each.mark for each in readings[name].values())} - {""}:
                self.shown[name] = shown.pop() if len(shown) == 1 else _MIXED
        typed = {}
        for name, cells in columns.items():
            values = {text: reading.value for text, reading in readings[name].items()}
            doubtful = {text: reading.either for text, reading in readings[name].items() if reading.either}
            if doubtful or name in self.chosen:
                mark = self._choose(name, separator == "," and "." in doubtful.values())
                if mark is None:
                    raise _doubt(name, cells, lines, doubtful, self.chosen.get(name, ""))
                values |= {text: _number(text, mark) for text in doubtful}
            typed[name] = [
                (None if cell in nulls else cell.value) if isinstance(cell, Typed) else values[cell] for cell in cells
            ]
        return typed

    def _choose(self, name: str, point_by_custom: bool) -> str | None:
        own, anywhere = self.shown.get(name), set(self.shown.values())
        if name in self.chosen:
            return self.chosen[name] if own in (None, self.chosen[name]) else None
        mark = own or (anywhere.pop() if len(anywhere) == 1 else "." if point_by_custom else _MIXED)
        return None if mark == _MIXED else self.chosen.setdefault(name, mark)


def _doubt(name: str, cells: Sequence[str], lines: Sequence[int], doubtful: Mapping[str, str], chosen: str) -> Fault:
    remedy = 'Set decimalMark to "." or ",".'
    for line, cell in zip(lines, cells, strict=True):
        if chosen and type(cell) is str and _read(cell, ".,").mark == _OTHER[chosen]:
            return Fault(f'Line {line}: {cell} in "{name}" has another decimal mark than the numbers above it', remedy)
    line, cell = next(pair for pair in zip(lines, cells, strict=True) if pair[1] in doubtful)
    small, large = _number(cell, doubtful[cell]), _number(cell, _OTHER[doubtful[cell]])
    return Fault(f'Line {line}: {cell} in "{name}" could be {small} or {large}, and no other number settles it', remedy)
