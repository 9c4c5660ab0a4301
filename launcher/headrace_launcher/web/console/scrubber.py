"""Takes out whatever could be a secret, for what leaves the site. In doubt, it takes out too much."""

import re
from typing import Any
from urllib.parse import unquote

from headrace.base.secrets import DISTINCTIVE_LENGTH, SECRET_WORDS, redact
from headrace_launcher.terminal import output

MASK = "***"
_SECRET_KEY = re.compile(rf"{SECRET_WORDS}|pem$|oauthbearer", re.IGNORECASE)
# Their members have names of the user's choosing, which say nothing of what they hold.
_OPEN_KEY = re.compile("header|param|body|properties|variables", re.IGNORECASE)
_PLACEHOLDERS = re.compile(r"(?:(?:Bearer |Basic )?\$\{\{[^{}]*\}\})+")
_IN_TEXT = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"://[^\s/:@]{0,256}:(?P<secret>[^\s]{1,1024})@",
        r"://(?P<secret>[^\s/:@]{1,1024})@",
        r"[?&][\w.%$\[\]-]{1,256}=(?P<secret>\$\{\{[^{}]*\}\}|[^\s&#\"']+)",
        rf"(?:{SECRET_WORDS})\w{{0,32}}\s*=\s*(?P<secret>\$\{{\{{[^{{}}]*\}}\}}|\{{(?:[^}}]|\}}\}})*\}}|\"[^\"]*\"|'[^']*'|[^;&\n]+)",
        rf"(?:{SECRET_WORDS})\w{{0,32}}\"\s*:\s*\"(?P<secret>(?:[^\"\\]|\\.)+)",
        r"\b(?:Bearer|Basic) (?P<secret>[\w.~+/=-]{16,})",
        r"(?P<secret>-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*)",
    )
]
_LONG_SEGMENT = re.compile(r"(?<=/)(?P<secret>(?=[\w-]*\d)[\w-]{20,})")  # as in a webhook's address


class Scrubber:
    """It remembers what it has taken out of documents, and takes the same out of any text that follows."""

    def __init__(self) -> None:
        self._found: set[str] = set()

    def document(self, value: Any, key: str = "", *, is_secret: bool = False, is_open: bool = False) -> Any:
        """A placeholder stays, since it names a variable and does not show it."""
        is_secret = is_secret or bool(_SECRET_KEY.search(key))
        is_open = is_open or bool(_OPEN_KEY.search(key)) or (key.casefold() == "query" and isinstance(value, dict))
        if isinstance(value, dict):
            return {
                name: self.document(member, name, is_secret=is_secret, is_open=is_open)
                for name, member in value.items()
            }
        if isinstance(value, list):
            return [self.document(member, is_secret=is_secret, is_open=is_open) for member in value]
        if isinstance(value, bool | None) or value == "" or _PLACEHOLDERS.fullmatch(str(value)):
            return value
        if is_secret or is_open:
            self._remember(str(value), is_certain=is_secret)
            # A part may turn up alone, such as a token without its scheme.
            self._remember(str(value).rpartition(" ")[2], is_certain=False)
            self._masked(str(value))
            return MASK
        if not isinstance(value, str):
            return value
        text = self._masked(value)
        return _LONG_SEGMENT.sub(self._mask, text) if "://" in text else text

    def text(self, text: str) -> str:
        return self._masked(output.safe(redact(text, self._found)))

    def texts(self, value: Any) -> Any:
        """Each text in a document."""
        if isinstance(value, dict):
            return {name: self.texts(member) for name, member in value.items()}
        if isinstance(value, list):
            return [self.texts(member) for member in value]
        return self.text(value) if isinstance(value, str) else value

    def _masked(self, text: str) -> str:
        for pattern in _IN_TEXT:
            text = pattern.sub(self._mask, text)
        return text

    def _mask(self, found: re.Match[str]) -> str:
        if _PLACEHOLDERS.fullmatch(found["secret"]):
            return found[0]
        self._remember(found["secret"].strip("{}\"' "), is_certain=False)
        return (
            found.string[found.start() : found.start("secret")] + MASK + found.string[found.end("secret") : found.end()]
        )

    def _remember(self, text: str, is_certain: bool) -> None:
        """A short one that may be no secret, such as the 1 of page=1, would blot out much else."""
        if is_certain or len(text) >= DISTINCTIVE_LENGTH:
            self._found |= {text, unquote(text)}
