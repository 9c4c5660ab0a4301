"""Takes one end of an interval that is written in one cell."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from headrace.connector.csv.header import is_moment
from headrace.sources.files.spellings import InDoubt

_BETWEEN = re.compile(r" (?:-|to|bis) | ?[–—~] ?|/(?=\d{4}-\d\d-\d\d|P[\dT])")
_CLOCK = re.compile(r"\d\d?:\d\d")
_DASHED = re.compile(r"(?P<start>(?:.* )?(?P<one>\d\d?:\d\d))-(?P<two>\d\d?:\d\d)")
_HALF_A_DAY = 12 * 60


@dataclass
class Intervals:
    dash_is_offset: bool | None = None
    """What the file has shown of cells such as 04:00-05:00."""

    def ends(self, cells: Sequence[str], marks_end: bool) -> Sequence[str]:
        """The start of each interval, or with `marks_end` its end. Other cells stay as they are."""
        text = "\n".join(cells)
        if re.search(r":\d\d-\d", text) and self._are_dashed_intervals(cells):
            cells = [
                f"{found['start']} - {found['two']}" if (found := _DASHED.fullmatch(cell)) else cell for cell in cells
            ]
        elif not _BETWEEN.search(text):
            return cells
        return [_end_of(cell, marks_end) for cell in cells]

    def _are_dashed_intervals(self, cells: Sequence[str]) -> bool:
        """An offset stays as the time goes on, but for one step when the clocks change."""
        found = [each for each in map(_DASHED.fullmatch, cells) if each]
        pairs = {(_minutes(each["one"]), _minutes(each["two"])) for each in found}
        if self.dash_is_offset is None and pairs:
            ends, lengths = {end for _, end in pairs}, {(end - start) % 1440 for start, end in pairs}
            if len(pairs) > 1:
                self.dash_is_offset = len(lengths) > 1 and len(ends) <= 2 and max(ends) - min(ends) in (0, 60)
            elif max(ends) > _HALF_A_DAY or found[0]["start"] == found[0]["one"]:
                self.dash_is_offset = False
            elif 0 < min(lengths) <= _HALF_A_DAY:
                raise InDoubt("could be an interval, or a time with an offset")
        return self.dash_is_offset is False


def _minutes(clock: str) -> int:
    return int(clock[:-3]) * 60 + int(clock[-2:])


def _end_of(cell: str, marks_end: bool) -> str:
    for between in _BETWEEN.finditer(cell):
        start, end = cell[: between.start()], cell[between.end() :]
        clock = _CLOCK.search(start)
        if _CLOCK.match(end):
            if clock:  # and not "14.05.2024 - 10:00"
                is_midnight = re.fullmatch(r"0?0:00(?::00)?", end)
                if marks_end and not is_midnight and _minutes(end[: end.index(":") + 3]) < _minutes(clock[0]):
                    return cell  # its end is on a day that the cell does not name
                return start[: clock.start()] + ("24:00" if is_midnight else end) if marks_end else start
        elif is_moment(start) and not _CLOCK.match(start) and (is_moment(end) or (end[:1] == "P" and not marks_end)):
            return end if marks_end else start
    return cell
