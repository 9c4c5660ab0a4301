"""One lasting session of each database's own client, and the SQL that each spells in its own way."""

import sqlite3
import subprocess
from datetime import timedelta

import psycopg

ZONE, OFFSET = "Asia/Tokyo", timedelta(hours=9)
"""The sessions' zone, in which a local time becomes an instant when its column is retyped."""
LOCAL, TEXT, INSTANT = "local", "text", "instant"


class SqliteWriter:
    """SQLite has no date types. What changes there is the spelling."""

    serial = "INTEGER PRIMARY KEY"
    local_type = "TEXT"
    hour = "substr(ts, 1, 13) || ':00:00'"

    def __init__(self, database):
        self._connection = sqlite3.connect(database.address, timeout=60, isolation_level=None)
        self._connection.execute("PRAGMA synchronous = OFF")

    def commit(self, statements):
        self._connection.executescript(";".join(["BEGIN IMMEDIATE", *statements, "COMMIT"]))

    def close(self):
        self._connection.close()

    def one(self, table, condition):
        return f"rowid = (SELECT min(rowid) FROM {table} WHERE {condition})"

    def timestamp(self, local, form):
        spelled = {LOCAL: f"{local:%F %T}", TEXT: f"{local:%FT%T}.000", INSTANT: f"{local - OFFSET:%FT%T}Z"}
        return f"'{spelled[form]}'"

    def retype(self, table, old, new):
        hours = 9 * ((old == INSTANT) - (new == INSTANT))
        spelling = {LOCAL: "%Y-%m-%d %H:%M:%S", TEXT: "%Y-%m-%dT%H:%M:%f", INSTANT: "%Y-%m-%dT%H:%M:%SZ"}[new]
        return f"UPDATE {table} SET ts = strftime('{spelling}', ts, '{hours} hours')"


class PostgresWriter:
    serial = "SERIAL PRIMARY KEY"
    local_type = "TIMESTAMP"
    hour = "date_trunc('hour', ts)"

    def __init__(self, database):
        server = database.server
        self._connection = psycopg.connect(
            host=str(server.folder), port=server.port, user="admin", dbname=database.name, autocommit=True
        )
        self._connection.execute(f"SET TIME ZONE '{ZONE}'")

    def commit(self, statements):
        self._connection.execute(";".join(statements))

    def close(self):
        self._connection.close()

    def one(self, table, condition):
        return f"ctid = (SELECT min(ctid) FROM {table} WHERE {condition})"

    def timestamp(self, local, form):
        return f"'{local:%F %T}'"

    def retype(self, table, old, new):
        name = {LOCAL: "TIMESTAMP", TEXT: "VARCHAR(30)", INSTANT: "TIMESTAMPTZ"}[new]
        return f"ALTER TABLE {table} ALTER ts TYPE {name} USING ts::TIMESTAMP::{name}"


class MariadbWriter:
    serial = "INT AUTO_INCREMENT PRIMARY KEY"
    local_type = "DATETIME"
    hour = "TIMESTAMP(DATE(ts), MAKETIME(HOUR(ts), 0, 0))"

    def __init__(self, database):
        options = ["--no-defaults", "--batch", "--unbuffered", "--skip-column-names", "--user=root"]
        command = ["mariadb", *options, f"--socket={database.server.folder}/socket", database.name]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._client = subprocess.Popen(command, encoding="utf-8", **pipes)
        self.commit(["SET time_zone = '+09:00'"])

    def commit(self, statements):
        print(";\n".join(["BEGIN", *statements, "COMMIT", "SELECT 'done';"]), file=self._client.stdin, flush=True)
        if (answer := self._client.stdout.readline()) != "done\n":  # the client ends at an error
            raise RuntimeError(answer + self._client.stdout.read())

    def close(self):
        self._client.communicate()

    def one(self, table, condition):
        return f"{condition} LIMIT 1"

    def timestamp(self, local, form):
        return f"'{local:%F %T}'"

    def retype(self, table, old, new):
        name = {LOCAL: "DATETIME", TEXT: "VARCHAR(30)", INSTANT: "TIMESTAMP"}[new]
        return f"ALTER TABLE {table} MODIFY ts {name} NULL"


WRITERS = {"sqlite": SqliteWriter, "postgres": PostgresWriter, "mariadb": MariadbWriter}
