"""What a database says of its tables."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple


class Kind(Enum):
    """How a column's values compare, as far as a timestamp or a key is concerned."""

    INTEGER = auto()
    DECIMAL = auto()
    DOUBLE = auto()
    TEXT = auto()
    DATE = auto()
    DATETIME = auto()
    INSTANT = auto()
    TIME = auto()
    NUMBER_OR_TEXT = auto()
    """SQLite's numeric affinities: whatever looks like a number is stored, and compared, as one."""
    ANY = auto()
    """SQLite's columns without affinity: each value is stored as it was given."""
    OTHER = auto()


DATED = frozenset({Kind.DATE, Kind.DATETIME, Kind.INSTANT})
NUMERIC = frozenset({Kind.INTEGER, Kind.DECIMAL, Kind.DOUBLE, Kind.NUMBER_OR_TEXT})


class Column(NamedTuple):
    name: str
    kind: Kind
    type: str
    """In the dialect's own words."""


class Entry(NamedTuple):
    """A table or view in the database's list."""

    schema: str
    name: str
    view: bool
    visible: bool
    """Whether its bare name finds it."""
    number: int = 0
    """The database's own identifier, where it has one."""


class UniqueKey(NamedTuple):
    """A unique constraint or index over every row."""

    columns: tuple[Column, ...]
    nullable: bool


def unique_keys(parts: Iterable[Sequence[Any]], columns: Iterable[Column]) -> tuple[UniqueKey, ...]:
    """Each part is an index, one of its columns' names, and whether that may be NULL. An expression makes no key."""
    by_name = {column.name: column for column in columns}
    indexes: dict[object, dict[str, bool]] = {}
    for index, name, nullable in parts:
        indexes.setdefault(index, {})[name] = bool(nullable)
    whole = sorted((sorted(own), any(own.values())) for own in indexes.values() if by_name.keys() >= own.keys())
    return tuple(UniqueKey(tuple(map(by_name.__getitem__, names)), nullable) for names, nullable in whole)


class Relation(NamedTuple):
    entry: Entry
    sql: str
    """What follows FROM. Statements give it the alias t."""
    columns: tuple[Column, ...]
    primary_key: tuple[Column, ...] = ()
    row_id: Column | None = None
    """SQLite's rowid: the primary key where that is its alias, else a column outside `columns`."""
    is_query: bool = False
    prelude: str = ""
    """What must open each statement on it: a query's WITH clause, where that cannot be nested."""
    unique_keys: tuple[UniqueKey, ...] = ()
    """They may include the primary key."""
    aggregates: bool = False
    """Whether each row is known to sum up others."""
    count_column: Column | None = None
    """Was added to a query that groups, and is outside `columns`."""
    signature: object = None
    """What `Dialect.signature` gave just before it was described."""
    in_utc: frozenset[str] = frozenset()
    """The columns that have no zone by their type, and are computed from instants in the session's, which is UTC."""
    bases: tuple[tuple[Entry, object], ...] = ()
    """The tables by whose types that was decided, each with its signature."""

    @property
    def integer_key(self) -> Column | None:
        if len(self.primary_key) != 1:
            return None
        key = self.primary_key[0]
        return key if key.kind is Kind.INTEGER or (key.kind is Kind.NUMBER_OR_TEXT and "INT" in key.type) else None
