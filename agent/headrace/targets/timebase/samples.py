"""A batch as tags and their samples.

Writes samples to one dataset, and looks whether it holds them.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple, TypeVar

from headrace.batches.by_path import BAD, GOOD, UNCERTAIN, meta_name
from headrace.batches.records import folder_of, json_values
from headrace.batches.values import Value, unpack
from headrace.clients.http_replies import HttpError, TooLarge
from headrace.clients.timebase import BOOLEAN, DOUBLE, STRING, Tag, TimebaseClient, Tvq
from headrace.errors import Fault
from headrace_proto.v1.batch_pb2 import KIND_RETRACT, KIND_STATUS, Batch, Point

_EARLIEST = -62135596800 * 10**6  # the year 1

_RETRACTION = Fault(
    "A retraction was not applied, since the Historian cannot delete a range, so misdated values remain there",
    "Delete the tag and send the source again, or accept them. Then release what is set aside.",
)
_SHARED_INSTANT = Fault(
    "A tag holds one value per instant, and this is a further reading at the same instant",
    "Map a column that tells such rows apart, or release what is set aside.",
)
_OUT_OF_TIME = Fault(
    "A value is dated over an hour ahead, which would make its tag's live values late, or before the year 1",
    "Check the source's zone and this machine's clock, or retry when its time has come.",
)


class Column(NamedTuple):
    """What one point of a batch gives to one tag."""

    tag: Tag
    point: int
    rows: Sequence[int]
    samples: list[Tvq]
    """One for each of `rows`."""


def unwritable_rows(batch: Batch, horizon: int) -> dict[int, Fault]:
    if batch.kind == KIND_RETRACT:
        return dict.fromkeys(range(len(batch.ts_deltas)), _RETRACTION)
    rows = {row: _SHARED_INSTANT for row, seq in enumerate(batch.seq) if seq}
    instants = enumerate(accumulate(batch.ts_deltas))
    return rows | {row: _OUT_OF_TIME for row, instant in instants if not _EARLIEST <= instant <= horizon}


def columns(batch: Batch, left_out: Mapping[int, Fault], known: Mapping[str, Tag], separator: str) -> Iterator[Column]:
    """A tag that is `known` keeps its type."""
    instants, qualities = list(accumulate(batch.ts_deltas)), batch.quality[:] or [GOOD] * len(batch.ts_deltas)
    for doubt in batch.doubts:
        qualities[doubt.row] = min(qualities[doubt.row], UNCERTAIN)
    rows_of = defaultdict(list)
    for row, series in enumerate(batch.series_index or [0] * len(instants)):
        if row not in left_out:
            rows_of[series].append(row)

    def column(tag: Tag, point: int, rows: Sequence[int], values: Sequence[Value]) -> Column:
        pairs = zip(rows, values, strict=True)
        return Column(tag, point, rows, [Tvq(instants[r], v, BAD if v is None else qualities[r]) for r, v in pairs])

    for place, point in enumerate(batch.points if rows_of else ()):
        for ending, cells in _cells(batch, point):
            for series, rows in rows_of.items():
                tag = _tag(batch, point, series, ending, separator)
                values = [cells[row] for row in rows]
                kind = (known[tag.name].type if tag.name in known else "") or _type_for(values)
                fitted = [_fitted(value, kind) for value in values]
                yield column(tag._replace(type=kind), place, rows, fitted)
                pairs = zip(rows, values, fitted, strict=True)
                if kind != STRING and (altered := [row for row, value, fit in pairs if _is_altered(value, fit)]):
                    beside = Tag(f"{tag.name} (text)", type=STRING)
                    yield column(beside, place, altered, [_text(cells[row]) for row in altered])


def _cells(batch: Batch, point: Point) -> Iterator[tuple[str, Sequence[Value]]]:
    """Each column of a point, with what its tags add to the point's name."""
    count = len(batch.ts_deltas)
    if point.fields:
        yield "", [cell.decode() for cell in json_values(point, count)]
    else:
        yield "", unpack(point.values) or [None] * count
    for field in point.meta if batch.kind != KIND_STATUS else ():
        yield meta_name("", field.name), unpack(field.values) or [None] * count
    if batch.descriptions:
        yield " (description)", [text or point.description or None for text in batch.descriptions]


def _tag(batch: Batch, point: Point, series: int, ending: str, separator: str) -> Tag:
    def of_series(texts: Sequence[str]) -> str:
        return texts[series] if texts else ""

    path = f"{folder_of(batch.source, batch.table, batch.folder)}/{of_series(batch.series)}{point.name}{ending}"
    name = path.replace("/", separator)
    if ending:
        return Tag(name)
    description = of_series(batch.series_descriptions) or point.description
    return Tag(name, description, of_series(batch.series_units) or point.unit)


def _type_for(values: Sequence[Value]) -> str:
    """Whole numbers get a double too, since fractions may follow. Nulls alone decide nothing."""
    types = set(map(type, values))
    return DOUBLE if types & {float, int, Decimal} else STRING if str in types else BOOLEAN if bool in types else ""


def _fitted(value: Value, kind: str) -> Value:
    """The nearest that a tag of this type can hold."""
    if value is None or kind == STRING:
        return _text(value)
    if kind == BOOLEAN:
        return bool(value) if value in (0, 1) else None
    if isinstance(value, str):
        return None
    if type(value) is float or (type(value) is int and abs(value) <= 2**53):
        return value
    number = float(Decimal(value))
    return number if math.isfinite(number) else None


def _is_altered(value: Value, fitted: Value) -> bool:
    return value != fitted and not (isinstance(fitted, float) and Decimal(repr(fitted)) == value)


def _text(value: Value) -> str | None:
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


_SAMPLES_PER_CALL, _TAGS_PER_CALL = 10_000, 1000
_LONGEST_NAME = 500
_MAX_HALVINGS = 100
_ABOUT_CONTENT = (400, 409, 413, 422)
_PAST_THE_END = 1000  # no source says whether a read includes its end
_LONG_NAME = Fault(f"A tag's name would have over {_LONGEST_NAME} characters", "Shorten it in the mapping.")

_Item = TypeVar("_Item")
Entry = tuple[str, Tvq]
"""A tag's name, and a sample of it."""
by_instant = attrgetter("instant")


class Sighting(NamedTuple):
    """What became of the samples that were not stored as they are."""

    repeats: list[Entry]
    """The tag has that value and quality then, from an earlier sample."""
    absent: set[Entry]
    contradicted: set[Entry]
    """Another value is stored at that very instant."""


class DatasetWriter:
    def __init__(self, historian: TimebaseClient, name: str) -> None:
        self._historian = historian
        self._name = name
        if all(dataset.name != name for dataset in historian.datasets()):
            historian.create_dataset(name)
        self.tags = {tag.name: tag for tag in historian.tags(name)}

    def declare(self, wanted: Iterable[Tag]) -> dict[str, Fault]:
        """Creates tags, and updates their labels. Returns why the Historian has none of some names."""
        changed: dict[str, Tag] = {}
        for tag in wanted:
            old = changed.get(tag.name) or self.tags.get(tag.name) or tag
            new = old._replace(
                description=tag.description or old.description, unit=tag.unit or old.unit, type=old.type or tag.type
            )
            if new != self.tags.get(tag.name):
                changed[tag.name] = new
        refusals = {name: _LONG_NAME for name in changed if len(name) > _LONGEST_NAME}

        def put(tags: Sequence[Tag]) -> None:
            self._historian.put_tags(self._name, tags)
            self.tags.update((tag.name, tag) for tag in tags)

        for tag, fault in _offer([tag for tag in changed.values() if tag.name not in refusals], _TAGS_PER_CALL, put):
            refusals[tag.name] = fault
        return {name: fault for name, fault in refusals.items() if name not in self.tags}

    def write(self, samples: Mapping[str, list[Tvq]]) -> dict[str, Fault]:
        """Each tag's must be in order. Returns why some of a tag's were refused."""

        def put(entries: Sequence[Entry]) -> None:
            self._historian.write(self._name, _by_tag(entries))

        entries = [(tag, sample) for tag, own in samples.items() for sample in own]
        return {tag: fault for (tag, _), fault in _offer(entries, _SAMPLES_PER_CALL, put)}

    def look(self, entries: Sequence[Entry]) -> Sighting:
        sighting = Sighting([], set(), set())
        ordered = sorted(entries, key=lambda entry: (entry[0], entry[1].instant))
        for start in range(0, len(ordered), _SAMPLES_PER_CALL):
            self._look(ordered[start : start + _SAMPLES_PER_CALL], sighting)
        return sighting

    def _look(self, entries: list[Entry], sighting: Sighting) -> None:
        wanted, instants = _by_tag(entries), [sample.instant for _, sample in entries]
        try:
            stored = self._historian.read(self._name, wanted, (min(instants), max(instants) + _PAST_THE_END))
        except TooLarge:
            if len(entries) == 1:
                sighting.absent.update(entries)
                return
            self._look(entries[: len(entries) // 2], sighting)
            self._look(entries[len(entries) // 2 :], sighting)
            return
        for tag, samples in wanted.items():
            own = stored.get(tag, [])
            for sample in samples:
                place = bisect_right(own, sample.instant, key=by_instant)
                held = own[place - 1] if place else None
                is_exact = held is not None and held.instant == sample.instant
                if held is None or not _agree(held, sample):
                    (sighting.contradicted if is_exact else sighting.absent).add((tag, sample))
                elif not is_exact:
                    sighting.repeats.append((tag, sample))


def _agree(held: Tvq, sample: Tvq) -> bool:
    is_double = isinstance(sample.value, float) and isinstance(held.value, Decimal | int)
    value = float(Decimal(str(held.value))) if is_double and not isinstance(held.value, bool) else held.value
    return (value, held.quality) == sample[1:]


def _by_tag(entries: Iterable[Entry]) -> dict[str, list[Tvq]]:
    samples: dict[str, list[Tvq]] = {}
    for tag, sample in entries:
        samples.setdefault(tag, []).append(sample)
    return samples


def _offer(items: list[_Item], size: int, put: Callable[[Sequence[_Item]], None]) -> Iterator[tuple[_Item, Fault]]:
    """Puts them in order. What is refused is halved, within reason, so that one bad item does not take others along."""
    pieces, halvings = [items[start : start + size] for start in reversed(range(0, len(items), size))], 0
    while pieces:
        piece = pieces.pop()
        try:
            put(piece)
        except HttpError as refusal:
            if refusal.status not in _ABOUT_CONTENT:
                raise
            if len(piece) > 1 and (halvings := halvings + 1) <= _MAX_HALVINGS:
                pieces += [piece[len(piece) // 2 :], piece[: len(piece) // 2]]
            else:
                fault = Fault(refusal.reason, "See the Historian's log.")
                yield from ((item, fault) for item in piece)
