from datetime import UTC, datetime, timedelta, timezone
from importlib.resources import files
from itertools import pairwise
from zoneinfo import ZoneInfo, _zoneinfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.timestamps.units import DAY, HOUR, MICROSECOND, MINUTE, iso, to_datetime, to_micros
from headrace.timestamps.zones import Shift, Zone, zone_name

NAMES = sorted(set(files("tzdata").joinpath("zones").read_text().split()) - {"EST", "MST"})
ODD = [
    "Australia/Lord_Howe",
    "Antarctica/Troll",
    "Pacific/Apia",
    "America/Havana",
    "Europe/Dublin",
    "Africa/Casablanca",
]


def at(text):
    return to_micros(datetime.fromisoformat(text))


def reference(name, kind=ZoneInfo):
    with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as data:
        return kind.from_file(data)


def test_units():
    assert to_micros(datetime(1970, 1, 1, 2, tzinfo=timezone(timedelta(hours=2)))) == 0
    assert to_datetime(-1) == datetime(1969, 12, 31, 23, 59, 59, 999999)
    assert iso(at("2026-01-05 10:00")) == "2026-01-05T10:00:00Z"
    assert iso(at("2026-01-05 10:00:00.120")) == "2026-01-05T10:00:00.12Z"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (" america/new york ", "America/New_York"),
        ("EUROPE/PARIS", "Europe/Paris"),
        ("eastern standard time", "America/New_York"),
        ("GMT Standard Time", "Europe/London"),
        ("z", "UTC"),
        ("GMT", "UTC"),
        ("UTC+0", "UTC"),
        ("UTC-5", "-05:00"),
        ("GMT+1", "+01:00"),
        ("utc + 5:30", "+05:30"),
        ("−0330", "-03:30"),
        ("etc/gmt+1", "Etc/GMT+1"),
    ],
)
def test_zone_names(text, name):
    assert zone_name(text) == name
    assert Zone(name).name == name


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("America/Chicgo", "America/Chicago"),
        ("Chicago", "America/Chicago"),
        ("Eastern Daylight Time", "America/New_York"),
        ("CST", "America/Chicago"),
        ("EST", "-05:00"),
        ("ist", "Asia/Kolkata"),
        ("+15", "14 hours"),
        ("", "IANA name"),
        ("../zones", "IANA name"),
    ],
)
def test_bad_names_get_advice(text, advice):
    with pytest.raises(ValueError, match="time zone") as error:
        zone_name(text)
    assert repr(text) in str(error.value)
    assert advice in str(error.value)


def test_fixed_offset_has_no_shifts():
    zone = Zone("UTC-3:30")
    assert zone.shifts(0, 1000 * DAY) == []
    assert zone.offset(0) == zone.local_time(0) == -210 * MINUTE


def test_shift_edges():
    zone = Zone("America/Chicago")
    autumn = Shift(at("2026-11-01 01:00"), at("2026-11-01 02:00"), -5 * HOUR, -6 * HOUR)
    assert autumn.repeated
    assert zone.shifts(autumn.start - DAY, autumn.start) == zone.shifts(autumn.end - 1, autumn.end) == [autumn]
    assert zone.shifts(autumn.end, autumn.end + DAY) == []
    assert [zone.shift_at(s) for s in (autumn.start - 1, autumn.start, autumn.end)] == [None, autumn, None]


def test_interval_ending_stamps_include_the_end_of_a_shift():
    zone = Zone("America/New_York", marks_end=True)
    assert zone.shift_at(at("2026-03-08 02:00")) is None
    assert not zone.shift_at(at("2026-03-08 03:00")).repeated
    assert zone.shift_at(at("2026-11-01 01:00")) is None
    assert zone.offset(at("2026-11-01 02:00")) == -4 * HOUR
    assert zone.local_time(at("2026-11-01 06:00")) == zone.local_time(at("2026-11-01 07:00")) == at("2026-11-01 02:00")


def test_the_ends_of_the_calendar():
    zone = Zone("Pacific/Auckland")
    first, last = to_micros(datetime.min), to_micros(datetime.max)
    assert zone.shifts(first, first + 400 * DAY) == []
    assert len(zone.shifts(last - 364 * DAY, last)) == 2
    assert zone.offset(last) == zone.local_time(last) - last == 13 * HOUR
    assert zone.shift_at(first) is None


def test_no_two_changes_in_tzdata_can_hide_between_probes():
    for name in NAMES:
        rules = reference(name, _zoneinfo.ZoneInfo)
        offsets = [info.utcoff for info in [rules._tti_before, *rules._ttinfos] if info]
        changes = [when for when, (a, b) in zip(rules._trans_utc, pairwise(offsets), strict=False) if a != b]
        assert all(later - earlier > 3 * 86400 for earlier, later in pairwise(changes)), name
        assert all(when > at("1801-01-01") / 1e6 for when in changes), name


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.sampled_from(NAMES) | st.sampled_from(ODD), st.integers(1900, 2100) | st.just(2011), st.booleans())
def test_agrees_with_zoneinfo(name, year, marks_end):
    zone, rules = Zone(name, marks_end), reference(name)
    low, high = at(f"{year}-01-01"), at(f"{year + 1}-01-01")
    shifts = zone.shifts(low, high)
    edges = [edge + step for shift in shifts for edge in (shift.start, shift.end) for step in (-1, 0, 1)]
    for local_time in [*edges, *range(low, high, 9 * DAY + HOUR)]:
        wall = to_datetime(local_time - marks_end).replace(tzinfo=rules)
        before, after = (wall.replace(fold=fold).utcoffset() // MICROSECOND for fold in (0, 1))
        shift = zone.shift_at(local_time)
        assert zone.offset(local_time) == before
        assert ((shift.before, shift.after) if shift else (before, before)) == (before, after)
        assert zone.shifts(local_time, local_time) == ([shift] if shift else [])
        if before >= after:
            assert zone.local_time(local_time - before) == zone.local_time(local_time - after) == local_time
        shown = to_datetime(local_time - marks_end).replace(tzinfo=UTC).astimezone(rules).replace(tzinfo=None)
        assert zone.local_time(local_time) == to_micros(shown) + marks_end
