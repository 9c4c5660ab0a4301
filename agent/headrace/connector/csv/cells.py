"""What the text of one cell could be, before its column decides."""

import re
from decimal import Decimal
from typing import Literal, NamedTuple

from headrace.batches.values import Value

_EXCEL_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#nv", "#wert!")
_WORDS: dict[str, Value] = {"true": True, "false": False}
_WORDS |= dict.fromkeys(("", "nan", "null", "n/a", "inf", "+inf", "-inf", "infinity", "-infinity", *_EXCEL_ERRORS))
_INTEGER = re.compile(r"[+-]?(?:0|[1-9][0-9]{0,999})")
_EITHER = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_ADDRESS = re.compile(r"(?:[12]?[0-9]{1,2}\.){3}[12][0-9]{2}")
_GAPS = " \u00a0\u202f\u2009'’"
OTHER_MARK = {".": ",", ",": "."}
_BARE = {mark: str.maketrans(mark, ".", other + _GAPS) for mark, other in OTHER_MARK.items()}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:[1-9][0-9]{{0,2}}(?P<gap>[{other}{_GAPS}])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}}){{0,20}}"
        rf"|[1-9][0-9]?(?:,[0-9]{{2}}){{1,9}},[0-9]{{3}}(?=\.)|0|[1-9][0-9]{{0,999}})(?:[{mark}][0-9]+)?"
        rf"|[0-9]*[{mark}][0-9]+)(?:[eE][+-]?[0-9]{{1,3}})?"
    )
    for mark, other in OTHER_MARK.items()
}
_ASCII = str.maketrans("０１２３４５６７８９．，－＋−", "0123456789.,-+-")
_BARE_EXPONENT = re.compile(r"[0-9]+[eE][0-9]+")
_SPACED = re.compile(rf"[0-9][{_GAPS}][0-9]{{3}}")
_CODE = re.compile(r"(?![<>≤≥(])[^#0-9]*[0-9][^#]*")
"""Has a digit, and is no remark such as <0.5 or 1.#INF."""

Kind = Literal["null", "word", "code", "truth", "whole", "exponent", "spaced", "fraction", "either"]
"""An "exponent" is 12E3 (not 1e5), "spaced" is 4 711, and "either" is 1.234, which can be read in two ways."""


class Typed(str):
    """A workbook's number, date or truth value: it needs no reading, but can be looked at as text."""

    value: Value

    @staticmethod
    def of(text: str, value: Value) -> "Typed":
        cell = Typed(text)
        cell.value = value
        return cell


class Cell(NamedTuple):
    value: Value
    kind: Kind
    mark: str = ""
    """The decimal mark that it proves. For "either", the mark that it has."""
    is_odd: bool = False
    """It is spelled as a code could be."""


def _plain(cell: str) -> str:
    """With ASCII digits, and any minus in front. (1) is more likely a note than a number."""
    text = cell if cell.isascii() else cell.translate(_ASCII)
    if text.endswith("-"):
        return f"-{text[:-1]}"
    is_bracketed = text.startswith("(") and text.endswith(")") and ("." in text or "," in text)
    return f"-{text[1:-1]}" if is_bracketed else text


def is_number(text: str) -> bool:
    return any(number.fullmatch(_plain(text)) for number in _NUMBER.values())


def number(text: str, mark: str) -> int | Decimal:
    bare = _plain(text).translate(_BARE[mark])
    return int(bare) if _INTEGER.fullmatch(bare) else Decimal(bare)


def read_cell(cell: str, marks: str) -> Cell:
    """`marks` are the decimal marks that it may have."""
    if _INTEGER.fullmatch(cell):
        return Cell(int(cell), "whole")
    text = _plain(cell)
    if len(marks) > 1 and (either := _EITHER.fullmatch(text)):
        return Cell(None, "either", either[1])
    for mark in marks:
        if _NUMBER[mark].fullmatch(text) and not (mark == "," and _ADDRESS.fullmatch(text)):
            value = number(text, mark)
            if "." in text or "," in text:
                return Cell(value, "fraction", mark)
            if _BARE_EXPONENT.fullmatch(text):
                return Cell(value, "whole" if text[1] == "e" and text[0] != "0" else "exponent", is_odd=True)
            if isinstance(value, Decimal):
                return Cell(value, "fraction")
            return Cell(value, "spaced" if _SPACED.fullmatch(text) else "whole", is_odd=not _INTEGER.fullmatch(cell))
    word = _WORDS.get(cell.lower(), cell)
    if isinstance(word, str):
        return Cell(cell, "code" if _CODE.fullmatch(cell) else "word")
    return Cell(word, "null" if word is None else "truth")
