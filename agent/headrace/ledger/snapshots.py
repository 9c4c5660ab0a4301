"""Dates the rows of a table that has no timestamp: each keeps the time at which it was first read as it is now."""

from collections import defaultdict, deque
from contextlib import closing

from headrace.connector.rows import BEGINNING, END, LOCAL_TIME, Rows
from headrace.errors import Fault
from headrace.ledger.comparing import FINGERPRINT, SERIES_ID, Comparer
from headrace.ledger.entries import Entries, Entry
from headrace.ledger.paging import Pager

MAX_ROWS = 200_000


def read_whole(pager: Pager) -> Rows:
    """In one step, so that no other read can come between this one and its comparison."""
    with closing(pager.pages(BEGINNING, END, ordered=False)) as pages:
        for page in pages:
            if pager.fetched > MAX_ROWS:
                break
            if page:
                return page.rows
    raise Fault(
        f"It has no timestamp and more than {MAX_ROWS:,} rows, which would all be read with each poll",
        "Give it a timestampColumn, or select fewer rows with a query.",
    )


def dated_when_read(rows: Rows, comparer: Comparer, entries: Entries, now: int) -> Rows:
    """`rows` have their series."""
    sent: defaultdict[tuple[int, int], deque[int]] = defaultdict(deque)
    for entry in map(Entry._make, entries.between(BEGINNING, END)):
        sent[entry.series, entry.fingerprint].append(entry.local_time)
    described = comparer.describe(rows)
    facts = zip(described[SERIES_ID], described[FINGERPRINT], strict=True)
    return rows.plus({LOCAL_TIME: [sent[fact].popleft() if sent.get(fact) else now for fact in facts]}).by_time()
