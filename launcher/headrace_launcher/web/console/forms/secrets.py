"""Which values must not go to the browser, and when they must not go to a server either."""

import json
import re
from collections.abc import Iterator
from typing import Any

from headrace.base.secrets import IN_AN_ADDRESS, PLACEHOLDERS, is_secret_setting

_IN_TEXT = (
    re.compile(r"""(?:pwd|passw(?:or)?d|passphrase|secret)["']?\s{0,9}[=:]\s{0,9}["'{]?(?!\{)([^\s;&"']+)""", re.I),
    re.compile(r"://[^/@:\s]*+:(\S{1,500})@"),
    re.compile(r"^[\w$#]++/([^/@\s]++)@"),  # Oracle's user/password@server
)
_ADDRESS_KEY = re.compile(
    r".*(host|hostname|server|servers|servername|brokers|url|endpoint)|(communication)?addr(ess)?|port|(file)?dsn|dbq"
    r"|socket|pqopt",
    re.IGNORECASE,
)
_ORIGIN = re.compile(r"\s*(\w+://[^/?#]*)")


def is_placeholder(text: str) -> bool:
    return bool(PLACEHOLDERS.fullmatch(text.strip()))


def secrets_within(text: str) -> list[str]:
    """Those in an address, a connection string or JSON."""
    found = [match[2] or match[4] for match in IN_AN_ADDRESS.finditer(text)]
    found += [match[1] for pattern in _IN_TEXT for match in pattern.finditer(text)]
    if text.startswith(("{", "[")):
        try:
            found += _by_key(json.loads(text), "", "")
        except (ValueError, RecursionError):  # mistyped, so its keys are found by their looks
            found += [
                value for key, value in re.findall(r'"([^"]*)"\s*:\s*"([^"]+)', text) if is_secret_setting("", key)
            ]
    return [secret for secret in found if not secret.startswith(("${{", "{vars.", "[vars.", "[params."))]


def _by_key(value: Any, parent: str, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _by_key(member, key, name)
    elif isinstance(value, list):
        for member in value:
            yield from _by_key(member, parent, key)
    elif value and not isinstance(value, bool) and is_secret_setting(parent, key) and not is_placeholder(str(value)):
        yield str(value)


def harmless_start(text: str) -> str:
    """Enough to recognise an address by."""
    found = re.match(r"\w+://[\w.-]+(:\d+)?(/[^?@;=\s]*)?(?=\?)", text)
    return found[0] if found and "@" not in text else ""


def addresses(value: Any, key: str = "") -> set[tuple[str, str]]:
    """Whatever in a document says where to connect."""
    if isinstance(value, dict):
        return {address for name, member in value.items() for address in addresses(member, name.strip().casefold())}
    if isinstance(value, list):
        return {address for member in value for address in addresses(member, key)}
    if origin := _ORIGIN.match(str(value)):
        return {(key, origin[1].casefold())}
    return {(key, str(value).strip().casefold())} if value and _ADDRESS_KEY.fullmatch(key) else set()
