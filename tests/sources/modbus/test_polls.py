"""Register contents are written out from the byte layout, not made by a library."""

from contextlib import ExitStack, closing, suppress
from decimal import Decimal
from functools import partial

import pytest
from pymodbus.constants import ExcCodes

from headrace.base.clock import wall_clock
from headrace.errors import Fault, Unreachable
from headrace.sources.modbus.addresses import Run
from headrace.sources.modbus.client import ModbusClient, Silence
from headrace.sources.modbus.live import Scanner
from headrace.sources.modbus.point import Point
from headrace.sources.modbus.settings import ModbusSettings
from tests.support.hosted import Hosted
from tests.support.modbus_device import Device, null_modem
from tests.support.proxy import Proxy
from tests.support.servers import LOOPBACK, output_of
from tests.support.waiting import wait_until

LITTLE_WORDS, LITTLE_BYTES = {"wordOrder": "little"}, {"byteOrder": "little"}
LAYOUTS = [
    ("FFFE", {}, 65534),
    ("FFFE", {"type": "int16"}, -2),
    ("3412", LITTLE_BYTES, 0x1234),
    ("1122 3344", {"type": "uint32"}, 0x11223344),
    ("3344 1122", {"type": "uint32"} | LITTLE_WORDS, 0x11223344),
    ("2211 4433", {"type": "uint32"} | LITTLE_BYTES, 0x11223344),
    ("4433 2211", {"type": "uint32"} | LITTLE_WORDS | LITTLE_BYTES, 0x11223344),
    ("8000 0000", {"type": "int32"}, -(2**31)),
    ("FFFF FFFF FFFF FFFF", {"type": "uint64"}, 2**64 - 1),
    ("FFFD FFFF FFFF FFFF", {"type": "int64"} | LITTLE_WORDS, -3),
    ("3DCC CCCD", {"type": "float32"}, Decimal("0.1")),
    ("4009 21FB 5444 2D18", {"type": "float64"}, Decimal("3.141592653589793")),
    ("0003", {"scale": 0.1}, Decimal("0.3")),
    ("0B73", {"scale": 0.1, "offset": -273.15}, Decimal("19.95")),
    ("3DCC CCCD", {"type": "float32", "scale": 3}, Decimal("0.3")),
    ("FFFF FFFF FFFF FFFF", {"type": "uint64", "scale": 0.001}, Decimal("18446744073709551.615")),
    ("0100", {"bit": 8}, True),
    ("FEFF", {"bit": 8}, False),
    ("48C3 B879 0058", {"type": "string", "registers": 3} | LITTLE_WORDS, "Høy"),
    ("F848 0079", {"type": "string", "registers": 2, "encoding": "Latin-1"} | LITTLE_BYTES, "Høy"),
]


def config(points, **more):
    return {"addressing": "zeroBased", "commandTimeout": 60, "pollPeriod": 0.02, "points": points} | more


def holding(name, address, **more):
    return {"name": name, "area": "holding", "address": address} | more


def read_once(folder, address, settings):
    with Hosted(folder, "modbus", settings, address=address) as source:
        values = {record["path"].removeprefix("plant/"): record["value"] for record in source.read_all()}
        return values, " ".join(map(str, source.link.connector.catalog()[0].troubles))


def sent(source, name):
    return [(record["value"], record["quality"]) for record in source.records if record["path"] == f"plant/{name}"]


def after_polls(source, device, requests=12):
    asked = len(device.requests)
    source.until(lambda: len(device.requests) >= asked + requests)


@pytest.mark.parametrize("transport", ["tcp", "rtuOverTcp", "rtu"])
def test_every_type_order_and_area(tmp_path, transport):
    points, start = [], 0
    for number, (registers, settings, _) in enumerate(LAYOUTS):
        points.append(holding(f"p{number}", start, **settings))
        start += len(registers.split())
    points += [{"name": f"c{at}", "area": "Coils", "address": at} for at in range(1, 11)]
    points += [{"name": "d", "area": "discrete input", "address": 2}, {"name": "i", "area": "input", "address": "0x1"}]
    with ExitStack() as stack:
        ours, theirs = stack.enter_context(null_modem()) if transport == "rtu" else (None, None)
        contents = {0: " ".join(registers for registers, _, _ in LAYOUTS)}
        device = stack.enter_context(Device(contents, "0001 0002", "01000000011", "001", transport, theirs))
        line = {"parity": "N"} if ours else {}
        values, troubles = read_once(tmp_path, ours or device.address, config(points, transport=transport, **line))
    expected = {f"p{number}": value for number, (_, _, value) in enumerate(LAYOUTS)}
    expected |= {f"c{at}": at in (1, 9, 10) for at in range(1, 11)} | {"d": True, "i": 2}
    assert (values, troubles) == (expected, "")
    assert {name: type(value) for name, value in values.items()} == {n: type(v) for n, v in expected.items()}
    assert sorted(device.requests) == [(1, 1, 1, 10), (1, 2, 2, 1), (1, 3, 0, start), (1, 4, 1, 1)]


def test_references_and_word_order_agree_with_libmodbus(tmp_path):
    with Device({0: "0000 " * 20}) as device:
        write = ["mbpoll", "-p", str(device.port), "-o", "10"]
        output_of([*write, "-r", "3", "-t", "4:float", "-B", LOOPBACK, "1234.5"])
        output_of([*write, "-r", "11", "-t", "4:int", LOOPBACK, "305419896"])
        output_of([*write, "-r", "5", "-t", "0", LOOPBACK, "1"])
        points = [
            {"name": "float", "address": 40003, "type": "float32"},
            {"name": "int", "address": "400011", "type": "int32"} | LITTLE_WORDS,
            {"name": "coil", "address": "00005"},
        ]
        values, _ = read_once(tmp_path, device.address, config(points, addressing="reference"))
    assert values == {"float": Decimal("1234.5"), "int": 305419896, "coil": True}


def test_requests_keep_to_the_gap_and_the_limit_and_no_value_is_torn(tmp_path):
    points = [holding(f"p{at}", at, type="uint32") for at in (*range(0, 130, 2), 135, 143)]
    with Device({0: "0001 " * 150}) as device:
        values, _ = read_once(tmp_path, device.address, config(points, maxGap=5))
    assert device.requests == [(1, 3, 0, 124), (1, 3, 124, 13), (1, 3, 143, 2)]
    assert list(values.values()) == [0x10001] * 67


def test_a_hole_splits_the_request_once_and_bad_points_stop_no_other(tmp_path):
    points = [holding("a", 0), holding("b", 1), holding("gone", 2), holding("c", 10), holding("far", 0, unitId=9)]
    points += [holding("nan", 11, type="float32"), holding("text", 13, type="string", registers=1)]
    with (
        Device({0: "0007 0008", 10: "0009 7FC0 0000 FFFF"}) as device,
        Hosted(tmp_path, "modbus", config(points, maxGap=20), "run", device.address) as source,
    ):
        after_polls(source, device, 30)
        troubles = " ".join(map(str, source.link.connector.catalog()[0].troubles))
    assert [sent(source, name) for name in "abc"] == [[(7, 192)], [(8, 192)], [(9, 192)]]
    assert [sent(source, name) for name in ("gone", "far", "nan", "text")] == [[(None, 0)]] * 4
    assert device.requests.count((1, 3, 0, 14)) == 1
    assert device.requests.count((9, 3, 0, 1)) == 2
    for words in '"gone" (unit 1, holding 2 counted from 0, reference 40003)', "unit 9 does not", "NaN", "not UTF-8":
        assert words in troubles


def test_a_device_that_recovers_is_good_again_and_read_in_one_request(tmp_path):
    with (
        Device({0: "0007 0008"}) as device,
        Hosted(tmp_path, "modbus", config([holding("a", 0), holding("b", 1)]), "run", device.address) as source,
    ):
        after_polls(source, device, 2)
        device.refusal = ExcCodes.DEVICE_FAILURE
        after_polls(source, device)
        device.refusal = None
        after_polls(source, device)
        assert not source.link.connector.catalog()[0].troubles
    assert sent(source, "a") == [(7, 192), (None, 0), (7, 192)]
    assert device.requests[-1] == (1, 3, 0, 2)


def test_an_outage_is_bad_quality_and_values_are_dated_when_read(tmp_path):
    began = wall_clock()
    with (
        Device({0: "0007"}) as device,
        Proxy(device.port) as proxy,
        Hosted(tmp_path, "modbus", config([holding("a", 0)]), "run", f"{LOOPBACK}:{proxy.port}") as source,
    ):
        source.until(lambda: source.records)
        proxy.cut()
        with pytest.raises(Unreachable, match="cannot be reached"):
            source.until(lambda: False)
        source.session.disconnect()
        proxy.mend()
        source.until(lambda: len(source.records) == 3)
    assert sent(source, "a") == [(7, 192), (None, 0), (7, 192)]
    instants = [began, *(record["tsSource"] for record in source.records), wall_clock()]
    assert instants == sorted(instants)


def test_a_link_that_is_open_but_silent_is_unreachable(tmp_path):
    with Device({0: "0007"}) as device:
        device.filter_reply = lambda frame: b""
        with pytest.raises(Unreachable, match="no reply within commandTimeout"):
            read_once(tmp_path, device.address, config([holding("a", 0)], commandTimeout=0.3))


def open_line(place, pulse=lambda: None, **more):
    return closing(ModbusClient(ModbusSettings.model_validate(config([holding("a", 0)], **more)), place, pulse))


@pytest.mark.parametrize(("transport", "late"), [("tcp", 1), ("rtuOverTcp", 1), ("rtuOverTcp", 2)])
def test_a_late_reply_is_not_taken_for_the_next_one_even_on_a_new_connection(transport, late):
    held = []

    def run_behind(frame):
        held.append(frame)
        return b"".join(held.pop(0) for _ in list(held)) if len(device.requests) > late else b""

    with Device({0: "0007 0008"}, "0009", transport=transport) as device:
        device.filter_reply = run_behind
        for count in range(1, late + 1):
            once_held = partial(wait_until, lambda count=count: len(held) == count)
            impatient = open_line(device.address, once_held, transport=transport, commandTimeout=0.2)
            with impatient as line, pytest.raises(Silence):
                line.read(Run(1, "holding", 0, 1))
        with open_line(device.address, transport=transport) as line:
            assert line.read(Run(1, "holding", 1, 1)) == b"\x00\x08"
            assert line.read(Run(1, "input", 0, 1)) == b"\x00\x09"


def test_a_silent_unit_stops_no_other_and_is_read_when_it_is_back():
    points = [holding(f"dead{at}", at, unitId=2) for at in (0, 2, 4)] + [holding("live", 0)]
    settings = ModbusSettings.model_validate(config(points, transport="rtuOverTcp", commandTimeout=0.3))

    def scan():
        with suppress(Unreachable):  # on a busy machine the live unit may be late too
            return {result.point.name: result.value for result in scanner.scan()}

    with (
        Device({0: "0007 0000 0008 0000 0009"}, transport="rtu") as device,
        closing(ModbusClient(settings, device.address, lambda: None)) as line,
    ):
        scanner = Scanner(line, [Point(own, settings) for own in settings.points], settings)
        device.filter_reply = lambda frame: b"" if frame[0] == 2 else frame
        wait_until(lambda: scan() == {"dead0": None, "dead2": None, "dead4": None, "live": 7}, 120)
        device.filter_reply = lambda frame: frame
        wait_until(lambda: scan() == {"dead0": 7, "dead2": 8, "dead4": 9, "live": 7}, 120)


def test_noise_and_a_frame_with_a_wrong_checksum_are_passed_over():
    with Device({0: "0007"}, transport="rtu") as device, open_line(device.address, transport="rtuOverTcp") as line:
        device.filter_reply = lambda frame: b"\x00\xff" + frame[:4] + b"\x63" + frame[5:] + frame
        assert line.read(Run(1, "holding", 0, 1)) == b"\x00\x07"


def test_a_serial_port_that_is_in_use_is_left_alone():
    serial = {"transport": "rtu", "parity": "none"}
    with (
        null_modem() as (ours, theirs),
        Device({0: "0007"}, transport="rtu", serial_port=theirs),
        open_line(ours, **serial) as first,
        open_line(ours, **serial) as second,
    ):
        first.read(Run(1, "holding", 0, 1))
        with pytest.raises(Fault, match="in use"):
            second.read(Run(2, "holding", 0, 1))
        assert first.read(Run(1, "holding", 0, 1)) == b"\x00\x07"
