import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from headrace.timestamps.dst_marks import HourCounts
from headrace.timestamps.units import HOUR, MINUTE, to_micros

START = datetime(2024, 8, 1, tzinfo=UTC)
HOURS = 640 * 24


def verdict(local_times, step):
    counts = HourCounts()
    counts.add(local_times)
    return counts.verdict(max(local_times), step)


@pytest.mark.parametrize("marks_end", [False, True])
@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize("zone", ["America/Denver", "Europe/London", "Europe/Athens", "America/Santiago"])
def test_a_zone_is_named_however_its_intervals_are_stamped(zone, keyed, marks_end):
    starts = (START + n * timedelta(minutes=30) for n in range(2 * HOURS))
    times = [to_micros(at.astimezone(ZoneInfo(zone)).replace(tzinfo=None)) + marks_end * 30 * MINUTE for at in starts]
    assert zone in verdict(sorted(set(times)) if keyed else times, 30 * MINUTE).zones


@pytest.mark.parametrize("seed", range(24))
def test_outages_reloads_and_bursts_on_utc_name_no_zone(seed):
    chance = random.Random(seed)
    usual, flawed, is_bursty = chance.choice([1, 4, 6]), chance.choice([0.001, 0.01, 0.1]), seed % 3 == 0
    times = []
    for hour in range(to_micros(START), to_micros(START) + HOURS * HOUR, HOUR):
        rows = chance.randint(0, 2 * usual) if is_bursty else usual
        copies = chance.choice([0, 2]) if chance.random() < flawed else 1
        times += [hour + n * HOUR // rows for n in range(rows)] * copies
    assert verdict(times, HOUR // usual) is None
