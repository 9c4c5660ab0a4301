"""Which values are secrets, and keeping them out of whatever is shown."""

import re
from collections.abc import Iterable
from typing import Any

SECRET_WORDS = (
    r"pwd|passw|passphrase|secret|token|credential|authorization|cookie|signature|keyvalue"
    r"|(?:api|access|account|private|function|subscription).?key|key\.pem|jaas|oauthbearer\.config"
)
"""A name that holds one of these, in any letter case, is a secret's. Every rule below starts from them."""
DISTINCTIVE_LENGTH = 6
"""A shorter text may turn up anywhere by chance."""
IN_AN_ADDRESS = re.compile(
    r"(://[^/@:\s]*+:)([^/@\s]++)(?=@)|([?&][\w-]{0,40}(?:key|token|secret|password|sig|code)=)([^&#\s]+)",
    re.IGNORECASE,
)
"""A password in groups 1 and 2, or a key in groups 3 and 4: what leads up to it, and the secret itself."""
PLACEHOLDERS = re.compile(r"((Bearer|Basic) )?(\$\{\{ *\w+ *\}\}|[{\[](vars|params)\.\w+[}\]])+")
"""A value that only names where its secret comes from."""

_SECRET_NAME = re.compile(SECRET_WORDS, re.IGNORECASE)
_PATH_OF_A_KEY = re.compile("privateKeyFile", re.IGNORECASE)  # a message about the file must be able to name it
_ABBREVIATED = re.compile("auth|key|pass|sig", re.IGNORECASE)
_ABOUT_A_SECRET = re.compile(r"(endpoint|url|path|file|name|param|header|column|location)$")
_PLAIN_HEADERS = ("accept", "accept-language", "accept-encoding", "content-type", "user-agent")


def is_secret_name(name: str) -> bool:
    """Of a setting, a variable or a driver's keyword."""
    return bool(_SECRET_NAME.search(name)) and not _PATH_OF_A_KEY.fullmatch(name)


def is_secret_in_request(name: str) -> bool:
    """Of an HTTP header or parameter. Servers abbreviate these, and one that is hidden needlessly costs little."""
    return is_secret_name(name) or bool(_ABBREVIATED.search(name))


def is_secret_setting(parent: str, key: str) -> bool:
    """Whether a form or an import treats the setting as a secret. The key of the object around it counts too."""
    parent, key = parent.strip().casefold(), key.strip().casefold()
    if parent.endswith("headers"):
        return key not in _PLAIN_HEADERS
    if parent == "pagination" or _ABOUT_A_SECRET.search(key):
        return False
    if key == "key":  # also a column of a SQL lookup
        return parent != "lookup"
    return is_secret_name(key) or (key == "value" and bool(re.search("auth|key", parent)))


def secrets_in(document: Any, key: str = "") -> list[str]:
    """The values in a JSON document whose keys mark them as secret."""
    if isinstance(document, dict):
        return [secret for name, member in document.items() for secret in secrets_in(member, name)]
    if isinstance(document, list):
        return [secret for member in document for secret in secrets_in(member, key)]
    is_secret = is_secret_name(key) and not isinstance(document, bool | None) and document != ""
    return [str(document)] if is_secret else []


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(str.strip, secrets), key=len, reverse=True):
        # A connection string doubles each closing brace.
        for spelling in (secret.replace("}", "}}"), secret):
            if len(secret) >= DISTINCTIVE_LENGTH:
                text = text.replace(spelling, "***")
            elif spelling in text:  # inside a longer word it is there by chance, as "sa" is in "message"
                text = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", "***", text)
    return text
