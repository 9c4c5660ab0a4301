from decimal import Decimal

import pytest
from pydantic import TypeAdapter

from headrace.connector.csv import column_types
from headrace.connector.csv.reader import CsvReader, read_csv
from headrace.connector.csv.settings import CsvSettings
from headrace.errors import Fault

CLEAN = "time,kw,id\n2024-03-05 10:00,1234.50,007\n2024-03-05 10:01,,b\n"
EXPECTED = {"time": ["2024-03-05 10:00", "2024-03-05 10:01"], "kw": [Decimal("1234.50"), None], "id": ["007", "b"]}
SEMICOLONS = CLEAN.replace(",", ";")
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "stated": "sep=~\n" + CLEAN.replace(",", "~"),
    "decimal comma": SEMICOLONS.replace("1234.50", "1.234,50"),
    "spaced thousands": SEMICOLONS.replace("1234.50", "1\u202f234,50"),
    "quoted thousands": CLEAN.replace("1234.50", '"1,234.50"'),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Plant report, March\nDate,2024-03-06,\nTime,local\n\n" + CLEAN,
    "units": CLEAN.replace("id\n", "id\nTS,[kW],\n,Avg,\n"),
    "blank rows": CLEAN.replace("\n", "\n,,\n\n"),
    "padding": CLEAN.replace(",", " , "),
    "last separator": CLEAN.replace("\n", ",\n"),
    "footer": CLEAN + "Total,1234.5,\n(2 rows)\nExported on 2024-03-06",
    "header again": CLEAN.replace("007\n", "007\ntime,kw,id\n"),
    "no value": CLEAN.replace(",,", ",#N/A,"),
}


def column(*cells, separator=";", **settings):
    text = f"time{separator}v\n" + "".join(f"2024-03-05{separator}{cell}\n" for cell in cells)
    return read_csv(text.encode(), CsvSettings.model_validate(settings)).columns["v"]


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them_read_like_clean_ones(text):
    parsed = read_csv(text.encode())
    assert repr(parsed.columns) == repr(EXPECTED)
    assert not parsed.skipped.count


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_stored_reader_goes_on_from_any_byte(encoding):
    settings, stored = CsvSettings(encoding=encoding), TypeAdapter(CsvReader)
    data = (SAVED["units"] + '2024-03-05 10:02,3,"ö\n""x"""\n').replace("\n", "\r\n").encode(encoding)
    for cut in range(len(data)):
        reader = CsvReader()
        blocks = list(reader.feed([data[:cut]], settings))
        blocks += stored.validate_json(stored.dump_json(reader)).feed([data[cut:]], settings)
        assert [pair for block in blocks for pair in zip(block.lines, block.columns[2], strict=True)] == [
            (4, "007"),
            (5, "b"),
            (6, 'ö\r\n"x"'),
        ]


def test_cells_keep_their_digits_and_their_text():
    cells = ["0.10000000000000000000001", "12345678901234567890123", "-1e-3", "007", "10.100.100.200", "1_0", "TRUE"]
    assert column(*cells) == [Decimal(cells[0]), int(cells[1]), Decimal("-0.001"), *cells[3:6], True]
    for mark, wide in ".．", ",，":
        cells = f"3{mark}25-", f"(3{mark}25)", f"−３{wide}２５", "(1)", "-"
        assert column(*cells) == [*[Decimal("-3.25")] * 3, "(1)", "-"]
    assert column("-9999", "0", nullValues="-9999") == [None, 0]


def test_other_numbers_or_the_setting_settle_a_doubtful_one():
    assert column("1.234", "0,5") == [1234, Decimal("0.5")]
    assert column("1.234", "0.5") == [Decimal("1.234"), Decimal("0.5")]
    assert column("1.234", separator=",") == column("1,234", decimalMark="comma") == [Decimal("1.234")]


def test_names_are_made_unique_and_odd_rows_are_padded_or_set_aside():
    parsed = read_csv(b"time,a,a,,a (2)\n2024-03-05,1,2,3\n2024-03-06,1,2,3,4,5\n")
    assert parsed.columns == {"time": ["2024-03-05"], "a": [1], "a (3)": [2], "column 4": [3], "a (2)": [None]}
    assert parsed.skipped.example.startswith("line 3 has 6 cells")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"time;v\n2024-03-05;1.234\n", "Line 2: 1.234.*decimalMark"),
        (b"time;v\n2024-03-05;1.5\n2024-03-06;1,5\n2024-03-07;1,234\n", "Line 4: 1,234.*decimalMark"),
        (b"2024-03-05,1\n2024-03-06,2\n", "line 1.*headerLine"),
        (b"time,v\n2024-03-05,\xb0C\n", "Line 2 is not utf-8.*encoding"),
        (b'time,v\n2024-03-05,"a\n', "Line 2 opens a quote"),
        (b'time,v\n2024-03-05,"a\n2024-03-06,b\n2024-03-07,c"\n', "Line 2 opens a quote"),
        (b"time,v\n" + b"x" * 2_000_000, "Line 2 is over 1,000,000"),
        (b"time" + b",v" * 5000 + b"\n", "over 5,000 columns"),
    ],
    ids=range(8),
)
def test_a_doubt_names_its_line_and_its_setting(data, words):
    with pytest.raises(Fault, match=words):
        read_csv(data)


@pytest.mark.parametrize(
    "cells",
    [
        ["12A3", "12E3", "47-", "4 711"],
        ["4711", "4712", "12E3"],
        ["4711", "4 711"],
        ["007", "123", "124"],
        ["none", "3,7", "none"],
        ["true", "maybe", "never"],
    ],
    ids=" ".join,
)
def test_a_column_of_codes_or_words_is_text_throughout(cells):
    assert column(*cells) == cells


def test_words_and_stray_cells_do_not_make_measurements_text():
    assert column("Bad", "Bad", "Bad", "50.1") == ["Bad", "Bad", "Bad", Decimal("50.1")]
    assert column("1.5", "2.5", "<0.5", "1.2.3") == [Decimal("1.5"), Decimal("2.5"), "<0.5", "1.2.3"]
    assert column(*range(20), "1x", "47-") == [*range(20), "1x", "47-"]
    assert column("950", "4 711") == [950, 4711]
    assert column("1", "2.50", textColumns="V*") == ["1", "2.50"]


def test_another_column_never_settles_a_decimal_mark():
    parsed = read_csv(b'time,hz,alarms\n2024-03-05,50.012,none\n2024-03-06,49.987,"3,7"\n')
    assert parsed.columns["hz"] == [Decimal("50.012"), Decimal("49.987")]
    for data in b"time;hz;a\n2024-03-05;50.012;3,7\n", b'time,hz,a\n2024-03-05,50.012,"3,7"\n':
        with pytest.raises(Fault, match=r'50\.012 in "hz".*decimalMark'):
            read_csv(data)
    with pytest.raises(Fault, match=r"Line 4: 3,7 .* another decimal mark"):
        column("1.5", "2.5", "3,7")


def test_a_cell_far_below_settles_a_column():
    assert column(*["1.234"] * 40_000, "0,5")[0] == 1234


def test_a_numeric_null_value_matches_by_value():
    assert column("-9999,0", "-9999", "1,5", "-9.999", nullValues="-9999") == [None, None, Decimal("1.5"), None]
    assert column("-99.90", "1.5", nullValues="-99,9") == [None, Decimal("1.5")]


@pytest.mark.parametrize(
    "damaged",
    [
        '"2024-03-05 10:01",2.\0\0\0\n',
        '"2024-03-05 10:01",2.\0\0\0',
        '\0\0\0-03-05 10:01",2.5\n',
        '"2024-03-05 10:0\n',
        '"2024-03-05 10:01","2\n',
    ],
    ids=ascii,
)
@pytest.mark.parametrize("quote", ['"', ""])
def test_a_damaged_line_is_set_aside_and_takes_no_other(damaged, quote):
    first, last = (f"{quote}2024-03-05 10:0{n}{quote},{n}.5\n" for n in (0, 2))
    parsed = read_csv(f"time,v\n{first}{damaged}{last}".encode())
    assert parsed.columns["v"] == [Decimal("0.5"), Decimal("2.5")]
    assert (parsed.skipped.count, parsed.skipped.example[:6]) == (1, "line 3")


@pytest.mark.parametrize("time", ["Timestamp", "Logged"])
@pytest.mark.parametrize("colon", [":", ""])
def test_the_table_is_found_below_thousands_of_lines(time, colon):
    channel = "Channel:\t{0}\nDate:\t2024-01-01 08:00:00\nHeight:\t10.00\nUnits:\tm/s\n\n".replace(":\t", f"{colon}\t")
    preamble = "Mast\nDate\tEvent\n2024-01-01\tRaised\n\n" + "".join(map(channel.format, range(600)))
    parsed = read_csv(f"{preamble}Data\n{time}\tCh1\n2024-05-14 10:00\t5.25\n2024-05-14 10:10\t5.5\n".encode())
    assert parsed.columns == {time: ["2024-05-14 10:00", "2024-05-14 10:10"], "Ch1": [Decimal("5.25"), Decimal("5.5")]}


@pytest.mark.parametrize(
    "header",
    [
        "time,wind,temp\n,Avg,Min\n,m/s,°C",
        "time,wind,temp\n,Wind at the hub,Air\n,80,2\n,[m/s],[°C]\n,Avg,Smp",
        "time,wind,temp\nSensor,A,B\nUnit,m/s,°C",
        ",m/s,°C\ntime,wind,temp",
        ",wind,temp\ntime,m/s,°C",
    ],
    ids=range(5),
)
def test_units_come_from_their_own_row_of_a_stacked_header(header):
    parsed = read_csv(f"{header}\n2024-03-05 10:00,5,6\n".encode())
    assert (parsed.units["wind"], parsed.units["temp"], parsed.columns["wind"]) == ("m/s", "°C", [5])


def test_a_row_of_statistics_is_not_taken_for_units():
    assert read_csv(b"time,wind,temp\n,Avg,Min\n2024-03-05 10:00,5,6\n").units == {}


def test_a_setting_takes_nul_bytes_for_padding():
    assert column("RUN\0\0", "STOP\0", nulPadding=True) == ["RUN", "STOP"]


def test_a_stray_spelling_of_a_whole_number_is_a_number():
    assert column("5", "1e5", "7") == [5, 100_000, 7]
    assert column(*range(100, 120), "090") == [*range(100, 120), 90]


def test_a_torn_quote_is_not_closed_by_a_row_that_ends_in_a_bare_quote():
    start = b'time,kw,pipe\n2024-03-05 10:00,1,a\n2024-03-05 10:01,2,"b\n'
    with pytest.raises(Fault, match="Line 3 opens a quote that takes in the rows below"):
        read_csv(start + b'2024-03-05 10:02,3,12"\n')
    assert read_csv(start + b'2024-03-05 10:02, mended"\n').columns["kw"] == [1, 2]


def test_typing_a_column_does_not_judge_the_others_again(monkeypatch):
    judged, types = [], column_types.ColumnTypes()
    monkeypatch.setattr(column_types, "_is_text", lambda *given: bool(judged.append(given)))
    for number in range(50):
        types.typed({f"tag {number}": ["1.5"]}, [2], CsvSettings(), ",")
    assert len(judged) == 50
