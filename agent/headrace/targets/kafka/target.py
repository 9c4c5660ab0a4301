"""Counts the bytes on the wire. Only librdkafka's statistics know them, since it compresses out of sight.

One idempotent producer, and waiting on it.

Sends batches to Kafka in flights: some records are queued, and the next wait until the broker has them all.

A live batch therefore waits for one flight at most, and flights are sized to the link. The broker's limit on size
applies after compression and may be hidden from clients, so it is learnt from what the broker refuses.
"""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import orjson
from confluent_kafka import KafkaError, KafkaException, Message, Producer

from headrace.base.clock import pause
from headrace.batches.records import json_lines, paths
from headrace.batches.split import split
from headrace.errors import Fault
from headrace.targets.contract import Courier, Parcel, Step
from headrace.targets.kafka.client import FORMAT_HEADER, VERSION, VERSION_HEADER, Link, Refused
from headrace.targets.settings import KafkaTarget

_INTERVAL_MS = 50


class Meter:
    def __init__(self) -> None:
        self.total = 0
        """Sent and received, by one producer after another."""
        self.readings = 0
        self._counts: dict[tuple[str, str], int] = {}

    def properties(self) -> dict[str, Any]:
        return {"statistics.interval.ms": _INTERVAL_MS, "stats_cb": self._read}

    def _read(self, text: str) -> None:
        # Broker by broker, because the client's own total falls when it drops one.
        client = orjson.loads(text)
        counts = {(client["name"], name): own["txbytes"] + own["rxbytes"] for name, own in client["brokers"].items()}
        self.total += sum(max(0, count - self._counts.get(broker, 0)) for broker, count in counts.items())
        self._counts = counts
        self.readings += 1


LARGEST_RECORD = 10 * 2**20
_QUEUE_BYTES = 16 * 2**20
_ANY_PARTITION, _NOW = -1, 0
_PATIENCE = 2.0
_SILENCE = 20.0
# A record is stamped when it is queued, and a broker may expire one with an old stamp at once. After this long the
# producer is given up, and its records are queued afresh from the spool.
_LONGEST_WAIT = 900.0

Record = tuple[bytes, bytes]
"""A key and a value."""


class Oversized(NamedTuple):
    parcel: Parcel
    key: bytes
    value: bytes


def producer_properties(link: Link, set_bytes: int) -> dict[str, Any]:
    properties = {
        "compression.type": "zstd",
        "partitioner": "murmur2_random",  # as Java's clients do
        "linger.ms": 100,  # a flush does not wait for it, and sending while records are still queued costs more
        **link.properties(),
        "enable.idempotence": True,
        "acks": "all",
        "message.timeout.ms": 0,
        "queue.buffering.max.kbytes": _QUEUE_BYTES >> 10,
        "message.max.bytes": _QUEUE_BYTES,
        "delivery.report.only.error": True,
    }
    own = properties.setdefault("batch.size", set_bytes)
    if str(own).isdecimal():  # anything else is for librdkafka to refuse
        properties["batch.size"] = min(int(own), set_bytes)
    return properties


class Line:
    """Waits, when it is made, until the topic is there. Records travel together in sets of up to `set_bytes`."""

    def __init__(self, settings: KafkaTarget, set_bytes: int, courier: Courier, meter: Meter | None) -> None:
        self._topic = settings.topic
        self._courier = courier
        self._link = Link(settings)
        self._headers: list[tuple[str, str | bytes | None]] = [
            (FORMAT_HEADER, settings.format.encode()),
            (VERSION_HEADER, VERSION),
        ]
        self._oversized: list[Oversized] = []
        self._failure: KafkaError | None = None
        properties = producer_properties(self._link, set_bytes) | (meter.properties() if meter else {})
        self._producer = self._link.open(Producer, properties)
        self._await_topic()

    def queue(self, parcel: Parcel, records: Iterator[Record], room: int) -> int:
        """Takes records until they run out or `room` bytes are used, and returns the room that is left."""
        produce, topic, headers = self._producer.produce, self._topic, self._headers
        failed = partial(self._note_failure, parcel)
        with self._explained():
            for key, value in records:
                size = len(key) + len(value)
                if size > LARGEST_RECORD:
                    self._oversized.append(Oversized(parcel, key, value))
                else:
                    try:  # keyword arguments would make this call half as slow again
                        produce(topic, value, key, _ANY_PARTITION, failed, None, _NOW, headers)
                    except BufferError:  # the pieces of a refused flight can outgrow the queue
                        self._drain()
                        produce(topic, value, key, _ANY_PARTITION, failed, None, _NOW, headers)
                room -= size
                if room <= 0:
                    break
        return room

    def settle(self) -> list[Oversized]:
        """Waits until the broker has every queued record, except those that it found too large."""
        self._drain()
        oversized, self._oversized = self._oversized, []
        return oversized

    def close(self) -> None:
        self._producer.purge()
        with suppress(Fault), self._explained():  # a fatal error, which is why it is being closed
            self._producer.poll(0)  # lets go of the purged records' batches
        del self._producer

    def _drain(self) -> None:
        started = time.monotonic()
        with self._explained():
            while self._producer.flush(_PATIENCE) and not (self._failure or self._link.fatal):
                self._report_delay(time.monotonic() - started)
        if failure := self._link.fatal or self._failure:
            raise self._link.explain(failure)
        self._link.last_error = ""

    def _note_failure(self, parcel: Parcel, error: KafkaError | None, message: Message) -> None:
        if error and error.code() in (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE):
            self._oversized.append(Oversized(parcel, message.key() or b"", message.value() or b""))
        else:
            self._failure = self._failure or error

    def _await_topic(self) -> None:
        started = time.monotonic()
        while fault := self._diagnose():
            waited = time.monotonic() - started
            if waited >= _PATIENCE:  # a broker that creates topics on demand first says that there is none
                self._report(fault)
            pause(min(0.05 + waited / 4, _PATIENCE))
        self._link.last_error = ""

    def _report_delay(self, waited: float) -> None:
        if waited > _LONGEST_WAIT:
            raise self._link.unreachable()
        # Without an error, a short silence may be a slow link.
        if self._link.last_error or waited > _SILENCE:
            self._report(self._diagnose() or self._link.unreachable())

    def _report(self, fault: Fault) -> None:
        if isinstance(fault, Refused):
            raise fault
        self._courier.report(fault)

    def _diagnose(self) -> Fault | None:
        try:
            error = self._producer.list_topics(self._topic, timeout=_PATIENCE).topics[self._topic].error
        except KafkaException:
            self.serve_events()
            return self._link.unreachable()
        self.serve_events()
        return self._link.explain(error) if error else None

    def serve_events(self, wait: float = 0) -> None:
        with self._explained():
            self._producer.poll(wait)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (KafkaException, SystemError) as raised:
            # confluent-kafka raises a fatal error and then goes on calling back, which Python wraps in SystemErrors.
            cause: BaseException | None = raised
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            if not isinstance(cause, KafkaException):
                raise
            raise self._link.explain(cause.args[0]) from None


_USUAL_LIMIT = 1_000_000
_LEAST_LIMIT = 512
_SMALLEST_FLIGHT = 32 * 2**10
_LARGEST_FLIGHT = 4 * 2**20
_FLIGHT_SECONDS = 0.1
_LONGEST_ROUND_TRIP = 0.7
# Small records cost less in flights that fit the processor's cache. Only a near broker makes that worthwhile.
_NEAR_JSON_FLIGHT = 512 * 2**10
_NEAR_ROUND_TRIP = 0.01


class Pace:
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
    def __init__(self, settings: KafkaTarget, site_name: str, courier: Courier, meter: Meter | None = None) -> None:
        self.largest_flight = sys.maxsize
        """Before compression. A batch that is larger is split."""
        self.queued_bytes = 0
        self._meter = meter
        self._settings = settings
        self._site_name = site_name
        self._courier = courier
        self._pace = Pace(_NEAR_JSON_FLIGHT) if settings.format == "json" else Pace()
        self._limit = _USUAL_LIMIT
        self._rejections: dict[int, list[tuple[Parcel, Fault]]] = {}
        self._line = Line(settings, self._limit, courier, meter)

    def send(self, parcels: Sequence[Parcel]) -> Iterator[Step]:
        queued: list[Parcel] = []
        room = planned = min(self._pace.flight_bytes, self.largest_flight)
        started = time.monotonic()
        for parcel in parcels:
            records, finished = self._records(parcel), False
            is_one_record = self._settings.format == "protobuf" and len(parcel.payload) <= self._record_bytes()
            while not finished:
                room = self._line.queue(parcel, records, room)
                finished = room > 0 or is_one_record
                if finished:
                    queued.append(parcel)
                if room <= 0 or parcel is parcels[-1]:
                    self._land()
                    self.queued_bytes += planned - room
                    self._pace.note(planned - room, time.monotonic() - started)
                    yield self._step(queued)
                    queued = []
                    room = planned = min(self._pace.flight_bytes, self.largest_flight)
                    started = time.monotonic()

    def serve_events(self, wait: float = 0) -> None:
        self._line.serve_events(wait)

    def _record_bytes(self) -> int:
        return min(self._limit, self.largest_flight)

    def close(self) -> None:
        self._line.close()

    def _records(self, parcel: Parcel) -> Iterator[Record]:
        if self._settings.format == "json":
            batch = parcel.batch()
            return zip(paths(batch, f"{self._site_name}/"), json_lines(batch), strict=True)
        return self._fitted(parcel, f"{self._site_name}/{parcel.source}/{parcel.table}".encode(), parcel.payload)

    def _fitted(self, parcel: Parcel, key: bytes, value: bytes) -> Iterator[Record]:
        if self._settings.format == "json" or len(value) <= self._record_bytes():
            return iter([(key, value)])
        batch = parcel._replace(payload=value).batch()
        return ((key, part.SerializeToString()) for part in split(batch, self._record_bytes()))

    def _land(self) -> None:
        """Sends what the broker finds too large again in smaller pieces, until only single values are left."""
        while oversized := self._line.settle():
            again = []
            for parcel, key, value in oversized:
                if len(value) > self._limit and self._is_one_value(parcel, value):  # so it also travelled alone
                    rejection = self._alone(parcel, value), self._too_large(key, value)
                    self._rejections.setdefault(parcel.id, []).append(rejection)
                else:
                    again.append((parcel, key, value))
            if any(len(value) <= self._limit for _, _, value in again):
                self._lower_limit()
            for parcel, key, value in again:
                self._line.queue(parcel, self._fitted(parcel, key, value), room=sys.maxsize)

    def _is_one_value(self, parcel: Parcel, value: bytes) -> bool:
        if self._settings.format == "json":
            return True
        batch = parcel._replace(payload=value).batch()
        return len(batch.ts_deltas) * len(batch.points) <= 1

    def _alone(self, parcel: Parcel, value: bytes) -> Parcel:
        if self._settings.format == "json":
            batch = parcel.batch()
            while len(batch.ts_deltas) * len(batch.points) > 1:
                batch = next(part for part in split(batch, batch.ByteSize() - 1) if value in json_lines(part))
            value = batch.SerializeToString()
        return parcel._replace(value_count=1, payload=value)

    def _lower_limit(self) -> None:
        self._limit //= 2
        if self._limit < _LEAST_LIMIT:
            reason = f'The topic "{self._settings.topic}" refuses even records of {2 * self._limit} bytes'
            raise Fault(reason, "Raise its max.message.bytes.")
        old, self._line = self._line, Line(self._settings, self._limit, self._courier, self._meter)
        old.close()

    def _too_large(self, key: bytes, value: bytes) -> Fault:
        return Fault(
            f'One value under "{key.decode()[:200]}" takes {len(value):,} bytes, too many for the topic '
            f'"{self._settings.topic}" (its max.message.bytes, and at most {LARGEST_RECORD >> 20} MiB)'
        )

    def _step(self, parcels: list[Parcel]) -> Step:
        return Step(parcels, [value for parcel in parcels for value in self._rejections.pop(parcel.id, ())])
