"""An answer of "none" is remembered, and must not outlive its truth."""

from contextlib import closing, suppress

import pytest

from headrace.ledger.store.file import LedgerFile
from headrace.ledger.store.missed_retractions import MissedRetractions


@pytest.fixture
def file(tmp_path):
    with closing(LedgerFile(tmp_path / "ledger.db")) as opened:
        yield opened


def test_one_that_is_kept_or_wanted_later_is_found(file):
    kept = MissedRetractions(file)
    kept.keep("cloud", 1, (0, 10), b"discarded", is_wanted=False)
    assert kept.following(["file", "cloud"]) is None
    kept.want("cloud", (5, 6))
    assert kept.following(["file", "cloud"]).batch == b"discarded"
    kept.keep("file", 1, (0, 10), b"missed", is_wanted=True)
    assert kept.following(["file", "cloud"]).batch == b"missed"


def test_one_whose_removal_is_rolled_back_is_found_again(file):
    kept = MissedRetractions(file)
    kept.keep("cloud", 1, (0, 10), b"missed", is_wanted=True)
    with suppress(OSError), file.transaction():
        kept.remove(kept.following(["cloud"]))
        assert kept.following(["cloud"]) is None
        raise OSError
    assert kept.following(["cloud"]).batch == b"missed"
