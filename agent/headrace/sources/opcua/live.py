"""Turns what the subscriptions report into samples, and marks where a node's values have a hole."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from asyncua import ua

from headrace.base.clock import wall_clock
from headrace.batches.by_path import BAD
from headrace.connector.tags import Sample
from headrace.connector.troubles import Troubles
from headrace.sources.opcua.browse import Variable
from headrace.sources.opcua.decode import DataValue
from headrace.sources.opcua.status_codes import name_of, quality_of
from headrace.sources.opcua.subscriptions import Subscriptions
from headrace.sources.opcua.troubles import UNMONITORED, VANISHED


class Trail:
    """What has been sent of each path. It outlives a connection, so that the next one can mark the outage."""

    def __init__(self) -> None:
        self.heard = 0
        """When the server last reported, by its own clock."""
        self.newest: dict[str, int] = {}
        self.voided: set[str] = set()
        self._cut_off: dict[str, int] = {}

    def resume(self, without_history: Collection[str]) -> None:
        """The next reading of each of these paths tells whether it has changed unseen."""
        self._cut_off = {
            path: self._cut_off.get(path) or max(self.heard, self.newest[path] + 1)
            for path in without_history
            if path in self.newest and path not in self.voided
        }

    def void(self, paths: Iterable[str]) -> list[Sample]:
        """A bad value for each path that had a value and is now out of reach."""
        now, lost = wall_clock(), [path for path in paths if path in self.newest and path not in self.voided]
        self.voided.update(lost)
        self.newest |= {path: max(now, self.newest[path] + 1) for path in lost}
        return [Sample(path, self.newest[path], None, BAD) for path in lost]

    def samples(self, readings: Iterable[tuple[str, DataValue]]) -> list[Sample]:
        now, samples = wall_clock(), []
        for path, (value, status, timestamp) in readings:
            instant = timestamp or max(now, self.newest.get(path, 0) + 1)
            if self._cut_off and (cut := self._cut_off.pop(path, instant)) < instant:
                samples.append(Sample(path, cut, None, BAD))
            if path in self.voided:
                self.voided.remove(path)
                if instant <= self.newest[path]:  # or the bad value would stay the newest
                    instant = max(now, self.newest[path] + 1)
            self.newest[path] = instant
            samples.append(Sample(path, instant, value, quality_of(status)))
        return samples


Present = Callable[[Sequence[str]], list[tuple[str, DataValue]]]


class Stream:
    def __init__(self, subscriptions: Subscriptions, trail: Trail, troubles: Troubles, present: Present) -> None:
        self._subscriptions, self._trail, self._troubles, self._present = subscriptions, trail, troubles, present
        self._monitored: dict[str, ua.NodeId] = {}
        self._unheard: set[str] = set()

    def follow(self, variables: Mapping[str, Variable]) -> list[Sample]:
        """Monitors these and no others. Nodes that were refused are tried again."""
        wanted = {path: variable.node for path, variable in variables.items()}
        self._drop([path for path, node in self._monitored.items() if wanted.get(path) != node])
        new = {path: node for path, node in wanted.items() if path not in self._monitored}
        refused = self._subscriptions.add(new)
        self._monitored |= {path: node for path, node in new.items() if path not in refused}
        self._unheard.update(new)
        vanished = self._trail.newest.keys() - wanted
        self._troubles.replace(UNMONITORED, {path: name_of(code) for path, code in refused.items()})
        self._troubles.replace(VANISHED, dict.fromkeys(sorted(vanished), ""))
        return self._trail.void([*vanished, *refused])

    def next_samples(self) -> tuple[list[Sample], Collection[str]]:
        """With the paths whose last sample is a present value, as a subscription's first one is."""
        changes, published, follows_a_gap = self._subscriptions.next_report()
        counts = Counter(path for path, _ in changes if path in self._unheard)
        self._unheard -= counts.keys()
        restated = set(self._monitored) if follows_a_gap else {path for path, count in counts.items() if count == 1}
        if follows_a_gap:
            changes += self._present(list(self._monitored))
        gone = {path: "" for path, reading in changes if reading.status == ua.StatusCodes.BadNodeIdUnknown}
        samples = self._trail.samples(
            change for change in changes if change[1].status != ua.StatusCodes.BadNodeIdUnknown
        )
        self._trail.heard = published or self._trail.heard
        if gone:  # an item need not come back to life with its node
            self._drop(list(gone))
            self._troubles.update(VANISHED, gone)
        return samples + self._trail.void(gone), restated

    def _drop(self, paths: Sequence[str]) -> None:
        self._subscriptions.remove(paths)
        for path in paths:
            del self._monitored[path]
