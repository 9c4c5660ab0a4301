"""InfoHub's requests, and what its refusals mean."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import ValidationError

from headrace.clients.auth import signed_client
from headrace.clients.halving import Attempt, halving, in_lots
from headrace.clients.http_replies import Denied, HttpError
from headrace.clients.settings import HttpAuth
from headrace.connector.contract import Context
from headrace.errors import Fault
from headrace.sources.infohub.settings import InfoHubSettings, Server
from headrace.timestamps.units import to_datetime

Query = Sequence[tuple[str, str | int]]
Answer = TypeVar("Answer")
MILLISECOND = 1000
_IDS_A_REQUEST = 100
_HALVES_IN_VAIN = 64
_MAX_DATA_BYTES = 8 * 2**20
_NO_DATA = (b"sequence contains no elements", b"no valid periods")
_WHERE = "Check host, port and instanceId."


class InfoHubClient:
    def __init__(self, settings: InfoHubSettings, context: Context) -> None:
        server = settings if settings.host else _server_at(context.address, settings)
        self._pulse = context.pulse
        auth = HttpAuth(token=settings.server_key_token.get_secret_value())
        self._http = signed_client(
            server.api_url, settings, auth, setting="serverKeyToken", timeout=settings.command_timeout
        )
        self.address = self._http.address

    def close(self) -> None:
        self._http.close()

    def validate_token(self) -> None:
        self._get("token/validate")

    def listed(self, path: str, query: Query = ()) -> Any:
        """The members of a list such as model/folders."""
        document = self._get(f"v1/{path}", query)
        return document[path.rpartition("/")[2]] or [] if document else []

    def data(self, what: str, query: Query, start: int, end: int) -> Any:
        """What overlaps a range. The times are whole milliseconds."""
        bounds = [("start", _utc(start)), ("end", _utc(end))]
        return self._get(f"v1/data/{what}", [*query, *bounds], _MAX_DATA_BYTES)

    def _get(self, path: str, query: Query = (), max_bytes: int | None = None) -> Any:
        try:
            reply = self._http.request("GET", path, params=query, max_bytes=max_bytes)
        except HttpError as refusal:
            if refusal.status == 400 and any(words in refusal.reply.body.lower() for words in _NO_DATA):
                return {}
            if refusal.status == 403:
                remedy = "Check InfoHub's licence, and what serverKeyToken may read."
                raise Denied(refusal.reason, remedy, refusal.reply) from None
            if refusal.status == 404:
                raise HttpError(refusal.reason, _WHERE, refusal.reply) from None
            raise
        finally:
            self._pulse()
        if reply.body and "html" in reply.headers.get("content-type", ""):  # its answer to any unknown path
            raise Fault(f"{reply.address} is a web page, and not InfoHub's API", _WHERE)
        return reply.json() or {}

    @contextmanager
    def understood(self) -> Iterator[None]:
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError):
            raise Fault(f"{self.address} does not answer as InfoHub's v1 API does", _WHERE) from None


def for_all(ids: Sequence[int], ask: Callable[[Sequence[int]], Answer]) -> Iterator[Attempt[int, Answer]]:
    """One bad id fails a whole request. Where no id at all seems to be answered, the refusal is raised."""
    lots, unrefused, any_answered = in_lots(ids, _IDS_A_REQUEST), len(ids), False
    patience = len(lots) + _HALVES_IN_VAIN
    for attempt in halving(lots, ask, lambda fault: isinstance(fault, HttpError) and fault.status in (400, 500)):
        any_answered |= not attempt.fault
        if attempt.fault and not any_answered:
            patience, unrefused = patience - 1, unrefused - bool(attempt.own_fault)
            if not (patience and unrefused):
                raise attempt.fault
        yield attempt


def _utc(instant: int) -> str:
    """InfoHub reads a time without Z in its own zone."""
    return to_datetime(instant).isoformat(timespec="milliseconds") + "Z"


def _server_at(address: str, settings: InfoHubSettings) -> Server:
    if not address.strip():
        raise Fault("No server is named", "Set host, or the source's communicationAddress.")
    given = settings.model_dump(by_alias=True, include={"port", "use_tls", "instance_id"}, exclude_defaults=True)
    try:
        return Server.model_validate(given | {"host": address})
    except ValidationError as error:
        raise Fault(f"communicationAddress: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
