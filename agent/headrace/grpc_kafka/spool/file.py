"""The spool's file: opens it, notices when it is damaged or gone, and goes on with a new one."""

import logging
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from headrace.base.clock import pause
from headrace.base.private_folder import make_private_folder
from headrace.base.sqlite import as_damage, is_damage, is_full, keep_damaged, migrate, open_store, transaction
from headrace.errors import Fault
from headrace.grpc_kafka.spool.disk import Disk
from headrace.grpc_kafka.spool.schema import FORMAT, MIGRATIONS, check_schema

FILE_NAME = "spool.db"
_SPARE_BYTES = 4 * 2**20
_PAGES_PER_MOVE, _PAGES_PER_SHRINK, _PAGES_PER_COPY = 32, 2048, 256
_HEAD_BYTES = 4096
_READ_AGAIN = "Sources read again what they cannot show was delivered."

log = logging.getLogger(__name__)


class NoRoom(Fault):
    """The publisher must keep its batch and try again."""


class Renewed(Fault):
    """The call was cut short, and the spool is now another file."""


def refuse_unreadable(file: Path) -> None:
    """Raises a `Fault` for a newer format or another program's file. Any other trouble is gRPC_kafka's to meet."""
    with suppress(OSError, sqlite3.DatabaseError):
        if file.exists():
            open_store(file, FORMAT).close()


class SpoolFile:
    """On a disk too full to open the file, an empty spool in memory stands in for it."""

    def __init__(self, path: Path, opened: Callable[[sqlite3.Connection], None]) -> None:
        self.path = path
        self.disk = Disk(path)
        self.generation = 0
        """Rises whenever another file takes over."""
        self.renewals = 0
        """How many files were given up."""
        self.is_stand_in = True
        self._is_closed = False
        self._opened = opened
        self._lock = threading.RLock()
        self._handles = ExitStack()
        self._losses: dict[Path, Fault] = {}
        with self._explained():
            self._open()

    @contextmanager
    def access(self) -> Iterator[sqlite3.Connection]:
        """One thread at a time. Trouble with the file is raised as a `Fault`."""
        with self._lock, self._explained():
            if self._is_closed:
                raise Fault("The spool is closed, since the agent is stopping")
            self._look()
            try:
                with as_damage(OverflowError):
                    yield self._db
            except sqlite3.DatabaseError as error:
                if not _is_garbled(error):
                    raise
                self._give_up(f"was damaged ({error})")
                self._open()
                raise Renewed("The spool was damaged, and has been replaced by a new one") from None
            finally:
                self._seen = self._appearance()

    def free_up(self, deletion: Callable[[sqlite3.Connection], None]) -> None:
        """Runs a transaction that must get through on a full disk too, and then shrinks the file.

        It is not synced: a power cut that undoes it at worst repeats a Kafka record.
        """
        with self.access() as db:
            db.execute("PRAGMA synchronous = NORMAL")
            try:
                self._insist(lambda: deletion(db))
            finally:
                db.execute("PRAGMA synchronous = FULL")
            self.shrink(db)

    def shrink(self, db: sqlite3.Connection) -> None:
        """Shrinking moves pages, so on a roomy disk it starts only once half the file is free."""
        sizes = "SELECT *, (SELECT CAST(total(bytes) AS INT) FROM held) FROM pragma_freelist_count, pragma_page_size"
        free, page_size, held = db.execute(sizes).fetchone()
        try:
            if self.disk.is_tight():
                move = f"PRAGMA incremental_vacuum({_PAGES_PER_MOVE}); PRAGMA wal_checkpoint(TRUNCATE)"
                for _ in range(0, min(free + 1, _PAGES_PER_SHRINK), _PAGES_PER_MOVE):
                    self._insist(lambda: db.executescript(move))
            elif (excess := free - (held + _SPARE_BYTES) // page_size) > 0:
                db.executescript(f"PRAGMA incremental_vacuum({excess}); PRAGMA wal_checkpoint")
        except sqlite3.DatabaseError as error:
            if not is_full(error):
                raise

    def copy_to(self, copy: sqlite3.Connection, is_wanted: Callable[[], bool]) -> None:
        """SQLite carries what is written between two steps over to the copy, as it is written on this connection."""

        def let_others_in(*_: int) -> None:
            self._lock.release()
            pause(0.001)
            self._lock.acquire()
            if self._is_closed or self.generation != generation or not is_wanted():
                raise Fault("The spool was closed or replaced while it was being copied")

        with self.access() as db:
            if self.is_stand_in:
                raise self.full()
            generation = self.generation
            db.backup(copy, pages=_PAGES_PER_COPY, progress=let_others_in)

    def full(self) -> NoRoom:
        return NoRoom(
            f"The disk that holds {self.path} is full or nearly full, so the sources wait", "Free space on it."
        )

    def warnings(self) -> list[Fault]:
        """A damaged file is mentioned for as long as it is kept."""
        kept = (file for file in self.path.parent.glob(f"{self.path.name}.damaged-*") if file.name[-1].isdigit())
        with self._lock:
            deleted = [self._losses[self.path]] if self.path in self._losses else []
            return deleted + [self._losses.get(file) or _loss("was damaged earlier", file) for file in sorted(kept)]

    def size(self) -> int:
        return sum(file.stat().st_size for file in (self.path, Path(f"{self.path}-wal")) if file.exists())

    def close(self) -> None:
        with self._lock, self._explained():
            self._is_closed = True
            self._handles.close()

    def _insist(self, work: Callable[[], object]) -> None:
        try:
            work()
        except sqlite3.DatabaseError as error:
            if not (is_full(error) and self.disk.spend_reserve()):
                raise
            work()

    def _look(self) -> None:
        if self.is_stand_in:
            make_private_folder(self.path.parent)
            if self.disk.has_room(0, for_backfill=False):
                self._open()
        elif (appearance := self._appearance()) != self._seen or not appearance:
            self._give_up("was replaced or overwritten while in use" if appearance else "was deleted while in use")
            self._open()

    def _appearance(self) -> tuple[int, bytes] | None:
        """Nothing else writes the file, so this stays the same between two accesses."""
        if self.is_stand_in:
            return None
        try:
            named = self.path.stat()
        except FileNotFoundError:
            return None
        if not os.path.samestat(named, os.fstat(self._raw.fileno())):
            return -1, os.urandom(8)  # like no other, whenever it was replaced
        self._raw.seek(0)
        return named.st_size, self._raw.read(_HEAD_BYTES)

    def _open(self) -> None:
        try:
            self._insist(self._connect)
        except (OSError, sqlite3.DatabaseError) as error:
            if _is_garbled(error):
                self._give_up(f"was damaged ({error})")
                self._open()
            elif not (is_full(error) or (self.path.parent.is_dir() and not self.disk.has_room(0, for_backfill=False))):
                raise
            elif not self.generation:
                self._stand_in()

    def _connect(self) -> None:
        with ExitStack() as handles:
            # Closing any handle on a file drops the process's locks on it, so ours outlives the connection.
            outlasting = handles.enter_context(ExitStack())
            db = handles.enter_context(closing(open_store(self.path, FORMAT)))
            raw = outlasting.enter_context(self.path.open("rb", buffering=0))
            # A second process would deliver everything twice.
            db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
            db.execute("PRAGMA cache_size = -1024")  # in KB. Batches only pass through
            with transaction(db):
                migrate(db, MIGRATIONS)
            check_schema(db)
            self._opened(db)
            self._handles.close()
            self._db, self._raw, self._handles = db, raw, handles.pop_all()
        self.is_stand_in = False
        self.generation += 1
        self._seen = self._appearance()
        self.disk.keep_reserve()

    def _stand_in(self) -> None:
        self._handles.close()
        self._db = self._handles.enter_context(closing(open_store(None, FORMAT)))
        self.is_stand_in = True
        self.generation += 1
        self._opened(self._db)

    def _give_up(self, what: str) -> None:
        self.renewals += 1
        self._stand_in()
        if self.path.exists():
            kept = keep_damaged(self.path)
            loss = self._losses[kept] = _loss(what, kept)
        else:
            for ending in ("-wal", "-shm"):
                Path(f"{self.path}{ending}").unlink(missing_ok=True)
            loss = self._losses[self.path] = Fault(f"The spool {what}, and a new one was started", _READ_AGAIN)
        log.warning("%s", loss)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.DatabaseError) as error:
            if is_full(error):
                raise self.full() from None
            if isinstance(error, OSError):
                reason = f"{self.path} cannot be opened: {error.strerror}"
                raise Fault(reason, "Check dataDir and its permissions.") from None
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise Fault(f"{self.path} is in use by another process", "Stop that process.") from None
            reason = f"{self.path} cannot be used: {error}"
            raise Fault(reason, "Check the file, its permissions and its disk.") from None


def _loss(what: str, kept: Path) -> Fault:
    return Fault(
        f"The spool {what}, and a new one was started. The old file is kept as {kept}",
        f"{_READ_AGAIN} `headrace spool export --file` reads the old file. Delete it to end this warning.",
    )


def _is_garbled(error: Exception) -> bool:
    """Tables that contradict each other break a constraint, and Python itself rejects text that is not UTF-8."""
    is_unreadable = str(error).startswith(("Could not decode", "unsupported file format"))
    return is_damage(error) or isinstance(error, sqlite3.IntegrityError) or is_unreadable
