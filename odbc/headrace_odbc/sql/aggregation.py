"""Whether the rows of a query or a view each sum up others, and how to have them counted."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from headrace_odbc.sql.query_tokens import Group, Node, Word, grouped, key

_FUNCTIONS = {"SUM", "AVG", "COUNT", "COUNT_BIG", "TOTAL", "MEDIAN", "STDEV", "STDDEV", "VARIANCE"}
_FUNCTIONS |= {"GROUP_CONCAT", "STRING_AGG", "LISTAGG", "ARRAY_AGG", "JSON_AGG", "BOOL_AND", "BOOL_OR"}
_FUNCTIONS |= {"LAG", "FIRST_VALUE"}  # these look back, at rows that a purge takes first
_FILTERS = {"WHERE", "ON", "HAVING"}
_AFTER_FILTER = {"SELECT", "JOIN", "GROUP"}
_OTHER_SETS = {"INTERSECT", "EXCEPT", "MINUS"}


@lru_cache(maxsize=256)
def aggregates(text: str, dialect: str) -> bool:
    """Text that cannot be taken apart does not."""
    try:
        return _aggregates(grouped(text, dialect))
    except ValueError:
        return False


def add_count(nodes: list[Node], count: str) -> None:
    """Ends the outermost select list with `count`, where that alters no row and falls with each purge of its rows."""
    words = _words(nodes)
    unions = [place for place, word in enumerate(words) if word == "UNION"]
    if _OTHER_SETS.intersection(words) or "OVER" in words or any(words[place + 1 :][:1] != ["ALL"] for place in unions):
        return
    if any(map(_has_own_sums, _row_giving(nodes))):
        return
    ends = [_list_end(words, start, end) for start, end in pairwise([0, *unions, len(words)])]
    for end in reversed(ends) if all(ends) else ():
        nodes.insert(end, Word(f", {count} ", ""))


def _words(nodes: list[Node]) -> list[str]:
    return [key(nodes, place) for place in range(len(nodes))]


def _aggregates(nodes: list[Node]) -> bool:
    words = _words(nodes)
    for place, (word, following) in enumerate(pairwise(words)):
        if (word, following) == ("GROUP", "BY") or (following == "(" and word in _FUNCTIONS):
            return True
        # With several arguments these are SQLite's LEAST and GREATEST.
        if word in ("MIN", "MAX") and isinstance(call := nodes[place + 1], Group) and "," not in _words(call.nodes):
            return True
    return any(map(_aggregates, _row_giving(nodes)))


def _has_own_sums(nodes: list[Node]) -> bool:
    """A purge can change those and leave the outer count as it was."""
    words = _words(nodes)
    return "OVER" in words or (_aggregates(nodes) if "SELECT" in words else any(map(_has_own_sums, _row_giving(nodes))))


def _row_giving(nodes: list[Node]) -> Iterator[list[Node]]:
    """What stands in parentheses, other than in a condition, which only chooses among rows."""
    filtering = False
    for node, word in zip(nodes, _words(nodes), strict=True):
        filtering = word in _FILTERS or (filtering and word not in _AFTER_FILTER)
        if isinstance(node, Group) and not filtering:
            yield node.nodes


def _list_end(words: list[str], start: int, end: int) -> int:
    """Where the FROM of a SELECT that groups stands, or 0 if a count cannot go before it."""
    pairs = list(pairwise(words[start:end]))
    if ("GROUP", "BY") not in pairs or {("SELECT", "DISTINCT"), ("SELECT", "UNIQUE"), ("SELECT", "*")} & set(pairs):
        return 0
    return next((at for at in range(start, end) if words[at] == "FROM" and words[at - 1] != "DISTINCT"), 0)
