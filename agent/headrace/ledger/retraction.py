"""Voids what was sent, in as few ranges as leave every other value standing."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

from headrace.connector.rows import INSTANT, SERIES, Rows
from headrace.ledger.batcher import LAST_INSTANT, Batcher
from headrace.ledger.store.entries import Entry
from headrace.ledger.store.file import LedgerFile
from headrace.ledger.store.path_set import Forgotten
from headrace.ledger.table import TableLedger
from headrace.timestamps.units import DAY

ENTRIES_A_RETRACTION = 50_000

Readings = list[list[Entry]]
"""Those of one series at one instant, each as its twins. A retraction takes all of them or none."""


def by_instant(entries: Iterable[Entry]) -> Iterator[Readings]:
    """`entries` are in order of series and instant."""
    for _, tied in groupby(entries, attrgetter("series", "instant")):
        by_seq: defaultdict[int, list[Entry]] = defaultdict(list)
        for entry in tied:
            by_seq[entry.seq].append(entry)
        yield list(by_seq.values())


def runs(
    entries: Iterable[Entry], may_go: Callable[[Readings], bool], forgotten: Mapping[int, Forgotten]
) -> Iterator[list[Entry]]:
    """The stretches of each series in which everything that was ever sent may go."""
    run: list[Entry] = []
    for readings in by_instant(entries):
        goes, first = may_go(readings), readings[0][0]
        if run and not (
            goes and first.series == run[-1].series and _is_known(forgotten, run[-1].instant, first.instant)
        ):
            yield run
            run = []
        if goes:
            run += [entry for twins in readings for entry in twins]
    if run:
        yield run


def _is_known(forgotten: Mapping[int, Forgotten], one: int, two: int) -> bool:
    """Whether no entry between two instants can have been let go."""
    days = (forgotten[day] for day in range(one // DAY, two // DAY + 1) if day in forgotten) if forgotten else ()
    return not any(left.first < two and left.last > one for left in days)


def retract(file: LedgerFile, batcher: Batcher, spans: Sequence[tuple[int, int, int]], names: Collection[str]) -> None:
    """Each span is a series with its first and last instant. The caller holds the transaction."""
    for has_series in False, True:
        if alike := [span for span in spans if bool(span[0]) == has_series]:
            series, first, last = zip(*alike, strict=True)
            ranges = Rows({INSTANT: first, LAST_INSTANT: last})
            batcher.retract(
                ranges.plus({SERIES: file.series_names(list(series))}) if has_series else ranges, sorted(names)
            )


def span_of_run(run: Sequence[Entry]) -> tuple[int, int, int]:
    return run[0].series, run[0].instant, run[-1].instant


def names_to_void(ledger: TableLedger, path_set: int, folder: str, ever: Iterable[str]) -> set[str]:
    """Every point that a path set has had, but for those that another mapping has taken over."""
    others = [each for each in ledger.all_tables if each.state.path_set != path_set and each.folder == folder]
    return set(ever).difference(point.name for each in others for point in each.shape.points)
