"""Reads ranges of history whole, although a server may cut any reply short and keep either end of it."""

from collections.abc import Collection, Generator, Mapping, Sequence
from typing import NamedTuple

from headrace.clients.halving import in_lots
from headrace.clients.http_replies import TooLarge
from headrace.connector.troubles import Troubles
from headrace.connector.windows import Incomplete, TooMany
from headrace.errors import Fault
from headrace.sources.i3x.client import Bulk, Failure, I3xClient
from headrace.sources.i3x.troubles import NO_HISTORY
from headrace.sources.i3x.values import Update, updates_of
from headrace.timestamps.units import SECOND, iso

_IDS_A_CALL = 100
_MAX_BYTES = 4 * 2**20
_KEEPS_NONE = 501
"""The status of an object that has no history, and so no gap to fill."""


class _Ask(NamedTuple):
    ids: Sequence[str]
    low: int
    high: int


class History:
    def __init__(self, client: I3xClient, troubles: Troubles) -> None:
        self._client, self._troubles = client, troubles
        self._listed: Collection[str] = ()

    def read(self, ids: Sequence[str], low: int, high: int) -> Generator[list[Update], None, None]:
        asks, failures = [_Ask(some, low, high) for some in in_lots(ids, _IDS_A_CALL)], dict[str, Failure]()
        while asks:
            ask = asks.pop()
            try:
                found = self._ask(ask)
            except TooLarge:
                if ask.high - ask.low > SECOND or len(ask.ids) == 1:
                    raise TooMany from None
                asks += _by_ids(ask)
                yield []
                continue
            with self._client.understood():
                readings = [(name, each) for name, own in found.results.items() for each in own["values"] or ()]
            updates = updates_of(readings, self._troubles)
            updates = [update for update in updates if ask.low <= update.instant < ask.high]
            if found.is_cut:
                asks += _smaller(ask, updates)
                yield []
            else:
                failures |= found.failures
                yield updates
        if failures and len(failures) == len(ids) and all(map(_may_pass, failures.values())):
            # The host then keeps its place, and reads the gap however long this lasts.
            name, failure = next(iter(failures.items()))
            raise Fault(f"The server cannot give the history of {name}: {failure.text}", "See the server's log.")
        self._show(ids, failures)
        if unread := [name for name, failure in failures.items() if failure.status != _KEEPS_NONE]:
            raise Incomplete(unread)

    def _show(self, ids: Sequence[str], failures: Mapping[str, Failure]) -> None:
        for passing in True, False:
            cases = {name: failure.text for name, failure in failures.items() if _may_pass(failure) == passing}
            self._troubles.update(NO_HISTORY._replace(is_fault=passing), cases, mended=ids)

    def keep_to(self, listed: Collection[str]) -> None:
        """An object that has gone is no longer a trouble."""
        self._show([name for name in self._listed if name not in listed], {})
        self._listed = listed

    def _ask(self, ask: _Ask) -> Bulk:
        # The i3X guide does not say whether a range includes its ends.
        times = {"startTime": iso(max(0, ask.low - 1)), "endTime": iso(ask.high), "maxDepth": 1}
        return self._client.bulk("objects/history", ask.ids, times, _MAX_BYTES)


def _may_pass(failure: Failure) -> bool:
    return failure.status in (408, 429) or (failure.status >= 500 and failure.status != _KEEPS_NONE)


def _smaller(ask: _Ask, given: Sequence[Update]) -> list[_Ask]:
    """Parts it in the middle of what was given, so that one part is likely to fit."""
    instants = sorted({update.instant for update in given})
    if len(instants) > 1:
        middle = instants[len(instants) // 2]
    elif len(ask.ids) > 1:
        return _by_ids(ask)
    elif instants and ask.high - ask.low > 1:
        middle = max(instants[0], ask.low + 1)
    elif ask.high - ask.low > SECOND:
        middle = (ask.low + ask.high) // 2
    else:
        reason = f"The server cuts the history of {ask.ids[0]} short at {iso(ask.low)}, however little is asked for"
        raise Fault(reason, "Raise the server's limit on a reply.")
    return [ask._replace(high=middle), ask._replace(low=middle)]


def _by_ids(ask: _Ask) -> list[_Ask]:
    return [ask._replace(ids=half) for half in in_lots(ask.ids, (len(ask.ids) + 1) // 2)]
