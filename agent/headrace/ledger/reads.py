"""A read of a range of local times, while it is under way."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from headrace.connector.rows import BEGINNING, END
from headrace.ledger.entries import Entries
from headrace.ledger.paging import Page, Pager
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL, Lane

ENTRIES_A_PAGE = 20_000


@dataclass(eq=False)
class Read:
    """A read of the local times in [low, high), and how it went. `high` falls as it goes."""

    low: int
    high: int
    pager: Pager
    lane: Lane.ValueType | None = LANE_BACKFILL
    complete: bool = False
    """Whether its differences list the unchanged rows too."""
    asked: tuple[int, int] = (END, END)
    """The first and last instant of the rows that are wanted whatever `startFrom` says."""
    late_before: int = BEGINNING
    """A new row with an earlier instant is late."""
    hurried: bool = False
    """Whether the next page is fetched while this one is compared."""
    overtaken: set[int] = field(default_factory=set)
    """The local times that other reads have written since it began. Its own copy of their rows may be stale."""
    rows: int = 0
    newest: int | None = None
    """Its newest local time that is not in the future."""
    newest_instant: int = 0


def in_pieces(page: Page, entries: Entries) -> Iterator[Page]:
    """Cuts a page so that few entries are loaded at a time, even where a purge has left no rows."""
    while (cut := entries.reach(page.low, page.high, ENTRIES_A_PAGE)) > page.low:
        page, newer = page.cut(cut)
        yield newer
    yield page
