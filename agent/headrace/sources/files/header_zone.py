"""Applies the zone that a file's header states."""

import re
from collections.abc import Sequence

from headrace.connector.csv.header import Header
from headrace.errors import Fault
from headrace.sources.files.settings import ParseSettings
from headrace.timestamps.locales import fold
from headrace.timestamps.parse import Parsed
from headrace.timestamps.strptime import read_offset
from headrace.timestamps.zones import Zone, offset_name

_OFFSET = re.compile(
    r"(?<![a-z])(?:(?:utc|gmt)(?![a-z])(?: ?(?P<signed>[+-] ?\d\d?(?::?\d\d)?)(?![\d.,]))?(?! ?[+-])"
    r"|[(\[](?P<bare>[+-]\d\d:?\d\d)(?=[)\]]))(?P<place>\) [a-z])?"
)
_NAME = re.compile(
    r"(?<![A-Za-z])(?:[CEW]ES?T|MES?Z|BST|IST|[JK]ST|(?:[AECMP]|A[CEKW]|NZ)[SD]T|(?:UTC|GMT) ?[+-]\S+"
    r"|(?:Africa|America|Asia|Atlantic|Australia|Europe|Pacific)/\w+)(?![A-Za-z])"
)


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


def apply_header_zone(parsed: Parsed, header: Header, places: Sequence[int], settings: ParseSettings) -> None:
    offset, name = header_offset(header, places)
    if settings.zone_from == "timeZone" or (offset is None and not name):
        return
    rows = sorted(set(range(len(parsed.local_times))) - parsed.unreadable.keys() - parsed.offsets.keys())
    if offset is None:
        if rows and not settings.time_zone:
            raise Fault(f'It gives its zone as "{name[:60]}"', 'Set timeZone to that zone, such as "Europe/Oslo".')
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
