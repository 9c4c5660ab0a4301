"""The addresses in a form: what may be shown of one that holds a secret, and where saved secrets would go."""

import re
from typing import Any

from headrace.base.secrets import ADDRESS_NAME, masked

_ORIGIN = re.compile(r"\s*(\w+://[^/?#]*)")


def harmless_start(text: str) -> str:
    """Enough to recognise an address by."""
    found = re.match(r"\w+://[\w.-]+(:\d+)?(/[^?@;=\s]*)?(?=\?)", text)
    return masked(found[0]) if found and "@" not in text else ""


def addresses(value: Any, key: str = "") -> set[tuple[str, str]]:
    """Whatever in a document says where to connect."""
    if isinstance(value, dict):
        return {address for name, member in value.items() for address in addresses(member, name.strip().casefold())}
    if isinstance(value, list):
        return {address for member in value for address in addresses(member, key)}
    if origin := _ORIGIN.match(str(value)):
        return {(key, origin[1].casefold())}
    return {(key, str(value).strip().casefold())} if value and ADDRESS_NAME.fullmatch(key) else set()
