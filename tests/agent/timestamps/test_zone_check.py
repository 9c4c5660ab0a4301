import random
from datetime import datetime

import pytest

from headrace.timestamps.units import DAY, HOUR, MINUTE, SECOND, to_micros
from headrace.timestamps.zone_check import dates_to_sample, diagnose_zone
from headrace.timestamps.zones import Zone

START, NOW = to_micros(datetime(2026, 1, 1)), to_micros(datetime(2026, 12, 1))
CADENCES = [MINUTE, 10 * MINUTE, 15 * MINUTE, HOUR]


def sample(name, cadence, marks_end=False, start=START, end=NOW):
    """What `check` would read from a logger that keeps this zone's time."""
    zone = Zone(name, marks_end)
    ranges = dates_to_sample(start, end)
    near = {instant for low, high in ranges for instant in range(low - DAY, high + DAY, cadence)}
    written = (zone.local_time(instant) for instant in near if start <= instant <= end - 60 * cadence)
    newest = [zone.local_time(end - n * cadence) for n in range(60)]
    return sorted(
        [local_time for local_time in written if any(low <= local_time < high for low, high in ranges)] + newest
    )


def test_sample_dates_cover_the_latest_two_years_without_overlap():
    ranges = dates_to_sample(0, NOW)
    edges = [edge for pair in ranges for edge in pair]
    assert edges == sorted(edges)
    assert edges[0] > NOW - 733 * DAY
    assert all(high - low < 2 * DAY for low, high in ranges)
    for name in ("America/Denver", "Europe/Rome", "Australia/Melbourne"):
        for shift in Zone(name).shifts(NOW - 730 * DAY, NOW):
            assert any(low < shift.start and shift.end < high for low, high in ranges)


@pytest.mark.parametrize("cadence", CADENCES)
@pytest.mark.parametrize("marks_end", [False, True])
@pytest.mark.parametrize(
    "name",
    ["UTC", "+05:30", "America/Chicago", "Europe/London", "Europe/Athens", "Australia/Lord_Howe", "America/Santiago"],
)
def test_right_settings_raise_no_alarm(name, marks_end, cadence):
    zone, clean, chance = Zone(name, marks_end), sample(name, cadence, marks_end), random.Random(1)
    lossy = [local_time for local_time in clean[:-1] if chance.random() > 0.03] + clean[-1:]
    keyed, twice = sorted(set(clean)), sorted(clean * 2)
    for local_times in (clean, lossy, keyed, twice):
        assert diagnose_zone(zone, local_times, NOW + cadence + 30 * SECOND, regular=True) == []
    assert diagnose_zone(zone, clean, NOW + 40 * DAY, regular=True) == []
    events = sorted(chance.sample(clean, len(clean) // 10))
    assert diagnose_zone(zone, events, NOW + 3 * HOUR, regular=False) == []


@pytest.mark.parametrize("cadence", CADENCES)
@pytest.mark.parametrize(
    ("truth", "configured", "advice"),
    [
        (("UTC", False), ("America/Chicago", False), 'timeZone to "UTC", or to "-06:00"'),
        (("+01:00", False), ("Europe/Paris", False), '"+01:00"'),
        (("America/Chicago", False), ("UTC", False), "America/Chicago"),
        (("Europe/Paris", False), ("America/Chicago", False), "Europe/Paris"),
        (("Europe/London", False), ("Europe/Paris", False), "Europe/London"),
        (("Australia/Sydney", False), ("+10:00", False), "Australia/Sydney"),
        (("America/Chicago", True), ("America/Chicago", False), 'timestampMarks to "end"'),
        (("Europe/Paris", True), ("Europe/Paris", False), 'timestampMarks to "end"'),
        (("Europe/Paris", False), ("Europe/Paris", True), 'timestampMarks to "start"'),
        (("America/Chicago", True), ("UTC", False), "America/Chicago"),
    ],
)
def test_wrong_settings_are_named(truth, configured, advice, cadence):
    local_times = sample(truth[0], cadence, truth[1])
    (warning,) = diagnose_zone(Zone(*configured), local_times, NOW + 40 * DAY, regular=True)
    assert advice in warning


@pytest.mark.parametrize("cadence", CADENCES)
def test_one_spring_is_evidence(cadence):
    local_times = sample("America/Chicago", cadence, end=START + 150 * DAY)
    (warning,) = diagnose_zone(Zone("UTC"), local_times, NOW, regular=True)
    assert "no rows from 2026-03-08 02:00 to 03:00" in warning


def test_events_in_the_skipped_hour_are_evidence():
    local_times = [to_micros(datetime(2026, 3, 8, 2, 31))]
    (warning,) = diagnose_zone(Zone("America/Chicago"), local_times, NOW, regular=False)
    assert "skips" in warning


@pytest.mark.parametrize(
    ("truth", "configured", "words"),
    [
        ("UTC", "America/Chicago", ["ahead", '"UTC"']),
        ("Asia/Kolkata", "UTC", ["ahead", '"+05:30"']),
        ("America/Chicago", "UTC", ["6 h 1 min old", "may be", '"-06:00"']),
        ("UTC", "Asia/Kolkata", ["old", "may be", '"UTC"']),
    ],
)
def test_newest_row_against_the_clock(truth, configured, words):
    local_times = sample(truth, MINUTE, start=NOW - DAY)
    (warning,) = diagnose_zone(Zone(configured), local_times, NOW + 50 * SECOND, regular=True)
    assert [word for word in words if word not in warning] == []


def test_a_stopped_logger_and_an_empty_table_are_not_zone_faults():
    assert diagnose_zone(Zone("UTC"), sample("UTC", MINUTE), NOW + 2 * HOUR + 17 * MINUTE, regular=True) == []
    assert diagnose_zone(Zone("UTC"), [], NOW, regular=True) == []


def test_a_live_series_in_the_repeated_hour_is_not_behind():
    now = to_micros(datetime(2026, 11, 1, 7, 59))
    local_times = sample("America/Chicago", MINUTE, start=now - DAY, end=now)
    assert diagnose_zone(Zone("America/Chicago"), local_times, now, regular=True) == []
    now -= 50 * MINUTE
    local_times = sample("America/Chicago", MINUTE, start=now - DAY, end=now)
    assert diagnose_zone(Zone("America/Chicago"), local_times, now, regular=True) == []


def test_a_row_in_the_far_future_blames_no_zone():
    (warning,) = diagnose_zone(Zone("UTC"), [NOW, to_micros(datetime(9000, 1, 1))], NOW, regular=True)
    assert "days ahead" in warning
    assert "timeZone" not in warning


def test_a_repeat_that_fits_no_zone_is_a_clock_step():
    hour = to_micros(datetime(2014, 1, 7, 2))
    local_times = sorted([*range(hour - DAY, hour + DAY, 5 * MINUTE), *range(hour, hour + HOUR, 5 * MINUTE)])
    (warning,) = diagnose_zone(Zone("UTC"), local_times, NOW, regular=True)
    assert "2014-01-07 02:00 to 02:55" in warning
    assert "stepped back" in warning
    assert "seq" in warning
    assert diagnose_zone(Zone("UTC"), local_times, NOW, regular=False) == []
