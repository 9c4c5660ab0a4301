"""Pieces of SQL that carry their bound values with them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Sql(NamedTuple):
    text: str
    values: tuple[object, ...] = ()


class Excerpt(Sql):
    """A statement of which only some rows are fetched, for databases whose SQL may have no row limit."""

    skip: int
    limit: int

    @classmethod
    def of(cls, statement: Sql, skip: int, limit: int) -> "Excerpt":
        excerpt = cls(*statement)
        excerpt.skip, excerpt.limit = skip, limit
        return excerpt


ALWAYS = Sql("1 = 1")


def sql(*parts: Sql | str) -> Sql:
    """The parts in a row. A plain string is SQL text, never a value."""
    texts: list[str] = []
    values: list[object] = []
    for part in parts:
        if isinstance(part, str):
            texts.append(part)
        else:
            texts.append(part.text)
            values += part.values
    return Sql("".join(texts), tuple(values))


def select_list(*expressions: str, first: int = 0) -> str:
    """Gives each expression a short alias in ASCII.

    A database would label it by its text, which holds the user's names, and drivers garble labels beyond ASCII.
    """
    return ", ".join(f"{expression} AS c{place}" for place, expression in enumerate(expressions, first))


def hashed_in_lots(cells: Sequence[str], most: int, joiner: str, template: str) -> str:
    """One hash of all the cells, of which no more than so many are ever joined. `template` has {} for its argument."""
    hashes = [template.format(joiner.join(cells[start : start + most])) for start in range(0, len(cells), most)]
    return hashes[0] if len(hashes) == 1 else hashed_in_lots(hashes, most, joiner, template)


def subqueries(statements: Iterable[Sql]) -> Sql:
    """A select list of statements that each give one value."""
    return _joined(", ", (sql("(", statement, f") AS q{place}") for place, statement in enumerate(statements)))


def all_of(*conditions: Sql) -> Sql:
    return _joined(" AND ", [condition for condition in conditions if condition != ALWAYS] or [ALWAYS])


def any_of(*conditions: Sql) -> Sql:
    return conditions[0] if len(conditions) == 1 else sql("(", _joined(" OR ", conditions), ")")


def _joined(separator: str, parts: Iterable[Sql]) -> Sql:
    return sql(*[piece for part in parts for piece in (separator, part)][1:])
