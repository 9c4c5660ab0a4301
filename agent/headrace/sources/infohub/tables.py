"""The tables of one reference. Periods are dated by their start, so each table holds those of one length or event."""

from collections.abc import Collection, Generator, Sequence
from copy import copy
from dataclasses import replace
from operator import attrgetter

from xxhash import xxh3_64_hexdigest

from headrace.base.clock import wall_clock
from headrace.connector.contract import Changes, Chunk, Gap, Point, Quality, Schedule, Shape, Span, Table, TimeColumns
from headrace.connector.tags import TagTable
from headrace.connector.troubles import Troubles
from headrace.connector.windows import TooMany, Windows
from headrace.sources.infohub.client import InfoHubClient, Query
from headrace.sources.infohub.history import Period, Reader
from headrace.sources.infohub.settings import InfoHubSettings
from headrace.timestamps.units import DAY, HOUR, SECOND

_LONGEST = {
    "minutely": HOUR,
    "hourly": 2 * HOUR,
    "shiftly": 2 * DAY,
    "daily": 25 * HOUR,
    "weekly": 8 * DAY,
    "monthly": 43 * DAY,
    "quarterly": 99 * DAY,
    "yearly": 372 * DAY,
}
"""With room for a change of the clocks, and for calendars whose months and years are whole weeks."""
_END, _ATTRIBUTES = ("end", "end"), ("attributes", "attributes")


class Tags(TagTable):
    troubles: Troubles

    def __init__(self, client: InfoHubClient, settings: InfoHubSettings, root: str) -> None:
        self.troubles = Troubles()
        super().__init__(root, {}, Reader(client, self.troubles).samples, overlap=settings.overlap)


class Periods(Table):
    columns = ("series", "start", "end", "value", "quality", "attributes", "periodId")
    ordered = selective = True
    troubles: Troubles

    def __init__(self, client: InfoHubClient, shape: Shape, what: str, query: Query) -> None:
        self.shape = shape
        self.troubles = Troubles()
        self._reader = Reader(client, self.troubles)
        self._what, self._query = what, query
        self._windows = Windows(self._fetch, len(self.columns))

    def read(self, span: Span, columns: Sequence[str]) -> Generator[Chunk, None, None]:
        places = list(map(self.columns.index, columns))
        gaps: list[Gap] = []
        for window in self._windows.newest_first(span, gaps):
            window.sort(key=attrgetter("start"), reverse=True)
            yield Chunk([[period[place] for period in window] for place in places], gaps=tuple(gaps))
            gaps.clear()

    def only(self, series: Collection[str]) -> Table:
        table = copy(self)
        table.labels = {name: self.labels[name] for name in series if name in self.labels}
        table._windows = Windows(table._fetch, len(self.columns))
        return table

    def _fetch(self, low: int, high: int) -> Generator[Sequence[Period], None, None]:
        return self._reader.periods(self._what, self._query, list(self.labels), low, high)


class EventPeriods(Periods):
    """An occurrence may last any time. So the ledger forgets none, and is told of those that reach into its window."""

    def __init__(self, client: InfoHubClient, shape: Shape, what: str, query: Query, event: int) -> None:
        super().__init__(client, shape, what, query)
        self._event = event
        self.changes = self._long_running

    def _long_running(self, mark: str | None) -> Changes:
        """The mark holds the time of the last poll, to outlast an outage, and the series that were read then."""
        now, series = wall_clock() // SECOND, xxh3_64_hexdigest(" ".join(sorted(self.labels)).encode())
        present = f"{now} {series}"
        then, series_then = (mark or present).split()
        if series != series_then:  # a measure that has joined is owed its history
            return Changes(present, None)
        window_start = max(0, min(int(then), now) - round(self.shape.schedule.overlap)) * SECOND
        try:
            return Changes(present, [self._reader.running_at(self._event, window_start)])
        except TooMany:
            return Changes(present, None)


class Tables:
    """Makes the tables whose paths begin with `root`, such as Folder/3."""

    def __init__(self, client: InfoHubClient, settings: InfoHubSettings, alias: str, root: str) -> None:
        self._client, self._settings, self._alias, self._root = client, settings, alias, root

    def tags(self) -> Tags:
        return Tags(self._client, self._settings, self._root)

    def by_calendar(self, calendar: int, interval: str, is_split: bool) -> Periods:
        settings, longest = self._settings, _LONGEST.get(interval, _LONGEST["yearly"]) / SECOND
        depth = max(settings.back_fill_depth, settings.period_revision_window) + longest
        schedule = replace(self._schedule(longest), back_fill_depth=depth, forgets=True)
        name, meta = f"Calendar/{calendar}/{interval}", (_END, _ATTRIBUTES) if is_split else (_END,)
        shape = self._shape(name + "/Attributes" * is_split, Point("", ("value",), meta), schedule)
        if is_split:
            shape = replace(shape, key_columns=("series", "attributes"))
        query: Query = [("calendarid", calendar), ("attributes", str(is_split).lower())]
        return Periods(self._client, shape, "measures", query)

    def by_event(self, event: int) -> Periods:
        shape = self._shape(f"Event/{event}", Point("", ("value",), (_END, _ATTRIBUTES)), self._schedule())
        query: Query = [("eventid", event), ("eventPeriods", "true"), ("attributes", "true")]
        return EventPeriods(self._client, shape, "measures", query, event)

    def occurrences(self, event: int) -> Periods:
        shape = self._shape(f"Occurrences/{event}", Point("", ("periodId", "end", "attributes")), self._schedule())
        shape = replace(shape, kind="event", quality=None, folder=f"{shape.folder}/Occurrences")
        return EventPeriods(self._client, shape, "events", [("attributes", "true")], event)

    def _schedule(self, longest: float = 0) -> Schedule:
        """Each poll reads the whole window."""
        settings = self._settings
        window = settings.period_revision_window + longest
        return Schedule(settings.period_poll_interval, window, max(settings.back_fill_depth, window), overlap=window)

    def _shape(self, name: str, point: Point, schedule: Schedule) -> Shape:
        return Shape(
            name=f"{self._root}/{name}",
            origin=f"{self._root}/{name}",
            kind="timeseries",
            time=TimeColumns(("start",), "UnixMicroseconds"),
            points=(point,),
            series_columns=("series",),
            key_columns=("series",),
            quality=Quality("quality"),
            schedule=schedule,
            folder=f"{self._alias}/{self._root}",
        )
