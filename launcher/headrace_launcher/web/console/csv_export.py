"""CSV files that a spreadsheet can open without running anything."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from urllib.parse import quote

from starlette.responses import Response, StreamingResponse

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0d\uff0b\uff1d\uff20]")
_ROWS_A_CHUNK = 1000


def _inert(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def as_csv(rows: Iterable[Sequence[str]]) -> Iterator[bytes]:
    """Every cell is quoted, or a spreadsheet that splits at semicolons would find a cell's start inside another."""
    rest = iter(rows)
    while some := list(islice(rest, _ROWS_A_CHUNK)):
        text = io.StringIO()
        csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_inert, row) for row in some)
        yield text.getvalue().encode(errors="replace")


def download(name: str, chunks: Iterable[bytes]) -> Response:
    """`chunks` are taken on a thread. Without the byte order mark, Excel would not read them as UTF-8."""
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name[-150:], safe='')}.csv"}
    return StreamingResponse(chain([codecs.BOM_UTF8], chunks), media_type="text/csv", headers=headers)
