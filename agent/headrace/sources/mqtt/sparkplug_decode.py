"""What a Sparkplug B payload says, as chapter 6 of the Sparkplug 3.0 specification encodes it."""

import struct
import zlib
from collections.abc import Iterable, Iterator

from google.protobuf.message import DecodeError

from headrace.batches.by_path import BAD, GOOD, UNCERTAIN
from headrace.batches.values import Value, shortest_single
from headrace.clients import json
from headrace.connector.contract import Label
from headrace.sources.mqtt.limits import MAX_DEPTH, MAX_PAYLOAD_BYTES, MAX_VALUES, BadPayload
from headrace.timestamps.results import END_OF_TIME, FIRST_TIME
from headrace.timestamps.units import iso
from headrace_proto.v1.sparkplug_pb2 import (
    SparkplugCell,
    SparkplugDataSet,
    SparkplugMetric,
    SparkplugPayload,
    SparkplugProperty,
)

REBIRTH = "Node Control/Rebirth"
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}
_BOOLEAN, _DATE_TIME = 11, 13
_FLOATS, _BOOLEANS, _STRINGS, _DATE_TIMES = 30, 32, 33, 34
_PACKED = dict(zip(range(22, 32), "bhiqBHIQfd", strict=True)) | {_DATE_TIMES: "q"}
_STALE = 500
_LABEL_LENGTH = 1000


def parse(data: bytes) -> SparkplugPayload:
    try:
        payload = SparkplugPayload.FromString(data)
        if payload.uuid == "SPBV1.0_COMPRESSED":  # Eclipse Tahu's envelope, around deflate or gzip
            inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            inflated = inflater.decompress(payload.body, MAX_PAYLOAD_BYTES)
            if not inflater.eof:
                raise BadPayload(f"it is cut short, or unpacks to over {MAX_PAYLOAD_BYTES >> 20} MB")
            payload = SparkplugPayload.FromString(inflated)
    except (DecodeError, zlib.error):
        raise BadPayload("it is not Sparkplug B") from None
    if _count(payload.metrics, 1) > MAX_VALUES:
        raise BadPayload(f"it has over {MAX_VALUES:,} values")
    return payload


def _count(metrics: Iterable[SparkplugMetric], depth: int) -> int:
    if depth > MAX_DEPTH:
        raise BadPayload(f"it is nested more than {MAX_DEPTH} levels deep")
    return sum(_count(m.template_value.metrics, depth + 1) if is_template(m) else 1 for m in metrics)


def is_template(metric: SparkplugMetric) -> bool:
    return metric.HasField("template_value")


def rebirth_request(now: int) -> bytes:
    request = SparkplugMetric(name=REBIRTH, timestamp=now // 1000, datatype=_BOOLEAN, boolean_value=True)
    return SparkplugPayload(timestamp=now // 1000, metrics=[request]).SerializeToString()


def bd_seq(payload: SparkplugPayload) -> int | None:
    return next((m.long_value or m.int_value for m in payload.metrics if m.name == "bdSeq"), None)


def needs_type(metric: SparkplugMetric) -> bool:
    """Only the type tells whether an integer has a sign, and what bytes hold."""
    return metric.WhichOneof("value") in ("int_value", "long_value", "bytes_value") and not metric.is_null


def value_of(metric: SparkplugMetric, datatype: int) -> Value:
    if metric.is_null:
        return None
    if metric.HasField("dataset_value"):
        return json.dumps(list(_rows(metric.dataset_value))).decode()
    if metric.HasField("bytes_value"):
        is_array = datatype in _PACKED or datatype in (_BOOLEANS, _STRINGS)
        return json.dumps(_array(metric.bytes_value, datatype)).decode() if is_array else metric.bytes_value.hex()
    return _scalar(metric, datatype)


def _scalar(holder: SparkplugMetric | SparkplugCell, datatype: int) -> Value:
    field = holder.WhichOneof("value")
    if field == "float_value":
        return shortest_single(holder.float_value)
    if field == "string_value":
        return _text(holder.string_value)
    if field not in ("int_value", "long_value"):
        return getattr(holder, field) if field else None
    number = holder.int_value or holder.long_value
    if datatype == _DATE_TIME:
        return _date_time(_signed(number, 64))
    # Some publishers extend the sign through the whole field, and some do not.
    bits = min(_SIGNED_BITS.get(datatype, 0), 32 if field == "int_value" else 64)
    return _signed(number, bits) if bits else number


def _signed(number: int, bits: int) -> int:
    half = 1 << (bits - 1)
    return (number + half) % (2 * half) - half


def _date_time(milliseconds: int) -> Value:
    return iso(milliseconds * 1000) if FIRST_TIME <= milliseconds * 1000 < END_OF_TIME else milliseconds


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _rows(table: SparkplugDataSet) -> Iterator[dict[str, Value]]:
    columns, types = table.columns[:], table.types[:]
    if len(table.rows) * sum(len(name) + 8 for name in columns) > MAX_PAYLOAD_BYTES:
        raise BadPayload(f"a data set would be over {MAX_PAYLOAD_BYTES >> 20} MB as text")
    for row in table.rows:
        if not len(row.elements) == len(types) == len(columns):
            raise BadPayload("a data set's rows do not fit its columns")
        yield dict(zip(columns, map(_scalar, row.elements, types), strict=True))


def _array(data: bytes, datatype: int) -> list[Value]:
    count = int.from_bytes(data[:4], "little") if datatype == _BOOLEANS else 0
    size = struct.calcsize("<" + _PACKED.get(datatype, "B"))
    if (data.count(0) if datatype == _STRINGS else count or len(data) // size) > MAX_VALUES:
        raise BadPayload(f"an array has over {MAX_VALUES:,} values")
    if datatype == _STRINGS:
        return [_text(text) for text in data.removesuffix(b"\0").split(b"\0")] if data else []
    if len(data) % size or count > max(0, len(data) - 4) * 8:
        raise BadPayload("an array is cut short")
    if datatype == _BOOLEANS:
        return [bool(data[4 + index // 8] & 0x80 >> index % 8) for index in range(count)]
    numbers = struct.unpack(f"<{len(data) // size}{_PACKED[datatype]}", data)
    if datatype == _FLOATS:
        return list(map(shortest_single, numbers))
    return list(map(_date_time, numbers) if datatype == _DATE_TIMES else numbers)


def _properties(metric: SparkplugMetric) -> dict[str, SparkplugProperty]:
    return dict(zip(map(str.casefold, metric.properties.keys), metric.properties.values, strict=False))


def quality_of(metric: SparkplugMetric) -> int:
    """Sparkplug has 0, 192 and 500. Other OPC codes pass, and what is not understood is never good."""
    stated = _properties(metric).get("quality") if metric.HasField("properties") else None
    if stated is None or not stated.WhichOneof("value"):
        return GOOD
    code = stated.int_value or stated.long_value
    return UNCERTAIN if code == _STALE or stated.HasField("string_value") else code if code <= 255 else BAD


def limit_quality(member: SparkplugMetric, quality: int) -> None:
    """A member is no better than its template."""
    if quality < quality_of(member):
        member.properties.keys.append("Quality")
        member.properties.values.add(int_value=quality)


def label_of(metric: SparkplugMetric) -> Label:
    texts = {name: stated.string_value for name, stated in _properties(metric).items()}
    description = texts.get("description") or texts.get("documentation") or metric.metadata.description
    return Label(_text(description)[:_LABEL_LENGTH], _text(texts.get("engunit", b""))[:_LABEL_LENGTH])
