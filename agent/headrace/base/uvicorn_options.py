"""What every uvicorn server here is started with: no extras, no logging of its own, and no trust in proxies."""

import logging
from collections.abc import Mapping
from typing import Any

UVICORN_OPTIONS: Mapping[str, Any] = {
    "loop": "asyncio",
    "ws": "none",
    "lifespan": "off",
    "log_config": None,
    "log_level": logging.ERROR,
    "access_log": False,
    "server_header": False,
    "proxy_headers": False,
}
