"""Reads the spellings of a time that need no `timestampFormat`, where the file shows what they mean."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

from headrace.timestamps.date_and_time import join_date_and_time
from headrace.timestamps.epochs import EPOCHS
from headrace.timestamps.locales import vocabulary
from headrace.timestamps.units import MICROSECOND, to_datetime, to_micros
from headrace.timestamps.zones import Zone

ORDERS = ("dmy", "mdy", "ymd")
_REST = r"(?:(?:,? +|t|_| - )(?P<clock>\d\d?:.*))?"
_NAME = r"(?P<name>[^\W\d]{3,12}\.?)"
_WEEKDAY = r"(?:[^\W\d]{2,12}\.?,? )?"
_NUMERIC = re.compile(rf"{_WEEKDAY}(\d{{1,4}})([-/.]) ?(\d\d?)\2 ?(\d{{1,4}})\.?{_REST}")
_NAMED = (
    re.compile(rf"{_WEEKDAY}(?P<day>\d\d?)[-. /]*{_NAME}[-, /]*(?P<year>\d{{4}}|\d\d){_REST}"),
    re.compile(rf"{_WEEKDAY}{_NAME} (?P<day>\d\d?),? (?P<year>\d{{4}}){_REST}"),
    re.compile(rf"(?P<year>\d{{4}})[-. /]{_NAME}[-. /](?P<day>\d\d?){_REST}"),
)
_IDEOGRAPHS = re.compile(r"(\d{4})年 ?(\d\d?)月 ?(\d\d?)日 ?")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[t _-]?(\d\d):?(\d\d):?(\d\d)?(z?))?")
_ABBREVIATED = re.compile(r"(.*:\d\d(?: ?[ap]m)?) \(?([a-z]{3,5})\)?")
_COUNTS = {  # by their digits, which no two share between 2001 and 2128
    "unixseconds": re.compile(r"[1-4]\d{9}(?:[.,]\d+)?"),
    "unixmilliseconds": re.compile(r"[1-4]\d{12}(?:[.,]\d+)?"),
    "unixmicroseconds": re.compile(r"[1-4]\d{15}"),
    "oledate": re.compile(r"[3-5]\d{4}[.,]\d+|[45]\d{4}"),
}
_MONTH_DAY_HOUR = r"(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:[01]\d|2[0-4])"
_DATE_OR_COUNT = re.compile(rf"20\d\d{_MONTH_DAY_HOUR}(?:(?:[0-5]\d){{2}}\d\d)?|[2-4]\d{_MONTH_DAY_HOUR}[0-5]\d")
_NEXT_ROW = timedelta(hours=3)
"""Rows this close on either side of midnight show which number is the day."""


class InDoubt(Exception):
    """Says in which ways a timestamp can be read. Later rows may yet settle it."""


def is_count(text: str) -> bool:
    """Whether it has the digits of a Unix time."""
    return any(digits.fullmatch(text) for name, digits in _COUNTS.items() if name != "oledate")


@dataclass
class Spellings:
    """What one file has shown so far. It takes folded text."""

    orders: list[str] = field(default_factory=lambda: list(ORDERS))
    """Those that no date has ruled out."""
    has_unix_times: bool = False
    last: str = ""

    def learn(self, texts: Iterable[str]) -> None:
        before = _NUMERIC.fullmatch(self.last)
        for text in texts:
            found = _NUMERIC.fullmatch(text)
            if not found or len(found[1]) > 2:
                self.has_unix_times = self.has_unix_times or (is_count(text) and not _DATE_OR_COUNT.fullmatch(text))
                continue
            if not before or before.group(1, 3, 4) != found.group(1, 3, 4):
                self._keep([order for order in ORDERS if _fields(found, order)])
                self._keep([order for order in ORDERS if before and _follow(before, found, order)])
            before, self.last = found, text

    def _keep(self, orders: Sequence[str]) -> None:
        self.orders = [order for order in self.orders if order in orders or not orders]

    def read(self, text: str, locale: str | None, zone: Zone) -> object:
        """A value for `TimestampFormat(None)`, or None. Raises ValueError for a day that does not exist."""
        if found := _ABBREVIATED.fullmatch(text):
            moment = self.read(found[1], locale, zone)
            if not isinstance(moment, datetime):
                return None
            offsets = {0} if found[2] in ("utc", "gmt") else zone.offsets_named(found[2], to_micros(moment))
            return moment.replace(tzinfo=timezone(offsets.pop() * MICROSECOND)) if len(offsets) == 1 else None
        if found := _NUMERIC.fullmatch(text if text.isascii() else _IDEOGRAPHS.sub(r"\1-\2-\3 ", text).strip()):
            return _at(self._numeric(found), found["clock"])
        if found := next(filter(None, (each.fullmatch(text) for each in _NAMED)), None):
            months = vocabulary(locale).months
            if re.fullmatch(months.regex, found["name"]):
                return _at(date(_year(found["year"]), months.number(found["name"]), int(found["day"])), found["clock"])
        if found := _COMPACT.fullmatch(text):
            year, month, day, hour, minute, second = (int(part or 0) for part in found.groups()[:6])
            return datetime(year, month, day, hour, minute, second, tzinfo=UTC if found[7] else None)
        return self._counted(text)

    def _counted(self, text: str) -> datetime | None:
        if _DATE_OR_COUNT.fullmatch(text) and not self.has_unix_times:
            raise InDoubt("could be a date in digits or a Unix time")
        for name, digits in _COUNTS.items():
            read = EPOCHS[name].read(Decimal(text.replace(",", "."))) if digits.fullmatch(text) else ""
            if not isinstance(read, str):
                return to_datetime(read[0]).replace(tzinfo=None if name == "oledate" else UTC)
        return None

    def _numeric(self, found: re.Match[str]) -> date:
        if len(found[1]) == 4:
            return date(int(found[1]), int(found[3]), int(found[4]))
        fitting = {order: fields for order in ORDERS if (fields := _fields(found, order))}
        if not fitting:
            raise ValueError
        if found[2] == "." and len(found[4]) == 4:  # no country writes this with the month first
            if "dmy" not in self.orders:
                raise InDoubt("has dots, and yet some dates of the file have the month first")
            return date(*fitting["dmy"])
        meanings = {fields for order, fields in fitting.items() if order in self.orders}
        if not meanings:
            raise InDoubt("has day and month in another order than other dates of the file")
        if len(meanings) > 1:
            is_long = len(found[4]) == 4
            raise InDoubt(
                "could have the day or the month first" if is_long else "does not show which number is the day"
            )
        return date(*meanings.pop())


def _fields(found: re.Match[str], order: str) -> tuple[int, int, int] | None:
    """Year, month and day. 31 February fits, so that one impossible date does not pass for another order."""
    parts = dict(zip(order, found.group(1, 3, 4), strict=True))
    month, day = int(parts["m"]), int(parts["d"])
    fits = len(parts["y"]) in (2, 4) and len(parts["d"]) <= 2 and 1 <= month <= 12 and 1 <= day <= 31
    return (_year(parts["y"]), month, day) if fits else None


def _follow(one: re.Match[str], other: re.Match[str], order: str) -> bool:
    with suppress(ValueError, TypeError):  # no such day, or only one has an offset
        first, second = (_at(date(*_fields(each, order) or (0, 0, 0)), each["clock"]) for each in (one, other))
        if isinstance(first, datetime) and isinstance(second, datetime):
            return abs(second - first) <= _NEXT_ROW
    return False


def _year(text: str) -> int:
    """As %y and %Y read it."""
    return int(text) if len(text) > 2 else 1969 + (int(text) - 1969) % 100


def _at(day: date, clock: str | None) -> object:
    return join_date_and_time([day], [clock or "00:00"])[0]
