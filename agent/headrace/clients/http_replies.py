"""What an HTTP server answers, and what its refusals mean."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from email.message import Message
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

from headrace.clients import json
from headrace.errors import Busy, Fault

LONGEST_WAIT = 3600.0
_QUOTED_CHARACTERS = 300


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """Names match in any letter case."""
    body: bytes
    address: str
    """Without its query, so that it may be shown."""
    secrets: Sequence[str] = ()
    """Those of the request, which the server's words may repeat."""

    @property
    def charset(self) -> str | None:
        """The one that it declares."""
        header = Message()
        header["content-type"] = self.headers.get("content-type", "")
        return header.get_content_charset() or None

    def json(self) -> Any:
        """None for an empty body. Numbers keep every digit."""
        try:
            return json.loads(self.body) if self.body.strip() else None
        except ValueError as error:
            cause = "it is a web page" if "html" in self.headers.get("content-type", "") else error
            reason = f"The reply of {self.address} cannot be read as JSON: {cause}"
            raise Fault(reason, "Check that this is the address of the API.") from None

    def retry_after(self) -> float | None:
        """Seconds, at most an hour. A date counts from the server's own clock."""
        text = self.headers.get("retry-after", "").strip()
        if re.fullmatch(r"\d+(\.\d+)?", text):
            return min(float(text), LONGEST_WAIT)
        with suppress(ValueError, OverflowError):
            if then := parsedate_tz(text):
                now = parsedate_tz(self.headers.get("date", ""))
                return min(max(0, mktime_tz(then) - (mktime_tz(now) if now else time.time())), LONGEST_WAIT)
        return None

    def explanation(self) -> str:
        """The server's own words for a refusal. They may hold a secret that it was sent."""
        if self.headers.get("content-type", "").startswith("text/plain"):
            return self.body.decode(errors="replace")
        with suppress(ValueError):
            return _words(json.loads(self.body))
        return ""


def _words(document: Any) -> str:
    if isinstance(document, dict):
        members = {key.casefold(): member for key, member in document.items()}
        names = ("responsedetail", "message", "detail", "error_description", "error", "errors", "title")
        return next(filter(None, (_words(members.get(name)) for name in names)), "")
    if isinstance(document, list):
        return _words(document[0]) if document else ""
    return document if isinstance(document, str) else ""


def quotable(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text[:_QUOTED_CHARACTERS]).split())


class HttpError(Fault):
    """The server answered with an error that waiting is not known to mend."""

    def __init__(self, reason: str, remedy: str, reply: Reply) -> None:
        super().__init__(reason, remedy)
        self.reply = reply
        self.status = reply.status


class Denied(HttpError):
    """401 or 403."""


class Throttled(Busy):
    """The server asked for a pause. Until it is over, the client raises this without sending."""

    def __init__(self, reason: str, retry_after: float) -> None:
        super().__init__(reason, "Headrace waits for as long as it asks.")
        self.retry_after = retry_after


class TooLarge(Fault):
    """A reply or an event is past the client's limit. Asking for less may work."""


class Event(NamedTuple):
    """One of a stream of Server-Sent Events."""

    name: str
    """Is "message" where the server names none."""
    data: str
    id: str = ""
    """The last one that the stream has given."""


def events_in(chunks: Iterable[bytes], max_bytes: int, too_large: TooLarge) -> Iterator[Event]:
    """An event that the stream's end cuts short is left out, as the standard asks."""
    name, last_id, size = "", "", 0
    data: list[str] = []
    for line in _lines(chunks, max_bytes, too_large):
        field, _, value = line.decode(errors="replace").removeprefix("\ufeff").partition(":")
        if not line:
            if data:
                yield Event(name or "message", "\n".join(data), last_id)
            name, data, size = "", [], 0
        elif field == "event":
            name = value.removeprefix(" ")
        elif field == "id":
            last_id = value.removeprefix(" ")
        elif field == "data":
            data.append(value.removeprefix(" "))
            if (size := size + len(line)) > max_bytes:
                raise too_large


def _lines(chunks: Iterable[bytes], max_bytes: int, too_large: TooLarge) -> Iterator[bytes]:
    begun, after_return = bytearray(), False
    for chunk in filter(None, chunks):
        *ended, rest = re.split(rb"\r\n|\r|\n", chunk.removeprefix(b"\n") if after_return else chunk)
        after_return = chunk.endswith(b"\r")
        for end in ended:
            yield bytes(begun) + end
            begun.clear()
        begun += rest
        if len(begun) > max_bytes:
            raise too_large
