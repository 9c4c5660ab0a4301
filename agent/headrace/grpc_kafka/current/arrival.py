"""A batch as the current values see it. Each part is worked out only when it is needed, which for history is seldom."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, cached_property
from itertools import accumulate

import orjson
from xxhash import xxh3_64_intdigest

from headrace.base.clock import wall_clock
from headrace.batches.by_path import GOOD, columns, meta_name
from headrace.batches.records import folder_of
from headrace.connector.rows import extremes
from headrace.grpc_kafka.current.rules import CLOCK_ALLOWANCE, PathValue, Row
from headrace_proto.v1.batch_pb2 import Batch


class BatchLayout:
    """The names that follow a stem to make paths. A stem is a folder, a slash and a series."""

    def __init__(self, names: list[str], points: list[str]) -> None:
        self.names = names
        self.points = points
        """For each name, the point that it is, or whose metaData it is in."""
        self.stored = orjson.dumps([names, points])
        self.id = xxh3_64_intdigest(self.stored) >> 1

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}


class Arrival:
    def __init__(self, batch: Batch, epoch: int) -> None:
        self.batch = batch
        self.epoch = epoch >> 1  # fits SQLite's integers
        self.horizon = (batch.ts_connector or wall_clock()) + CLOCK_ALLOWANCE
        self.revision = batch.revision
        self.instants = list(accumulate(batch.ts_deltas[:]))
        self.first_instant, self.last_instant = extremes(self.instants)
        self.folder = folder_of(batch.source, batch.table, batch.folder)
        self.series = batch.series[:] or [""]
        names, points = [], []
        for point in batch.points:
            names.append(name := point.name)
            points.append(name)
            for field in point.meta or ():
                names.append(meta_name(name, field.name))
                points.append(name)
        self.layout = BatchLayout(names, points)

    @cached_property
    def stems(self) -> list[str]:
        return list(map(f"{self.folder}/".__add__, self.series))

    def newest(self, stem: str) -> Row | None:
        return self._row(*found) if (found := self._newest.get(stem)) else None

    def values(self, stem: str, name: str, after: Row | None) -> list[PathValue]:
        """Oldest first."""
        cells = self._column(self.layout.places[name])
        rows = (self._row(number, cells[number]) for number in self._numbers_by_stem[stem])
        return [row.value(row.cells) for row in rows if after is None or row[:3] > after[:3]]

    def retracted(self) -> dict[str, list[tuple[int, int]]]:
        """The first and last instant of each range, by stem."""
        ranges = defaultdict(list)
        for place, first, last in zip(self._places, self.instants, self.batch.ts_end, strict=True):
            ranges[self.stems[place]].append((first, last))
        return ranges

    def _row(self, number: int, cells: bytes) -> Row:
        seqs, qualities, doubts = self._details
        seq, quality = seqs[number] if seqs else 0, qualities[number] if qualities else GOOD
        doubt = doubts.get(number, 0)
        return Row(self.instants[number], seq, self.revision, self.epoch, self.horizon, quality, doubt, cells)

    @cached_property
    def _details(self) -> tuple[list[int], list[int], dict[int, int]]:
        return self.batch.seq[:], self.batch.quality[:], {doubt.row: doubt.time_quality for doubt in self.batch.doubts}

    @cached_property
    def _places(self) -> list[int]:
        return self.batch.series_index[:] or [0] * len(self.instants)

    @cached_property
    def _in_order(self) -> list[int]:
        """The numbers of the rows that are not in the future, oldest first."""
        numbers = list(range(len(self.instants)))
        for key in filter(None, (self._details[0], self.instants)):
            numbers.sort(key=key.__getitem__)
        while numbers and self.instants[numbers[-1]] > self.horizon:
            numbers.pop()
        return numbers

    @cached_property
    def _newest(self) -> dict[str, tuple[int, bytes]]:
        numbers = self._in_order if self.batch.series else self._in_order[-1:]
        last = dict(zip(map(self._places.__getitem__, numbers), numbers, strict=True))
        chosen = list(last.values())
        if not chosen:
            return {}
        cells = zip(*(render(chosen) for _, render in columns(self.batch)), strict=True)
        rows = zip(chosen, map(b"\n".join, cells), strict=True)
        return dict(zip(map(self.stems.__getitem__, last), rows, strict=True))

    @cached_property
    def _numbers_by_stem(self) -> dict[str, list[int]]:
        numbers = defaultdict(list)
        for number in self._in_order:
            numbers[self.stems[self._places[number]]].append(number)
        return numbers

    @cached_property
    def _column(self) -> Callable[[int], list[bytes]]:
        renderers, every = [render for _, render in columns(self.batch)], range(len(self.instants))
        return cache(lambda place: renderers[place](every))
