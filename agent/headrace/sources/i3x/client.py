"""The calls of i3X, and the envelopes of their replies."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from headrace.base.secrets import redact
from headrace.clients.auth import signed_client
from headrace.clients.http_replies import quotable
from headrace.clients.json import as_text
from headrace.errors import Fault
from headrace.sources.i3x.settings import I3xSettings

IDS_A_CALL = 500
CHECK_ADDRESS = "Check baseUrl. It ends in the version, such as /i3x/v1."
_PARTIAL = 206
_JSON = {"Content-Type": "application/json"}
"""The i3X guide asks for it on a GET too."""


class Answer(NamedTuple):
    result: Any
    cut: str
    """Empty unless the server says that this is not all."""


class Failure(NamedTuple):
    status: int
    text: str


class Bulk(NamedTuple):
    results: dict[str, Any]
    failures: dict[str, Failure]
    is_cut: bool


class I3xClient:
    """For any thread. Raises what `HttpClient` does."""

    def __init__(self, url: str, settings: I3xSettings) -> None:
        auth = settings.auth
        self._secrets = [auth.token, auth.password, auth.api_key, auth.client_secret]
        self.http = signed_client(url, settings, auth, timeout=settings.command_timeout)

    @contextmanager
    def understood(self) -> Iterator[None]:
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError):
            raise Fault(f"{self.http.address} does not answer as an i3X 1.0 server does", CHECK_ADDRESS) from None

    def info(self) -> dict[str, Any]:
        """The i3X guide shows it bare, and servers also put it in the usual envelope."""
        with self.understood():
            document = self.http.request("GET", "info", headers=_JSON).json()
            info: dict[str, Any] = document.get("result", document)
            return info | {"capabilities": dict(info["capabilities"])}

    def get(self, path: str, params: Mapping[str, str] | None = None, max_bytes: int | None = None) -> Answer:
        return self._call("GET", path, "result", params=params or {}, max_bytes=max_bytes)

    def post(self, path: str, body: Mapping[str, Any]) -> Answer:
        return self._call("POST", path, "result", json=body)

    def bulk(self, path: str, ids: Sequence[str], more: Mapping[str, Any], max_bytes: int | None = None) -> Bulk:
        """Each id is among the results or the failures."""
        entries, cut = self._call("POST", path, "results", json={"elementIds": ids, **more}, max_bytes=max_bytes)
        found = Bulk({}, {}, bool(cut))
        with self.understood():
            by_id = {entry["elementId"]: entry for entry in entries}
            for name in ids:
                entry = by_id.get(name, {})
                detail = entry.get("responseDetail") or {}
                if entry.get("success"):
                    found.results[name] = entry.get("result")
                    found = found._replace(is_cut=True) if detail.get("status") == _PARTIAL else found
                else:
                    found.failures[name] = Failure(int(detail.get("status") or 500), self._words(detail, "no answer"))
        return found

    def _call(self, method: str, path: str, member: str, **options: Any) -> Answer:
        reply = self.http.request(method, path, headers=_JSON, secrets=self._secrets, **options)
        with self.understood():
            document = reply.json()
            detail = document.get("responseDetail") or {}
            if member == "result" and document.get("success") is False:
                raise Fault(f"{reply.address} failed: {self._words(detail, 'no reason')}", "See the server's log.")
            is_cut = _PARTIAL in (reply.status, detail.get("status"))
            return Answer(document[member], self._words(detail, "206 Partial Content") if is_cut else "")

    def _words(self, detail: Mapping[str, Any], otherwise: str) -> str:
        return (
            quotable(redact(as_text(str(detail.get("detail") or detail.get("title") or "")), self._secrets))
            or otherwise
        )
