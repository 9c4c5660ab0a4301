"""Turns the body of a reply into text, and its JSON or JSON Lines into one document."""

from typing import Any

from headrace.clients import json
from headrace.clients.http_replies import Reply, quotable
from headrace.errors import Fault
from headrace.sources.http.jsonpath import Mismatch
from headrace.sources.http.settings import Endpoint

_LINE_TYPES = ("ndjson", "jsonl", "json-lines", "ldjson", "json-seq", "stream+json")


def in_utf_8(reply: Reply, endpoint: Endpoint) -> Reply:
    """The same reply, whichever character set it came in."""
    if endpoint.csv and "encoding" in endpoint.csv.model_fields_set:
        return reply
    if not (charset := endpoint.encoding or reply.charset):
        return reply
    try:
        return reply._replace(body=reply.body.decode(charset).encode())
    except (LookupError, ValueError):
        reason = f'The reply of {reply.address} cannot be read as "{quotable(charset)}"'
        raise Mismatch(reason, "Set encoding to the character set that it really has.") from None


def has_lines(reply: Reply, endpoint: Endpoint) -> bool:
    if endpoint.response_format != "auto":
        return endpoint.response_format == "jsonl"
    return any(name in reply.headers.get("content-type", "").lower() for name in _LINE_TYPES)


def document_of(reply: Reply, endpoint: Endpoint) -> Any:
    """JSON Lines become a list. None is for an empty body."""
    if not has_lines(reply, endpoint):
        return _one_document(reply)
    records = []
    for number, line in enumerate(reply.body.removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        try:
            records += [json.loads(text)] if (text := line.strip(b"\x1e \t")) else []
        except ValueError as error:
            reason = f"Line {number:,} of the reply of {reply.address} cannot be read as JSON: {error}"
            raise Mismatch(reason, "Check responseFormat, and that this is the address of the API.") from None
    return records


def _one_document(reply: Reply) -> Any:
    try:
        return reply.json()
    except Fault as fault:
        if "Extra data" in fault.reason:
            fault.remedy = 'If it has one record on each line, set responseFormat to "jsonl".'
        raise
