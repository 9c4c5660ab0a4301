"""Checks the ODBC keywords of a source's settings. It loads no driver manager, since settings are read without one."""

import re

_KEYWORD = re.compile(r"[^;={}\0]+")


def odbc_keywords(given: object) -> object:
    if not isinstance(given, dict):
        return given
    seen = set()
    for keyword, value in given.items():
        if not _KEYWORD.fullmatch(keyword.strip()):
            raise ValueError(
                f'"{keyword}" is not an ODBC keyword. Give each keyword and its value as a setting of its own.'
            )
        if keyword.strip().casefold() in seen:
            raise ValueError(f'"{keyword}" is given twice. Remove one.')
        if isinstance(value, bool):
            raise ValueError(f'"{keyword}" must be text, as the driver spells it, such as "yes" or "1".')
        seen.add(keyword.strip().casefold())
    return {keyword.strip(): value for keyword, value in given.items()}
