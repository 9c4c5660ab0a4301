"""Sends batches to Kafka in flights: some records are queued, and the next wait until the broker has them all.

A live batch therefore waits for one flight at most, and flights are sized to the link. The broker's limit on size
applies after compression and may be hidden from clients, so it is learnt from what the broker refuses.
"""

import sys
import time
from collections.abc import Iterator, Sequence

from headrace.batches.records import json_lines, paths
from headrace.batches.split import split
from headrace.errors import Fault
from headrace.targets.contract import DeliveryResult, SpooledBatch, Worker
from headrace.targets.kafka.meter import Meter
from headrace.targets.kafka.producer import LARGEST_RECORD, Record, TopicProducer
from headrace.targets.settings import KafkaTarget

_USUAL_LIMIT = 1_000_000
_LEAST_LIMIT = 512
_SMALLEST_FLIGHT = 32 * 2**10
_LARGEST_FLIGHT = 4 * 2**20
_FLIGHT_SECONDS = 0.1
_LONGEST_ROUND_TRIP = 0.7
# Small records cost less in flights that fit the processor's cache. Only a near broker makes that worthwhile.
_NEAR_JSON_FLIGHT = 512 * 2**10
_NEAR_ROUND_TRIP = 0.01


class FlightSize:
    """How many bytes a flight may hold: what the link moves in a moment, or in two round trips where those are long."""

    def __init__(self, near_flight: int = _LARGEST_FLIGHT) -> None:
        self._near_flight = near_flight
        self.flight_bytes = _SMALLEST_FLIGHT
        self._round_trip = _LONGEST_ROUND_TRIP

    def note(self, sent: int, seconds: float) -> None:
        self._round_trip = min(self._round_trip, seconds)
        allowed = _FLIGHT_SECONDS + 2 * self._round_trip
        if sent >= self.flight_bytes or seconds > allowed:  # a small, quick flight says nothing of the link's capacity
            fitting = int(sent * allowed / max(seconds, 1e-3))
            largest = self._near_flight if self._round_trip < _NEAR_ROUND_TRIP else _LARGEST_FLIGHT
            self.flight_bytes = max(_SMALLEST_FLIGHT, min(fitting, 2 * self.flight_bytes, largest))


class KafkaWriter:
    def __init__(self, settings: KafkaTarget, site_name: str, worker: Worker, meter: Meter | None = None) -> None:
        self.largest_flight = sys.maxsize
        """Before compression. A batch that is larger is split."""
        self.queued_bytes = 0
        self._meter = meter
        self._settings = settings
        self._site_name = site_name
        self._worker = worker
        self._flight_size = FlightSize(_NEAR_JSON_FLIGHT) if settings.format == "json" else FlightSize()
        self._limit = _USUAL_LIMIT
        self._rejections: dict[int, list[tuple[SpooledBatch, Fault]]] = {}
        self._producer = TopicProducer(settings, self._limit, worker, meter)

    def send(self, batches: Sequence[SpooledBatch]) -> Iterator[DeliveryResult]:
        queued: list[SpooledBatch] = []
        room = planned = min(self._flight_size.flight_bytes, self.largest_flight)
        started = time.monotonic()
        for spooled in batches:
            records, finished = self._records(spooled), False
            is_one_record = self._settings.format == "protobuf" and len(spooled.payload) <= self._record_bytes()
            while not finished:
                room = self._producer.queue(spooled, records, room)
                finished = room > 0 or is_one_record
                if finished:
                    queued.append(spooled)
                if room <= 0 or spooled is batches[-1]:
                    self._land()
                    self.queued_bytes += planned - room
                    self._flight_size.note(planned - room, time.monotonic() - started)
                    yield self._result(queued)
                    queued = []
                    room = planned = min(self._flight_size.flight_bytes, self.largest_flight)
                    started = time.monotonic()

    def probe(self) -> Fault | None:
        return self._producer.probe()

    def serve_events(self, wait: float = 0) -> None:
        self._producer.serve_events(wait)

    def _record_bytes(self) -> int:
        return min(self._limit, self.largest_flight)

    def close(self) -> None:
        self._producer.close()

    def _records(self, spooled: SpooledBatch) -> Iterator[Record]:
        if self._settings.format == "json":
            batch = spooled.batch()
            return zip(paths(batch, f"{self._site_name}/"), json_lines(batch), strict=True)
        return self._fitted(spooled, f"{self._site_name}/{spooled.source}/{spooled.table}".encode(), spooled.payload)

    def _fitted(self, spooled: SpooledBatch, key: bytes, value: bytes) -> Iterator[Record]:
        if self._settings.format == "json" or len(value) <= self._record_bytes():
            return iter([(key, value)])
        batch = spooled._replace(payload=value).batch()
        return ((key, part.SerializeToString()) for part in split(batch, self._record_bytes()))

    def _land(self) -> None:
        """Sends what the broker finds too large again in smaller pieces, until only single values are left."""
        while oversized := self._producer.settle():
            again = []
            for spooled, key, value in oversized:
                if len(value) > self._limit and self._is_one_value(spooled, value):  # so it also travelled alone
                    rejection = self._alone(spooled, value), self._too_large(key, value)
                    self._rejections.setdefault(spooled.id, []).append(rejection)
                else:
                    again.append((spooled, key, value))
            if any(len(value) <= self._limit for _, _, value in again):
                self._lower_limit()
            for spooled, key, value in again:
                self._producer.queue(spooled, self._fitted(spooled, key, value), room=sys.maxsize)

    def _is_one_value(self, spooled: SpooledBatch, value: bytes) -> bool:
        if self._settings.format == "json":
            return True
        batch = spooled._replace(payload=value).batch()
        return len(batch.ts_deltas) * len(batch.points) <= 1

    def _alone(self, spooled: SpooledBatch, value: bytes) -> SpooledBatch:
        if self._settings.format == "json":
            batch = spooled.batch()
            while len(batch.ts_deltas) * len(batch.points) > 1:
                batch = next(part for part in split(batch, batch.ByteSize() - 1) if value in json_lines(part))
            value = batch.SerializeToString()
        return spooled._replace(value_count=1, payload=value)

    def _lower_limit(self) -> None:
        self._limit //= 2
        if self._limit < _LEAST_LIMIT:
            reason = f'The topic "{self._settings.topic}" refuses even records of {2 * self._limit} bytes'
            raise Fault(reason, "Raise its max.message.bytes.")
        old, self._producer = self._producer, TopicProducer(self._settings, self._limit, self._worker, self._meter)
        old.close()

    def _too_large(self, key: bytes, value: bytes) -> Fault:
        return Fault(
            f'One value under "{key.decode()[:200]}" takes {len(value):,} bytes, too many for the topic '
            f'"{self._settings.topic}" (its max.message.bytes, and at most {LARGEST_RECORD >> 20} MiB)'
        )

    def _result(self, batches: list[SpooledBatch]) -> DeliveryResult:
        return DeliveryResult(batches, [value for spooled in batches for value in self._rejections.pop(spooled.id, ())])
