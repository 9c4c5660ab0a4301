"""What differs from one database to the next."""

import pyodbc

from headrace_odbc.client.connection import Connection
from headrace_odbc.dialects.base import Dialect
from headrace_odbc.dialects.mariadb import Mariadb
from headrace_odbc.dialects.oracle import Oracle
from headrace_odbc.dialects.plain import Plain
from headrace_odbc.dialects.postgres import Postgres
from headrace_odbc.dialects.sqlite import Sqlite
from headrace_odbc.dialects.sqlserver import SqlServer

_BY_PRODUCT: dict[str, type[Dialect]] = {
    "sqlite": Sqlite,
    "postgresql": Postgres,
    "mariadb": Mariadb,
    "mysql": Mariadb,
    "microsoft sql server": SqlServer,
    "oracle": Oracle,
}


def open_session(connection: Connection) -> Dialect:
    """The dialect of whatever answered, with its session set up for reading."""
    dialect = _BY_PRODUCT.get(connection.info(pyodbc.SQL_DBMS_NAME).casefold(), Plain)(connection)
    dialect.start_session()
    return dialect
