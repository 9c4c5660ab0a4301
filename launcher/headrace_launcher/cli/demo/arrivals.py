"""Reads the demo's values back from the broker."""

import threading
from datetime import datetime
from queue import SimpleQueue
from typing import Self

from headrace.base.text import counted
from headrace.errors import Fault
from headrace.targets.registry import follow_target
from headrace.targets.settings import TargetSettings
from headrace_launcher.terminal import output
from headrace_launcher.terminal.records import Record, describe, parse


class Arrivals:
    def __init__(self, target: TargetSettings, device: str, history: int, history_end: datetime) -> None:
        """`history` values are dated up to `history_end`. Of those, one a table is shown."""
        self.count = 0
        self.fault: Fault | None = None
        self._history_due = self._history = history
        self._history_end = history_end.timestamp() * 1e6
        self._tables_shown: set[str] = set()
        self._records: SimpleQueue[Record] = SimpleQueue()
        self._stop = threading.Event()
        self._reader = threading.Thread(target=self._read, args=(target, device), daemon=True)

    def __enter__(self) -> Self:
        self._reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._reader.join(1)

    def show(self) -> None:
        while not self._records.empty():
            record = self._records.get()
            self.count += 1
            if record["tsSource"] > self._history_end:
                output.show(describe(record))
                continue
            if (table := record["path"].rpartition("/")[0]) not in self._tables_shown:
                self._tables_shown.add(table)
                output.show(describe(record))
            self._history_due -= 1
            if not self._history_due:
                output.show(f"All {counted(self._history, 'value')} of history have arrived.", colour="green")

    def _read(self, target: TargetSettings, device: str) -> None:
        while not self._stop.is_set():
            try:
                for line in follow_target(target, True, self._stop):
                    record = parse(line)
                    if record and record.get("deviceID") == device and record["kind"] != "status":
                        self._records.put(record)
            except Fault as fault:  # a real broker may be slow to come up, or to create the topic
                self.fault = fault
                if self.count:  # starting over would count values twice
                    return
                self._stop.wait(1)
