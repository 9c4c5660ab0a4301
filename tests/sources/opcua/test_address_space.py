import json
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID

import pytest
from asyncua import ua
from asyncua.common.structures104 import new_enum, new_struct, new_struct_field

from headrace.errors import Fault, Unreachable
from headrace.sources.opcua import security
from tests.sources.opcua.source import Source
from tests.support.servers import LOOPBACK, free_port

KINDS = ua.VariantType


@pytest.fixture(scope="module")
def mill(plant):
    mill = plant.folder("Mill")
    line, spare = plant.folder("Line", mill), plant.folder("Spare", mill)
    speed = plant.variable(line, "Speed", 1)
    plant.do(speed.add_property(0, "EngineeringUnits", ua.EUInformation(DisplayName=ua.LocalizedText("m³/h"))))
    plant.do(speed.write_attribute(ua.AttributeIds.Description, ua.DataValue(ua.LocalizedText("Of the belt"))))
    plant.do(spare.add_reference(speed, ua.ObjectIds.Organizes))
    plant.do(line.add_reference(mill, ua.ObjectIds.HasComponent))
    plant.variable(line, "in/out", 2)
    plant.variable(plant.folder("Deep", line), "Level", 3)
    return [plant.variable(spare, "Twin", value).nodeid.to_string() for value in (4, 5)]


def test_paths_survive_loops_second_parents_namesakes_and_slashes(plant, mill, tmp_path):
    with Source(tmp_path, plant, "mill") as source:
        assert source.values() == {
            "Mill/Line/Speed": 1,
            "Mill/Line/in%2Fout": 2,
            "Mill/Line/Deep/Level": 3,
            "Mill/Spare/Speed": 1,
            f"Mill/Spare/Twin({mill[0]})": 4,
            f"Mill/Spare/Twin({mill[1]})": 5,
        }
    speed = next(record for record in source.records if record["path"] == "plant/Mill/Line/Speed")
    assert (speed["unit"], speed["description"]) == ("m³/h", "Of the belt")


@pytest.mark.parametrize(
    ("include", "settings", "paths", "trouble"),
    [
        ("M*/speed", {"Exclude": "*/spare"}, {"Mill/Line/Speed"}, ""),
        ("Mill/Line/", {"BrowseDepth": 3}, {"Mill/Line/Speed", "Mill/Line/in%2Fout"}, "reaches: Mill/Line/Deep"),
        (["Mill/Line/Deep", "Mil"], {}, {"Mill/Line/Deep/Level"}, "match nothing: Mil"),
        ("Mill/Line/Speed/*", {"IncludeProperties": True}, {"Mill/Line/Speed/EngineeringUnits"}, ""),
        ("Server/ServerStatus/State", {}, {"Server/ServerStatus/State"}, ""),
    ],
)
def test_patterns_and_depth_choose(plant, mill, tmp_path, include, settings, paths, trouble):
    with Source(tmp_path, plant, include, **settings) as source:
        assert source.values().keys() == paths
        assert trouble in source.troubles()


def test_the_server_object_is_left_out_and_an_empty_choice_is_a_fault(plant, tmp_path):
    with Source(tmp_path, plant, "*/ServerStatus") as source, pytest.raises(Fault, match="No variable was found"):
        source.read_all()


def test_every_built_in_type_keeps_its_digits_and_characters(plant, tmp_path):
    moment = datetime(2026, 3, 1, 10, 0, 0, 123456, UTC)
    cases = [
        (True, KINDS.Boolean, True),
        (-128, KINDS.SByte, -128),
        (-(2**63), KINDS.Int64, -(2**63)),
        (2**64 - 1, KINDS.UInt64, 2**64 - 1),
        (0.1, KINDS.Float, Decimal("0.1")),
        (0.1 + 0.2, KINDS.Double, Decimal("0.30000000000000004")),
        (float("nan"), KINDS.Double, None),
        (None, KINDS.Null, None),
        ("Ångström 🌊\udcff", KINDS.String, "Ångström 🌊\ufffd"),
        (moment, KINDS.DateTime, "2026-03-01T10:00:00.123456Z"),
        (UUID(int=7), KINDS.Guid, str(UUID(int=7))),
        (b"\0\xff", KINDS.ByteString, "00ff"),
        (ua.XmlElement("<a/>"), KINDS.XmlElement, "<a/>"),
        (ua.NodeId("x", 2), KINDS.NodeId, "ns=2;s=x"),
        (ua.ExpandedNodeId(5, 2), KINDS.ExpandedNodeId, "ns=2;i=5"),
        (ua.StatusCode(ua.StatusCodes.BadSensorFailure), KINDS.StatusCode, "BadSensorFailure"),
        (ua.QualifiedName("x", 2), KINDS.QualifiedName, "2:x"),
        (ua.LocalizedText("Pumpe", "de"), KINDS.LocalizedText, "Pumpe"),
        (ua.DataValue(7), KINDS.DataValue, 7),
        ([0.1, float("inf")], KINDS.Float, "[0.1,null]"),
        ([[1, 2, 3], [4, 5, 6]], KINDS.Int16, "[[1,2,3],[4,5,6]]"),
        ([ua.Variant("a"), ua.Variant(1)], KINDS.Variant, '["a",1]'),
        (ua.Range(0.0, 1.5), KINDS.ExtensionObject, '{"Low":0.0,"High":1.5}'),
        (ua.ExtensionObject(ua.NodeId(50), Body=b"\2\0\xc7\xcf"), KINDS.ExtensionObject, Decimal("-123.45")),
        (ua.ExtensionObject(ua.NodeId(9, 2), Body=b"\1"), KINDS.ExtensionObject, '{"TypeId":"ns=2;i=9","Body":"01"}'),
    ]
    folder = plant.folder("Types")
    for number, (value, kind, _) in enumerate(cases):
        plant.do(folder.add_variable(2, str(number), ua.Variant(value, kind), datatype=ua.NodeId(24)))
    with Source(tmp_path, plant, "Types") as source:
        assert source.values() == {f"Types/{number}": sent for number, (_, _, sent) in enumerate(cases)}
        assert "sent as their bytes: ns=2;i=9" in source.troubles()


def test_a_servers_own_structures_are_json(plant, tmp_path):
    async def add():
        server, field = plant.server, new_struct_field
        phase = await new_enum(server, 2, "Phase", ["Idle", "Mixing"])
        dose, _ = await new_struct(server, 2, "Dose", [field("Mass", KINDS.Float), field("Phase", phase)])
        either = [field("Code", KINDS.Int32), field("Word", KINDS.String)]
        mark, _ = await new_struct(server, 2, "Mark", either, is_union=True)
        optional = [field(name, KINDS.String, optional=True) for name in ("Absent", "Remark")]
        await new_struct(server, 2, "Recipe", [field("Doses", dose, array=True), field("Mark", mark), *optional])
        await server.load_data_type_definitions()
        word = ua.Mark()
        word.Word = "ok"
        return ua.Recipe(Doses=[ua.Dose(Mass=0.1, Phase=ua.Phase.Mixing)], Mark=word, Absent=None, Remark="é")

    plant.variable(plant.folder("Mixer"), "Recipe", ua.Variant(plant.do(add()), KINDS.ExtensionObject))
    with Source(tmp_path, plant, "Mixer") as source:
        recipe = json.loads(source.values()["Mixer/Recipe"])
    assert recipe == {"Doses": [{"Mass": 0.1, "Phase": 1}], "Mark": {"Word": "ok"}, "Remark": "é"}


def test_a_reply_past_the_limit_is_refused(plant, tmp_path, monkeypatch):
    monkeypatch.setattr(security, "MAX_REPLY", 200_000)
    plant.variable(plant.folder("Bulky"), "Image", b"x" * 300_000)
    with Source(tmp_path, plant, "Bulky") as source, pytest.raises(Fault, match="TooLarge"):
        source.read_all()


def test_check_counts_a_single_variable(plant, tmp_path):
    plant.variable(plant.folder("Lonely"), "Level", 1.0)
    with Source(tmp_path, plant, "Lonely") as source:
        assert "has 1 variable, 0 of them with history" in str(source.check())


@pytest.mark.parametrize("host", [LOOPBACK, "localhost"])
def test_a_refused_connection_is_told_in_words(tmp_path, host):
    nobody = SimpleNamespace(url=f"opc.tcp://{host}:{free_port()}")
    with Source(tmp_path, nobody, "Any") as source, pytest.raises(Unreachable) as refusal:
        source.check()
    assert refusal.value.reason.startswith(f"{nobody.url} cannot be reached: ")
    assert "Errno" not in refusal.value.reason
    assert "Connect call" not in refusal.value.reason
