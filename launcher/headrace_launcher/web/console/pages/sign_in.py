"""Signing in and out."""

import hmac
import logging
import math
import re
import secrets

from starlette.responses import Response

from headrace_launcher.web.console.auth import cookie, password_of, set_cookie
from headrace_launcher.web.console.page_request import PageRequest, Routes
from headrace_launcher.web.console.sessions import LIFETIME, Sessions, Tries, is_same

PATH = "/sign-in"
_REMEMBERED_FOR = 365 * 86400
_DOWNLOADS = (".csv", "/bundle")

log = logging.getLogger(__name__)


def _destination(given: str) -> str:
    """Only a path here. Browsers read a backslash as a slash, and drop tabs and line breaks."""
    return given if re.fullmatch(r"/(?!/)[!-\[\]-~]*", given) else "/"


def detour(request: PageRequest) -> Response:
    """Signing in leads on to the page that was wanted. A button or a download is none, so it leads back to its page."""
    http = request.http
    path, query = http.scope["path"], http.scope["query_string"].decode("latin-1")
    if http.method == "POST" or path.endswith(_DOWNLOADS):
        path, _, query = re.sub(r"^\w+://[^/]*", "", http.headers.get("Referer", "/")).partition("?")
    wanted = f"{path}?{query}".removesuffix("?")
    return request.redirect(PATH, next=None if wanted == "/" else wanted)


def _mark(browser: str, password: str) -> str:
    """Shows that a browser has signed in before. It opens nothing."""
    return f"{browser}.{hmac.new(password.encode(), browser.encode(), 'sha256').hexdigest()}"


def _known_browsers() -> Tries:
    """Counted apart, so that no outsider can use up their tries, even from the same address."""
    return Tries()


async def _form(request: PageRequest, destination: str, status: int = 200, problem: str = "") -> Response:
    token = cookie(request.http, "form") or secrets.token_urlsafe()
    response = await request.render("sign_in.html", status, csrf=token, destination=destination, problem=problem)
    set_cookie(request.http, response, "form", token, _REMEMBERED_FOR)
    return response


async def show(request: PageRequest) -> Response:
    destination = _destination(request.query.get("next", ""))
    return request.redirect(destination) if request.session else await _form(request, destination)


async def sign_in(request: PageRequest) -> Response:
    http, destination = request.http, _destination(request.form.get("next", ""))
    password, mark = await password_of(request), cookie(http, "browser")
    address = http.client.host if http.client else ""
    if password and is_same(mark, _mark(mark.partition(".")[0], password)):
        tries, caller = request.console.shared(_known_browsers), mark
    else:
        tries, caller = request.console.shared(Tries), address
    if wait := math.ceil(tries.wait_for(caller)):
        response = await _form(request, destination, 429, f"Too many wrong passwords. Try again in {wait} s.")
        response.headers["Retry-After"] = str(wait)
        return response
    if not is_same(request.form.get("password", "").strip(), password):
        tries.note_failure(caller)
        if tries.wait_for(caller):
            log.warning("Too many wrong console passwords came from %s, which must now wait", address)
        return await _form(request, destination, 403, "That is not the password.")
    log.info("A browser at %s signed in to the console", address)
    response = request.redirect(destination)
    session = request.console.shared(Sessions).start(password, cookie(http, "form"))
    set_cookie(http, response, "session", session.key, LIFETIME)
    set_cookie(http, response, "browser", _mark(secrets.token_hex(16), password), _REMEMBERED_FOR)
    return response


async def sign_out(request: PageRequest) -> Response:
    if request.session:
        request.console.shared(Sessions).end(request.session)
    response = request.redirect(PATH)
    set_cookie(request.http, response, "session", "", 0)
    return response


ROUTES: Routes = {("GET", PATH): show, ("POST", PATH): sign_in, ("POST", "/sign-out"): sign_out}
