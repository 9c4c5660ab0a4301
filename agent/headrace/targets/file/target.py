"""Makes sense of the end of a file that the spool cannot vouch for.

Appends each line once, however often the process is killed.

Before a write, the spool notes its batches and where in the file it starts. If the note is still there next time, the
batches are rendered again and compared with the file, and only what is missing is written. After a write, the spool
notes where it ended. Lines beyond that are ones that the spool has forgotten, since it was restored from a copy or its
disk was full, so their batches are looked for in the backlog. Only a torn line that cannot be completed is cut off.

The file is open only during a write, so that it can be moved, emptied or deleted, on Windows too.
"""

import errno
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import orjson

from headrace.batches.records import json_lines
from headrace.errors import Fault
from headrace.targets.contract import Courier, Parcel, Step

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


_VALUES_PER_STEP = 50_000
_BYTES_PER_WRITE = 256 * 2**10


class FileWriter:
    def __init__(self, path: Path, courier: Courier) -> None:
        self._path = path
        self._courier = courier
        self._has_looked = False

    def send(self, parcels: Sequence[Parcel]) -> Iterator[Step]:
        """The first call must bring the parcels that were begun, if only none."""
        if not self._has_looked:
            self._has_looked = True
            with self._explained():
                step = self._look_back(parcels)
            if step.delivered or step.bookmark:
                yield step
        for group in _groups(parcels):
            with self._explained():
                end = self._append(group)
            yield Step(group, bookmark=f"{end}")

    def close(self) -> None:
        """Nothing stays open between steps."""

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Fault(
                f"{self._path} cannot be written: {error.strerror or 'it is not a regular file'}",
                "Check the path, its permissions and the free space on its disk.",
            ) from None

    def _look_back(self, begun: Sequence[Parcel]) -> Step:
        """Finds the waiting parcels, other than those begun, that the file has already."""
        bookmark = self._courier.bookmark()
        size = self._path.stat().st_size if self._path.is_file() else 0
        offset = int(bookmark.split()[0]) if bookmark else size
        found = []
        if size and offset != size:
            with self._path.open("a+b", buffering=0) as file, self._path.open("rb") as reader:
                starts = batch_starts(reader, offset if offset < size else 0)
                for parcel in begun:
                    starts.pop(_first_line(parcel), None)
                for parcel in self._courier.backlog() if starts else ():
                    if (start := starts.pop(_first_line(parcel), None)) is not None:
                        done = _recover(self._path, file, start, _lines([parcel], 0))
                        if done < parcel.value_count:
                            start_line(file)
                            self._write(file, _lines([parcel], done))
                        found.append(parcel._replace(payload=b""))
                size = file.seek(0, os.SEEK_END)
        return Step(found, bookmark=None if begun or bookmark == f"{size}" else f"{size}")

    def _write(self, file: BinaryIO, lines: Iterable[bytes]) -> None:
        for chunk in _chunks(lines):
            # Asked first, so that a program that follows the file seldom sees half a line come and go.
            total, _, free = shutil.disk_usage(self._path.parent)
            if total and free < len(chunk):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            _write_whole(file, chunk)
        os.fsync(file.fileno())

    def _append(self, parcels: Sequence[Parcel]) -> int:
        """Returns the size of the file."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a+b", buffering=0) as file:
            done = 0
            bookmark = (self._courier.bookmark() or "").split()
            if interrupted := len(bookmark) == 2:
                offset, done = map(int, bookmark)
                done += _recover(self._path, file, offset, _lines(parcels, done))
            offset = start_line(file)
            self._courier.begin(parcels, f"{offset} {done}")
            self._write(file, _lines(parcels, done))
            end = file.seek(0, os.SEEK_END)
        if offset == 0 or interrupted:
            _sync_folder(self._path.parent)
        return end


def _groups(parcels: Sequence[Parcel]) -> Iterator[Sequence[Parcel]]:
    """A group that is sent again by itself stays one group, which its bookmark relies on."""
    start = values = 0
    for end, parcel in enumerate(parcels, 1):
        values += parcel.value_count
        if values >= _VALUES_PER_STEP or end == len(parcels):
            yield parcels[start:end]
            start, values = end, 0


def _lines(parcels: Sequence[Parcel], skipped: int) -> Iterator[bytes]:
    return islice(chain.from_iterable(json_lines(parcel.batch()) for parcel in parcels), skipped, None)


def _chunks(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Whole lines only, so that between two writes the file is whole."""
    chunk: list[bytes] = []
    size = 0
    for line in lines:
        chunk.append(line)
        size += len(line)
        if size >= _BYTES_PER_WRITE:
            yield b"\n".join([*chunk, b""])
            chunk, size = [], 0
    yield b"\n".join([*chunk, b""])


def _first_line(parcel: Parcel) -> int:
    return hash(next(_lines([parcel], 0), b"") + b"\n")


def _write_whole(file: BinaryIO, content: bytes) -> None:
    """Takes back a part that is all the disk had room for."""
    size = file.seek(0, os.SEEK_END)
    try:
        while content:
            content = content[file.write(content) :]
    except OSError:
        with suppress(OSError):  # then the next write completes the line
            if file.seek(0, os.SEEK_END) > size:
                file.truncate(size)
        raise


def _recover(path: Path, file: BinaryIO, offset: int, lines: Iterable[bytes]) -> int:
    """Counts the lines that the file holds from `offset` on, and completes one that it ends in the middle of."""
    count = 0
    with path.open("rb") as reader:
        reader.seek(offset)
        for line in lines:
            whole = line + b"\n"
            found = reader.read(len(whole))
            if not found or not whole.startswith(found):
                break
            count += 1
            if found != whole:
                _write_whole(file, whole[len(found) :])
                break
    # The next bookmark counts these lines as safe.
    os.fsync(file.fileno())
    return count


def _sync_folder(folder: Path) -> None:
    """Makes the name of a new file survive a power cut. Windows does so with the file."""
    if sys.platform != "win32":
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
