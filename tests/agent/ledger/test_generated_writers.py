"""Generated writers run across a clock change while the agent polls, crashes and restarts.

Whatever they do, a consumer ends up with the whole table once, and no instant is wrong unless it is flagged.
"""

import os
import random
from collections import Counter
from dataclasses import dataclass
from itertools import count

import pytest

from headrace.timestamps.units import HOUR, MINUTE, SECOND, to_datetime
from headrace.timestamps.zones import Zone
from tests.support.consumer import upsert
from tests.support.ledger_rig import MemoryTable, at, shape

SEEDS = int(os.environ.get("WRITER_SEEDS", "100"))
HARD_SEEDS = [139, 291, 361, 774, 793, 1129]  # ring buffers and late rows that mimic a step back or a correction
CHANGES = [
    ("America/Chicago", "2026-11-01T07:00:00Z"),
    ("America/Chicago", "2026-03-08T08:00:00Z"),
    ("Europe/Dublin", "2026-10-25T01:00:00Z"),
    ("Australia/Lord_Howe", "2026-04-04T15:00:00Z"),  # half an hour
    ("Antarctica/Troll", "2026-10-25T01:00:00Z"),  # two hours
    ("America/Havana", "2026-11-01T05:00:00Z"),  # at midnight
    ("America/Santiago", "2026-04-05T03:00:00Z"),  # back into the day before
    ("Pacific/Chatham", "2026-04-04T14:00:00Z"),
]
TICK = 2 * MINUTE


@dataclass
class Write:
    when: int
    instant: int
    tag: str
    value: int
    replaces: int | None = None


class Plant:
    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        zone, change = chance.choice(CHANGES)
        self.change = at(change)
        self.marks_end = chance.random() < 0.2
        self.zone = Zone(zone, self.marks_end)
        self.shift = abs(self.zone.local_time(self.change + HOUR) - self.zone.local_time(self.change - HOUR) - 2 * HOUR)
        self.begin, self.end = self.change - 4 * HOUR, self.change + 4 * HOUR
        self.skew = chance.choice([0, 0, -3 * MINUTE, 3 * MINUTE])
        self.ring = chance.choice([None, None, None, 15, 60])
        self.key = chance.choice(["none", "key", "rowid"])
        self.tags = ["a", "b", "c"][: chance.choice([1, 1, 3])]
        self.kind = chance.choice(["timeseries", "timeseries", "event"])
        self.upserts = self.kind == "timeseries" and not self.ring and chance.random() < 0.2
        self._values, self._ids = count(1), count()
        self.writes = sorted((write for tag in self.tags for write in self._series(tag)), key=lambda write: write.when)
        self.truth = {write.value: write for write in self.writes}
        columns = {"key_columns": ("id",)} if self.key == "key" else {}
        columns |= {} if self.key == "none" else {"order_column": "id"}
        columns |= {"series_columns": ("tag",)} if len(self.tags) > 1 else {}
        mapped = shape(zone=zone, marks_end=self.marks_end, kind=self.kind, **columns)
        self.table = MemoryTable(mapped, ordered=chance.random() < 0.5, selective=chance.random() < 0.8, chunk=7)
        self.inserted = Counter()

    def _series(self, tag):
        chance = self.random
        period = chance.choice([5, 10, 10, 20, 60]) * MINUTE
        instants = list(range(self.begin, self.end, period))
        if self.kind == "event":
            instants = sorted(instant + chance.randrange(period // SECOND) * SECOND for instant in instants)
        batch = chance.choice([1, 1, 1, 15 * MINUTE, 45 * MINUTE])
        behind = chance.choice([0, 0, 0, 8 * MINUTE, self.shift])
        outage = chance.randrange(self.begin, self.end) if chance.random() < 0.4 else self.end
        recovery, buffers = outage + chance.randrange(20, 150) * MINUTE, chance.random() < 0.6
        late_share, changed_share, tied = chance.choice([0, 0.08]), chance.choice([0, 0.08]), chance.random() < 0.15
        if period >= self.shift:
            late_share = 0  # two like stamps in the wrong order are no different from two in the right one
        if self.upserts:
            late_share, changed_share, tied = 0, 0, False
        for instant in instants:
            when = -(-(instant + behind) // batch) * batch
            if outage <= when < recovery:
                if not buffers:
                    continue
                when = recovery
            if chance.random() < late_share:
                when = self._not_at_second_reading(instant, when + chance.randrange(3, 200) * MINUTE)
            write = Write(when, instant, tag, next(self._values))
            yield write
            if tied:
                yield write if chance.random() < 0.5 else Write(when, instant, tag, next(self._values))
            elif chance.random() < changed_share and not self.ring:
                later = self._not_at_second_reading(instant, when + chance.randrange(3, 200) * MINUTE)
                yield Write(later, instant, tag, next(self._values), replaces=write.value)

    def _not_at_second_reading(self, instant, when):
        """One row that comes, or changes, just as its stamp comes round again cannot be told from the second pass."""
        return when + 40 * MINUTE if abs(when - instant - self.shift) < 20 * MINUTE else when

    def write_until(self, now):
        while self.writes and self.writes[0].when <= now + self.skew:
            write = self.writes.pop(0)
            self.inserted[write.value] += 1
            if write.replaces:
                next(row for row in self.table.rows if row["kw"] == write.replaces)["kw"] = write.value
                continue
            number = next(self._ids)
            stamp = f"{to_datetime(self.zone.local_time(write.instant)):%F %T}"
            row = {"ts": stamp, "kw": write.value, "tag": write.tag, "id": number % self.ring if self.ring else number}
            if self.upserts and (old := [r for r in self.table.rows if (r["ts"], r["tag"]) == (stamp, write.tag)]):
                old[0]["kw"] = write.value
            elif self.ring and number >= self.ring:
                self.table.rows[number % self.ring] = row
            else:
                self.table.rows.append(row)


def run(rig, plant):
    chance = plant.random
    first_start = chance.choice([plant.begin, plant.begin, chance.randrange(plant.begin, plant.end), plant.end * 2])
    crashes, down_until = chance.choice([0, 0.03]), first_start
    rig.now = plant.begin
    while plant.writes:
        rig.pass_time(TICK / SECOND)
        plant.write_until(rig.now)
        if rig.now < down_until:
            continue
        if rig.source is None:
            rig.start(plant.table)
        if chance.random() < crashes:
            for _ in range(chance.randrange(6)):
                rig.turn()
            rig.stop()
            down_until = rig.now + chance.choice([0, 0, 30, 100]) * MINUTE
        else:
            rig.work()
    rig.now += 24 * HOUR
    rig.once(plant.table)


@pytest.mark.parametrize("seed", [*range(SEEDS), *HARD_SEEDS])
def test_the_whole_table_arrives_once_and_no_unflagged_instant_is_wrong(rig, seed):
    plant = Plant(seed)
    run(rig, plant)

    held = list(upsert(rig.records).values())
    for record in held:
        write = plant.truth[record["value"]]
        assert write.instant in (record["tsSource"], record.get("tsAlternative")), (record, write)
        assert record["dataPoint"] == ("kw" if len(plant.tags) == 1 else f"{write.tag}.kw")
    arrived, in_table = Counter(record["value"] for record in held), Counter(row["kw"] for row in plant.table.rows)
    assert arrived >= in_table
    assert arrived <= plant.inserted
    if not plant.ring and not plant.upserts:
        # The old value of a row that changed in the repeated hour stays when the new one may be the second pass's.
        doubted = {
            plant.truth[record["value"]].replaces for record in held if plant.zone.shift_at(stamp(plant, record))
        }
        assert set(arrived - in_table) <= doubted
    assert rig.once(plant.table) == []


def stamp(plant, record):
    return plant.zone.local_time(record["tsSource"])
