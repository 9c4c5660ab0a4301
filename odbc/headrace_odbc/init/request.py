"""What the flags of `headrace init` say. An empty one was not given."""

from pathlib import Path
from typing import NamedTuple

from headrace.config.documents import Place
from headrace.errors import ConfigError
from headrace_odbc.sql.detect_time import TimeHints

FLAGS = Place(Path("The flags"))


class Request(NamedTuple):
    kind: str
    driver: str
    dsn: str
    file: str
    address: str
    database: str
    user: str
    password_env: str
    no_password: bool
    options: list[str]
    tables: list[str]
    zone: str
    date_order: str
    timestamp_columns: list[str]
    timestamp_format: str
    locale: str
    site: str
    alias: str
    brokers: str
    topic: str
    config: Path | None
    force: bool

    def option_values(self) -> dict[str, str]:
        pairs = [text.partition("=") for text in self.options]
        if not all(key.strip() and equals for key, equals, _ in pairs):
            raise ConfigError("An --option is not KEY=VALUE", "Write it like --option sslmode=require.")
        return {key.strip(): value.strip() for key, _, value in pairs}

    @property
    def time_hints(self) -> TimeHints:
        return TimeHints(self.timestamp_columns, self.timestamp_format, self.locale)
