"""Each command loads only what it uses, which keeps the launcher small and quick to start."""

import subprocess
import sys

import pytest

WEB = ["uvicorn", "starlette"]
ON_DEMAND = ["httpx", "jwt", "cryptography", "jinja2", "prometheus_client", "confluent_kafka", "tenacity"]
SETTINGS_AND_RPC = ["pydantic", "grpc", "google.protobuf"]


def imported_by(*arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True
    )
    return result.stdout, {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_the_version_needs_no_heavy_module():
    printed, imported = imported_by("-m", "headrace_launcher", "--version")
    assert printed.startswith("headrace 0.")
    assert "typer" in imported
    assert not [name for name in imported if name.startswith((*SETTINGS_AND_RPC, *WEB, *ON_DEMAND))]


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        (["web.health_check"], ["typer", *SETTINGS_AND_RPC, *WEB, *ON_DEMAND]),
        (["cli.run"], [*SETTINGS_AND_RPC, *WEB, *ON_DEMAND]),
        (["cli.status"], ["grpc", *WEB, *ON_DEMAND]),
        (["cli.once", "cli.check", "cli.verify", "cli.resend"], [*WEB, *ON_DEMAND]),
        (["cli.assembly", "runtime.reload"], [*WEB, *ON_DEMAND]),
        (["web.server", "web.i3x.app", "web.console.lazy_app"], ON_DEMAND),
    ],
)
def test_a_module_loads_no_library_before_it_is_needed(modules, unwanted):
    names = [f"headrace_launcher.{module}" for module in modules]
    _, imported = imported_by("-c", f"import {', '.join(names)}")
    assert imported >= set(names)
    assert imported & set(unwanted) == set()
