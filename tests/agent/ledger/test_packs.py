"""Packed entries answer as loose ones do, and a short fingerprint misses no change."""

import random
import sqlite3
from array import array
from contextlib import closing
from datetime import datetime, timedelta
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.base.sqlite import is_damage
from headrace.connector.contract import Point, Schedule
from headrace.connector.rows import BEGINNING, END, Rows
from headrace.ledger import reader
from headrace.ledger.diff import Comparer
from headrace.ledger.fingerprint import SHORT, fingerprints, short
from headrace.ledger.jobs.packing import pack_ledger
from headrace.ledger.jobs.verify_resend import verify
from headrace.ledger.store import packs
from headrace.ledger.store.columns import loaded, loaded_instants, stored, stored_steps
from headrace.ledger.store.daily_counts import DailyCounts, RowChoice
from headrace.ledger.store.entries import (
    CUT,
    DELETED,
    MISDATED,
    PURGED,
    SUPERSEDED,
    SUSPECT,
    Entries,
    Entry,
    Packing,
)
from headrace.ledger.store.file import LedgerFile
from headrace.ledger.store.path_set import PathSet
from headrace.ledger.store.sent_rows import SentRows
from headrace.ledger.store.signal_names import FolderNames, Meaning, write_names
from headrace.ledger.store.tables import series_ever, stored_tables
from headrace.timestamps.units import DAY, HOUR
from headrace_proto.v1.source_pb2 import FIGURE_FLAGGED, FIGURE_SENT
from tests.support.ledger_rig import MemoryTable, shape, values


@pytest.fixture(autouse=True)
def _none_stays_loose(monkeypatch):
    monkeypatch.setattr(packs, "FEWEST_PACKED", 1)


INTEGERS = st.integers(-(2**63) + 1, 2**63 - 1) | st.integers(-3, 300)


@settings(max_examples=60)
@given(
    st.lists(INTEGERS | st.none(), min_size=1) | st.lists(st.integers(2**63, 2**64 - 1), min_size=1),
    st.lists(st.integers(-(2**58), 2**58), min_size=1),
    st.sampled_from([1, 40]),
)
def test_a_column_comes_back_as_it_was(column, instants, times):
    assert list(loaded(stored(column * times), len(column) * times)) == column * times
    instants = sorted(instants * times)
    assert list(loaded(stored(array("q", instants)), len(instants))) == instants
    assert loaded_instants(instants[0], stored_steps(instants), len(instants)) == instants


def test_a_garbled_column_is_damage():
    kept = stored(list(range(1000)))
    for garbled in kept[:-5], kept[:10], b"x" + kept[1:], "text":
        with pytest.raises(sqlite3.DatabaseError) as raised:
            loaded(garbled, 1000)
        assert is_damage(raised.value)


class Store:
    """Two tables of one path set, each with two offsets."""

    def __init__(self, file, is_packed):
        self.file, self.is_packed = file, is_packed
        file.db.executescript("""PRAGMA synchronous = OFF;
            INSERT INTO books VALUES (1, 'site', 'm', 'timeseries', '[]');
            INSERT INTO parts VALUES (1, 1, 'a', '{}'), (2, 1, 'b', '{}')""")
        packing = Packing(lambda: END, lambda *_: False) if is_packed else None
        self.tables = {table: Entries(file, table, 1, packing) for table in (1, 2)}
        self.path_set = PathSet(file, 1)

    def change(self, chance):
        entries, (low, high) = self.tables[chance.choice([1, 2])], span(chance)
        every = sorted(map(Entry._make, entries.between(low, high)), key=lambda entry: entry.address)
        some = chance.sample(every, chance.randint(0, len(every)))
        addresses, flag = [entry.address for entry in some], chance.choice([SUPERSEDED, CUT, MISDATED])
        fates, before = chance.sample([0, SUSPECT, PURGED, DELETED], 2), chance.choice([high, END])
        chance.choice(
            [
                *[lambda: self.add(entries, chance, low, high)] * 5,
                *[lambda: self.pack(before)] * 4,
                *[lambda: entries.mark_gone(some, 7)] * 2,
                *[lambda: entries.change_fate((low, high), *fates)] * 2,
                lambda: entries.flag(addresses, on=flag),
                lambda: entries.flag(addresses, off=flag),
                lambda: entries.outdate(addresses[:2]),
                lambda: entries.remove(addresses[:4]),
                lambda: entries.put(entry._replace(layout=2, position="x" if low > 0 else 5) for entry in some),
                lambda: entries.note_arrivals([entry[:2] for entry in some], high),
                lambda: entries.mark_superseded_as_gone(9),
                lambda: entries.remove_between(low, min(high, low + 5 * HOUR), but_newest=low > 0),
                lambda: self.path_set.forget(some[:3]),
                lambda: self.path_set.supersede_gone([1, 2], low, high),
                lambda: self.path_set.give_twins_layout([1, 2], [(entry, 5) for entry in some], 3),
                self.path_set.unmark_misdated,
            ]
        )()

    def add(self, entries, chance, low, high):
        instants = sorted(chance.randrange(low, high + 1, HOUR) for _ in range(chance.randint(1, 30)))
        series, prints, states = ([chance.randint(1, top) for _ in instants] for top in (3, 2, 2))
        partition, seqs = entries.partition(chance.choice([0, HOUR]), False), []
        own = {entry.address for entry in map(Entry._make, entries.between(BEGINNING, END))}
        for place in zip(instants, series, strict=True):
            seqs.append(next(seq for seq in range(999) if (partition, *place, seq) not in own))
            own.add((partition, *place, seqs[-1]))
        entries.add((partition, instants, series, seqs, prints, series, 1, None, None, [n - 1 for n in states], None))

    def pack(self, high):
        for partition in self.path_set.partitions() if self.is_packed else ():
            low = BEGINNING
            while low < high:
                low = self.file.packs.pack_some(partition, low, high)

    def answers(self, chance):
        (low, high), table, path_set = span(chance), chance.choice([1, 2]), self.path_set
        entries, sent, days = self.tables[table], SentRows(self.file, table), DailyCounts(self.file, table)
        times, series, own = range(low, high, 2 * HOUR), [1, 3], [each.id for each in entries.partitions]
        figure = RowChoice(chance.choice([FIGURE_SENT, FIGURE_FLAGGED]), 1, low, high, chance.choice([None, series]))
        pairs = [(time, number) for time in times for number in series]
        days.recount(1)
        return {
            "between": sorted(map(repr, entries.between(low, high))),
            "at": sorted(map(repr, entries.at([time for time, _ in pairs], [number for _, number in pairs]))),
            "gone_or_flagged": sorted(map(repr, entries.gone_or_flagged(low, high, CUT))),
            "blocks": sum(len(entries.between(*block)) for block in entries.blocks(low, high)),
            "standing": (entries.has_standing(20), entries.oldest_standing(), sent.standing([(low, high)])),
            "counts": (entries.count((low, high), PURGED), entries.count_unexplained((low, high))),
            "extents": [sorted(entries.extents((low, high), fate)) for fate in (None, SUSPECT)],
            "any": (entries.any_between(low, high), path_set.has_sent(low, high, own), list(path_set.partitions())),
            "ends": (sent.oldest(low, high), sent.oldest_standing(), sent.newest(), stored_tables(self.file)),
            "days": (days.by_day(), sent.count([(low, high)]), days.total(figure), days.rows(figure, range(2, 12))),
            "twins": (path_set.at(set(pairs)), path_set.between(low, high), path_set.census(low, high)),
            "windows": sum(len(path_set.between(*window)) for window in path_set.windows(low, high, 4)),
            "alone": (sorted(path_set.gone(low, high)), path_set.only_in(own, low, high), path_set.left_in(1, 1, [2])),
            "free_seqs": path_set.free_seqs(list(times), [1] * len(times), reuse=True),
        }


def span(chance):
    """Some of the hours on either side of 1970."""
    return sorted(chance.randrange(-30, 40) * HOUR for _ in range(2))


@pytest.mark.parametrize("seed", range(3))
def test_packed_entries_answer_as_loose_ones(tmp_path, seed):
    with closing(LedgerFile(tmp_path / "a")) as one, closing(LedgerFile(tmp_path / "b")) as other:
        stores = [
            (Store(one, is_packed=False), random.Random(seed)),
            (Store(other, is_packed=True), random.Random(seed)),
        ]
        for _ in range(90):
            loose, packed = (store.change(chance) or store.answers(chance) for store, chance in stores)
            assert packed == loose
        assert (one.one("SELECT count(*) FROM packs"), other.one("SELECT count(*) > 2 FROM packs")) == (0, 1)


@cache
def lookalikes():
    """Two values with the same short fingerprint."""
    seen, numbers = {}, [n + 0.5 for n in range(50_000)]
    for value, whole in zip(numbers, fingerprints(Rows({"kw": numbers}), ["kw"]), strict=True):
        if seen.setdefault(short(whole), value) != value:
            return seen[short(whole)], value
    raise AssertionError


def stamp(minutes):
    return f"{datetime(2026, 5, 1) + timedelta(minutes=minutes):%F %T}"


def history(**mapping):
    table = MemoryTable(shape(**mapping))
    for row in range(30):
        table.add(stamp(row // 2), lookalikes()[0] if row == 10 else row + 0.25, tag="ab"[row % 2], note="x")
    return table


def are_short(rig):
    return {entry.fingerprint in SHORT for entry in rig.ledger.path_set.between(BEGINNING, END)}


@pytest.mark.parametrize("mapping", [{}, {"series_columns": ("tag",)}, {"kind": "event", "unique": True}])
@pytest.mark.parametrize("beside", [[], [99]])
def test_a_change_that_the_short_fingerprint_misses_is_sent(rig, mapping, beside):
    rig.once(table := history(**mapping))
    assert are_short(rig) == {True}
    assert not rig.once(table)
    table.rows[10]["kw"] = lookalikes()[1]
    for value in beside:
        table.rows[12]["kw"] = value
    assert values(rig.once(table)) == sorted([lookalikes()[1], *beside])
    assert not rig.once(table)


def test_such_a_change_is_sent_when_the_row_has_moved_to_another_table(rig):
    live, archive = history(), MemoryTable(shape(origin="archive"))
    rig.once(live, archive)
    archive.rows, live.rows = live.rows[:20], live.rows[20:]
    archive.rows[10]["kw"] = lookalikes()[1]
    assert values(rig.once(live, archive)) == [lookalikes()[1]]
    assert len(rig.held()) == 30


def tied_lookalikes(**mapping):
    """Among 5,000 rows of one date, two are as likely as not to have the same short fingerprint."""
    table = MemoryTable(shape(**mapping))
    for value in 1.25, *lookalikes(), *lookalikes(), 2.25:
        table.add(stamp(0), value)
    return table


@pytest.mark.parametrize("kind", ["timeseries", "event"])
def test_tied_rows_with_one_short_fingerprint_are_not_sent_again(rig, kind):
    rig.once(table := tied_lookalikes(kind=kind))
    assert are_short(rig) == {True}
    table.rows.reverse()
    table.add(stamp(0), 3.25)
    assert values(rig.once(table)) == [3.25]


def test_nor_are_they_when_they_move_to_another_table(rig):
    live, archive = tied_lookalikes(kind="event"), MemoryTable(shape(kind="event", origin="archive"))
    rig.once(live, archive)
    archive.rows, live.rows = live.rows, []
    assert not rig.once(live, archive)


def test_nor_are_they_once_their_shares_are_lost(rig):
    table = tied_lookalikes()
    del table.rows[3:5]
    rig.once(table)
    rig.ledger.restater.doubt(rig.ledger.path_set.between(BEGINNING, END))
    table.add(stamp(0), 3.25)
    assert values(rig.once(table)) == [3.25]


@pytest.mark.parametrize("writes", [0, 1])
def test_a_full_disk_while_a_purge_is_noted_loses_no_entry(rig, monkeypatch, writes):
    rig.once(table := history())
    del table.rows[:4]
    insert, spared = packs.Packs._insert, iter(range(writes))

    def insert_until_full(self, partition, entries, is_new):
        if any(entries.states) and next(spared, None) is None:
            raise sqlite3.OperationalError("database or disk is full")
        insert(self, partition, entries, is_new)

    monkeypatch.setattr(packs.Packs, "_insert", insert_until_full)
    with pytest.raises(sqlite3.OperationalError):
        rig.once(table)
    monkeypatch.setattr(packs.Packs, "_insert", insert)
    assert not rig.once(table)
    assert rig.entry_count == 30


def test_such_a_change_is_sent_when_a_column_is_added_too(rig):
    rig.once(table := history())
    table.shape, table.rows[10]["kw"] = shape("kw", "note"), lookalikes()[1]
    assert values(each for each in rig.once(table) if each["dataPoint"] == "kw") == [lookalikes()[1]]


@pytest.mark.parametrize(
    "mapping", [{"description_columns": ("note",)}, {"points": (Point("kw", ("kw",), meta=(("note", "note"),)),)}]
)
def test_fingerprints_stay_whole_where_shares_leave_something_out(rig, mapping):
    rig.once(history(**mapping))
    assert rig.source.file.one("SELECT sum(rows) FROM packs") == 30
    assert are_short(rig) == {False}


def test_fingerprints_stay_whole_where_shares_are_not_known(rig, monkeypatch):
    monkeypatch.setattr(packs, "FEWEST_PACKED", 100)
    rig.once(history())
    rig.ledger.restater.doubt((entries := rig.ledger.path_set.between(BEGINNING, END))[:4])
    monkeypatch.setattr(packs, "FEWEST_PACKED", 1)
    list(pack_ledger(rig.source, [rig.ledger]))
    whole = [entry for entry in rig.ledger.path_set.between(BEGINNING, END) if entry.fingerprint not in SHORT]
    assert whole == entries[:4]


def test_packing_a_settled_ledger_again_writes_nothing(rig):
    rig.once(history(series_columns=("tag",)))
    writes = rig.source.file.db.total_changes
    list(pack_ledger(rig.source, [rig.ledger]))
    assert rig.source.file.db.total_changes == writes


@pytest.fixture
def rewrites(monkeypatch):
    """One takes milliseconds at full size, so no job may make one for each row."""
    rewrite, done = packs.Packs.rewrite, []
    monkeypatch.setattr(packs.Packs, "rewrite", lambda *given, **named: done.append(rewrite(*given, **named)))
    return done


@pytest.mark.parametrize(("zone", "sent_again"), [("Europe/Berlin", 30), ("Africa/Abidjan", 0)])
def test_a_new_zone_does_not_rewrite_a_pack_for_each_row(rig, rewrites, zone, sent_again):
    rig.once(table := history())
    table.shape = shape(zone=zone)
    assert sum("value" in record for record in rig.once(table)) == sent_again
    assert len(rig.held()) == 30
    assert len(rewrites) < 15


def test_nor_do_deletes_among_tied_rows(rig, rewrites):
    rig.once(table := history(sends_deletes=True, kind="event"))
    del table.rows[3::2]
    rig.once(table)
    assert len(rig.held()) == 16
    assert len(rewrites) < 40


def test_nor_do_rows_of_a_repeated_hour_that_move_and_change(rig, rewrites, monkeypatch):
    monkeypatch.setattr(packs, "PACK_ROWS", 1000)
    monkeypatch.setattr(reader, "PAGE_CELLS", 10_000)
    monkeypatch.setattr(reader, "ENTRIES_A_PAGE", 10_000)
    mapping = {"zone": "Europe/Berlin", "order_column": "id"}
    live, archive = MemoryTable(shape(**mapping)), MemoryTable(shape(origin="archive", **mapping))
    for hour in 1, 2, 2, 3:
        for minute in range(0, 60, 2):
            live.add(f"2025-10-26 0{hour}:{minute:02}:00", len(live.rows), id=len(live.rows))
    rig.once(live, archive)
    archive.rows, live.rows = [row | {"kw": row["kw"] + 0.5} for row in live.rows], []
    rewrites.clear()
    assert len(rig.once(live, archive)) == len(rig.held()) == 120
    assert len(rewrites) < 50


def test_joined_blocks_still_tell_a_signals_meanings_apart(rig):
    rig.start(table := MemoryTable(shape())).work()
    for row in range(20):
        if row == 9:
            since = rig.source.outbox.next_revision()
            write_names(rig.source.file, {"plant/m": FolderNames({"kw": Meaning(["kw"], since)})})
        table.add(f"2026-06-01 11:59:{row:02}", row)
        rig.work(after=1)
    rig.pass_time(7200)
    list(pack_ledger(rig.source, [rig.ledger]))
    ((holding, block),) = rig.source.outbox.holdings.folders("site")["plant/m"].blocks(rig.now // DAY)
    assert list(holding.read(block).revisions) == [1] * 9 + [since] * 11


def test_the_names_of_tags_that_are_long_gone_are_pruned_and_can_still_be_retracted(rig):
    table = MemoryTable(shape(series_columns=("tag",)))
    for row in range(60):
        table.add(stamp(row if row < 50 else row + 1440), row, tag=f"batch{row}" if row < 50 else "kept")
    rig.start(table).work()
    del table.rows[:50]
    for week in range(13):
        table.add(stamp(2000 + week), 200 + week, tag="kept")
        rig.work(after=7 * 86400)
        rig.work(after=61)
        assert week > 7 or len(rig.ledger.known_series.names) == 51
    rig.start(table).work()
    # The newest name may stay, so that no id is given twice.
    assert "kept" in rig.ledger.known_series.names
    assert len(rig.ledger.known_series.names) <= 2
    assert rig.source.file.one("SELECT count(*) FROM series") <= 2
    assert len(series_ever(rig.source.file, rig.ledger.state.path_set)) == 51
    table.add(stamp(100), 100, tag="batch3")
    assert [record["path"] for record in rig.work(after=86401)] == ["plant/m/batch3.kw"]
    assert len(rig.held()) == 74


def test_a_quiet_tag_of_a_stream_keeps_its_name(rig):
    table = MemoryTable(shape(series_columns=("tag",), schedule=Schedule(back_fill_depth=60, forgets=True)))
    rig.start(table, recheckWindow=60)
    for day in range(0, 100, 4):
        now = datetime(1970, 1, 1) + timedelta(microseconds=rig.now)
        for second in range(40):
            table.add(f"{now - timedelta(seconds=second):%F %T}", day, tag="z" if second or day % 24 else "quiet")
        rig.work()
        rig.work(after=4 * DAY / 1e6)
        assert rig.ledger.known_series.names == {"quiet", "z"}


def test_verify_of_every_row_counts_alike_with_and_without_pairing_each(rig, monkeypatch):
    """The deleted row's only witnesses lie in plain pages."""
    table = MemoryTable(shape(series_columns=("tag",)))
    for row in range(200):
        table.add(stamp(row), lookalikes()[0] if row == 100 else row + 0.25, tag="a" if row in (3, 190) else "b")
    rig.once(table)
    table.rows[100]["kw"] = lookalikes()[1]
    del table.rows[190]
    compare, plain = Comparer.compare, []

    def verified():
        return rig.ask(verify(rig.ledger, every_row=True))[0]

    monkeypatch.setattr(Comparer, "compare", lambda *given: plain.append(found := compare(*given)) or found)
    quick = verified()
    assert plain[-1].is_plain
    assert (quick.sent, quick.changed, quick.deleted) == (198, 1, 1)
    monkeypatch.setattr(Comparer, "compare", lambda *given: compare(*given[:-1]))
    assert verified() == quick
