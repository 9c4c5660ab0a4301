"""The types of the settings that say how a source spells its time."""

from typing import Annotated

from pydantic import AfterValidator

from headrace.timestamps.locales import vocabulary
from headrace.timestamps.parse import TimestampFormat
from headrace.timestamps.zones import zone_name


def _known_locale(name: str) -> str:
    vocabulary(name)
    return name.strip()


def _known_format(text: str) -> str:
    TimestampFormat(text)
    return text.strip()


Zone = Annotated[str, AfterValidator(zone_name)]
Locale = Annotated[str, AfterValidator(_known_locale)]
Format = Annotated[str, AfterValidator(_known_format)]
