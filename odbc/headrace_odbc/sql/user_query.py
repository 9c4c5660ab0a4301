"""Turns a user's query into a subquery that gives all of its rows, for the readers to filter as they do a view.

A query that pages itself by %(cursor)s would skip ties and late rows, so its paging is taken out.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from headrace_odbc.sql.aggregation import add_count
from headrace_odbc.sql.query_guard import refuse_harm
from headrace_odbc.sql.query_tokens import Group, Node, Word, grouped, key, levels, spell

_DIALECTS = ("postgres", "tsql", "mysql", "sqlite", "oracle")
_CURSOR, _BATCH = "%(CURSOR)S", "%(BATCH_SIZE)S"
_FILTERS = {"WHERE", "ON", "HAVING"}
_SETS = {"UNION", "INTERSECT", "EXCEPT", "MINUS"}
_JOINS = {"JOIN", "INNER", "LEFT", "RIGHT", "FULL", "CROSS", "NATURAL"}
_LIMITS = {"LIMIT", "OFFSET", "FETCH"}
_CLAUSES = {"SELECT", "FROM", "GROUP", "ORDER", "WINDOW"} | _FILTERS | _SETS | _JOINS | _LIMITS
_BOUNDARIES = {"AND", "OR", ",", ""} | _CLAUSES
_COMPARISONS = {">", ">=", "<", "<=", "=", "IS", "BETWEEN"}
_LIMIT = r"\b(LIMIT {0}|FETCH (FIRST|NEXT) {0} ROWS? ONLY|TOP {0})(?= |$)"
_TRUE: list[Node] = [Word("1"), Word("="), Word("1")]


class Subquery(NamedTuple):
    sql: str
    """In parentheses."""
    prelude: str
    """The WITH clause, where that must open the whole statement."""


def validate(text: str) -> None:
    in_some_dialect(lambda dialect: subquery(text, dialect, nests_with=True))


def in_some_dialect(attempt: Callable[[str], object]) -> None:
    """Raises ValueError if a query is refused whichever database it is for."""
    refusals = []
    for dialect in _DIALECTS:
        try:
            attempt(dialect)
        except ValueError as refusal:
            refusals.append(refusal)
        else:
            return
    raise refusals[0]


def subquery(text: str, dialect: str, nests_with: bool, count: str = "") -> Subquery:
    """A query that groups gets `count` as its last column, where that is safe."""
    nodes = grouped(text, dialect)
    clean(nodes)
    drop_order(nodes)
    if count:
        add_count(nodes, count)
    prelude, body = split_prelude(nodes, nests_with)
    return Subquery(f"({spell(body).strip()})", f"{spell(prelude).strip()} " if prelude else "")


def clean(nodes: list[Node]) -> None:
    """Refuses what does more than read, and takes out paging and what only a whole statement may have."""
    while key(nodes, len(nodes) - 1) == ";":
        nodes.pop()
    while key(nodes, 0) == ";":  # ;WITH is a habit on SQL Server
        nodes.pop(0)
    refuse_harm(nodes)
    if key(nodes, len(nodes) - 2) == "OPTION" and key(nodes, len(nodes) - 1) == "(":
        del nodes[-2:]
    _drop_paging(nodes)


def split_prelude(nodes: list[Node], nests_with: bool) -> tuple[list[Node], list[Node]]:
    start = 0 if nests_with or key(nodes, 0) != "WITH" else _body_start(nodes)
    return nodes[:start], nodes[start:]


def _body_start(nodes: list[Node]) -> int:
    ends = (at + 1 for at in range(len(nodes)) if (key(nodes, at - 1), key(nodes, at)) == ("AS", "("))
    return next((end for end in ends if key(nodes, end) != ","), 0)


def _drop_paging(nodes: list[Node]) -> None:
    if not _holds(nodes, _CURSOR, _BATCH):
        return
    for level in levels(nodes):
        # With a cursor, a fixed limit is the size of a page too.
        paged = _holds(level, _CURSOR) and (level is nodes or _CURSOR in _keys(level))
        if _drop_limit(level, rf"({re.escape(_BATCH)}{'|[0-9]+' if paged else ''})"):
            drop_order(level)
        # %% is how such queries spell the remainder.
        level[:] = [node for at, node in enumerate(level) if (key(level, at - 1), key(level, at)) != ("%", "%")]
    _drop_comparisons(nodes, filtering=False)
    if _holds(nodes, _CURSOR, _BATCH):
        raise ValueError(
            "the query uses %(cursor)s or %(batch_size)s other than as in "
            '"WHERE ts > %(cursor)s LIMIT %(batch_size)s". Remove them: the agent adds its own filters.'
        )


def _keys(nodes: list[Node]) -> list[str]:
    return [key(nodes, at) for at in range(len(nodes))]


def _holds(nodes: list[Node], *words: str) -> bool:
    return any(word in words for level in levels(nodes) for word in _keys(level))


def _drop_limit(nodes: list[Node], size: str) -> bool:
    words = [
        key(node.nodes, 0) if isinstance(node, Group) and len(node.nodes) == 1 else key(nodes, at)
        for at, node in enumerate(nodes)
    ]
    text = " ".join("'" if " " in word else word for word in words)
    found = list(re.finditer(r"(\bOFFSET 0 ROWS? )?" + _LIMIT.format(size) + r"( OFFSET 0(?= |$))?", text))
    for limit in reversed(found):
        start = text.count(" ", 0, limit.start())
        del nodes[start : start + limit[0].count(" ") + 1]
    return bool(found)


def drop_order(nodes: list[Node]) -> list[Node]:
    """Takes out the ORDER BY and returns it, unless it decides which rows there are.

    SQL Server refuses it in a subquery, and others would sort in vain.
    """
    words = _keys(nodes)
    pairs = list(zip(words, [*words[1:], ""], strict=False))
    if ("ORDER", "BY") in pairs and ("DISTINCT", "ON") not in pairs and "TOP" not in words:
        start = pairs.index(("ORDER", "BY"))
        if _LIMITS.isdisjoint(words[start:]):
            order, nodes[start:] = nodes[start:], []
            return order
    return []


def _drop_comparisons(nodes: list[Node], filtering: bool) -> None:
    """Makes true each condition on a placeholder. One under NOT, CASE or another comparison stays, to be refused."""
    kept: list[Node] = []
    start, cases, between = 0, 0, False
    for at, word in enumerate([*_keys(nodes), ""]):
        cases = max(0, cases + (word == "CASE") - (word == "END"))
        if word == "BETWEEN" or (between and word == "AND"):
            between = word == "BETWEEN"
        elif word in _BOUNDARIES and not (cases and word):
            kept += [*_without_placeholder(nodes[start:at], filtering), *nodes[at : at + 1]]
            start = at + 1
            filtering = word in _FILTERS or (filtering and word in ("AND", "OR"))
    nodes[:] = kept


def _without_placeholder(stretch: list[Node], filtering: bool) -> list[Node]:
    words = _keys(stretch)
    if not _holds(stretch, _CURSOR, _BATCH) or "CASE" in words or words[0] == "NOT":
        return stretch
    if filtering and "BETWEEN" in words and "AND" in words:
        between, upper = words.index("BETWEEN"), words.index("AND") + 1
        if "NOT" in words:
            return stretch
        return _TRUE if _holds(stretch[upper:], _CURSOR) else [*stretch[:between], Word("<="), *stretch[upper:]]
    if filtering and not _COMPARISONS.isdisjoint(words):
        return _TRUE
    for node in stretch:
        if isinstance(node, Group) and "NOT" not in words:
            _drop_comparisons(node.nodes, filtering and len(stretch) == 1)
    return stretch
