"""What the launcher tells gRPC_kafka, which it starts as `python -m headrace.grpc_kafka.main`."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from headrace.grpc_kafka.progress import Progress


class SpoolSpec(BaseModel):
    site_name: str
    data_dir: Path
    agent_file: Path
    """Where a target's relative path starts."""
    max_bytes: int
    targets: dict[str, dict[str, Any]]
    """Each target's settings as JSON, placeholders filled."""
    key: str
    """Callers of Status must present this."""
    publish_key: str
    """Callers of Publish must present this."""
    progress: dict[str, Progress] = {}
    """By target, as the launcher last saw it in a process that failed."""
