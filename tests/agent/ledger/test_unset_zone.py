"""A table with no zone set is held while its rows contradict UTC, and only then."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support.ledger_rig import MemoryTable, Rig, at, shape

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
SEEDS = range(3)


class Plant:
    """A table, and an agent that runs or is started with `--once` whenever time has passed."""

    def __init__(self, folder, mode="run", seed=0, now="2026-06-01T12:00:00Z", ordered=True, **more):
        self.chance = random.Random(seed)
        self.rig = Rig(folder, now)
        self.rig.pass_time(self.chance.randrange(3600) if seed else 0)
        self.mode, self._more = mode, more
        self.table = MemoryTable(shape(unset_zone="dbTimeZone", **more), ordered=ordered, chunk=1000)
        self.was_held = False

    @property
    def now(self):
        return datetime.fromtimestamp(self.rig.now // 10**6, UTC)

    def write(self, moment, zone="UTC", **more):
        local = moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
        return self.table.add(str(local), len(self.table.rows), **more)

    def fill(self, first, last, step, zone="UTC", **more):
        for number in range((last - first) // step + 1):
            self.write(first + number * step, zone, **more)

    def start(self, *others):
        if self.mode == "once":
            self.rig.pass_time(-1)  # `once` adds it
            return self.rig.once(self.table, *others)
        return self.rig.start(self.table, *others).work()

    def go_on(self, duration, step, writer, look_every=1):
        """Calls `writer` after each step."""
        for number in range(1, duration // step + 1):
            self.rig.pass_time(step.total_seconds() - 1)
            if self.mode == "run":
                self.rig.work()
            self.rig.pass_time(1)
            writer(self.now)
            if self.mode == "run":
                self.rig.work(10)
                self.rig.pass_time(-10)
            elif number % look_every == 0:
                self.start()
            self.was_held |= bool(self.fault)

    @property
    def fault(self):
        return " ".join(map(str, self.rig.scheduler.tables[0].faults()))

    def set_zone(self, zone):
        self.table.shape = shape(zone=zone, **self._more)
        return self.start()

    def assert_all_sent(self):
        assert not self.was_held
        assert not self.fault
        self.rig.once(self.table)
        assert not self.fault
        assert len(self.rig.held()) == len(self.table.rows)


@pytest.fixture(params=["run", "once"])
def mode(request):
    return request.param


def test_a_logger_that_is_ahead_is_held_before_its_first_load_while_other_tables_go_on(tmp_path, mode):
    plant = Plant(tmp_path, mode)
    plant.fill(plant.now - 12 * HOUR, plant.now, MINUTE, "Asia/Shanghai")
    other = MemoryTable(shape(name="n", origin="n", unset_zone="dbTimeZone"))
    other.add("2026-06-01 11:00:00", -1)
    assert [record["value"] for record in plant.start(other)] == [-1]
    words = plant.fault
    assert [word for word in ("dbTimeZone", "8 h ahead", "Asia/Shanghai", '"UTC"') if word not in words] == []

    plant.go_on(5 * MINUTE, MINUTE, lambda now: plant.write(now, "Asia/Shanghai"))
    plant.rig.pass_time(3600)
    plant.start()
    assert (plant.fault, len(plant.rig.records)) == (words, 1)

    plant.set_zone("Asia/Shanghai")
    assert not plant.fault
    assert ("kw", at("2026-06-01T12:00:00Z"), 720) in plant.rig.held()
    assert len(plant.rig.held()) == len(plant.table.rows) + 1


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("zone", "minutes"),
    [("Asia/Kolkata", 5), ("Europe/London", 15), ("Asia/Tokyo", 60), ("America/Chicago", 5), ("America/Phoenix", 15)],
)
def test_steady_arrivals_at_an_offset_hold_the_table_and_the_zone_puts_it_right(tmp_path, mode, zone, minutes, seed):
    plant, step = Plant(tmp_path, mode, seed), minutes * MINUTE
    first = plant.now - 30 * step
    plant.fill(first, plant.now, step, zone)
    plant.start()
    plant.go_on(8 * step, step, lambda now: plant.write(now, zone))
    assert zone in plant.fault

    words, sent = plant.fault, len(plant.rig.records)
    plant.start()
    plant.go_on(4 * step, step, lambda now: plant.write(now, zone))
    assert (plant.fault, len(plant.rig.records)) == (words, sent)

    plant.set_zone(zone)
    assert [held[1:] for held in plant.rig.held()] == [(at(str(first + n * step)), n) for n in range(43)]


def test_naming_utc_overrules_it_and_sends_only_what_was_held(tmp_path, mode):
    plant = Plant(tmp_path, mode)
    plant.start()
    plant.go_on(HOUR, 5 * MINUTE, lambda now: plant.write(now, "Asia/Shanghai"))
    assert plant.fault
    plant.set_zone("UTC")
    assert not plant.fault
    assert sorted(record["value"] for record in plant.rig.records) == list(range(12))


@pytest.mark.parametrize("zone", ["Asia/Shanghai", "America/Denver"])
def test_the_fault_clears_when_the_clock_is_mended(tmp_path, mode, zone):
    plant = Plant(tmp_path, mode)
    plant.start()
    plant.go_on(HOUR, 5 * MINUTE, lambda now: plant.write(now, zone))
    assert plant.fault
    plant.go_on(25 * MINUTE, 5 * MINUTE, plant.write)
    assert not plant.fault
    assert len(plant.rig.held()) == len(plant.table.rows)


def test_the_fault_clears_when_rows_no_longer_keep_to_any_offset(tmp_path, mode):
    plant = Plant(tmp_path, mode)
    plant.start()
    plant.go_on(HOUR, 5 * MINUTE, lambda now: plant.write(now - 5 * HOUR))
    assert plant.fault
    plant.go_on(
        14 * HOUR, HOUR, lambda now: plant.fill(now - 6 * HOUR, now - 5 * HOUR + now.hour % 2 * 30 * MINUTE, 5 * MINUTE)
    )
    assert not plant.fault


def test_a_verdict_from_one_look_lapses_if_no_row_follows(tmp_path, mode):
    plant = Plant(tmp_path, mode)
    plant.fill(plant.now - 3 * HOUR, plant.now + 3 * HOUR, MINUTE)
    assert plant.start() == []
    plant.go_on(15 * MINUTE, 5 * MINUTE, lambda now: None)
    assert not plant.fault
    assert len(plant.rig.held()) == len(plant.table.rows)


def forecast_that_is_revised(plant, now):
    for row in plant.table.rows[-20:]:
        row["kw"] += 1000
    plant.write(now + 6 * HOUR)


def hourly(writer):
    return lambda plant, now: now.minute < 15 and writer(plant, now)


WRITERS = {
    "a forecast that is revised": forecast_that_is_revised,
    "a forecast in blocks": hourly(lambda p, now: p.fill(now + 5 * HOUR + 5 * MINUTE, now + 6 * HOUR, 5 * MINUTE)),
    "a forecast for tomorrow": lambda p, now: p.write(now + DAY),
    "stray future rows": lambda p, now: (p.write(now), p.chance.random() < 0.3 and p.write(now + 8 * HOUR)),
    "an hourly loader": hourly(lambda p, now: p.fill(now - 4 * HOUR + 5 * MINUTE, now - 3 * HOUR, 5 * MINUTE)),
    "an hourly row that is late": hourly(lambda p, now: p.write(now - 5 * HOUR)),
    "a loader with any delay": lambda p, now: p.write(now - 4 * HOUR + p.chance.randrange(-60, 60) * MINUTE),
    "an hour stamped with its start": hourly(lambda p, now: p.write(now - HOUR)),
    "an hour stamped with its end": hourly(lambda p, now: p.write(now + HOUR)),
    "a moving average stamped with its start": lambda p, now: p.write(now - HOUR),
    "a device two hours behind": lambda p, now: p.write(now - 2 * HOUR),
    "one device ahead": lambda p, now: (p.write(now), p.write(now + 8 * HOUR)),
    "one device behind": lambda p, now: (now.minute < 15 and p.write(now), p.write(now - 6 * HOUR)),
    "nothing": lambda p, now: None,
}


LOOKS = [("run", 1), ("once", 1), ("once", 3), ("once", 4)]
LIKE_A_LOGGER = ("a forecast in blocks", "once", 4)
"""Each run finds the next hour of rows, just as it would those of a logger."""


@pytest.mark.parametrize(
    ("name", "mode", "look_every"),
    [(name, *look) for name in WRITERS for look in LOOKS if (name, *look) != LIKE_A_LOGGER],
)
def test_writers_on_utc_go_on(tmp_path, name, mode, look_every):
    plant = Plant(tmp_path, mode, seed=look_every)
    hours_ahead = {"a forecast that is revised": 6, "one device behind": 0}.get(name, -6)
    plant.fill(plant.now - 10 * HOUR, plant.now + hours_ahead * HOUR, 15 * MINUTE)
    plant.start()
    plant.go_on(6 * HOUR, 15 * MINUTE, lambda now: WRITERS[name](plant, now), look_every)
    plant.assert_all_sent()


def test_a_daily_loader_goes_on(tmp_path, mode):
    plant = Plant(tmp_path, mode, now="2026-06-01T06:00:00Z")
    plant.start()
    plant.go_on(6 * DAY, DAY, lambda now: plant.fill(now - 30 * HOUR, now - 6 * HOUR - 15 * MINUTE, 15 * MINUTE))
    plant.assert_all_sent()


@pytest.mark.parametrize("hours", [8, -6])
def test_one_device_with_a_wrong_clock_goes_on_while_the_others_rest(tmp_path, mode, hours):
    plant = Plant(tmp_path, mode, series_columns=("tag",))
    for tag in "abc":
        plant.fill(plant.now - 8 * HOUR, plant.now - (7 * HOUR if hours < 0 else MINUTE), 20 * MINUTE, tag=tag)
    plant.fill(plant.now + (hours - 1) * HOUR, plant.now + hours * HOUR, MINUTE, tag="wrong")
    plant.start()
    plant.go_on(HOUR, 5 * MINUTE, lambda now: plant.write(now + hours * HOUR, tag="wrong"))
    plant.assert_all_sent()


def test_a_forecast_by_the_minute_is_loaded_at_once(tmp_path):
    plant = Plant(tmp_path, "once")
    plant.fill(plant.now, plant.now + 6 * HOUR, MINUTE)
    assert len(plant.start()) == 361


def test_an_idle_table_is_asked_no_more_than_one_whose_zone_is_set(tmp_path):
    calls = []
    for unset in "dbTimeZone", "":
        table, rig, count = MemoryTable(shape(unset_zone=unset)), Rig(tmp_path / f"in{unset}"), []
        table.add("2026-06-01 11:59:00", 1)
        rig.start(table).work()
        table.on_chunk = lambda count=count: count.append("chunk")
        table.probe = lambda *span, probe=table.probe, count=count: (count.append("probe"), probe(*span))[1]
        writes = rig.source.file.db.total_changes
        for _ in range(100):
            rig.work(5)
        calls.append((count, rig.source.file.db.total_changes - writes))
    assert calls[0] == calls[1]


def around(plant, days, step, zone="UTC"):
    for day in days:
        midnight = datetime.fromisoformat(day).replace(tzinfo=UTC)
        plant.fill(midnight - 12 * HOUR, midnight + 18 * HOUR, step, zone)


CHANGES = {
    "America/Chicago": ["2025-11-02", "2026-03-08"],
    "Europe/Berlin": ["2025-10-26", "2026-03-29"],
    "Australia/Sydney": ["2025-10-05", "2026-04-05"],
}


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("minutes", [5, 60])
@pytest.mark.parametrize("zone", CHANGES)
def test_history_with_the_marks_of_dst_is_not_loaded(tmp_path, monkeypatch, zone, minutes, ordered):
    monkeypatch.setattr("headrace.ledger.jobs.zone._NEWEST_ROWS", 30)
    plant = Plant(tmp_path, "once", ordered=ordered)
    plant.table.chunk = 25
    around(plant, CHANGES[zone], minutes * MINUTE, zone)
    assert plant.start() == []
    assert zone in plant.fault
    assert "daylight saving time" in plant.fault

    plant.table.rows.clear()
    around(plant, CHANGES[zone], minutes * MINUTE)
    plant.start()
    plant.assert_all_sent()


def test_a_repeat_is_noticed_when_it_comes(tmp_path, mode):
    plant = Plant(tmp_path, mode, now="2026-10-24T20:00:00Z")
    plant.start()
    load = lambda now: plant.fill(now - 5 * HOUR, now - 4 * HOUR - MINUTE, 10 * MINUTE, "Europe/Berlin")  # noqa: E731
    plant.go_on(15 * HOUR, HOUR, load)
    assert "Europe/Berlin" in plant.fault


def test_taking_the_zone_away_retracts_nothing_that_would_be_held(tmp_path):
    plant = Plant(tmp_path, "once")
    around(plant, CHANGES["Europe/Berlin"], HOUR, "Europe/Berlin")
    unset = plant.table.shape
    plant.set_zone("Europe/Berlin")
    plant.table.shape = unset
    assert plant.start() == []
    assert plant.fault
    assert plant.set_zone("Europe/Berlin") == []


@pytest.mark.parametrize(
    ("days", "lost"),
    [
        (["2026-03-08"], ["2026-03-08 02"]),
        (["2025-03-02", "2025-03-09", "2026-03-01", "2026-03-08"], ["-02 02", "-09 02", "-01 02", "-08 02"]),
    ],
    ids=["one outage in the very hour", "weekly maintenance"],
)
def test_outages_are_not_dst(tmp_path, monkeypatch, days, lost):
    monkeypatch.setattr("headrace.ledger.jobs.zone._NEWEST_ROWS", 30)
    plant = Plant(tmp_path, "once")
    plant.table.chunk = 25
    around(plant, days, 15 * MINUTE)
    plant.table.rows[:] = [row for row in plant.table.rows if not row["ts"][:13].endswith(tuple(lost))]
    plant.start()
    plant.assert_all_sent()


def test_a_clock_that_steps_back_on_another_day_is_not_dst(tmp_path):
    plant = Plant(tmp_path, "once")
    around(plant, ["2014-01-07"], 5 * MINUTE)
    plant.table.rows += [dict(row, kw=-1) for row in plant.table.rows if row["ts"].startswith("2014-01-07 02")]
    assert len(plant.start()) == len(plant.table.rows)


def test_putting_the_agents_clock_right_does_not_confirm_the_offset_of_the_wrong_one(tmp_path):
    plant, step = Plant(tmp_path), timedelta(seconds=12)
    plant.fill(plant.now - 2 * HOUR, plant.now, step)
    plant.start()
    plant.rig.now -= 3 * 3600 * 10**6
    plant.rig.work(61)
    plant.go_on(4 * step, step, lambda now: plant.write(now + 3 * HOUR))
    plant.rig.now += (3 * 3600 + 20 * 60) * 10**6
    plant.write(plant.now - 20 * MINUTE + step / 2)
    plant.rig.work(11)
    plant.go_on(4 * step, step, lambda now: plant.write(now - 20 * MINUTE))
    plant.assert_all_sent()
