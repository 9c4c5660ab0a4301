"""The event stream of each dataset, and a test of the link while they are all silent."""

import threading
import time
from contextlib import suppress

from headrace.clients.timebase import STREAM_IDLE_SECONDS, TimebaseClient
from headrace.connector.contract import Emit
from headrace.connector.tags import as_columns
from headrace.connector.troubles import Trouble
from headrace.errors import Busy, Fault, Unreachable
from headrace.sources.timebase.history import DatasetTable

_NOT_STREAMED = Trouble("Datasets whose live stream fails", "Meanwhile their history is read about once a minute.")
_RETRY_SECONDS = 10.0


class Live:
    def __init__(self, client: TimebaseClient, closed: threading.Event, patience: float) -> None:
        """After `patience` seconds of silence, the link is tested."""
        self._client, self._closed, self._patience = client, closed, patience
        self._heard = time.monotonic()

    def watch_link(self, _emit: Emit) -> None:
        while not self._closed.wait(self._heard + self._patience - time.monotonic()):
            if time.monotonic() - self._heard >= self._patience:
                with suppress(Busy):
                    self._client.datasets()
                self._heard = time.monotonic()

    def follow(self, table: DatasetTable, emit: Emit) -> None:
        while not self._closed.is_set():
            try:
                self._listen(table, emit)
            except Unreachable:
                raise
            except Fault as fault:  # it is this dataset's alone, and rechecks go on
                table.troubles.replace(_NOT_STREAMED, {table.name: fault.reason})
                self._closed.wait(_RETRY_SECONDS)

    def _listen(self, table: DatasetTable, emit: Emit) -> None:
        """Returns from a stream that has long been silent, as it may have died unnoticed."""
        with self._client.stream(table.name, self._closed) as arrivals:
            table.troubles.replace(_NOT_STREAMED, {})
            emit.soon(table, as_columns([]))
            heard = time.monotonic()
            try:
                for tag, tvq in arrivals:
                    if tag in table.labels:
                        emit.soon(table, as_columns([table.sample(tag, tvq)]))
                    heard = self._heard = time.monotonic()
            except Unreachable:
                if time.monotonic() - heard >= STREAM_IDLE_SECONDS - 1:
                    return
                raise
        raise Unreachable(f'The Historian has ended the stream of "{table.name}"', "See its log, if this goes on.")
