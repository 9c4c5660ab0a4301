"""What a form may offer for an endpoint's settings, from one reply."""

from collections.abc import Callable

from headrace.base.text import counted
from headrace.clients.http_replies import quotable
from headrace.errors import Fault
from headrace.sources.http.client import call_of, finished
from headrace.sources.http.documents import in_utf_8
from headrace.sources.http.history import Ranges
from headrace.sources.http.jsonpath import Query, flattened, record_locations
from headrace.sources.http.records import csv_records, is_csv
from headrace.sources.http.resource import Resource

_RECORDS_LOOKED_AT = 20


def suggestions(what: str, resource: Resource, pulse: Callable[[], None]) -> dict[str, str]:
    endpoint = resource.endpoint
    if "[" in endpoint.binding_path:
        raise Fault("An endpoint with a [placeholder] cannot be asked without its value", "Type the setting.")
    filling = {**resource.filling, **(Ranges(resource).last_minute() if endpoint.has_range else {})}
    reply = in_utf_8(finished(resource.pages.first_reply(call_of(endpoint, filling)), pulse), endpoint)
    if is_csv(reply, endpoint):
        if what == "records":
            raise Fault("The reply is CSV, whose rows are its records", "Leave recordsPath empty.")
        return _fields(csv_records(reply, endpoint, resource.troubles)[1])
    document = resource.reader.document(reply)
    if what == "records":
        found = {path: counted(count, "record") for path, count in record_locations(document)}
        return found | ({"$": "The whole reply is one record"} if isinstance(document, dict) else {})
    matches = Query(endpoint.records_path or "$").values(document)
    return _fields([record for match in matches for record in (match if isinstance(match, list) else [match])])


def _fields(records: list[object] | list[dict[str, object]]) -> dict[str, str]:
    fields = (field for record in records[:_RECORDS_LOOKED_AT] for field in flattened(record).items())
    return {name: f"such as {quotable(str(value))[:60]}" for name, value in fields if not isinstance(value, list)}
