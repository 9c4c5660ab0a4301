"""What a database says of its tables.

Turns what a driver hands over into true values, a whole column at a time.
"""

from collections.abc import Callable, Sequence
from decimal import Decimal
from enum import Enum, auto
from typing import Any, NamedTuple

from headrace.batches.values import shortest_single as shortest_single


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

    @property
    def integer_key(self) -> Column | None:
        if len(self.primary_key) != 1:
            return None
        key = self.primary_key[0]
        return key if key.kind is Kind.INTEGER or (key.kind is Kind.NUMBER_OR_TEXT and "INT" in key.type) else None


Cells = Sequence[Any]
Convert = Callable[[Cells], Cells]


class Selected(NamedTuple):
    """How to select one column."""

    expression: str
    convert: Convert | None = None

    def one(self, cell: object) -> Any:
        return self.convert([cell])[0] if self.convert else cell


class Bundle(NamedTuple):
    """How to select several columns as one."""

    expression: str
    columns: Sequence[Column]
    split: Callable[[Cells], Sequence[Cells]]


def each(convert: Callable[[Any], object]) -> Convert:
    """Converts the cells that are not NULL."""

    def convert_column(cells: Cells) -> Cells:
        return [None if cell is None else convert(cell) for cell in cells]

    return convert_column


def texts(encoding: str) -> Convert:
    return each(lambda cell: cell.decode(encoding, "replace"))


booleans = each(bool)
integers = each(int)
# Decimals are selected as text, since pyodbc would parse them by the process's locale.
decimals = each(Decimal)
singles = each(shortest_single)
hexadecimal = each(bytes.hex)
iso_local = each(lambda text: text.replace(" ", "T", 1))
iso_utc = each(lambda text: text.replace(" ", "T", 1) + "+00:00" if text[-1].isdigit() else text)
