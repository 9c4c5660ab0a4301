"""Tells the row of units from the other rows of a stacked header."""

import re
from collections.abc import Sequence

_ATOM = (
    r"(?:[kmgtµμuchdn]?(?:wh?|wp|vah?|varh?|v|ah?|hz|pa|bar|m|g|l|s|j|nm?|ohm|ω)|°\s?[cf]?|deg(?:rees?)?[ _]?[cf]?"
    r"|% ?(?:rh)?|[kcfht1]|min|sec(?:ond)?s?|rpm|psi|pp[mb]|mph|kn(?:ot)?s?|volts?|amps?|watts?|met(?:er|re)s?|db)"
    r"\^?[23²³]?"
)
_UNIT = re.compile(rf"{_ATOM}(?:[/·*]{_ATOM}){{0,3}}|\[.*\]", re.IGNORECASE)
_STATISTIC = re.compile(
    r"avg|average|mean|min(?:imum)?|max(?:imum)?|std?(?:dev)?|sd|smp|sample|tot(?:al)?|sum|tm[xn]|wvc", re.IGNORECASE
)
_TITLE = re.compile(
    r"\W*(?:(?:eng\w*\W*)?units?|uom|einheit(?:en)?|unités?|unidad(?:es)?|eenheid|enhet)\W*", re.IGNORECASE
)
_LONGEST_UNIT = 20


def _bare(cell: str) -> str:
    return re.sub(r"^\[(.*)\]$|^\((.*)\)$", r"\1\2", cell)


def share_of_units(cells: Sequence[str], time: int) -> float:
    """How many of the filled cells beside the time column are known units, from 0 to 1."""
    others = [cell for place, cell in enumerate(cells) if cell and place != time]
    known = sum(bool(_UNIT.fullmatch(cell) or _UNIT.fullmatch(_bare(cell))) and cell != "Min" for cell in others)
    return known / max(1, len(others))


def units_among(rows: Sequence[Sequence[str]], time: int) -> list[str]:
    """Takes the rows between the names and the values. Where nothing shows which holds the units, there are none."""
    rows = [row for row in rows if len(row) > 1]
    titled = [row for row in rows if _TITLE.fullmatch(row[0])]
    possible = [row for row in rows if not _are_statistics(row, time) and max(map(len, row)) <= _LONGEST_UNIT]
    known = sorted((row for row in rows if not _are_statistics(row, time)), key=lambda row: -share_of_units(row, time))
    found = titled or [row for row in known if share_of_units(row, time)] or (possible if len(possible) == 1 else [])
    return list(map(_bare, found[0])) if found else []


def _are_statistics(cells: Sequence[str], time: int) -> bool:
    others = [cell for place, cell in enumerate(cells) if cell and place != time]
    return 2 * sum(bool(_STATISTIC.fullmatch(cell)) and cell != "min" for cell in others) > len(others)
