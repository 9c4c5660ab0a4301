"""Tells deleted rows from purged ones, counts them, and retracts them where the mapping asks for that.

A purge takes a series' oldest rows, be it by their time or, as a ring buffer does, by when they came. So a row was
deleted if it has a *witness*: a row of its series that is older, came no later, and still stands.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, starmap

from headrace.connector.rows import BEGINNING, END
from headrace.ledger import retraction
from headrace.ledger.fingerprint import agree, short
from headrace.ledger.recorder import listed
from headrace.ledger.retraction import Readings, by_instant, names_to_void, retract_runs, runs
from headrace.ledger.source import Step, Steps
from headrace.ledger.store import entries as stored_entries
from headrace.ledger.store.entries import DELETED, FATE, PURGED, SUPERSEDED, SUSPECT, VOID, Entry, Extent
from headrace.ledger.table import KEEP_GONE_DAYS, TableLedger
from headrace.timestamps.units import DAY
from headrace.timestamps.zones import Zone
from headrace_proto.v1.spool_pb2 import LANE_BACKFILL

FEW_ROWS, MASS_ROWS, MASS_SHARE = 20, 10_000, 0.1
"""More than `FEW_ROWS` wait for confirmation if they are over this share of the table, or over `MASS_ROWS`."""


def settle_gone_rows(ledger: TableLedger, newer_than: int = BEGINNING) -> Steps[None]:
    """Leaves alone the local times before `newer_than`, where a full scan may be about to find more."""
    gone = ledger.state.gone
    judged_earlier = gone.deleted
    # A ring buffer has always more to explain, so the rounds are counted.
    rounds = len(gone.unexplained.waiting) + 1
    while rounds and gone.unexplained and (gone.unexplained.current or gone.unexplained.waiting[-1])[1] > newer_than:
        span = gone.next_unexplained()
        assert span
        has_read = yield from _explain(ledger, *span)
        gone.explained()
        if not has_read:  # a read for witnesses may have found the rest of one delete
            rounds -= 1
    if not ledger.shape.sends_deletes:
        gone.await_confirmation(0)
    elif gone.deleted:
        rows = count_deleted(ledger)
        if rows and judged_earlier and not _is_mass(ledger, rows + _count_unexplained(ledger)):
            # They may seem few only because the reads so far have met just a part of those that were put back.
            for span in judged_earlier:
                yield from ledger.read_again(*span)
            rows = count_deleted(ledger)
        if rows:
            yield from _look_above(ledger, rows)
            rows = count_deleted(ledger)
        if _is_mass(ledger, rows):
            gone.await_confirmation(rows)
        elif not _is_mass(ledger, rows + _count_unexplained(ledger)):  # or these may be its newest part
            void_deleted(ledger)
    yield from retract_void(ledger)


def _look_above(ledger: TableLedger, rows: int) -> Steps[None]:
    """The deleted rows may be the oldest part of many. The look for witnesses has read only older ones."""
    for _, low in ledger.state.gone.deleted:
        count, found = stored_entries.FIRST_BLOCK, -1
        while found < (found := _count_unexplained(ledger)) and low < END and not _is_mass(ledger, rows + found):
            high = ledger.entries.reach_up(low, count)
            yield from ledger.read_again(low, high)
            low, count = high, 4 * count


def _is_mass(ledger: TableLedger, rows: int) -> bool:
    return rows > MASS_ROWS or (rows > FEW_ROWS and not ledger.entries.has_standing(round(rows / MASS_SHARE) - rows))


def _count_unexplained(ledger: TableLedger) -> int:
    queue = ledger.state.gone.unexplained
    return sum(map(ledger.entries.count_unexplained, filter(None, [*queue.waiting, queue.current])))


def count_deleted(ledger: TableLedger) -> int:
    """Those that consumers still hold."""
    return sum(ledger.entries.count(span, DELETED) for span in ledger.state.gone.deleted)


def void_deleted(ledger: TableLedger) -> None:
    gone = ledger.state.gone
    with ledger.source.file.transaction():
        for span in gone.deleted:
            ledger.entries.change_fate(span, DELETED, VOID)
        gone.void_deleted([(low - ledger.zone.lead - DAY, high + DAY) for low, high in gone.deleted])


def _explain(ledger: TableLedger, low: int, high: int) -> Steps[bool]:
    """Gives a fate to the rows that are gone from a span. Returns whether the table had to be read."""
    entries, suspects = ledger.entries, dict[int, Extent]()
    for block in entries.blocks(low, high):
        # Rows that go from here on are not among these, as their witnesses may have been read before they went.
        entries.change_fate(block, 0, SUSPECT)
        for series, extent in entries.extents(block, SUSPECT):
            suspects[series] = extent.joined(suspects.get(series, extent))
        yield Step(None)
    read_from, further, offsets = END, 0, entries.stated_offsets
    while (depth := (yield from _depth_of_witnesses(ledger, suspects, low, high))) < read_from:
        # Where the witnesses turn out to be gone too, each read goes further than the last.
        depth = entries.reach(ledger.start, depth, further) if further else depth
        further = 4 * further or stored_entries.FIRST_BLOCK
        if read_from == END:  # before the witnesses, which a purge of the rows there would take too
            first, last = min(each.first for each in suspects.values()), max(each.last for each in suspects.values())
            yield from _read_elsewhere(ledger, first, last)
        yield from ledger.read_again(min(depth, low), min(high, read_from))
        read_from = min(depth, low)
    if entries.stated_offsets != offsets:  # the rows may have been respelled with the new one
        ledger.state.gone.add_unexplained((low, high))
        return True
    edited = _edited(ledger) if suspects else {}
    for block in entries.blocks(low, high) if edited and read_from == END else ():
        gone = map(Entry._make, entries.gone_or_flagged(*block, SUSPECT))
        if instants := [entry.instant for entry in gone if entry.flags & SUSPECT and _likeness(entry) in edited]:
            yield from _read_elsewhere(ledger, min(instants), max(instants))
        yield Step(None)
    if depth < END or edited:
        yield from _judge(ledger, max(min(depth, low), ledger.start), high, edited)
    for block in entries.blocks(low, high):
        entries.change_fate(block, SUSPECT, PURGED)
        for _, waiting in entries.extents(block, VOID):
            ledger.state.gone.add_void((waiting.first, waiting.last + 1))
        yield Step(None)
    return read_from < END


def _read_elsewhere(ledger: TableLedger, first: int, last: int) -> Steps[None]:
    """The rows of these instants may have moved to another table, or have gone from it, or state another offset."""
    for sibling in ledger.sharing_paths:
        if sibling is not ledger or ledger.entries.stated_offsets:
            yield from sibling.read_again(*sibling.local_span(first, last))


def _depth_of_witnesses(ledger: TableLedger, suspects: Mapping[int, Extent], low: int, high: int) -> Steps[int]:
    """The local time from which on the ledger has the witnesses that there are. END if it has none."""
    depth, lacking = END, dict(suspects)
    # Rows from before `start` are never read, so their entries prove nothing.
    spans = (max(low, ledger.start), high), (ledger.start, low)
    for block in chain.from_iterable(starmap(ledger.entries.blocks, spans)) if lacking else ():
        for series, standing in ledger.entries.extents(block, None):
            gone = lacking.get(series)
            if gone and standing.first < gone.last and standing.first_arrival <= gone.last_arrival:
                depth = block[0]
                # All must be older, or the one that came first may be a newer one.
                if standing.last < gone.first and standing.first_arrival <= gone.first_arrival:
                    del lacking[series]
        if not lacking:
            break
        yield Step(None)
    return depth


def _edited(ledger: TableLedger) -> dict[tuple[int, int | None, int], Entry]:
    """The rows that may be an old one under a new time. Even the oldest row was then not purged."""
    if not (ledger.shape.sends_deletes and ledger.shape.key_columns):
        return {}
    late = ledger.entries.late_with_keys(since=ledger.source.now() - KEEP_GONE_DAYS * DAY)
    return {_likeness(entry): entry for entry in late}


def _likeness(entry: Entry) -> tuple[int, int | None, int]:
    """What an edit of a row's time leaves as it is."""
    return entry.series, entry.key, short(entry.fingerprint)


def _was_edited(ledger: TableLedger, gone: Entry, late: Entry | None) -> bool:
    """A ring's slot keeps its key too, so equal values prove an edit only where the series seldom repeats them."""
    if late is None or late.arrival <= gone.arrival:
        return False
    newest = ledger.entries.between(ledger.entries.reach(BEGINNING, END, stored_entries.FIRST_BLOCK), END)
    alike = {
        e.address
        for e in map(Entry._make, newest)
        if e.series == gone.series and agree(e.fingerprint, gone.fingerprint)
    }
    return alike <= {gone.address, late.address}


def _arrival_as_witness(zone: Zone, entry: Entry) -> int:
    """A purge by local time takes both occurrences of a repeated time, so the first must not vouch for the second."""
    shift = zone.shift_at(entry.local_time) if entry.stated_offset is None else None
    return max(entry.arrival, entry.local_time - shift.after) if shift and shift.repeated else entry.arrival


def _judge(
    ledger: TableLedger, low: int, high: int, edited: Mapping[tuple[int, int | None, int], Entry]
) -> Steps[None]:
    """Marks the suspects that were deleted, going from the oldest entry to the newest."""
    earliest: dict[int, int] = {}
    for block in reversed(list(ledger.entries.blocks(low, high))):
        passed_on, entries = ledger.series_passed_on(), map(Entry._make, ledger.entries.between(*block))
        found = (entry for entry in entries if not (entry.waiting or entry.series in passed_on))
        deleted = []
        for entry in sorted(found, key=lambda entry: (entry.instant, entry.gone is None)):
            if entry.gone is None:
                earliest[entry.series] = min(_arrival_as_witness(ledger.zone, entry), earliest.get(entry.series, END))
            elif entry.flags & SUSPECT and (
                earliest.get(entry.series, END) <= entry.arrival
                or _was_edited(ledger, entry, edited.get(_likeness(entry)))
            ):
                deleted.append(entry)
        if rows := listed(deleted := list(set(deleted) - ledger.siblings.standing_elsewhere(deleted))):
            with ledger.source.file.transaction():
                ledger.entries.flag((entry.address for entry in deleted), on=DELETED, off=FATE)
                ledger.days.note("deleted", rows, ledger.source.now())
                ledger.state.gone.add_deleted((rows[0][0], rows[-1][0] + 1))
        yield Step(None)


def retract_void(ledger: TableLedger) -> Steps[None]:
    while span := ledger.state.gone.next_void():
        for window in ledger.path_set.windows(*span, retraction.ENTRIES_A_RETRACTION):
            yield Step(LANE_BACKFILL)
            with ledger.source.outbox.transaction():
                _retract_window(ledger, *window)
        ledger.state.gone.voided()
        former = ledger.state.units.former
        if former and not ledger.state.units.changing and former.first < span[1] and former.last >= span[0]:
            ledger.units.take_stock(ledger.series.by_folder, ledger.table.has_history)


def _retract_window(ledger: TableLedger, low: int, high: int) -> None:
    """A retraction takes a whole instant, so a row that stands beside a void one is then sent again."""
    source, path_set = ledger.source, ledger.path_set
    partitions, entries = path_set.partitions(), path_set.between(low, high)

    def standing(twins: Iterable[Entry]) -> list[Entry]:
        return [twin for twin in twins if twin.gone is None and source.is_current(partitions[twin.partition])]

    def is_void(twins: Sequence[Entry]) -> bool:
        return any(twin.flags & VOID for twin in twins) and not standing(twins)

    def is_mixed(readings: Readings) -> bool:
        others = [twins for twins in readings if not is_void(twins)]
        return 0 < len(others) < len(readings) and all(map(standing, others))

    whole = list(runs(entries, lambda readings: all(map(is_void, readings)), path_set.forgotten(low, high)))
    mixed = list(filter(is_mixed, by_instant(entries)))
    names = names_to_void(ledger, path_set.id, ledger.folder, path_set.points)
    mapped = {point.name for point in ledger.shape.points}
    retract_runs(source.file, ledger.batcher, path_set.id, whole, names)
    beside = [[twins[0] for twins in readings if is_void(twins)] for readings in mixed]
    retract_runs(source.file, ledger.batcher, path_set.id, beside, mapped)
    removed = [entry for run in whole for entry in run]
    owed: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    tied = [twins for readings in mixed for twins in readings]
    ledger.entries.outdate(twin.address for twins in tied for twin in twins if not twin.flags & SUPERSEDED)
    for twins in tied:
        removed += twins if is_void(twins) else ()
        for entry in standing(twins):
            owed[partitions[entry.partition].table].append((entry.instant, entry.instant + 1))
    for table, instants in owed.items():
        source.file.state(table).backlog.add_survivors(instants)
    # What is left stands elsewhere, or shares its instant with a purged row, which could not be sent again.
    # Beside a row that may yet be retracted too, it waits for that.
    own = {each.id for each in ledger.entries.partitions} if ledger.shape.sends_deletes else ()
    gone = (entry for entry in entries if entry.gone is not None and entry.partition in own)
    waits = {(entry.instant, entry.series) for entry in gone if not entry.flags & (PURGED | VOID)}
    left = (entry for entry in entries if entry.flags & VOID and (entry.instant, entry.series) not in waits)
    ledger.entries.flag((entry.address for entry in left), on=PURGED, off=FATE)
    ledger.entries.remove([entry.address for entry in removed])
    ledger.recorder.uncount(removed)


class DeleteCounter:
    """Counts the deletes that no job has yet seen, from the pages of a read that writes nothing."""

    def __init__(self, zone: Zone) -> None:
        self._zone = zone
        self.rows = 0
        self._gone: defaultdict[int, Counter[int | None]] = defaultdict(Counter)
        """By series, how many that came at each time have no witness yet. None is for those that came in turn."""
        self._oldest: dict[int, int] = {}

    @property
    def lacks_witnesses(self) -> bool:
        return bool(self._gone)

    def take(self, standing: Iterable[Entry], gone: Sequence[Entry]) -> None:
        if not (gone or self._gone):
            return
        page = [*((entry, True) for entry in gone), *((entry, False) for entry in standing)]
        for entry, is_gone in sorted(page, key=lambda pair: (-pair[0].instant, pair[1])):
            if is_gone:
                self._gone[entry.series][entry.arrived] += 1
                self._oldest[entry.series] = entry.instant
            elif waiting := self._gone.get(entry.series):
                oldest, came = self._oldest[entry.series], _arrival_as_witness(self._zone, entry)
                for arrived in [at for at in waiting if came <= (oldest if at is None else at)]:
                    self.rows += waiting.pop(arrived)
                if not waiting:
                    del self._gone[entry.series]
