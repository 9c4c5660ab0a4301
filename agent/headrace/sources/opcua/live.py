"""Keeps the subscriptions in step with the address space, and hands on what they report.

Subscriptions, their monitored items, and Publish.

Turns readings into samples, and marks where a node's values have a hole.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.ua.ua_binary import struct_from_binary

from headrace.base.clock import wall_clock
from headrace.batches.by_path import BAD
from headrace.connector.tags import Sample
from headrace.connector.troubles import Troubles
from headrace.errors import Unreachable
from headrace.sources.opcua.browse import Variable
from headrace.sources.opcua.client import GARBLED, Link
from headrace.sources.opcua.decode import Decoder, Reading, instant, int32, uint32, wrapped
from headrace.sources.opcua.settings import OpcUaSettings
from headrace.sources.opcua.status_codes import (
    MISSED,
    OVERFLOW,
    UNMONITORED,
    VANISHED,
    UaStatusError,
    has_overflowed,
    is_bad,
    name_of,
    quality_of,
)

_CHANGES_A_REPORT = 10_000
_QUIET_MS = 1000
"""How long a server with no change to report may keep silent."""
_DATA_CHANGE = ua.NodeId(ua.ObjectIds.DataChangeNotification_Encoding_DefaultBinary)
_STATUS_CHANGE = ua.NodeId(ua.ObjectIds.StatusChangeNotification_Encoding_DefaultBinary)


class _Item(NamedTuple):
    handle: int
    subscription: int
    id: int
    queue_size: int


class Report(NamedTuple):
    changes: list[tuple[str, Reading]]
    published: int | None
    """By the server's clock."""
    follows_a_gap: bool


class Subscriptions:
    def __init__(self, link: Link, decoder: Decoder, troubles: Troubles, settings: OpcUaSettings) -> None:
        self._link, self._decoder, self._troubles, self._settings = link, decoder, troubles, settings
        self._items: dict[str, _Item] = {}
        self._paths: dict[int, str] = {}
        self._handles = count(1)
        self._next_numbers: dict[int, int] = {}
        self._acknowledgements: list[ua.SubscriptionAcknowledgement] = []
        self._quiet_seconds = 0.0
        self._newest = self._subscribe()

    def add(self, nodes: Mapping[str, ua.NodeId]) -> dict[str, int]:
        """Returns the status of each path that the server refuses."""
        refused: dict[str, int] = {}
        paths, is_fresh = list(nodes), not self._items
        while paths:
            codes = dict(
                zip(paths, self._link.batched("MonitoredItems", paths, partial(self._create, nodes)), strict=True)
            )
            refused = {path: code for path, code in (refused | codes).items() if is_bad(code)}
            paths = [path for path, code in codes.items() if code == ua.StatusCodes.BadTooManyMonitoredItems]
            if not paths or (is_fresh and len(paths) == len(codes)):
                break
            try:  # the limit may be that of one subscription
                if any(item.subscription == self._newest for item in self._items.values()):
                    self._newest = self._subscribe()
                is_fresh = True
            except UaStatusError:
                break
        return refused

    def remove(self, paths: Collection[str]) -> None:
        ids = defaultdict(list)
        for item in (self._items.pop(path) for path in paths if path in self._items):
            del self._paths[item.handle]
            ids[item.subscription].append(item.id)
        for subscription, theirs in ids.items():
            self._link.batched("MonitoredItems", theirs, partial(self._delete, subscription))

    def next_report(self) -> Report:
        """Waits for it. This acknowledges the one before, which the caller has stored by now."""
        request = ua.PublishRequest(Parameters=ua.PublishParameters(self._acknowledgements))
        reply = self._link.call(request, longer=self._quiet_seconds)
        changes: list[tuple[str, Reading]] = []
        with self._link.reporting("Publish"):
            subscription = uint32(reply)
            reply.skip(4 * max(0, int32(reply)) + 1)  # AvailableSequenceNumbers and MoreNotifications
            number, published = uint32(reply), instant(reply)
            notifications = [wrapped(reply) for _ in range(int32(reply))]
        is_gap = number != self._next_numbers.get(subscription, number)
        # A keep-alive bears the number of the next report.
        self._next_numbers[subscription] = number % 0xFFFFFFFF + 1 if notifications else number
        self._acknowledgements = [ua.SubscriptionAcknowledgement(subscription, number)] if notifications else []
        for kind, body in notifications:
            if kind == _STATUS_CHANGE:
                raise Unreachable(f"The server has ended the subscription with {name_of(uint32(body))}", "See its log.")
            if kind == _DATA_CHANGE:
                is_gap |= not self._decode(body, changes)
        if is_gap:
            self._troubles.update(MISSED, {str(subscription): f"at report {number}"})
        self._note_full_queues(changes)
        return Report(changes, published, is_gap)

    def _decode(self, body: Buffer, changes: list[tuple[str, Reading]]) -> bool:
        """Whether all of it could be read."""
        try:
            for _ in range(int32(body)):
                path, reading = self._paths.get(uint32(body)), self._decoder.reading(body)
                if path is not None:
                    changes.append((path, reading))
        except GARBLED:
            return False
        return True

    def _note_full_queues(self, changes: list[tuple[str, Reading]]) -> None:
        """Not every server sets the overflow bit."""
        counts = Counter(path for path, _ in changes)
        full = {path for path, number in counts.items() if number > 1 and number == self._items[path].queue_size}
        full.update(path for path, reading in changes if reading.status and has_overflowed(reading.status))
        if full:
            self._troubles.update(OVERFLOW, {path: f"it holds {self._items[path].queue_size}" for path in full})

    def _subscribe(self) -> int:
        interval = self._settings.publishing_interval
        quiet = max(1, _QUIET_MS // interval)
        lifetime = max(3 * quiet, self._settings.session_timeout // interval)
        wanted = ua.CreateSubscriptionParameters(interval, lifetime, quiet, _CHANGES_A_REPORT, PublishingEnabled=True)
        reply = self._link.call(ua.CreateSubscriptionRequest(Parameters=wanted))
        with self._link.reporting("CreateSubscription"):
            granted = struct_from_binary(ua.CreateSubscriptionResult, reply)
        self._quiet_seconds = granted.RevisedPublishingInterval * granted.RevisedMaxKeepAliveCount / 1000
        return int(granted.SubscriptionId)

    def _create(self, nodes: Mapping[str, ua.NodeId], paths: Sequence[str]) -> list[int]:
        handles, settings = [next(self._handles) for _ in paths], self._settings
        items = [
            ua.MonitoredItemCreateRequest(
                ua.ReadValueId(nodes[path], ua.AttributeIds.Value),
                ua.MonitoringMode.Reporting,
                ua.MonitoringParameters(
                    handle, settings.sampling_interval, QueueSize=settings.queue_size, DiscardOldest=True
                ),
            )
            for path, handle in zip(paths, handles, strict=True)
        ]
        wanted = ua.CreateMonitoredItemsParameters(self._newest, ua.TimestampsToReturn.Both, items)
        results = self._link.structures(ua.CreateMonitoredItemsRequest(Parameters=wanted), ua.MonitoredItemCreateResult)
        for path, handle, result in zip(paths, handles, results, strict=False):
            if not is_bad(result.StatusCode.value):
                self._paths[handle] = path
                self._items[path] = _Item(handle, self._newest, result.MonitoredItemId, result.RevisedQueueSize)
        return [result.StatusCode.value for result in results]

    def _delete(self, subscription: int, ids: Sequence[int]) -> list[int]:
        wanted = ua.DeleteMonitoredItemsParameters(subscription, list(ids))
        return self._link.results(ua.DeleteMonitoredItemsRequest(Parameters=wanted), uint32)


class Trail:
    """What has been sent of each path. It outlives a connection, so that the next one can mark the outage."""

    def __init__(self) -> None:
        self.heard = 0
        """When the server last reported, by its own clock."""
        self.newest: dict[str, int] = {}
        self.voided: set[str] = set()
        self._cut_off: dict[str, int] = {}

    def resume(self, without_history: Collection[str]) -> None:
        """The next reading of each of these paths tells whether it has changed unseen."""
        self._cut_off = {
            path: self._cut_off.get(path) or max(self.heard, self.newest[path] + 1)
            for path in without_history
            if path in self.newest and path not in self.voided
        }

    def void(self, paths: Iterable[str]) -> list[Sample]:
        """A bad value for each path that had a value and is now out of reach."""
        now, lost = wall_clock(), [path for path in paths if path in self.newest and path not in self.voided]
        self.voided.update(lost)
        self.newest |= {path: max(now, self.newest[path] + 1) for path in lost}
        return [Sample(path, self.newest[path], None, BAD) for path in lost]

    def samples(self, readings: Iterable[tuple[str, Reading]]) -> list[Sample]:
        now, samples = wall_clock(), []
        for path, (value, status, stamped) in readings:
            instant = stamped or max(now, self.newest.get(path, 0) + 1)
            if self._cut_off and (cut := self._cut_off.pop(path, instant)) < instant:
                samples.append(Sample(path, cut, None, BAD))
            if path in self.voided:
                self.voided.remove(path)
                if instant <= self.newest[path]:  # or the bad value would stay the newest
                    instant = max(now, self.newest[path] + 1)
            self.newest[path] = instant
            samples.append(Sample(path, instant, value, quality_of(status)))
        return list(dict.fromkeys(samples))


Present = Callable[[Sequence[str]], list[tuple[str, Reading]]]


class Stream:
    def __init__(self, subscriptions: Subscriptions, trail: Trail, troubles: Troubles, present: Present) -> None:
        self._subscriptions, self._trail, self._troubles, self._present = subscriptions, trail, troubles, present
        self._monitored: dict[str, ua.NodeId] = {}

    def follow(self, variables: Mapping[str, Variable]) -> list[Sample]:
        """Monitors these and no others. Nodes that were refused are tried again."""
        wanted = {path: variable.node for path, variable in variables.items()}
        self._drop([path for path, node in self._monitored.items() if wanted.get(path) != node])
        new = {path: node for path, node in wanted.items() if path not in self._monitored}
        refused = self._subscriptions.add(new)
        self._monitored |= {path: node for path, node in new.items() if path not in refused}
        vanished = self._trail.newest.keys() - wanted
        self._troubles.replace(UNMONITORED, {path: name_of(code) for path, code in refused.items()})
        self._troubles.replace(VANISHED, dict.fromkeys(sorted(vanished), ""))
        return self._trail.void([*vanished, *refused])

    def next_samples(self) -> list[Sample]:
        changes, published, follows_a_gap = self._subscriptions.next_report()
        if follows_a_gap:
            changes += self._present(list(self._monitored))
        gone = {path: "" for path, reading in changes if reading.status == ua.StatusCodes.BadNodeIdUnknown}
        samples = self._trail.samples(
            change for change in changes if change[1].status != ua.StatusCodes.BadNodeIdUnknown
        )
        self._trail.heard = published or self._trail.heard
        if gone:  # an item need not come back to life with its node
            self._drop(list(gone))
            self._troubles.update(VANISHED, gone)
        return samples + self._trail.void(gone)

    def _drop(self, paths: Sequence[str]) -> None:
        self._subscriptions.remove(paths)
        for path in paths:
            del self._monitored[path]
