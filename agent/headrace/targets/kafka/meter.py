"""Counts the bytes on the wire. Only librdkafka's statistics know them, since it compresses out of sight."""

from typing import Any

import orjson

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
