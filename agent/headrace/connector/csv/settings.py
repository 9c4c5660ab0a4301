"""The settings that settle what a CSV file leaves in doubt."""

import io
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from headrace.config.settings import Names, Settings

_MARKS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "bar": "|", "pipe": "|", "space": " "}
_MARKS |= dict.fromkeys(("point", "dot", "period"), ".")
MAX_HEADER_LINE = 10_000


def _mark(given: object) -> object:
    return _MARKS.get(given.strip().casefold(), given.strip(" ") or given) or None if isinstance(given, str) else given


def _separator(given: str | None) -> str | None:
    if given is not None and (len(given) != 1 or given in '"\r\n' or given.isalnum()):
        raise ValueError('this is no separator. Give one character, such as ";", or "tab".')
    return given


def _encoding(given: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), given)
    except (LookupError, ValueError):
        raise ValueError(f'"{given}" is not an encoding. Give one such as "utf-8", "cp1252" or "utf-16".') from None
    return given


class CsvSettings(Settings):
    known_elsewhere_as: ClassVar[dict[str, str]] = {
        "delimiter": "separator",
        "decimalseparator": "decimalMark",
        "skiprows": "headerLine",
    }

    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    """Of CSV text, such as "cp1252" or "utf-16"."""
    separator: Annotated[str | None, BeforeValidator(_mark), AfterValidator(_separator)] = None
    """One character, or "tab". The default is whichever of comma, semicolon, tab and bar fits."""
    decimal_mark: Annotated[Literal[".", ","] | None, BeforeValidator(_mark)] = None
    """Settles whether 1.234 is about one or over a thousand. By default its own column must show it."""
    header_line: int | None = Field(None, ge=0, le=MAX_HEADER_LINE)
    """The line that names the columns, from 1. With 0 there is none, and they are "column 1" and so on."""
    null_values: Names = Field(default_factory=list)
    """What stands for a missing value, such as "-9999", besides an empty cell, NaN, NULL, N/A and Excel's errors."""
    text_columns: Names = Field(default_factory=list)
    """Names or patterns of columns that are text although their cells read as numbers, such as batch codes."""
    nul_padding: bool = False
    """NUL bytes only pad cells, and are dropped. By default they show a power cut, and their line is set aside."""
