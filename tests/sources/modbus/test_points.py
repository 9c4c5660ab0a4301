from decimal import Decimal

import pytest
from pydantic import ValidationError

from headrace.sources.modbus.point import Point
from headrace.sources.modbus.settings import ModbusSettings


def settings(point, **more):
    given = {"addressing": "reference", "points": [{"name": "p", "address": 40001} | point]}
    return ModbusSettings.model_validate(given | more)


def taken(point, values, **more):
    source = settings(point, **more)
    point = Point(source.points[0], source)
    return [value for second, value in enumerate(values) if point.takes(value, second - second % 2 / 100)]


def test_changed_sends_each_change_and_a_failure_once():
    assert taken({}, [0, 0, None, None, 0, 1, 1]) == [0, None, 0, 1]


def test_a_deadband_is_measured_from_the_last_value_sent_so_a_drift_shows():
    assert taken({"deadband": 0.2}, [0.1, 0.2, 0.3, 0.4, 0.2, 0.1, None, 0.1]) == [0.1, 0.3, 0.1, None, 0.1]


def test_a_percentage_is_of_the_last_value_sent():
    values = [-100, -105, -109, -110, -120, 0, 0, Decimal("0.01")]
    assert taken({"triggerType": "Percentage-10"}, values) == [-100, -110, 0, Decimal("0.01")]
    assert taken({"bit": 0}, [True, True, False], triggerType="percentage-500") == [True, False]


def test_a_cycle_keeps_its_beat_though_polls_are_a_little_early():
    assert taken({"triggerType": "cyclic-3"}, range(10)) == [0, 3, 6, 9]
    assert taken({"triggerType": "cyclic-1"}, [5, 5, None, None, 5]) == [5, 5, None, 5]


@pytest.mark.parametrize(
    ("addressing", "point", "start"),
    [
        ("reference", {"address": "40010"}, 9),
        ("Reference", {"address": "4x0010"}, 9),
        ("reference", {"address": 465536}, 65535),
        ("one-based", {"address": 10, "area": "Holding Registers"}, 9),
        ("zeroBased", {"address": "000Ah", "area": "holding"}, 10),
        (0, {"address": 40010, "area": "holding"}, 40010),
    ],
)
def test_addresses(addressing, point, start):
    source = settings(point, addressing=addressing)
    assert source.run_of(source.points[0]) == (1, "holding", start, 1)


@pytest.mark.parametrize(
    ("point", "more", "words"),
    [
        ({}, {"addressing": None}, "zeroBased"),
        ({"address": 40000}, {}, "not a reference"),
        ({"address": 1}, {}, "in quotes"),
        ({"area": "input"}, {}, 'in the area "holding"'),
        ({"address": 0, "area": "coil"}, {"addressing": "oneBased"}, "from 1 to 65536"),
        ({"address": 465536, "type": "int32"}, {}, "past the last"),
        ({"address": "00001", "type": "int16"}, {}, "single bits"),
        ({"type": "string"}, {}, "length of a string"),
        ({"type": "int64"}, {"maxRegisters": 2}, "maxRegisters"),
        ({"bit": 1, "scale": 2}, {}, "for numbers"),
        ({"deadband": 1}, {"triggerType": "cyclic-5"}, "no use for a deadband"),
        ({"triggerType": "cyclic-0"}, {}, "not a trigger"),
        ({"unitId": 0}, {"transport": "rtu"}, "broadcast"),
        ({}, {"device": "COM3"}, "serial port"),
        ({}, {"baudRate": 9600}, 'transport "rtu"'),
        ({}, {"points": [{"name": "a", "address": 40001}] * 2}, "two points"),
    ],
)
def test_mistakes_are_named(point, more, words):
    with pytest.raises(ValidationError, match=words):
        settings(point, **more)
