"""The updates that wait for one subscriber.

The calls for subscriptions.

Who is subscribed to what. Locks are taken in the order: `_changing`, the feed's, `_queuing`.

Waking a coroutine from another thread.
"""

import asyncio
import secrets
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from headrace.errors import Fault
from headrace_launcher.runtime.points.api import Points
from headrace_launcher.runtime.points.calls import Value
from headrace_launcher.runtime.points.catalog import Lookup, Point
from headrace_launcher.runtime.points.live import Feed
from headrace_launcher.web.i3x import messages
from headrace_launcher.web.i3x.messages import Refused, Reply, array, array_of_pieces, bulk, ending_in, success, vqt
from headrace_launcher.web.i3x.objects import id_of, id_of_path, resolve

_OVERHEAD = 48  # of a bytes object, and its place in a deque


def _size(updates: Sequence[bytes]) -> int:
    return sum(map(len, updates)) + _OVERHEAD * len(updates)


class UpdateQueue:
    """Updates get their number when a sync first gives them out. Its owner keeps two threads from using it at once."""

    def __init__(self) -> None:
        self.size = 0
        self._numbered: deque[tuple[int, list[bytes]]] = deque()
        self._fresh: deque[bytes] = deque()
        self._last_number = 0
        self._has_gap = False
        self._lost_number = 0

    def put(self, updates: Sequence[bytes], after_gap: bool) -> None:
        self._fresh += updates
        self.size += _size(updates)
        self._has_gap |= after_gap

    def halve(self) -> None:
        """Drops the oldest."""
        kept = self.size // 2
        while self.size > kept and self._numbered:
            self._lost_number = max(self._lost_number, self._drop_batch())
        while self.size > kept:
            self.size -= _size([self._fresh.popleft()])
            self._has_gap = True

    def clear(self) -> None:
        self._numbered.clear()
        self._fresh.clear()
        self.size, self._has_gap, self._lost_number = 0, False, 0

    def sync(self, acknowledged: int) -> tuple[list[tuple[int, list[bytes]]], bool]:
        """The batches after `acknowledged`, and whether any after it is lost. A number never given clears nothing."""
        if acknowledged == -1:
            self.clear()
        elif acknowledged <= self._last_number:
            while self._numbered and self._numbered[0][0] <= acknowledged:
                self._drop_batch()
            if self._lost_number <= acknowledged:
                self._lost_number = 0
        if self._has_gap:  # a number is skipped, so that the client can see where
            self._last_number += 1
            self._lost_number, self._has_gap = self._last_number, False
        if self._fresh:
            self._last_number += 1
            self._numbered.append((self._last_number, list(self._fresh)))
            self._fresh.clear()
        return list(self._numbered), bool(self._lost_number)

    def take(self, most_bytes: int) -> list[bytes]:
        """The oldest, for a stream, which acknowledges nothing."""
        while self._numbered:
            self._fresh.extendleft(reversed(self._numbered.pop()[1]))
        self._has_gap, self._lost_number = False, 0
        taken, left = [], max(self.size - most_bytes, 0)
        while self.size > left:
            taken.append(self._fresh.popleft())
            self.size -= _size(taken[-1:])
        return taken

    def _drop_batch(self) -> int:
        number, updates = self._numbered.popleft()
        self.size -= _size(updates)
        return number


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
                raise Refused(429, f"The agent has its limit of {MOST_SUBSCRIPTIONS:,} subscriptions", remedy)
            subscription = Subscription(self, client_id, display_name, self._clock())
            self._all[subscription.id] = subscription
            if self._sweeper.ident is None:
                self._sweeper.start()
            return subscription

    def find(self, client_id: str, subscription_id: str) -> Subscription:
        found = self._all.get(subscription_id)
        if found is None or found.client_id != client_id or self._has_expired(found):
            remedy = f"Create it again: one ends with the agent, or after {IDLE_LIMIT:g} s without a sync or a stream."
            raise Refused(404, "This clientId has no such subscription", remedy)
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
                raise Refused(429, reason, "Unregister some.")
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
            raise Refused(400, "The subscription has an open stream", "Close the stream before calling sync.")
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


def alarm() -> tuple[asyncio.Event, Callable[[], None]]:
    """An event of the running loop, and a function by which any thread can set it."""
    event, loop = asyncio.Event(), asyncio.get_running_loop()

    def ring() -> None:
        with suppress(RuntimeError):  # the loop has ended, with its web port
            loop.call_soon_threadsafe(event.set)

    return event, ring


EVENT_STREAM = "text/event-stream"
KEEP_ALIVE = 2.0  # also how long i3x-client takes to notice that it has closed a stream
_EVENT_BYTES = 2**16
_LOSS = "Updates were dropped, as they came faster than they were collected. Read the gap with objects/history."
_ON_DEMAND = Refused(400, "A lookup is read only on demand", "Ask for it with objects/value.")


async def create(subscriptions: Subscriptions, asked: messages.NewSubscription) -> Reply:
    made = await asyncio.to_thread(subscriptions.create, asked.client_id, asked.display_name)
    return success({"clientId": made.client_id, "subscriptionId": made.id, "displayName": made.display_name})


async def show(subscriptions: Subscriptions, asked: messages.SomeSubscriptions) -> Reply:
    def details(subscription: Subscription) -> object:
        registered = subscription.registered.copy()
        objects = array({"elementId": name, "maxDepth": each.max_depth} for name, each in registered.items())
        names = {"subscriptionId": subscription.id, "displayName": subscription.display_name}
        return iter(ending_in(names, "monitoredObjects", objects))

    found = await asyncio.to_thread(_find_each, subscriptions, asked)
    return bulk(asked.subscription_ids, found, details, key="subscriptionId")


async def delete(subscriptions: Subscriptions, asked: messages.SomeSubscriptions) -> Reply:
    found = await asyncio.to_thread(_find_each, subscriptions, asked)
    for subscription in {each for each in found if isinstance(each, Subscription)}:
        await asyncio.to_thread(subscriptions.delete, subscription)
    return bulk(asked.subscription_ids, found, key="subscriptionId")


def _find_each(subscriptions: Subscriptions, asked: messages.SomeSubscriptions) -> list[Subscription | Fault]:
    def find(subscription_id: str) -> Subscription | Fault:
        try:
            return subscriptions.find(asked.client_id, subscription_id)
        except Refused as refusal:
            return refusal.with_traceback(None)

    return [find(given) for given in asked.subscription_ids]


async def register(points: Points, subscriptions: Subscriptions, asked: messages.Registration) -> Reply:
    subscription = subscriptions.find(asked.client_id, asked.subscription_id)
    _, found = await resolve(points, asked.element_ids)
    elements = [_ON_DEMAND if isinstance(each, Lookup) and each.is_filled else each for each in found]

    def add() -> None:
        wanted = {}
        for each in elements:
            if isinstance(each, Point):
                path = each.path  # one text for both, in all but odd names
                wanted[id_of_path(path)] = Registered(path, asked.max_depth)
            elif not isinstance(each, Fault):
                wanted[id_of(each)] = Registered("", asked.max_depth)
        subscriptions.register(subscription, wanted)

    await asyncio.to_thread(add)
    return bulk(asked.element_ids, elements)


async def unregister(points: Points, subscriptions: Subscriptions, asked: messages.Registration) -> Reply:
    subscription = subscriptions.find(asked.client_id, asked.subscription_id)
    names = [id_of_path(given) for given in asked.element_ids]
    # What is registered can be unregistered, even if its source has since lost it.
    others = [name for name in names if name not in subscription.registered]
    found = dict(zip(others, (await resolve(points, others))[1], strict=True)) if others else {}
    await asyncio.to_thread(subscriptions.unregister, subscription, names)
    return bulk(asked.element_ids, [found.get(name) for name in names])


async def sync(subscriptions: Subscriptions, asked: messages.Sync) -> Reply:
    subscription = subscriptions.find(asked.client_id, asked.subscription_id)
    batches, has_lost = subscriptions.sync(subscription, asked.last_sequence_number)
    pieces = array_of_pieces(
        ending_in({"sequenceNumber": number}, "updates", array(map(orjson.Fragment, updates)))
        for number, updates in batches
    )
    return success(pieces, _LOSS if has_lost else "")


async def stream(subscriptions: Subscriptions, asked: messages.OneSubscription) -> Reply:
    subscription = subscriptions.find(asked.client_id, asked.subscription_id)
    return Reply(200, _events(subscriptions, subscription), {"Content-Type": EVENT_STREAM, "X-Accel-Buffering": "no"})


async def _events(subscriptions: Subscriptions, subscription: Subscription) -> AsyncGenerator[bytes, None]:
    news, wake = alarm()
    subscriptions.hand_to(subscription, wake)
    try:
        yield b": open\n\n"
        while subscription.wake is wake:
            news.clear()
            with subscriptions.queue_of(subscription) as queue:
                updates = queue.take(_EVENT_BYTES)
            if updates:
                # A source's own JSON may hold line breaks between its tokens, which would end the event.
                yield b"data: [" + b",".join(updates).translate(None, b"\r\n") + b"]\n\n"
                await asyncio.sleep(0)
                continue
            with suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), KEEP_ALIVE)
            if not news.is_set():
                yield b":\n\n"
    finally:
        if subscription.wake is wake:
            subscriptions.hand_to(subscription, None)
