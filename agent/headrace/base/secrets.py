"""Keeps the configuration's secrets out of whatever is shown."""

import re
from collections.abc import Iterable
from typing import Any

_SECRET_KEY = re.compile(
    r"pwd|passw|passphrase|secret|token|api[-_]?key|authorization|key\.pem|oauthbearer\.config", re.IGNORECASE
)
_DISTINCTIVE_LENGTH = 6


def secrets_in(document: Any, key: str = "") -> list[str]:
    """The values in a JSON document whose keys mark them as secret."""
    if isinstance(document, dict):
        return [secret for name, member in document.items() for secret in secrets_in(member, name)]
    if isinstance(document, list):
        return [secret for member in document for secret in secrets_in(member, key)]
    is_secret = _SECRET_KEY.search(key) and not isinstance(document, bool | None) and document != ""
    return [str(document)] if is_secret else []


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(str.strip, secrets), key=len, reverse=True):
        # A connection string doubles each closing brace.
        for spelling in (secret.replace("}", "}}"), secret):
            if len(secret) >= _DISTINCTIVE_LENGTH:
                text = text.replace(spelling, "***")
            elif spelling in text:  # inside a longer word it is there by chance, as "sa" is in "message"
                text = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", "***", text)
    return text
