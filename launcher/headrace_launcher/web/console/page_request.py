"""What a page's handler is given."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from headrace.errors import Fault
from headrace_launcher.runtime.agent import Agent
from headrace_launcher.runtime.points.api import Points
from headrace_launcher.runtime.status import Report
from headrace_launcher.web.console.html import CONFIG_FILE, TEMPLATES, url
from headrace_launcher.web.console.sessions import Session

Kept = TypeVar("Kept")


class PageError(Fault):
    """A fault with an HTTP status of its own."""

    def __init__(self, status: int, reason: str, remedy: str = "") -> None:
        super().__init__(reason, remedy)
        self.status = status


@dataclass
class Console:
    """One for the agent's life. The event loop is replaced when the web port moves, so keep nothing tied to it."""

    agent: Agent
    points: Points
    at_stop: ExitStack
    """Closed when the agent stops. Whatever is put here must return at once."""
    _kept: dict[object, object] = field(default_factory=dict)

    def shared(self, make: Callable[[], Kept]) -> Kept:
        """The one result of `make`, a class or a module's function, for state that outlives a request."""
        if make not in self._kept:
            self._kept[make] = make()
        return cast(Kept, self._kept[make])


@dataclass
class PageRequest:
    console: Console
    http: Request
    session: Session | None = None
    """None only on the pages that need no sign-in."""
    form: QueryParams = field(default_factory=QueryParams)

    @property
    def agent(self) -> Agent:
        return self.console.agent

    @property
    def points(self) -> Points:
        return self.console.points

    @property
    def query(self) -> QueryParams:
        return self.http.query_params

    @property
    def is_fetch(self) -> bool:
        """Whether console.js asks, for a part of a page."""
        return "X-Console-Fetch" in self.http.headers

    async def report(self) -> Report:
        """The document of /api/status, with secrets not yet hidden."""
        return await run_in_threadpool(self.agent.report) | {"web": self.agent.web.report()}

    async def render(self, template: str, /, status: int = 200, **context: Any) -> Response:
        given = {
            "site": self.points.site_name,
            "here": self.http.scope["path"],
            "csrf": self.session.csrf if self.session else "",
            "signed_in": self.session is not None,
            "take_flashes": self._take_flashes,
        }
        CONFIG_FILE.set(str(self.agent.configuration.file) if self.session else "")
        page = await run_in_threadpool(lambda: TEMPLATES.get_template(template).render(given | context))
        return HTMLResponse(page.encode(errors="replace"), status)

    def redirect(self, path: str, /, **query: object) -> Response:
        return RedirectResponse(url(path, **query), 303)

    def flash(self, text: str, severity: str = "ok") -> None:
        """Shown once, at the top of the next whole page."""
        if self.session and (severity, text) not in self.session.flashes:
            self.session.flashes.append((severity, text))

    def _take_flashes(self) -> list[tuple[str, str]]:
        if not self.session or self.is_fetch:  # the script follows a redirect once before the browser does
            return []
        taken = list(self.session.flashes)
        self.session.flashes.clear()
        return taken


Handler = Callable[[PageRequest], Awaitable[Response]]
Routes = dict[tuple[str, str], Handler]
"""By method and path."""
