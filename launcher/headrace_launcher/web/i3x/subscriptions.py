"""Who is subscribed to what. Locks are taken in the order: `_changing`, the feed's, `_queuing`."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from headrace_launcher.runtime.points.live import Feed
from headrace_launcher.runtime.points.values import Value
from headrace_launcher.web.i3x.address_space import id_of_path
from headrace_launcher.web.i3x.replies import I3xError, vqt
from headrace_launcher.web.i3x.update_queue import UpdateQueue

MOST_SUBSCRIPTIONS = 5000
MOST_REGISTERED = 200_000
MOST_QUEUED_BYTES = 24 * 2**20
IDLE_LIMIT = 600.0
_SWEEP_PERIOD = 10.0


class Registered(NamedTuple):
    path: str
    """Blank for an object that has no values."""
    max_depth: int


@dataclass(eq=False)
class Subscription:
    owner: "Subscriptions"
    client_id: str
    display_name: str
    used_at: float
    id: str = field(default_factory=lambda: secrets.token_urlsafe(32))
    registered: dict[str, Registered] = field(default_factory=dict)
    """By elementId."""
    queue: UpdateQueue = field(default_factory=UpdateQueue)
    wake: Callable[[], None] | None = None
    """Stands for the open stream, and tells it to look."""

    def hear(self, path: str, values: Sequence[Value], after_gap: bool) -> None:
        name = {"elementId": id_of_path(path)}
        # Copied, since orjson leaves a kilobyte or more allocated behind each result.
        updates = [memoryview(orjson.dumps(name | vqt(value))).tobytes() for value in values]
        with self.owner.queue_of(self) as queue:
            was_empty = not queue.size
            queue.put(updates, after_gap)
        if was_empty and (wake := self.wake):
            wake()


class Subscriptions:
    """Any thread may use it. What takes `_changing` is too slow for an event loop."""

    def __init__(self, feed: Feed, clock: Callable[[], float] = time.monotonic) -> None:
        self._feed = feed
        self._clock = clock
        self._all: dict[str, Subscription] = {}
        self._registered = 0
        self._queued_bytes = 0
        self._changing = threading.RLock()
        self._queuing = threading.Lock()
        self._closed = threading.Event()
        self._sweeper = threading.Thread(target=self._keep_sweeping, daemon=True)

    def close(self) -> None:
        self._closed.set()

    def create(self, client_id: str, display_name: str) -> Subscription:
        with self._changing:
            if len(self._all) >= MOST_SUBSCRIPTIONS:
                remedy = "Delete some, or register many objects in one."
                raise I3xError(429, f"The agent has its limit of {MOST_SUBSCRIPTIONS:,} subscriptions", remedy)
            subscription = Subscription(self, client_id, display_name, self._clock())
            self._all[subscription.id] = subscription
            if self._sweeper.ident is None:
                self._sweeper.start()
            return subscription

    def find(self, client_id: str, subscription_id: str) -> Subscription:
        found = self._all.get(subscription_id)
        if found is None or found.client_id != client_id or self._has_expired(found):
            remedy = f"Create it again: one ends with the agent, or after {IDLE_LIMIT:g} s without a sync or a stream."
            raise I3xError(404, "This clientId has no such subscription", remedy)
        return found

    def delete(self, subscription: Subscription) -> None:
        with self._changing:
            self.unregister(subscription, list(subscription.registered))
            with self.queue_of(subscription) as queue:
                queue.clear()
            self._all.pop(subscription.id, None)
            self.hand_to(subscription, None)

    def register(self, subscription: Subscription, wanted: Mapping[str, Registered]) -> None:
        with self._changing:
            self.find(subscription.client_id, subscription.id)  # it may have ended since it was found
            new = {name: each for name, each in wanted.items() if name not in subscription.registered}
            if self._registered + len(new) > MOST_REGISTERED:
                reason = f"The agent's subscriptions may hold {MOST_REGISTERED:,} objects in all"
                raise I3xError(429, reason, "Unregister some.")
            subscription.registered |= new
            self._registered += len(new)
            self._feed.add(subscription, [each.path for each in new.values() if each.path])

    def unregister(self, subscription: Subscription, element_ids: Iterable[str]) -> None:
        with self._changing:
            gone = [subscription.registered.pop(name) for name in element_ids if name in subscription.registered]
            self._registered -= len(gone)
            self._feed.remove(subscription, [each.path for each in gone if each.path])

    def hand_to(self, subscription: Subscription, stream: Callable[[], None] | None) -> None:
        """The stream that had it is woken, to find that it has it no longer."""
        subscription.used_at = self._clock()
        former, subscription.wake = subscription.wake, stream
        if former:
            former()

    def sync(self, subscription: Subscription, acknowledged: int) -> tuple[list[tuple[int, list[bytes]]], bool]:
        if subscription.wake:
            raise I3xError(400, "The subscription has an open stream", "Close the stream before calling sync.")
        subscription.used_at = self._clock()
        with self.queue_of(subscription) as queue:
            return queue.sync(acknowledged)

    @contextmanager
    def queue_of(self, subscription: Subscription) -> Iterator[UpdateQueue]:
        """All queues share their room. The longest gives way, so a slow subscriber costs the others nothing."""
        with self._queuing:
            before = subscription.queue.size
            yield subscription.queue
            self._queued_bytes += subscription.queue.size - before
            while self._queued_bytes > MOST_QUEUED_BYTES:
                longest = max((each.queue for each in self._all.copy().values()), key=lambda queue: queue.size)
                self._queued_bytes -= longest.size
                longest.halve()
                self._queued_bytes += longest.size

    def sweep(self) -> None:
        with self._changing:
            for subscription in [each for each in self._all.values() if self._has_expired(each)]:
                self.delete(subscription)

    def _keep_sweeping(self) -> None:
        while not self._closed.wait(_SWEEP_PERIOD):
            self.sweep()

    def _has_expired(self, subscription: Subscription) -> bool:
        return subscription.wake is None and self._clock() > subscription.used_at + IDLE_LIMIT
