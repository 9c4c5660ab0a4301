"""Subscriptions, their monitored items, and Publish."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.ua.ua_binary import struct_from_binary

from headrace.connector.troubles import Troubles
from headrace.errors import Unreachable
from headrace.sources.opcua.client import GARBLED, OpcUaClient
from headrace.sources.opcua.decode import DataValue, Decoder, instant, int32, uint32, wrapped
from headrace.sources.opcua.settings import OpcUaSettings
from headrace.sources.opcua.status_codes import UaStatusError, has_overflowed, is_bad, name_of
from headrace.sources.opcua.troubles import MISSED, OVERFLOW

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
    changes: list[tuple[str, DataValue]]
    published: int | None
    """By the server's clock."""
    follows_a_gap: bool


class Subscriptions:
    def __init__(self, client: OpcUaClient, decoder: Decoder, troubles: Troubles, settings: OpcUaSettings) -> None:
        self._client, self._decoder, self._troubles, self._settings = client, decoder, troubles, settings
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
                zip(paths, self._client.batched("MonitoredItems", paths, partial(self._create, nodes)), strict=True)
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
            self._client.batched("MonitoredItems", theirs, partial(self._delete, subscription))

    def next_report(self) -> Report:
        """Waits for it. This acknowledges the one before, which the caller has stored by now."""
        request = ua.PublishRequest(Parameters=ua.PublishParameters(self._acknowledgements))
        reply = self._client.call(request, longer=self._quiet_seconds)
        changes: list[tuple[str, DataValue]] = []
        with self._client.reporting("Publish"):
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

    def _decode(self, body: Buffer, changes: list[tuple[str, DataValue]]) -> bool:
        """Whether all of it could be read."""
        try:
            for _ in range(int32(body)):
                path, reading = self._paths.get(uint32(body)), self._decoder.reading(body)
                if path is not None:
                    changes.append((path, reading))
        except GARBLED:
            return False
        return True

    def _note_full_queues(self, changes: list[tuple[str, DataValue]]) -> None:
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
        reply = self._client.call(ua.CreateSubscriptionRequest(Parameters=wanted))
        with self._client.reporting("CreateSubscription"):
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
        results = self._client.structures(
            ua.CreateMonitoredItemsRequest(Parameters=wanted), ua.MonitoredItemCreateResult
        )
        for path, handle, result in zip(paths, handles, results, strict=False):
            if not is_bad(result.StatusCode.value):
                self._paths[handle] = path
                self._items[path] = _Item(handle, self._newest, result.MonitoredItemId, result.RevisedQueueSize)
        return [result.StatusCode.value for result in results]

    def _delete(self, subscription: int, ids: Sequence[int]) -> list[int]:
        wanted = ua.DeleteMonitoredItemsParameters(subscription, list(ids))
        return self._client.results(ua.DeleteMonitoredItemsRequest(Parameters=wanted), uint32)
