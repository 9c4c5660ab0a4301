"""The connector, made when it is needed and again after it has lost its connection."""

from contextlib import suppress
from pkgutil import resolve_name

from headrace.connector.contract import Connector, Context
from headrace.connector.settings import SourceSettings
from headrace.errors import Fault, how_to_install
from headrace.host.guard import Watchdog, WatchedConnector


class ConnectorHandle:
    """The connector, made when it is needed and again after it has lost its connection."""

    def __init__(self, settings: SourceSettings, context: Context, watchdog: Watchdog) -> None:
        self.settings = settings
        self._context = context
        self._watchdog = watchdog
        self._connector: Connector | None = None

    @property
    def connector(self) -> Connector:
        if self._connector is None:
            try:
                kind = resolve_name(self.settings.connector)
            except ImportError as error:
                raise Fault(f"The connector cannot be loaded: {error}", how_to_install(self.settings.extra)) from None
            self._connector = WatchedConnector(kind(self.settings, self._context), self._watchdog)
        return self._connector

    def close(self) -> None:
        connector, self._connector = self._connector, None
        if connector:
            with suppress(Fault):
                connector.close()
