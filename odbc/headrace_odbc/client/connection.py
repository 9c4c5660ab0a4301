"""One ODBC connection in autocommit mode, whose errors are faults."""

import math
import os
import re
import stat
import struct
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import pyodbc
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_fixed

from headrace.base.clock import pause
from headrace.errors import Busy, Fault, Unreachable
from headrace_odbc.client.connection_string import APPLICATION, Login
from headrace_odbc.client.drivers import Family, is_mariadbs
from headrace_odbc.client.faults import CHECK_NETWORK, DRIVER_ERRORS, known_fault, message, reason, up_to_nul
from headrace_odbc.client.sql_text import Excerpt, Sql

# A pooled connection would outlive close(), and come back dead after an outage.
pyodbc.pooling = False

Rows = list[Any]

_READ_ONLY = 1
_PATIENCE = 4
_CALL_PAGE = 1000
_MOST_PREPARED = 200
_PREPARED_FOR = 60.0
"""In seconds. The server may keep a plan that was made for a smaller table."""
_DATETIMEOFFSET = -155
# pyodbc would make a large INT UNSIGNED negative, and cut a TIME's fraction, its sign and its hours past 23.
# MariaDB's driver gives their text. MySQL's gives an integer's four bytes, which do not say whether it has a sign.
_FROM_MARIADB_TEXT: dict[int, Callable[[Any], object]] = {
    pyodbc.SQL_INTEGER: lambda raw: None if raw is None else int(raw),
    pyodbc.SQL_TYPE_TIME: lambda raw: None if raw is None else raw.decode(),
}
_TRY_SELECT = "Check that the account can select from the table in another program."


class Connection:
    def __init__(self, login: Login, command_timeout: float, pulse: Callable[[], None]) -> None:
        self._pulse = pulse
        self.login = login
        self.command_timeout = command_timeout
        self._prepared: dict[Sql | str, tuple[str, pyodbc.Cursor] | None] = {}
        """None for a statement that has run only once."""
        self._prepared_until = 0.0
        self.label_statements = False
        """For servers that show a statement's text, and no name for its connection."""
        self.ping: Callable[[pyodbc.Cursor], pyodbc.Cursor] = lambda cursor: cursor.execute("SELECT 1")
        """Fails only if the connection is dead."""
        self._file_identity = _identify(login.file) if login.file else None
        self._closed = threading.Event()
        self._recorded: list[str] | None = None
        self._running: tuple[pyodbc.Cursor, float] | None = None
        self._cancelling = threading.Lock()
        self._odbc, self._cursor = _connect(login)

    def info(self, what: int) -> str:
        """Empty where the driver does not say."""
        try:
            return str(self._odbc.getinfo(what)).strip("\0 ")
        except DRIVER_ERRORS:
            return ""

    def catalog(self, function: Callable[[pyodbc.Cursor], pyodbc.Cursor]) -> Rows:
        """Calls one of ODBC's catalog functions."""
        try:
            with self._timed(self._cursor), self._forgiving_stray_bytes():
                return list(function(self._cursor).fetchall())
        except DRIVER_ERRORS as error:
            raise self._fault(error) from None

    @contextmanager
    def _forgiving_stray_bytes(self) -> Iterator[None]:
        """Access leaves some after the description of a column."""
        if self.login.family is Family.ACCESS:
            self._odbc.add_output_converter(pyodbc.SQL_WVARCHAR, lambda raw: None if raw is None else up_to_nul(raw))
        try:
            yield
        finally:
            self._odbc.remove_output_converter(pyodbc.SQL_WVARCHAR)

    def ask_for_read_only(self) -> None:
        with suppress(*DRIVER_ERRORS):  # a driver may refuse, or ignore it
            self._odbc.set_attr(pyodbc.SQL_ATTR_ACCESS_MODE, _READ_ONLY)

    def rows(self, statement: Sql | str, patiently: bool = False) -> Rows:
        """Runs a statement to its end."""
        if isinstance(statement, Excerpt):
            with closing(self.stream(statement, statement.skip + statement.limit)) as pages:
                return next(pages, [])[statement.skip :]
        try:
            cursor = (self._execute_patiently if patiently else self._execute)(self._cursor, statement)
            return cursor.fetchall() if cursor.description else []
        except DRIVER_ERRORS as error:
            raise self._fault(error) from None

    def rows_again(self, statement: Sql) -> Rows:
        """As `rows`, for a statement that may run each second. Kept prepared, it takes one round trip and not four.

        Only for a server where an idle cursor holds no lock, and that plans a statement again when its table changes.
        """
        if time.monotonic() > self._prepared_until:
            self._prepared, self._prepared_until = {}, time.monotonic() + _PREPARED_FOR
        # Other values may need parameters of other types, unless they are texts.
        key = statement.text if all(isinstance(value, str) for value in statement.values) else statement
        if key not in self._prepared:
            if len(self._prepared) < _MOST_PREPARED:
                self._prepared[key] = None
            return self.rows(statement)
        try:
            # pyodbc prepares again unless it is given the very same string.
            text, cursor = kept = self._prepared.pop(key) or (statement.text, self._odbc.cursor())
            found: Rows = self._execute(cursor, Sql(text, statement.values)).fetchall()
        except DRIVER_ERRORS as error:
            raise self._fault(error) from None
        self._prepared[key] = kept
        return found

    def description(self, statement: str) -> list[Any]:
        """pyodbc's description of each column that a statement gives."""
        try:
            cursor = self._execute(self._cursor, statement)
            description = list(cursor.description or ())
            cursor.fetchall()
        except DRIVER_ERRORS as error:
            raise self._fault(error) from None
        return description

    @contextmanager
    def recording(self) -> Iterator[list[str]]:
        """Collects the text of each statement that runs meanwhile."""
        self._recorded = []
        try:
            yield self._recorded
        finally:
            self._recorded = None

    def stream(self, statement: Sql, size: int) -> Generator[Rows, None, None]:
        """Runs a statement and gives its rows in lists. Whether others may run meanwhile is up to the driver."""
        try:
            cursor = self._odbc.cursor()
            try:
                self._execute_patiently(cursor, statement)
                while rows := cursor.fetchmany(size):
                    yield rows
            finally:
                with suppress(*DRIVER_ERRORS):
                    cursor.close()
        except DRIVER_ERRORS as error:
            raise self._fault(error) from None

    def results(self, statement: Sql) -> Generator[tuple[Rows, Rows], None, None]:
        """Runs a procedure to its end. Gives each result set's description with its rows, in one list or more."""
        # Or pyodbc would go by the process's locale, and drop the point.
        pyodbc.setDecimalSeparator(".")
        try:
            if self.login.family in (Family.FREETDS, Family.MICROSOFT):
                self._odbc.add_output_converter(_DATETIMEOFFSET, _instant)
            cursor, has_more = self._odbc.cursor(), True
            try:
                self._execute(cursor, statement)
                while has_more:
                    while cursor.description:
                        yield list(cursor.description), (rows := self._page_of_call(cursor))
                        if len(rows) < _CALL_PAGE:
                            break
                    with self._timed(cursor):
                        has_more = cursor.nextset()
            finally:
                with suppress(*DRIVER_ERRORS):
                    cursor.close()
        except DRIVER_ERRORS as error:
            raise self._fault(error, "Check that the account can call the procedure in another program.") from None

    def _page_of_call(self, cursor: pyodbc.Cursor) -> Rows:
        """The converters last only for the fetch, since pyodbc describes a column that has one as text."""
        converters = _FROM_MARIADB_TEXT if is_mariadbs(self.login.library) else {}
        for sql_type, convert in converters.items():
            self._odbc.add_output_converter(sql_type, convert)
        try:
            return list(cursor.fetchmany(_CALL_PAGE))
        finally:
            for sql_type in converters:
                self._odbc.remove_output_converter(sql_type)

    def time_out_in_driver(self) -> None:
        """Or by cancelling, where the driver has no time-out for a connection, as Oracle's has none."""
        try:
            self._odbc.timeout = min(math.ceil(self.command_timeout), 2**31 - 1)
            self._cursor = self._odbc.cursor()
        except DRIVER_ERRORS:
            with suppress(*DRIVER_ERRORS):  # or each new cursor would be refused too
                self._odbc.timeout = 0
            self.time_out_by_cancelling()

    def time_out_by_cancelling(self) -> None:
        threading.Thread(target=self._cancel_overdue, name="statement time-out", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        with suppress(*DRIVER_ERRORS):  # it may be dead already
            self._odbc.close()

    def _execute_patiently(self, cursor: pyodbc.Cursor, statement: Sql | str) -> pyodbc.Cursor:
        """Repeats a statement that finds a SQLite file locked, since the host could only repeat a whole read."""
        if not self.login.file:
            return self._execute(cursor, statement)
        retrying = Retrying(
            retry=retry_if_exception(self._is_lock),
            stop=stop_after_delay(min(_PATIENCE, self.command_timeout / 2)),
            wait=wait_fixed(0.02),
            sleep=pause,
            reraise=True,
        )
        return retrying(self._execute, cursor, statement)

    def _is_lock(self, error: BaseException) -> bool:
        return isinstance(error, pyodbc.Error) and isinstance(known_fault(error, self.login), Busy)

    def _execute(self, cursor: pyodbc.Cursor, statement: Sql | str) -> pyodbc.Cursor:
        text, values = Sql(statement) if isinstance(statement, str) else statement
        if self._recorded is not None:
            self._recorded.append(text.strip())
        self._notice_another_file()
        with self._timed(cursor):
            return cursor.execute(f"{text} /* {APPLICATION} */" if self.label_statements else text, *values)

    @contextmanager
    def _timed(self, cursor: pyodbc.Cursor) -> Iterator[None]:
        self._running = cursor, time.monotonic() + self.command_timeout
        try:
            yield
        finally:
            with self._cancelling:  # a cursor that is freed while it is being cancelled crashes the process
                self._running = None
            self._pulse()

    def _cancel_overdue(self) -> None:
        wait = self.command_timeout
        while not self._closed.wait(wait):
            with self._cancelling, suppress(*DRIVER_ERRORS):  # it may have just ended
                running = self._running
                wait = running[1] - time.monotonic() if running else self.command_timeout
                if running and wait <= 0:
                    wait = min(1, self.command_timeout / 2)
                    running[0].cancel()

    def _notice_another_file(self) -> None:
        """An open SQLite file stays readable, and for ever the same, after it was deleted or replaced."""
        if file := self.login.file:
            with suppress(Fault):
                if _identify(file) == self._file_identity:
                    return
            raise Unreachable(f"The SQLite file {file} was moved or replaced", "It is opened again shortly.")

    def _fault(self, error: Exception, remedy: str = _TRY_SELECT) -> Fault:
        if self._closed.is_set():
            return Unreachable(f"The connection to {self.login.place} is closed", "It is opened again shortly.")
        if fault := known_fault(error, self.login):
            return fault
        # Drivers have too many ways of saying that the connection died.
        try:
            self.ping(self._cursor).fetchall()
        except DRIVER_ERRORS:
            return Unreachable(reason(error, self.login), CHECK_NETWORK)
        return Fault(reason(error, self.login), remedy)


def _instant(raw: bytes | None) -> str | None:
    """SQL Server's datetimeoffset, which pyodbc does not know, as a time in UTC."""
    if raw is None:
        return None
    year, month, day, hour, minute, second, nanoseconds, hours, minutes = struct.unpack("<6hI2h", raw)
    moment = datetime(year, month, day, hour, minute, second) - timedelta(hours=hours, minutes=minutes)
    return f"{moment.isoformat()}.{nanoseconds // 100:07}+00:00"


def _connect(login: Login) -> tuple[pyodbc.Connection, pyodbc.Cursor]:
    before = {name: os.environ[name] for name in login.environment if name in os.environ}
    os.environ.update(login.environment)
    try:
        connection = _log_in(login)
        return connection, connection.cursor()
    except DRIVER_ERRORS as error:
        fault = known_fault(error, login) or Fault(reason(error, login), "Check the settings in `driver`.")
        raise fault from None
    finally:
        for name in login.environment:
            del os.environ[name]
        os.environ.update(before)


def _log_in(login: Login) -> pyodbc.Connection:
    try:
        return pyodbc.connect(login.connection_string(), autocommit=True, timeout=login.timeout)
    except DRIVER_ERRORS as error:
        if not (login.tls and login.tls.refusal and re.search(login.tls.refusal, message(error), re.DOTALL)):
            raise
    for keyword in login.tls.keywords:
        del login.keywords[keyword]
    login.tls = None
    return _log_in(login)


def _identify(file: Path) -> tuple[int, int]:
    remedy = "Check communicationAddress, or Database in `driver` or in the DSN."
    try:
        status = file.stat()
    except FileNotFoundError:
        raise Fault(f"The SQLite file {file} does not exist", remedy) from None
    except OSError as error:
        raise Fault(f"The SQLite file {file} cannot be read: {error.strerror}", remedy) from None
    if not stat.S_ISREG(status.st_mode):
        raise Fault(f"{file} is not a SQLite file", remedy)
    return status.st_dev, status.st_ino
