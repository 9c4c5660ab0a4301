"""Takes the secrets out of settings, and leaves placeholders."""

import re
from pathlib import Path
from typing import Any

from headrace.base.secrets import PLACEHOLDERS, is_secret, is_withheld, masked
from headrace.site_config.write import Private
from headrace_launcher.terminal import output

_UNQUOTABLE = re.compile(r"['\\\x00-\x1f]")


class Vault:
    def __init__(self) -> None:
        self.variables: dict[str, str] = {}

    def keep(self, secret: str, *words: str) -> str:
        """Returns the placeholder."""
        base = re.sub(r"^(?=\d|HEADRACE|KAFKA)", "_", "_".join(re.findall("[A-Z0-9]+", " ".join(words).upper()))[-80:])
        # Its name is what makes the agent hide a variable's value.
        base += "" if is_secret(base, "environment") and not base.endswith("_FILE") else "_SECRET"
        name, number = base, 1
        while name in self.variables:
            number += 1
            name = f"{base}_{number}"
        self.variables[name] = secret
        output.hide([secret])
        return f"${{{{ {name} }}}}"

    def without_secrets(self, value: Any, *keys: str) -> Any:
        """`keys` lead to the value, from the name of its source."""
        if isinstance(value, dict):
            return {key: self.without_secrets(member, *keys, key) for key, member in value.items()}
        if isinstance(value, list):
            return [self.without_secrets(member, *keys) for member in value]
        if isinstance(value, bool | None) or value == "":
            return value
        if is_withheld(keys[-1], keys[-2]) and not PLACEHOLDERS.fullmatch(str(value)):
            return self.keep(str(value), keys[0], keys[-1])
        if not isinstance(value, str):
            return value
        return masked(value, keys[-1], keys[-2], lambda secret: self.keep(secret, keys[0], keys[-1]))

    def files(self, env_file: Path) -> dict[Path, Private]:
        """A shell, Compose and `service install` agree only on plain single quotes. Other secrets get a file each."""
        files, lines = {}, []
        for name, secret in self.variables.items():
            if _UNQUOTABLE.search(secret):
                own = env_file.with_name(f".env.{name}")
                files[own] = Private(secret)
                path = own.as_posix()
                lines.append(f'{name}_FILE="{path}"\n' if "'" in path else f"{name}_FILE='{path}'\n")
            else:
                lines.append(f"{name}='{secret}'\n")
        return files | {env_file: Private("".join(lines))} if lines else {}
