"""A cheap look at a table's newest rows, to learn whether they are worth reading."""

import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from headrace.connector.contract import Probe
from headrace_odbc.client.schema import Column
from headrace_odbc.client.sql_text import Sql, all_of, select_list, sql, subqueries
from headrace_odbc.reader.access_path import AccessPath
from headrace_odbc.reader.where import Selection


class Prober:
    def __init__(self, access: AccessPath, time_columns: Sequence[Column]) -> None:
        self._access = access
        dialect, column = access.dialect, access.filter.column
        self._refs = list(dict.fromkeys(map(dialect.ref, time_columns)))
        if access.filter.sorted:
            summary = [dialect.raw(column, f"{end}({self._refs[0]})").expression for end in ("MIN", "MAX")]
        else:  # the newest value may be neither the least nor the greatest
            summary = dialect.digest(self._refs)
        self._summary = select_list(*summary, first=2)
        # An idle table is asked the same each second. A filter that is not exact may depend on the date.
        self._conditions = lru_cache(1 if access.filter.exact else 0)(self._spell_conditions)

    def probe(self, low: int | None, split: int | None) -> Probe:
        return self.probe_and_ask(low, split, ())[0]

    def probe_and_ask(self, low: int | None, split: int | None, questions: Sequence[Sql]) -> tuple[Probe, list[Any]]:
        """Also gives the one value of each of these statements, or none at all if the table took no statement."""
        selection, older = self._conditions(low, split)
        rows = older_rows = checksum = 0
        answers: list[Any] = []
        asked = sql(subqueries(questions), ", ") if questions else ""
        head = sql(
            f"SELECT {self._access.dialect.count}(*) AS c0, ", older, " AS c1, ", asked, f"{self._summary} FROM "
        )
        for found in self._summaries(head, selection):
            answers = answers or list(found[2 : 2 + len(questions)])
            if found[0]:
                rows, older_rows = rows + int(found[0]), older_rows + int(found[1])
                checksum = zlib.crc32(" ".join(map(str, found[2 + len(questions) :])).encode(), checksum)
        return Probe(older_rows, (rows, checksum)), answers

    def _spell_conditions(self, low: int | None, split: int | None) -> tuple[Selection, Sql]:
        """The rows from `low` on, and what counts those before `split`."""
        readable, count = self._access.filter.readable, self._access.dialect.count
        older = Sql("0") if split is None else sql(f"{count}(CASE WHEN ", readable(low, split).where, " THEN 1 END)")
        return readable(low, None), older

    def _summaries(self, head: Sql, selection: Selection) -> Iterator[Any]:
        access = self._access
        dialect, slicer, source = access.dialect, access.slicer, access.relation.sql
        if access.scan_blocks_writers(selection):
            pieces: Iterator[Sql] = (all_of(window.where, selection.where) for window in slicer.by_key())
        elif dialect.reading_blocks_writers and access.seeks and selection.narrow:
            few = dialect.select(", ".join(self._refs), source, selection.where, limit=slicer.scan_rows)
            found = dialect.fetch(access.relation, sql(head, "(", few, ") t"))[0]
            if int(found[0]) < slicer.scan_rows:
                yield found
                return
            column, rows = access.filter.column, slicer.scan_rows
            pieces = (cut.range.where for whole in selection.ranges for cut in slicer.by_value(column, whole, rows))
        else:
            pieces = iter([selection.where])
        for where in pieces:
            yield dialect.fetch_again(access.relation, sql(head, f"{source} t WHERE ", where))[0]
