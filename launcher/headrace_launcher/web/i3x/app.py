"""The ASGI application: who may call what, and when a call is given up."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from headrace.errors import Fault
from headrace_launcher.runtime.points.api import Points
from headrace_launcher.web.auth import Access
from headrace_launcher.web.i3x import arguments, objects, subscription_calls, values
from headrace_launcher.web.i3x.alarm import alarm
from headrace_launcher.web.i3x.model import OBJECT_TYPES, RELATIONSHIP_TYPES
from headrace_launcher.web.i3x.replies import I3xError, Reply, failure
from headrace_launcher.web.i3x.subscriptions import Subscriptions

ROOT = "/i3x/v1"
Call = tuple[str, type[arguments.Arguments], Callable[[Any], Awaitable[Reply]]]
# Each holds a connection for long. Together they leave some of the port's for other calls, and for /healthz.
MOST_AT_ONCE = {"/subscriptions/stream": 64, "/objects/history": 32}
MOST_LOOKUP_CALLS = 24
_WRITES = ("/objects/value", "/objects/history")

# Breaking off a reply is meant: a client reconnects after that, but takes a clean end to mean that it was replaced.
logging.getLogger("uvicorn.error").addFilter(lambda record: "without completing response" not in str(record.msg))


def _calls(points: Points, subscriptions: Subscriptions) -> dict[str, Call]:
    lookup_calls = threading.Semaphore(MOST_LOOKUP_CALLS)
    register = partial(subscription_calls.register, points, subscriptions)
    unregister = partial(subscription_calls.unregister, points, subscriptions)
    return {
        "/info": ("GET", arguments.Arguments, objects.info),
        "/namespaces": ("GET", arguments.Arguments, objects.namespaces),
        "/objecttypes": ("GET", arguments.NamespaceFilter, partial(objects.all_types, OBJECT_TYPES)),
        "/objecttypes/query": ("POST", arguments.Elements, partial(objects.some_types, OBJECT_TYPES)),
        "/relationshiptypes": ("GET", arguments.NamespaceFilter, partial(objects.all_types, RELATIONSHIP_TYPES)),
        "/relationshiptypes/query": ("POST", arguments.Elements, partial(objects.some_types, RELATIONSHIP_TYPES)),
        "/objects": ("GET", arguments.ObjectFilter, partial(objects.all_objects, points)),
        "/objects/list": ("POST", arguments.Elements, partial(objects.some_objects, points)),
        "/objects/related": ("POST", arguments.Relatives, partial(objects.related, points)),
        "/objects/value": ("POST", arguments.Elements, partial(values.current, points, lookup_calls)),
        "/objects/history": ("POST", arguments.Range, partial(values.history, points)),
        "/subscriptions": ("POST", arguments.NewSubscription, partial(subscription_calls.create, subscriptions)),
        "/subscriptions/list": ("POST", arguments.SomeSubscriptions, partial(subscription_calls.show, subscriptions)),
        "/subscriptions/delete": (
            "POST",
            arguments.SomeSubscriptions,
            partial(subscription_calls.delete, subscriptions),
        ),
        "/subscriptions/register": ("POST", arguments.Registration, register),
        "/subscriptions/unregister": ("POST", arguments.Registration, unregister),
        "/subscriptions/sync": ("POST", arguments.Sync, partial(subscription_calls.sync, subscriptions)),
        "/subscriptions/stream": ("POST", arguments.OneSubscription, partial(subscription_calls.stream, subscriptions)),
    }


class I3xServer:
    def __init__(self, points: Points) -> None:
        self._subscriptions = Subscriptions(points.feed)
        self._calls = _calls(points, self._subscriptions)
        self._under_way: dict[_Exchange, Callable[[], None]] = {}

    def app(self, access: Access) -> ASGIApp:
        return GZipMiddleware(partial(self._serve, access), minimum_size=0, compresslevel=3)

    def close(self) -> None:
        """From any thread. Gives up the calls that are under way, so that the web port need not wait for them."""
        self._subscriptions.close()
        for give_up in self._under_way.copy().values():
            give_up()

    async def _serve(self, access: Access, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = _Exchange(Request(scope, receive), send, access)
        closing, give_up = alarm()
        self._under_way[exchange] = give_up
        answering = asyncio.create_task(self._answer(exchange))
        tasks: list[asyncio.Task[Any]] = [answering, *map(asyncio.create_task, [closing.wait(), exchange.hung_up()])]
        with suppress(asyncio.CancelledError):  # the web port has moved
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        del self._under_way[exchange]
        for task in tasks:
            task.cancel()
        if answering.done() and not answering.cancelled():
            answering.result()
        elif not exchange.has_begun:
            await exchange.reply(failure(I3xError(503, "The agent is stopping, or moving its port", "Try again.")))

    async def _answer(self, exchange: "_Exchange") -> None:
        try:
            _, model, answer = await self._call_for(exchange)
            asked = model.parse(await arguments.content_of(exchange.request))
            exchange.is_read.set()
            reply = await answer(asked)
        except Fault as fault:
            reply = failure(fault)
        except ClientDisconnect:
            return
        await exchange.reply(reply)

    async def _call_for(self, exchange: "_Exchange") -> Call:
        request, path = exchange.request, exchange.path
        if path != "/info" and not await exchange.is_admitted():
            remedy = "Send the web token, or one of the OpenID issuer, in the header Authorization: Bearer TOKEN"
            raise I3xError(401, "The token is missing or not accepted", remedy, {"WWW-Authenticate": "Bearer"})
        if path not in self._calls:
            raise I3xError(404, "i3X 1.0 has no such call", f"Use the address up to {ROOT} as the base URL.")
        if request.method == "PUT" and path in _WRITES:
            raise I3xError(501, "Headrace only reads", "Write to the source itself.")
        method = self._calls[path][0]
        if request.method != method:
            raise I3xError(405, f"{path} does not take {request.method}", f"Use {method}.", {"Allow": method})
        most = MOST_AT_ONCE.get(path)
        if most and sum(other.is_accepted and other.path == path for other in self._under_way.copy()) >= most:
            raise I3xError(429, f"{most} calls to {path} are under way", "Put more ids in each.", {"Retry-After": "1"})
        exchange.is_accepted = True
        return self._calls[path]


class _Exchange:
    def __init__(self, request: Request, send: Send, access: Access) -> None:
        self.request = request
        self.path: str = request.scope["path"].removeprefix(ROOT).removesuffix("/")
        self.is_accepted = False
        self.is_read = asyncio.Event()
        self.has_begun = False
        self._send = send
        self._access = access

    async def is_admitted(self) -> bool:
        return await self._access.admits(self.request)

    async def hung_up(self) -> None:
        await self.is_read.wait()
        while (await self.request.receive())["type"] != "http.disconnect":
            pass

    async def reply(self, reply: Reply) -> None:
        """A stream is broken off once its token has expired or been replaced."""
        headers = {"Content-Type": "application/json", **reply.headers}
        raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        is_stream = headers["Content-Type"] == subscription_calls.EVENT_STREAM
        clock = asyncio.get_running_loop().time
        admitted_at = clock()
        async with aclosing(reply.chunks):
            async for chunk in reply.chunks:
                if not self.has_begun:
                    self.has_begun = True
                    await self._send({"type": "http.response.start", "status": reply.status, "headers": raw})
                if is_stream and clock() > admitted_at + subscription_calls.KEEP_ALIVE:
                    if not await self.is_admitted():
                        return
                    admitted_at = clock()
                await self._send({"type": "http.response.body", "body": chunk, "more_body": True})
        await self._send({"type": "http.response.body"})
