"""A configuration error says where each mistake is, as data."""

import json

import pytest

from headrace.errors import ConfigError
from headrace.site_config.load import load


@pytest.mark.parametrize(
    ("settings", "places"),
    [
        ({"web": {"port": -1}, "log": {"count": 0}}, [("web", "port"), ("log", "count")]),
        ({"web": {"tlsNames": ["edge", "a: b"]}}, [("web", "tlsNames", 1)]),
        ({"web": {"token": "${{ UNSET }}"}}, [("web", "token")]),
        ({"targets": {"a.b": {"type": "kafak"}}}, [("targets", "a.b", "type")]),
        ({"sources": {"s": {"type": "reference", "targets": ["x"]}}}, [("sources", "s", "targets")]),
    ],
)
def test_each_mistake_keeps_its_place(tmp_path, settings, places):
    (file := tmp_path / "agent.json").write_text(json.dumps({"siteName": "north"} | settings))
    with pytest.raises(ConfigError) as raised:
        load(file, {})
    problems = raised.value.problems
    assert [(problem.file, problem.keys) for problem in problems] == [(file, keys) for keys in places]
    assert "\n".join(map(str, problems)).rstrip(".") == str(raised.value).rstrip(".")
