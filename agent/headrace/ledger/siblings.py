"""Finds the identity that a row already has through another table, or as its own table used to hold it. Writes nothing.

A reading is its path and its instant. Each table that holds it has an entry of its own, with the same seq: its twins.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

from headrace.connector.contract import Shape
from headrace.connector.rows import LOCAL_TIME, STATED_OFFSET, Rows
from headrace.connector.time_parser import TimeParser
from headrace.ledger.diff import FINGERPRINT, KEY, SERIES_ID, Comparer, Difference, corrects_in_place
from headrace.ledger.fingerprint import agree
from headrace.ledger.source import SourceLedger
from headrace.ledger.store.entries import CERTAIN, NOT_HELD, SUPERSEDED, UNPLACED, UNVOUCHED, Address, Entries, Entry
from headrace.ledger.store.path_set import PathSet
from headrace.ledger.store.state import TableState
from headrace.timestamps.units import DAY

_LEAVING = 2**31
"""In place of a day, for a row that the read in hand finds gone."""
_NOT_SURELY_HELD = NOT_HELD | UNVOUCHED


@dataclass(eq=False)
class Identity:
    """One reading that consumers hold, with the entry of each table that has or had it."""

    twins: list[Entry] = field(default_factory=list)
    own: Entry | None = None
    """This table's, under its present time settings."""
    former: list[Entry] = field(default_factory=list)
    """This table's under any time settings, which a new one replaces."""
    stands: bool = False
    """Some table had its row when it was last read."""
    is_dated_alike: bool = False
    """If not, it was sent under time settings that may have been wrong, and is no row's to correct."""
    is_taken: bool = False

    @property
    def is_vacant(self) -> bool:
        return self.is_dated_alike and not self.stands

    def holding(self, equals: Callable[[Entry], bool]) -> Entry | None:
        """An entry with a row's values: if there is one, of those that consumers hold."""
        return min(filter(equals, self.twins), key=lambda entry: entry.flags & NOT_HELD, default=None)

    def holds(self, equals: Callable[[Entry], bool]) -> bool:
        """Whether consumers have it with a row's values."""
        return any(equals(twin) and not twin.flags & NOT_HELD for twin in self.twins)

    def likelihood(self, key: int | None) -> tuple[bool, int]:
        """That it is a row's: highest with the row's key, and then for the one that went last."""
        has_key = key is not None and any(twin.key == key for twin in self.twins)
        return has_key, max(twin.gone or _LEAVING for twin in self.twins)


def _is_equal(
    rows: Rows,
    prints: Mapping[int, Sequence[int | None]],
    also_elsewhere: Container[tuple[int, int, int]],
    row: int,
    entry: Entry,
) -> bool:
    """A row that lacks some of the entry's columns equals it if the entry's own row was just seen to agree with it."""
    if (own := prints[entry.layout][row]) is None:
        return entry.gone is None and (entry.instant, entry.series, rows[FINGERPRINT][row]) in also_elsewhere
    return own == entry.fingerprint


class Siblings:
    def __init__(
        self,
        source: SourceLedger,
        state: TableState,
        shape: Shape,
        time_parser: TimeParser,
        entries: Entries,
        comparer: Comparer,
    ) -> None:
        self._source = source
        self._state = state
        self._shape = shape
        self._time_parser = time_parser
        self._entries = entries
        self._comparer = comparer
        self._path_set = PathSet(source.file, state.path_set)

    def identify(
        self,
        difference: Difference,
        is_settled: Callable[[int], bool],
        singly: bool = False,
        also_elsewhere: Container[tuple[int, int, int]] = (),
    ) -> None:
        """Takes from the new and the changed rows those that consumers already hold, or that correct what they hold.

        A new row is in doubt if another stands at its instant and might have gone since. At an instant that
        `is_settled`, the other tables have just been read. Rows that come `singly` correct nothing.
        """
        rows = difference.rows
        if not (difference.new or difference.changed) or not self._may_have_twins(rows):
            return
        times, stated, series = rows[LOCAL_TIME], rows[STATED_OFFSET], rows[SERIES_ID]
        places = {
            row: [(times[row] - offset, series[row]) for offset in self._time_parser.offsets(times[row], stated[row])]
            for row in difference.new
        }
        wanted = {place for own in places.values() for place in own}
        wanted.update((entry.instant, entry.series) for _, entry in difference.changed)
        instants = {row: [instant for instant, _ in own] for row, own in places.items()}
        instants |= {row: [entry.instant] for row, entry in difference.changed + difference.outdated + difference.same}
        lengthened = partial(self._comparer.lengthened, rows, instants=instants)
        found = self.identities(wanted, {entry.address for entry in difference.vanished}, lengthened)
        twins = (entry for own in found.values() for identity in own.values() for entry in identity.twins)
        prints = self._comparer.fingerprints(rows, twins)

        def equals(row: int) -> Callable[[Entry], bool]:
            return partial(_is_equal, rows, prints, also_elsewhere, row)

        def open_to(row: int) -> Iterator[Identity]:
            """Pairing has had its say on the entries of the row's own local time."""
            for identity in (each for place in places[row] for each in found.get(place, {}).values()):
                own = identity.own
                if not identity.is_taken and (
                    own is None or (own.local_time, own.stated_offset) != (times[row], stated[row])
                ):
                    yield identity

        review = _PairReview(difference, found, equals, is_settled, corrects_in_place(self._shape))
        for row, entry in [] if singly else review.run():
            places[row] = [(entry.instant, entry.series)]
        for _, entry in difference.changed + difference.outdated:
            if identity := found.get((entry.instant, entry.series), {}).get(entry.seq):
                identity.is_taken = True
        self._share_corrections(difference, found, equals)
        left = [row for row in difference.new if not self._adopt_equal(difference, row, open_to(row), equals(row))]
        new = []
        for row in left:
            is_dated = len(places[row]) == 1 and not singly
            rivals = [each for each in open_to(row) if self._could_correct(rows, row, each, prints)]
            if is_dated and any(each.stands for each in rivals) and not is_settled(places[row][0][0]):
                difference.doubtful.append((row, places[row][0][0]))
            elif is_dated and (free := [each for each in rivals if each.is_vacant]):
                vacant = max(free, key=partial(Identity.likelihood, key=rows[KEY][row]))
                difference.changed.append(
                    (row, self._adopt(difference, row, vacant, vacant.twins[0]._replace(flags=0)))
                )
                difference.replaced += [twin.address for twin in vacant.twins]
            else:
                new.append(row)
        difference.new = new

    def identities(
        self,
        places: Collection[tuple[int, int]],
        leaving: Collection[tuple[int, ...]] = (),
        lengthened: Callable[[list[tuple[Any, ...]]], list[tuple[Any, ...]]] = list,
    ) -> dict[tuple[int, int], dict[int, Identity]]:
        """By instant and series, and then by seq. The entries at the addresses in `leaving` count as gone."""
        partitions, mapping = self._path_set.partitions(), self._state.mapping
        own, alike = {each.id for each in self._entries.partitions}, {mapping.time_settings, *mapping.also_right}
        found: defaultdict[tuple[int, int], dict[int, Identity]] = defaultdict(dict)
        entries = lengthened(list(chain.from_iterable(self._path_set.at(places).values())))
        for entry in sorted(map(Entry._make, entries), key=lambda entry: entry.seq):
            identity = found[entry.instant, entry.series].setdefault(entry.seq, Identity())
            entry = entry._replace(gone=entry.gone or _LEAVING) if entry.address in leaving else entry
            is_current = self._source.is_current(partition := partitions[entry.partition])
            identity.twins.append(entry)
            identity.own = entry if entry.partition in own else identity.own
            if partition.table == self._state.id:
                identity.former.append(entry)
            identity.stands |= is_current and entry.gone is None
            identity.is_dated_alike |= is_current or partition.time_settings in alike
        return found

    def standing_elsewhere(self, entries: Sequence[Entry]) -> set[Entry]:
        """Those of this table's entries whose readings another table holds."""
        own = [each.id for each in self._entries.partitions]
        instants = [entry.instant for entry in entries]
        if not entries or not self._path_set.has_sent(min(instants), max(instants), other_than=own):
            return set()
        found = self.identities({(e.instant, e.series) for e in entries}, leaving={e.address for e in entries})
        return {entry for entry in entries if found[entry.instant, entry.series][entry.seq].stands}

    def for_held(
        self, held: Sequence[Entry], other_offset: Callable[[Entry], int]
    ) -> list[tuple[Identity, Entry | None] | None]:
        """For rows that leave the waiting room: an identity that each has or corrects, with its equal entry if any."""
        places = [{(e.instant, e.series), (e.local_time - other_offset(e), e.series)} for e in held]
        found = self.identities({place for own in places for place in own})
        answers: list[tuple[Identity, Entry | None] | None] = []
        for entry, own in zip(held, places, strict=True):
            free = [each for place in sorted(own) for each in found.get(place, {}).values() if not each.is_taken]
            equal = (
                (each, twin)
                for each in sorted(free, key=lambda each: each.twins[0].instant != entry.instant)
                for twin in each.twins
                if each.own is None and twin.layout == entry.layout and agree(twin.fingerprint, entry.fingerprint)
            )
            may_correct = entry.state == CERTAIN and corrects_in_place(self._shape)
            vacant = (
                (each, None)
                for each in free
                if may_correct and each.is_vacant and each.twins[0].instant == entry.instant
            )
            answers.append(answer := next(equal, None) or next(vacant, None))
            if answer:
                answer[0].is_taken = True
        return answers

    def _may_have_twins(self, rows: Rows) -> bool:
        if not self._shape.time.columns:
            return False
        stated = set(rows[STATED_OFFSET])
        paired = [each.id for each in self._entries.partitions if stated == {each.offset if each.is_stated else None}]
        first = rows[LOCAL_TIME][0] - self._shape.time.lead - DAY
        return self._path_set.has_sent(first, rows[LOCAL_TIME][-1] + DAY, other_than=paired)

    def _share_corrections(
        self,
        difference: Difference,
        found: Mapping[tuple[int, int], Mapping[int, Identity]],
        equals: Callable[[int], Callable[[Entry], bool]],
    ) -> None:
        """A change that a twin has already sent is not sent again. Any other leaves the twins behind."""
        changed, difference.changed = difference.changed, []
        for row, entry in changed:
            identity = found.get((entry.instant, entry.series), {}).get(entry.seq)
            twins = [twin for twin in identity.twins if twin.address != entry.address] if identity else []
            if sent := next((twin for twin in twins if equals(row)(twin) and not twin.flags & _NOT_SURELY_HELD), None):
                difference.outdated.append((row, entry._replace(layout=sent.layout, flags=entry.flags & ~NOT_HELD)))
                continue
            difference.changed.append((row, entry))
            difference.superseded += [twin.address for twin in twins if not equals(row)(twin)]
            difference.restored += [twin.address for twin in twins if equals(row)(twin)]

    def _adopt_equal(
        self, difference: Difference, row: int, identities: Iterable[Identity], equals: Callable[[Entry], bool]
    ) -> bool:
        key = difference.rows[KEY][row]
        for identity in sorted(identities, key=lambda each: (each.holds(equals), *each.likelihood(key)), reverse=True):
            # Two rows that stand in one table are two readings, however alike.
            if (identity.own is None or identity.own.gone is not None) and (equal := identity.holding(equals)):
                is_held = identity.stands or not equal.flags & UNVOUCHED
                kind = difference.outdated if is_held else difference.changed
                kind.append((row, self._adopt(difference, row, identity, equal)))
                return True
        return False

    def _adopt(self, difference: Difference, row: int, identity: Identity, model: Entry) -> Entry:
        identity.is_taken = True
        difference.moved += identity.former
        return model._replace(
            local_time=difference.rows[LOCAL_TIME][row],
            stated_offset=difference.rows[STATED_OFFSET][row],
            partition=UNPLACED,
            gone=None,
            flags=model.flags & NOT_HELD,
        )

    def _could_correct(
        self, rows: Rows, row: int, identity: Identity, prints: Mapping[int, Sequence[int | None]]
    ) -> bool:
        key = rows[KEY][row]
        return corrects_in_place(self._shape) or any(
            (key is not None and twin.key == key) or prints[twin.layout][row] in (None, twin.fingerprint)
            for twin in identity.twins
        )


@dataclass
class _PairReview:
    """Pairing sees one table, and takes a row for the correction of whatever has left its place there.

    But consumers may hold the row as another reading, or the one that left may stand in another table.
    """

    difference: Difference
    found: Mapping[tuple[int, int], Mapping[int, Identity]]
    equals: Callable[[int], Callable[[Entry], bool]]
    is_settled: Callable[[int], bool]
    in_place: bool
    _pairs: list[tuple[int, Entry]] = field(default_factory=list)
    _parted: list[tuple[int, Entry]] = field(default_factory=list)

    def run(self) -> list[tuple[int, Entry]]:
        """Returns the pairs that are parted, whose rows are new again."""
        difference, rows = self.difference, self.difference.rows
        self._pairs, difference.changed = difference.changed[::-1], []
        for unchanged in difference.same, difference.outdated:  # a stale copy may equal another row of its tie
            if stale := {pair for pair in unchanged if pair[1].flags & SUPERSEDED and self._held_as(*pair)}:
                unchanged[:] = [pair for pair in unchanged if pair not in stale]
                self._pairs += stale
        self._pairs.sort(key=lambda pair: bool(self._held_as(*pair)))
        new = defaultdict[tuple[Any, ...], list[int]](list)
        for row in difference.new:
            new[rows[LOCAL_TIME][row], rows[SERIES_ID][row], rows[STATED_OFFSET][row]].append(row)
        displaced = []
        while self._pairs:
            row, entry = self._pairs.pop()
            others = [] if self._is_sure(row, entry) else new[entry[:3]]
            if sure := [place for place, other in enumerate(others) if self._is_sure(other, entry)]:
                displaced.append((row, entry))
                row, others[sure[0]] = others[sure[0]], row
            known = self._held_as(row, entry)
            if not self._frees(row, entry, known):
                continue
            if known and self.in_place and new[entry[:3]]:
                self._pairs.append((new[entry[:3]].pop(), entry))
            else:
                (difference.vanished if entry.gone is None else difference.still_gone).append(entry)
        difference.new = sorted([*chain.from_iterable(new.values()), *(row for row, _ in self._parted)])
        return self._parted + displaced

    def _frees(self, row: int, entry: Entry, known: Sequence[Identity]) -> bool:
        """Finds the row its place. Returns whether that leaves the entry without a row."""
        difference, here, wanted = self.difference, self._here(entry), _addresses_beside(entry, known)
        for index, (rival, other) in enumerate(self._pairs if wanted else ()):
            if other.address in wanted and not self._is_sure(rival, other):
                self._pairs[index] = rival, entry
                difference.changed.append((row, other))
                return False
        vacant = (each for each in here.values() if self.in_place and not each.stands)
        if former := self._take_unpaired(wanted):
            difference.changed.append((row, former))
        elif any(each.own is None or each.own[:3] != entry[:3] for each in known):
            self._parted.append((row, entry))
        elif self._is_sure(row, entry) or not self._has_moved(row, entry):
            difference.changed.append((row, entry))
            return False
        elif not self.is_settled(entry.instant):
            difference.doubtful.append((row, entry.instant))
        elif former := self._take_unpaired(_addresses_beside(entry, vacant)):
            difference.changed.append((row, former))
        else:
            self._parted.append((row, entry))
        return True

    def _here(self, entry: Entry) -> Mapping[int, Identity]:
        return self.found.get((entry.instant, entry.series), {})

    def _is_sure(self, row: int, entry: Entry) -> bool:
        own, key = self._here(entry).get(entry.seq), self.difference.rows[KEY][row]
        return own is None or own.holds(self.equals(row)) or (key is not None and key == entry.key)

    def _held_as(self, row: int, entry: Entry) -> list[Identity]:
        """The other readings that have the row's values, or else its key."""
        if self._is_sure(row, entry):
            return []
        here, key = self._here(entry), self.difference.rows[KEY][row]
        keyed = [seq for seq, each in here.items() if key is not None and each.holds(lambda twin: twin.key == key)]
        equal = [each for each in here.values() if each.holds(self.equals(row))]
        return equal or ([] if entry.seq in keyed else [here[seq] for seq in keyed])

    def _has_moved(self, row: int, entry: Entry) -> bool:
        own = self._here(entry)[entry.seq]
        return entry.gone is not None and own.stands and not own.holding(self.equals(row))

    def _take_unpaired(self, addresses: Collection[Address]) -> Entry | None:
        for entries in (self.difference.vanished, self.difference.still_gone) if addresses else ():
            for index, entry in enumerate(entries):
                if entry.address in addresses:
                    return entries.pop(index)
        return None


def _addresses_beside(entry: Entry, identities: Iterable[Identity]) -> set[Address]:
    """Of this table's entries for these identities, those with the entry's own local time."""
    return {own.address for each in identities for own in each.former if own[:3] == entry[:3]}
