"""Finds the formats that would read some timestamps, for a refusal to offer."""

import re
from collections.abc import Sequence

from headrace.timestamps.epochs import NAMED
from headrace.timestamps.parse import TimestampFormat
from headrace.timestamps.units import DAY
from headrace.timestamps.unix_time import LEAD

_ORDERS = ("%d %m %Y", "%m %d %Y", "%Y %m %d", "%d %m %y", "%m %d %y", "%y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y")
_COMPACT = ("%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%S", "%Y%m%d %H%M%S", "%Y%m%d_%H%M%S")
_LAYOUT = re.compile(
    r"(?P<weekday>[^\W\d]{2,12},? )?[^\W_]+(?P<one>[-/., ]+)[^\W_]+(?P<two>[-/., ]+)\d+"
    r"(?:(?P<gap>[-T_,. ]+)\d\d?(?P<mark>[:.-])\d\d(?P<seconds>(?P=mark)\d\d)?(?P<fraction>[.,]\d+)?"
    r"(?P<half> ?[AaPp][Mm])?(?P<offset> ?(?:Z|[+-]\d\d:?\d\d))?(?P<zone> [A-Z]{2,5})?)?"
)
_OLDEST = 3652 * DAY
_MOST_TRIED = 200


def fitting_formats(timestamps: Sequence[object], now: int, locale: str | None, zone: str | None) -> list[str]:
    """Each reads all of them, as times from 1980 to next year."""
    sample = list(timestamps[:: len(timestamps) // _MOST_TRIED + 1])
    fitting = []
    for text in _candidates(str(sample[0]).strip()[:100]) if sample else ():
        parsed = TimestampFormat(text, locale, zone).parse(sample)
        if not parsed.unreadable and _OLDEST <= min(parsed.local_times) <= max(parsed.local_times) < now + LEAD:
            fitting.append(text)
    return fitting


def _candidates(example: str) -> list[str]:
    if not (found := _LAYOUT.fullmatch(example)):
        is_compact = example.startswith(("19", "20"))
        return [*(_COMPACT if is_compact else ()), *(epoch.name for epoch in NAMED)]
    weekday = "" if not found["weekday"] else "%a, " if "," in found["weekday"] else "%a "
    clock = ""
    if mark := found["mark"]:
        clock = f"{found['gap']}{'%I' if found['half'] else '%H'}{mark}%M{f'{mark}%S' if found['seconds'] else ''}"
        clock += f"{found['fraction'][0]}%f" if found["fraction"] else ""
        for name, directive in ("half", "%p"), ("offset", "%z"), ("zone", "%Z"):
            clock += (" " * found[name].startswith(" ") + directive) if found[name] else ""
    has_long_name = re.search(r"[^\W\d]{4}", example[len(found["weekday"] or "") : found.end("two")])
    dates = (order.replace("%b", "%B" if has_long_name else "%b").split() for order in _ORDERS)
    return [f"{weekday}{a}{found['one']}{b}{found['two']}{c}{clock}" for a, b, c in dates]
