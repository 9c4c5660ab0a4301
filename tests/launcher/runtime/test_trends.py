"""A source's rhythm."""

import pytest

from headrace_launcher.runtime.trends import Rhythm


@pytest.mark.parametrize(("period", "calm", "silent"), [(2, 59, 61), (600, 2399, 2401)])
def test_silence_is_judged_by_the_sources_rhythm_and_one_outage_does_not_blunt_it(period, calm, silent):
    rhythm, now = Rhythm(), 1
    for gap in [period] * 3 + [86400] + [period] * 3:
        now += gap
        rhythm.note(now, now * 10**6)
    rhythm.note(now + calm, now * 10**6)
    assert rhythm.silence is None
    rhythm.note(now + silent, now * 10**6)
    assert rhythm.silence == (silent, period)


def test_a_quick_load_of_hourly_history_is_not_taken_for_the_rhythm():
    rhythm = Rhythm()
    for step in range(1, 20):
        rhythm.note(step, step * 3600 * 10**6)
    rhythm.note(3600, 19 * 3600 * 10**6)
    assert rhythm.silence is None
