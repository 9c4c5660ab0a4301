"""The host's status for other threads, which never look at the ledger or the scheduler themselves."""

import threading
from collections.abc import Callable
from copy import deepcopy

from headrace_proto.v1.source_pb2 import SourceServiceStatusResponse

_PATIENCE = 0.05
"""A host that takes longer is in the middle of a call to its connector, and has nothing new to say."""


class Snapshot:
    def __init__(self, describe: Callable[[], SourceServiceStatusResponse], wake_host: Callable[[], None]) -> None:
        self._describe = describe
        self._wake_host = wake_host
        self._taken = threading.Condition()
        self._is_wanted = False
        self._latest = describe()

    def take(self) -> SourceServiceStatusResponse:
        """On the host's thread."""
        with self._taken:
            self._latest, self._is_wanted = self._describe(), False
            self._taken.notify_all()
        return deepcopy(self._latest)

    def take_if_wanted(self) -> None:
        if self._is_wanted:
            self.take()

    def get(self) -> SourceServiceStatusResponse:
        """From any other thread. It is fresh unless the host is busy."""
        with self._taken:
            if not self._is_wanted:
                self._is_wanted = True
                self._wake_host()
                self._taken.wait(_PATIENCE)
        return deepcopy(self._latest)
