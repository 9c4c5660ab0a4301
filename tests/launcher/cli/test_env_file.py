"""Files of NAME=value lines, as people and Windows programs save them."""

import os
import subprocess
import sys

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


def test_an_accent_arrives_whole_under_an_ascii_locale(tmp_path):
    (tmp_path / ".env").write_text("DATA=Süd\n", encoding="utf-8")
    (tmp_path / "agent.json").write_text('{"siteName": "s", "dataDir": "${{ DATA }}"}')
    variables = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "headrace_launcher", "--env-file", ".env", "spool"]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, encoding="utf-8", check=False)
    assert f"There is no spool in {tmp_path / 'Süd'}" in done.stderr
