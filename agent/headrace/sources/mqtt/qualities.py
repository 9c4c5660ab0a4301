"""What the quality of a value in JSON means, as an OPC code."""

from collections.abc import Mapping

from headrace.batches.by_path import BAD, GOOD, UNCERTAIN
from headrace.sources.mqtt.field_names import bare

_WORDS = {"good": GOOD, "true": GOOD, "uncertain": UNCERTAIN, "stale": UNCERTAIN, "bad": BAD, "false": BAD}
_UA_UNCERTAIN, _UA_BAD = 2**30, 2**31


def quality_code(key: str, stated: object, codes: Mapping[str, int], is_classic: bool) -> int | None:
    """None where nothing shows it: 0 is bad in classic OPC and good in OPC UA, and 1 may be either."""
    if isinstance(stated, dict):  # OPC UA's {"Code": 0, "Symbol": "Good"}, where a good one may be empty
        stated = next((member for name, member in stated.items() if bare(name) in ("code", "symbol")), stated or 0)
    text = str(stated).strip().casefold()
    if (code := codes.get(text, codes.get("*"))) is not None:
        return code
    if not (text.isascii() and text.isdecimal() and len(text) <= 10):
        return GOOD if text == "ok" else next((code for word, code in _WORDS.items() if text.startswith(word)), None)
    number = int(text)
    if number >= _UA_UNCERTAIN:
        return BAD if number >= _UA_BAD else UNCERTAIN
    if bare(key) in ("statuscode", "status"):
        return GOOD if bare(key) == "statuscode" and not number & 0xFFFF else None
    return number if is_classic_code(number) or (is_classic and number < UNCERTAIN) else None


def is_classic_code(stated: object) -> bool:
    """A good or uncertain quality of classic OPC."""
    return isinstance(stated, int) and (GOOD <= stated < GOOD + 28 or UNCERTAIN <= stated < UNCERTAIN + 28)
