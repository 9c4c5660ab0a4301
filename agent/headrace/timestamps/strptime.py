"""Reads text by a strftime format, through a regex of our own: the standard one differs by platform and is slow."""

import re
from calendar import isleap
from collections.abc import Sequence
from datetime import date, datetime
from functools import lru_cache
from itertools import repeat
from operator import floordiv, sub

from headrace.timestamps.directives import DATE_FIELDS, TIME_FIELDS, WIDTHS, Token
from headrace.timestamps.locales import Vocabulary, fold
from headrace.timestamps.results import (
    END_OF_TIME,
    FIRST_TIME,
    INFINITE,
    NOT_REAL,
    OTHER_ZONE,
    OUT_OF_RANGE,
    ZERO,
    ParseResult,
)
from headrace.timestamps.units import DAY, EPOCH, HOUR, MICROSECOND, MINUTE, SECOND
from headrace.timestamps.zones import Zone

OFFSET = r"(?:utc|gmt)?[+-][0-9]{1,2}(?::[0-9]{2}(?::[0-9]{2})?)?|(?:utc|gmt)?[+-][0-9]{4}|z|utc|gmt"

_GROUPS = ("year", "month", "day", "ordinal", "hour", "minute", "second", "fraction", "period", "offset")
_SMALL_NUMBERS = {text: n for n in range(100) for text in (f"{n}", f"{n:02}", f"{n:2}")} | {None: 0}
_EPOCH_DAY = EPOCH.toordinal()
_FIRST_SHORT_YEAR = 1969  # as in POSIX
_ISO_SHAPE = re.compile(r"1111-11-11(?:[T ]11:11(?::11(?:\.1{1,9})?)?( ?(?:Z|[+-]11(?::?11)?))?)?")
_DIGITS_TO_ONES = bytes.maketrans(b"0123456789", b"1" * 10)


class TextPattern:
    """A compiled strftime format."""

    def __init__(self, tokens: list[Token], words: Vocabulary, zone: Zone | None = None) -> None:
        self._words = words
        self._zone = zone
        self._named_month = any(token.letter == "b" for token in tokens)
        letters = "".join(token.letter for token in tokens)
        self._iso_order = has_iso_date(tokens) and "YmdHMSf".startswith(letters.rstrip("zZ"))
        regex = _Translation(tokens, words).regex()
        absent = "".join(f"(?P<{group}>(?!))?" for group in _GROUPS if f"(?P<{group}>" not in regex)
        compiled = re.compile(regex + (f"(?:(?!){absent})?" if absent else ""))
        self._match = compiled.fullmatch
        self._groups = [compiled.groupindex[group] for group in _GROUPS]
        self._midnight = lru_cache(maxsize=1024)(self._read_date)

    def read(self, text: str) -> ParseResult | None:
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
        if offset.isalpha() and offset not in ("z", "utc", "gmt"):
            return self._read_abbreviated(midnight + clock, offset)
        stated_offset = read_offset(offset)
        return NOT_REAL if stated_offset is None else (midnight + clock, stated_offset)

    def _read_abbreviated(self, local_time: int, abbreviation: str) -> ParseResult | None:
        """CST is three different offsets around the world, so only a zone gives it a meaning."""
        if self._zone is None:
            return None
        offsets = self._zone.offsets_named(abbreviation, local_time)
        return (local_time, offsets.pop() if len(offsets) == 1 else None) if offsets else OTHER_ZONE

    def read_iso_column(self, texts: list[str]) -> tuple[list[int], dict[int, int]] | None:
        """The local times and offsets that `read` would give, or None unless all the stripped texts are plain ISO."""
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
        between = "".join(pieces[second + 1 : last])
        separator = f"(?:[.,]|{between})" if last > second and between not in (r"\.", ",") else "[.,]"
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
            "Z": "[a-z]{1,6}" if "offset" in self._places else rf"\s*+(?P<offset>{OFFSET}|[a-z]{{3,5}})",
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
