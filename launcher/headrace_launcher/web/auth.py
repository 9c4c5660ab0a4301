"""Who may read from the web port.

Whoever is admitted here may only read. A route that changes the agent needs a credential of its own.

Fetches an OpenID issuer's signing keys, by OpenID Connect Discovery 1.0 and RFC 7517.

Judges the tokens of an OpenID issuer by the keys that it publishes.
"""

import asyncio
import hmac
import json
import logging
import math
import ssl
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import httpx
import jwt
from starlette.requests import HTTPConnection

from headrace.errors import Fault
from headrace.site_config.model import DISCOVERY_PATH, OpenIdSettings, is_loopback, protected_url

ADMITTED = "may_read"
"""Set in the state of a request that was admitted, whose connection is then kept in preference to a stranger's."""


class Access:
    """One object for the agent's whole life, which follows edits to the configuration."""

    def __init__(self) -> None:
        self._tokens: Sequence[str] = ()
        self._issuer: Issuer | None = None

    def accept(self, tokens: Sequence[str], issuer: "Issuer | None" = None) -> None:
        self._tokens, self._issuer = tokens, issuer

    async def admits(self, request: HTTPConnection) -> bool:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.casefold() != "bearer" or not await self._knows(given.encode("latin-1").strip()):
            return False
        setattr(request.state, ADMITTED, True)
        return True

    async def _knows(self, token: bytes) -> bool:
        if any(hmac.compare_digest(token, own.encode()) for own in self._tokens):
            return True
        return (issuer := self._issuer) is not None and await issuer.vouches_for(token)


# No shared-secret algorithm: with one, a public key would be enough to sign.
_ALGORITHMS_BY_KIND = {
    "RSA": ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    "P-256": ("ES256",),
    "P-384": ("ES384",),
    "P-521": ("ES512",),
    "Ed25519": ("EdDSA",),
}
ALGORITHMS = frozenset(name for names in _ALGORITHMS_BY_KIND.values() for name in names)
_PUBLIC_MEMBERS = ("kty", "crv", "n", "e", "x", "y")
_MIN_RSA_BITS = 2048
_MAX_KEYS = 100
_MAX_BYTES = 2**20
_TIMEOUT = 10.0
_CHECK_IT = "Check that it runs, and web.openId. Keys fetched in the last day, and web.token, still work."

logging.getLogger("httpx").setLevel(logging.WARNING)  # it logs every request


@dataclass(frozen=True)
class Key:
    id: object
    algorithms: tuple[str, ...]
    public: Any


@dataclass(frozen=True)
class Published:
    issuer: str
    """As the issuer spells it."""
    keys: list[Key]


def trust(settings: OpenIdSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.tls_ca_file)
    except OSError as error:
        cause = "it holds no certificate in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
        raise Fault(
            f"web.openId.tlsCaFile {settings.tls_ca_file} cannot be used: {cause}",
            "Name a PEM file with the certificate of the issuer, or of its authority.",
        ) from None
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the file need not reach up to a root
    return context


def fetch_keys(settings: OpenIdSettings) -> Published:
    url = settings.discovery_url or settings.issuer.rstrip("/") + DISCOVERY_PATH
    is_local = is_loopback(urlsplit(url).hostname or "")
    try:
        with httpx.Client(verify=trust(settings), timeout=_TIMEOUT, trust_env=not is_local) as client:
            document = _document(client, url)
            issuer = _named_issuer(document, settings)
            url = _keys_url(document, is_local)
            listed = _document(client, url).get("keys")
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, RecursionError) as error:
        is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
        remedy = "Name its authority in web.openId.tlsCaFile, and use a host name that its certificate has."
        raise Fault(
            f"The issuer gives no keys at {url}: {str(error) or type(error).__name__}",
            remedy if is_untrusted else _CHECK_IT,
        ) from None
    keys = [key for key in map(_signing_key, listed[:_MAX_KEYS] if isinstance(listed, list) else []) if key]
    if not keys:
        raise Fault(
            f"The issuer lists no usable signing key at {url}",
            f"Have it sign with RSA of {_MIN_RSA_BITS} bits or more, ECDSA or Ed25519.",
        )
    return Published(issuer, keys)


def _document(client: httpx.Client, url: str) -> dict[str, Any]:
    deadline, body = time.monotonic() + _TIMEOUT, bytearray()
    with client.stream("GET", url, headers={"Accept-Encoding": "identity"}) as reply:
        if reply.status_code != httpx.codes.OK:
            raise ValueError(f"it answers with status {reply.status_code}")
        for part in reply.iter_raw():
            body += part
            if len(body) > _MAX_BYTES or time.monotonic() > deadline:
                raise ValueError(f"its answer is over 1 MiB, or takes over {_TIMEOUT:.0f} s")
    try:
        document = json.loads(body)
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise ValueError("its answer is not a JSON object")
    return document


def _named_issuer(document: dict[str, Any], settings: OpenIdSettings) -> str:
    named = str(document.get("issuer", ""))
    if named.rstrip("/").casefold() != settings.issuer.rstrip("/").casefold():
        raise Fault(
            f'The issuer calls itself "{named[:200]}", and web.openId.issuer is "{settings.issuer}"',
            "Set it to that name. If this machine reaches the issuer by another, add web.openId.discoveryUrl.",
        )
    return named


def _keys_url(document: dict[str, Any], is_local: bool) -> str:
    url = str(document.get("jwks_uri", ""))
    if not is_local and urlsplit(url).scheme != "https":
        raise ValueError("its jwks_uri is not an https:// address")
    return protected_url(url)


def _signing_key(listed: Any) -> Key | None:
    """None for a key of another purpose or an unknown kind, which must not spoil the rest."""
    if not isinstance(listed, dict) or listed.get("use", "sig") != "sig":
        return None
    fitting = _ALGORITHMS_BY_KIND.get(str(listed.get("crv") or listed.get("kty")), ())
    algorithms = tuple(name for name in fitting if listed.get("alg") in (None, name))
    if not algorithms:
        return None
    try:
        public = jwt.PyJWK({name: listed[name] for name in _PUBLIC_MEMBERS if listed.get(name)}, algorithms[0]).key
    except (jwt.PyJWTError, ValueError, TypeError):
        return None
    is_weak = listed["kty"] == "RSA" and public.key_size < _MIN_RSA_BITS
    return None if is_weak else Key(listed.get("kid"), algorithms, public)


_FETCH_GAP = 10.0
"""However many tokens of unknown keys arrive."""
_REFRESH_AFTER = 600.0
_DISTRUST_AFTER = 86400.0
_PATIENCE = 5.0
_CLOCK_SKEW = 60

log = logging.getLogger(__name__)


class Issuer:
    """Fetches run in threads, not tasks, since the event loop is replaced when the port moves."""

    def __init__(self, settings: OpenIdSettings) -> None:
        trust(settings)  # a bad file is refused now
        self.settings = settings
        self.trouble: Fault | None = None
        self._published: Published | None = None
        self._fetched_at = self._tried_at = -math.inf
        self._fetch: Future[None] = Future()
        self._fetch.set_result(None)
        self._starting = threading.Lock()
        self._explained: set[type[Exception]] = set()

    def refresh(self) -> Future[None]:
        """Starts a fetch unless one is under way or has just ended. Returns the latest."""
        with self._starting:
            if self._fetch.done() and time.monotonic() >= self._tried_at + _FETCH_GAP:
                self._fetch = Future()
                self._fetch.set_running_or_notify_cancel()  # a caller who gives up cannot cancel it
                threading.Thread(target=self._run_fetch, args=(self._fetch,), name="issuer", daemon=True).start()
            return self._fetch

    async def vouches_for(self, token: bytes) -> bool:
        try:
            header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, RecursionError):
            return False
        algorithm, key_id = header.get("alg"), header.get("kid")
        if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
            return False
        if time.monotonic() > self._fetched_at + _REFRESH_AFTER:
            self.refresh()
        verdict = self._judge(token, algorithm, key_id)
        if verdict is None:
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(self.refresh()), _PATIENCE)
            verdict = self._judge(token, algorithm, key_id)
        return bool(verdict)

    def _judge(self, token: bytes, algorithm: str, key_id: str | None) -> bool | None:
        """None when no known key has signed it."""
        published = self._published
        if not published or time.monotonic() > self._fetched_at + _DISTRUST_AFTER:
            return None
        for key in published.keys:
            if algorithm not in key.algorithms or (key_id and key.id and key_id != key.id):
                continue
            try:
                jwt.decode(
                    token,
                    key.public,
                    [algorithm],
                    {"require": ["exp", "iss", "aud"], "verify_sub": False, "verify_jti": False},
                    audience=self.settings.audience,
                    issuer=[published.issuer],
                    leeway=_CLOCK_SKEW,
                )
            except (jwt.InvalidSignatureError, jwt.DecodeError, jwt.InvalidKeyError):
                continue
            except jwt.PyJWTError as error:
                self._explain(error)
                return False
            return True
        return None

    def _explain(self, error: jwt.PyJWTError) -> None:
        """A caller is told only 401, and a missing audience is hard to guess from that."""
        if type(error) not in self._explained:
            self._explained.add(type(error))
            log.warning(
                "A token signed by %s was refused: %s. It must be in date by this machine's clock, and for the "
                'audience "%s". More of the kind are not logged.',
                self.settings.issuer,
                error,
                self.settings.audience,
            )

    def _run_fetch(self, done: Future[None]) -> None:
        try:
            published = fetch_keys(self.settings)
        except Fault as fault:
            if not self.trouble:
                log.warning("%s", fault)
            self.trouble = fault
        else:
            if self.trouble:
                log.info("The issuer %s gives its keys again", self.settings.issuer)
            self._published, self._fetched_at, self.trouble = published, time.monotonic(), None
        finally:
            self._tried_at = time.monotonic()
            done.set_result(None)
