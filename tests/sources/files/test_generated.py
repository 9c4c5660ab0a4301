"""A table that is written in any style comes back as it was, or is refused. It never comes back as another."""

import csv
import io
import random
import re
from collections import Counter
from datetime import datetime, timedelta
from decimal import Decimal

from headrace.sources.files.stores import store
from tests.sources.files.source import read, write

TABLES = 200
DATES = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%d-%b-%Y"]
DATES += ["%d.%m.%y", "%y.%m.%d", "%m.%d.%y", "%d/%m/%y", "%m/%d/%y", "%y-%m-%d"]
CLOCKS = ["%H:%M", "%H:%M:%S", "%I:%M:%S %p"]
STEPS = [timedelta(minutes=10), timedelta(hours=1), timedelta(hours=7), timedelta(days=1), timedelta(days=31)]
NUMBER_STYLES = [(".", ""), (".", ","), (".", "'"), (",", ""), (",", "."), (",", " ")]
WORDS = ["none", "Bad", "I/O Timeout", "a, b; c", 'the "old" one', "two\nlines", "Störung"]
CODES = ["12E3", "4 711", "47-", "007", "1.234", "3,7", "4711", "true"]
SETTING = re.compile(r"[Ss]et (decimalMark|timestampFormat|headerLine) to")


def numbers(rng, count, mark, gap):
    """Pairs of a value and its text."""
    places, digits = rng.choice([0, 0, 1, 2, 3, 3, 4]), rng.choice([1, 2, 3, 4, 7])
    values = [Decimal(rng.randrange(-(10 ** (digits + places)) // 4, 10 ** (digits + places))) for _ in range(count)]
    marks = str.maketrans({",": gap, ".": mark})
    return [(value.scaleb(-places), f"{value.scaleb(-places):,.{places}f}".translate(marks)) for value in values]


def column(rng, count, style):
    kind = rng.choice(["numbers", "numbers", "gaps", "mixed", "words", "codes"])
    if kind == "words":
        return [(word, word) for word in rng.choices(WORDS, k=count)]
    if kind == "codes":  # half of which show that they are codes
        codes = [f"{rng.randrange(99)}A{row}" if row % 2 == 0 else rng.choice(CODES) for row in range(count)]
        return [(code, code) for code in codes]
    cells = numbers(rng, count, *style)
    if kind != "numbers" and count > 11:
        cells[rng.randrange(count)] = (None, rng.choice(["", "NaN", "#N/A"])) if kind == "gaps" else ("Bad", "Bad")
    return cells


def preamble(rng):
    kinds = [
        lambda: ["Plant report"],
        list,
        lambda: ["Exported:", "2024-01-02 08:00"],
        lambda: ["Serial", str(rng.randrange(10**6))],
        lambda: ["Height:", "10.5"],
        lambda: ["Site", "North ridge"],
    ]
    return [rng.choice(kinds)() for _ in range(rng.choice([0, 0, 1, 1, 4, 4, 10, 250]))] + [[]] * rng.randint(0, 1)


def table(rng):
    """Its text, and its values."""
    separator, count = rng.choice(",;\t|"), rng.choice([1, 2, 5, 12, 30])
    start, step = datetime(2005, 1, 1) + timedelta(hours=rng.randrange(170_000)), rng.choice(STEPS)
    times = [start + step * row for row in range(count)][:: rng.choice([1, 1, -1])]
    date, clock = rng.choice(DATES), rng.choice(CLOCKS)
    # Between commas a point is a decimal point, so there it groups no thousands.
    styles = [style for style in NUMBER_STYLES if (separator, style[1]) != (",", ".")]
    styles = rng.choice([styles, [rng.choice(styles)]])
    columns = {f"Ch{number}": column(rng, count, rng.choice(styles)) for number in range(rng.randint(1, 4))}
    names, formats = rng.choice(
        [([name], [f"{date} {clock}"]) for name in ("Timestamp", "Zeit", "Logged")]
        + [(["Date", "Time"], [date, clock])]
    )
    lines = [*preamble(rng), [*names, *columns]]
    lines += [[""] * len(names) + ["kW"] * len(columns)] * rng.randint(0, 1)
    lines += [
        [*map(time.strftime, formats), *(cells[row][1] for cells in columns.values())] for row, time in enumerate(times)
    ]
    text = io.StringIO()
    quoting, ending = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), rng.choice(["\n", "\r\n"])
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=ending).writerows(lines)
    values = [
        (name, f"{time:%Y-%m-%d %H:%M}", value)
        for name, cells in columns.items()
        for time, (value, _) in zip(times, cells, strict=True)
    ]
    return text.getvalue(), sorted(values, key=lambda each: each[:2])


def test_a_table_comes_back_the_same_or_is_refused(tmp_path, monkeypatch):
    outcomes = Counter()
    for seed in range(TABLES):
        text, written = table(random.Random(seed))
        monkeypatch.setattr(store, "PIECE", [100, 700, 100_000][seed % 3])  # as a file that grows is read
        write(tmp_path / "in/a.csv", text)
        values, troubles = read(tmp_path)
        refusal = SETTING.search(troubles)
        assert (values, troubles) == (([], troubles) if refusal else (written, "")), f"seed {seed}:\n{text[-900:]}"
        outcomes[refusal[1] if refusal else "same"] += 1
        if refusal and refusal[1] == "timestampFormat":
            offered = (read(tmp_path, timestampFormat=each) for each in re.findall(r'"(%[^"]*)"', troubles))
            assert any(found == written or "decimalMark" in further for found, further in offered), f"seed {seed}"
    assert outcomes["same"] > TABLES / 3
    assert outcomes.keys() >= {"same", "decimalMark", "timestampFormat"}
