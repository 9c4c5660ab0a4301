"""Sparkplug B payloads written byte by byte, with the field numbers of Eclipse Tahu's sparkplug_b.proto."""

import struct

INT16, INT32, UINT64, DOUBLE, TEMPLATE = 2, 3, 8, 10, 19


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if value is None:
        return b""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 1) + struct.pack("<d", value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def metric(name=None, value=None, alias=None, datatype=None, at=None, more=b""):
    """An int goes in int_value, a float in double_value, bytes in bytes_value, and a list is a template's members."""
    if isinstance(value, list):
        cell = field(18, b"".join(field(2, member) for member in value))
    else:
        cell = field(10, value % 2**32) if isinstance(value, int) else field(13 if type(value) is float else 16, value)
    return field(1, name) + field(2, alias) + field(3, at) + field(4, datatype) + cell + more


def bd_seq(number):
    return metric("bdSeq", datatype=UINT64, more=field(11, number))


def quality(code):
    return field(9, field(1, "Quality") + field(2, field(1, INT32) + field(3, code)))


def payload(at, seq, *metrics):
    return field(1, at) + b"".join(field(2, each) for each in metrics) + field(3, seq)
