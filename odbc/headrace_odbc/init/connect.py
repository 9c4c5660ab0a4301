"""Settles which database to read and how to log in, and connects to it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import pyodbc

from headrace.base.secrets import secrets_in
from headrace.config.documents import fill, key_in, validate, variables_in
from headrace.connector.contract import Context
from headrace.errors import ConfigError, Fault
from headrace_odbc.client.connection import Connection
from headrace_odbc.client.connection_string import make_login, parse_address
from headrace_odbc.client.drivers import Family, dsn_setting
from headrace_odbc.dialects import open_session
from headrace_odbc.dialects.base import Dialect
from headrace_odbc.init.prompts import Dialogue, checked, one_of
from headrace_odbc.init.request import FLAGS, Request
from headrace_odbc.sql.settings import SqlSettings

STATEMENT_TIMEOUT = 20
_LIBRARIES = {
    "sqlite": "libsqlite3odbc.so",
    "postgresql": "psqlodbcw.so",
    "mariadb": "libmaodbc.so",
    "mysql": "libmaodbc.so",
    "sqlserver": "libtdsodbc.so",
    "oracle": "libsqora.so",
}
_KIND = one_of(list(_LIBRARIES), {"sqlite3": "sqlite", "pg": "postgresql", "mssql": "sqlserver"})
_PLACEHOLDER = re.compile(r"\$\{\{[^{}]*\}\}")
_FILE_SETTINGS = re.compile("`driver`|communicationAddress")


class Access(NamedTuple):
    driver: dict[str, str]
    """As it is written, with placeholders."""
    address: str
    name: str
    """The database's."""
    typed: Mapping[str, str]
    """The password by its variable's name, if it was typed and the variable is yet to be set."""

    def settings(self, rest: Mapping[str, object]) -> SqlSettings:
        document = {"driver": self.driver, "commandTimeout": STATEMENT_TIMEOUT, **rest}
        return validate(SqlSettings, fill(document, FLAGS, {**os.environ, **self.typed}), FLAGS)

    def context(self, folder: Path) -> Context:
        return Context("init", fill(self.address, FLAGS, os.environ), folder, folder)


def connect(request: Request, dialogue: Dialogue, folder: Path) -> tuple[Access, Dialect]:
    _refuse_passwords(request)
    while True:
        access = _settle(request, dialogue, folder)
        try:
            return access, _open(access, dialogue, folder)
        except ConfigError:
            raise
        except Fault as fault:
            if not dialogue.answers and not access.typed:
                remedy = "Check --file." if Family.SQLITE is _family(access.driver) else _login_remedy(access)
                raise Fault(fault.reason, remedy if _FILE_SETTINGS.search(fault.remedy) else fault.remedy) from None
            dialogue.console.show(fault.reason if _FILE_SETTINGS.search(fault.remedy) else str(fault), 0, "red")
            dialogue.console.show("Try again, or stop with Ctrl-C. Enter keeps an answer.\n")


def _login_remedy(access: Access) -> str:
    variables = [name for name in variables_in(access.driver, FLAGS, os.environ) if name != "drivers"]
    return f"Check --address, --database, --user and --option{''.join(f', and the variable {v}' for v in variables)}."


def _open(access: Access, dialogue: Dialogue, folder: Path) -> Dialect:
    driver = access.settings({}).driver
    variables = variables_in(access.driver, FLAGS, {**os.environ, **access.typed})
    dialogue.console.hide(secrets_in({"driver": driver, "environment": variables}))
    login = make_login(driver, access.context(folder), STATEMENT_TIMEOUT)
    connection = Connection(login, STATEMENT_TIMEOUT, lambda: None)
    try:
        dialect = open_session(connection)
        dialect.entries()  # SQLite opens any file, and looks into it only now
    except Fault:
        connection.close()
        raise
    return dialect


def _refuse_passwords(request: Request) -> None:
    if any(map(_holds_password, (request.driver, request.dsn, request.address, *request.options))):
        raise ConfigError(
            "A flag holds a password, which would be written to the configuration",
            "Put it in a variable, and name that with --password-env, or as --option 'KEY=${{ NAME }}'.",
        )


def _holds_password(text: str) -> bool:
    bare = _PLACEHOLDER.sub("", text)
    key, _, value = bare.partition("=")
    return bool(secrets_in(bare, "address") or secrets_in(value.strip(), key))


def _settle(request: Request, dialogue: Dialogue, folder: Path) -> Access:
    driver = _driver(request, dialogue)
    options = request.option_values()
    is_dsn = "DSN" in driver
    if _family(driver) is Family.SQLITE:
        given = request.file or request.address or request.database
        if is_dsn and not given:
            return Access(driver | options, "", driver["DSN"], {})
        file = Path(dialogue.ask("Which SQLite file?", "--file", given, check=_file))
        path = file.relative_to(folder) if file.is_relative_to(folder) else file
        return Access(driver | options, path.as_posix(), file.stem, {})
    if request.file:
        raise ConfigError("--file is for SQLite", "Name a server with --address and --database.")
    if is_dsn or _family(driver) is Family.OTHER:  # these may need no address, database or account
        address, database = checked("--address", request.address, _address), request.database.strip()
        user = dialogue.ask("Which account? Leave it empty if none is needed.", "--user", request.user, "")
    elif _family(driver) is Family.ORACLE:
        address = dialogue.ask("Where is it (host:port/service, or a TNS name)?", "--address", request.address)
        database = request.database.strip()
        user = dialogue.ask("Which account? It needs only SELECT.", "--user", request.user, "")
    else:
        question = "Where is the server (host, host:port or host\\instance)?"
        address = dialogue.ask(question, "--address", request.address, check=_address)
        database = dialogue.ask("Which database?", "--database", request.database)
        user = dialogue.ask("Which account? It needs only SELECT.", "--user", request.user, "")
    driver |= {key: value for key, value in (("Database", database), ("Uid", user)) if value}
    typed: dict[str, str] = {}
    has_own = any(key.casefold() in ("pwd", "password") for key in options)
    if (user or request.password_env) and not request.no_password and not has_own:
        password, typed = _password(request, dialogue)
        driver |= password
    driver |= {key_in(driver, key): value for key, value in options.items()}
    return Access(driver, address, database or driver.get("DSN", ""), typed)


def _driver(request: Request, dialogue: Dialogue) -> dict[str, str]:
    if sum(map(bool, (request.kind, request.driver, request.dsn))) > 1:
        raise ConfigError("--kind, --driver and --dsn each name the driver", "Give just one of them.")
    if request.driver or request.dsn:
        return {"DRIVER": request.driver.strip()} if request.driver else {"DSN": request.dsn.strip()}
    kind = checked("--kind", request.kind.replace(" ", ""), _KIND) or ("sqlite" if request.file else "")
    if not kind and not dialogue.interactive:
        raise ConfigError(
            "No database is named",
            "Give --file for SQLite, a CSV file, a workbook or a folder, --kind with --address, --database and --user "
            "for a server, or --dsn.",
        )
    others = {"dsn": "an ODBC data source that is set up already", "driver": "any other ODBC driver"}
    question = "What kind of database is it? For CSV files or workbooks, start again with --file."
    kind = kind or dialogue.choose(question, "--kind", dict.fromkeys(_LIBRARIES, "") | others)
    if kind in others:
        known = ", ".join(pyodbc.dataSources() if kind == "dsn" else pyodbc.drivers()) or "none"
        return {kind.upper(): dialogue.ask(f"Which one? This machine has: {known}.", f"--{kind}")}
    microsofts = [name for name in pyodbc.drivers() if re.fullmatch(r"ODBC Driver \d+ for SQL Server", name)]
    if kind == "sqlserver" and microsofts:
        return {"DRIVER": max(microsofts)}
    return {"DRIVER": "${{ drivers }}/lib/" + _LIBRARIES[kind]}


def _family(driver: Mapping[str, str]) -> Family:
    return Family.of(dsn_setting(driver["DSN"], "Driver") if "DSN" in driver else driver["DRIVER"])


def _address(text: str) -> str:
    try:
        parse_address(fill(text, FLAGS, os.environ))
        if not re.search(r"[@/;=]", text):
            return text
    except ConfigError:
        raise
    except Fault:
        pass
    raise ValueError("this is not an address. Write host, host:port, [IPv6]:port or host\\instance.")


def _password(request: Request, dialogue: Dialogue) -> tuple[dict[str, str], dict[str, str]]:
    """The keyword to write, and what was typed."""
    name = request.password_env.strip() or "DB_PASSWORD"
    is_set = name in os.environ or bool(os.environ.get(f"{name}_FILE"))
    # Not repeated in the message: a shell may have put the password itself here.
    if not is_set and not re.fullmatch("[A-Z_][A-Z0-9_]*", name):
        raise ConfigError(
            "--password-env names no variable that is set", "Give a name such as DB_PASSWORD, with no $ before it."
        )
    keyword = {"Pwd": f"${{{{ {name} }}}}"}
    if is_set:
        return keyword, {}
    if not dialogue.interactive:
        raise ConfigError(
            f"The variable {name} is not set",
            "Set it to the account's password, name another with --password-env, or give --no-password.",
        )
    password = dialogue.ask_secret(f"What is its password? It is not shown or saved; the agent reads it from {name}.")
    return (keyword, {name: password}) if password else ({}, {})


def _file(text: str) -> str:
    try:
        return str(Path(text.strip("\"'")).expanduser().absolute())
    except RuntimeError:
        raise ValueError("there is no such home folder. Write the path in full.") from None
