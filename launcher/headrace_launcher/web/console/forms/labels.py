"""Calls settings by their labels in a form, where a message or a help text has their keys in JSON."""

import re
from collections.abc import Collection, Iterator

from headrace_launcher.web.console.forms.schema import Spec

_KEY = re.compile(
    r"""`[^`]*`|"\w+" is not a setting.*  # a command, or a mistake that only the file can hold
    |(?<![\w/\\.$"'-])(?:[a-z]+\.)?(?P<bare>[a-z]+[A-Z]\w*)(?![\w/\\-]|\.\w)
    |"(?P<quoted>[a-z]+[A-Z]\w*)"(?!:)
    |(?:(?<=Check\ )|(?<=Set\ ))(?P<plain>[a-z]+)(?=[.,]|\ to\ )
    |(?:(?<=Add\ )|(?<=Set\ )|(?<=\ to\ )|(?<=\ in\ )|(?<=\ or\ ))"(?P<word>[a-z]+)"(?!:)""",
    re.VERBOSE,
)


class Labels:
    def __init__(self, form: Spec, typed: Collection[str]) -> None:
        """What the user has `typed` is quoted as it is, even if a setting is spelled like it."""
        self._by_key = {spec.key: spec.label for spec in _within(form) if spec.label and spec.key not in typed}

    def put_into(self, text: str) -> str:
        return _KEY.sub(self._label, text)

    def _label(self, found: re.Match[str]) -> str:
        label = self._by_key.get(found[found.lastgroup] if found.lastgroup else "")
        return f'"{label}"' if label else found[0]


def _within(spec: Spec) -> Iterator[Spec]:
    """The outermost last, so that its label counts where two have one key."""
    for inner in (*spec.members, *filter(None, [spec.item])):
        yield from _within(inner)
    yield from spec.members
