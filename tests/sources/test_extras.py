"""The samples of env/, on an installation that has no extra."""

import json
import re

from tests.support.samples import ROOT

LIBRARIES = {"opcua": "asyncua", "mqtt": "paho", "modbus": "pymodbus", "http": "jsonpath_rfc9535", "files": "paramiko"}


def test_each_missing_extra_says_how_to_install_it(agent, tmp_path):
    absent, sources = tmp_path / "absent", {}
    absent.mkdir()
    for extra, library in LIBRARIES.items():
        (absent / f"{library}.py").write_text(f"raise ImportError('No module named {library}')")
        sample = (ROOT / "env" / f"{extra}.json").read_text(encoding="utf-8")
        agent.env |= dict.fromkeys(re.findall(r"\$\{\{ (\w+) \}\}", sample), "unused-secret")
        # A connector that loaded after all must not reach for the sample's host.
        config = json.loads(re.sub(r"[\w.]+\.(plant|example|com)\b", "127.0.0.1", sample))
        sources[extra] = {"type": extra, "communicationAddress": f"127.0.0.1:{agent.port}", "config": config}
    agent.env["PYTHONPATH"] = str(absent)
    agent.configure(sources)

    checked = agent.run("check")

    said = " ".join(checked.stdout.split())
    assert checked.returncode != 0
    assert "Traceback" not in said
    for extra, library in LIBRARIES.items():
        assert f"No module named {library}" in said
        assert f"pip install '.[{extra}]'" in said
