"""Which names a computed column of a query or a view is made from."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache

from headrace_odbc.sql.query_tokens import Node, Word, grouped, key, levels


@lru_cache(maxsize=256)
def ingredients(text: str, dialect: str) -> Mapping[str, frozenset[str]]:
    """For each alias, the words of its expression and of the aliases in that. All are in capitals, without quotes."""
    try:
        items = [item for level in levels(grouped(text, dialect)) for item in _select_items(level) if len(item) > 1]
    except ValueError:
        return {}
    direct: defaultdict[str, set[str]] = defaultdict(set)
    for *expression, alias in items:
        if isinstance(alias, Word):
            words = (node.text for level in levels(expression) for node in level if isinstance(node, Word))
            direct[alias.text.upper().strip("`\"'")].update(word.upper().strip("`") for word in words)
    return {alias: _closure(alias, direct) for alias in direct}


def _select_items(nodes: list[Node]) -> Iterator[list[Node]]:
    start = None
    for place in range(len(nodes) + 1):
        word = key(nodes, place)
        if start is not None and word in (",", "FROM", ""):
            yield nodes[start:place]
        if word == "SELECT" or (word == "," and start is not None):
            start = place + 1
        elif word == "FROM":
            start = None


def _closure(alias: str, direct: Mapping[str, set[str]]) -> frozenset[str]:
    found: set[str] = set()
    waiting = set(direct[alias])
    while waiting:
        found.add(word := waiting.pop())
        waiting |= direct.get(word, set()) - found
    return frozenset(found)
