"""What a dialect tells the readers. Where standard SQL will do, the default is here."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, ClassVar

from headrace.errors import Fault
from headrace.timestamps.results import FIRST_TIME
from headrace_odbc.client.connection import Connection, Rows
from headrace_odbc.client.schema import Column, Entry, Kind, Relation
from headrace_odbc.client.sql_text import Sql, sql, subqueries
from headrace_odbc.client.values import Bundle, Selected

_LONGEST_LOCK_WAIT = 5
_DESCRIBED = {
    int: (Kind.INTEGER, "integer"),
    Decimal: (Kind.DECIMAL, "decimal"),
    float: (Kind.DOUBLE, "double"),
    str: (Kind.TEXT, "varchar"),
    date: (Kind.DATE, "date"),
    time: (Kind.TIME, "time"),
    datetime: (Kind.DATETIME, "timestamp"),
}
_SINGLE_PRECISIONS = (7, 24)  # in digits, in bits


class Dialect(ABC):
    buffer_cells: ClassVar[int | None] = None
    """Where `stream` holds its whole result in the driver's memory, how many cells one result may have."""
    streams_exclusively: ClassVar[bool] = False
    """Whether `stream` occupies the connection until it ends."""
    reading_blocks_writers: ClassVar[bool] = False
    """Whether every writer waits for a running statement, which must then be short."""
    conservative: ClassVar[bool] = False
    """Whether no row limit, CASE or exact bound can be counted on. Each read is then one streamed statement."""
    count: ClassVar[str] = "COUNT"
    grammar: ClassVar[str] = "sqlite"
    """sqlglot's dialect, for quotes and comments in a user's query. SQLite's knows every kind of quote."""
    nests_with: ClassVar[bool] = True
    """Whether a subquery may start with WITH."""
    row_versions: ClassVar[tuple[str, ...]] = ()
    """The types, of no `Kind`, whose values rise with each write."""
    short_types: ClassVar[frozenset[str]] = frozenset()
    """The types, of no `Kind`, whose values take a few bytes."""
    argument_types: ClassVar[Mapping[str, str]] = {}
    """By a placeholder's type, what to cast its value to, where the database does not go by the value."""
    order_keeper: ClassVar[str] = ""
    """A row limit, with {} for its size, where a subquery's ORDER BY counts only with one."""
    asks_beside_aggregates: ClassVar[bool] = True
    """Whether a select list may hold both aggregates and subqueries."""
    computes_skipped_rows: ClassVar[bool] = False
    """Whether the select list is worked out for the rows that an offset skips, too."""
    from_nothing: ClassVar[str] = ""
    """What must end a SELECT that reads no table."""
    session_clock: ClassVar[frozenset[str]] = frozenset()
    """Where whatever is computed from an instant loses its zone: the functions that give the session's time too."""
    selects_from_calls: ClassVar[bool] = False
    """Whether `call` gives a SELECT, which may be a subquery."""
    after_call: ClassVar[str] = ""
    """Ends a transaction that a procedure has left open, with its locks."""
    tells_instants = True
    """Whether `query_columns` can tell an instant from a local time."""

    server: str
    """The product and its version."""
    database: str
    """Names what is read, for messages."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.lock_timeout = min(_LONGEST_LOCK_WAIT, connection.command_timeout / 2)

    @abstractmethod
    def start_session(self) -> None:
        """Makes the session read-only, bounds its waits, and sets `server` and `database`."""

    def encryption(self) -> str | None:
        """What the server says that the link is encrypted with. Empty for nothing, None if it does not say."""
        return None

    # The catalog

    @abstractmethod
    def entries(self) -> list[Entry]: ...

    @abstractmethod
    def describe(self, entry: Entry) -> Relation: ...

    @abstractmethod
    def seeks(self, relation: Relation, column: Column) -> bool:
        """Whether an index gives the rows in this column's order."""

    @abstractmethod
    def estimate_rows(self, relation: Relation) -> int | None: ...

    @abstractmethod
    def signature(self, entry: Entry) -> object:
        """Differs once a column is added, dropped or retyped, or another table has the name. False if none has."""

    def definition(self, entry: Entry) -> str:
        """A view's SQL, if this account may see it."""
        return ""

    def is_internal(self, entry: Entry) -> bool:
        """Whether the database keeps this table for itself, so that no pattern means it."""
        return False

    def query_columns(self, query: Relation) -> tuple[Column, ...]:
        return tuple(self.described_column(query, described) for described in self.described(query))

    def described(self, query: Relation) -> list[Any]:
        described = self._description(query)
        for name, count in Counter(each[0] for each in described).items():
            if count > 1:
                raise Fault(f'The query "{query.entry.name}" gives two columns named "{name}"', "Rename one with AS.")
        return described

    def _description(self, query: Relation) -> list[Any]:
        return self.connection.description(f"{query.prelude}SELECT * FROM {query.sql} t WHERE 1 = 0")

    def described_column(self, query: Relation, described: Any) -> Column:
        """A query's column, from what ODBC says of it."""
        name, python_type, _, _, precision, *_ = described
        if python_type is float and precision in _SINGLE_PRECISIONS:
            return Column(name, Kind.OTHER, "real")
        return Column(name, *_DESCRIBED.get(python_type, (Kind.OTHER, "other")))

    # Names

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def qualified(self, entry: Entry) -> str:
        return f"{self.quote(entry.schema)}.{self.quote(entry.name)}"

    def ref(self, column: Column) -> str:
        # Qualified, or SQLite would take a name that it does not know for a string.
        return f"t.{self.quote(column.name)}"

    def create_index(self, relation: Relation, column: Column) -> str:
        return f"CREATE INDEX {self.index_name(relation, column)} ON {relation.sql} ({self.quote(column.name)});"

    def index_name(self, relation: Relation, column: Column) -> str:
        return self.quote(f"{relation.entry.name[:35]}_{column.name[:20]}_idx")

    # Values

    @abstractmethod
    def value(self, column: Column, ref: str) -> Selected:
        """Selects `ref`, which has the column's type, without loss."""

    def raw(self, column: Column, ref: str) -> Selected:
        """As `value`, but in the form that `bound` takes back. An instant is in UTC, with no offset."""
        return self.value(column, ref)

    def bundles(self, columns: Sequence[Column]) -> list[Bundle]:
        """Those of the columns that are faster to fetch together."""
        return []

    def gather(self, selected: Column | Bundle) -> str | None:
        """An aggregate, with {} for its argument, that brings a whole column in one cell, if one does so exactly.

        It gives a JSON array of what the driver would have fetched; for a bundle, its cells joined.
        """
        return None

    def gather_texts(self, column: Column) -> tuple[str, Callable[[Any], Sequence[str | None]]] | None:
        """As `gather`, where there is a faster way for a column of text, with what turns the cell into its values."""
        return None

    def gather_times(self, column: Column) -> tuple[str, Callable[[Any], Sequence[str]]] | None:
        """As `gather`, of a column whose times are all readable, with what turns the cell into the texts of `raw`."""
        return None

    # Conditions

    @abstractmethod
    def bound(self, column: Column, raw: object) -> Sql:
        """A value to compare with the column, typed so that its index can serve."""

    def argument(self, kind: str, value: int | str) -> Sql:
        """The value of a placeholder of this type. A GUID comes as text, and a boolean as 0 or 1."""
        return Sql(f"CAST(? AS {self.argument_types[kind]})" if self.argument_types else "?", (value,))

    def compare(self, column: Column, operator: str, raw: object) -> Sql:
        return sql(f"{self.ref(column)} {operator} ", self.bound(column, raw))

    def extent(self, column: Column) -> tuple[int, int | None]:
        """The least readable local time that a dated column can hold, and the first that it cannot, if there is one."""
        return FIRST_TIME, None

    def real_date(self, column: Column) -> str | None:
        """Where a date column can hold days that do not exist, the condition that a row's does."""
        return None

    def pageable(self, column: Column) -> tuple[Sql, Sql]:
        """Conditions for the rows whose value `bound` can take back, and for all the others."""
        return Sql(f"{self.ref(column)} IS NOT NULL"), Sql(f"{self.ref(column)} IS NULL")

    @abstractmethod
    def as_number(self, ref: str) -> str | None:
        """The number that a text spells, if the database can tell. Other text raises no error."""

    @abstractmethod
    def digest(self, refs: Sequence[str]) -> list[str]:
        """Aggregates, of which one changes when any of these values does."""

    # Digests of spans

    def row_hash(self, columns: Sequence[Column], salt: int) -> str | None:
        """An integer of at least 60 bits that differs with the salt, and whenever what `value` gives of a column does.

        None if the database has no such hash. Nothing may be cut short: where a row is too long, the hash is NULL or
        an error.
        """
        return None

    def fetched_hash(self, row_hash: str) -> Selected:
        """Selects it as an integer."""
        return Selected(row_hash)

    def gather_hashes(self, columns: Sequence[Column], salt: int) -> tuple[str, list[str]] | None:
        """As `gather` of `fetched_hash`, with a {} for each of some expressions. Those may be selected already."""
        return None

    def hash_total(self, row_hash: str) -> str:
        """The exact sum, as text."""
        raise NotImplementedError

    # Statements

    def select(self, what: str, source: str, where: Sql, order: str = "", limit: int = 0, skip: int = 0) -> Sql:
        tail = f"{order and ' ORDER BY '}{order}{f' LIMIT {limit}' if limit else ''}{f' OFFSET {skip}' if skip else ''}"
        return sql(f"SELECT {what} FROM {source} t WHERE ", where, tail)

    def fetch(self, relation: Relation, statement: Sql) -> Rows:
        """Runs a statement on a table or a query."""
        return self.connection.rows(sql(relation.prelude, statement), patiently=True)

    def fetch_again(self, relation: Relation, statement: Sql) -> Rows:
        """As `fetch`, for a statement of one short row that each poll or each piece of a read repeats."""
        return self.fetch(relation, statement)

    def answers(self, relation: Relation, questions: Sequence[Sql]) -> Sequence[Any]:
        """The one value of each statement, or None where it gives no row."""
        if self.conservative or len(questions) == 1:
            return [found[0][0] if (found := self.fetch(relation, each)) else None for each in questions]
        return tuple(self.fetch(relation, sql("SELECT ", subqueries(questions), self.from_nothing))[0])

    def stream(self, relation: Relation, statement: Sql, size: int) -> Generator[Rows, None, None]:
        """The rows of a statement that may have very many."""
        return self.connection.stream(statement, size)

    # Procedures

    def call(self, name: str, arguments: Sql) -> Sql:
        return sql(f"{{CALL {name}(", arguments, ")}")

    def moment(self, time: datetime, is_instant: bool) -> Sql:
        """An argument for a parameter of any type that takes a time. An instant is in UTC."""
        return Sql("?", (time,))

    def results(self, relation: Relation, call: Sql) -> Generator[tuple[Rows, Rows], None, None]:
        """As `Connection.results`."""
        try:
            yield from self.connection.results(call)
        finally:
            if self.after_call:
                with suppress(Fault):  # the transaction ends with its connection
                    self.connection.rows(self.after_call)
