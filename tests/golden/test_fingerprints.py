"""A fingerprint that changed with the release, or with Python, would have all history sent again."""

import json
from pathlib import Path

import pytest

from tests.golden.pythons import NEWEST, OLDEST, PROJECT, run_under
from tests.golden.released import FROZEN


@pytest.mark.parametrize("version", [OLDEST, NEWEST])
def test_every_kind_of_value_keeps_its_fingerprint(version):
    found = json.loads(run_under(version, "-P", Path(__file__).with_name("values.py")))
    assert found == {"python": version, "fingerprints": json.loads((FROZEN / "fingerprints.json").read_text())}


def test_the_oldest_python_is_the_oldest_that_installs():
    assert PROJECT["project"]["requires-python"].startswith(f">={OLDEST}")
