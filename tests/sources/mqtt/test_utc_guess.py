import json

from headrace.sources.mqtt.client import Message
from headrace.timestamps.units import HOUR, MINUTE, to_datetime
from tests.sources.mqtt.reader import NOW, Reader


def publish(reader, minute, hours, topic="a"):
    now = NOW + minute * MINUTE
    payload = json.dumps({"ts": str(to_datetime(now + hours * HOUR)), "kw": 1}).encode()
    readings = reader.intake.read([Message(topic, payload, now, qos=1)], waited=False)
    reader.intake.save()
    return {path.rpartition("/")[2]: (when.local_time - now, when.is_own) for path, when, _ in readings}


def test_a_publisher_that_is_ahead_is_a_fault_until_its_clock_is_mended(tmp_path):
    reader = Reader(tmp_path / "state.db")
    for minute in range(4):
        publish(reader, minute, 8)
    reader = Reader(tmp_path / "state.db")
    (fault,) = reader.intake.guess.faults()
    assert "timeZone" in str(fault)
    assert "Asia/Shanghai" in str(fault)
    assert publish(reader, 5, 8) == {"ts": (0, False), "kw": (0, False)}
    for minute in range(6, 9):
        assert publish(reader, minute, 0) == {"kw": (0, True)}
    assert reader.intake.guess.faults() == []


def test_one_publisher_of_several_with_a_wrong_clock_is_no_fault():
    reader = Reader()
    for minute in range(120):
        if minute % 30 == 0:
            publish(reader, minute, 0, "right")
        assert publish(reader, minute, 8) == {"kw": (8 * HOUR, True)}
