"""Turns the bytes of one file into rows of the cache."""

import marshal
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain, islice, repeat
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import TypeAdapter

from headrace.connector.csv.cells import NumberStyle
from headrace.connector.csv.reader import Block, CsvReader, Skipped
from headrace.errors import Fault
from headrace.sources.files import excel
from headrace.sources.files.columns import Mapping
from headrace.sources.files.guess_time import DayOrder, as_texts
from headrace.sources.files.settings import ParseSettings
from headrace.sources.files.state import Cache, Extent, FileColumns

MAX_FILE = 2_000_000_000
_ENDING = 1024
_BLOCK_CELLS = 100_000
_SHEET_LINES = 2**21
_MARSHAL_VERSION = 2  # later ones may give equal rows different bytes


@dataclass
class Progress:
    """How far a file has been read, and all that is needed to go on from there."""

    text: CsvReader
    offset: int = 0
    crc: int = 0
    ending: str = ""
    """The last bytes before `offset`, in hex."""
    is_workbook: bool = False
    ends_lines: bool = False
    """Its writer has been seen to stop after a line break."""
    order: DayOrder = field(default_factory=DayOrder)
    skipped: Skipped = field(default_factory=Skipped)
    extent: Extent = field(default_factory=Extent)

    def all_skipped(self) -> Skipped:
        unfit = self.text.grid.skipped if self.text.grid else Skipped()
        return Skipped(self.skipped.count + unfit.count, self.skipped.example or unfit.example)


PROGRESS = TypeAdapter(Progress)


def too_large(limit: int) -> Fault:
    return Fault(f"It is over {limit // 10**6:,} MB", "Split it, or have its writer begin a new file each day.")


@dataclass
class Loader:
    cache: Cache
    settings: ParseSettings
    file: int
    progress: Progress
    pulse: Callable[[], None]

    def load(self, pieces: Iterator[bytes], size: int) -> None:
        """Takes what follows `progress.offset`, but for a last line that may be cut."""
        progress, first = self.progress, next(pieces, b"")
        if not progress.offset and excel.is_workbook(first):
            progress.is_workbook = True
            if size > excel.MAX_WORKBOOK:
                raise too_large(excel.MAX_WORKBOOK)
            self._load_workbook(self._counted(chain([first], pieces), excel.MAX_WORKBOOK))
        else:
            self._store_text(progress.text.feed(self._counted(chain([first], pieces), MAX_FILE), self.settings))

    def finish(self) -> None:
        self._store_text(self.progress.text.finish(self.settings))

    def _counted(self, pieces: Iterable[bytes], limit: int) -> Iterator[bytes]:
        progress = self.progress
        for piece in pieces:
            progress.offset, progress.crc = progress.offset + len(piece), zlib.crc32(piece, progress.crc)
            progress.ending = (progress.ending + piece[-_ENDING:].hex())[-2 * _ENDING :]
            if progress.offset > limit:
                raise too_large(limit)
            self.pulse()
            yield piece

    def _store_text(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            self._store(block, self.progress.text.marks, self.progress.text.separator)

    def _load_workbook(self, pieces: Iterable[bytes]) -> None:
        with TemporaryDirectory(prefix="headrace-", ignore_cleanup_errors=True) as folder:
            copy = Path(folder, "workbook")
            with copy.open("wb") as stream:
                stream.writelines(pieces)
            for number, (grid, records) in enumerate(excel.sheets(copy, self.settings)):
                marks, grid.skipped = NumberStyle(), self.progress.skipped
                while some := list(islice(records, _BLOCK_CELLS // len(grid.header.names))):
                    for block in grid.blocks(some):
                        self._store(block, marks, "", number * _SHEET_LINES)
                    self.pulse()

    def _store(self, block: Block, marks: NumberStyle, separator: str, first_line: int = 0) -> None:
        mapping, progress, lines = Mapping(block, self.settings), self.progress, block.lines
        times = [block.columns[column.place] for column in mapping.time]
        parsed = progress.order.parse(times, lines, self.settings)
        for index, cause in parsed.unreadable.items():
            timestamp = " ".join(column[index] for column in times)[:40]
            progress.skipped.add(lines[index], f'has the timestamp "{timestamp}" ({cause})')
        texts = {column.name: block.columns[column.place] for column in mapping.stored}
        typed = marks.typed(texts, lines, self.settings, separator).values()
        cells = ([str(each).encode() if type(each) is Decimal else each for each in column] for column in typed)
        parts = [block.columns[column.place] for column in mapping.series]
        series = [".".join(str(part) or "null" for part in row) for row in zip(*parts, strict=True)] or [""] * len(
            lines
        )
        stored = map(marshal.dumps, zip(as_texts(times), series, *cells, strict=True), repeat(_MARSHAL_VERSION))
        layout = self.cache.layout_id(FileColumns(tuple(block.header.names), tuple(mapping.outputs)))
        self.cache.add(
            (local_time, self.file, first_line + line, parsed.offsets.get(index), layout, row)
            for index, (local_time, line, row) in enumerate(zip(parsed.local_times, lines, stored, strict=True))
            if index not in parsed.unreadable
        )
        dated = [
            pair
            for index, pair in enumerate(zip(parsed.local_times, series, strict=True))
            if index not in parsed.unreadable
        ]
        _extend(progress.extent, dated)
        for output in mapping.outputs:
            for prefix in () if output.is_unnamed or (parts and not any(output.label)) else {name for _, name in dated}:
                self.cache.label(prefix + output.name, output.meta_names, output.label)


def _extend(extent: Extent, rows: Sequence[tuple[int, str]]) -> None:
    if not rows:
        return
    local_times = [local_time for local_time, _ in rows] + ([extent.low, extent.high] if extent.rows else [])
    extent.low, extent.high, extent.rows = min(local_times), max(local_times), extent.rows + len(rows)
    for row in rows:
        if last := extent.last:
            extent.rising += (row[0] > last[0]) - (row[0] < last[0])
            extent.repeats |= row == last
        extent.last = row
