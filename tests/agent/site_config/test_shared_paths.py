"""Two sources that could give the same path."""

import json

import pytest

from headrace.errors import ConfigError
from headrace.site_config.load import load
from headrace.sources.reference.connector import ReferenceConnector
from headrace.sources.reference.settings import ReferenceSettings

REFERENCE = {"type": "reference"}


def api(binding_path, *columns, **more):
    endpoint = {"bindingPath": binding_path, "columns": [{"name": name} for name in columns]} | more
    return {"type": "http", "config": {"baseUrl": "http://127.0.0.1", "endpoints": [endpoint]}}


def sql(*tables):
    mapping = {"tables": list(tables), "settings": {"timestampColumn": "ts", "columns": "*"}}
    config = {"driver": {"Driver": "SQLite3", "Database": "a.db"}, "dbTimeZone": "UTC", "timeseries": [mapping]}
    return {"type": "sql", "config": config}


FILES = {"type": "files", "config": {"url": "*.csv"}}
POINTS = [{"name": "kw", "address": 40001}]
MODBUS = {"type": "modbus", "config": {"device": "127.0.0.1", "addressing": "modicon", "points": POINTS}}


def mqtt(topic):
    return {"type": "mqtt", "config": {"host": "127.0.0.1", "topics": topic}}


def loaded(folder, plant, other):
    (file := folder / "agent.json").write_text(json.dumps({"siteName": "s", "sources": {"plant": plant, "b": other}}))
    return load(file, {})


@pytest.mark.parametrize(
    ("plant", "other"),
    [
        (api("plant/api"), api("plant/api")),
        (api("x", "kw"), api("x")),
        (api("x", "m1.kw"), api("x", "id", "kw", dataPointColumns="id")),
        (api("x", "y/kw"), api("x/y", "kw")),
        (api("x/[Id]", "kw"), api("x/7")),
        (REFERENCE, REFERENCE),
        (REFERENCE, api("fake/sine")),
        (sql("Weather"), api("plant/Weather")),
        (sql("w*"), api("plant/Weather")),
        (mqtt("hall/+/state"), api("plant/hall/1", "state")),
        (mqtt("spBv1.0/g/#"), api("plant/g/node")),
        ({"type": "opcua", "config": {"url": "opc.tcp://127.0.0.1"}}, api("plant/any")),
        (FILES, api("plant", "kw")),
        (MODBUS, api("plant")),
    ],
)
def test_they_are_refused(tmp_path, plant, other):
    with pytest.raises(ConfigError, match='"plant" and "b" could overwrite each other'):
        loaded(tmp_path, plant, other)


@pytest.mark.parametrize(
    ("plant", "other"),
    [
        (api("plant/api"), api("plant/api2")),
        (api("plant/api"), api("plant/api/more")),
        (api("x", "kw"), api("x", "kvar")),
        (api("x"), api("x") | {"enabled": False}),
        (REFERENCE, api("fake/mine")),
        (sql("t"), sql("t")),
        (FILES, FILES),
        (MODBUS, api("plant", "kvar")),
        (sql("turbines", "wtg_*"), api("plant/weather")),
        (mqtt("hall/#"), api("plant/weather")),
        (mqtt("spBv1.0/g/#"), api("plant/h/node")),
        ({"type": "opcua", "config": {"url": "opc.tcp://127.0.0.1", "include": "Line1"}}, api("plant/weather")),
    ],
)
def test_those_that_cannot_are_not(tmp_path, plant, other):
    assert "plant" in loaded(tmp_path, plant, other).sources


def test_the_reference_source_claims_the_paths_that_it_has():
    settings = ReferenceSettings()
    (table,) = ReferenceConnector(settings, None).catalog()
    assert list(map(str, settings.path_patterns("a"))) == [f"fake/{point.name}" for point in table.shape.points]


def test_a_placeholder_in_the_device_of_a_whole_source_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"\{match\} stands for nothing here"):
        loaded(tmp_path, FILES | {"deviceID": "WTG{match}"}, REFERENCE)
    assert loaded(tmp_path, FILES | {"deviceID": "{6B29FC40-CA47}"}, REFERENCE).sources


@pytest.mark.parametrize(
    ("kind", "config", "start"),
    [
        ("pi", {"baseUrl": "https://127.0.0.1/piwebapi", "topics": {"t": {"nameFilter": "Temp"}}}, "Temp"),
        ("canary", {"host": "127.0.0.1", "topics": {"t": {"nodePath": "Site"}}}, "Site"),
        ("timebase", {"host": "127.0.0.1", "datasets": {"t": {"dataset": "Juice"}}}, "Juice"),
        (
            "infohub",
            {
                "host": "https://127.0.0.1/flow-software/flow/instances/6b29fc40-ca47-1067-b31d-00dd010662da/server",
                "serverKeyToken": "k",
                "references": {"t": {"kind": "Folder", "id": 3}},
            },
            "Folder/3",
        ),
    ],
)
def test_a_historian_claims_only_the_paths_below_what_it_reads(tmp_path, kind, config, start):
    historian = {"type": kind, "config": config}
    with pytest.raises(ConfigError, match='"plant" and "b" could overwrite each other'):
        loaded(tmp_path, historian, api(f"plant/{start}"))
    assert "plant" in loaded(tmp_path, historian, api("plant/weather")).sources
