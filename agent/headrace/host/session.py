"""A connector together with its ledger."""

import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from headrace.base.clock import wall_clock
from headrace.base.memory import GIVE_BACK_PERIOD, give_back_memory
from headrace.connector.contract import BrokenTable, Mode, Route, Table
from headrace.errors import Fault
from headrace.host.catalog import Catalog
from headrace.host.connector_handle import ConnectorHandle
from headrace.host.lacks import Lacks
from headrace.host.scheduler import Scheduler
from headrace.host.stream import Stream
from headrace.ledger.jobs.recover import check_ledger, check_spool, unrecovered
from headrace.ledger.jobs.shortfalls import follow_refused, note_discarded
from headrace.ledger.source import SourceLedger
from headrace.ledger.store.file import LedgerFile
from headrace.ledger.store.outbox import Outbox, Revisions
from headrace.ledger.table import TableLedger
from headrace.timestamps.ranges import Range
from headrace_proto.v1.batch_pb2 import Batch
from headrace_proto.v1.spool_pb2 import AccountResponse

CATALOG_PERIOD = 60.0
_PERIOD_IN_DOUBT = 5.0
_DESCRIBED_AT_ONCE = 50
"""Each takes several statements, and no table is polled meanwhile."""
_TIDY_PERIOD = 5.0
_QUIET_ACCOUNT_PERIOD = 30.0
"""While the spool holds nothing of this source, and says the same each time."""
FIRST_ACCOUNT_RETRY = 0.05


def _next_multiple(period: float) -> float:
    """Heartbeats are on the same grid, so gRPC's threads wake once for both."""
    return (time.monotonic() // period + 1) * period


class Session:
    def __init__(
        self,
        handle: ConnectorHandle,
        path: Path,
        mode: Mode,
        header: Batch,
        revisions: Revisions,
        wake_sender: Callable[[], None] | None,
        wake_host: Callable[[], None],
        between_steps: Callable[[], None] = lambda: None,
        ask_spool: Callable[[Sequence[int]], AccountResponse | None] = lambda _noted: None,
    ) -> None:
        """Without `wake_sender` it is a dry run: nothing is sent or kept."""
        self.handle = handle
        self.alias = header.source
        self.routes: Sequence[Route] = []
        self._mode = mode
        self._wake_host = wake_host
        self._stream: Stream | None = None
        self.file = LedgerFile(path, dry_run=wake_sender is None)
        try:
            self.outbox = Outbox(self.file, revisions, wake_sender)
            self.catalog = Catalog(self.file, header.source)
        except sqlite3.Error:
            self.file.close()  # or Windows would not let a damaged file be moved
            raise
        self.source = SourceLedger(self.file, self.outbox, handle.settings, header, wall_clock, time.monotonic)
        self.scheduler = Scheduler(self.source, mode, between_steps)
        self._is_cataloged = False
        self._has_pushed = False
        self._listed = 0.0
        self._shares: deque[list[str]] = deque()
        """The origins of the tables that are still to be described in this period, a few at a time."""
        self._share_due = self._share_period = 0.0
        self._tidied = 0.0
        self._gave_back = time.monotonic()
        self.accounted = False
        self.account = AccountResponse()
        """What the spool last said of this source."""
        self._ask_spool = ask_spool
        self._accounts_due = self._quiet_until = 0.0
        self._lost: dict[TableLedger, list[Range]] = {}
        self.losses: dict[int, Fault] = {}
        """Under `once`, by table: what the spool lost and the source could not give again."""

    def relist(self) -> None:
        """The next `refresh` lists the tables, however lately that was done."""
        self._is_cataloged = False

    def refresh(self) -> bool:
        """Connects and lists the tables, if that is due. Returns whether it was."""
        if self.scheduler.catalog_is_stale:
            self.relist()
        if is_due := not self._is_cataloged:
            self._take(self.handle.connector.catalog())
            self._begin_period()
        elif self._mode == "run":
            is_due = self._list_again()
        if not self._stream and self._mode != "answer" and self._has_pushed:
            self._stream = Stream(self.handle.connector, self._wake_host, self.handle.shaped)
        return is_due

    def _list_again(self) -> bool:
        """Each table is described once in `CATALOG_PERIOD`. One that is at fault is described more often."""
        scheduler, connector, now = self.scheduler, self.handle.connector, time.monotonic()
        is_routine = now >= self._share_due
        if not (is_routine or ((scheduler.in_doubt or scheduler.broken) and now - self._listed >= _PERIOD_IN_DOUBT)):
            return False
        if connector.relist is None:
            self._take(connector.catalog())
            self._begin_period()
            return True
        listed = connector.relist(scheduler.in_doubt.union(self._shares[0] if is_routine else ()))
        if is_routine:
            self._shares.popleft()
            self._share_due = time.monotonic() + self._share_period
        if not self._shares or not scheduler.has(listed):
            self._take(listed)
        if not self._shares:
            self._begin_period()
        scheduler.in_doubt.clear()
        self._listed = time.monotonic()
        return True

    def _take(self, listed: Sequence[Table | BrokenTable]) -> None:
        self.scheduler.refresh(listed)
        self._has_pushed = any(ledger.table.pushed for ledger in self.ledgers)
        self.routes = self.handle.connector.routes()
        self.catalog.update(self.scheduler, self.routes, now=True)
        self._is_cataloged, self._listed = True, time.monotonic()

    def _begin_period(self) -> None:
        origins = [ledger.shape.origin for ledger in self.ledgers] if self.handle.connector.relist else []
        starts = range(0, max(1, len(origins)), _DESCRIBED_AT_ONCE)
        self._shares = deque(origins[start : start + _DESCRIBED_AT_ONCE] for start in starts)
        self._share_period = CATALOG_PERIOD / len(self._shares)
        self._share_due = time.monotonic() + self._share_period

    @property
    def is_done(self) -> bool:
        """Under `once`."""
        return self.scheduler.is_done and (self._stream is None or self._stream.has_ended)

    @property
    def ledgers(self) -> list[TableLedger]:
        return [table.ledger for table in self.scheduler.tables]

    def turn(self) -> float:
        if self._stream:
            self._stream.store(self.scheduler)
        wait = self.scheduler.turn()
        self.catalog.update(self.scheduler, self.routes, now=False)
        while self._lost and self.scheduler.is_done:
            ledger, instants = self._lost.popitem()
            if fault := unrecovered(ledger, instants):
                self.losses[ledger.state.id] = fault
        if time.monotonic() - self._tidied > _TIDY_PERIOD:
            self._tidied = time.monotonic()
            self.outbox.tidy()
        if time.monotonic() - self._gave_back > GIVE_BACK_PERIOD:
            self._gave_back = time.monotonic()
            self.file.drop_cached_pages()
            give_back_memory()
        return wait

    def check_accounts(self) -> list[Fault]:
        """Compares the ledger with the spool, if that is due, and says what either has lost."""
        if time.monotonic() < self._accounts_due:
            return []
        self._accounts_due = _next_multiple(_TIDY_PERIOD if self.accounted else FIRST_ACCOUNT_RETRY)
        if time.monotonic() < self._quiet_until and not self.outbox.receipts.are_open:
            return []
        former, unsent = self.account, self.outbox.unsent()  # before asking, so that the answer covers all the rest
        if not self.update_account():
            return []
        is_quiet = self._mode == "run" and self.accounted and self.account == former and not former.refused
        self._quiet_until = _next_multiple(_QUIET_ACCOUNT_PERIOD) if is_quiet else 0.0
        accounts = self.account.accounts
        behind = None if self.accounted else check_ledger(self.source, self.ledgers, accounts)
        lost = check_spool(self.source, self.ledgers, accounts, unsent)
        self.accounted = True
        if lost and self._mode == "once":
            self._lost |= {each: list(found) for each in self.ledgers if (found := each.state.backlog.lost_ranges)}
        return [fault for fault in (behind, lost) if fault]

    def update_account(self, account: AccountResponse | None = None) -> bool:
        """Returns whether the spool answered. `account` is for a host that has no spool to ask."""
        account = account or self._ask_spool(())
        while account:
            self.account = account
            self.outbox.targets.follow_moves(account.moved)
            follow_refused(self.source, account)
            if account.discarded:
                note_discarded(self.source, account.discarded)
            if self.outbox.is_dry_run or not account.discarded:
                return True
            account = self._ask_spool([each.id for each in account.discarded])
        return False

    def lacks(self, more_unreadable: Iterable[int] = ()) -> Lacks:
        unreadable = {*more_unreadable, *(ledger.state.id for ledger in self.ledgers if not ledger.table.has_history)}
        return Lacks(self.file, self.outbox.targets, self.alias, self.account, unreadable)

    def disconnect(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            stream.close()
        self.scheduler.interrupt()
        self.handle.close()
        self._is_cataloged = False

    def close(self) -> None:
        self.catalog.finish(self.scheduler, self.routes)
        self.outbox.tidy()
        if self.file.has_room(0):
            self.file.give_back_disk()  # that of the last batches
        self.abandon()

    def abandon(self) -> None:
        self.disconnect()
        self.file.close()
