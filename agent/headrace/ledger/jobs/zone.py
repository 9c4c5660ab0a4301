"""Judges whether a table that has no zone set can be read as UTC. It sends nothing, and needs no entries."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from heapq import nlargest
from itertools import pairwise
from statistics import median_low

from headrace.connector.contract import Table
from headrace.connector.rows import END, LOCAL_TIME, STATED_OFFSET, Rows, whole_second
from headrace.connector.time_parser import SetAside, TimeParser
from headrace.ledger.fingerprint import Layout, columns_of, fingerprints
from headrace.ledger.reader import span_of
from headrace.ledger.source import Step, Steps
from headrace.ledger.store.state import Stretch, ZoneEvidence
from headrace.timestamps.arrivals import HORIZON, SLACK, Arrivals, NewRows
from headrace.timestamps.dst_marks import HourCounts, telling_ranges
from headrace.timestamps.ranges import Range, covering
from headrace.timestamps.units import DAY, HOUR, MINUTE

_NEWEST_ROWS = 20_000
"""Beyond these, an ordered table is read only around the clock changes."""
_NEWEST_TIMES, _FEWEST_TIMES = 200, 20
_LONGEST_STEP_AT_FIRST_LOOK = 2 * MINUTE
"""Rows that lie further apart are as likely a forecast, and are judged as they arrive."""
_MOST_RANGES = 200
_MOST_SERIES = 200_000
_SERIES_OF_A_DEVICE = 5


class _Sample:
    """What is kept of the local times of a table's history."""

    def __init__(self) -> None:
        self.hours = HourCounts()
        self.newest: list[int] = []
        self.oldest, self.rows = END, 0

    def add(self, local_times: Sequence[int]) -> None:
        self.hours.add(local_times)
        self.newest = nlargest(_NEWEST_TIMES, {*self.newest, *local_times})
        self.oldest, self.rows = min(self.oldest, min(local_times, default=END)), self.rows + len(local_times)

    @property
    def step(self) -> int:
        steps = [later - earlier for later, earlier in pairwise(self.newest)]
        return median_low(steps) if len(steps) >= _FEWEST_TIMES else END


class ZoneJudge:
    def __init__(self, table: Table, evidence: ZoneEvidence, start: int, now: Callable[[], int]) -> None:
        """`start` is the oldest local time that may be read."""
        self._table, self._shape = table, table.shape
        self._evidence = evidence
        self._start = start
        self._now = now
        self._time_parser = TimeParser(table.shape.time)
        self._is_regular = table.shape.kind == "timeseries"

    def run(self, with_history: bool, with_newest: bool) -> Steps[None]:
        """`with_newest` is for a table that is held, since no poll then sees its rows arrive."""
        evidence = self._evidence
        if with_newest and evidence.arrivals.looked:
            yield from self._follow()
        if with_history or not evidence.arrivals.looked:
            yield from self._read_history()
        if offsets := evidence.arrivals.suspected():
            is_general = yield from self._is_general(evidence.arrivals, offsets[0])
            arrivals, now = evidence.arrivals, self._now()
            if arrivals.suspected():  # polls have gone on meanwhile
                evidence.follow(arrivals.confirmed(now) if is_general else arrivals.agreed(now, 1), evidence.passed)

    def _read(self, low: int, high: int, names: Sequence[str], take: Callable[[Rows], bool | None]) -> Steps[bool]:
        """Hands over the rows that state no offset, in any order, until `take` has enough. Returns whether it had."""
        low, names = whole_second(max(low, self._start)), list(dict.fromkeys([*self._shape.time.all_columns, *names]))
        if low >= high:
            return False
        with closing(self._table.read(span_of(low, high if high >= END else whole_second(high)), names)) as chunks:
            for chunk in chunks:
                rows = self._time_parser.date(Rows(dict(zip(names, chunk.columns, strict=True))), SetAside())
                times, stated, last = rows[LOCAL_TIME], rows[STATED_OFFSET], min(high, self._now() + HORIZON)
                if rows.count and None not in stated:
                    return True
                wanted = [row for row, time in enumerate(times) if low <= time < last and stated[row] is None]
                if take(rows if len(wanted) == rows.count else rows.take(wanted)):
                    return True
                yield Step(None, chunk.exclusive)
        return False

    def _read_history(self) -> Steps[None]:
        evidence, sample, began = self._evidence, _Sample(), self._now()

        def take(rows: Rows) -> bool:
            sample.add(rows[LOCAL_TIME])
            return self._table.ordered and sample.rows >= _NEWEST_ROWS

        has_more = yield from self._read(self._start, END, (), take)
        verdict = None
        if self._is_regular and sample.newest:
            newest, hours = sample.newest[0], sample.hours
            if has_more and self._table.ordered:
                hours.forget(sample.oldest, sample.oldest + 1)
                yield from self._count(telling_ranges(newest), sample)
                yield from self._count(hours.control_ranges(newest), sample)
            verdict = hours.verdict(newest, sample.step)
        if not evidence.arrivals.looked:
            evidence.follow((yield from self._first_look(sample, began)))
        evidence.judged_history(verdict)

    def _count(self, ranges: Sequence[Range], sample: _Sample) -> Steps[None]:
        for low, high in reversed(covering((span for span in ranges if span[0] <= sample.oldest), _MOST_RANGES)):
            high = min(high - high % HOUR + HOUR, sample.oldest - sample.oldest % HOUR + HOUR)
            sample.hours.forget(low, high)
            yield from self._read(low, high, (), lambda rows: sample.hours.add(rows[LOCAL_TIME]))

    def _first_look(self, sample: _Sample, began: int) -> Steps[Arrivals]:
        """A logger that is ahead shows at once: its rows run on through the present, as densely as before."""
        plain = Arrivals(looked=began, newest=next(iter(sample.newest), None))
        if plain.newest is None or not self._is_regular or sample.step > _LONGEST_STEP_AT_FIRST_LOOK:
            return plain
        found, hours = plain.at_first_look(sample.step), HourCounts()
        if found.verdict is None:
            return plain
        yield from self._read(began - 2 * HOUR, END, (), lambda rows: hours.add(rows[LOCAL_TIME]))
        past, latest = hours.between(began - HOUR, began), hours.between(plain.newest - HOUR, plain.newest)
        begins_now = hours.between(began - 2 * HOUR, began + HOUR) and past < latest / 2
        if begins_now or past > 1.5 * latest:  # a forecast, or one device among others
            return plain
        return found if (yield from self._is_general(plain, plain.newest - began)) else plain

    def _is_general(self, arrivals: Arrivals, offset: int) -> Steps[bool]:
        """Whether the newest rows are of most series, and not of one device with a wrong clock."""
        columns, newest = self._shape.series_columns, arrivals.newest
        if not columns or newest is None:
            return True
        rows_of: Counter[object] = Counter()
        current: set[object] = set()
        current_from = newest - (offset - 2 * SLACK if offset > 0 else HOUR + SLACK)

        def take(rows: Rows) -> bool:
            series = list(zip(*map(rows.__getitem__, columns), strict=True))
            rows_of.update(series)
            current.update(name for name, time in zip(series, rows[LOCAL_TIME], strict=True) if time >= current_from)
            return len(rows_of) > _MOST_SERIES

        yield from self._read(newest - offset - 2 * HOUR if offset > 0 else newest - DAY, END, columns, take)
        has_most_rows = sum(map(rows_of.__getitem__, current)) > 0.9 * rows_of.total()
        return 2 * len(current) > len(rows_of) or (has_most_rows and len(current) > _SERIES_OF_A_DEVICE)

    def _follow(self) -> Steps[None]:
        """What `ZoneWatch` learns from the ledger's differences, this learns from a digest of the rows."""
        evidence, began = self._evidence, self._now()
        arrivals, before = evidence.arrivals, evidence.passed
        spans = [span for span in (before and (before.low, before.high), arrivals.passed(began)) if span]
        stretches = [Stretch(*span) for span in spans]
        values = Layout.of(self._shape).columns if self._is_regular else []
        sighting: NewRows | None = None

        def take(rows: Rows) -> None:
            nonlocal sighting
            rows = rows.by_time()
            if found := arrivals.sighting(list(rows[LOCAL_TIME]), self._now(), self._is_regular):
                sighting = found.plus(sighting)
            for index, stretch in enumerate(stretches):
                inside = rows.take(rows.indexes_between(stretch.low, stretch.high))
                stretches[index] = stretch.plus(fingerprints(inside, values) if inside.count else [])

        low = min([began if arrivals.newest is None else arrivals.newest, *(span[0] for span in spans)])
        yield from self._read(low, END, columns_of(self._shape), take)
        seen = arrivals.saw(sighting) if sighting else arrivals
        if before and stretches[0] != before and stretches[0].rows >= before.rows:  # fewer rows would be a purge
            seen = seen.agreed(began, 1 if sighting else max(1, stretches[0].rows - before.rows))
        evidence.follow(seen.after_look(began), stretches[-1] if arrivals.passed(began) else None)

    def found_nothing_new(self, began: int) -> None:
        self._evidence.follow(self._evidence.arrivals.after_look(began), self._evidence.passed)
