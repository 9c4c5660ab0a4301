"""A value as a page shows it."""

from typing import NamedTuple, Self

import orjson

from headrace_launcher.runtime.points.values import Value
from headrace_launcher.terminal import output

_LONGEST = 300
_GOOD, _UNCERTAIN = 192, 64


class ShownValue(NamedTuple):
    """chart.js takes it as an array."""

    instant: int
    text: str
    """A number keeps every digit."""
    kind: str
    """number, boolean, text or null."""
    quality: str
    is_time_in_doubt: bool

    @classmethod
    def of(cls, value: Value) -> Self:
        whole = cls.whole(value)
        return whole if len(whole.text) <= _LONGEST else whole._replace(text=f"{whole.text[:_LONGEST]}…")

    @classmethod
    def whole(cls, value: Value) -> Self:
        start = value.json[:1]
        if start in (b'"', b"{", b"["):
            kind, text = "text", output.safe(orjson.loads(value.json) if start == b'"' else value.json.decode())
        else:
            kind, text = {b"t": "boolean", b"f": "boolean", b"n": "null"}.get(start, "number"), value.json.decode()
        quality = "Good" if value.quality >= _GOOD else "Uncertain" if value.quality >= _UNCERTAIN else "Bad"
        return cls(value.instant, text, kind, quality, value.is_time_in_doubt)
