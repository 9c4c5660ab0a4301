"""Parses the `url` setting. A ? or # in it belongs to the path, so `urlsplit` will not do."""

import re
from typing import NamedTuple
from urllib.parse import unquote

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9]+)://([^/]*)(.*)", re.DOTALL)
_SERVER = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*))(?::([0-9]{1,5}))?")
CONTROL = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


class Location(NamedTuple):
    scheme: str
    """Empty for a local path."""
    path: str
    host: str = ""
    port: int | None = None
    user: str = ""


def server_of(text: str) -> tuple[str, int | None]:
    found = _SERVER.fullmatch(text.strip())
    if not found or not 0 < int(found[3] or 1) < 2**16:
        raise ValueError('the server is not a host and port. Write it like "files.example.com:22".')
    return found[1] or found[2], int(found[3]) if found[3] else None


def locate(url: str) -> Location:
    url = url.strip().strip('"')  # as Windows copies a path
    if not url or CONTROL.search(unquote(url)):
        raise ValueError('this is no path. Write it like "exports/*.csv", and in JSON each backslash twice.')
    found = _SCHEME.fullmatch(url)
    if not found:
        return Location("", url)
    scheme, server, path = found[1].lower(), found[2], unquote(found[3])
    if scheme == "file":
        is_here = server.lower() in ("", "localhost")
        whole = path if is_here else server + path if server.endswith(":") else f"//{server}{path}"
        return Location("", re.sub(r"^/(?=[A-Za-z]:)", "", whole))
    if scheme not in ("sftp", "ftps"):
        raise ValueError(f"{scheme}:// is not read here. Give a local path, sftp:// or ftps://, which are encrypted.")
    user, _, server = server.rpartition("@")
    if ":" in user:
        raise ValueError('it holds a password, where that would be shown. Move it to "password".')
    host, port = server_of(server)
    if not path:
        raise ValueError(f'it names no file. Add a path, as in "{scheme}://host/exports/*.csv".')
    return Location(scheme, path, host, port, unquote(user))
