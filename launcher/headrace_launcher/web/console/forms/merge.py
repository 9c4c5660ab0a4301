"""Lays a form's changes over a document that was edited on disk meanwhile."""

from typing import Any

from headrace_launcher.web.console.forms.fields import ABSENT


def merged(opened: Any, mine: Any, theirs: Any, clashes: list[str], trail: str = "") -> Any:
    """Where both changed one setting, the form's value is taken, and the setting is added to `clashes`."""
    if mine in (opened, theirs):
        return theirs
    if theirs == opened:
        return mine
    if isinstance(mine, dict) and isinstance(theirs, dict):
        before = opened if isinstance(opened, dict) else {}
        both = {}
        for key in theirs | mine:
            was, own, other = (each.get(key, ABSENT) for each in (before, mine, theirs))
            both[key] = merged(was, own, other, clashes, f"{trail}.{key}")
        return {key: value for key, value in both.items() if value is not ABSENT}
    clashes.append(trail.removeprefix(".config").lstrip("."))
    return mine
