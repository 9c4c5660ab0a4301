import json
from dataclasses import FrozenInstanceError

import pytest

from headrace.errors import Fault
from headrace.ledger.store.state import TableState

RELEASED = {
    "dating": 3,
    "layouts": [1, 2],
    "series_columns": ["tag"],
    "start": 10,
    "retracted_from": 11,
    "newest": 12,
    "newest_instant": 13,
    "horizon": 14,
    "frontier": 15,
    "looked": 16,
    "last_pass": 17,
    "verified_from": 18,
    "last_whole_pass": 19,
    "covered": 20,
    "pass_high": 21,
    "pass_wanted": True,
    "pass_owed": True,
    "owed": [[22, 23]],
    "unread": {"pump": {"spans": [[24, 25]], "resend": True}},
    "mark": "26",
    "missing_since": 27,
    "rows": 28,
    "none_readable": True,
    "set_aside": {"it is NULL": [29, "NULL"]},
    "set_aside_rows": ["ts = NULL"],
    "stranded": {"rows": 30, "first": 31, "last": 32, "found": 33},
}


def state_of(stored):
    return TableState(1, 1, json.dumps(stored), lambda *_: None)


def test_every_name_that_the_first_release_stored_is_read_and_written_back():
    state = state_of(RELEASED)
    assert json.loads(state.dump()).items() >= RELEASED.items()
    assert (state.live.recheck_from, state.live.last_recheck_at, state.live.complete_until) == (15, 16, 20)
    assert (state.scan.ended_at, state.scan.reached, state.scan.whole_ended_at, state.scan.done_from) == (
        17,
        18,
        19,
        21,
    )
    assert (state.retention.forgotten_before, state.backlog.lost_ranges) == (14, [(22, 23)])


def test_a_name_that_is_not_known_is_refused_and_not_dropped():
    with pytest.raises(Fault, match="does not know: later"):
        state_of(RELEASED | {"later": 1})


def test_only_a_records_own_methods_change_it():
    with pytest.raises(FrozenInstanceError):
        state_of({}).scan.done_from = 0
