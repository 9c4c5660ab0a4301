"""The @parameters of an on-demand query. Their values are bound, and never become part of its text."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from headrace_odbc.client.sql_text import Sql, sql
from headrace_odbc.sql.query_tokens import Group, Node, Word, grouped, key, levels
from headrace_odbc.sql.user_query import clean, drop_order, split_prelude

_NAME = re.compile(r"[^\W\d]\w*")
_END_OF_NAME = re.compile(r'[\w"`\[\])]$')


class Parameter(Word):
    """Its text is @ and the placeholder's name, so that no rule takes @Update for a keyword."""


class Parameterised(NamedTuple):
    prelude: list[Node]
    body: list[Node]
    order: list[Node]
    """A final ORDER BY that has no say in which rows there are."""


def parameterised(text: str, dialect: str, nests_with: bool, placeholders: Collection[str]) -> Parameterised:
    """Raises ValueError if the query is refused, or its parameters are not the placeholders."""
    nodes = grouped(text, dialect)
    by_folded = {name.casefold(): name for name in placeholders}
    for level in levels(nodes):
        level[:] = _marked(level, by_folded)
    clean(nodes)
    used = {node.text[1:] for level in levels(nodes) for node in level if isinstance(node, Parameter)}
    if unused := [name for name in placeholders if name not in used]:
        raise ValueError(f"the query does not use [{unused[0]}]. Write @{unused[0]} in it, outside any quotes.")
    order = drop_order(nodes)
    return Parameterised(*split_prelude(nodes, nests_with), order)


def filled(nodes: list[Node], value: Callable[[str], Sql]) -> Sql:
    """`value` gives what stands for each placeholder."""
    parts: list[Sql | str] = []
    for node in nodes:
        if isinstance(node, Group):
            parts += [node.gap, "(", filled(node.nodes, value), ")"]
        else:
            parts += [node.gap, value(node.text[1:]) if isinstance(node, Parameter) else node.text]
    return sql(*parts)


def _marked(nodes: list[Node], placeholders: dict[str, str]) -> list[Node]:
    marked: list[Node] = []
    for at, node in enumerate(nodes):
        sign = key(nodes, at - 1)
        if sign not in ("@", ":", "<@") or isinstance(node, Group) or node.gap or not _NAME.fullmatch(node.text):
            marked.append(node)
            continue
        gap, name = nodes[at - 1].gap, placeholders.get(node.text.casefold())
        touching = "" if gap else key(nodes, at - 2)
        follows_name = bool(_END_OF_NAME.search(touching))
        if touching == "@" or (sign == ":" and follows_name):  # @@ROWCOUNT, or an array's slice
            marked.append(node)
        elif name:
            marked[-1:] = [*([Word("<", gap)] if sign == "<@" else []), Parameter(f"@{name}")]
        elif sign == "<@" or follows_name:  # PostgreSQL's operator, or Oracle's table@link
            marked.append(node)
        else:
            raise ValueError(
                f"the query has the parameter {sign}{node.text}, which has no value. "
                f"Add [{node.text}] to the path, as a segment of its own."
            )
    return marked
