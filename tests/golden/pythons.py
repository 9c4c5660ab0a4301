"""Other versions of Python, each with Headrace's pinned libraries, kept in the user's cache."""

import hashlib
import os
import shutil
import tomllib
from pathlib import Path

from filelock import FileLock

from tests.support.servers import output_of

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
OLDEST = "3.11"
NEWEST = "3.14"
"""The newest for which every pin of constraints.txt has a wheel."""


def run_under(version, *arguments):
    """What that Python prints, with this working tree's packages on its path."""
    packages = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    path = os.pathsep.join(map(str, [ROOT, *((ROOT / package).parent for package in packages)]))
    return output_of([_environment(version), "-B", *arguments], env=os.environ | {"PYTHONPATH": path})


def _environment(version):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "headrace")
    constraints, libraries = ROOT / "constraints.txt", PROJECT["project"]["dependencies"]
    pins = hashlib.sha256(constraints.read_bytes() + repr(libraries).encode()).hexdigest()[:12]
    folder = cache / f"python-{version}-{pins}"
    python, stamp = folder / "bin/python", folder / "complete"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "python.lock"):
        if not (stamp.exists() and python.exists()):
            _uv("venv", "--clear", "--no-project", "--python", _interpreter(version, cache), folder)
            _uv("pip", "install", "--python", python, "--constraints", constraints, *libraries)
            stamp.touch()
    return python


def _interpreter(version, cache):
    """One that is installed, else uv's, else conda-forge's for a machine that cannot reach uv's downloads."""
    conda = cache / f"conda-python-{version}"

    def installed():
        return _uv("python", "find", "--system", "--no-project", version)

    def from_uv():
        own = {"UV_PYTHON_INSTALL_DIR": str(cache / "uv-python")}
        _uv("python", "install", "--no-bin", version, **own)
        return _uv("python", "find", "--system", "--no-project", "--managed-python", version, **own)

    def from_conda_forge():
        channel = ["--override-channels", "--channel", "conda-forge"]
        output_of(["micromamba", "create", "--yes", "--quiet", "--prefix", conda, *channel, f"python={version}"])
        return conda / "bin/python"

    if (conda / "bin/python").exists():
        return conda / "bin/python"
    failures = []
    for way in installed, from_uv, from_conda_forge:
        try:
            return way()
        except (RuntimeError, OSError) as error:
            failures.append(str(error))
    raise RuntimeError("\n".join([f"Python {version} could not be installed. Put it on the PATH.", *failures]))


def _uv(*arguments, **variables):
    program = shutil.which("uv", path=ROOT / ".tools/bin") or "uv"
    return output_of([program, *arguments], env=os.environ | variables).strip()
