"""Finds each table's place in the local records, whatever has been edited in its mapping."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from headrace.base.sqlite import as_damage
from headrace.connector.contract import Shape
from headrace.connector.rows import BEGINNING, END
from headrace.ledger.database import LedgerFile
from headrace.ledger.fingerprint import LAYOUTS


@dataclass
class Stranded:
    """Rows that were sent under earlier time settings and could not be put right."""

    rows: int
    first: int
    last: int
    found: int


@dataclass(frozen=True)
class Unread:
    """What reads have had to leave out of one series."""

    spans: list[tuple[int, int]]
    """Of local times, in rising order."""
    resend: bool = False
    """Even the rows that the ledger knows are wanted."""


@dataclass
class Progress:
    dating: int = 0
    """The time settings under which the entries are right."""
    layouts: list[int] = field(default_factory=list)
    """The layouts of the entries that are not gone, the current one last."""
    series_columns: tuple[str, ...] = ()
    start: int | None = None
    """The oldest local time that is wanted."""
    retracted_from: int = END
    """The oldest local time of a row that was retracted, and so is wanted whatever `startFrom` says."""
    newest: int | None = None
    """The newest local time that was not in the future."""
    newest_instant: int = 0
    horizon: int = BEGINNING
    """The entries of older local times have been let go, so those local times are read only on request."""
    frontier: int = END
    """Where the next recheck must begin, however long the agent has been away."""
    looked: int = 0
    """When the last recheck began."""
    last_pass: int = 0
    """0 until all history has been read under the present mapping."""
    verified_from: int = BEGINNING
    """The oldest local time that the last pass read."""
    last_whole_pass: int = 0
    covered: int = BEGINNING
    """Every row up to this instant had been read, so an older one that appears is late."""
    pass_high: int = END
    """The pass that is under way has done the local times from here on."""
    pass_wanted: bool = False
    """Any row may have changed, so a pass is due now."""
    pass_owed: bool = False
    """Too many rows changed to list, so that pass covers everything, whatever `backFillDepth` says."""
    owed: list[tuple[int, int]] = field(default_factory=list)
    """The instants of batches that the spool lost, still to be sent again."""
    unread: dict[str, Unread] = field(default_factory=dict)
    """By series. It is replaced, never changed in place, as another thread reports it."""
    mark: str | None = None
    """Up to which the table's own list of changes has been followed."""
    missing_since: int = 0
    """When the table was first absent from the catalog."""
    rows: int = 0
    none_readable: bool = False
    set_aside: dict[str, tuple[int, str]] = field(default_factory=dict)
    set_aside_rows: list[str] = field(default_factory=list)
    stranded: Stranded | None = None

    def start_over(self) -> None:
        self.last_pass, self.pass_high = 0, END


_PROGRESS = TypeAdapter(Progress)


def _progress(text: str) -> Progress:
    with as_damage(ValueError):
        return _PROGRESS.validate_json(text)


class Part:
    def __init__(self, records: LedgerFile, number: int) -> None:
        self.records = records
        self.id = number
        self.book, self._saved = records.db.execute(
            "SELECT book, progress FROM parts WHERE id = ?", [number]
        ).fetchone()
        self.progress = _progress(self._saved)

    def save(self) -> None:
        """Writes nothing when nothing has changed."""
        text = _PROGRESS.dump_json(self.progress).decode()
        if text != self._saved:
            self.records.db.execute("UPDATE parts SET progress = ? WHERE id = ?", (text, self.id))
            self._saved = text


def find_parts(records: LedgerFile, site: str, shapes: Sequence[Shape], taken: set[int]) -> list[int]:
    """A part for each shape, other than those `taken`. Mappings have no ids, so they are known by their points."""
    with records.transaction():
        found: list[int] = []
        for shape in shapes:
            found.append(_find_part(records, site, shape, taken.union(found)))
    return found


def _find_part(records: LedgerFile, site: str, shape: Shape, taken: set[int]) -> int:
    names = {point.name for point in shape.points}
    kind = shape.kind if shape.time.columns else f"undated {shape.kind}"
    name = f"/{shape.folder}" if shape.folder else shape.name
    candidates = []
    for book, points, part, progress in records.db.execute(
        """SELECT books.id, points, parts.id, progress
        FROM books LEFT JOIN parts ON book = books.id AND origin = ? WHERE site = ? AND name = ? AND kind = ?""",
        (shape.origin, site, name, kind),
    ).fetchall():
        ever = set(json.loads(points))
        layouts = _progress(progress).layouts[-1:] if part else []
        last = {point.name for layout in layouts for point in records.definition(LAYOUTS, layout).points}
        if names & ever and part not in taken:
            candidates.append((len(names & last), -len(last - names), len(names & ever), -book, part, ever))
    if candidates:
        *_, negated_book, part, ever = max(candidates)
        book = -negated_book
    else:
        book = records.insert("INSERT INTO books (site, name, kind) VALUES (?, ?, ?)", site, name, kind)
        part, ever = None, set()
    if not names <= ever:
        records.db.execute("UPDATE books SET points = ? WHERE id = ?", (json.dumps(sorted(names | ever)), book))
    return part or records.insert("INSERT INTO parts (book, origin, progress) VALUES (?, ?, '{}')", book, shape.origin)
