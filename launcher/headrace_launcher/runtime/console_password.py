"""The console's password. Its file is the only copy, so another process can show or replace it."""

import secrets
from pathlib import Path

from headrace.base.atomic_file import write_private
from headrace.errors import Fault
from headrace_launcher.terminal import output

FILE_NAME = "console-password"
_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"  # none that looks like another


class Password:
    def __init__(self, data_dir: Path) -> None:
        self.file = data_dir / FILE_NAME

    def read(self) -> str:
        """Empty when there is none."""
        try:
            return self.file.read_text("utf-8-sig", "replace").strip()
        except FileNotFoundError:
            return ""
        except OSError as error:
            raise Fault(f"The console's password cannot be read: {error.strerror}", self._remedy) from None

    def reset(self) -> str:
        password = "-".join("".join(secrets.choice(_LETTERS) for _ in range(5)) for _ in range(4))
        try:
            write_private(self.file, f"{password}\n")
        except OSError as error:
            raise Fault(f"The console's password cannot be written: {error.strerror}", self._remedy) from None
        return password

    def in_force(self) -> str:
        """As `read`, for the agent itself, which must never show it."""
        password = self.read()
        output.hide([password])
        return password

    @property
    def _remedy(self) -> str:
        return f"Check {FILE_NAME} in the data folder, then run `headrace console` as the agent's account."
