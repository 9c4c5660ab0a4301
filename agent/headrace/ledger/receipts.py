"""What each batch held, kept until the spool shows that every target has it. A lost batch can then be read again."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from headrace.ledger.database import LedgerFile
from headrace.timestamps.ranges import Range, covering
from headrace_proto.v1.spool_pb2 import Account, PublishRequest

MOST_RANGES = 20
_OF_SENDER = "FROM receipts WHERE epoch = ? AND lane = ?"
_BEYOND = 2**63 - 1

Sender = tuple[int, int]
"""An epoch and a lane."""


@dataclass
class Loss:
    batches: int = 0
    instants: defaultdict[int, list[Range]] = field(default_factory=lambda: defaultdict(list))
    """By part."""
    retractions: list[bytes] = field(default_factory=list)


class Receipts:
    def __init__(self, records: LedgerFile) -> None:
        self._records = records
        self._db = records.db

    def issue(self, request: PublishRequest, part: int, instants: Range, keep_batch: bool) -> None:
        """A retraction cannot be read again from the source, so it is kept whole."""
        sender = request.epoch, request.lane, request.number
        kept = request.batch if keep_batch else None
        self._db.execute("INSERT INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?)", (*sender, part, *instants, kept))
        self._note(*sender)

    def _note(self, epoch: int, lane: int, number: int) -> None:
        self._db.execute("REPLACE INTO senders VALUES (?, ?, ?)", (epoch, lane, number))

    @property
    def are_open(self) -> bool:
        return self._records.one("SELECT 1 FROM receipts") is not None

    def learn_of_unknown(self, accounts: Sequence[Account]) -> bool:
        """Whether the spool has had batches that these records know nothing of, as after a restore."""
        known = "SELECT number FROM senders WHERE epoch = ? AND lane = ?"
        unknown = [had for had in accounts if had.last > (self._records.one(known, had.epoch, had.lane) or 0)]
        for had in unknown:
            self._note(had.epoch, had.lane, had.last)
        return bool(unknown)

    def settle(self, accounts: Sequence[Account], unsent: Mapping[Sender, int]) -> Loss:
        """Closes the receipts of what was delivered or lost. `unsent` is as `Outbox.unsent` gives it."""
        by_sender: dict[Sender, Account] = {(had.epoch, had.lane): had for had in accounts}
        loss = Loss()
        for sender in self._senders():
            had, sent = by_sender.get(sender, Account(first=1)), unsent.get(sender, _BEYOND) - 1
            self._close(sender, had.first, min(had.delivered, sent))
            for first, last in (1, min(had.first - 1, sent)), (had.last + 1, sent):
                self._count_as_lost(sender, first, last, loss)
                self._close(sender, first, last)
        return loss

    def _senders(self) -> Iterator[Sender]:
        following = "SELECT epoch, lane FROM receipts WHERE (epoch, lane, number) > (?, ?, ?) LIMIT 1"
        sender = (-1, 0)
        while sender := self._db.execute(following, (*sender, _BEYOND)).fetchone():
            yield sender

    def _count_as_lost(self, sender: Sender, first: int, last: int, loss: Loss) -> None:
        lost = f"SELECT part, first, last, batch {_OF_SENDER} AND number BETWEEN ? AND ?"
        for part, oldest, newest, batch in self._db.execute(lost, (*sender, first, last)):
            loss.batches += 1
            if batch is not None:
                loss.retractions.append(batch)
                continue
            loss.instants[part].append((oldest, newest))
            if len(loss.instants[part]) > 50 * MOST_RANGES:
                loss.instants[part] = covering(loss.instants[part], MOST_RANGES)

    def _close(self, sender: Sender, first: int, last: int) -> None:
        self._db.execute(f"DELETE {_OF_SENDER} AND number BETWEEN ? AND ?", (*sender, first, last))
