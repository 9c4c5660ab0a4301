"""The `http` connector.

What a form may offer for an endpoint's settings, from one reply.
"""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

from headrace.base.text import counted
from headrace.clients.http_replies import Denied, Throttled, quotable
from headrace.connector.contract import BrokenTable, Connector, Context, Emit, Note, Route, Span, Table
from headrace.connector.path_templates import Argument
from headrace.errors import Fault, Unreachable
from headrace.host.scheduled_table import THROTTLED_PATIENCE
from headrace.sources.http.client import Api, call_of, finished
from headrace.sources.http.history import Ranges
from headrace.sources.http.jsonpath import Query, flattened, record_locations
from headrace.sources.http.live import EventTable, relay
from headrace.sources.http.pagination import Resource
from headrace.sources.http.records import Record, csv_records, is_csv
from headrace.sources.http.settings import ANY_FIELD, Endpoint, HttpSettings
from headrace.sources.http.tables import DemandedTable, EndpointTable

_RECORDS_LOOKED_AT = 20


def suggestions(what: str, resource: Resource, pulse: Callable[[], None]) -> dict[str, str]:
    endpoint = resource.endpoint
    if "[" in endpoint.binding_path:
        raise Fault("An endpoint with a [placeholder] cannot be asked without its value", "Type the setting.")
    filling = {**resource.filling, **(Ranges(resource).last_minute() if endpoint.has_range else {})}
    reply = finished(resource.pages.first_reply(call_of(endpoint, filling)), pulse)
    if is_csv(reply, endpoint):
        if what == "records":
            raise Fault("The reply is CSV, whose rows are its records", "Leave recordsPath empty.")
        return _fields(csv_records(reply, endpoint, resource.troubles)[1])
    document = reply.json()
    if what == "records":
        found = {path: counted(count, "record") for path, count in record_locations(document)}
        return found | ({"$": "The whole reply is one record"} if isinstance(document, dict) else {})
    matches = Query(endpoint.records_path or "$").values(document)
    return _fields([record for match in matches for record in (match if isinstance(match, list) else [match])])


def _fields(records: list[object] | list[dict[str, object]]) -> dict[str, str]:
    fields = (field for record in records[:_RECORDS_LOOKED_AT] for field in flattened(record).items())
    return {name: f"such as {quotable(str(value))[:60]}" for name, value in fields if not isinstance(value, list)}


_LONGEST_RETRY = 300.0
_SHORT_PATIENCE = 20.0
"""For a pause that the server asks for while someone waits, or while the host can do nothing else."""


class HttpConnector(Connector):
    def __init__(self, settings: HttpSettings, context: Context) -> None:
        self._settings = settings
        self._context = context
        self._stop = threading.Event()
        self._tables: dict[str, EndpointTable] = {}
        self._broken: dict[str, tuple[Fault, float]] = {}
        """With the time at which each may be tried again."""
        self._is_streaming = False

    @cached_property
    def _api(self) -> Api:
        return Api(self._settings, self._context)

    def catalog(self) -> list[Table | BrokenTable]:
        """Asks an endpoint only until it has answered once."""
        followed = [endpoint for endpoint in self._settings.endpoints if not endpoint.is_on_demand]
        self._tables = {name: table for name, table in self._tables.items() if not table.is_outgrown}
        give_up = time.monotonic() + self._settings.command_timeout
        for endpoint in followed:
            name = endpoint.binding_path
            if name in self._tables or (name in self._broken and time.monotonic() < self._broken[name][1]):
                continue
            self._try(endpoint)
            faults = [fault for fault, _ in self._broken.values()]
            is_last = endpoint is followed[-1] or time.monotonic() > give_up
            if is_last and not self._tables and all(isinstance(fault, Unreachable | Denied) for fault in faults):
                self._broken = {}
                raise faults[0]
        names = (endpoint.binding_path for endpoint in followed)
        return [self._tables.get(name) or BrokenTable(name, self._broken[name][0]) for name in names]

    def _try(self, endpoint: Endpoint) -> None:
        name, resource = endpoint.binding_path, self._resource(endpoint, {})
        try:
            table = self._table(resource)
        except Throttled:
            raise
        except Fault as fault:
            period = endpoint.poll_interval or self._settings.poll_period
            self._broken[name] = fault, time.monotonic() + min(period, _LONGEST_RETRY)
            return
        finally:
            self._context.pulse()
        if table.pushed and self._is_streaming:
            raise Unreachable(f'"{name}" answers now, so the streams begin anew')
        if self._context.mode != "answer" and table.shape.time.columns:
            resource.pages.patience = THROTTLED_PATIENCE
        self._tables[name] = table
        self._broken.pop(name, None)

    def _resource(self, endpoint: Endpoint, arguments: Mapping[str, Argument]) -> Resource:
        filling = {f"params.{name.casefold()}": str(value) for name, value in arguments.items()}
        resource = Resource(self._api, self._settings, endpoint, filling)
        resource.pages.patience = _SHORT_PATIENCE
        return resource

    def _sample(self, resource: Resource) -> list[Record]:
        work = Ranges(resource).sample() if resource.endpoint.has_range else resource.first_page({})
        return finished(work, self._context.pulse)

    def _table(self, resource: Resource) -> EndpointTable:
        endpoint, names = resource.endpoint, [column.name for column in resource.endpoint.columns]
        sample = self._sample(resource) if not endpoint.sse or (endpoint.sse.path and endpoint.path) else []
        table: EndpointTable
        if endpoint.sse:
            table = stream = EventTable(resource, names, endpoint.sse, self._context)
            with stream.open(self._stop):
                pass
        else:
            table = EndpointTable(resource, endpoint.has_range or bool(resource.reader.time_name), names)
        table.list_points(sample)
        return table

    def stream(self, emit: Emit) -> None:
        self._is_streaming = True
        tables = [table for table in list(self._tables.values()) if isinstance(table, EventTable)]
        relay(tables, emit, self._stop, once=self._context.mode == "once")

    def routes(self) -> Sequence[Route]:
        return [
            Route(template, partial(self._demanded, endpoint, column))
            for endpoint in self._settings.endpoints
            if endpoint.is_on_demand
            for column, template in endpoint.templates().items()
        ]

    def _demanded(self, endpoint: Endpoint, column: str | None, arguments: Mapping[str, Argument]) -> Table:
        resource, names = self._resource(endpoint, arguments), [own.name for own in endpoint.columns]
        if not names:
            found: dict[str, object] = {}
            for rows in DemandedTable(resource, True, ()).rows(Span()):
                found.update((name, None) for row in rows for name in row.record.values)
                self._context.pulse()
            names = list(found) or ["value"]
        if column:
            names = [str(arguments[ANY_FIELD]) if column == ANY_FIELD else column]
        return DemandedTable(resource, endpoint.has_range or bool(resource.reader.time_name), names)

    def suggest(self, what: str, within: str) -> Mapping[str, str]:
        named = (endpoint for endpoint in self._settings.endpoints if endpoint.binding_path.strip() == within)
        endpoint = next(named, None)
        return suggestions(what, self._resource(endpoint, {}), self._context.pulse) if endpoint else {}

    def check(self) -> list[Note]:
        settings, notes = self._settings, [Note(f"Reads {self._api.address}")]
        if settings.tls_verify == "none":
            notes.append(Note("The server's certificate is not verified", "Set caFile instead.", warning=True))
        if settings.auth.scheme != "none" and self._api.address.startswith("http:"):
            notes.append(Note("The credentials travel unencrypted", "Use https if the server has it.", warning=True))
        on_demand = (endpoint.binding_path for endpoint in settings.endpoints if endpoint.is_on_demand)
        return notes + [Note(f"{path} is read only on demand, and was not tried") for path in on_demand]

    def close(self) -> None:
        self._stop.set()
        if "_api" in vars(self):
            self._api.close()
