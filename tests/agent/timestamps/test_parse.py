import re
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import pytest
from babel import Locale
from babel.localedata import locale_identifiers
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.timestamps.date_and_time import join_date_and_time
from headrace.timestamps.parse import Parsed, TimestampFormat
from headrace.timestamps.units import HOUR, MICROSECOND, to_datetime, to_micros

seeded = settings(derandomize=True, deadline=None, max_examples=400)
PLUS_TWO = timezone(timedelta(hours=2))
US = "%m/%d/%Y %I:%M:%S %p"


def read(format, value, locale=None):
    """The value as ISO text with any offset, or the cause of its being unreadable."""
    parsed = TimestampFormat(format, locale).parse([value])
    if parsed.unreadable:
        assert parsed.local_times == [0]
        return parsed.unreadable[0]
    zone = timezone(MICROSECOND * parsed.offsets[0]) if parsed.offsets else None
    return str(to_datetime(parsed.local_times[0]).replace(tzinfo=zone))


@pytest.mark.parametrize(
    ("format", "value", "expected"),
    [
        (None, "2026-01-05", "2026-01-05 00:00:00"),
        (None, "2026-01-05t10:00z", "2026-01-05 10:00:00+00:00"),
        (None, "2026-01-05 10:00:00+00", "2026-01-05 10:00:00+00:00"),
        (None, "2026-01-05 10:00:00.1234567 +02:00", "2026-01-05 10:00:00.123456+02:00"),
        (None, "2026-01-05T10:00:00,999999999-0330", "2026-01-05 10:00:00.999999-03:30"),
        (None, "1890-01-05 10:00:00+00:09:21", "1890-01-05 10:00:00+00:09:21"),
        (None, b"2026-01-05 10:00:00", "2026-01-05 10:00:00"),
        (None, "\ufeff2026-01-05 10:00:00\0\0", "2026-01-05 10:00:00"),
        ("%F %T", " 2026-1-5 \xa0 9:00:00.25    ", "2026-01-05 09:00:00.250000"),
        ("%F %T", "2026-01-05T10:00:00Z", "2026-01-05 10:00:00+00:00"),
        ("%F %T", "2026-12-31 24:00:00", "2027-01-01 00:00:00"),
        ("%F %T", "2016-12-31 23:59:60", "2017-01-01 00:00:00"),
        ("%FT%T.%fZ", "2026-01-05 10:00:00Z", "2026-01-05 10:00:00+00:00"),
        ("%F %T:%f", "2026-01-05 10:00:00:250", "2026-01-05 10:00:00.250000"),
        ("%F %T %Z", "2026-01-05 10:00:00 gmt", "2026-01-05 10:00:00+00:00"),
        ("%F %T %z %Z", "2026-01-05 10:00:00 -0600 CST", "2026-01-05 10:00:00-06:00"),
        ("%a, %d %b %Y %T GMT", "Mon, 05 Jan 2026 10:00:00 GMT", "2026-01-05 10:00:00+00:00"),
        ("%a %h %e %T %Y", "MONDAY SEPT.  7 10:00:00 2026", "2026-09-07 10:00:00"),
        (US, "9/30/2025 12:00:00\u202fam", "2025-09-30 00:00:00"),
        (US, "9/30/2025 12:30:00 P.M.", "2025-09-30 12:30:00"),
        (US, "9/30/2025 1:30PM", "2025-09-30 13:30:00"),
        (US, "9/30/2025", "2025-09-30 00:00:00"),
        ("%D %T %p", "09/30/69 01:00:00 PM", "1969-09-30 13:00:00"),
        ("%#d.%-m.%y %k:%M", "5.1.68  9:05", "2068-01-05 09:05:00"),
        ("%Y%j %H%M", "2024366 0905", "2024-12-31 09:05:00"),
        ("%Y%m%d%H%M%S%f", "20260105100000250", "2026-01-05 10:00:00.250000"),
        ("%Y%m%d%H%M%S", 20260105100000, "2026-01-05 10:00:00"),
        ("%Y年%m月%d日 %R", "2026年1月5日", "2026-01-05 00:00:00"),
        ("%T %d/%m/%Y (100%%)", "10:00:00 05/01/2026 (100%)", "2026-01-05 10:00:00"),
        (US, date(2026, 1, 5), "2026-01-05 00:00:00"),
        (US, datetime(2026, 1, 5, 10, tzinfo=PLUS_TWO), "2026-01-05 10:00:00+02:00"),
        ("UnixSeconds", datetime(2026, 1, 5, 10, tzinfo=PLUS_TWO), "2026-01-05 08:00:00"),
        ("%s", " 1767607200.1234569 ", "2026-01-05 10:00:00.123456"),
        ("unixseconds", 1767607200.123, "2026-01-05 10:00:00.123000"),
        ("UnixSeconds", -1, "1969-12-31 23:59:59"),
        ("UnixMilliseconds", 1767607200123, "2026-01-05 10:00:00.123000"),
        ("UnixMilliseconds", Decimal("1767607200123.456"), "2026-01-05 10:00:00.123456"),
        ("UnixMicroseconds", "1.7676072e15", "2026-01-05 10:00:00"),
        ("FileTime", 116444736000000019, "1970-01-01 00:00:00.000001"),
        ("OleDate", 46027 + 10 / 24, "2026-01-05 10:00:00"),
        ("OleDate", "46027.4166666666", "2026-01-05 10:00:00"),
        ("OleDate", 46027, "2026-01-05 00:00:00"),
        ("OleDate", -1.25, "1899-12-29 06:00:00"),
    ],
)
def test_spellings(format, value, expected):
    assert read(format, value) == expected


@pytest.mark.parametrize(
    ("cause", "format", "values"),
    [
        ("NULL or empty", None, [None, "", "  ", b"", float("nan")]),
        ("NULL or empty", "OleDate", [None, "", float("nan"), Decimal("NaN")]),
        ("zero", None, ["0000-00-00", "0000-00-00 00:00:00", "0001-01-01 00:00:00", datetime.min, date.min]),
        ("zero", "%D", ["00/00/00", "0000-00-00 00:00:00"]),
        ("zero", "FileTime", [0, 0.0, "0", Decimal(0)]),
        ("infinite", None, ["infinity", "-Infinity", float("inf"), "9999-12-31 23:59:59", datetime.max]),
        ("infinite", "UnixSeconds", ["infinity", float("-inf"), Decimal("Infinity")]),
        ("not a real date", None, ["2026-02-29", "2026-13-01", "2026-01-05 24:00:01", "2026-01-05 10:60:00"]),
        ("not a real date", None, ["2026-01-05 10:00:00+02:75", "2026-01-05 10:00:00+25:00"]),
        ("not a real date", US, ["13/01/2026", "1/5/2026 13:00:00 AM"]),
        ("not a real date", "%Y %j", ["2026 366", "2026 0"]),
        ("out of range", "UnixSeconds", [1767607200123, 1e300, "1e999", Decimal("1e999999999"), 10**5000]),
        ("a number needs a numeric format", None, [1767607200, 46027.5, "1767607200", Decimal(5)]),
        (
            "does not match the format ISO 8601",
            None,
            ["01/05/2026", "2026-W02-1", "9" * 10**6, True, time(10), b"\xff"],
        ),
        ("does not match the format %F %T %Z", "%F %T %Z", ["2026-01-05 10:00:00 CST", "2026-01-05 10:00:00"]),
        (f"does not match the format {US}", US, ["1/5/26 1:00:00 PM", "1/5/2026 1:00:00"]),
        ("does not match the format %Y%m%d", "%Y%m%d", ["2026111", 2026111]),
        ("does not match the format %F-%H", "%F-%H", ["2026-01-05-10-05"]),
        ("does not match the format OleDate", "OleDate", ["2026-01-05", "1_000"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_causes(cause, format, values):
    assert [read(format, value) for value in values] == [cause] * len(values)


def test_a_bad_value_affects_no_other():
    values = ["1970-01-01 01:00:00", None, "1970-01-01 02:00:00+01:00"]
    assert TimestampFormat(None).parse(values) == Parsed([HOUR, 0, 2 * HOUR], {2: HOUR}, {1: "NULL or empty"})
    assert TimestampFormat(None).parse([]) == Parsed([], {}, {})


def test_which_formats_hold_instants():
    formats = [TimestampFormat(name) for name in ("%s", "FILETIME", "OleDate", "%F", None)]
    assert [format.absolute for format in formats] == [True, True, False, False, False]
    assert [format.numeric for format in formats] == [True, True, True, False, False]


@pytest.mark.parametrize(
    ("format", "advice"),
    [
        ("%F %Q", "unknown directive '%Q'"),
        ("%F %", "unknown directive '%'"),
        ("%T", "no full date"),
        ("%m/%d %T", "no full date"),
        ("%Y-%M-%d %T", "minute twice"),
        ("%F %I:%M", "add %p"),
        ("%F %M:%S", "no hour"),
        ("%F %R.%f", "%S.%f"),
        ("yyyy-MM-dd'T'HH:mm:ss.SSSXXX", "'%Y-%m-%dT%H:%M:%S.%f%z'"),
        ("M/d/yyyy h:mm:ss tt", "'%m/%d/%Y %I:%M:%S %p'"),
        ("YYYY-MM-DD HH:MM:SS", "'%Y-%m-%d %H:%M:%S'"),
        ("yyyy-mm-dd hh:mm:ss", "'%Y-%m-%d %H:%M:%S'"),
        ("UnixMillis", "UnixMilliseconds?"),
        ("%F" * 200, "over 200 characters"),
    ],
)
def test_bad_formats_get_advice(format, advice):
    with pytest.raises(ValueError, match=re.escape(advice)):
        TimestampFormat(format)


@pytest.mark.parametrize("locale", ["xx_YY", "../de", "de DE", "_"])
def test_unknown_locale(locale):
    with pytest.raises(ValueError, match="unknown locale"):
        TimestampFormat("%F", locale)


@pytest.mark.parametrize(
    ("locale", "month", "names"),
    [
        ("de_DE.UTF-8", 3, ["März", "MÄRZ", "Ma\u0308rz", "Mär", "Mrz", "Mrz.", "Maerz", "March"]),
        ("DE-at", 1, ["Jänner", "Jän", "Jan"]),
        ("fr", 2, ["février", "févr.", "fevr", "FÉV"]),
        ("fr_FR@euro", 7, ["juil.", "juillet"]),
        ("ru_RU", 5, ["мая", "Май"]),
        ("tr", 4, ["NİSAN", "Nis"]),
        ("fi", 11, ["marraskuuta", "marras"]),
        ("pl", 7, ["lip"]),
        ("hr", 6, ["lip"]),
        ("C.UTF-8", 5, ["may"]),
        ("POSIX", 9, ["Sep", "Sept", "September"]),
    ],
)
def test_month_names(locale, month, names):
    assert {read("%d %b %Y", f"5 {name} 2026", locale) for name in names} == {f"2026-{month:02}-05 00:00:00"}


def test_a_name_that_could_be_two_months_is_unreadable():
    assert read("%d %b %Y", "5 jui 2026", "fr").startswith("does not match")
    assert read("%d %b %Y", "5 mar 2026", "fi").startswith("does not match")


def test_local_am_and_pm():
    assert read("%d/%m/%Y %r", "5/1/2026 1:00:00 p.\xa0m.", "es") == "2026-01-05 13:00:00"
    assert read("%F %p %I:%M", "2026-01-05 오후 1:00", "ko_KR") == "2026-01-05 13:00:00"


def test_no_name_in_any_language_means_the_wrong_month():
    for language in sorted(name for name in locale_identifiers() if "_" not in name):
        format, months = TimestampFormat("%d %B %Y", language), Locale.parse(language).months
        forms = [months[context][width] for context in ("format", "stand-alone") for width in ("wide", "abbreviated")]
        named = [pair for form in forms for pair in form.items()]
        parsed = format.parse([f"05 {name} 2026" for _, name in named])
        for row, (month, name) in enumerate(named):
            assert row in parsed.unreadable or to_datetime(parsed.local_times[row]).month == month, (language, name)
        assert len(parsed.unreadable) < len(named) / 2, language


@seeded
@given(
    st.datetimes(datetime(1969, 1, 1), datetime(2068, 12, 31)),
    st.sampled_from(["%Y-%m-%d", "%d.%m.%y", "%A %d %B %Y", "%Y%m%d", "%b %d, %Y", "%Y/%j"]),
    st.sampled_from([" %H:%M:%S.%f", "T%H%M%S%f", " %I:%M:%S,%f %p"]),
)
def test_reads_what_strftime_writes(moment, day, clock):
    assert TimestampFormat(day + clock).parse([moment.strftime(day + clock)]) == Parsed([to_micros(moment)])


iso_like = st.tuples(
    st.sampled_from(["2026-01-05", "2024-02-29", "1969-12-31"] * 4 + ["2026-02-30", "0001-01-01", "9999-12-31"]),
    st.sampled_from(" T" * 6 + "x\n"),
    st.sampled_from(["10:00", "23:59:59", "10:00:00.5", "10:00:00.123456789"] * 3 + ["24:00:00", "10:00:60", "10"]),
).map("".join)
endings = st.sampled_from(["", "", "", "  ", "Z", "+02", " -03:30", "+0200", "+02:75", "+19", "\n2026-01-05"])


@seeded
@given(
    st.sampled_from([None, "%F %T", "%FT%T.%f%z", "%F %R", "%Y-%d-%m %T", "%F %H:%M:%S %Z", "%F", "UnixSeconds"])
    | st.sampled_from(["FileTime", "OleDate"]),
    st.builds(lambda texts, end: [text + end for text in texts], st.lists(iso_like, min_size=1, max_size=3), endings)
    | st.lists(st.builds(str.__add__, iso_like, endings), min_size=1, max_size=3)
    | st.lists(st.integers(-5, 10**6) | st.integers(0, 10**19), min_size=1, max_size=3)
    | st.lists(st.datetimes() | st.sampled_from([datetime.min, datetime.max]), min_size=1, max_size=3),
)
def test_whole_columns_read_as_their_values_do(format, values):
    # A NULL makes the column be read value by value.
    one_by_one = TimestampFormat(format).parse([*values, None])
    del one_by_one.local_times[-1], one_by_one.unreadable[len(values)]
    assert TimestampFormat(format).parse(values) == one_by_one


@seeded
@given(st.text(alphabet="%YmdHMSfFTzZbepIjy-:. /#", max_size=12), st.text(max_size=25) | iso_like)
def test_any_format_is_refused_or_reads_any_text_without_raising(ending, value):
    for format in (ending, "%F" + ending, "%F %T" + ending):
        try:
            timestamp_format = TimestampFormat(format)
        except ValueError:
            continue
        assert len(timestamp_format.parse([value]).local_times) == 1


@pytest.mark.parametrize("format", [None, "%F %T", US, "%m/%d/%Y"])
@pytest.mark.parametrize("day", [date(2026, 1, 5), datetime(2026, 1, 5), "2026-01-05 00:00:00.000", "text"])
@pytest.mark.parametrize(
    "clock",
    [time(22), timedelta(hours=22), datetime(1899, 12, 30, 22), "1899-12-30 22:00:00", "22:00:00 ", "10:00:00 PM"],
)
def test_date_and_time_columns(format, day, clock):
    if day == "text":
        day = "1/5/2026" if format and "/" in format else "2026-01-05"
    assert read(format, *join_date_and_time([day], [clock])) == "2026-01-05 22:00:00"


@pytest.mark.parametrize(
    ("format", "day", "clock", "expected"),
    [
        (None, None, time(1), "NULL or empty"),
        (None, date(2026, 1, 5), None, "NULL or empty"),
        (None, date(2026, 1, 5), timedelta(0), "2026-01-05 00:00:00"),
        (None, date(2026, 1, 5), timedelta(hours=24), "2026-01-06 00:00:00"),
        (None, date(2026, 1, 5), timedelta(hours=-1), "does not match the format ISO 8601"),
        (None, date(2026, 1, 5), "25:00:00", "not a real date"),
        (None, date.max, "24:00:00", "infinite"),
        (None, date(2026, 1, 5), time(10, tzinfo=PLUS_TWO), "2026-01-05 10:00:00+02:00"),
        (None, "2026-01-05 03:00:00", time(10), "does not match the format ISO 8601"),
        (US, "1/5/2026 12:00:00 AM", "12/30/1899 1:00:00 PM", "2026-01-05 13:00:00"),
        ("%Y%m%d %H%M%S", 20260105, "100000", "2026-01-05 10:00:00"),
    ],
)
def test_odd_date_and_time_columns(format, day, clock, expected):
    assert read(format, *join_date_and_time([day], [clock])) == expected


@pytest.mark.parametrize(
    ("zone", "text", "hours"),
    [
        ("America/New_York", "2024-11-03 01:30:00 EDT", -4),
        ("America/New_York", "2024-11-03 01:30:00 est", -5),
        ("America/New_York", "2024-07-01 12:00:00 EST", -5),
        ("America/Chicago", "2024-01-05 12:00:00 CST", -6),
        ("Asia/Shanghai", "2024-01-05 12:00:00 CST", 8),
        ("Europe/Berlin", "2024-10-27 02:30:00 MESZ", 2),
        ("America/Sao_Paulo", "2024-01-05 12:00:00 -03", -3),
    ],
)
def test_an_abbreviation_of_the_zone_states_the_offset(zone, text, hours):
    local_time = to_micros(datetime.fromisoformat(text[:19]))
    assert TimestampFormat("%F %T %Z", zone=zone).parse([text]) == Parsed([local_time], {0: hours * 3_600_000_000})


def test_an_abbreviation_of_another_zone_is_unreadable():
    parsed = TimestampFormat("%F %T %Z", zone="Europe/Oslo").parse(["2024-01-05 12:00:00 CST"])
    assert parsed.unreadable == {0: "its zone abbreviation is not one of timeZone"}


def test_a_json_date_is_an_instant():
    texts = ["/Date(1715680800000)/", "/Date(1715680800000+0200)/", r"\/Date(-1000)\/", "/Date(-62135596800000)/"]
    at = to_micros(datetime(2024, 5, 14, 10))
    assert TimestampFormat(None).parse(texts) == Parsed([at, at, -1_000_000, 0], {0: 0, 1: 0, 2: 0}, {3: "zero"})
