"""Turns a user's query into a subquery that gives all of its rows, for the readers to filter as they do a view.

A query that pages itself by %(cursor)s would skip ties and late rows, so its paging is taken out.

Refuses a query that would write, lock, or read what is not committed.

It goes by words, so syntax that only the server knows still passes. The account's rights remain the real guard.

A user's query as words, grouped by its parentheses, with each word's own text kept.
"""

import re
from collections.abc import Callable, Iterator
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


_WRITING = {"INSERT", "UPDATE", "DELETE", "INTO", "CREATE", "ALTER", "DROP", "GRANT", "REVOKE", "EXEC", "EXECUTE"}
_ADMINISTERING = {"DBCC", "WAITFOR", "RECONFIGURE", "DECLARE"}
_HINTS = re.compile("(NO|UPD|X|HOLD|TAB|PAG|ROW)LOCK|TABLOCKX|READ(UNCOMMITTED|PAST)|REPEATABLEREAD|SERIALIZABLE")
_LOCKING = re.compile(r"FOR (NO KEY |KEY )?(UPDATE|SHARE)\b|LOCK IN SHARE MODE\b")
_CHANGING = re.compile(r"(NEXT VALUE FOR|TRUNCATE TABLE)\b|:=")
_FUNCTIONS = re.compile(
    r"NEXTVAL|SETVAL|SET_CONFIG|DBLINK_(EXEC|SEND_QUERY|CONNECT\w*)|LO_(IMPORT|EXPORT|UNLINK|CREATE?|PUT|FROM_BYTEA)"
    r"|PG_(\w+_BACKEND|RELOAD_CONF|ROTATE_LOGFILE|SWITCH_WAL|PROMOTE|NOTIFY|(TRY_)?ADVISORY_\w+|STAT_\w*RESET\w*"
    r"|(CREATE|DROP|COPY|LOGICAL|REPLICATION|BACKUP|FILE)_\w+|WAL_REPLAY_\w+)"
    r"|GET_LOCK|RELEASE_(LOCK|ALL_LOCKS)|SYS_(EXEC|EVAL)|LOAD_EXTENSION|WRITEFILE"
)
_BEFORE_SELECT = {"UNION", "INTERSECT", "EXCEPT", "MINUS", "ALL", "DISTINCT"}
_ONE_SELECT = "Give one SELECT that only reads."


def refuse_harm(nodes: list[Node]) -> None:
    first = next((key(level, 0) for level in levels(nodes) if key(level, 0) != "("), "")
    if first not in ("SELECT", "WITH"):
        raise ValueError(f"the query starts with {first[:30] or 'nothing'}. {_ONE_SELECT}")
    for level in levels(nodes):
        words = [key(level, place) for place in range(len(level))]
        selects = [place for place, word in enumerate(words) if word == "SELECT"]
        if ";" in words or any(words[place - 1] not in _BEFORE_SELECT for place in selects[1:]):
            raise ValueError(f"the query has several statements. {_ONE_SELECT}")
        for place in range(len(words)):
            _refuse_word(key(level, place - 1), words[place], words[place + 1 : place + 4])


def _refuse_word(before: str, word: str, following: list[str]) -> None:
    phrase, called = " ".join([word, *following]), following[:1] == ["("]
    if (called and _FUNCTIONS.fullmatch(word.strip('"`[]'))) or (before, word) == (".", "NEXTVAL"):
        raise ValueError(f"the query calls {word.lower()}, which changes the database or its server. {_ONE_SELECT}")
    if before in (".", "AS") or (word == "INSERT" and called):  # a name, or MySQL's function on text
        return
    if found := _LOCKING.match(phrase) or _HINTS.fullmatch(word):
        raise ValueError(f"the query has {found[0]}, which holds up writers or reads rows wrongly. Remove it.")
    if found := _CHANGING.match(phrase):
        raise ValueError(f"the query has {found[0]}, which changes something. {_ONE_SELECT}")
    if word in _WRITING or word in _ADMINISTERING:
        raise ValueError(f"the query has {word}, so it may write. {_ONE_SELECT} If that is a name, quote it.")
    if word.startswith("?") or (PLACEHOLDER.match(word.lower()) and word not in ("%(CURSOR)S", "%(BATCH_SIZE)S")):
        raise ValueError(f"the query has the parameter {word.lower()}, which has no value. Write the value there.")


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


def subquery(text: str, dialect: str, nests_with: bool) -> Subquery:
    nodes = grouped(text, dialect)
    clean(nodes)
    drop_order(nodes)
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
