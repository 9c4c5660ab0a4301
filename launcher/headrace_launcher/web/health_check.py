"""The image's health check. It runs every few seconds, so it loads neither the commands nor the configuration."""

import os
import sys
from http import HTTPStatus
from pathlib import Path

from headrace.errors import Fault
from headrace_launcher.runtime.data_folder import Address, DataFolder
from headrace_launcher.web.client import get


def complaint() -> str | None:
    try:
        if roster := DataFolder(Path(os.environ["HEADRACE__dataDir"])).running():  # noqa: SIM112
            address = roster.web_address
        else:  # the demo, whose data folder is a temporary one
            address = Address("127.0.0.1", int(os.environ["HEADRACE__web__port"]))  # noqa: SIM112
        status, _ = get(address, "/healthz")
    except Fault as fault:
        return f"/healthz gives no answer: {fault}"
    return None if status == HTTPStatus.OK else f"/healthz gives {status}"


if __name__ == "__main__":
    sys.exit(complaint())
