"""The console's ASGI application, and how a page plugs into it.

A page module has `ROUTES: Routes = {("GET", "/things"): show, ("POST", "/things/add"): add}`, listed in `_PAGES`.
A handler is `async def show(request: PageRequest) -> Response`. It runs only for a signed-in browser, and for a
POST only after the origin and the token are checked. It has:

    request.agent, request.points, request.session, await request.report()
    request.query, request.form            both with get and getlist; forms are URL-encoded
    await request.render("things.html", status=200, **context); request.redirect("/source", alias=alias)
    request.flash("Saved.", "ok")          severities: ok, note, warning, fault
    request.console.shared(Jobs)           one object for the agent's life; request.console.at_stop is an ExitStack

A `Fault` that it raises becomes the error page, or an alert where a part was asked for; `PageError` also sets the
status. Blocking work goes through `starlette.concurrency.run_in_threadpool`, whose threads never delay a stop.
The path of an export ends in .csv, so that signing in leads back to its page.

Templates extend base.html (blocks title, head, content; `{% set section = "/sources" %}` marks the navigation) and
`{% import "macros.html" as ui %}`, where each macro is described. They get site, here, csrf, url(path, **query) and the
filters number, counted, size, duration, instant and redacted. Text from a source or an error goes through `redacted`,
as it does in `ui.alert`. `{{ ui.log_tail(alias) }}` is a source's log, which updates by itself.

static/console.css lists its classes by section, and static/console.js the attributes that update a part of a page.
Each file in static/ is served as /static/NAME.
"""

import logging
from importlib.resources import files
from pathlib import PurePath

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from headrace.errors import Fault, Unreachable
from headrace_launcher.web.auth import ADMITTED
from headrace_launcher.web.console import auth
from headrace_launcher.web.console.page_request import Console, PageError, PageRequest, Routes
from headrace_launcher.web.console.pages import (
    chart,
    instance,
    on_demand,
    overview,
    settings,
    sign_in,
    source,
    sources_and_targets,
)
from headrace_launcher.web.console.pages.completeness import calendar, rows, verify_resend

_PAGES = [
    sign_in,
    overview,
    instance,
    sources_and_targets,
    settings,
    source,
    chart,
    on_demand,
    calendar,
    rows,
    verify_resend,
]
ROUTES: Routes = {key: handler for page in _PAGES for key, handler in page.ROUTES.items()}

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
}
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

log = logging.getLogger(__name__)


class App:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._static = {
            f"/static/{file.name}": (file.read_bytes(), media_type)
            for file in (files("headrace_launcher.web.console") / "static").iterdir()
            if (media_type := _MEDIA_TYPES.get(PurePath(file.name).suffix))
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = PageRequest(self._console, Request(scope, receive))
        try:
            response = await self._answer(request)
        except ClientDisconnect:
            return
        except Fault as fault:
            status = fault.status if isinstance(fault, PageError) else 503 if isinstance(fault, Unreachable) else 400
            response = await _explain(request, status, fault)
        except Exception:
            log.exception("The console failed at %s", scope["path"])
            remedy = "Data is not affected. The agent's log and the support bundle have the details."
            response = await _explain(request, 500, Fault("The console could not make this page", remedy))
        response.headers.update(_HEADERS)
        await response(scope, receive, send)

    async def _answer(self, request: PageRequest) -> Response:
        http, path = request.http, request.http.scope["path"]
        method = "GET" if http.method == "HEAD" else http.method
        if method == "GET" and path in self._static:
            content, media_type = self._static[path]
            return Response(content, media_type=media_type)
        session = request.session = await auth.session_of(request)
        if session:
            setattr(http.state, ADMITTED, True)
        if not (handler := ROUTES.get((method, path))):
            raise PageError(404, "There is no such page", "Check the address, or start from the overview.")
        if path == sign_in.PATH:
            token, limit = auth.cookie(http, "form"), auth.MAX_STRANGERS_FORM
        elif session:
            token, limit = session.csrf, auth.MAX_FORM
        elif request.is_fetch:
            raise PageError(401, "You are signed out", "Sign in again in another tab to keep what you have typed here.")
        else:
            return sign_in.detour(request)
        if method != "GET":
            request.form = await auth.checked_form(http, token, limit)
        return await handler(request)


async def _explain(request: PageRequest, status: int, fault: Fault) -> Response:
    return await request.render("error_part.html" if request.is_fetch else "error.html", status, fault=fault)
