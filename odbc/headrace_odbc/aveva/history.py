"""The tags that match one filter, and their history."""

from array import array
from collections.abc import Generator, Sequence
from contextlib import closing
from datetime import datetime
from typing import Any

from headrace.batches.by_path import GOOD
from headrace.batches.values import Value, shortest_single
from headrace.connector.contract import Label, Note, Statement
from headrace.connector.tags import Sample, TagTable
from headrace.connector.windows import GOOD_ROWS, TooMany
from headrace.timestamps.units import to_datetime, to_micros
from headrace_odbc.aveva.client import querying
from headrace_odbc.client.connection import Connection
from headrace_odbc.client.sql_text import Sql

MOST_ROWS = 2 * GOOD_ROWS
_MOST_NAMES = 500  # SQL Server binds 2,100 values at most
_FETCH_ROWS = 5000
# The historian repeats each tag's last value at the start of a range, so the range starts before what is wanted.
_MARGIN = 10_000
_DISCRETE, _STRING = 2, 3
_SINGLES, _INTEGER = (1, 2), 3
_NO_DATA = 65536
"""The QualityDetail of a row that the historian makes up where it has stored nothing."""
_OPC_BY_QUALITY = {0: GOOD, 16: 64}

_TAGS = """SELECT t.TagName, t.Description, u.Unit, t.TagType, a.RawType FROM dbo.Tag t
LEFT JOIN dbo.AnalogTag a ON a.TagName = t.TagName LEFT JOIN dbo.EngineeringUnit u ON u.EUKey = a.EUKey
WHERE t.TagType IN (1, 2, 3) AND t.TagName LIKE ?"""
# REMOTE makes SQL Server hand the names to the historian. Text comes as bytes: a driver fails on half a surrogate pair.
_HISTORY = """SELECT TOP ({}) t.TagName, CONVERT(varchar(27), h.DateTime, 121), h.Value,
CAST(CAST(CASE WHEN t.TagType = 3 THEN h.vValue END AS nvarchar(4000)) AS varbinary(8000)),
h.OPCQuality, h.Quality, h.QualityDetail
FROM dbo.Tag t INNER REMOTE JOIN dbo.History h ON h.TagName = t.TagName
WHERE t.TagType IN (1, 2, 3) AND t.TagName {} AND h.DateTime > ? AND h.DateTime < ?
AND h.wwRetrievalMode = 'Full' AND h.wwTimeZone = 'UTC'"""


class TopicTable(TagTable):
    def __init__(self, connection: Connection, tag_filter: str, overlap: float) -> None:
        super().__init__(tag_filter, {}, self._history, overlap=overlap)
        self._connection, self._filter = connection, tag_filter
        self._types: dict[str, tuple[int, int | None]] = {}

    def list_tags(self) -> None:
        with querying(self._connection):
            rows = self._connection.rows(Sql(_TAGS, (self._filter,)))
        self._types = {tag: (tag_type, raw_type) for tag, _, _, tag_type, raw_type in rows}
        # "None" is the historian's unit for a tag that has none.
        self.labels = {tag: Label(text or "", "" if unit in (None, "None") else unit) for tag, text, unit, *_ in rows}
        remedy = "In tagFilter, % is any text and _ any one character. * and ? are not wildcards."
        self.troubles = [] if rows else [Note(f'No tag matches "{self._filter}".', remedy, warning=True)]

    def statements(self, columns: Sequence[str]) -> list[Statement]:
        return [Statement("catalog", _TAGS), Statement("poll", _HISTORY.format(MOST_ROWS + 1, "LIKE ?"))]

    def _history(self, tags: Sequence[str], low: int, high: int) -> Generator[list[Sample], None, None]:
        if len(tags) == len(self._types) or len(tags) > _MOST_NAMES:
            condition, names = "LIKE ?", [self._filter]
        else:
            condition, names = f"IN ({', '.join('?' * len(tags))})", list(tags)
        query = Sql(_HISTORY.format(MOST_ROWS + 1, condition), (*names, to_datetime(low - _MARGIN), to_datetime(high)))
        wanted, samples, count = self._types.keys() & tags, [], 0
        # Read to the end in one step, since the connection can do nothing else meanwhile.
        with querying(self._connection), closing(self._connection.stream(query, _FETCH_ROWS)) as pages:
            for rows in pages:
                count += len(rows)
                samples += [self._sample(row) for row in rows if row[0] in wanted and row[-1] != _NO_DATA]
        if count > MOST_ROWS:
            raise TooMany
        yield samples

    def _sample(self, row: Any) -> Sample:
        tag, time, number, text, opc, quality, _ = row
        tag_type, raw_type = self._types[tag]
        if tag_type == _STRING:
            value = None if text is None else text.decode("utf-16-le", "replace")
        else:
            value = _as_stored(number, tag_type, raw_type)
        # The high byte of an OPC quality is the vendor's.
        code = _OPC_BY_QUALITY.get(quality, 0) if opc is None else opc & 0xFF
        return Sample(tag, to_micros(datetime.fromisoformat(time)), value, code)


def _as_stored(number: float | None, tag_type: int, raw_type: int | None) -> Value:
    """History gives every number as a double. One that scaling has taken out of its tag's type stays so."""
    if number is None:
        return None
    if tag_type == _DISCRETE and number in (0, 1):
        return bool(number)
    if raw_type == _INTEGER and number.is_integer():
        return int(number)
    if raw_type in _SINGLES and array("f", [number])[0] == number:
        return shortest_single(number)
    return number
