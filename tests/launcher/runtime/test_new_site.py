"""`headrace run --new`."""

import pytest

from headrace.errors import ConfigError
from headrace_launcher.runtime.new_site import begin_site


def test_a_new_site_replaces_nothing(tmp_path):
    file = begin_site(tmp_path, "north")
    file.write_text('{"SiteName": "north", "spool": {}}')
    assert "spool" in begin_site(tmp_path, "north").read_text()
    with pytest.raises(ConfigError, match='for the site "north"'):
        begin_site(tmp_path, "south")
    with pytest.raises(ConfigError, match="needs the site's name"):
        begin_site(tmp_path, " ")
    file.unlink()
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "spool.db").touch()
    with pytest.raises(ConfigError, match="an agent has run on"):
        begin_site(tmp_path, "north")
    assert not file.exists()
