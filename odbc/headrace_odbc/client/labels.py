"""Reads the column labels of SQLite's driver, which states their length in bytes of UTF-8 and not in characters.

A label beyond ASCII thus runs on into memory that was never written, and whether pyodbc can decode that is chance.
Our own statements alias what they select, but the labels of a user's query must be read.
"""

import codecs
from typing import Any

import pyodbc

_ENCODING = "sqlite_odbc_label"


def end_labels_at_nul(connection: pyodbc.Connection) -> None:
    connection.setdecoding(pyodbc.SQL_WMETADATA, encoding=_ENCODING, ctype=pyodbc.SQL_WCHAR)


def _decode(label: Any, _errors: str = "strict", /) -> tuple[str, int]:
    return str(label, "utf-16-le", "replace").partition("\0")[0], len(label)


codecs.register({_ENCODING: codecs.CodecInfo(codecs.utf_16_le_encode, _decode, name=_ENCODING)}.get)
