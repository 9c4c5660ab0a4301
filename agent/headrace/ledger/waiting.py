"""Rows of a repeated hour, stored whole until evidence or the end of their patience gives them an instant."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, repeat
from operator import attrgetter
from typing import NamedTuple

from headrace.batches.values import pack, unpack
from headrace.connector.contract import Shape
from headrace.connector.rows import INSTANT, LOCAL_TIME, SEQ, SERIES, STATE, Rows
from headrace.ledger.comparing import FINGERPRINT, KEY, POSITION, SERIES_ID
from headrace.ledger.database import LedgerFile
from headrace.ledger.entries import AMBIGUOUS, CERTAIN, WHERE_IDENTITY, Entries, Entry
from headrace.ledger.fingerprint import LAYOUTS
from headrace.timestamps.repeated_hour import CONTEXT, Witness, weigh
from headrace.timestamps.zones import Shift, Zone
from headrace_proto.v1.batch_pb2 import Values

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
    def __init__(self, records: LedgerFile, entries: Entries, shape: Shape, layout: int, zone: Zone) -> None:
        self._records = records
        self._db = records.db
        self._entries = entries
        self._shape = shape
        self._layout = layout
        self._zone = zone
        self.hours: list[Hour] = []
        self.recount()

    def recount(self) -> None:
        hours = []
        for (offset, _), shelf in self._entries.shelves.items():
            following = "SELECT min(instant) FROM held WHERE shelf = ? AND instant >= ?"
            instant = self._records.one("SELECT min(instant) FROM held WHERE shelf = ?", shelf)
            while instant is not None:
                # New rules for a zone can take away the shift that a row is waiting in.
                shift = self._zone.shift_at(instant + offset) or Shift(
                    instant + offset, instant + offset + 1, offset, offset
                )
                rows, unweighed = self._db.execute(
                    "SELECT count(*), count(seen) FROM held WHERE shelf = ? AND instant >= ? AND instant < ?",
                    (shelf, instant, shift.end - offset),
                ).fetchone()
                hours.append(Hour(shift, rows, unweighed > 0))
                instant = self._records.one(following, shelf, shift.end - offset)
        self.hours = hours

    def admit(self, rows: Rows, shift: Shift, now: int) -> None:
        shelf = self._entries.shelf(shift.before, written=False)
        instants = [local_time - shift.before for local_time in rows[LOCAL_TIME]]
        # One falling count for the whole source keeps these seqs apart.
        used = self._records.fact("waiting seq") or 0
        seqs = range(used - 1, used - 1 - rows.count, -1)
        self._records.set_fact("waiting seq", seqs[-1])
        facts = rows[FINGERPRINT], rows[KEY], self._layout, rows[POSITION], CERTAIN
        self._entries.add((shelf, instants, rows[SERIES_ID], seqs, *facts))
        held = zip(repeat(shelf), instants, rows[SERIES_ID], seqs, repeat(now), self._stored(rows), strict=False)
        self._db.executemany("INSERT INTO held VALUES (?, ?, ?, ?, ?, ?)", held)

    def rewrite(self, rows: Rows, entries: Sequence[Entry]) -> None:
        changes = ((row, *entry.identity) for row, entry in zip(self._stored(rows), entries, strict=True))
        self._db.executemany(f"UPDATE held SET row = ? {WHERE_IDENTITY}", changes)

    def _stored(self, rows: Rows) -> Iterator[bytes]:
        columns = [rows[name] for name in self._records.definition(LAYOUTS, self._layout).columns]
        for index in range(rows.count):
            values = Values()
            pack([column[index] for column in columns], values)
            yield values.SerializeToString()

    def verdicts(self, shift: Shift, give_up: bool) -> Iterator[list[Verdict]]:
        """Weighs each series. With `give_up`, rows without evidence take their first reading, flagged."""
        verdicts: list[Verdict] = []
        for _, group in groupby(self._near(shift), key=lambda found: found[0].series):
            entries, witnesses = zip(*group, strict=True)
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

    def _near(self, shift: Shift) -> Iterator[tuple[Entry, Witness]]:
        """The entries in and around the hour, for each series that has rows waiting in it."""
        # SQLite sorts all of them before it gives the first, so the tables may be written meanwhile.
        for *fields, seen in self._db.execute(
            f"""SELECT instant + utc_offset, series, NULL, fingerprint, key, layout, position, gone, state,
                shelf, instant, seq, seen
            FROM shelves CROSS JOIN entries ON shelf = id LEFT JOIN held USING (shelf, instant, series, seq)
            WHERE id IN ({", ".join(map(str, self._entries.shelves.values()))})
                AND instant >= :low - utc_offset AND instant < :high - utc_offset
                AND +series IN (SELECT series FROM held WHERE shelf = :shelf AND instant >= :start AND instant < :end)
            ORDER BY +series""",
            {"low": shift.start - CONTEXT, "high": shift.end + CONTEXT, **self._held_in(shift)},
        ):
            entry = Entry._make(fields)
            offset = None if entry.undecided else entry.offset
            yield entry, Witness(entry.local_time, entry.position, offset, seen, entry.gone is not None)

    def _held_in(self, shift: Shift) -> dict[str, int]:
        shelf = self._entries.shelf(shift.before, written=False)
        return {"shelf": shelf, "start": shift.start - shift.before, "end": shift.end - shift.before}

    def mark_weighed(self, shift: Shift) -> None:
        """The clock and arrival are evidence only as things stood when a row was first seen."""
        self._db.execute(
            """UPDATE held SET seen = NULL
            WHERE shelf = :shelf AND instant >= :start AND instant < :end AND seen IS NOT NULL""",
            self._held_in(shift),
        )

    def release(self, verdicts: Sequence[Verdict]) -> Iterator[tuple[Rows, Shape]]:
        """Gives the rows their identities, and yields them for sending with the shape that they were stored under."""
        by_layout: defaultdict[tuple[int, bool], list[Verdict]] = defaultdict(list)
        for verdict in sorted(
            verdicts, key=lambda verdict: (verdict.entry.local_time - verdict.offset, -verdict.entry.seq)
        ):
            by_layout[verdict.entry.layout, verdict.entry.series > 0].append(verdict)
        for (number, has_series), alike in by_layout.items():
            layout = self._records.definition(LAYOUTS, number)
            entries = [verdict.entry for verdict in alike]
            stored = (self._records.one(f"SELECT row FROM held {WHERE_IDENTITY}", *e.identity) for e in entries)
            values = zip(*(unpack(Values.FromString(row)) for row in stored), strict=True)
            rows = self._identify(alike).plus(dict(zip(layout.columns, values, strict=True)))
            if has_series:
                rows = rows.plus({SERIES: self._records.series_names([entry.series for entry in entries])})
            self._entries.remove([entry.identity for entry in entries])
            yield rows, self._shape if number == self._layout else layout.applied_to(self._shape)

    def _identify(self, verdicts: Sequence[Verdict]) -> Rows:
        entries, offsets, states = zip(*verdicts, strict=True)
        local_times, series, *facts = zip(
            *map(attrgetter("local_time", "series", "fingerprint", "key", "layout", "position"), entries), strict=True
        )
        shelves = [self._entries.shelf(offset, written=False) for offset in offsets]
        instants = [local_time - offset for local_time, offset in zip(local_times, offsets, strict=True)]
        seqs = self._entries.free_seqs(instants, series)
        self._entries.add((shelves, instants, series, seqs, *facts, states))
        for entry, shelf, instant, seq in zip(entries, shelves, instants, seqs, strict=True):
            if entry.gone is not None:
                self._entries.mark_gone([entry._replace(shelf=shelf, instant=instant, seq=seq)], entry.gone)
        return Rows({LOCAL_TIME: local_times, INSTANT: instants, SEQ: seqs, STATE: states})
