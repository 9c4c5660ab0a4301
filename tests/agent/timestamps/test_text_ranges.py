import re
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.timestamps.parse import TimestampFormat
from headrace.timestamps.text_ranges import Narrowing, narrow, sorts_by_time
from headrace.timestamps.units import DAY, HOUR, MINUTE, SECOND, to_datetime, to_micros

NOW = to_micros(datetime(2026, 1, 5, 10))
ISO = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S+02", "%Y-%m-%d %H:%M"]
SORTED = ["%Y/%m/%d %H:%M:%S", "%Y%m%d%H%M%S", "%Y-%m-%d", "%Y-%m-%d %H", "%Y.%j %H:%M", "[%Y%m%d_%H%M]"]
UNSORTED = ["%m/%d/%Y %I:%M:%S %p", "%d.%m.%y %H:%M", "%Y-%m-%d %I:%M %p", "%d %b %Y", "%H:%M %d/%m/%Y", "%d/%m/%Y|%H"]
NUMBERS = {
    "UnixSeconds": lambda local_time: local_time // SECOND,
    "%s": lambda local_time: local_time / SECOND,
    "UnixMilliseconds": lambda local_time: local_time // 1000,
    "FileTime": lambda local_time: local_time * 10 + 116444736000000003,
    "OleDate": lambda local_time: local_time / DAY + 25569,
}
distances = st.builds(
    lambda *parts: sum(count * unit for count, unit in zip(parts, (DAY, HOUR, MINUTE, SECOND, 1), strict=True)),
    st.sampled_from([0, 0, 0, -1, 1, -4, -5, 30, -400]),
    st.sampled_from([0, 0, -10, 14, 3]),
    st.sampled_from([0, 0, -1, 1]),
    st.sampled_from([0, 0, -1, 30]),
    st.sampled_from([0, 0, 0, -1, 500_000]),
)
local_times = distances.map(NOW.__add__)


def picks(narrowing, value):
    if not narrowing.ranges and not narrowing.contains:
        return True
    in_range = any((a is None or value >= a) and (b is None or value < b) for a, b in narrowing.ranges)
    return in_range or any(digits in value for digits in narrowing.contains)


def spellings(name, local_time):
    moment = to_datetime(local_time)
    if name in NUMBERS:
        return [NUMBERS[name](local_time)]
    if name in (None, "%F %T"):
        end_of_day = [f"{to_datetime(local_time - DAY).date()}{separator}24:00:00" for separator in " T"]
        return [moment.strftime(format) for format in [*ISO, "%Y-%m-%d"]] + end_of_day
    text = moment.strftime(name)
    return [text, re.sub(r"(?<![\d:])0(?=\d)", "", text)] if name in UNSORTED else [text]


@pytest.mark.parametrize("name", [None, "%F %T", *SORTED, *UNSORTED, *NUMBERS])
@settings(derandomize=True, deadline=None, max_examples=120)
@given(st.none() | local_times, st.none() | local_times, st.lists(local_times, max_size=6))
def test_filter_is_a_superset_and_exact_when_it_says_so(name, low, high, others):
    format = TimestampFormat(name)
    narrowing = narrow(format, low, high, NOW)
    assert narrowing.exact == sorts_by_time(format) == (name not in UNSORTED)
    bounds = [bound for bound in (low, high) if bound is not None]
    near = [bound + step for bound in bounds for step in (-SECOND, -1, 0, 1, SECOND)]
    values = [value for local_time in near + others for value in spellings(name, local_time)]
    parsed = format.parse(values)
    assert not parsed.unreadable
    for value, local_time in zip(values, parsed.local_times, strict=True):
        inside = (low is None or low <= local_time) and (high is None or local_time < high)
        if inside and (narrowing.exact or high is not None or local_time <= NOW + DAY):
            assert picks(narrowing, value), value
        if not inside and narrowing.exact and not any(bound % SECOND for bound in bounds):
            assert not picks(narrowing, value), value


def test_recent_rows_in_month_first_text_are_found_by_prefix():
    narrowing = narrow(TimestampFormat("%m/%d/%Y %T"), NOW - HOUR, None, NOW)
    prefixes = [f"{month}/{pad}{day}/2026" for day in (5, 6) for month in ("01", "1") for pad in ("0", "")]
    assert narrowing == Narrowing([(prefix, prefix + "z") for prefix in prefixes])


def test_longer_spans_fall_back_to_years_and_then_to_nothing():
    format = TimestampFormat("%d.%m.%Y %T")
    assert narrow(format, NOW - 30 * DAY, None, NOW) == Narrowing(contains=["2025", "2026", "2027"])
    assert narrow(format, NOW, NOW + 30 * DAY, NOW) == Narrowing(contains=["2026"])
    assert narrow(format, NOW - 5000 * DAY, NOW, NOW) == narrow(format, None, NOW, NOW) == Narrowing()
    assert narrow(TimestampFormat("%D"), NOW - 30 * DAY, NOW, NOW) == Narrowing()


def test_a_whole_minute_in_utc_is_not_lost():
    assert picks(narrow(TimestampFormat(None), NOW - HOUR, NOW + 30 * SECOND, NOW), "2026-01-05T10:00Z")


def test_epoch_bounds_are_integers():
    ((low, high),) = narrow(TimestampFormat("UnixSeconds"), NOW + 1, NOW + HOUR + 1, NOW).ranges
    assert (repr(low), repr(high)) == ("1767607200", "1767610801")


def test_ole_dates_before_their_origin():
    low, high = to_micros(datetime(1899, 12, 29, 5)), to_micros(datetime(1899, 12, 29, 7))
    assert picks(narrow(TimestampFormat("OleDate"), low, high, NOW), -1.25)


@pytest.mark.parametrize("name", [None, "%m/%d/%Y", "%Y%m%d"])
def test_bounds_beyond_the_calendar(name):
    assert picks(narrow(TimestampFormat(name), -(2**63), 2**63, NOW), to_datetime(NOW).strftime(name or "%Y-%m-%d"))
