"""Turns messages into values, leaving out those that were stored before."""

from collections.abc import Iterable
from functools import lru_cache

from xxhash import xxh3_128_digest

from headrace.connector.contract import Note
from headrace.sources.mqtt.client import Message
from headrace.sources.mqtt.incidents import Incident, IncidentCounts
from headrace.sources.mqtt.json_payloads import JsonReader
from headrace.sources.mqtt.limits import MAX_PATH_LENGTH, MAX_PAYLOAD_BYTES, BadPayload
from headrace.sources.mqtt.settings import MqttSettings
from headrace.sources.mqtt.sparkplug import NAMESPACE, Sparkplug
from headrace.sources.mqtt.state import MqttState
from headrace.sources.mqtt.tables import PathValue
from headrace.sources.mqtt.topics import covers

_TOPICS_CACHED = 20_000
_EXAMPLE_BYTES = 80


class Intake:
    """It writes to the state file, whose transaction must not end before the readings are on disk."""

    def __init__(self, settings: MqttSettings, state: MqttState) -> None:
        self.state = state
        self.incidents = IncidentCounts(state)
        self.sparkplug = Sparkplug(state, self.incidents)
        self._payloads = settings.by_topic()
        self._readers = {
            topic: JsonReader(payloads, bool(settings.time_zone), self.incidents)
            for topic, payloads in self._payloads.items()
        }
        self._filter_of = lru_cache(_TOPICS_CACHED)(self._narrowest)

    def read(self, messages: Iterable[Message], waited: bool) -> list[PathValue]:
        readings = []
        for message in messages:
            for reading in self._unless_stored(message, waited):
                if self.state.admits(reading.path):
                    readings.append(reading)
                else:
                    self.incidents.add(Incident.TOO_MANY_PATHS, reading.path)
        return readings

    def save(self) -> None:
        self.sparkplug.births.save()
        self.incidents.save()
        self.state.prune()

    def notes(self) -> list[Note]:
        return self.incidents.notes() + self.sparkplug.notes()

    def _narrowest(self, topic: str) -> str | None:
        best = None
        for candidate in self._payloads:
            if covers(candidate, topic) and (best is None or covers(best, candidate)):
                best = candidate
        return best

    def _unless_stored(self, message: Message, waited: bool) -> list[PathValue]:
        topic = message.topic[: MAX_PATH_LENGTH + 1]
        matched = self._filter_of(topic)
        # The session may still hold messages of a topic that was removed. An empty one only clears what is retained.
        if matched is None or not message.payload:
            return []
        digest = xxh3_128_digest(topic.encode() + b"\0" + message.payload)
        if message.retained and self.state.knows_retained(topic, digest):
            return []
        if message.again and self.state.was_stored(digest):
            return []
        self.state.note_last(topic, digest, message.retained)
        try:
            readings = self._decoded(message, matched, waited)
        except BadPayload as flaw:
            example = message.payload[:_EXAMPLE_BYTES].decode(errors="replace")
            self.incidents.add(Incident.BAD_PAYLOAD, f"{topic[:100]} had {example}", str(flaw))
            return []
        # With no timestamp, the same bytes may well be another reading, which must not be taken for this one.
        if message.qos and all(reading.when.is_own for reading in readings):
            self.state.note_stored(digest)
        return readings

    def _decoded(self, message: Message, matched: str, waited: bool) -> list[PathValue]:
        if message.too_large:
            raise BadPayload(f"it is over {MAX_PAYLOAD_BYTES >> 20} MB")
        if len(message.topic) > MAX_PATH_LENGTH:
            raise BadPayload(f"its topic has over {MAX_PATH_LENGTH:,} characters")
        stated = self._payloads[matched].format
        if stated == "sparkplug" or (stated == "auto" and message.topic.startswith(NAMESPACE)):
            return self.sparkplug.read(message, waited)
        return self._readers[matched].read(message)
