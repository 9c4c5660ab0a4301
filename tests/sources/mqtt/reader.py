"""The connector's decoding and state, with no broker."""

import json
import zlib

from headrace.base.sqlite import open_store
from headrace.sources.mqtt.client import Message
from headrace.sources.mqtt.intake import Intake
from headrace.sources.mqtt.settings import MqttSettings
from headrace.sources.mqtt.state import FORMAT, MqttState

T = 1_767_225_600_000
"""2026-01-01, in milliseconds."""
NOW = (T + 60_000) * 1000


class Reader:
    def __init__(self, file=None, **settings):
        self.intake = Intake(
            MqttSettings.model_validate({"topics": "#"} | settings), MqttState(open_store(file, FORMAT))
        )

    def read(self, topic, payload, waited=False, **flags):
        """Gives (path, instant, value, quality) for each reading."""
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        flags = {"mid": zlib.crc32(data) & 0xFFFF} | flags  # a message comes again under the same packet identifier
        readings = self.intake.read([Message(topic, data, NOW, qos=1, **flags)], waited)
        self.intake.save()
        return [(path, when.local_time, value, when.quality) for path, when, value in readings]

    @property
    def said(self):
        return "\n".join(note.text for note in self.intake.notes())
