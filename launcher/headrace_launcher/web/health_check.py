"""The image's health check. It runs every few seconds, so it loads neither the commands nor the configuration."""

import os
import sys
import tempfile
from http import HTTPStatus
from pathlib import Path

from headrace.errors import Fault
from headrace_launcher.runtime.data_folder import DEMO_PREFIX, DataFolder
from headrace_launcher.web.client import get


def complaint() -> str | None:
    own = Path(os.environ["HEADRACE__dataDir"])  # noqa: SIM112
    folders = [own, *Path(tempfile.gettempdir()).glob(f"{DEMO_PREFIX}*/data")]
    try:
        if not (roster := next(filter(None, (DataFolder(folder).running() for folder in folders)), None)):
            return "No agent is running"
        status, _ = get(roster.web_address, "/healthz")
    except Fault as fault:
        return f"/healthz gives no answer: {fault}"
    return None if status == HTTPStatus.OK else f"/healthz gives {status}"


if __name__ == "__main__":
    sys.exit(complaint())
