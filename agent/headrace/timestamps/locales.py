"""Month, weekday and AM/PM names by locale, the same on every machine."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from babel import Locale

_ENGLISH = ("c", "posix", "en", "en_us", "en_gb", "english")
_ENGLISH_MONTHS = "january february march april may june july august september october november december"
_ENGLISH_PERIODS = [("a. m.", 0), ("p. m.", 12)]
# What C libraries and Windows write, where it is neither in CLDR nor the start of a full name.
_OTHER_SPELLINGS = {
    "de": [("mrz", 3), ("maerz", 3), ("jänner", 1), ("jän", 1), ("feber", 2)],
    "cs": [("čen", 6), ("čec", 7)],
    "nl": [("mrt", 3)],
    "es": [("set", 9), ("setiembre", 9)],
    "fr": [("jun", 6), ("jul", 7)],
}
_ACCENTS = re.compile("[\u0300-\u036f]")
_PUNCTUATION = re.compile(r"[.\s]+")


def fold(text: str) -> str:
    """Text without case, accents or typographic variants such as no-break spaces."""
    if text.isascii():
        return text.lower()
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text)).casefold().replace("ı", "i").replace("−", "-")


class Names:
    """Names and the numbers they stand for. Earlier tiers win; a name with two meanings in its tier has none."""

    def __init__(self, *tiers: Iterable[tuple[str, int]]) -> None:
        meanings: dict[str, set[int]] = {}
        spellings = set()
        for tier in tiers:
            settled = set(meanings)
            for name, number in tier:
                parts = tuple(filter(None, _PUNCTUATION.split(fold(name))))
                spellings.add(parts)
                if "".join(parts) not in settled:
                    meanings.setdefault("".join(parts), set()).add(number)
        self._numbers = {key: numbers.pop() for key, numbers in meanings.items() if key and len(numbers) == 1}
        known = sorted((parts for parts in spellings if "".join(parts) in self._numbers), reverse=True)
        self.regex = "(?:" + "|".join(r"\.?\s*".join(map(re.escape, parts)) for parts in known) + r")\.?"

    def number(self, matched: str) -> int:
        """The meaning of folded text that `regex` matched."""
        return self._numbers[matched if matched in self._numbers else _PUNCTUATION.sub("", matched)]


@dataclass(frozen=True)
class Vocabulary:
    months: Names
    periods: Names  # the hours that AM and PM add
    weekdays: Names | None


@cache
def vocabulary(locale: str | None) -> Vocabulary:
    """The names of a locale such as de_DE.UTF-8, de-DE or de. English names stay valid where they cannot mislead."""
    tag = re.split("[.@]", (locale or "").strip() or "C")[0].replace("-", "_")
    english = [(name, number) for number, name in enumerate(_ENGLISH_MONTHS.split(), 1)]
    english += _shortened(english)
    if tag.lower() in _ENGLISH:
        return Vocabulary(Names(english), Names(_ENGLISH_PERIODS), None)
    data = _load(tag, locale)
    forms = [(context, width) for context in ("format", "stand-alone") for width in ("wide", "abbreviated")]
    months = [(name, number) for context, width in forms for number, name in data.months[context][width].items()]
    weekdays = [(name, number) for context, width in forms for number, name in data.days[context][width].items()]
    periods = [
        (data.day_periods[context][width].get(period, ""), hours)
        for context, width in forms
        for period, hours in (("am", 0), ("pm", 12))
    ]
    return Vocabulary(
        Names(months, _OTHER_SPELLINGS.get(data.language, []), _shortened(months) + english),
        Names(periods, _ENGLISH_PERIODS),
        Names(weekdays),
    )


def _shortened(months: list[tuple[str, int]]) -> list[tuple[str, int]]:
    return [(name[:length], number) for name, number in months for length in (3, 4) if name[:length].isalpha()]


def _load(tag: str, typed: str | None) -> "Locale":
    from babel import Locale, UnknownLocaleError

    try:
        return Locale.parse(tag)
    except (UnknownLocaleError, ValueError):
        raise ValueError(f"unknown locale {typed!r}; use a language code such as de, de-DE or de_DE.UTF-8") from None
