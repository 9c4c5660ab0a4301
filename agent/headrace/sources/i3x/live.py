"""Live values: one subscription, read by its event stream or by `sync`."""

import secrets
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

from headrace.base.clock import wall_clock
from headrace.clients import json
from headrace.clients.halving import in_lots
from headrace.clients.http_replies import Event, HttpError, Throttled
from headrace.connector.troubles import Troubles
from headrace.errors import Fault, Unreachable
from headrace.sources.i3x.client import IDS_A_CALL, I3xClient
from headrace.sources.i3x.events import in_batches
from headrace.sources.i3x.settings import I3xSettings
from headrace.sources.i3x.troubles import DROPPED, UNREADABLE, UNREGISTERED
from headrace.sources.i3x.values import Update, present, updates_of
from headrace.timestamps.units import SECOND, iso

_REOPEN_PAUSE = 0.5
_DELETE_SECONDS = 2.0


@dataclass
class Lease:
    """What outlasts a connection, so that an outage loses nothing that the server has queued."""

    keys: dict[str, str] = field(default_factory=dict)
    stored: int | None = None
    """The highest sequence number whose updates are on disk."""
    last: dict[str, Update] = field(default_factory=dict)


class Live:
    def __init__(self, client: I3xClient, settings: I3xSettings, lease: Lease, troubles: Troubles) -> None:
        self._client, self._settings, self._lease, self._troubles = client, settings, lease, troubles
        self._closed = threading.Event()
        self._followed: Collection[str] | None = None
        self._registered: set[str] = set()
        self._has_streamed = False

    def run(
        self, wanted: Callable[[], Collection[str]], emit: Callable[[list[Update], bool], None], streams: bool
    ) -> None:
        """`emit` is also told whether the subscription has just been brought in step with `wanted`."""
        self._wanted, self._emit = wanted, emit
        self._resume()
        while not self._closed.is_set():
            try:
                self._follow()
                if streams:
                    streams = self._stream()
                else:
                    self._sync()
                self._closed.wait(_REOPEN_PAUSE if streams else self._settings.poll_period)
            except Throttled as throttled:
                self._closed.wait(max(throttled.retry_after, _REOPEN_PAUSE))
            except HttpError as refusal:
                if refusal.status != 404 or not self._lease.keys:
                    raise
                self._lease.keys = {}
                raise Unreachable("The subscription has expired at the server", "A new one is made.") from None

    def close(self, delete: bool) -> None:
        """A subscription that cannot be deleted in a moment expires by itself."""

        def give_up(keys: dict[str, str]) -> None:
            with suppress(Fault, RuntimeError):  # httpx raises the second once it is closed
                body = {"clientId": keys["clientId"], "subscriptionIds": [keys["subscriptionId"]]}
                self._client.http.post("subscriptions/delete", body)

        self._closed.set()
        if delete and (keys := self._lease.keys):
            deleting = threading.Thread(target=give_up, args=(keys,), daemon=True)
            deleting.start()
            deleting.join(_DELETE_SECONDS)

    def _resume(self) -> None:
        if keys := self._lease.keys:
            body = {"clientId": keys["clientId"], "subscriptionIds": [keys["subscriptionId"]]}
            with self._client.understood():
                if not self._client.http.post("subscriptions/list", body)["results"][0]["success"]:
                    self._lease.keys = {}

    def _follow(self) -> None:
        """Registers what is wanted and no more. What was refused is tried again after each catalogue."""
        lease, wanted = self._lease, self._wanted()
        if not lease.keys:
            identity = {"clientId": f"headrace-{secrets.token_hex(16)}"}
            made = self._client.post("subscriptions", identity | {"displayName": "Headrace"}).result
            with self._client.understood():
                lease.keys, lease.stored = identity | {"subscriptionId": made["subscriptionId"]}, None
            self._followed, self._registered = None, set()
        if wanted is self._followed:
            return
        for some in in_lots(sorted(self._registered.difference(wanted)), IDS_A_CALL):
            self._client.bulk("subscriptions/unregister", some, lease.keys)
        added, refused = list[str](), dict[str, str]()
        for some in in_lots([name for name in wanted if name not in self._registered], IDS_A_CALL):
            found = self._client.bulk("subscriptions/register", some, {**lease.keys, "maxDepth": 1})
            added += found.results
            refused |= {name: failure.text for name, failure in found.failures.items()}
        self._troubles.replace(UNREGISTERED, refused)
        self._store(self._present(added), is_in_step=True)
        self._followed, self._registered = wanted, self._registered.intersection(wanted).union(added)
        lease.last = {name: update for name, update in lease.last.items() if name in wanted}

    def _stream(self) -> bool:
        """Until it ends, breaks or has long been silent. False if this server's stream is of no use."""
        stop, is_open, idle = threading.Event(), False, self._settings.command_timeout / 2
        call = self._client.http.events("subscriptions/stream", stop, method="POST", json=self._lease.keys, idle=idle)
        try:
            with call as events, closing(in_batches(events, stop)) as batches:
                is_open, is_reopened, self._has_streamed = True, self._has_streamed, True
                if is_reopened:  # what was in flight is lost
                    self._store(self._present(self._registered))
                while not self._closed.is_set():
                    try:
                        batch = next(batches)
                    except (StopIteration, Unreachable):  # opening it again tells a quiet server from a dead link
                        break
                    self._store(self._updates(reading for event in batch for reading in self._readings(event)))
                    self._follow()
        except Fault as fault:
            if is_open or self._has_streamed or isinstance(fault, Throttled):
                raise
            if isinstance(fault, Unreachable):  # as behind a proxy that buffers. The server may take it for open
                self._lease.keys = {}
            return False
        return True

    def _sync(self) -> None:
        lease = self._lease
        acknowledged = {} if lease.stored is None else {"lastSequenceNumber": lease.stored}
        batches, cut = self._client.post("subscriptions/sync", lease.keys | acknowledged)
        with self._client.understood():
            numbers = [int(batch["sequenceNumber"]) for batch in batches]
            updates = self._updates(reading for batch in batches for reading in batch["updates"])
        self._store(updates)
        if cut:
            self._troubles.replace(DROPPED, {f"last at {iso(wall_clock() // SECOND * SECOND)}": ""})
            self._store(self._present(self._registered))
        lease.stored = max(numbers, default=lease.stored)

    def _readings(self, event: Event) -> list[Any]:
        try:
            document = json.loads(event.data)
        except ValueError:
            document = None
        if isinstance(document, list):
            return document
        return [document] if event.name == "message" and event.data.strip() else []

    def _updates(self, readings: Iterable[Any]) -> list[Update]:
        named, wanted = [], self._wanted()
        for reading in readings:
            if not isinstance(reading, dict) or not isinstance(name := reading.get("elementId"), str):
                self._troubles.update(UNREADABLE, {"one that the server does not name": ""})
            elif name in wanted:
                named.append((name, reading))
        return updates_of(named, self._troubles)

    def _present(self, ids: Collection[str]) -> list[Update]:
        return present(self._client, list(ids), self._troubles)

    def _store(self, updates: list[Update], is_in_step: bool = False) -> None:
        """An object's last value comes again and again, and may be older than the ledger remembers."""
        last, fresh = dict[str, Update](), []
        for update in updates:
            if update != last.get(update.element, self._lease.last.get(update.element)):
                last[update.element] = update
                fresh.append(update)
        if fresh or is_in_step:
            self._emit(fresh, is_in_step)
        self._lease.last |= last
