"""The `aveva` connector."""

from collections.abc import Sequence

import pyodbc

from headrace.connector.contract import Connector, Context, Note, Table
from headrace_odbc.aveva.client import link_note, open_runtime, own_remedies
from headrace_odbc.aveva.history import TopicTable
from headrace_odbc.aveva.settings import AvevaSettings
from headrace_odbc.dialects.sqlserver import SqlServer


class AvevaConnector(Connector):
    def __init__(self, settings: AvevaSettings, context: Context) -> None:
        self._settings, self._context = settings, context
        self._dialect: SqlServer | None = None
        self._tables: list[TopicTable] = []

    def catalog(self) -> Sequence[Table]:
        with own_remedies():
            self._session()
        for table in self._tables:
            table.list_tags()
        return self._tables

    def check(self) -> list[Note]:
        dialect = self._session()
        connection = dialect.connection
        driver, version = connection.info(pyodbc.SQL_DRIVER_NAME), connection.info(pyodbc.SQL_DRIVER_VER)
        notes = [Note(f"{dialect.server} at {connection.login.place}, through {driver} {version}.")]
        if not self._tables:
            notes.append(Note("No tag is read.", 'Add a topic: "topics": {"All": {"tagFilter": "%"}}.', warning=True))
        return [*notes, link_note(dialect, self._settings)]

    def close(self) -> None:
        if self._dialect:
            self._dialect.connection.close()

    def _session(self) -> SqlServer:
        if self._dialect is None:
            settings = self._settings
            self._dialect = open_runtime(settings, self._context)
            self._tables = [TopicTable(self._dialect.connection, each, settings.overlap) for each in settings.filters]
        return self._dialect
