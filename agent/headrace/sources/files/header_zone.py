"""Applies the zone that a file's header states."""

import re
from collections.abc import Sequence
from contextlib import suppress
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from headrace.connector.csv.header import Header
from headrace.connector.csv.reader import Block
from headrace.errors import Fault
from headrace.sources.files.settings import ParseSettings
from headrace.timestamps.locales import fold
from headrace.timestamps.parse import Parsed
from headrace.timestamps.strptime import read_offset
from headrace.timestamps.units import MICROSECOND, to_datetime
from headrace.timestamps.zones import Zone, offset_name

_OFFSET = re.compile(
    r"(?<![a-z])(?:(?:utc|gmt)(?![a-z])(?: ?(?P<signed>[+-] ?\d\d?(?::?\d\d)?)(?![\d.,]))?(?! ?[+-])"
    r"|[(\[](?P<bare>[+-]\d\d:?\d\d)(?=[)\]]))(?P<place>\) [a-z])?"
)
_NAME = re.compile(
    r"(?<![A-Za-z])(?:[CEW]ES?T|MES?Z|BST|IST|[JK]ST|(?:[AECMP]|A[CEKW]|NZ)[SD]T|(?:UTC|GMT) ?[+-]\S+"
    r"|(?:Africa|America|Asia|Atlantic|Australia|Europe|Pacific)/\w+)(?![A-Za-z])"
)
_FIXED = re.compile(r"(?:utc|gmt) ?(?:([+-]\d\d?(?::?\d\d)?))?|([+-]\d\d:?\d\d)")
_OFFSET_COLUMN = re.compile(r"(?:utc|gmt|tz|timezone|zone)offset|offset(?:from|to)?utc|timezone|tz|zeitzone|offset")


def header_offset(header: Header, places: Sequence[int]) -> tuple[int | None, str]:
    """The offset that the time columns state. Or else the name of a zone, which does not say how its clocks change."""
    text = " ".join([*(header.names[place] for place in places), *(" ".join(header.units[p : p + 1]) for p in places)])
    if found := _OFFSET.search(fold(text)):
        signed = (found["signed"] or found["bare"] or "").replace(" ", "")
        offset = read_offset(re.sub(r"(?<=[+-])(?=\d{3}$)", "0", signed))
        # "(UTC+01:00) Amsterdam" is how Windows names a zone that has summer time.
        return (None, text.strip()) if found["place"] or offset is None else (offset, "")
    if named := _NAME.search(text):
        return None, named[0]
    return None, "" if re.fullmatch(r"(?:utc|gmt|z)?\W*(?:0+:?0*)?", fold(header.zone)) else header.zone


def apply_header_zone(parsed: Parsed, block: Block, places: Sequence[int], settings: ParseSettings) -> None:
    header = block.header
    offset, name = header_offset(header, places)
    if settings.zone_from == "timeZone":
        return
    rows = sorted(set(range(len(parsed.local_times))) - parsed.unreadable.keys() - parsed.offsets.keys())
    if offset is None:
        source, stated = _stated_elsewhere(parsed, block, rows) if rows else ("", {})
        if stated and settings.zone_from == "header" and (len(stated) == len(rows) or settings.time_zone):
            parsed.offsets |= stated
            return
        if rows and name and not settings.time_zone:
            raise Fault(f'It gives its zone as "{name[:60]}"', 'Set timeZone to that zone, such as "Europe/Oslo".')
        zone = Zone(settings.zone())
        for row, own in stated.items():
            if zone.local_time(parsed.local_times[row] - own) != parsed.local_times[row]:
                raise Fault(
                    f"{source} states {offset_name(own)}, and timeZone is {settings.time_zone or 'not set'}",
                    'Set zoneFrom to "header" if the times are at that offset, or else to "timeZone".',
                )
        return
    if settings.time_zone and not settings.zone_from:
        zone = Zone(settings.time_zone)
        for local_time in (parsed.local_times[row] for row in rows):
            if zone.local_time(local_time - offset) != local_time:
                raise Fault(
                    f'"{header.names[places[-1]]}" states {offset_name(offset)}, and timeZone is {zone.name}',
                    'Set zoneFrom to "header" or "timeZone", whichever is right.',
                )
    parsed.offsets |= dict.fromkeys(rows, offset)


def _stated_elsewhere(parsed: Parsed, block: Block, rows: Sequence[int]) -> tuple[str, dict[int, int]]:
    """A column of offsets or else the preamble, and the offset that it gives each row."""
    for name, cells in zip(block.header.names, block.columns, strict=True):
        if _OFFSET_COLUMN.fullmatch(letters := re.sub(r"[\W_]", "", fold(name))):
            offsets = {cell: _fixed(cell) for cell in set(cells) if letters != "offset" or ":" in cell}
            if stated := {row: own for row in rows if (own := offsets.get(cells[row])) is not None}:
                return f'"{name}"', stated
    if (offset := _fixed(block.header.zone)) is not None:
        return "Its preamble", dict.fromkeys(rows, offset)
    if "/" in block.header.zone:
        with suppress(ZoneInfoNotFoundError, ValueError, OSError):
            zone = ZoneInfo(block.header.zone)
            moments = {row: to_datetime(parsed.local_times[row]).replace(tzinfo=zone) for row in rows}
            return "Its preamble", {
                row: ahead // MICROSECOND
                for row, moment in moments.items()
                if (ahead := moment.utcoffset()) is not None and ahead == moment.replace(fold=1).utcoffset()
            }
    return "", {}


def _fixed(text: str) -> int | None:
    found = _FIXED.fullmatch(fold(text))
    return read_offset(found[1] or found[2] or "+00:00") if found else None
