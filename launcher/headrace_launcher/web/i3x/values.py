"""The calls for current values and history. Nothing is a composition, so `maxDepth` changes nothing."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Iterator

from headrace.base.clock import wall_clock
from headrace.errors import Fault
from headrace_launcher.runtime.points.api import Points
from headrace_launcher.runtime.points.catalog import Lookup, Point
from headrace_launcher.runtime.points.values import Series, Value
from headrace_launcher.web.i3x.address_space import Branch, Element, id_of_path, resolve
from headrace_launcher.web.i3x.arguments import Elements, Range
from headrace_launcher.web.i3x.replies import I3xError, Json, Reply, array, bulk, ending_in, no_data, vqt

MOST_LOOKUPS = 100
MOST_HISTORY_IDS = 1000
MOST_HISTORY_VALUES = 100_000
_NAMED = 10


async def current(points: Points, lookup_calls: threading.Semaphore, asked: Elements) -> Reply:
    _, found = await resolve(points, asked.element_ids)
    lookups = {each.path: each for each in found if isinstance(each, Lookup) and each.is_filled}
    fetched = await _fetch(points, lookup_calls, lookups) if lookups else {}
    values = await points.current(each.path for each in found if isinstance(each, Point))
    now = wall_clock()

    def outcome(element: Element | Fault) -> Value | Fault | None:
        if isinstance(element, Point):
            return values.get(element.path)
        if isinstance(element, Lookup):
            rows = fetched.get(element.path, Series())
            return rows if isinstance(rows, Fault) else next(rows.values(), None)
        return element if isinstance(element, Fault) else None

    def result(value: Value | None) -> Json:
        return {"isComposition": False} | (vqt(value) if value else no_data(now))

    cut = _cut(fetched, "Only the first rows are given for {}. Make the lookup narrower.")
    return bulk(asked.element_ids, [outcome(each) for each in found], result, cut)


async def _fetch(points: Points, room: threading.Semaphore, lookups: dict[str, Lookup]) -> dict[str, Series | Fault]:
    if len(lookups) > MOST_LOOKUPS:
        raise I3xError(400, f"A call may read {MOST_LOOKUPS} lookups, not {len(lookups):,}", "Split it.")
    if not room.acquire(blocking=False):
        raise I3xError(429, "Too many calls for lookups are under way", "Put more ids in each.", {"Retry-After": "1"})
    try:
        return dict(zip(lookups, await asyncio.gather(*map(points.fetch, lookups.values())), strict=True))
    finally:
        room.release()


async def history(points: Points, asked: Range) -> Reply:
    start, end = asked.start_time, asked.end_time
    if start is not None and end is not None and start > end:
        raise I3xError(400, "startTime is after endTime", "Swap them.")
    if len(asked.element_ids) > MOST_HISTORY_IDS:
        raise I3xError(400, f"A call may ask for the history of {MOST_HISTORY_IDS:,} ids at most", "Split it.")
    if end is None:
        end = max(wall_clock(), start or 0)
    _, found = await resolve(points, asked.element_ids)
    readable = {each.path: alias for each in found if not isinstance(each, Fault) and (alias := _reader_of(each))}
    by_alias = defaultdict(list)
    for path, alias in readable.items():
        by_alias[alias].append(path)
    limit = MOST_HISTORY_VALUES // max(len(readable), 1)
    histories = await points.history(by_alias, start, end, limit)

    def outcome(element: Element | Fault) -> Series | Fault:
        if isinstance(element, Fault):
            return element
        return histories[element.path] if _reader_of(element) else Series()

    def result(series: Series) -> Iterator[bytes]:
        values = map(vqt, series.values()) if series.readings else [no_data(end)]
        return iter(ending_in({"isComposition": False}, "values", array(values)))

    cut = _cut(histories, f"Only the newest {limit:,} values are given for {{}}. Ask again, up to the oldest of them.")
    return bulk(asked.element_ids, [outcome(each) for each in found], result, cut)


def _reader_of(element: Element) -> str:
    """The alias of the source that can read it, or ""."""
    if isinstance(element, Point):
        return element.folder.alias
    return "" if isinstance(element, Branch) or not element.is_filled else element.alias


def _cut(outcomes: dict[str, Series | Fault], wording: str) -> str:
    paths = [path for path, series in outcomes.items() if isinstance(series, Series) and series.is_cut]
    more = f" and {len(paths) - _NAMED} more" if len(paths) > _NAMED else ""
    return wording.format(", ".join(map(id_of_path, paths[:_NAMED])) + more) if paths else ""
