"""The rules of the test tree itself."""

import ast
import subprocess
import sys

import pytest

from tests.support.samples import ROOT


def imported_modules(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            is_folder = ROOT.joinpath(*(node.module or "").split(".")).is_dir()
            start = "." * node.level + (node.module or "")
            yield from (f"{start}.{alias.name}" if is_folder else start for alias in node.names)


def test_a_test_imports_only_support_simulators_and_its_own_folder():
    strays = [
        f"{file.relative_to(ROOT)} imports {module}"
        for file in (ROOT / "tests").rglob("*.py")
        for module in imported_modules(file)
        if module.startswith(("tests.", "."))
        and not module.startswith(("tests.support.", "tests.simulators."))
        and tuple(module.split(".")[:-1]) != file.parent.relative_to(ROOT).parts
    ]
    assert strays == []


def test_a_database_server_marks_a_test_and_a_sqlite_file_does_not(database, request):
    assert bool(request.node.get_closest_marker("integration")) == (database.kind != "sqlite")


@pytest.mark.parametrize("fixture", ["agent", "grpc_kafka"])
def test_a_real_process_marks_a_test(fixture, request):
    assert request.node.get_closest_marker("integration")


def test_a_test_that_hangs_in_a_worker_fails_and_the_next_one_runs(tmp_path):
    hangs = "@pytest.mark.timeout(0.1)\ndef test_hangs(): threading.Event().wait()"
    (tmp_path / "test_two.py").write_text(f"import pytest, threading\n{hangs}\ndef test_next(): pass\n")
    options = ["--config-file", ROOT / "pyproject.toml", "--rootdir", tmp_path, "--numprocesses=1"]
    done = subprocess.run([sys.executable, "-m", "pytest", *options, tmp_path], capture_output=True, text=True)
    assert "timeout: 300.0s" in done.stdout
    assert "1 failed, 1 passed" in done.stdout
