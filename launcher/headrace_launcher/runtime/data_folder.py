"""The data folder: its lock, and the owner-only files by which other commands reach a running agent."""

import json
import logging
import os
import re
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from headrace.base.atomic_file import write_private
from headrace.errors import Fault

DEMO_PREFIX = "headrace-demo-"
"""Of the temporary folder in which a demo has its configuration and its data folder."""
# Long enough for another command's glance at the lock, which holds it for an instant.
_LOCK_PATIENCE = 1.0
_PERMISSIONS = "Run Headrace as the account that owns the folder, or set dataDir to a folder that it may write."

log = logging.getLogger(__name__)


class Address(NamedTuple):
    """Where a program on this machine reaches the web port."""

    host: str
    port: int
    fingerprint: str = ""
    """Of the certificate, where it serves TLS."""

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.fingerprint else 'http'}://{host}:{self.port}"


@dataclass(frozen=True)
class Roster:
    """How to reach an agent's processes. A port is 0 while its process is not answering."""

    pid: int
    key: str
    spool_port: int
    host_ports: dict[str, int]
    troubles: dict[str, str] = field(default_factory=dict)
    """Why a source's host is down."""
    web_host: str = ""
    web_port: int = 0
    web_fingerprint: str = ""
    """Of its certificate, where it serves TLS."""
    config_file: str = ""
    data_dir: str = ""

    @property
    def web_address(self) -> Address:
        return Address(self.web_host, self.web_port, self.web_fingerprint)


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.token_file = path / "web-token"
        self._roster_file = path / "running.json"
        self.lock_file = path / "agent.lock"
        self.restore_mark = path / "restore.unfinished"
        self._published: Roster | None = None
        self._publishing_fails = False

    @contextmanager
    def claimed(self, *, to_restore: bool = False) -> Iterator[None]:
        """Creates the folder if need be, and keeps other agents out of it."""
        lock = self._lock()
        try:
            self.create()
            lock.acquire(timeout=_LOCK_PATIENCE)
            self._roster_file.unlink(missing_ok=True)
        except Timeout:
            holder = f" (process {roster.pid})" if (roster := self.running()) else ""
            raise Fault(
                f"Another Headrace{holder} is already using the data folder {self.path}",
                "Stop it or let it finish, or give this agent a dataDir of its own.",
            ) from None
        except OSError as error:
            raise self._unusable(error) from None
        try:
            if self.restore_mark.exists() and not to_restore:
                raise Fault(
                    f"A restore into the data folder {self.path} was cut short, so it holds only part of the backup",
                    "Run `headrace restore` again.",
                )
            yield
        finally:
            with suppress(OSError):  # Windows deletes no file that is being read, and a stale roster does no harm
                self._roster_file.unlink()
            lock.release()

    def running(self) -> Roster | None:
        """The agent that holds the folder. A roster without the lock was left by one that was killed."""
        try:
            written = self._roster_file.read_bytes()
            try:
                with self._lock().acquire(blocking=False):
                    return None
            except Timeout:
                return Roster(**json.loads(written))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise self._unusable(error) from None

    def publish(self, roster: Roster) -> None:
        """Writes only on a change. A full disk must not stop the agent, so a failure is left for the next call."""
        if roster == self._published:
            return
        try:
            write_private(self._roster_file, json.dumps(asdict(roster)))
        except OSError as error:
            if not self._publishing_fails:
                log.warning(
                    "%s cannot be written: %s. Other commands cannot reach this agent until it can.",
                    self._roster_file,
                    error.strerror,
                )
            self._publishing_fails = True
        else:
            self._published, self._publishing_fails = roster, False

    def generated_token(self) -> str:
        try:
            token = self.token_file.read_text("utf-8-sig", "replace").strip() if self.token_file.exists() else ""
            if not token:
                token = secrets.token_urlsafe(32)
                write_private(self.token_file, f"{token}\n")
        except OSError as error:
            raise self._unusable(error) from None
        return token

    def new_agent_id(self) -> str:
        """The folder's own id and one for this start, so that a copy of the folder or the machine is told apart."""
        file, kept = self.path / "agent-id", ""
        with suppress(OSError):
            kept = file.read_text("ascii", "replace").strip()
        if not re.fullmatch("[0-9a-f]{12}", kept):
            kept = secrets.token_hex(6)
            with suppress(OSError):  # a full disk must not stop the heartbeats
                write_private(file, f"{kept}\n")
        return f"{kept}-{secrets.token_hex(4)}"

    def _lock(self) -> FileLock:
        return FileLock(self.lock_file, mode=0o600)

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A folder that holds other files may be shared on purpose, as /tmp is, so that one is not ours to close.
        is_empty = not any(self.path.iterdir())
        if sys.platform == "win32":
            from headrace.base import windows_acl

            try:
                if is_empty:
                    windows_acl.close_folder(self.path, windows_acl.own_sid())
            except OSError as error:
                log.warning("The data folder %s cannot be closed to other accounts: %s", self.path, error.strerror)
        elif stat.S_IMODE((found := self.path.stat()).st_mode) & 0o077:
            if is_empty and found.st_uid == os.getuid():
                self.path.chmod(0o700)
            else:
                log.warning("Other accounts can open the data folder %s. Close it with chmod 700.", self.path)

    def _unusable(self, error: OSError) -> Fault:
        return Fault(f"The data folder {self.path} cannot be used: {error.strerror}", _PERMISSIONS)
