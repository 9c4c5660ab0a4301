import pytest

from headrace_odbc.client.connection import Connection
from tests.support.sql_sources import make_connector, only_table, series


@pytest.fixture
def connect(tmp_path):
    made = []

    def connect(database, config=None, **driver):
        made.append(make_connector(database.driver | driver, database.address, config or series(), tmp_path))
        return made[-1]

    yield connect
    for connector in made:
        connector.close()


@pytest.fixture
def open_table(connect):
    return lambda database, config=None, **driver: only_table(connect(database, config, **driver))


@pytest.fixture
def statements(monkeypatch):
    """The text of each statement, as it goes to the real database."""
    seen, execute = [], Connection._execute

    def record(self, cursor, statement):
        seen.append(statement if isinstance(statement, str) else statement.text)
        return execute(self, cursor, statement)

    monkeypatch.setattr(Connection, "_execute", record)
    return seen
