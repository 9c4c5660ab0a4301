"""Writes samples to one dataset, and looks whether it holds them."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from operator import attrgetter
from typing import NamedTuple, TypeVar

from headrace.clients.http_replies import HttpError, TooLarge
from headrace.clients.timebase import Tag, TimebaseClient, Tvq
from headrace.errors import Fault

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


class Shortfall(NamedTuple):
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

    def look(self, entries: Sequence[Entry]) -> Shortfall:
        shortfall = Shortfall([], set(), set())
        ordered = sorted(entries, key=lambda entry: (entry[0], entry[1].instant))
        for start in range(0, len(ordered), _SAMPLES_PER_CALL):
            self._look(ordered[start : start + _SAMPLES_PER_CALL], shortfall)
        return shortfall

    def _look(self, entries: list[Entry], shortfall: Shortfall) -> None:
        wanted, instants = _by_tag(entries), [sample.instant for _, sample in entries]
        try:
            stored = self._historian.read(self._name, wanted, (min(instants), max(instants) + _PAST_THE_END))
        except TooLarge:
            if len(entries) == 1:
                shortfall.absent.update(entries)
                return
            self._look(entries[: len(entries) // 2], shortfall)
            self._look(entries[len(entries) // 2 :], shortfall)
            return
        for tag, samples in wanted.items():
            own = stored.get(tag, [])
            for sample in samples:
                place = bisect_right(own, sample.instant, key=by_instant)
                held = own[place - 1] if place else None
                is_exact = held is not None and held.instant == sample.instant
                if held is None or not _agree(held, sample):
                    (shortfall.contradicted if is_exact else shortfall.absent).add((tag, sample))
                elif not is_exact:
                    shortfall.repeats.append((tag, sample))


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
