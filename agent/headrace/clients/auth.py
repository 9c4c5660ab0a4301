"""Bearer tokens by OAuth 2.0's client-credentials grant.

How an `http` source signs in.
"""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Literal, Self
from urllib.parse import quote_plus, urlencode

from pydantic import BeforeValidator, Field, model_validator

from headrace.clients.http import HttpClient
from headrace.clients.http_replies import Denied, HttpError
from headrace.clients.settings import TlsSettings, Url
from headrace.config.settings import Settings, squeezed
from headrace.errors import Fault

_MARGIN = 60.0
_UNSTATED_LIFETIME = 300.0


class ClientCredentials:
    """`Credentials` for an `HttpClient`. A token is renewed a minute before it expires, and after a 401.

    `more` holds further fields of the form, such as scope or audience. `setting` is what a refusal says to check.
    """

    def __init__(
        self,
        token_url: str,
        tls: TlsSettings,
        client_id: str,
        client_secret: str,
        *,
        more: Mapping[str, str] | None = None,
        setting: str = "auth",
        timeout: float = 30.0,
    ) -> None:
        self._issuer = HttpClient(token_url, tls, setting=setting, timeout=timeout, max_bytes=2**20)
        form = {"grant_type": "client_credentials", "client_id": client_id, "client_secret": client_secret}
        self._form = urlencode(form | {name: value for name, value in (more or {}).items() if value}).encode()
        self._secrets = [client_secret, quote_plus(client_secret)]
        self._remedy = f"Check clientId and clientSecret in {setting}."
        self._lock = threading.Lock()
        self._headers: dict[str, str] = {}
        self._renew_at = 0.0

    def headers(self) -> Mapping[str, str]:
        with self._lock:
            if not self._headers or time.monotonic() >= self._renew_at:
                self._sign_in()
            return self._headers

    def renew(self, refused: Mapping[str, str]) -> bool:
        with self._lock:
            if refused == self._headers:  # else another thread has renewed it already
                self._headers = {}
        return True

    def close(self) -> None:
        self._issuer.close()

    def _sign_in(self) -> None:
        asked_at = time.monotonic()
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        try:
            grant = self._issuer.request("POST", content=self._form, headers=form, secrets=self._secrets).json()
        except HttpError as refusal:
            # Never a plain HttpError, which a caller would take for its own server's answer.
            reason = f"Signing in failed: {refusal.reason}"
            if refusal.status in (400, 401, 403):
                raise Denied(reason, self._remedy, refusal.reply._replace(status=401)) from None
            raise Fault(reason, refusal.remedy) from None
        token = grant.get("access_token") if isinstance(grant, dict) else None
        if not token or not isinstance(token, str):
            raise Fault(f"{self._issuer.address} gave no access_token", "Check that this address issues tokens.")
        lifetime = _UNSTATED_LIFETIME
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            lifetime = float(grant["expires_in"])
        self._headers = {"Authorization": f"Bearer {token}"}
        self._renew_at = asked_at + max(lifetime - _MARGIN, lifetime / 2)


_NEEDED = {
    "none": (),
    "apikey": ("api_key",),
    "bearer": ("token",),
    "basic": ("username",),
    "oauth2": ("token_url", "client_id", "client_secret"),
}
_OPTIONAL = {"apikey": ("header", "query_parameter"), "basic": ("password",), "oauth2": ("scope", "audience")}


def _squeezed(given: object) -> object:
    return squeezed(given) if isinstance(given, str) else given


SQUEEZED = BeforeValidator(_squeezed)
"""Takes OffsetLimit, offset-limit and "offset limit" alike."""


class Auth(Settings):
    type: Annotated[Literal["none", "apikey", "bearer", "basic", "oauth2"] | None, SQUEEZED] = None
    """By default the one whose settings are given."""
    api_key: str = Field("", repr=False)
    """The API key."""
    header: str = "X-API-Key"
    """The header that carries the API key."""
    query_parameter: str = ""
    """Carries the API key in place of the header."""
    token: str = Field("", repr=False)
    """The bearer token."""
    username: str = ""
    """For basic authentication."""
    password: str = Field("", repr=False)
    """For basic authentication."""
    token_url: Url | None = None
    """Issues OAuth 2.0 tokens by the client-credentials grant."""
    client_id: str = ""
    """For OAuth 2.0."""
    client_secret: str = Field("", repr=False)
    """For OAuth 2.0."""
    scope: str = ""
    """For OAuth 2.0, if the issuer wants one."""
    audience: str = ""
    """For OAuth 2.0, if the issuer wants one."""

    @property
    def scheme(self) -> str:
        given = (scheme for scheme, names in _NEEDED.items() if self.model_fields_set.intersection(names))
        return self.type or next(given, "none")

    @model_validator(mode="after")
    def _fit_the_scheme(self) -> Self:
        fields, needed = Auth.model_fields, _NEEDED[self.scheme]
        if lacking := [fields[name].alias for name in needed if not getattr(self, name)]:
            raise ValueError(f'the type "{self.scheme}" needs {lacking[0]}. Add it, or set its variable.')
        used = ("type", *needed, *_OPTIONAL.get(self.scheme, ()))
        given = (name for name, field in fields.items() if getattr(self, name) not in (field.default, ""))
        if unused := [fields[name].alias for name in given if name not in used]:
            raise ValueError(f'the type "{self.scheme}" has no use for {unused[0]}. Remove it, or change the type.')
        return self
