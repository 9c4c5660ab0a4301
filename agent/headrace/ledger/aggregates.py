"""Keeps a purge from changing an aggregate.

A purge that cuts into a bucket of GROUP BY leaves a row with other values. It is always its series' oldest row.
"""

from collections.abc import Container, MutableMapping

from headrace.connector.rows import END, LOCAL_TIME, Rows
from headrace.ledger.diff import SERIES_ID, WEIGHT, Difference
from headrace.ledger.reader import ReadPlan
from headrace.ledger.store.entries import CUT, UNPLACED


def spare_cut_aggregates(difference: Difference, plan: ReadPlan, newest: int | None, renamed: Container[int]) -> None:
    """Takes from the changed rows those that were cut, or may have been. A `renamed` series has another id's rows."""
    changed, difference.changed = difference.changed, []
    first, end = plan.settled or (END, END)
    for row, entry in changed:
        weight = difference.rows[WEIGHT][row]
        # Without counts, only the newest bucket is known to be still filling.
        has_shrunk = entry.local_time != newest if weight is None or entry.weight is None else weight < entry.weight
        is_suspect = has_shrunk and not entry.waiting and entry.partition != UNPLACED
        is_settled = first <= entry.instant < end
        if entry.series in renamed:
            difference.changed.append((row, entry))
        elif entry.flags & CUT or (
            is_suspect and is_settled and entry.local_time <= plan.oldest.get(entry.series, END)
        ):
            difference.outdated.append((row, entry._replace(flags=entry.flags | CUT)))
        elif is_suspect and not is_settled:
            difference.doubtful.append((row, entry.instant))
        else:
            difference.changed.append((row, entry))


def note_oldest(rows: Rows, oldest: MutableMapping[int, int]) -> None:
    """Takes the pages of a read in turn, and keeps the local time of each series' oldest row."""
    oldest.update(zip(reversed(rows[SERIES_ID]), reversed(rows[LOCAL_TIME]), strict=True))
