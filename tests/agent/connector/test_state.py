from dataclasses import replace

import pytest

from headrace.connector.contract import Context
from headrace.connector.state import StateFormat, restored_mark
from headrace.errors import Fault, Unreachable

CACHE = StateFormat("gauge state", 1, 1, "CREATE TABLE seen (n)", "gauge.db")


def count_after_adding(folder, format=CACHE, mode="run"):
    context = Context("plant", "", folder, folder, mode=mode, state_folder=folder)
    with context.resources, context.state(format).opened() as db:
        db.execute("INSERT INTO seen VALUES (1)")
        return db.execute("SELECT count(*) FROM seen").fetchone()[0]


def test_it_outlasts_a_connector_and_a_dry_run_leaves_it_alone(tmp_path):
    assert [count_after_adding(tmp_path, mode=mode) for mode in ("run", "once", "answer", "run")] == [1, 2, 1, 3]


def test_a_cache_from_a_backup_is_made_again_once(tmp_path):
    count_after_adding(tmp_path)
    restored_mark(tmp_path / "gauge.db").touch()
    assert [count_after_adding(tmp_path) for _ in range(2)] == [1, 2]


def test_a_damaged_cache_is_made_again(tmp_path):
    (tmp_path / "gauge.db").write_bytes(b"rubbish" * 1000)
    with pytest.raises(Unreachable, match=r"gauge\.db cannot be used.*made again"):
        count_after_adding(tmp_path)
    assert count_after_adding(tmp_path) == 1


def test_a_damaged_file_whose_loss_costs_something_is_left_to_the_user(tmp_path):
    (tmp_path / "gauge.db").write_bytes(b"rubbish" * 1000)
    with pytest.raises(Fault, match=r"Delete the file\. Names are lost"):
        count_after_adding(tmp_path, replace(CACHE, cost_of_loss="Names are lost."))
    assert (tmp_path / "gauge.db").read_bytes() == b"rubbish" * 1000
