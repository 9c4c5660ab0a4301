"""Topic filters, in which + is one level and # is all the rest."""

from collections.abc import Collection
from itertools import zip_longest

from headrace.connector.path_patterns import Wildcard, with_wildcards

NAMESPACE = "spBv1.0/"
"""Of Sparkplug B."""
_MAX_BYTES = 65535


def checked(text: str) -> str:
    text = text.strip()
    levels = text.split("/")
    if not text or not text.isprintable() or len(text.encode()) > _MAX_BYTES:
        raise ValueError('this is not a topic. Write it like "plant/+/temperature" or "plant/#".')
    if "*" in levels:
        raise ValueError(f'"{text}" has a *, which is no wildcard in MQTT. Use + for one level, or # for the rest.')
    if "#" in levels[:-1] or any(len(level) > 1 and ("+" in level or "#" in level) for level in levels):
        raise ValueError(f'"{text}" is not a topic filter: + must be a whole level, and # the whole last one.')
    if levels[0] == "$share":
        raise ValueError(f'"{text}" is shared, so other clients would take some of its messages. Leave out $share.')
    return text


def covers(wide: str, narrow: str) -> bool:
    """Whether all that matches `narrow`, a topic or a filter, also matches `wide`."""
    if _hides_system_topics(wide, narrow):
        return False
    for own, other in zip_longest(wide.split("/"), narrow.split("/")):
        if own == "#":
            return True
        if other in (None, "#") or own not in ("+", other):
            return False
    return True


def overlap(one: str, other: str) -> bool:
    if _hides_system_topics(one, other) or _hides_system_topics(other, one):
        return False
    for pair in zip_longest(one.split("/"), other.split("/")):
        if "#" in pair:
            return True
        if None in pair or (pair[0] != pair[1] and "+" not in pair):
            return False
    return True


def widest(filters: Collection[str]) -> list[str]:
    """A broker may send a message once for each subscription that it matches, so only these are made."""
    return [own for own in filters if not any(other != own and covers(other, own) for other in filters)]


def path_starts(topic: str, format: str) -> list[list[str | Wildcard]]:
    """What the paths of a filter's messages begin with: their topic, or for Sparkplug their group."""
    starts = []
    if format in ("auto", "sparkplug") and overlap(topic, f"{NAMESPACE}#"):
        starts.append("".join(f"{group}/" for group in topic.split("/")[1:2] if group != "#"))
    if format != "sparkplug" and not (format == "auto" and topic.startswith(NAMESPACE)):
        starts.append(topic.removesuffix("#") if topic.endswith("#") else f"{topic}/")
    return [with_wildcards(start, r"\+", Wildcard.NAME) for start in starts]


def _hides_system_topics(wide: str, narrow: str) -> bool:
    return narrow.startswith("$") and wide.startswith(("+", "#"))
