"""Holds the rows of a repeated hour until evidence, or the end of their patience, gives them an instant."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from headrace.connector.contract import Shape
from headrace.connector.rows import BEGINNING, INSTANT, LOCAL_TIME, SEQ, SERIES, STATE, Rows
from headrace.ledger.diff import FINGERPRINT, KEY, POSITION, SERIES_ID
from headrace.ledger.fingerprint import LAYOUTS
from headrace.ledger.store.entries import AMBIGUOUS, CERTAIN, Entries, Entry
from headrace.ledger.store.file import LedgerFile
from headrace.ledger.store.held_rows import HeldRows
from headrace.ledger.store.path_set import PathSet
from headrace.timestamps.repeated_hour import CONTEXT, Witness, weigh
from headrace.timestamps.zones import Shift, Zone

_VERDICTS_A_COMMIT = 20_000


class Hour(NamedTuple):
    shift: Shift
    rows: int
    unweighed: bool


class Verdict(NamedTuple):
    entry: Entry
    offset: int
    state: int


class WaitingRoom:
    def __init__(
        self, file: LedgerFile, entries: Entries, path_set: PathSet, shape: Shape, layout: int, zone: Zone
    ) -> None:
        self._file = file
        self._entries = entries
        self._path_set = path_set
        self._held = HeldRows(file, entries)
        self._shape = shape
        self._layout = layout
        self._zone = zone
        self.hours: list[Hour] = []
        self.recount()

    def recount(self) -> None:
        self.hours = []
        for (offset, _), partition in self._entries.partitions.items():
            instant = self._held.first_from(partition, BEGINNING)
            while instant is not None:
                local_time = instant + offset
                # New rules for a zone can take away the shift that a row is waiting in.
                shift = self._zone.shift_at(local_time) or Shift(local_time, local_time + 1, offset, offset)
                rows, unweighed = self._held.count(partition, instant, shift.end - offset)
                self.hours.append(Hour(shift, rows, unweighed > 0))
                instant = self._held.first_from(partition, shift.end - offset)

    def admit(self, rows: Rows, shift: Shift, now: int) -> None:
        partition = self._entries.partition(shift.before, is_stated=False)
        instants = [local_time - shift.before for local_time in rows[LOCAL_TIME]]
        identities = instants, rows[SERIES_ID], self._held.new_seqs(rows.count)
        self._entries.add((partition, *identities, rows[FINGERPRINT], rows[KEY], self._layout, rows[POSITION], CERTAIN))
        self._held.add(partition, identities, self._cells(rows), now)

    def rewrite(self, rows: Rows, entries: Sequence[Entry]) -> None:
        self._held.rewrite(entries, self._cells(rows))

    def _cells(self, rows: Rows) -> list[list[Any]]:
        columns = [rows[name] for name in self._file.definition(LAYOUTS, self._layout).columns]
        return [[column[index] for column in columns] for index in range(rows.count)]

    def verdicts(self, shift: Shift, give_up: bool) -> Iterator[list[Verdict]]:
        """Weighs each series. With `give_up`, rows without evidence take the first occurrence, flagged."""
        verdicts: list[Verdict] = []
        for _, group in groupby(self._held.around(shift, CONTEXT), key=lambda found: found[0].series):
            entries, witnesses = zip(*((entry, _witness(entry, seen)) for entry, seen in group), strict=True)
            offsets = weigh(shift, witnesses, regular=self._shape.kind == "timeseries", final=give_up)
            for index, entry in enumerate(entries):
                if entry.waiting and index in offsets:
                    verdicts.append(Verdict(entry, offsets[index], CERTAIN))
                elif entry.waiting and give_up:
                    verdicts.append(Verdict(entry, shift.before, AMBIGUOUS if shift.repeated else CERTAIN))
            if len(verdicts) >= _VERDICTS_A_COMMIT:
                yield verdicts
                verdicts = []
        yield verdicts

    def mark_weighed(self, shift: Shift) -> None:
        """The clock and arrival are evidence only as things stood when a row was first seen."""
        self._held.mark_weighed(shift)
        self.recount()

    def release(self, verdicts: Sequence[Verdict]) -> Iterator[tuple[Rows, Shape]]:
        """Gives the rows their identities, and yields them for sending with the shape that they were stored under."""
        by_layout: defaultdict[tuple[int, bool], list[Verdict]] = defaultdict(list)
        for verdict in sorted(verdicts, key=lambda each: (each.entry.local_time - each.offset, -each.entry.seq)):
            by_layout[verdict.entry.layout, verdict.entry.series > 0].append(verdict)
        for (number, has_series), alike in by_layout.items():
            layout = self._file.definition(LAYOUTS, number)
            entries = [verdict.entry for verdict in alike]
            values = zip(*map(self._held.cells, entries), strict=True)
            rows = self._identify(alike).plus(dict(zip(layout.columns, values, strict=True)))
            if has_series:
                rows = rows.plus({SERIES: self._file.series_names([entry.series for entry in entries])})
            self._entries.remove([entry.address for entry in entries])
            yield rows, self._shape if number == self._layout else layout.applied_to(self._shape)

    def _identify(self, verdicts: Sequence[Verdict]) -> Rows:
        entries, offsets, states = zip(*verdicts, strict=True)
        local_times, series, *facts = zip(
            *map(attrgetter("local_time", "series", "fingerprint", "key", "layout", "position"), entries), strict=True
        )
        partitions = [self._entries.partition(offset, is_stated=False) for offset in offsets]
        instants = [local_time - offset for local_time, offset in zip(local_times, offsets, strict=True)]
        seqs = self._path_set.free_seqs(instants, series)
        self._entries.add((partitions, instants, series, seqs, *facts, states))
        for entry, partition, instant, seq in zip(entries, partitions, instants, seqs, strict=True):
            if entry.gone is not None:
                self._entries.mark_gone([entry._replace(partition=partition, instant=instant, seq=seq)], entry.gone)
        return Rows({LOCAL_TIME: local_times, INSTANT: instants, SEQ: seqs, STATE: states})


def _witness(entry: Entry, seen: int | None) -> Witness:
    offset = None if entry.undecided else entry.offset
    return Witness(entry.local_time, entry.position, offset, seen, entry.gone is not None)
