"""Splits a strftime format into tokens, and says what is wrong with one that cannot work.

Reads text by a strftime format, through a regex of our own: strptime differs by platform and is slow.
"""

import re
from calendar import isleap
from collections.abc import Sequence
from datetime import date, datetime
from difflib import get_close_matches
from functools import lru_cache
from itertools import repeat
from operator import floordiv, sub
from typing import NamedTuple

from headrace.timestamps.epochs import END_OF_TIME, FIRST_TIME, INFINITE, NAMED, NOT_REAL, OUT_OF_RANGE, ZERO, Reading
from headrace.timestamps.locales import Vocabulary, fold
from headrace.timestamps.units import DAY, EPOCH, HOUR, MICROSECOND, MINUTE, SECOND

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
        written = _FOREIGN_PIECE.sub(lambda piece: "%f" if piece["fraction"] else _FOREIGN.get(piece[0], "%S"), format)
        # People also write yyyy-mm-dd hh:mm:ss and YYYY-MM-DD HH:MM:SS, where only the place tells the meaning.
        written = re.sub(r"(?<!%[HI])(?<!%[HI].)%M", "%m", re.sub(r"(%[HI].?)%m", r"\1%M", written))
        return f"in strftime form it is {written if '%p' in written else written.replace('%I', '%H')!r}"
    if closest := get_close_matches(format.lower(), names, n=1):
        return f"did you mean {names[closest[0]]}?"
    return f"use a strftime format such as '%F %T', one of {', '.join(names.values())}, or no format for ISO 8601"


OFFSET = r"(?:utc|gmt)?[+-][0-9]{1,2}(?::[0-9]{2}(?::[0-9]{2})?)?|(?:utc|gmt)?[+-][0-9]{4}|z|utc|gmt"

_GROUPS = ("year", "month", "day", "ordinal", "hour", "minute", "second", "fraction", "period", "offset")
_SMALL_NUMBERS = {text: n for n in range(100) for text in (f"{n}", f"{n:02}", f"{n:2}")} | {None: 0}
_EPOCH_DAY = EPOCH.toordinal()
_FIRST_SHORT_YEAR = 1969  # as in POSIX
_ISO_SHAPE = re.compile(r"1111-11-11(?:[T ]11:11(?::11(?:\.1{1,9})?)?( ?(?:Z|[+-]11(?::?11)?))?)?")
_DIGITS_TO_ONES = bytes.maketrans(b"0123456789", b"1" * 10)


class TextPattern:
    """A compiled strftime format."""

    def __init__(self, tokens: list[Token], words: Vocabulary) -> None:
        self._words = words
        self._named_month = any(token.letter == "b" for token in tokens)
        letters = "".join(token.letter for token in tokens)
        self._iso_order = has_iso_date(tokens) and "YmdHMSf".startswith(letters.rstrip("zZ"))
        regex = _Translation(tokens, words).regex()
        absent = "".join(f"(?P<{group}>(?!))?" for group in _GROUPS if f"(?P<{group}>" not in regex)
        compiled = re.compile(regex + (f"(?:(?!){absent})?" if absent else ""))
        self._match = compiled.fullmatch
        self._groups = [compiled.groupindex[group] for group in _GROUPS]
        self._midnight = lru_cache(maxsize=1024)(self._read_date)

    def read(self, text: str) -> Reading | None:
        """What stripped text says, or None if it does not match."""
        match = self._match(text.lower() if text.isascii() else fold(text))
        if match is None:
            return None
        year, month, day, ordinal, hour, minute, second, fraction, period, offset = match.group(*self._groups)
        midnight = self._midnight(year, month, day, ordinal)
        if isinstance(midnight, str):
            return midnight
        clock = time_of_day(hour, minute, second, fraction, self._words.periods.number(period) if period else None)
        if clock is None:
            return NOT_REAL
        if midnight + clock >= END_OF_TIME:
            return OUT_OF_RANGE
        if offset is None:
            return midnight + clock, None
        written = read_offset(offset)
        return NOT_REAL if written is None else (midnight + clock, written)

    def read_iso_column(self, texts: list[str]) -> tuple[list[int], dict[int, int]] | None:
        """The local times and offsets that `read` would give, or None unless all of the stripped texts are plain ISO."""
        suffix = self._offset_length(texts) if self._iso_order else None
        if suffix is None:
            return None
        offsets: dict[int, int] = {}
        if suffix:
            endings = [text[-suffix:] for text in texts]
            known = {end: offset for end in set(endings) if (offset := read_offset(end.strip().lower())) is not None}
            if not known.keys() >= set(endings):
                return None
            offsets = dict(enumerate(map(known.__getitem__, endings)))
            texts = [text[:-suffix] for text in texts]
        try:
            local_times = read_naive_column(list(map(datetime.fromisoformat, texts)))
        except ValueError:
            return None
        return None if local_times is None else (local_times, offsets)

    def _offset_length(self, texts: list[str]) -> int | None:
        """How many characters of offset all the texts end in. Checks shapes, as fromisoformat accepts more than we."""
        shapes = "\n".join(texts).encode("ascii", "replace").translate(_DIGITS_TO_ONES).split(b"\n")
        lengths = set()
        for shape in map(bytes.decode, set(shapes)):
            iso = _ISO_SHAPE.fullmatch(shape)
            if not iso or not self._match(shape.lower()):
                return None
            lengths.add(len(iso[1] or ""))
        return lengths.pop() if len(lengths) == 1 and len(shapes) == len(texts) else None

    def _read_date(self, year_text: str, month_text: str, day_text: str, ordinal: str | None) -> int | str:
        year = int(year_text)
        if len(year_text) <= 2:
            year = _FIRST_SHORT_YEAR + (year - _FIRST_SHORT_YEAR) % 100
        if year in (1, 9999):
            return ZERO if year == 1 else INFINITE
        if ordinal is None:
            month = self._words.months.number(month_text) if self._named_month else int(month_text)
            day, later = int(day_text), 0
        else:
            month, day, later = 1, 1, int(ordinal) - 1
        try:
            days = date(year, month, day).toordinal() + later - _EPOCH_DAY
        except ValueError:
            return NOT_REAL if int(year_text) or month or day else ZERO
        return days * DAY if 0 <= later < 365 + isleap(year) else NOT_REAL


def has_iso_date(tokens: list[Token]) -> bool:
    """Whether a format starts with %Y-%m-%d."""
    return [token.letter or token.literal for token in tokens[:5]] == list("Y-m-d") and tokens[0].numeric


def read_naive_column(moments: Sequence[datetime]) -> list[int] | None:
    """The local times of naive datetimes, or None if one is zero or infinite."""
    local_times = list(map(floordiv, map(sub, moments, repeat(EPOCH)), repeat(MICROSECOND)))
    return local_times if min(local_times) >= FIRST_TIME and max(local_times) < END_OF_TIME else None


def time_of_day(
    hour: str | None, minute: str | None, second: str | None, fraction: str | None, period: int | None
) -> int | None:
    """Microseconds since midnight, or None for no real time. `period` is 0 for AM and 12 for PM."""
    hours, minutes, seconds = _SMALL_NUMBERS[hour], _SMALL_NUMBERS[minute], _SMALL_NUMBERS[second]
    if period is not None:
        if hours > 11 + (period or 1):
            return None
        hours = hours % 12 + period
    clock = hours * HOUR + minutes * MINUTE + seconds * SECOND
    if fraction:
        clock += int(fraction[:6].ljust(6, "0"))
    return clock if minutes < 60 and seconds <= 60 and (hours < 24 or clock == DAY) else None


@lru_cache(maxsize=256)
def read_offset(text: str) -> int | None:
    """The offset in text that OFFSET matched, or None for no real one."""
    signed = text.lstrip("utcgmz")
    if not signed:
        return 0
    digits = signed[1:]
    parts = digits.split(":") if ":" in digits else [digits[:2], digits[2:] or "0"]
    hours, minutes, seconds = map(int, [*parts, "0"][:3])
    if hours > 18 or minutes > 59 or seconds > 59:
        return None
    return (hours * HOUR + minutes * MINUTE + seconds * SECOND) * (-1 if signed[0] == "-" else 1)


class _Translation:
    """Turns tokens into a regex for folded text, with a named group for each field."""

    def __init__(self, tokens: list[Token], words: Vocabulary) -> None:
        self._tokens = tokens
        self._words = words
        self._places = {token.field: place for place, token in enumerate(tokens) if token.letter}

    def regex(self) -> str:
        pieces = [self._piece(place) for place in range(len(self._tokens))]
        if "second" in self._places:
            self._loosen_seconds(pieces)
        times = [place for field, place in self._places.items() if field in TIME_FIELDS]
        if not times:
            return "".join(pieces)
        # Where dashes divide the time, a further -05 is more likely a field than an offset.
        dashed = (
            Token(literal="-") in self._tokens[min(times) : max(times)] or self._token(min(times) - 1).literal == "-"
        )
        if not dashed and not self._places.keys() & {"offset", "zone"}:
            pieces.append(rf"(?:\s*+(?P<offset>{OFFSET}))?")
        date_end = 1 + max(place for field, place in self._places.items() if field in DATE_FIELDS)
        if min(times) < date_end:
            return "".join(pieces)
        # Windows writes no time at midnight. A literal such as the last in 2026年1月5日 still belongs to the date.
        if not self._token(date_end).literal.isascii() or self._token(date_end).literal == ".":
            pieces[date_end - 1] += f"(?:{pieces[date_end]}$)?"
        return "".join(pieces[:date_end]) + f"(?:{''.join(pieces[date_end:])})?"

    def _loosen_seconds(self, pieces: list[str]) -> None:
        """Allow a fraction whether or not the format has one, and no seconds where a colon would lead them."""
        second = self._places["second"]
        last = self._places.get("fraction", second)
        written = "".join(pieces[second + 1 : last])
        separator = f"(?:[.,]|{written})" if last > second and written not in (r"\.", ",") else "[.,]"
        pieces[second] += f"(?:{separator}(?P<fraction>[0-9]{{1,12}}))?"
        pieces[second + 1 : last + 1] = [""] * (last - second)
        if self._token(second - 1).literal == ":":
            pieces[second - 1 : second + 1] = ["", f"(?::{pieces[second]})?"]

    def _token(self, place: int) -> Token:
        return self._tokens[place] if 0 <= place < len(self._tokens) else Token()

    def _piece(self, place: int) -> str:
        token = self._tokens[place]
        if token.literal:
            return self._literal(place)
        if token.letter in WIDTHS:
            return self._number(place)
        weekdays = f"{self._words.weekdays.regex}|" if self._words.weekdays else ""
        return {
            "b": f"(?P<month>{self._words.months.regex})",
            "a": rf"(?:{weekdays}[^\s0-9]{{1,20}}?)",
            "p": rf"\s*+(?P<period>{self._words.periods.regex})",
            "z": rf"\s*+(?P<offset>{OFFSET})",
            # A name such as CST is ambiguous, so it is only tolerated beside an offset.
            "Z": "[a-z]{1,6}" if "offset" in self._places else r"\s*+(?P<offset>z|utc|gmt)",
            "f": "",
        }[token.letter]

    def _literal(self, place: int) -> str:
        literal, before, after = self._tokens[place].literal, self._token(place - 1), self._token(place + 1)
        if place == 5 and literal in " T" and has_iso_date(self._tokens):
            return r"(?:\s++|t)"
        if literal == " ":
            return r"\s++" if (before.numeric and after.numeric) or before.letter == "a" else r"\s*+"
        return re.escape(fold(literal))

    def _number(self, place: int) -> str:
        token = self._tokens[place]
        width = WIDTHS[token.letter]
        crowded = self._token(place - 1).numeric or self._token(place + 1).numeric
        if crowded and token.padding == " ":
            return f"(?P<{token.field}>[ 0-9]?[0-9]{{{width - 1}}})"
        # With no separator between two numbers, only their widths tell them apart.
        least = width if token.field == "year" or (crowded and token.padding) else 1
        blanks = r"\s*+" if token.padding == " " else ""
        return f"{blanks}(?P<{token.field}>[0-9]{{{least},{width}}})"
