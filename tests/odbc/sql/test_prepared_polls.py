"""On PostgreSQL an idle poll's statement stays prepared, and still sees the table as it is."""

import pytest

from headrace.errors import Altered
from headrace_odbc.client import connection
from headrace_odbc.client.sql_text import Sql
from tests.support.sql_sources import at

LOW, SPLIT = at("2026-02-02 07:00"), at("2026-02-02 09:00")
CREATE = "CREATE TABLE m (ts TIMESTAMP, kw INTEGER); CREATE INDEX ON m (ts);"
ADD = "INSERT INTO m VALUES ('2026-02-02 08:00:00', 1);"


@pytest.fixture
def table(postgres, open_table):
    postgres.execute(CREATE + ADD)
    table = open_table(postgres)
    assert [table.probe(LOW, SPLIT).older for _ in range(9)] == [1] * 9
    return table


def runs_of_prepared(table):
    runs = "SELECT (generic_plans + custom_plans)::int FROM pg_prepared_statements WHERE statement ~ 'CASE W[H]EN'"
    return [count for (count,) in table._dialect.connection.rows(runs)]


def test_it_is_prepared_once_and_holds_no_lock(postgres, table):
    assert runs_of_prepared(table) == [8]
    postgres.execute(f"SET lock_timeout = '10s'; TRUNCATE m; {ADD * 3}")
    assert table.probe(LOW, SPLIT).older == 3


def test_a_table_that_is_replaced_or_altered(postgres, table):
    postgres.execute(f"ALTER TABLE m RENAME TO old; {CREATE} {ADD * 2}")
    assert table.probe(LOW, SPLIT).older == 2
    postgres.execute("ALTER TABLE m ALTER ts TYPE BIGINT USING 0")
    with pytest.raises(Altered):
        table.probe(LOW, SPLIT)


def test_few_are_kept(table, monkeypatch):
    monkeypatch.setattr(connection, "_MOST_PREPARED", 3)
    for step in range(10):
        statement = Sql(f"SELECT CASE WHEN ? = 'a' THEN {step} END", ("a",))
        assert [table._dialect.connection.rows_again(statement)[0][0] for _ in range(3)] == [step] * 3
    assert len(runs_of_prepared(table)) <= 4  # with the one that ran last


def test_it_serves_other_times_too(table):
    assert [table.probe(at(f"2026-02-02 0{hour}:00"), SPLIT).older for hour in (6, 8, 9)] == [1, 1, 0]
    assert runs_of_prepared(table) == [11]


def test_numbers_of_another_size_are_not_cut(table):
    again, numbers = table._dialect.connection.rows_again, [1, 1, 1, 2**40]
    assert [again(Sql("SELECT CAST(? AS int8)", (number,)))[0][0] for number in numbers] == numbers
