"""Pairs the rows of one local time and series with their entries. Pure."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from headrace.ledger.store.entries import DELETED, Entry


class Sighting(NamedTuple):
    """A row as it was just read."""

    row: int
    fingerprints: Mapping[int, int | None]
    """By layout. None where the row has lost a column, and cannot be compared."""
    key: int | None
    position: Any

    def equals(self, entry: Entry) -> bool:
        return self.fingerprints.get(entry.layout) == entry.fingerprint


class Pairing:
    """Applies rules from the surest down, each to what the earlier ones left."""

    def __init__(self, rows: Sequence[Sighting], entries: Sequence[Entry]) -> None:
        self.pairs: list[tuple[Sighting, Entry]] = []
        self.rows = list(rows)
        self.present = [entry for entry in entries if entry.gone is None]
        self.gone = [entry for entry in entries if entry.gone is not None]

    def ordinarily(self, in_place: bool) -> "Pairing":
        """With `in_place`, any row that stands where another has gone corrects it, whatever their keys."""
        self._unchanged()._changed()
        self._returned()._without_keys()
        # The one that went last. Within a day, a delete comes before the purge that empties the table.
        self.gone.sort(key=lambda entry: (-(entry.gone or 0), entry.flags & DELETED))
        for entries in self.present, self.gone:
            self._match(entries, lambda _: True, lambda entry: in_place or None)
            self._beyond_comparison(entries)
        return self

    def in_order(self) -> "Pairing":
        """For the history of a stream of messages, which may hold all the changes of one instant, or only some."""
        entries, unmatched = sorted(self.present + self.gone, key=lambda entry: entry.seq), iter(self.rows)
        if entries[-1].seq < len(self.rows) and all(any(row.equals(e) for row in unmatched) for e in entries):
            # It has all that the stream brought. What that missed takes its place among them, so the last stays last.
            self.pairs, taken = [(self.rows[entry.seq], entry) for entry in entries], {entry.seq for entry in entries}
            self.rows, self.present, self.gone = [row for n, row in enumerate(self.rows) if n not in taken], [], []
            return self
        if len(self.rows) >= len(entries):
            return self.ordinarily(in_place=True)
        return self._unchanged()._by_fingerprint(self.gone, lambda _: ())

    def _beyond_comparison(self, entries: list[Entry]) -> None:
        """A row that has lost a column cannot show that it is unchanged, so it is taken to be the one it replaces."""
        if self.rows:
            known = self.rows[0].fingerprints
            self._match(entries, lambda _: True, lambda entry: known[entry.layout] is None or None)

    def in_repeated_hour(self, first_occurrence: Collection[Entry]) -> "Pairing":
        """Here the entries of one local time can have two instants, so a wrong pair would misdate a row.

        `first_occurrence` holds the entries whose rows the second occurrence may have written over since the last look.
        """
        self.gone = [entry for entry in self.gone if entry not in first_occurrence]
        both_are_there = len(self.rows) > len(first_occurrence)
        if both_are_there and len(self.present) >= 2 * len(first_occurrence):  # and both were there before
            return self._without_guessing()
        self._by_fingerprint(self.present, _key_and_position)
        if both_are_there:
            self._unchanged()
        overwritten = [entry for entry in self.present if entry in first_occurrence]
        self.present = [entry for entry in self.present if entry not in first_occurrence]
        self._without_guessing().present += overwritten
        return self

    def after_repeated_hour(self, in_place: bool, is_unique: bool) -> "Pairing":
        """Once no row can be the second occurrence written over the first. Pairs only where there is no choice."""
        lost = [
            entry for entry in self.present + self.gone if self.rows and self.rows[0].fingerprints[entry.layout] is None
        ]
        for entries in (self.present, self.gone) if lost else ():
            self._match(entries, _position, lambda entry: _position(entry) if entry in lost else None)
        left = self.present + self.gone
        instants = {entry.instant for entry in left + [entry for _, entry in self.pairs] if not entry.undecided}
        # Unless the table can hold only one, a further row may be an occurrence that was missing.
        replaces = in_place and (is_unique or len(instants) == 2)
        if (replaces or lost) and len({(entry.instant, entry.state) for entry in left}) == 1:
            for entries in self.present, self.gone:
                self._match(entries, lambda _: True, lambda entry: replaces or entry in lost or None)
        return self

    def _without_guessing(self) -> "Pairing":
        self._unchanged()._changed()
        if len(self.rows) <= len(self.present):
            changed = {entry.fingerprint for entry in self.present}
            rivals = self.present + [entry for _, entry in self.pairs if entry.fingerprint in changed]
            if len({(entry.instant, entry.state) for entry in rivals}) == 1:
                self._without_keys()
        return self._returned()

    def _unchanged(self) -> "Pairing":
        # A reloaded table has the same rows under other keys.
        return self._by_fingerprint(self.present, _key_and_position)._by_fingerprint(self.present, lambda _: ())

    def _changed(self) -> None:
        self._match(self.present, _key, _key)
        self._match(self.present, _keyless_position, _keyless_position)

    def _without_keys(self) -> None:
        """A row is a correction of one that vanished in this same read, unless both have keys, which differ."""
        self._match(self.present, lambda row: True if row.key is None else None, lambda _: True)
        self._match(self.present, lambda _: True, lambda entry: True if entry.key is None else None)

    def _returned(self) -> "Pairing":
        self._by_fingerprint(self.gone, _key_and_position)._by_fingerprint(self.gone, lambda _: ())
        self._match(self.gone, _key, _key)
        return self

    def _by_fingerprint(self, entries: list[Entry], also: Callable[[Any], Hashable]) -> "Pairing":
        for layout in {entry.layout for entry in entries}:
            self._match(
                entries,
                lambda row, layout=layout: (layout, row.fingerprints.get(layout), also(row)),  # type: ignore[misc]
                lambda entry: (entry.layout, entry.fingerprint, also(entry)),
            )
        return self

    def _match(
        self, entries: list[Entry], of_row: Callable[[Sighting], Hashable], of_entry: Callable[[Entry], Hashable]
    ) -> None:
        """Pairs rows and entries that give the same value, other than None."""
        if not entries or not self.rows:
            return
        offered: defaultdict[Hashable, deque[Entry]] = defaultdict(deque)
        for entry in entries:
            offered[of_entry(entry)].append(entry)
        left = []
        for row in self.rows:
            value = of_row(row)
            if value is not None and offered.get(value):
                self.pairs.append((row, offered[value].popleft()))
            else:
                left.append(row)
        self.rows = left
        entries[:] = [entry for queue in offered.values() for entry in queue]


def _key(either: Sighting | Entry) -> Hashable:
    return either.key


def _key_and_position(either: Sighting | Entry) -> Hashable:
    return either.key, either.position


def _keyless_position(either: Sighting | Entry) -> Hashable:
    return _position(either) if either.key is None else None


def _position(either: Sighting | Entry) -> Hashable:
    position: Hashable = either.position
    return position
