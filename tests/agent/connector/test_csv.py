from decimal import Decimal

import pytest
from pydantic import TypeAdapter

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
    assert column("3,25-", "(3.25)", "−３．２５", "(1)", "-") == [*[Decimal("-3.25")] * 3, "(1)", "-"]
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
