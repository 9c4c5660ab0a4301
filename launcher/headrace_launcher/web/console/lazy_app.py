"""Stands in for the console until the first request to it, so that an agent nobody looks at loads none of it."""

import logging
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING

from starlette.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Receive, Scope, Send

from headrace.errors import Fault
from headrace_launcher.runtime.console_password import Password
from headrace_launcher.runtime.points.api import Points

if TYPE_CHECKING:
    from headrace_launcher.runtime.agent import Agent

log = logging.getLogger(__name__)


class LazyApp:
    def __init__(self, agent: "Agent", points: Points) -> None:
        self._agent = agent
        self._points = points
        self._app: ASGIApp | None = None
        self._loading = threading.Lock()
        self._at_stop = ExitStack()
        self._password = Password(agent.folder.path)
        try:
            if not self._password.in_force():
                self._password.reset()
        except Fault as fault:  # data flows without one
            log.warning("%s", fault)

    def announce(self) -> None:
        url, file = self._agent.web.address.url, self._password.file
        log.info("The console is at %s and `headrace console` shows its password, kept in %s", url, file)

    def close(self) -> None:
        self._at_stop.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app or await run_in_threadpool(self._load)
        await app(scope, receive, send)

    def _load(self) -> ASGIApp:
        with self._loading:
            if not self._app:
                from headrace_launcher.web.console.app import App
                from headrace_launcher.web.console.page_request import Console

                self._app = App(Console(self._agent, self._points, self._at_stop))
            return self._app
