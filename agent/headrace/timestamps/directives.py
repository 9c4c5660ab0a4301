"""Splits a strftime format into tokens, and says what is wrong with one that cannot work."""

import re
from difflib import get_close_matches
from typing import NamedTuple

from headrace.timestamps.epochs import NAMED

MAX_FORMAT = 200
DATE_FIELDS = frozenset({"year", "month", "day", "ordinal"})
TIME_FIELDS = frozenset({"hour", "minute", "second", "fraction", "period", "offset", "zone"})
WIDTHS = {"Y": 4, "j": 3} | dict.fromkeys("ymdHIMS", 2)
_FIELDS = {
    "Y": "year",
    "y": "year",
    "m": "month",
    "b": "month",
    "d": "day",
    "j": "ordinal",
    "a": "weekday",
    "H": "hour",
    "I": "hour",
    "M": "minute",
    "S": "second",
    "f": "fraction",
    "p": "period",
    "z": "offset",
    "Z": "zone",
}
_SHORTHAND = {
    "F": "%Y-%m-%d",
    "T": "%H:%M:%S",
    "R": "%H:%M",
    "D": "%m/%d/%y",
    "r": "%I:%M:%S %p",
    "e": "%_d",
    "k": "%_H",
    "l": "%_I",
    "B": "%b",
    "h": "%b",
    "A": "%a",
    "P": "%p",
    "n": " ",
    "t": " ",
}
_PADDING = {"-": "", "#": "", "_": " "}
_PIECE = re.compile(r"%([-#_0^:]?)(.?)|\s+|.", re.DOTALL)
_FINAL_UTC = re.compile(r"(?<![%A-Za-z])(?:Z|UTC|GMT)$|(?<=%[A-Za-z])Z$")
_FOREIGN = {
    "yyyy": "%Y",
    "YYYY": "%Y",
    "yy": "%y",
    "YY": "%y",
    "MMMM": "%B",
    "MMM": "%b",
    "MON": "%b",
    "MM": "%m",
    "MI": "%M",
    "M": "%m",
    "dddd": "%A",
    "ddd": "%a",
    "EEEE": "%A",
    "EEE": "%a",
    "dd": "%d",
    "DD": "%d",
    "d": "%d",
    "D": "%d",
    "HH24": "%H",
    "HH": "%H",
    "H": "%H",
    "hh": "%I",
    "h": "%I",
    "mm": "%M",
    "ss": "%S",
    "tt": "%p",
    "a": "%p",
    "zzz": "%z",
    "XXX": "%z",
    "K": "%z",
    "'": "",
}
_FOREIGN_PIECE = re.compile("(?P<fraction>(?<=[.,])(?:f+|F+|S{3,}))|SS|" + "|".join(_FOREIGN))


class Token(NamedTuple):
    """A directive, which has a letter, or one literal character; a run of blanks is one space."""

    letter: str = ""
    literal: str = ""
    padding: str = "0"

    @property
    def field(self) -> str:
        return _FIELDS.get(self.letter, "")

    @property
    def numeric(self) -> bool:
        return self.letter in WIDTHS or self.letter == "f"


def tokenize(format: str) -> list[Token]:
    """The tokens of a format that gives a full date and an unambiguous time, or ValueError."""
    if len(format) > MAX_FORMAT:
        raise ValueError(f"the timestamp format is over {MAX_FORMAT} characters long; write one such as '%F %T'")
    if "%" not in format:
        raise ValueError(f"timestamp format {format!r} has no % directive; {_strftime_advice(format)}")
    tokens = _split(_FINAL_UTC.sub("%z", format), format)
    if fault := _fault(tokens):
        raise ValueError(f"timestamp format {format!r} {fault}")
    return tokens


def _split(text: str, format: str) -> list[Token]:
    tokens = []
    for piece in _PIECE.finditer(text):
        flag, letter = piece.groups()
        if letter is None or letter == "%":
            tokens.append(Token(literal=" " if piece[0].isspace() else piece[0][0]))
        elif letter in _SHORTHAND:
            for token in _split(_SHORTHAND[letter], format):
                tokens.append(token._replace(padding=_PADDING[flag]) if token.letter and flag in _PADDING else token)
        elif letter in _FIELDS:
            tokens.append(Token(letter, padding=_PADDING.get(flag, "0")))
        else:
            known = " ".join(f"%{letter}" for letter in sorted(_FIELDS | _SHORTHAND, key=str.lower))
            raise ValueError(
                f"timestamp format {format!r} has the unknown directive {piece[0]!r}; "
                f"spell the timestamp out with {known}, or use %s alone"
            )
    return tokens


def _fault(tokens: list[Token]) -> str | None:
    fields = [token.field for token in tokens if token.letter]
    letters = "".join(token.letter for token in tokens)
    for field in fields:
        if fields.count(field) > 1:
            return f"gives the {field} twice; keep one (%m is the month, %M the minute)"
    if DATE_FIELDS.intersection(fields) not in ({"year", "month", "day"}, {"year", "ordinal"}):
        return "has no full date; it needs a year (%Y) with either a month and a day (%m, %d) or a day of the year (%j)"
    if "I" in letters and "p" not in letters:
        return "has a 12-hour clock but no AM or PM; add %p, or use %H for a 24-hour clock"
    for field, needed in (("period", "hour"), ("minute", "hour"), ("second", "minute")):
        if field in fields and needed not in fields:
            return f"has no {needed}; write the time as %H:%M:%S or %I:%M:%S %p"
    if "f" in letters and "Sf" not in letters:
        return "has a fraction that does not follow the seconds; write %S.%f"
    return None


def _strftime_advice(format: str) -> str:
    names = {epoch.name.lower(): epoch.name for epoch in NAMED}
    if "yy" in format.lower():
        translated = _FOREIGN_PIECE.sub(
            lambda piece: "%f" if piece["fraction"] else _FOREIGN.get(piece[0], "%S"), format
        )
        # People also write yyyy-mm-dd hh:mm:ss and YYYY-MM-DD HH:MM:SS, where only the place tells the meaning.
        translated = re.sub(r"(?<!%[HI])(?<!%[HI].)%M", "%m", re.sub(r"(%[HI].?)%m", r"\1%M", translated))
        return f"in strftime form it is {translated if '%p' in translated else translated.replace('%I', '%H')!r}"
    if closest := get_close_matches(format.lower(), names, n=1):
        return f"did you mean {names[closest[0]]}?"
    return f"use a strftime format such as '%F %T', one of {', '.join(names.values())}, or no format for ISO 8601"
