"""The server of an `http` source: signs in, builds requests, and keeps to the pace that it allows."""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote_plus, urlencode

from pydantic import TypeAdapter, ValidationError

from headrace.base.clock import pause
from headrace.base.secrets import secrets_in
from headrace.clients.auth import signed_client
from headrace.clients.http import segment
from headrace.clients.http_replies import Event, Reply, Throttled
from headrace.clients.settings import HttpAuth, Url
from headrace.connector.contract import Context, Note
from headrace.errors import Fault
from headrace.sources.http.placeholders import Filling, filled, filled_json
from headrace.sources.http.settings import Endpoint, HttpSettings

Result = TypeVar("Result")
Waits = Generator[None, None, Result]
"""Work in short steps. It yields after each request, and while it waits for its turn."""

_STEP = 0.05
_BURST_SECONDS = 5
_LEAST_PAUSE = 0.5
"""A server that says "Retry-After: 0" is still not asked in a tight loop."""
_in_query = partial(quote, safe="")


class Call(NamedTuple):
    method: str
    target: str
    """A path with its query, or a whole address."""
    headers: Mapping[str, str]
    body: Any

    def with_query(self, more: Mapping[str, str | int]) -> "Call":
        """These parameters take the place of any with the same names."""
        path, _, query = self.target.partition("?")
        kept = [pair for pair in query.split("&") if unquote_plus(pair.partition("=")[0]) not in more]
        query = "&".join(filter(None, [*kept, urlencode(more, quote_via=quote)]))
        return self._replace(target=f"{path}?{query}" if query else path)


def call_of(endpoint: Endpoint, filling: Filling) -> Call:
    headers = {name: filled(value, filling) for name, value in endpoint.headers.items()}
    if endpoint.response_format == "csv":
        headers = {"Accept": "text/csv, */*;q=0.1"} | headers
    call = Call(
        endpoint.method.upper(), target_of(endpoint.path, filling), headers, filled_json(endpoint.body, filling)
    )
    return call.with_query({name: filled(value, filling) for name, value in endpoint.query.items()})


def target_of(template: str, filling: Filling) -> str:
    path, mark, query = template.strip().partition("?")
    return filled(path, filling, segment) + mark + filled(query, filling, _in_query)


def finished(work: Waits[Result], pulse: Callable[[], None]) -> Result:
    """Takes all the steps at once."""
    try:
        while True:
            next(work)
            pulse()
    except StopIteration as end:
        result: Result = end.value
        return result


class RestClient:
    def __init__(self, settings: HttpSettings, context: Context) -> None:
        fill = partial(filled, filling=settings.filling)
        headers = {name: fill(value) for name, value in settings.default_headers.items()}
        given = settings.auth.model_dump(exclude_unset=True, exclude_none=True)
        auth = settings.auth.model_copy(update={name: fill(value) for name, value in given.items()})
        self._key = {auth.query_parameter: auth.api_key} if auth.query_parameter else {}
        base = target_of(settings.base_url or _as_url(context.address), settings.filling)
        self._http = signed_client(
            base, settings, HttpAuth() if self._key else auth, headers=headers, timeout=settings.timeout_seconds
        )
        self._secrets = [*secrets_in(settings.variables, "variables"), *self._key.values(), auth.password]
        self._interval = 1 / settings.requests_per_second
        self._due = self._quiet_until = 0.0
        self.address = self._http.address

    def send(self, call: Call, patience: float) -> Waits[Reply]:
        """Sits out the pauses that the server asks for, up to `patience` seconds, so that a read keeps its place."""
        give_up = time.monotonic() + patience
        while True:
            if self._quiet_until > give_up:
                reason = f"{self.address} has asked for a pause between requests"
                raise Throttled(reason, self._quiet_until - time.monotonic())
            while (left := max(self._quiet_until, self._due - _BURST_SECONDS) - time.monotonic()) > 0:
                pause(min(left, _STEP))
                yield
            self._due = max(self._due, time.monotonic()) + self._interval
            try:
                reply = self._request(call.with_query(self._key))
            except Throttled as throttled:
                self._quiet_until = time.monotonic() + max(throttled.retry_after, _LEAST_PAUSE)
            else:
                yield
                return reply

    def _request(self, call: Call) -> Reply:
        return self._http.request(call.method, call.target, json=call.body, headers=call.headers, secrets=self._secrets)

    def events(self, call: Call, stop: threading.Event, idle: float) -> AbstractContextManager[Iterator[Event]]:
        target = call.with_query(self._key).target
        return self._http.events(target, stop, method=call.method, json=call.body, headers=call.headers, idle=idle)

    def notes(self) -> list[Note]:
        is_paused = time.monotonic() < self._quiet_until
        return [Note("The server has asked for a pause", "If it often does, lower requestsPerSecond.")] * is_paused

    def close(self) -> None:
        self._http.close()


def _as_url(address: str) -> str:
    try:
        return TypeAdapter[str](Url).validate_python(address if "://" in address else f"https://{address}")
    except ValidationError:
        raise Fault("The source has no web address", 'Set baseUrl, such as "https://api.example.com".') from None
