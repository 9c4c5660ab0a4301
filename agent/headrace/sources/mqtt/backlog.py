"""The messages that waited at the broker: when they end, and whether it may have dropped others."""

import time
from collections.abc import Callable, Sequence

from headrace.base.clock import wall_clock
from headrace.connector.contract import Note
from headrace.sources.mqtt.client import Message
from headrace.sources.mqtt.settings import MqttSettings
from headrace.sources.mqtt.state import MqttState
from headrace.timestamps.units import DAY, MINUTE, SECOND, iso

_SETTLE_SECONDS, _SMALL_BATCH = 1.5, 5
_NEARLY = 0.9
"""Brokers differ in whether the messages in flight count towards their limit."""
_SHOWN_FOR, _MOST_SHOWN = DAY, 10
_CAUSES = {
    "queue": (
        "{queued:,} waited at the broker, which drops what its queue has no room for",
        "Raise its limit (Mosquitto: max_queued_messages), and set brokerQueueLimit to the same number.",
    ),
    "qos": (
        "some are published with QoS 0, which a broker need not queue",
        "Publish with QoS 1, where that is possible.",
    ),
    "session": ("the broker did not keep the session", "Turn on its persistence, and check sessionExpiry."),
}


class Backlog:
    """MQTT does not mark the end of a session's queue. But while it lasts, the broker keeps sending full batches."""

    def __init__(self, longest: float, may_exist: bool, began: int = 0) -> None:
        self._last_full = time.monotonic()
        self._deadline = self._last_full + longest
        self._largest = self._most_waiting = 0
        self._may_last, self._began = may_exist, began
        self._ended: int | None = None
        self.is_over = self.was_cut_short = False

    def may_hold(self, messages: Sequence[Message]) -> bool:
        if not messages or messages[-1].received < self._began:
            return False
        return self._may_last or (self._ended is not None and messages[0].received <= self._ended)

    @property
    def may_last(self) -> bool:
        return self._may_last

    def note(self, taken: int, storing: float, count_waiting: Callable[[], int]) -> None:
        now, self._largest = time.monotonic(), max(self._largest, taken)
        # Time spent on the disk is no sign of a quiet broker.
        self._last_full = now if taken >= max(_SMALL_BATCH, self._largest / 2) else self._last_full + storing
        if not self.is_over:
            self.was_cut_short = now > self._deadline + _SETTLE_SECONDS
            self.is_over = self.was_cut_short or now - self._last_full > _SETTLE_SECONDS
        if self._may_last and self.is_over:
            # A long queue fills the window each time, which a stream that is merely busy does not.
            waiting = count_waiting() if self.was_cut_short else 0
            self._most_waiting = max(self._most_waiting, waiting)
            if waiting < max(_SMALL_BATCH, self._most_waiting / 2):
                self._may_last, self._ended = False, wall_clock() if waiting else None


class Outages:
    """The spans in which messages may have been lost. They outlast a restart, as does one that is being made good."""

    def __init__(self, settings: MqttSettings, state: MqttState) -> None:
        self._state = state
        self._limit = settings.broker_queue_limit
        self._unnoticed = round(settings.command_timeout * SECOND)
        facts = state.facts("outages")
        self._heard: int = facts.get("heard", 0)
        """Up to when the link is known to have worked, with nothing left in the broker's queue."""
        self._last_qos_0: int = facts.get("qos 0", 0)
        self._queued: int = facts.get("queued", 0)
        self._gaps: list[tuple[int, int, str, int]] = facts.get("gaps", [])
        self._ended = wall_clock()

    def ended(self, has_lost_session: bool) -> None:
        """The agent has connected again."""
        self._ended = wall_clock()
        if has_lost_session:
            self._add("session")
        elif self._last_qos_0 > max(0, self._heard - DAY):
            self._add("qos")

    def stalled(self) -> None:
        self._ended = wall_clock()

    def note(self, messages: Sequence[Message], waited: bool, may_last: bool) -> None:
        if any(not (message.qos or message.retained) for message in messages):
            self._last_qos_0 = messages[-1].received
            self._state.set_fact("outages", "qos 0", self._last_qos_0)
        queued = self._queued
        if waited:
            self._queued += sum(not message.retained for message in messages)
            if self._queued >= self._limit * _NEARLY:
                self._add("queue")
        elif not may_last:
            self._queued = 0
            heard = messages[-1].received if messages else max(self._ended, wall_clock() - self._unnoticed)
            if messages or self._heard < self._ended or heard > self._heard + MINUTE:
                self._heard = heard
                self._state.set_fact("outages", "heard", heard)
        if queued != self._queued:
            self._state.set_fact("outages", "queued", self._queued)

    def _add(self, cause: str) -> None:
        others = [gap for gap in self._gaps if (gap[0], gap[2]) != (self._heard, cause)]
        self._gaps = [*others, (self._heard, self._ended, cause, self._queued)][-_MOST_SHOWN:]
        self._state.set_fact("outages", "gaps", self._gaps)

    def notes(self) -> list[Note]:
        notes = []
        for first, last, cause, queued in self._gaps:
            if wall_clock() - last < _SHOWN_FOR:
                span = f"from {iso(first // SECOND * SECOND)} to" if first else "before"
                why, remedy = _CAUSES[cause]
                text = f"Messages published {span} {iso(-(-last // SECOND) * SECOND)} may be missing"
                notes.append(Note(f"{text}: {why.format(queued=queued)}", remedy, warning=True))
        return notes
