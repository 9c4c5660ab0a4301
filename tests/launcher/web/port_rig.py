"""The real web port, served from the test's own process."""

import asyncio
import json
import ssl
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPSConnection

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from headrace.site_config.model import WebSettings
from headrace_launcher.runtime.data_folder import DataFolder
from headrace_launcher.web.port import WebPort
from headrace_launcher.web.socket import listen

TOKEN = "a-token-for-reading"


def settings(**given):
    return WebSettings.model_validate({"port": 0, "token": TOKEN} | given)


def _endless(access):
    async def events():
        yield b"first\n"
        await asyncio.Event().wait()

    async def app(scope, receive, send):
        reply = StreamingResponse(events()) if await access.admits(Request(scope)) else Response(status_code=401)
        await reply(scope, receive, send)

    return app


@contextmanager
def opened(folder, **given):
    with listen("127.0.0.1", 0) as listener, closing(WebPort(settings(**given), DataFolder(folder), listener)) as web:
        web.open(lambda: True, dict, "the-commands-key", {"/endless": _endless})
        yield web


def connect(port, trusting=None):
    if not trusting:
        return HTTPConnection("127.0.0.1", port, timeout=60)
    context = ssl.create_default_context(cafile=trusting)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return HTTPSConnection("127.0.0.1", port, timeout=60, context=context)


def ask(port, token=TOKEN, trusting=None, path="/api/status", method="GET"):
    with closing(connect(port, trusting)) as connection:
        connection.request(method, path, headers={"Authorization": f"Bearer {token}"})
        reply = connection.getresponse()
        return reply.status, reply.read()


def warnings_of(port, trusting=None):
    return [warning["reason"] for warning in json.loads(ask(port, trusting=trusting)[1])["web"]["warnings"]]
