"""Makes sense of the end of a file that the spool cannot vouch for."""

import os
import re
from typing import BinaryIO

import orjson

_MOST_BATCHES = 200_000
_BLOCK_BYTES = 2**16
_OPENING = b'{"siteName":"'
# All lines of a batch agree up to the source's name, and its revision lies before that.
_BATCH_HEAD = re.compile(re.escape(_OPENING) + rb'.*?,"path":"[^/]*/')


def batch_starts(reader: BinaryIO, offset: int) -> dict[int, int]:
    """Where each batch from `offset` on starts, by the hash of its first line."""
    starts: dict[int, int] = {}
    head = b"\n\n"
    reader.seek(offset)
    for line in reader:
        if not line.startswith(head) and line.endswith(b"\n") and (found := _BATCH_HEAD.match(line)):
            head = found[0]
            starts.setdefault(hash(line), offset)
            if len(starts) == _MOST_BATCHES:
                break
        offset += len(line)
    return starts


def start_line(file: BinaryIO) -> int:
    """Cuts off a torn line of ours, or ends one that another program left open. Returns the size of the file."""
    size = file.seek(0, os.SEEK_END)
    if (start := _last_line_start(file, size)) < size:
        file.seek(start)
        if _OPENING.startswith(file.read(len(_OPENING))) and not _is_whole(file, start):
            file.truncate(start)
        else:
            file.write(b"\n")
    return file.seek(0, os.SEEK_END)


def _last_line_start(file: BinaryIO, end: int) -> int:
    length = 1
    while end:
        start = file.seek(max(0, end - length))
        if (found := file.read(end - start).rfind(b"\n")) >= 0:
            return start + found + 1
        end, length = start, _BLOCK_BYTES
    return 0


def _is_whole(file: BinaryIO, start: int) -> bool:
    file.seek(start)
    try:
        orjson.loads(file.read())
    except orjson.JSONDecodeError:
        return False
    return True
