"""The `mqtt` connector. Each batch is emitted, then noted in the memory, and only then acknowledged.

Turns messages into readings, leaving out those that were stored before.
"""

import secrets
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from functools import lru_cache

from xxhash import xxh3_128_digest

from headrace.base.clock import wall_clock
from headrace.connector.contract import Connector, Context, Emit, Note, Table
from headrace.errors import Fault
from headrace.sources.mqtt.client import HungUp, Link, Message, broker_of, connect
from headrace.sources.mqtt.json_payloads import JsonReader
from headrace.sources.mqtt.settings import MAX_PATH_LENGTH, MAX_PAYLOAD_BYTES, BadPayload, MqttSettings, covers, widest
from headrace.sources.mqtt.sparkplug import NAMESPACE, Sparkplug
from headrace.sources.mqtt.sparkplug_decode import rebirth_request
from headrace.sources.mqtt.state import Memory, Trouble, Troubles, as_fault
from headrace.sources.mqtt.tables import Messages, Reading
from headrace.timestamps.units import MINUTE

_TOPICS_CACHED = 20_000
_EXAMPLE_BYTES = 80


class Intake:
    """It writes to the memory, whose transaction must not end before the readings are on disk."""

    def __init__(self, settings: MqttSettings, memory: Memory) -> None:
        self.memory = memory
        self.troubles = Troubles(memory)
        self.sparkplug = Sparkplug(memory, self.troubles)
        self._payloads = settings.by_topic()
        self._readers = {
            topic: JsonReader(payloads, bool(settings.time_zone), self.troubles)
            for topic, payloads in self._payloads.items()
        }
        self._filter_of = lru_cache(_TOPICS_CACHED)(self._narrowest)

    def read(self, messages: Iterable[Message], waited: bool) -> list[Reading]:
        readings = []
        for message in messages:
            for reading in self._unless_stored(message, waited):
                if self.memory.admits(reading.path):
                    readings.append(reading)
                else:
                    self.troubles.add(Trouble.TOO_MANY_PATHS, reading.path)
        return readings

    def save(self) -> None:
        self.sparkplug.births.save()
        self.troubles.save()
        self.memory.prune()

    def notes(self) -> list[Note]:
        return self.troubles.notes() + self.sparkplug.notes()

    def _narrowest(self, topic: str) -> str | None:
        best = None
        for candidate in self._payloads:
            if covers(candidate, topic) and (best is None or covers(best, candidate)):
                best = candidate
        return best

    def _unless_stored(self, message: Message, waited: bool) -> list[Reading]:
        topic = message.topic[: MAX_PATH_LENGTH + 1]
        matched = self._filter_of(topic)
        # The session may still hold messages of a topic that was removed. An empty one only clears what is retained.
        if matched is None or not message.payload:
            return []
        digest = xxh3_128_digest(topic.encode() + b"\0" + message.payload)
        if message.retained and self.memory.knows_retained(topic, digest):
            return []
        if message.again and self.memory.was_stored(digest):
            return []
        self.memory.note_last(topic, digest, message.retained)
        try:
            readings = self._decoded(message, matched, waited)
        except BadPayload as flaw:
            example = message.payload[:_EXAMPLE_BYTES].decode(errors="replace")
            self.troubles.add(Trouble.BAD_PAYLOAD, f"{topic[:100]} had {example}", str(flaw))
            return []
        # With no timestamp, the same bytes may well be another reading, which must not be taken for this one.
        if message.qos and all(reading.when.is_own for reading in readings):
            self.memory.note_stored(digest)
        return readings

    def _decoded(self, message: Message, matched: str, waited: bool) -> list[Reading]:
        if message.too_large:
            raise BadPayload(f"it is over {MAX_PAYLOAD_BYTES >> 20} MB")
        if len(message.topic) > MAX_PATH_LENGTH:
            raise BadPayload(f"its topic has over {MAX_PATH_LENGTH:,} characters")
        stated = self._payloads[matched].format
        if stated == "sparkplug" or (stated == "auto" and message.topic.startswith(NAMESPACE)):
            return self.sparkplug.read(message, waited)
        return self._readers[matched].read(message)


_TICK = 0.25
_PREVIEW_SECONDS, _PREVIEW_READINGS = 3.0, 1000
_SETTLE_SECONDS, _SMALL_BATCH = 1.5, 5
_RIVALRY_HANG_UPS, _RIVALRY_WITHIN = 3, 5 * MINUTE


class _Backlog:
    """MQTT does not mark the end of a session's queue. But while it lasts, the broker keeps sending full batches."""

    def __init__(self, longest: float) -> None:
        self._last_full = time.monotonic()
        self._deadline = self._last_full + longest
        self._largest = 0
        self.is_over = self.was_cut_short = False

    def note(self, taken: int, storing: float) -> None:
        now, self._largest = time.monotonic(), max(self._largest, taken)
        # Time spent on the disk is no sign of a quiet broker.
        self._last_full = now if taken >= max(_SMALL_BATCH, self._largest / 2) else self._last_full + storing
        if not self.is_over:
            self.was_cut_short = now > self._deadline + _SETTLE_SECONDS
            self.is_over = self.was_cut_short or now - self._last_full > _SETTLE_SECONDS


class MqttConnector(Connector):
    def __init__(self, settings: MqttSettings, context: Context) -> None:
        self._settings = settings
        self._context = context
        self._client_id = settings.client_id.strip() or f"headrace-{context.site_name}-{context.alias}"
        self._filters = widest([each.topic for each in settings.topics])
        self._file = context.state_folder / "mqtt.db"
        self._table = Messages(settings.time_zone, self._preview)
        self._link: Link | None = None
        self._intake: Intake | None = None
        self._refusals: list[Note | Fault] = []
        self._opened = ExitStack()
        self._storing = threading.Lock()
        self._is_closed = False

    def catalog(self) -> list[Table]:
        if self._link is None:
            self._link = self._connect(persistent=self._context.mode != "answer")
            if self._context.mode == "answer":
                self._table.troubles = self._subscribe(self._link)
            else:
                with as_fault(self._file):
                    self._resume(self._link)
        return [self._table]

    def _connect(self, persistent: bool) -> Link:
        client_id = self._client_id if persistent else f"{self._client_id}-check-{secrets.token_hex(3)}"
        return connect(self._settings, broker_of(self._settings, self._context.address), client_id, persistent)

    def _resume(self, link: Link) -> None:
        memory = self._opened.enter_context(closing(Memory(self._file)))
        intake, session = Intake(self._settings, memory), f"{link.client_id} at {link.name}"
        subscribed = memory.facts("subscriptions").get(session)
        removed = [topic for topic in subscribed or () if topic not in self._filters]
        with memory.transaction():  # before subscribing, so that no subscription is ever unknown
            memory.set_fact("subscriptions", session, self._filters + removed)
            if removed:
                memory.forget_paths()
            if not link.resumed:
                intake.sparkplug.doubt_births()
                if subscribed is not None:
                    intake.troubles.add(Trouble.LOST_SESSION, session)
            elif len(self._hang_ups(memory)) >= _RIVALRY_HANG_UPS:
                intake.troubles.add(Trouble.RIVAL, session)
            intake.save()
        self._refusals = self._subscribe(link)
        for topic in removed:
            link.unsubscribe(topic)
            self._context.pulse()
        if removed:
            memory.set_fact("subscriptions", session, self._filters)
        self._intake = intake
        self._show(intake)

    def _hang_ups(self, memory: Memory) -> list[int]:
        return [at for at in memory.facts("link").get("hang-ups", ()) if wall_clock() - at < _RIVALRY_WITHIN]

    def _subscribe(self, link: Link) -> list[Note | Fault]:
        findings: list[Note | Fault] = []
        for topic in self._filters:
            granted = link.subscribe(topic)
            self._context.pulse()
            if granted.is_failure:
                reason = f'The broker refused the subscription to "{topic}": {granted}'
                findings.append(Fault(reason, "Allow this user to subscribe to it, or remove it from topics."))
            elif not granted.value:
                text = f'The broker grants only QoS 0 for "{topic}", so it queues nothing while the agent is away'
                findings.append(Note(text, "Allow QoS 1 at the broker.", warning=True))
        return findings

    def stream(self, emit: Emit) -> None:
        link, intake = self._link, self._intake
        assert link
        assert intake
        with as_fault(self._file):
            emit(self._table, self._table.columns_of([]))
            backlog = _Backlog(self._settings.command_timeout)
            while not (backlog.is_over and self._context.mode == "once"):
                messages = self._take(link, intake.memory)
                began = time.monotonic()
                with self._storing:
                    if self._is_closed:
                        return
                    self._store(link, intake, messages, link.resumed and not backlog.is_over, emit)
                backlog.note(len(messages), time.monotonic() - began)
        if backlog.was_cut_short:
            note = Note("Messages were still coming after commandTimeout", "The rest wait at the broker.", warning=True)
            self._table.troubles = [*self._table.troubles, note]

    def _take(self, link: Link, memory: Memory) -> list[Message]:
        try:
            return link.take(_TICK)
        except HungUp:
            with self._storing:
                if not self._is_closed:
                    memory.set_fact("link", "hang-ups", [*self._hang_ups(memory)[-_RIVALRY_HANG_UPS:], wall_clock()])
            raise

    def _store(self, link: Link, intake: Intake, messages: Sequence[Message], waited: bool, emit: Emit) -> None:
        with intake.memory.transaction():
            readings = intake.read(messages, waited)
            if dropped := link.take_dropped():
                intake.troubles.add(Trouble.OVERFLOW, link.name, times=dropped)
            requests = intake.sparkplug.take_rebirth_topics() if self._settings.request_rebirth else []
            intake.save()
            self._show(intake)
            if readings:
                emit(self._table, self._table.columns_of(readings))
        link.acknowledge(messages)
        for topic in requests:
            link.publish(topic, rebirth_request(wall_clock()))

    def _show(self, intake: Intake) -> None:
        self._table.labels = intake.sparkplug.births.labels
        self._table.troubles = [*self._refusals, *intake.notes()]

    def _preview(self) -> tuple[list[Reading], list[Note]]:
        """Listens in a session of its own, so it takes nothing from the agent's."""
        with ExitStack() as opened, as_fault(self._file):
            link = self._link if self._context.mode == "answer" else None
            if link is None:
                link = opened.enter_context(closing(self._connect(persistent=False)))
                self._subscribe(link)
            intake = Intake(self._settings, opened.enter_context(closing(Memory.rehearsal(self._file))))
            readings: list[Reading] = []
            deadline = time.monotonic() + _PREVIEW_SECONDS
            while time.monotonic() < deadline and len(readings) < _PREVIEW_READINGS:
                messages = link.take(_TICK)
                link.acknowledge(messages)
                self._context.pulse()
                if readings and not messages:
                    break
                readings += intake.read(messages, waited=False)
            notes = intake.notes()
        if not readings and not notes:
            text = f"Nothing is retained, and nothing was published in {_PREVIEW_SECONDS:g} s"
            notes = [Note(text, "Topics match in exact letter case, and a broker may hide those a user may not read.")]
        return readings, notes

    def check(self) -> list[Note]:
        assert self._link
        link = self._link
        notes = [Note(f'MQTT {link.version} at {link.name}. The agent\'s session is "{self._client_id}".')]
        if self._settings.password and not broker_of(self._settings, self._context.address).use_tls:
            notes.append(Note("The password travels in the clear", "Turn on useTls.", warning=True))
        return notes

    def close(self) -> None:
        with self._storing:  # a batch that is on disk is acknowledged first, or it would come again
            self._is_closed = True
            self._opened.close()
        if self._link:
            if self._intake:
                self._link.confirm()
            self._link.close()
