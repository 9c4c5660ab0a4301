"""Reads a file's timestamps: by `timestampFormat`, or else in any spelling that can mean only one thing."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

from headrace.connector.csv.cells import Typed
from headrace.errors import Fault
from headrace.sources.files.settings import ParseSettings
from headrace.timestamps.date_and_time import join_date_and_time
from headrace.timestamps.epochs import EPOCHS
from headrace.timestamps.locales import fold, vocabulary
from headrace.timestamps.parse import Parsed, TimestampFormat
from headrace.timestamps.units import to_datetime

TimestampText = str | tuple[str, str] | None
"""A timestamp as the file has it: one cell or two. None is a workbook's date, which no format applies to."""

_REST = r"(?:(?:,? +|t|_| - )(?P<clock>\d\d?:.*))?"
_NAME = r"(?P<name>[^\W\d]{3,12}\.?)"
_WEEKDAY = r"(?:[^\W\d]{2,12}\.?,? )?"
_NUMERIC = re.compile(rf"{_WEEKDAY}(\d{{1,4}})([-/.]) ?(\d\d?)\2 ?(\d{{1,4}})\.?{_REST}")
_NAMED = (
    re.compile(rf"{_WEEKDAY}(?P<day>\d\d?)[-. /]*{_NAME}[-, /]*(?P<year>\d{{4}}|\d\d){_REST}"),
    re.compile(rf"{_WEEKDAY}{_NAME} (?P<day>\d\d?),? (?P<year>\d{{4}}){_REST}"),
)
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[t _-]?(\d\d):?(\d\d):?(\d\d)?(z?))?")
_COUNTS = {  # by their digits, which no two share between 2001 and 2033
    "unixseconds": re.compile(r"1\d{9}(?:[.,]\d+)?"),
    "unixmilliseconds": re.compile(r"1\d{12}(?:[.,]\d+)?"),
    "unixmicroseconds": re.compile(r"1\d{15}"),
    "oledate": re.compile(r"[34]\d{4}[.,]\d+|4\d{4}"),
}


def as_value(timestamp: str | tuple[str, str]) -> object:
    return timestamp if isinstance(timestamp, str) else join_date_and_time(timestamp[:1], timestamp[1:])[0]


def as_texts(columns: Sequence[Sequence[str]]) -> list[TimestampText]:
    if len(columns) == 2:
        return [(str(day), str(clock)) for day, clock in zip(*columns, strict=True)]
    return [None if isinstance(cell, Typed) and cell.value == cell else str(cell) for cell in columns[0]]


@dataclass
class DayOrder:
    """What one file has shown so far."""

    day_first: bool | None = None

    def parse(self, columns: Sequence[Sequence[str]], lines: Sequence[int], settings: ParseSettings) -> Parsed:
        format = TimestampFormat(settings.timestamp_format, settings.locale)
        cells = zip(as_texts(columns), columns[0], strict=True)
        values = [_typed(cell) if timestamp is None else as_value(timestamp) for timestamp, cell in cells]
        parsed = format.parse(values)
        if settings.timestamp_format or not parsed.unreadable:
            return parsed
        texts = {index: fold(str(values[index])) for index in parsed.unreadable if values[index]}
        self._learn(texts, lines)
        for index, text in texts.items():
            with suppress(ValueError, OverflowError):  # no such day
                values[index] = self._respelled(text, lines[index], settings.locale) or values[index]
        return format.parse(values)

    def _learn(self, texts: dict[int, str], lines: Sequence[int]) -> None:
        for index, text in texts.items():
            found = _NUMERIC.fullmatch(text)
            if found and len(found[1]) <= 2 and found[2] != "." and (int(found[1]) > 12) != (int(found[3]) > 12):
                if self.day_first == (int(found[3]) > 12):
                    raise _doubt(lines[index], text, "has day and month in another order than the dates above it")
                self.day_first = int(found[1]) > 12

    def _respelled(self, text: str, line: int, locale: str | None) -> object:
        if found := _NUMERIC.fullmatch(text):
            return _at(self._numeric(found, line), found["clock"])
        if found := _NAMED[0].fullmatch(text) or _NAMED[1].fullmatch(text):
            months = vocabulary(locale).months
            if re.fullmatch(months.regex, found["name"]):
                return _at(date(_year(found["year"]), months.number(found["name"]), int(found["day"])), found["clock"])
        if found := _COMPACT.fullmatch(text):
            year, month, day, hour, minute, second = (int(part or 0) for part in found.groups()[:6])
            return datetime(year, month, day, hour, minute, second, tzinfo=UTC if found[7] else None)
        for name, digits in _COUNTS.items():
            if digits.fullmatch(text) and not isinstance(
                read := EPOCHS[name].read(Decimal(text.replace(",", "."))), str
            ):
                return to_datetime(read[0]).replace(tzinfo=None if name == "oledate" else UTC)
        return None

    def _numeric(self, found: re.Match[str], line: int) -> date:
        one, mark, two, three = found.groups()[:4]
        if len(one) == 4:
            return date(int(one), int(two), int(three))
        if mark != "." and len(three) != 4:
            raise _doubt(line, found[0], "does not show which of its numbers is the year")
        if mark != "." and self.day_first is None and int(one) != int(two) and max(int(one), int(two)) <= 12:
            raise _doubt(line, found[0], "could have the day or the month first")
        day, month = (one, two) if mark == "." or self.day_first else (two, one)
        return date(_year(three), int(month), int(day))


def _typed(cell: str) -> object:
    """A workbook's date cell, or its time of day, which is no timestamp."""
    return datetime.fromisoformat(cell) if "-" in cell[1:5] else str(cell)


def _year(text: str) -> int:
    return datetime.strptime(text, "%y" if len(text) == 2 else "%Y").year


def _at(day: date, clock: str | None) -> object:
    return join_date_and_time([day], [clock or "00:00"])[0]


def _doubt(line: int, text: str, doubt: str) -> Fault:
    mark = "-" if "/" not in text else "/"
    year = "%Y" if re.search(r"\d{4}", text) else "%y"
    clock = ["", " %H:%M", " %H:%M:%S"][min(2, text.count(":"))]
    clock = clock.replace("%H", "%I") + " %p" if text.endswith("m") else clock
    formats = f'"%d{mark}%m{mark}{year}{clock}" or "%m{mark}%d{mark}{year}{clock}"'
    return Fault(f"Line {line}: {text[:40]} {doubt}", f"Set timestampFormat, such as {formats}.")
