"""Files of NAME=value lines, as people and Windows programs save them."""

import pytest

from headrace.errors import ConfigError
from headrace_launcher.cli.env_file import read_env_file

LINES = "SITE=Süd\r\nTOKEN='a b'\r\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_utf_8_and_what_powershell_saves(tmp_path, encoding):
    (file := tmp_path / ".env").write_bytes(LINES.encode(encoding))
    assert read_env_file(file) == {"SITE": "Süd", "TOKEN": "a b"}


@pytest.mark.parametrize("content", [LINES.encode("cp1252"), LINES.encode("utf-16")[:-1]])
def test_any_other_encoding_is_refused_with_a_remedy(tmp_path, content):
    (file := tmp_path / ".env").write_bytes(content)
    with pytest.raises(ConfigError, match=r"\.env is not UTF-8 text\. Save it as UTF-8"):
        read_env_file(file)
