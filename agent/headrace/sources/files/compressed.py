"""Reads text that gzip, bzip2 or xz has compressed."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from headrace.connector.csv.reader import PIECE
from headrace.errors import Fault

EXTENSION = re.compile(r"\.(?:gz|bz2|xz|zip|7z|zst|rar|lz4|tgz)$", re.IGNORECASE)
_GZIP, _BZIP2, _XZ = b"\x1f\x8b", re.compile(rb"BZh[1-9]1AY&SY"), b"\xfd7zXZ\0"
_OTHERS = (b"7z\xbc\xaf", b"\x28\xb5\x2f\xfd", b"Rar!\x1a", b"\x04\x22\x4d\x18")


def is_compressed(start: bytes) -> bool:
    return start.startswith((_GZIP, _XZ, *_OTHERS)) or bool(_BZIP2.match(start))


def skipped_archive() -> Fault:
    return Fault("It is an archive, and is skipped", "Unpack it, or compress each file alone with gzip, bzip2 or xz.")


def unpacked(file: Path, start: bytes) -> Iterator[bytes]:
    if start.startswith(_OTHERS):
        raise skipped_archive()
    try:
        with (gzip if start.startswith(_GZIP) else lzma if start.startswith(_XZ) else bz2).open(file, "rb") as stream:
            while piece := stream.read(PIECE):
                if piece[257:262] == b"ustar":
                    raise skipped_archive()
                yield piece
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        remedy = "If it is still being written, it is read once it is whole."
        raise Fault(f"It cannot be unpacked ({str(error)[:100]})", remedy) from None
