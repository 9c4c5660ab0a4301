"""Sends batches to Kafka in flights: some records are queued, and the next wait until the broker has them all.

A live batch therefore waits for one flight at most, and flights are sized to the link. The broker's limit on size
applies after compression and may be hidden from clients, so it is learnt from what the broker refuses.
"""

import sys
import time
from collections.abc import Iterator, Sequence

from headrace.errors import Fault
from headrace.targets.contract import DeliveryResult, SpooledBatch, Worker
from headrace.targets.kafka.formats import Parcel, open_format
from headrace.targets.kafka.meter import Meter
from headrace.targets.kafka.producer import LARGEST_RECORD, Oversized, TopicProducer
from headrace.targets.settings import KafkaTarget
from headrace_proto.v1.batch_pb2 import KIND_MANIFEST

_USUAL_LIMIT = 1_000_000
_LEAST_LIMIT = 512
_SMALLEST_FLIGHT = 32 * 2**10
_LARGEST_FLIGHT = 4 * 2**20
_FLIGHT_SECONDS = 0.1
_LONGEST_ROUND_TRIP = 0.7
# The client takes some 700 bytes for each queued record, so small records go in smaller flights to a near broker.
# A flight of `json-rows` still fills two record sets, so that one is sent while the next is being made.
_NEAR_FLIGHTS = {"json": 512 * 2**10, "json-rows": 2 * 2**20, "avro": 256 * 2**10}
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


def _stage(spooled: SpooledBatch) -> int:
    """A manifest must not be seen, in another partition, before the values that it counts; nor an index before it."""
    if spooled.value_count or (batch := spooled.batch()).kind != KIND_MANIFEST:
        return 0
    return 2 if batch.manifest.index_parts else 1


class KafkaWriter:
    def __init__(self, settings: KafkaTarget, site_name: str, worker: Worker, meter: Meter | None = None) -> None:
        self.largest_flight = sys.maxsize
        """Before compression. A batch that is larger is split."""
        self.queued_bytes = 0
        self._meter = meter
        self._settings = settings
        self._worker = worker
        self._flight_size = FlightSize(_NEAR_FLIGHTS.get(settings.format, _LARGEST_FLIGHT))
        self._limit = _USUAL_LIMIT
        self._rejections: dict[int, list[tuple[SpooledBatch, Fault]]] = {}
        self._format = open_format(settings, site_name, worker)
        self._producer = TopicProducer(settings, self._limit, worker, meter)

    def send(self, batches: Sequence[SpooledBatch]) -> Iterator[DeliveryResult]:
        queued: list[SpooledBatch] = []
        room = planned = min(self._flight_size.flight_bytes, self.largest_flight)
        started = time.monotonic()
        self._format.prepare(batches)
        stage = 0
        for spooled in batches:
            stage, before = _stage(spooled), stage
            if stage > before:
                self._land()
            parcels = self._format.parcels(spooled, self._record_bytes())
            parcel, finished = next(parcels, None), False
            is_one_record = self._settings.format == "protobuf" and len(spooled.payload) <= self._record_bytes()
            while not finished:
                while parcel and (room := self._producer.queue(spooled, parcel, room)) > 0:
                    parcel = next(parcels, None)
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
        self._format.close()
        self._producer.close()

    def _land(self) -> None:
        """Sends what the broker finds too large again in smaller pieces, until only those are left that have none."""
        while oversized := self._producer.settle():
            again = []
            for record in oversized:
                spooled, _, key, value = record
                # One that is over the limit also travelled alone.
                if record.size > self._limit and (alone := self._format.alone(spooled, key, value)):
                    self._rejections.setdefault(spooled.id, []).append((alone, self._too_large(record)))
                else:
                    again.append(record)
            if fitting := [record for record in again if record.size <= self._limit]:
                self._lower_limit(fitting[0].envelope.topic)
            for spooled, envelope, key, value in again:
                pieces = self._format.pieces(spooled, key, value, self._record_bytes())
                self._producer.queue(spooled, Parcel(envelope, pieces), room=sys.maxsize)

    def _lower_limit(self, topic: str) -> None:
        self._limit //= 2
        if self._limit < _LEAST_LIMIT:
            reason = f'The topic "{topic}" refuses even records of {2 * self._limit} bytes'
            raise Fault(reason, "Raise its max.message.bytes.")
        old, self._producer = self._producer, TopicProducer(self._settings, self._limit, self._worker, self._meter)
        old.close()

    def _too_large(self, record: Oversized) -> Fault:
        what = self._format.describe(record.spooled, record.envelope, record.key)
        return Fault(
            f"{what} takes {record.size:,} bytes, too many for the topic "
            f'"{record.envelope.topic}" (its max.message.bytes, and at most {LARGEST_RECORD >> 20} MiB)'
        )

    def _result(self, batches: list[SpooledBatch]) -> DeliveryResult:
        return DeliveryResult(batches, [value for spooled in batches for value in self._rejections.pop(spooled.id, ())])
