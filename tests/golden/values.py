"""A column of every kind of value that a row can hold. As a program, prints their fingerprints."""

import json
import sys
from decimal import Decimal

try:
    from headrace.ledger.fingerprint import Rows, fingerprints
except ModuleNotFoundError:  # where 0.1.0 has them, for make.py
    from headrace.ledger.layout import Rows, fingerprints

_SHARED = "".join(["one ", "object"])
COLUMNS = {
    "null": [[None]],
    "boolean": [[False, True]],
    "small integer": [[0, 1, 255, 257, 2**15, 2**31 - 1]],
    "huge integer": [[2**31, 2**53 + 1, 2**63 - 1, 2**64, 10**40]],
    "negative integer": [[-1, -(2**31), -(2**31) - 1, -(2**63), -(10**40)]],
    "float": [[0.0, -0.0, 1.0, 0.1, -1520.5, 5e-324, sys.float_info.max]],
    "float that is not finite": [[float("nan"), float("inf"), float("-inf")]],
    "decimal": [list(map(Decimal, ["0", "-0", "1.5", "1.50", "1E+30", "1E-30", "0." + "123456789" * 5, "NaN"]))],
    "ASCII text": [["", "a", "".join(["Over", "speed"]), "two words", "\0\n"]],
    "interned text": [[sys.intern("Overspeed")]],
    "other text": [["Süd", "風車", "🌬", "e\u0301", "\ufffd"]],
    "long text": [["x" * 255, "x" * 256, "x" * 70_000, "ü" * 70_000]],
    "lone surrogate": [["\ud800", "a\udfffb", "\ud83c\udf2c"]],
    "bytes": [[b"", b"\x00\xff"]],
    "mixed column": [[None, True, 1, 1.0, "1", Decimal(1)]],
    "mixed row": [[None], [True], [2**64], [-0.0], [Decimal("1.50")], ["Süd"]],
    "one object twice": [[_SHARED], [_SHARED]],
    "no columns": [],
}


def _of(columns):
    named = {f"c{number}": column for number, column in enumerate(columns)}
    return [int(each) for each in fingerprints(Rows(named or {"unread": [1, 2]}), list(named))]


if __name__ == "__main__":
    found = {kind: _of(columns) for kind, columns in COLUMNS.items()}
    print(json.dumps({"python": "{}.{}".format(*sys.version_info), "fingerprints": found}))
