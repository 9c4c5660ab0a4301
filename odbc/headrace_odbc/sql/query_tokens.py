"""A user's query as words, grouped by its parentheses, with each word's own text kept."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple, TypeAlias

from sqlglot import Dialect, Tokenizer
from sqlglot.errors import TokenError

LONGEST = 100_000
DEEPEST = 100
PLACEHOLDER = re.compile(r"%\((\w+)\)s")


class Word(NamedTuple):
    text: str
    gap: str = " "
    """The white space before it. A comment counts as a blank."""


class Group(NamedTuple):
    """What stands between two parentheses."""

    nodes: list["Node"]
    gap: str = " "


Node: TypeAlias = Word | Group


def key(nodes: list[Node], place: int) -> str:
    """The word there in capitals, with its quotes if it has any; "(" for a group; "" beyond either end."""
    if not 0 <= place < len(nodes):
        return ""
    node = nodes[place]
    return node.text.upper() if isinstance(node, Word) else "("


def levels(nodes: list[Node]) -> Iterator[list[Node]]:
    yield nodes
    for node in nodes:
        if isinstance(node, Group):
            yield from levels(node.nodes)


def spell(nodes: list[Node]) -> str:
    return "".join(node.gap + (node.text if isinstance(node, Word) else f"({spell(node.nodes)})") for node in nodes)


def grouped(text: str, dialect: str) -> list[Node]:
    """`dialect` is sqlglot's name for it."""
    if len(text) > LONGEST:
        raise ValueError(f"the query is longer than {LONGEST:,} characters. Put it in a view.")
    stack: list[list[Node]] = [[]]
    for word in _words(text.lstrip("\ufeff"), dialect):
        if word.text == "(":
            inner: list[Node] = []
            stack[-1].append(Group(inner, word.gap))
            stack.append(inner)
        elif word.text == ")":
            stack.pop()
        else:
            stack[-1].append(word)
        if not stack:
            raise ValueError('the query has a ")" too many. Remove it.')
        if len(stack) > DEEPEST + 1:
            raise ValueError(f"the query nests parentheses more than {DEEPEST} deep. Put it in a view.")
    if len(stack) > 1:
        raise ValueError('the query has a "(" that is never closed. Add the ")".')
    return stack[0]


@cache
def _tokenizer(name: str) -> Tokenizer:
    """Without COMMANDS, such as CALL, after which sqlglot would take the rest as one token."""
    dialect = Dialect.get_or_raise(name)
    made: Tokenizer = type("Words", (dialect.tokenizer_class,), {"COMMANDS": set()})(dialect)
    return made


def _words(text: str, dialect: str) -> Iterator[Word]:
    try:
        tokens = _tokenizer(dialect).tokenize(text)
    except TokenError:
        raise ValueError("the query has a quote or a comment that is never closed. Close it.") from None
    end = 0
    for token in tokens:
        if token.start < end or token.token_type.name == "HINT":
            continue
        gap = text[end : token.start]
        gap = " " if gap.strip() else gap
        placeholder = PLACEHOLDER.match(text, token.start)
        end = placeholder.end() if placeholder else token.end + 1
        spelled = text[token.start : end]
        # sqlglot takes keywords such as ORDER BY as one token.
        first, *others = spelled.split() if re.fullmatch(r"\w[\w\s]*", spelled) else [spelled]
        yield Word(first, gap)
        yield from map(Word, others)
