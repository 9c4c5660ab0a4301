"""Files that grow, move and are rewritten."""

import shutil
from collections import Counter

import pytest

from headrace.errors import Fault
from headrace.sources.files.stores import local
from headrace.sources.files.stores.store import LocalStore
from tests.sources.files.source import HEADER, Source, append, once, row, write


@pytest.fixture
def log(tmp_path):
    write(tmp_path / "in/log.csv", HEADER + row(0, 1))
    return tmp_path / "in/log.csv"


@pytest.fixture
def fetched(monkeypatch):
    """The bytes that were really read, by file name."""
    counts, pieces = Counter(), LocalStore.pieces

    def counted(store, path, offset):
        for piece in pieces(store, path, offset):
            counts[path.rpartition("/")[2]] += len(piece)
            yield piece

    monkeypatch.setattr(LocalStore, "pieces", counted)
    return counts


def test_a_half_written_line_waits_for_its_end(tmp_path, log):
    with Source(tmp_path) as source:
        source.gets(1)
        append(log, row(1, 2) + "2024-03-05 10:02,3")
        source.gets(1, 2)
        append(log, "45\n2024-03-05 10:03,Stö".encode()[:-1])
        source.gets(1, 2, 345)
        append(log, "ö".encode()[1:] + b"rung\n")
        source.gets(1, 2, 345, "Störung")


def test_once_holds_back_the_cut_line_of_a_writer_that_ends_its_lines(tmp_path, log):
    once(tmp_path)
    append(log, "2024-03-05 10:02,3")
    source = once(tmp_path, settleTime=30)
    assert source.values() == []
    assert "no line break" in source.troubles()


@pytest.mark.parametrize("mode", ["run", "once"])
def test_a_finished_file_without_a_last_line_break_gives_its_last_row(tmp_path, mode):
    write(tmp_path / "in/a.csv", HEADER + row(0, 1) + row(1, 2).strip())
    with Source(tmp_path, mode, settleTime=0.2) as source:
        source.until(lambda: source.values() == [1, 2])


def test_a_cut_row_that_lacks_cells_is_never_sent(tmp_path):
    write(tmp_path / "in/a.csv", "time,a,b\n" + row(0, 1, 2) + "2024-03-05 10:01,3", age=2)
    source = once(tmp_path)
    assert source.values() == [1, 2]
    assert "line 3 ends after 2 of 3 cells" in source.troubles()


@pytest.mark.parametrize("url", ["in/log.csv", "in/log.csv*"])
@pytest.mark.parametrize("rotate", [shutil.move, shutil.copy])
def test_rotation_loses_and_repeats_nothing(tmp_path, log, url, rotate):
    with Source(tmp_path, url=url) as source:
        source.gets(1)
        for number in (2, 4):
            append(log, row(number, number))
            rotate(log, log.with_name("log.csv.1"))
            write(log, HEADER + row(number + 1, number + 1))
            source.gets(*range(1, number + 2))
        assert source.troubles() == ""


def test_a_changed_value_is_a_correction_even_after_the_file_was_empty(tmp_path, log):
    with Source(tmp_path) as source:
        source.gets(1)
        write(log, "")
        source.polls()
        write(log, HEADER + row(0, 7))
        source.gets(1, 7)
    assert (source.records[1]["triggerType"], source.records[1].get("seq")) == ("correction", None)


def test_overlapping_exports_share_their_rows_and_twin_lines_are_two(tmp_path):
    write(tmp_path / "in/b.csv", HEADER + row(0, 1) + row(1, 2) + row(1, 2) + row(2, 3), age=3)
    assert [record.get("seq", 0) for record in once(tmp_path).records if record["value"] == 2] == [0, 1]
    write(tmp_path / "in/a.csv", HEADER + row(1, 2) + row(1, 2) + row(2, 30) + row(3, 4), age=2)
    assert {(r["value"], r["triggerType"] == "correction") for r in once(tmp_path).records} == {(30, True), (4, False)}
    (tmp_path / "in/b.csv").unlink()
    assert once(tmp_path).records == []


def test_a_log_that_is_rotated_within_one_timestamp_keeps_both_rows(tmp_path):
    write(tmp_path / "in/a.csv", HEADER + row(0, 1) + row(0, 2) + row(1, 3), age=3)
    write(tmp_path / "in/b.csv", HEADER + row(1, 4) + row(2, 5), age=2)
    assert once(tmp_path).values() == [1, 2, 3, 4, 5]


def test_new_columns_and_old_dates_arrive_by_the_poll_without_invented_nulls(tmp_path, log):
    with Source(tmp_path) as source:
        source.gets(1)
        write(tmp_path / "in/old.csv", "Time;temp;\n2019-01-01 00:00;2;\n")
        append(log, "timestamp,rpm,kw\n" + row(1, 3, ""))
        source.gets(1, 2, 3, None)
    assert {(r["path"], r["value"]) for r in source.records} == {
        ("plant/kw", 1),
        ("plant/temp", 2),
        ("plant/rpm", 3),
        ("plant/kw", None),
    }


def test_an_unreadable_file_is_shown_and_stops_no_other(tmp_path, log):
    write(tmp_path / "in/bad.csv", "time;temp\n2024-01-01 00:00;1.234\n")
    write(tmp_path / "in/next.csv.filepart", HEADER + row(9, 9))
    with Source(tmp_path) as source:
        source.gets(1)
        (trouble,) = source.session.ledgers[0].table.troubles
        assert isinstance(trouble, Fault)
        assert 'bad.csv: line 2: 1.234 in "temp"' in trouble.reason
        append(tmp_path / "in/bad.csv", "2024-01-01 00:01;2.000,0\n")
        source.gets(1, 1234, 2000.0)
        assert source.troubles() == ""


def test_finished_files_are_fetched_once_even_across_a_restart(tmp_path, fetched):
    for day in range(1, 29):
        write(tmp_path / f"in/2024/02/{day:02}.csv", HEADER + row(0, day, day=f"2024-02-{day:02}"), age=2)
    with Source(tmp_path, url="in/**/*.CSV") as source:
        source.gets(*range(1, 29))
    assert len(fetched) == 28
    fetched.clear()
    with Source(tmp_path, url="in/**/*.CSV") as source:
        source.gets()
    assert not fetched


def test_a_large_file_is_read_on_from_where_it_ended(tmp_path, log, fetched, monkeypatch):
    monkeypatch.setattr(LocalStore, "allowance", 10)
    append(log, "\n" * 100_000)
    with Source(tmp_path) as source:
        source.gets(1)
        fetched.clear()
        append(log, row(1, 2))
        source.gets(1, 2)
    assert fetched["log.csv"] < 2000
    write(log, log.read_text().replace(",1\n", ",5\n") + row(2, 3))
    assert once(tmp_path).values() == [3, 5]


def test_a_damaged_copy_is_made_again_and_nothing_is_repeated(tmp_path, log):
    once(tmp_path)
    (tmp_path / "state/files.db").write_bytes(b"rubbish" * 1000)
    with pytest.raises(Fault, match="made again"):
        once(tmp_path)
    append(log, row(1, 2))
    assert once(tmp_path).values() == [2]


def test_limits_are_refused_by_name(tmp_path, log, monkeypatch):
    with (tmp_path / "in/huge.csv").open("wb") as sparse:
        sparse.truncate(2_000_000_001)
    source = once(tmp_path)
    assert source.values() == [1]
    assert "huge.csv: it is over 2,000 MB" in source.troubles()
    monkeypatch.setattr(local, "MAX_FILES", 1)
    with pytest.raises(Fault, match="over 1 files"):
        once(tmp_path)


def test_a_mistyped_path_is_a_fault_and_an_empty_folder_is_not(tmp_path):
    (tmp_path / "in").mkdir()
    assert "No file matches" in once(tmp_path, url="in").troubles()
    assert "does not exist" in once(tmp_path, url="in/lgo.csv").troubles()
    with pytest.raises(Fault, match="does not exist"):
        once(tmp_path, url="on/*.csv")
