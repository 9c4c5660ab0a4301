"""When each of a table's jobs is due, and what has gone wrong with them.

How often a repeated job may run, given what it costs the source.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

from headrace.connector.contract import THROTTLED_PATIENCE
from headrace.errors import Busy, Fault
from headrace.ledger.following import Follower
from headrace.timestamps.units import DAY, SECOND


class Pace:
    def __init__(self) -> None:
        self.due = 0.0
        self.slowed_to = 0.0
        """The interval in force, when it is longer than the configured one."""
        self._costs = deque([0.0] * 3, maxlen=3)

    def ran(self, began: float, cost: float, period: float, share: float) -> None:
        """A job may take `share` of the time. One slow run is a hiccup; two of the last three slow it down."""
        self._costs.append(cost)
        interval = median(self._costs) / share
        self.slowed_to = interval if interval > period else 0.0
        # On a common grid, the tables of a source are polled in one waking.
        self.due = began + interval if self.slowed_to else (began // period + 1) * period


Kind = Literal["poll", "recheck", "pass", "redate", "owed", "gaps", "request"]
RECHECK_PERIOD = 60.0
_QUIET_AFTER, _QUIET_PERIOD = 120.0, 30.0
_BUSY_RETRY = 0.25
_BUSY_PATIENCE = 30.0
_FIRST_RETRY = 2.0
_LONGEST_RETRY = 300.0
_LOSSES_IN_VAIN = 3


@dataclass
class Setback:
    fault: Fault
    since: float
    retry: float
    shown: bool


@dataclass
class Losses:
    """The connections that a job has lost in a row, without getting any further."""

    reached: tuple[int, int]
    since: float
    count: int = 0


@dataclass(eq=False)
class ScheduledTable:
    follower: Follower
    running: set[Kind] = field(default_factory=set)
    completed: set[Kind] = field(default_factory=set)
    setbacks: dict[Kind, Setback] = field(default_factory=dict)
    losses: dict[Kind, Losses] = field(default_factory=dict)
    polls: Pace = field(default_factory=Pace)
    rechecks: Pace = field(default_factory=Pace)
    gaps_due: float = 0.0

    def may_start(self, kind: Kind) -> float:
        """The earliest time, as far as its last run is concerned."""
        if kind in self.running:
            return math.inf
        return self.setbacks[kind].retry if kind in self.setbacks else 0.0

    def pass_is_due(self) -> bool:
        ledger = self.follower.ledger
        age = (ledger.source.now() - ledger.progress.last_pass) / SECOND
        # A negative age means that the clock has been set back.
        overdue = not -60 <= age < ledger.source.settings.back_fill_period
        return overdue or ledger.progress.pass_wanted or self.is_loading

    def poll_period(self, newest_of_source: int) -> float:
        ledger = self.follower.ledger
        period = ledger.shape.schedule.poll_period or ledger.source.settings.poll_period
        overtaken = ledger.shape.schedule.may_rest and ledger.progress.newest_instant < newest_of_source - DAY
        is_quiet = overtaken and ledger.source.monotonic() - self.follower.last_news > _QUIET_AFTER
        return max(period, _QUIET_PERIOD) if is_quiet else period

    @property
    def owes(self) -> bool:
        return bool(self.follower.ledger.progress.owed)

    @property
    def has_gaps(self) -> bool:
        return bool(self.follower.ledger.progress.unread)

    @property
    def left_of_once(self) -> list[Kind]:
        """The jobs that `run --once` has still to do, in order."""
        kinds: list[Kind] = ["recheck", "pass", "gaps"] if self.has_gaps else ["recheck", "pass"]
        return [kind for kind in kinds if kind not in self.completed]

    @property
    def is_loading(self) -> bool:
        return not self.follower.ledger.progress.last_pass

    def succeeded(self, kind: Kind) -> None:
        self.completed.add(kind)
        self.setbacks.pop(kind, None)
        self.losses.pop(kind, None)

    def lost_connection(self, kind: Kind, fault: Fault, now: float) -> None:
        """A read that ends every connection, as when a server kills long statements, is this table's fault."""
        ledger = self.follower.ledger
        reached = ledger.sender.values_sent, ledger.progress.pass_high
        if kind not in self.losses or self.losses[kind].reached != reached:
            self.losses[kind] = Losses(reached, now)
        losses = self.losses[kind]
        losses.count += 1
        if losses.count >= _LOSSES_IN_VAIN and now - losses.since >= _BUSY_PATIENCE:
            self.failed(kind, Fault(f"The connection is lost whenever it is read: {fault.reason}", fault.remedy), now)

    def failed(self, kind: Kind, fault: Fault, now: float) -> None:
        since = self.setbacks[kind].since if kind in self.setbacks else now
        asked = fault.retry_after if isinstance(fault, Busy) else 0
        passing = isinstance(fault, Busy) and now + asked - since < (THROTTLED_PATIENCE if asked else _BUSY_PATIENCE)
        # A source that is polled seldom, as one with a quota is, is asked no more often for being at fault.
        longest = max(_FIRST_RETRY * 5, min(self.poll_period(0), _LONGEST_RETRY)) if kind == "poll" else _LONGEST_RETRY
        wait = _BUSY_RETRY if passing else min(longest, max(_FIRST_RETRY, now - since))
        self.setbacks[kind] = Setback(fault, since, now + max(wait, asked), shown=not passing)

    def faults(self) -> list[Fault]:
        shown = [setback.fault for setback in list(self.setbacks.values()) if setback.shown]
        return list({fault.reason: fault for fault in shown}.values())
