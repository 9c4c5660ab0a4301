"""The one rule for what is a secret, by its name or by its place in a text, and how it is hidden."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any
from urllib.parse import quote, unquote

MASK = "***"
SECRET_WORDS = re.compile(
    r"pwd|pas+w|passphrase|passcode|secret|token|credential|authorization|cookie|signature|keyvalue"
    r"|(?:api|app|auth|access|account|private|function|subscription).?key|key\.pem|jaas|oauthbearer\.config",
    re.IGNORECASE,
)
PLACEHOLDERS = re.compile(r"((Bearer|Basic) )?(\$\{\{[^{}]*\}\}|[{\[](vars|params)\.\w+[}\]])+")
"""A value that only names where its secret comes from."""
ADDRESS_NAME = re.compile(
    r".*(host|hostname|server|servers|servername|brokers|url|endpoint)|(communication)?addr(ess)?|port|(file)?dsn|dbq"
    r"|socket|pqopt",
    re.IGNORECASE,
)
"""Of a setting that says where to connect."""

_ABBREVIATED = re.compile(r"(^|(?<!host)[\W_])(key|pass|sig)$|^(x-)?auth$")
_ABOUT_A_SECRET = re.compile(r"(endpoint|url|path|file|name|param|header|column|location)$")
_NAMED_BY_USERS = ("query", "variables", "environment", "headers")
_PLAIN_HEADERS = ("accept", "accept-language", "accept-encoding", "content-type", "user-agent")

_IN_ANY_TEXT = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # A password may hold blanks, slashes and @. A port is none.
        r"://[^\s/:@\[]{0,256}+:(?!\s|\d{1,5}(?:[/?\s\"']|\W\s))([^\n@]{1,512}+(?:@[^\s@/]{0,256}+){0,16})@",
        r"https?://([^\s/:@]{1,512}+)@",
        r"\b(?:Bearer|Basic) (?=[a-z]*+[^a-z\s])([\w.~+/=-]{16,}+)",
        r"(-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*)",
    )
]
_USER = r"""[\w$#".-][\w$#".@\\\[\]-]{0,255}+"""
_IN_AN_ADDRESS = re.compile(rf"(?:^|,)\s*+{_USER}[:/](?!//|\d{{1,5}},)([^\n]{{1,512}})@")
"""As in user:password@host, and Oracle's user/password@host."""
_IN_A_URL = re.compile(r"^\s*+[\w.+-]++://[^/:?\[]{0,256}+:(?!\d{1,5}[?,])([^/\n]{1,512})@")
"""Where the whole text is one URL, no blank ends it."""
_IN_A_USER_NAME = re.compile(rf"^{_USER}[:/]([^@\n]++)$")
_VALUE = r"""(\$\{\{[^{}]*+\}\})|\{((?:[^}]|\}\}){0,512}+)\}|"([^"]*+)"|'([^']*+)'|((?:(?!\s++\w++=)[^;&\n])++)"""
_PARAMETER = re.compile(r"""[?&]([\w.%$\[\]-]{1,256}+)=(\$\{\{[^{}]*+\}\}|[^\s&#"']++)""")
_KEYWORD = re.compile(rf"(?:^|;)\s*+([\w.-]{{1,256}}+)\s*+=\s*+(?:{_VALUE})")
_PASSWORD = re.compile(rf"""(pwd|pas+w\w{{0,4}}|passphrase|secret)\s*+(?:=\s*+|:\s*+(?=["']))(?:{_VALUE})""", re.I)
_MEMBER = re.compile(r'"([\w.-]{1,256}+)"\s*+:\s*+"((?:[^"\\]|\\.)++)')
_WEB_PATH = re.compile(r"""https?://[^/\s]++(/[^\s?#"']*+)""", re.IGNORECASE)
_BARE_WEB_PATH = re.compile(r"^[\w-]++\.[\w.:-]++(/[^\s?#]*+)")
_TOKEN = re.compile(
    r"(?=.{8})(?:\d++[a-zA-Z]++\d++[a-zA-Z]|[a-zA-Z]++\d++[a-zA-Z]++\d)"
    r"|(?![a-zA-Z]++(?:\d|(?:19|20)\d\d)$)"  # a word with a version or a year
    r"(?:(?=.{12})(?:[a-zA-Z]++\d{3}|\d{3,}+[a-zA-Z])|(?=.{16})(?:.*\d|[a-z]*+(?:[A-Z][a-z]{0,2}){6})|[a-z]{24})"
)
"""Letters and digits that are mixed, or run on, as in no name."""

_COULD_BE_PROSE = re.compile(r"[A-Z]?[a-z]{1,10}|[A-Z]{1,10}|.{1,5}", re.DOTALL)
_AFTER_ITS_NAME = re.compile(r"""(pwd|pas+w\w*|secret|token|key|pass|bearer)["']?[ =:]+["'{]?$""", re.IGNORECASE)
_AFTER_A_NOUN = re.compile(r"""(user|role|login|database|table|column|source|target|topic) ["']$""", re.IGNORECASE)


def is_secret(name: str, within: str = "") -> bool:
    """Of a setting, a keyword, a header, a parameter or a variable. `within` is the key of the object around it."""
    name, within = name.strip().casefold(), within.strip().casefold()
    if within == "pagination" or (within, name) == ("lookup", "key"):  # these name parameters and columns
        return False
    if _ABOUT_A_SECRET.search(name) and not within.endswith(_NAMED_BY_USERS):
        return False
    return bool(
        SECRET_WORDS.search(name)
        or _ABBREVIATED.search(name)
        or (name in ("code", "appid") and within == "query")
        or (name == "value" and re.search("auth|key", within))
    )


def is_withheld(name: str, within: str = "") -> bool:
    """Whether a form or an import treats it as a secret. Any unusual header may be one."""
    is_header = within.strip().casefold().endswith("headers")
    return name.strip().casefold() not in _PLAIN_HEADERS if is_header else is_secret(name, within)


def secrets_in(document: Any, name: str = "", within: str = "") -> list[str]:
    """The values in a JSON document that have a secret's name, and the secrets within its other texts."""
    if isinstance(document, dict):
        return [secret for key, member in document.items() for secret in secrets_in(member, key, name)]
    if isinstance(document, list):
        return [secret for member in document for secret in secrets_in(member, name, within)]
    if isinstance(document, bool | None) or not (text := str(document)):
        return []
    return [text] if is_secret(name, within) else secrets_within(text, name, within)


def secrets_within(text: str, name: str = "", within: str = "") -> list[str]:
    """Those in an address, a connection string or JSON. `name` is that of the setting that holds the text."""
    return [text[start:end] for start, end in _spans(text, name, within)]


def masked(text: str, name: str = "", within: str = "", mask: Callable[[str], str] = lambda _: MASK) -> str:
    """With each of `secrets_within` replaced."""
    parts, done = [], 0
    for start, end in _spans(text, name, within):
        parts += [text[done:start], mask(text[start:end])]
        done = end
    return "".join(parts) + text[done:]


def is_request_path(name: str, within: str) -> bool:
    return name.strip().casefold() == "path" and within.strip().casefold() in ("endpoints", "sse")


def _spans(text: str, name: str, within: str) -> Iterator[tuple[int, int]]:
    done = 0
    for start, end in sorted(_candidates(text, name.strip(), within), key=lambda span: (span[0], -span[1])):
        found = text[start:end]
        if done <= start < end and not (found == MASK or "${{" in found or re.match(r"[{\[]?(vars|params)\.", found)):
            yield start, (done := end)


def _candidates(text: str, name: str, within: str) -> Iterator[tuple[int, int]]:
    is_of_a_driver = within.strip().casefold() == "driver"
    is_user = name.casefold() in ("uid", "user id", *("user", "username") * is_of_a_driver)
    patterns = _IN_ANY_TEXT + [_IN_A_USER_NAME] * is_user
    if is_user or ADDRESS_NAME.fullmatch(name) or (is_of_a_driver and name.casefold() == "database"):
        patterns.append(_IN_A_URL if "://" in text and not is_user else _IN_AN_ADDRESS)
    yield from (found.span(1) for pattern in patterns for found in pattern.finditer(text))
    for pattern, around in (_PARAMETER, "query"), (_KEYWORD, ""), (_PASSWORD, ""), (_MEMBER, ""):
        named = (found for found in pattern.finditer(text) if is_secret(found[1], around))
        yield from (found.span(found.lastindex or 0) for found in named)
    if name.casefold().startswith("token"):  # an issuer's address, where the like of a token names a tenant
        return
    is_bare = name.casefold() == "communicationaddress" and "://" not in text
    for found in (_BARE_WEB_PATH if is_bare else _WEB_PATH).finditer(text):
        yield from _tokens(text, *found.span(1))
    if is_request_path(name, within) or within.casefold() == "variables":
        yield from _tokens(text, 0, len(text.partition("?")[0]))


def _tokens(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The segments of a path that look like a token, or that come with a secret's name."""
    before = ""
    for found in re.compile(r"[^/]+").finditer(text, start, end):
        segment = found[0]
        is_mixed = any(map(_TOKEN.match, re.split(r"[\W_]", segment)))
        is_named = is_secret(before) or (is_secret(segment) and re.search(r"\d", segment))
        if is_mixed or (is_named and not could_be_prose(segment)):
            yield found.span()
        before = segment


def could_be_prose(text: str) -> bool:
    """One word, or so short that it may turn up anywhere by chance."""
    return bool(_COULD_BE_PROSE.fullmatch(text))


def redact(text: str, secrets: Iterable[str], names: Collection[str] = ()) -> str:
    """A secret that could be prose, or is part of one of the `names`, is hidden only where it stands as a secret.

    Hidden elsewhere, it would garble the text, and the gap would give it away.
    """
    for secret in sorted(filter(str.strip, secrets), key=len, reverse=True):
        # A connection string doubles each closing brace.
        for spelling in dict.fromkeys((secret.replace("}", "}}"), secret, *_in_addresses(secret))):
            if spelling in text:
                text = _without(text, spelling, any(spelling in name for name in names))
    return text


def _in_addresses(secret: str) -> tuple[str, ...]:
    return () if secret.isascii() and secret.isalnum() else (quote(secret, errors="replace"), unquote(secret))


def _without(text: str, secret: str, is_name: bool) -> str:
    if not (is_name or could_be_prose(secret)):
        return re.sub(rf"(?<!\d){secret}(?!\d)", MASK, text) if secret.isdecimal() else text.replace(secret, MASK)
    is_common = is_name or secret.isdecimal() or bool(SECRET_WORDS.fullmatch(secret.lower().removesuffix("ord")))

    def hide(found: re.Match[str]) -> str:
        before, after = text[max(0, found.start() - 32) : found.start()], text[found.end() : found.end() + 2]
        if _AFTER_ITS_NAME.search(before) or (before.endswith((":", "/")) and after.startswith("@")):
            return MASK
        is_quoted = before.endswith(('"', "'")) and after.startswith(before[-1]) and not _AFTER_A_NOUN.search(before)
        ends_a_clause = before.rstrip(" {").endswith(("=", ":")) and not re.match(r"\s\w|[=/]|\.\w", after)
        return MASK if (is_quoted or ends_a_clause) and not is_common else secret

    return re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", hide, text)
