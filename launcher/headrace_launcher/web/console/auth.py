"""What a request must pass before its handler sees it: the session, its origin, its size and its token.

Who is signed in, and who has tried too often. Both are in memory, so a restart signs everyone out.

Signing in and out.
"""

import asyncio
import hmac
import logging
import math
import re
import secrets
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response

from headrace.base.text import size
from headrace_launcher.runtime.data_folder import Password
from headrace_launcher.web.console.request import Refusal, Routes, Visit
from headrace_launcher.web.console.sessions import (
    LIFETIME,
    Session,
    Sessions,
    Tries,
    is_same,
)

MAX_FORM = 2 * 2**20
MAX_STRANGERS_FORM = 128 * 2**10
MAX_FIELDS = 20_000
_BODY_PATIENCE = 30.0
_RELOAD = "Nothing was changed. Load the page again, and repeat the step."


def cookie_name(request: Request, purpose: str) -> str:
    """A browser keeps one set of cookies for all ports of a host, so the name holds the port that it asked for."""
    port = request.headers.get("Host", "").rpartition(":")[2]
    suffix = f"-{port}" if port.isascii() and port.isdigit() else ""
    return f"{'__Host-' if _is_secure(request) else ''}headrace-{purpose}{suffix}"


def cookie(request: Request, purpose: str) -> str:
    return request.cookies.get(cookie_name(request, purpose), "")


def set_cookie(request: Request, response: Response, purpose: str, value: str, seconds: int | None = None) -> None:
    name = cookie_name(request, purpose)
    response.set_cookie(name, value, seconds, secure=_is_secure(request), httponly=True, samesite="strict")


def _is_secure(request: Request) -> bool:
    return bool(request.scope["scheme"] == "https")


async def password_of(visit: Visit) -> str:
    return await run_in_threadpool(Password(visit.agent.folder.path).in_force)


async def session_of(visit: Visit) -> Session | None:
    session = visit.console.shared(Sessions).find(cookie(visit.request, "session"))
    return session if session and session.password == await password_of(visit) else None


async def checked_form(request: Request, token: str, limit: int) -> QueryParams:
    _refuse_other_sites(request)
    body = await _body(request, limit)
    try:
        form = QueryParams(parse_qsl(body.decode(errors="replace"), keep_blank_values=True, max_num_fields=MAX_FIELDS))
    except ValueError:
        raise Refusal(413, f"The form has over {MAX_FIELDS:,} fields", "Edit the file instead.") from None
    if not is_same(request.headers.get("X-CSRF-Token") or form.get("csrf", ""), token):
        raise Refusal(403, "The form is out of date, or the browser keeps no cookies", _RELOAD)
    return form


def _refuse_other_sites(request: Request) -> None:
    """A browser's own word comes first, since a proxy may have rewritten Host. A program need send neither."""
    headers = request.headers
    if site := headers.get("Sec-Fetch-Site"):
        is_own = site == "same-origin"
    else:
        is_own = "Origin" not in headers or headers["Origin"].partition("://")[2] == headers.get("Host")
    if not is_own:
        raise Refusal(403, "The form was sent from another site", _RELOAD)


async def _body(request: Request, limit: int) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_PATIENCE):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise Refusal(413, f"The form is over {size(limit)}", "Shorten it, or edit the file instead.")
    except TimeoutError:
        raise Refusal(408, "The form took too long to arrive", _RELOAD) from None
    return bytes(body)


PATH = "/sign-in"
_REMEMBERED_FOR = 365 * 86400

log = logging.getLogger(__name__)


def _destination(given: str) -> str:
    """Only a path here. Browsers read a backslash as a slash, and drop tabs and line breaks."""
    return given if re.fullmatch(r"/(?!/)[!-\[\]-~]*", given) else "/"


def _mark(browser: str, password: str) -> str:
    """Shows that a browser has signed in before. It opens nothing."""
    return f"{browser}.{hmac.new(password.encode(), browser.encode(), 'sha256').hexdigest()}"


def _known_browsers() -> Tries:
    """Counted apart, so that no outsider can use up their tries, even from the same address."""
    return Tries()


async def _form(visit: Visit, destination: str, status: int = 200, problem: str = "") -> Response:
    token = cookie(visit.request, "form") or secrets.token_urlsafe()
    response = await visit.render("sign_in.html", status, csrf=token, destination=destination, problem=problem)
    set_cookie(visit.request, response, "form", token)
    return response


async def show(visit: Visit) -> Response:
    destination = _destination(visit.query.get("next", ""))
    return visit.redirect(destination) if visit.session else await _form(visit, destination)


async def sign_in(visit: Visit) -> Response:
    request, destination = visit.request, _destination(visit.form.get("next", ""))
    password, mark = await password_of(visit), cookie(request, "browser")
    address = request.client.host if request.client else ""
    if password and is_same(mark, _mark(mark.partition(".")[0], password)):
        tries, caller = visit.console.shared(_known_browsers), mark
    else:
        tries, caller = visit.console.shared(Tries), address
    if wait := math.ceil(tries.wait_for(caller)):
        response = await _form(visit, destination, 429, f"Too many wrong passwords. Try again in {wait} s.")
        response.headers["Retry-After"] = str(wait)
        return response
    if not is_same(visit.form.get("password", "").strip(), password):
        tries.note_failure(caller)
        if tries.wait_for(caller):
            log.warning("Too many wrong console passwords came from %s, which must now wait", address)
        return await _form(visit, destination, 403, "That is not the password.")
    log.info("A browser at %s signed in to the console", address)
    response = visit.redirect(destination)
    set_cookie(request, response, "session", visit.console.shared(Sessions).start(password).key, LIFETIME)
    set_cookie(request, response, "browser", _mark(secrets.token_hex(16), password), _REMEMBERED_FOR)
    return response


async def sign_out(visit: Visit) -> Response:
    if visit.session:
        visit.console.shared(Sessions).end(visit.session)
    response = visit.redirect(PATH)
    set_cookie(visit.request, response, "session", "", 0)
    return response


ROUTES: Routes = {("GET", PATH): show, ("POST", PATH): sign_in, ("POST", "/sign-out"): sign_out}
