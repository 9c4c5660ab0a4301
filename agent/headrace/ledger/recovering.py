"""Reads again from the source whatever cannot be shown to be delivered or on its way."""

from collections.abc import Sequence

from headrace.errors import Fault
from headrace.ledger.auditing import resend
from headrace.ledger.context import SourceLedger, Steps
from headrace.ledger.following import Follower
from headrace.ledger.parts import Part
from headrace.ledger.receipts import MOST_RANGES
from headrace.ledger.table_ledger import TableLedger
from headrace.timestamps.ranges import Range, covering
from headrace.timestamps.units import iso
from headrace_proto.v1.spool_pb2 import Account


def check_records(source: SourceLedger, followers: Sequence[Follower], accounts: Sequence[Account]) -> Fault | None:
    """What happened, if the local records are behind the spool."""
    with source.records.transaction():
        if not source.outbox.receipts.learn_of_unknown(accounts):
            return None
        for follower in followers:
            if follower.ledger.progress.last_pass:
                follower.passes.want(whole=True)
    return Fault(
        "The local records know less than this source has sent: they were deleted, or restored from an older copy",
        "Every table that has history is read again, and whatever the records lack is sent again.",
    )


def check_spool(
    source: SourceLedger, followers: Sequence[Follower], accounts: Sequence[Account], unsent: dict[tuple[int, int], int]
) -> Fault | None:
    """What happened, if the spool is behind the local records."""
    parts = {follower.ledger.part.id: follower.ledger.part for follower in followers}
    with source.outbox.transaction():
        loss = source.outbox.receipts.settle(accounts, unsent)
        for batch in loss.retractions:
            source.outbox.add_again(batch)
        for number, instants in loss.instants.items():
            part = parts.get(number) or Part(source.records, number)
            part.progress.owed = covering([*part.progress.owed, *instants], MOST_RANGES)
            part.save()
    if not loss.batches:
        return None
    lost: list[Range] = covering((each for instants in loss.instants.values() for each in instants), most=1)
    span = "".join(f", with rows from {iso(first)} to {iso(last)}" for first, last in lost)
    remedy = "Those rows are read again and sent, as far as the source still holds them."
    pushed_only = {follower.ledger.part.id for follower in followers if not follower.ledger.table.has_history}
    if gone := pushed_only & loss.instants.keys():
        lament = "values that had not reached a target are lost, as the source has no history."
        remedy = f"Those {lament}" if gone == loss.instants.keys() else f"{remedy} Pushed {lament}"
    return Fault(
        f"The spool cannot account for {loss.batches:,} of this source's batches{span}: "
        "it was damaged, deleted or restored from an older copy",
        remedy,
    )


def send_owed(ledger: TableLedger) -> Steps[None]:
    while ledger.progress.owed:
        owed = ledger.progress.owed
        yield from resend(ledger, *owed[-1])
        if ledger.progress.owed is owed:  # else more was lost meanwhile, perhaps of this very range
            ledger.progress.owed = owed[:-1]
            ledger.save()
