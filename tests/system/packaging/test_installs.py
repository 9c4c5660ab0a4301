"""Each way of installing gives a `headrace` that works away from the checkout, without the development tools."""

import sys

import pytest

from tests.support.agent import Agent
from tests.support.samples import ROOT, UV
from tests.support.servers import output_of
from tests.support.small_plant import get
from tests.support.waiting import wait_until


def wheel(folder):
    output_of([UV, "build", "--wheel", "--out-dir", folder, ROOT])
    [built] = folder.glob("*.whl")
    return built


def last_commit(_):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("package", [wheel, last_commit])
def test_an_install_runs_the_demo(package, tmp_path):
    venv = tmp_path / "venv"
    output_of([UV, "venv", "--python", sys.executable, venv], cwd=tmp_path)
    install = [UV, "pip", "install", "--python", venv, "--constraints", ROOT / "constraints.txt"]
    output_of([*install, package(tmp_path / "dist")], cwd=tmp_path)

    with Agent(tmp_path / "elsewhere", program=venv / "bin" / "headrace") as agent:
        agent.env.pop("PYTHONPATH", None)
        demo = agent.start("--port", str(agent.port), command="demo")
        wait_until(lambda: "wind-farm/" in agent.log() or demo.poll() is not None, 120, "the demo's first value")
        replies = [get(agent.port, path)[0] for path in ("/sign-in", "/static/console.css")]
        demo.terminate()
        assert demo.wait(30) == 0, agent.log()
        assert "wind-farm/" in agent.log()
        assert replies == [200, 200]
