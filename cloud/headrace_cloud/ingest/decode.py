"""A Kafka record of either format as lines of JSON, one for each value. Both formats land by way of those.

The members of one value's JSON, checked and made ready for PostgreSQL. No number passes through a float.
"""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import orjson
from google.protobuf.message import DecodeError

from headrace.batches.records import json_lines
from headrace.targets.kafka.client import FORMAT_HEADER, VERSION, VERSION_HEADER
from headrace_proto.v1 import batch_pb2
from headrace_proto.v1.batch_pb2 import Batch, Values

NUMBER = rb"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?"
MAX_EXPANDED_BYTES = 256 * 2**20
_LINE_BYTES = 200
_IS_NUMBER = re.compile(NUMBER.decode(), re.ASCII).fullmatch
_KINDS = set(batch_pb2.Kind.values()) - {batch_pb2.KIND_UNSPECIFIED}


class Unstorable(Exception):
    """A record or a value that will never land, however often it is tried."""


def lines_of(value: bytes | None, headers: Mapping[str, object]) -> Iterable[bytes]:
    if (version := headers.get(VERSION_HEADER, VERSION)) != VERSION:
        raise Unstorable(f"Its {VERSION_HEADER} is {_shown(version)}, and this Headrace knows only {_shown(VERSION)}")
    if not value:
        raise Unstorable("It is empty")
    form = headers.get(FORMAT_HEADER)
    # Not the line feed: that is the first byte of a batch.
    if form == b"json" or (form is None and value.removeprefix(BOM_UTF8).lstrip(b" \t\r").startswith(b"{")):
        return (value,)
    if form not in (None, b"protobuf"):
        raise Unstorable(f"Its {FORMAT_HEADER} is {_shown(form)}, which this Headrace does not know")
    try:
        batch = Batch.FromString(value)
    except DecodeError:
        raise Unstorable("It is not a Headrace batch") from None
    _check(batch)
    return json_lines(batch)


def _shown(header: object) -> str:
    return repr(header).removeprefix("b")[:40]


def _check(batch: Batch) -> None:
    """`json_lines` trusts its batch. Columns of unequal length would put values at the wrong instants."""
    if not batch.site_name or batch.kind not in _KINDS:
        raise Unstorable("It is not a Headrace batch of a known kind")
    rows, series = len(batch.ts_deltas), len(batch.series)
    is_retraction = batch.kind == batch_pb2.KIND_RETRACT
    fields = [field for point in batch.points for field in (*point.fields, *point.meta)]
    columns = [point.values for point in batch.points if not (point.fields or is_retraction)]
    if not (
        {len(batch.seq), len(batch.quality), len(batch.descriptions)} <= {0, rows}
        and {len(batch.series_units), len(batch.series_descriptions)} <= {0, series}
        and len(batch.ts_end) == (rows if is_retraction else 0)
        and len(batch.series_index) == (rows if series else 0)
        and max(batch.series_index, default=-1) < series
        and all(doubt.row < rows for doubt in batch.doubts)
        and all(_is_whole(values, rows) for values in [*columns, *(field.values for field in fields)])
    ):
        raise Unstorable("Its columns do not fit its rows, or a decimal is not a number")

    # Each value repeats the names and labels, so a small batch can stand for a vast amount of text.
    shared = [batch.site_name, batch.source, batch.table, batch.folder, batch.device_id, batch.device_model]
    of_row = _LINE_BYTES + sum(map(len, [*shared, batch.protocol]))
    of_point = rows * of_row + sum(map(len, batch.descriptions))
    for texts in filter(None, (batch.series, batch.series_units, batch.series_descriptions)):
        of_point += sum(map(list(map(len, texts)).__getitem__, batch.series_index))
    own = sum(len(point.name) + len(point.unit) + len(point.description) for point in batch.points)
    own += sum(len(field.name) + len('"":null,') for field in fields)
    if of_point * len(batch.points) + rows * own > MAX_EXPANDED_BYTES:
        raise Unstorable(f"Its values would take over {MAX_EXPANDED_BYTES >> 20} MB")


def _is_whole(values: Values, rows: int) -> bool:
    lengths = [len(values.doubles), len(values.integers), len(values.decimals), len(values.booleans), len(values.texts)]
    if not all(map(_IS_NUMBER, values.decimals)):
        return False
    if types := values.types:
        counts = [types.count(code) for code in range(len(lengths) + 1)]
        return len(types) == sum(counts) == rows and counts[1:] == lengths
    return sum(lengths) == max(lengths) in (0, rows)


INSTANTS = range(-62_135_596_800_000_000, 253_402_300_800_000_000)
"""The years 1 to 9999, which every client of the database can read."""
MAX_NAME_BYTES = 2000
"""PostgreSQL indexes no entry of more than 2,704 bytes."""
NULL = rb"\N"
_BIGINTS = range(-(2**63), 2**63)
_COPY_ESCAPES = str.maketrans({"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"})


def _integer(text: str) -> int | orjson.Fragment:
    return int(text) if len(text) <= 20 and int(text) in _BIGINTS else orjson.Fragment(text)


def _refuse_constant(text: str) -> NoReturn:
    raise ValueError(text)


_parse = json.JSONDecoder(parse_float=orjson.Fragment, parse_int=_integer, parse_constant=_refuse_constant).decode


class Members:
    def __init__(self, line: bytes) -> None:
        try:
            members = _parse(line.decode("utf-8-sig"))
            orjson.dumps(members)  # refuses half a surrogate pair, and nesting past 254 levels
        except (ValueError, RecursionError, orjson.JSONEncodeError):
            raise Unstorable("It is not JSON in UTF-8, or it nests too deeply") from None
        if not isinstance(members, dict):
            raise Unstorable("It is not a JSON object")
        self.given: dict[str, Any] = members

    def text(self, name: str) -> str | None:
        text = self.given.get(name)
        if text is not None and not isinstance(text, str):
            raise Unstorable(f"Its {name} is not text")
        if text and "\0" in text:
            raise _holds_nul(name)
        return text

    def point(self) -> tuple[str, str]:
        site, path = self.text("siteName"), self.text("path")
        if not (site and path):
            raise Unstorable("It lacks a siteName or a path")
        if len((site + path).encode()) > MAX_NAME_BYTES:
            raise Unstorable(f"Its siteName and path are over {MAX_NAME_BYTES:,} bytes long")
        return site, path

    def integer(self, name: str, default: int | None = None) -> int:
        number = self.given.get(name, default)
        if type(number) is not int:
            raise Unstorable(f"Its {name} is missing, or is not an integer of 64 bits")
        return number

    def instant(self, name: str) -> int:
        if (instant := self.integer(name)) not in INSTANTS:
            raise Unstorable(f"Its {name}, {instant}, is outside the years 1 to 9999")
        return instant

    def json(self, name: str) -> bytes:
        text = orjson.dumps(self.given.get(name))
        if rb"\u0000" in text.replace(rb"\\", b""):
            raise _holds_nul(name)
        return text

    # The rest give fields in the text format of COPY.

    def text_field(self, name: str) -> bytes:
        return NULL if (text := self.text(name)) is None else text.translate(_COPY_ESCAPES).encode()

    def instant_field(self, name: str) -> bytes:
        return NULL if self.given.get(name) is None else b"%d" % self.instant(name)

    def json_field(self, name: str) -> bytes:
        return NULL if self.given.get(name) is None else self.json(name).replace(b"\\", rb"\\")


def _holds_nul(name: str) -> Unstorable:
    return Unstorable(f"Its {name} holds a NUL character, which PostgreSQL cannot store")
