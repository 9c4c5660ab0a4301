"""The console's ASGI application, and how a page plugs into it.

A page module has `ROUTES: Routes = {("GET", "/things"): show, ("POST", "/things/add"): add}`, listed in routes.py.
A handler is `async def show(visit: Visit) -> Response` (visit.py). It runs only for a signed-in browser, and for a
POST only after the origin and the token are checked. It has:

    visit.agent, visit.points, visit.session, await visit.report()
    visit.query, visit.form              both with get and getlist; forms are URL-encoded
    await visit.render("things.html", status=200, **context); visit.redirect("/source", alias=alias)
    visit.flash("Saved.", "ok")          severities: ok, note, warning, fault
    visit.console.shared(Jobs)           one object for the agent's life; visit.console.at_stop is an ExitStack

A `Fault` that it raises becomes the error page, or an alert where a part was asked for; `Refusal` also sets the
status. Blocking work goes through `starlette.concurrency.run_in_threadpool`, whose threads never delay a stop.

Templates extend base.html (blocks title, head, content; `{% set section = "/sources" %}` marks the navigation) and
`{% import "macros.html" as ui %}`, where each macro is described. They get site, here, csrf, url(path, **query) and the
filters number, counted, size, duration, instant and redacted. Text from a source or an error goes through `redacted`,
as it does in `ui.alert`. `{{ ui.log_tail(alias) }}` is a source's log, which updates by itself.

static/console.css lists its classes by section, and static/console.js the attributes that update a part of a page.
Each file in static/ is served as /static/NAME.

Every address of the console.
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
from headrace_launcher.web.console.pages import (
    calendar,
    calendar_rows,
    chart,
    instance,
    on_demand,
    overview,
    settings,
    source,
    sources_and_targets,
    verify_resend,
)
from headrace_launcher.web.console.request import Console, Refusal, Routes, Visit

_SHELL = [auth.ROUTES, overview.ROUTES, instance.ROUTES]

_EDITING = [sources_and_targets.ROUTES, settings.ROUTES]

_DATA = [source.ROUTES, chart.ROUTES, on_demand.ROUTES, calendar.ROUTES, calendar_rows.ROUTES, verify_resend.ROUTES]

ROUTES: Routes = {key: handler for routes in (*_SHELL, *_EDITING, *_DATA) for key, handler in routes.items()}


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
        visit = Visit(self._console, Request(scope, receive))
        try:
            response = await self._answer(visit)
        except ClientDisconnect:
            return
        except Fault as fault:
            status = fault.status if isinstance(fault, Refusal) else 503 if isinstance(fault, Unreachable) else 400
            response = await _explain(visit, status, fault)
        except Exception:
            log.exception("The console failed at %s", scope["path"])
            remedy = "Data is not affected. The agent's log and the support bundle have the details."
            response = await _explain(visit, 500, Fault("The console could not make this page", remedy))
        response.headers.update(_HEADERS)
        await response(scope, receive, send)

    async def _answer(self, visit: Visit) -> Response:
        request, path = visit.request, visit.request.scope["path"]
        method = "GET" if request.method == "HEAD" else request.method
        if method == "GET" and path in self._static:
            content, media_type = self._static[path]
            return Response(content, media_type=media_type)
        session = visit.session = await auth.session_of(visit)
        if session:
            setattr(request.state, ADMITTED, True)
        if not (handler := ROUTES.get((method, path))):
            raise Refusal(404, "There is no such page", "Check the address, or start from the overview.")
        if path == auth.PATH:
            token, limit = auth.cookie(request, "form"), auth.MAX_STRANGERS_FORM
        elif session:
            token, limit = session.csrf, auth.MAX_FORM
        elif visit.is_fetch:
            raise Refusal(401, "You are signed out", "Sign in again in another tab to keep what you have typed here.")
        else:
            wanted = f"{path}?{request.scope['query_string'].decode('latin-1')}".removesuffix("?")
            return visit.redirect(auth.PATH, next=wanted if method == "GET" and wanted != "/" else None)
        if method != "GET":
            visit.form = await auth.checked_form(request, token, limit)
        return await handler(visit)


async def _explain(visit: Visit, status: int, fault: Fault) -> Response:
    return await visit.render("error_part.html" if visit.is_fetch else "error.html", status, fault=fault)
