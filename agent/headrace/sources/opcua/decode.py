"""Decodes values (OPC UA Part 6, 5.2) straight into what is sent.

Pushed values, present values and history all come through here, so that one value is always the same sample.
"""

import dataclasses
import math
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple

from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.ua.ua_binary import Primitives, nodeid_from_binary, struct_from_binary, unpack_uatype

from headrace.batches.values import Value, shortest_single
from headrace.clients.json import dumps
from headrace.sources.opcua.client import GARBLED
from headrace.sources.opcua.status_codes import name_of
from headrace.sources.opcua.structures import StructDefinitions
from headrace.timestamps.units import iso, to_micros

_FIRST, _LAST = to_micros(datetime(1601, 1, 1)), to_micros(datetime(9999, 12, 31, 23, 59, 59))
_MAX_DEPTH = 50
_MAX_DECIMAL_BYTES = 1000
_DECIMAL = ua.NodeId(ua.ObjectIds.Decimal)
_STRUCTURE, _DATA_VALUE, _VARIANT = 22, 23, 24
_UNIONS = (ua.StructureType.Union, ua.StructureType.UnionWithSubtypedValues)
_SUBTYPED = (ua.StructureType.StructureWithSubtypedValues, ua.StructureType.UnionWithSubtypedValues)
int32: Callable[[Buffer], int] = Primitives.Int32.unpack
uint32: Callable[[Buffer], int] = Primitives.UInt32.unpack
_int64: Callable[[Buffer], int] = Primitives.Int64.unpack


class DataValue(NamedTuple):
    value: Value
    status: int
    instant: int | None
    """The source's timestamp, else the server's."""


def clean(text: str) -> str:
    """The library keeps bytes that are not UTF-8 as lone surrogates, which no batch can hold."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def instant(data: Buffer) -> int | None:
    """Both ends of the range mean "none", and so does the 1970 of a clock that was never set."""
    micros = _int64(data) // 10 + _FIRST
    return micros if 0 < micros < _LAST else None


def wrapped(data: Buffer) -> tuple[ua.NodeId, Buffer]:
    """An ExtensionObject's encoding and body."""
    encoding = nodeid_from_binary(data)
    return encoding, Buffer(data.read(max(0, int32(data))) if data.read(1)[0] else b"")


def _time(data: Buffer) -> str | None:
    micros, tenths = divmod(_int64(data), 10)
    if micros <= 0:
        return None
    if not tenths or micros + _FIRST >= _LAST:
        return iso(min(micros + _FIRST, _LAST))
    whole, _, fraction = iso(micros + _FIRST).removesuffix("Z").partition(".")
    return f"{whole}.{fraction:0<6}{tenths}Z"


def _plain(value: Any) -> Any:
    """One of the library's objects as JSON would hold it."""
    match value:
        case Enum():
            return value.value
        case None | int() | float():
            return value
        case bytes():
            return value.hex()
        case list():
            return list(map(_plain, value))
        case datetime():
            return iso(to_micros(value))
        case ua.NodeId() | ua.QualifiedName():
            return clean(value.to_string())
        case ua.StatusCode():
            return name_of(value.value)
        case ua.LocalizedText():
            return _plain(value.Text)
        case ua.Variant() | ua.XmlElement() | ua.DataValue():
            return _plain(value.Value)
        case _ if dataclasses.is_dataclass(value):
            return {each.name: _plain(getattr(value, each.name)) for each in dataclasses.fields(value) if each.init}
    return clean(str(value))


def _by_library(kind: ua.VariantType) -> Callable[[Buffer], Any]:
    if ua.VariantType.Boolean.value <= kind.value <= ua.VariantType.Double.value:
        return getattr(Primitives, kind.name).unpack  # type: ignore[no-any-return]
    return lambda data: _plain(unpack_uatype(kind, data))


_SCALARS = {kind.value: _by_library(kind) for kind in ua.VariantType} | {
    ua.VariantType.Float.value: lambda data: shortest_single(Primitives.Float.unpack(data)),
    ua.VariantType.DateTime.value: _time,
}


class Decoder:
    def __init__(self, layouts: StructDefinitions, undecoded: Callable[[str], None]) -> None:
        """`undecoded` is told the encoding of each structure that has to be sent as its bytes."""
        self._layouts, self._undecoded = layouts, undecoded

    def reading(self, data: Buffer) -> DataValue:
        value, status, when = self._data_value(data, 0)
        if isinstance(value, list | dict):
            value = dumps(value).decode()
        elif isinstance(value, float) and not math.isfinite(value):
            value = None
        return DataValue(value, status, when)

    def _data_value(self, data: Buffer, depth: int) -> tuple[Any, int, int | None]:
        has = data.read(1)[0]
        value = self._variant(data, depth) if has & 0x01 else None
        status = uint32(data) if has & 0x02 else 0
        at_source = instant(data) if has & 0x04 else None
        if has & 0x10:  # picoseconds
            data.skip(2)
        at_server = instant(data) if has & 0x08 else None
        if has & 0x20:
            data.skip(2)
        return value, status, at_source or at_server

    def _variant(self, data: Buffer, depth: int) -> Any:
        head = data.read(1)[0]
        if not head & 0x80:
            return self._built_in(head & 0x3F, data, depth)
        elements = _array(data, int32(data), lambda: self._built_in(head & 0x3F, data, depth))
        return _nested(elements, _dimensions(data)) if head & 0x40 else elements

    def _built_in(self, kind: int, data: Buffer, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError(f"a value is nested more than {_MAX_DEPTH} deep")
        if kind == _STRUCTURE:
            return self._wrapped_structure(data, depth + 1)
        if kind == _DATA_VALUE:
            return self._data_value(data, depth + 1)[0]
        if kind == _VARIANT:
            return self._variant(data, depth + 1)
        return _SCALARS.get(kind, _SCALARS[ua.VariantType.ByteString.value])(data)

    def _wrapped_structure(self, data: Buffer, depth: int) -> Any:
        """Its length is known, so one that cannot be decoded costs no other value."""
        encoding, body = wrapped(data)
        if encoding.is_null():
            return None
        try:
            return self._body(encoding, body.copy(), depth)
        except GARBLED:
            self._undecoded(_plain(encoding))
            return {"TypeId": _plain(encoding), "Body": bytes(body).hex()}

    def _body(self, encoding: ua.NodeId, body: Buffer, depth: int) -> Any:
        if encoding == _DECIMAL and len(body) <= _MAX_DECIMAL_BYTES:
            scale = Primitives.Int16.unpack(body)
            return Decimal(f"{int.from_bytes(bytes(body), 'little', signed=True)}E{-scale}")
        if not encoding.NamespaceIndex and encoding in ua.extension_objects_by_typeid:
            return _plain(struct_from_binary(ua.extension_objects_by_typeid[encoding], body))
        fields = self._structure(self._layouts.of_encoding(encoding).structure, body, depth)
        if body:
            raise ValueError("a structure is longer than its definition")
        return fields

    def _structure(self, definition: ua.StructureDefinition | None, data: Buffer, depth: int) -> dict[str, Any]:
        if definition is None or depth > _MAX_DEPTH:
            raise ValueError("a structure has no definition, or no end")
        fields, kind = definition.Fields, definition.StructureType
        if kind in _UNIONS:
            chosen = uint32(data)
            fields = fields[max(0, chosen - 1) : chosen]
        elif kind == ua.StructureType.StructureWithOptionalFields:
            mask, optional = uint32(data), [each.Name for each in fields if each.IsOptional]
            fields = [each for each in fields if not each.IsOptional or mask >> optional.index(each.Name) & 1]
        return {clean(each.Name or ""): self._field(each, kind in _SUBTYPED, data, depth + 1) for each in fields}

    def _field(self, field: ua.StructureField, may_be_subtype: bool, data: Buffer, depth: int) -> Any:
        built_in, definition = self._layouts.of_type(field.DataType)
        if may_be_subtype and field.IsOptional:
            built_in, definition = _STRUCTURE if built_in in (0, _STRUCTURE) else _VARIANT, None

        def one() -> Any:
            is_inline = definition or not built_in
            return self._structure(definition, data, depth) if is_inline else self._built_in(built_in, data, depth)

        if field.ValueRank < 1:
            return one()
        if field.ValueRank == 1:
            return _array(data, int32(data), one)
        dimensions = _dimensions(data)
        return _nested(_array(data, math.prod(dimensions), one), dimensions) if dimensions else None


def _array(data: Buffer, count: int, element: Callable[[], Any]) -> list[Any] | None:
    if count > len(data):
        raise ValueError("an array is longer than its message")
    return None if count < 0 else [element() for _ in range(count)]


def _dimensions(data: Buffer) -> list[int]:
    return _array(data, int32(data), lambda: int32(data)) or []


def _nested(elements: list[Any] | None, dimensions: list[int]) -> list[Any] | None:
    """Elements that do not fit their dimensions stay flat."""
    if elements and len(dimensions) < _MAX_DEPTH and math.prod(dimensions) == len(elements):
        for size in map(abs, dimensions[:0:-1]):
            elements = [elements[start : start + size] for start in range(0, len(elements), size)]
    return elements
